"""Finds and redacts credentials in options and text that are about to be shared."""

import re
from collections.abc import Mapping
from numbers import Number
from typing import Any

REDACTED = "<redacted>"

# A name is judged by its last word, so that `key_position` and `secret_door` are ordinary options.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|passcode|secret|credential|authorization|connectionstring"
    r"|(api|access|secret|private|auth|licen[cs]e|ssh|encryption|signing|session|account|client|app|master"
    r"|service|subscription|admin|openai|anthropic|wandb|aws)key"
    r"|(api|access|secret|auth|bearer|refresh|session)token)s?$"
)
_SECRET_WORDS = {"auth", "pwd", "pw", "creds", "bearer", "jwt", "dsn", "webhook"}
_AMBIGUOUS_WORDS = {"key", "keys", "tokens", "pass", "pat", "cookie", "cookies", "sig", "signature"}
_IGNORED_SUFFIXES = {"id", "value", "str", "b", "base", "hex", "hash", "json", "header", "url", "v"}
_COUNT_WORDS = {"num", "n", "max", "min", "count"}
_VOCABULARY_TOKENS = {"bos", "eos", "pad", "unk", "sep", "cls", "mask", "start", "end", "stop", "player"}
_PLAIN_WORDS = re.compile(r"([A-Z]?[a-z]{1,15}|[A-Z]|\d{1,3})([_./ -]([A-Z]?[a-z]{1,15}|\d{1,3}))*\d{0,2}")

_URL_USER_INFO = re.compile(r"(?<=://)(?P<user>[^\s/:@]*)(?P<password>:(?!\d+/)[^\s'\"]*)?(?=@)")
_ASSIGNMENT_NAME = re.compile(
    r"(?<![\w-])(?P<flag>--)?(?P<name>[A-Za-z_][\w-]{0,80})(?:['\"]?(?:=|: | = )|['\"]:|(?(flag) |(?!)))"
)
_ASSIGNMENT_VALUE = re.compile(r"'[^']*'|\"[^\"]*\"|(?:Bearer |Basic )?[^\s&;,'\"]{1,4096}")
_TOKEN_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
    r"|(?<![A-Za-z0-9])(?:"
    r"(?:AKIA|ASIA)[0-9A-Z]{16}"  # AWS
    r"|AIza[\w-]{35}|ya29\.[\w-]{20,}"  # Google
    r"|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}"  # GitHub, GitLab
    r"|hf_[A-Za-z0-9]{20,}|wandb_v1_\w{20,}"  # Hugging Face, W&B
    r"|sk-[\w-]{16,}|[sr]k_(?:live|test)_\w{10,}"  # OpenAI, Anthropic, Stripe
    r"|xox[abeprs]-[\w-]{10,}|hooks\.slack\.com/[\w/]+|discord(?:app)?\.com/api/webhooks/[\w/-]+"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"  # JSON Web Token
    r"|Bearer [\w.~+/=-]{8,}"
    r")"
)


def redact_secrets(options: Any) -> Any:
    """Return a copy of `options` in which every credential is replaced by `REDACTED`.

    Args:
        options: Nested mappings, lists and tuples, such as `env_config`, `wrappers` or all settings.

    Returns:
        The same structure. A value whose key names a credential (`api_key`, `dbPassword`, `HF_TOKEN`) is
        replaced whole, and a string that holds one is passed through `redact_text`. If there is no
        credential, the result is `options` itself.
    """
    return _redact_value("", options)


def contains_secret(name: str, value: Any) -> bool:
    """Return whether the option `name`, which can be dotted, is a credential or has one inside `value`."""
    return _redact_value(name, value) is not value


def redact_text(text: str) -> str:
    """Return `text` without URL passwords, well-known token formats and secret `name=value` assignments."""
    text = _TOKEN_SHAPES.sub(REDACTED, text)
    text = _URL_USER_INFO.sub(_redact_user_info, text)
    parts = []
    position = 0
    for name in _ASSIGNMENT_NAME.finditer(text):
        value = _ASSIGNMENT_VALUE.match(text, name.end())
        if value and name.start() >= position and _is_secret(name["name"], _parse_scalar(value[0])):
            parts += [text[position : value.start()], REDACTED]
            position = value.end()
    return "".join(parts) + text[position:]


def _redact_value(name: str, value: Any) -> Any:
    """Return `value` itself if it has no credential, and otherwise a redacted copy."""
    if _is_secret(name, value):
        return REDACTED
    if isinstance(value, Mapping):
        items = list(value.items())
        new_items = [(_redact_value("", key), _redact_value(str(key), item)) for key, item in items]
        is_unchanged = all(
            new[0] is old[0] and new[1] is old[1] for new, old in zip(new_items, items, strict=True)
        )
        return value if is_unchanged else dict(new_items)
    if isinstance(value, list | tuple):
        elements = [_redact_value(_get_element_name(value, index), item) for index, item in enumerate(value)]
        if all(new is old for new, old in zip(elements, value, strict=True)):
            return value
        return elements if isinstance(value, list) else tuple(elements)
    if value is None or isinstance(value, Number):
        return value
    text = value if isinstance(value, str) else repr(value)
    redacted_text = redact_text(text)
    return value if redacted_text == text else redacted_text


def _get_element_name(sequence: list | tuple, index: int) -> str:
    """Return the name of `sequence[index]` in `["--password", value]` or `("password", value)`, or ""."""
    previous = sequence[index - 1] if index > 0 else None
    if not isinstance(previous, str) or not re.fullmatch(r"[\w-]+", previous):
        return ""
    is_pair = len(sequence) == 2 and (isinstance(sequence, tuple) or _is_opaque(sequence[1]))
    return previous if previous.startswith("--") or is_pair else ""


def _is_secret(name: str, value: Any) -> bool:
    """Return whether `name` says that the whole of `value` is a credential."""
    if ":" in name:  # the import path of a wrapper
        return False
    words = [word.lower() for word in _WORD.findall(name.removeprefix("env_config."))]
    while len(words) > 1 and words[-1] in _IGNORED_SUFFIXES:
        words.pop()
    if not words or value is None or isinstance(value, bool) or (isinstance(value, str) and not value):
        return False
    if isinstance(value, Number) and words[0] in _COUNT_WORDS:
        return False
    if _SECRET_NAME.search("".join(words)) or words[-1] in _SECRET_WORDS:
        return True
    if words[-1].endswith("token"):
        return isinstance(value, str | bytes) and _VOCABULARY_TOKENS.isdisjoint(words)
    if words[-1] in _AMBIGUOUS_WORDS:  # `door_key="red"` is an option, `maps_key="x7Gq91Lp"` a credential
        return any(map(_is_opaque, value if isinstance(value, list | tuple) else [value]))
    return False


def _is_opaque(value: Any) -> bool:
    """Return whether `value` is a string of 6 or more characters that is not made of plain words."""
    return isinstance(value, str | bytes) and len(value) >= 6 and not _PLAIN_WORDS.fullmatch(str(value))


def _parse_scalar(text: str) -> Any:
    if text.lower() in ("true", "false", "none", "null"):
        return None
    return int(text) if re.fullmatch(r"\d{1,18}", text) else text.strip("'\"")


def _redact_user_info(match: re.Match[str]) -> str:
    """Keep a plain user name without a password, as in `ssh://git@host`."""
    is_secret = match["password"] is not None or _is_opaque(match["user"])
    return REDACTED if is_secret else match[0]
