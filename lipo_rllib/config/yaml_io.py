"""Reads and writes settings as YAML 1.2, in which `3e-4` is a number and a duplicate key is an error."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter

from lipo_envs import InputError

#: The settings that hold keywords, each of which can be set alone as `SETTING.NAME`.
OPTION_SETTINGS = ("env_config", "encoder_config")
MAX_YAML_BYTES = 1_000_000
#: A quoted string, a bracket, or a key whose colon has no space after it.
_FLOW_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|[][{}]|(?<=[{,]) *[\w-]+:(?=\S)""")
_PARSE_ERRORS = (YAMLError, ValueError, TypeError, LookupError, AssertionError, RecursionError)


class _SettingsConstructor(SafeConstructor):
    """Leaves a timestamp as a string, since no setting is a date."""


_SettingsConstructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


class _SettingsRepresenter(SafeRepresenter):
    """Escapes Unicode line breaks, which ruamel.yaml would write so that they read back as spaces."""

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> ScalarNode:
        if re.search("[\x85\u2028\u2029]", value):
            style = '"'
        return super().represent_scalar(tag, value, style, anchor)


def parse_yaml(text: str | bytes, source_name: str) -> Any:
    """Return the one document in `text`, or None if it is empty. Bytes can be UTF-8 or UTF-16.

    Raises:
        InputError: `text` is invalid, or its aliases expand past `MAX_YAML_BYTES`. The message starts with
            `source_name`.
    """
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _SettingsConstructor
    try:
        root = yaml.compose(text)
        if root is None:
            return None
        _validate_expanded_size(root)
        return yaml.constructor.construct_document(root)
    except _PARSE_ERRORS as error:
        raise InputError(_format_parse_error(error, source_name)) from None


def format_yaml(value: Any) -> str:
    """Return `value` as a YAML document, with mappings in insertion order."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _SettingsRepresenter
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    stream = io.StringIO()
    yaml.dump(value, stream)
    return stream.getvalue()


def read_settings(path: Path) -> dict[str, Any]:
    """Return the settings in a YAML file, unvalidated, with keys normalized as by `apply_overrides`.

    The key `versions`, which a run's config.yaml records, is not a setting and is dropped.

    Raises:
        InputError: The file exceeds `MAX_YAML_BYTES`, is not a YAML mapping, or has one setting twice.
    """
    with path.open("rb") as file:
        content = file.read(MAX_YAML_BYTES + 1)
    if len(content) > MAX_YAML_BYTES:
        raise InputError(f"{path} is larger than {MAX_YAML_BYTES:,} bytes, the limit for settings")
    document = parse_yaml(content, str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path} should hold settings, one `name: value` a line")
    original_keys: dict[tuple[str, str, str], Any] = {}
    for key in document:
        first_key = original_keys.setdefault(_split_key(str(key)), key)
        if first_key != key:
            raise InputError(f"{path} gives one setting twice, as {first_key!r} and as {key!r}")
    return apply_overrides({}, ((str(key), value) for key, value in document.items() if key != "versions"))


def parse_assignment(text: str) -> tuple[str, Any]:
    """Return the key and the value of `KEY=VALUE`.

    The value is YAML, except that it can start with `#`, and `{a:1}` needs no space after the colon.

    Raises:
        InputError: `text` has no key, or its value is invalid.
    """
    key, separator, value = text.partition("=")
    if not (separator and key):
        raise InputError(f"{text!r} should be KEY=VALUE")
    if value.startswith("#"):
        return key, value
    if value.startswith(("{", "[")):
        value = _insert_spaces_after_keys(value)
    return key, parse_yaml(value, f"the value of {key}")


def apply_overrides(settings: dict[str, Any], overrides: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Return a copy of `settings` with each `(key, value)` of `overrides` applied in order.

    A setting's name can be in any letter case. `env_config.NAME` and a mapping for `env_config` are merged
    into its options, as for `encoder_config`. None for either or for `wrappers` removes that setting.
    """
    settings = dict(settings)
    for key, value in overrides:
        name, dot, option_name = _split_key(key)
        if name in OPTION_SETTINGS and (dot or isinstance(value, dict)):
            previous_options = settings.get(name)
            if not isinstance(previous_options, dict):
                previous_options = {}
            settings[name] = previous_options | ({option_name: value} if dot else value)
        elif value is None and name in (*OPTION_SETTINGS, "wrappers"):
            settings.pop(name, None)
        else:
            settings[name + dot + option_name] = value
    return settings


def _split_key(key: str) -> tuple[str, str, str]:
    """Return the setting's name in lower case, the dot if there is one, and the option's name unchanged."""
    name, dot, option_name = key.strip().partition(".")
    return name.lower(), dot, option_name


def _format_parse_error(error: Exception, source_name: str) -> str:
    mark = getattr(error, "problem_mark", None)
    location = f"{source_name}, line {mark.line + 1}" if mark else source_name
    cause = " ".join(str(getattr(error, "problem", None) or error).split())
    message = f"{location} is not valid YAML: {cause:.300}"
    if isinstance(error, ReaderError):
        return f"{message}. Save it as plain text in UTF-8"
    if r"'\t'" in cause:
        return f"{message}. Use spaces, not tabs"
    return message


def _validate_expanded_size(root: Node) -> None:
    """Reject a document whose aliases expand exponentially or recursively."""
    expanded_size = 0
    pending_nodes = [root]
    while pending_nodes:
        node = pending_nodes.pop()
        expanded_size += len(node.value)
        if expanded_size > MAX_YAML_BYTES:
            raise ValueError(f"with its aliases expanded, it is larger than {MAX_YAML_BYTES:,} characters")
        if isinstance(node, MappingNode):
            pending_nodes += [child for key_and_value in node.value for child in key_and_value]
        elif not isinstance(node, ScalarNode):
            pending_nodes += node.value


def _insert_spaces_after_keys(flow_text: str) -> str:
    """Return `{a:1,b:[m:f]}` as `{a: 1,b: [m:f]}`. YAML would read `a:1` as a key with no value."""
    open_brackets: list[str] = []

    def rewrite_token(match: re.Match[str]) -> str:
        token = match[0]
        if token in ("{", "["):
            open_brackets.append(token)
        elif token in ("}", "]") and open_brackets:
            open_brackets.pop()
        is_mapping_key = token.endswith(":") and open_brackets[-1:] == ["{"]
        return f"{token} " if is_mapping_key else token

    return _FLOW_TOKEN.sub(rewrite_token, flow_text)
