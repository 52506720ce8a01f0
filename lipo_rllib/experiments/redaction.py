"""Keeps the secrets among a task's settings out of its names, tables and failure messages."""

from collections.abc import Iterator, Mapping
from typing import Any

from lipo_rllib.config.settings import Settings
from lipo_rllib.experiments.fingerprint import hash_values
from lipo_rllib.utils.formatting import format_value
from lipo_rllib.utils.secrets import REDACTED, contains_secret, redact_secrets, redact_text

PLACEHOLDER_PREFIX = "redacted-"


def redact_varied_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with a placeholder for each one that holds a secret. Distinct values stay distinct."""
    redacted_values = dict(values)
    for name, value in values.items():
        text = format_value(value)
        if contains_secret(name, value) and not text.startswith(PLACEHOLDER_PREFIX):
            redacted_values[name] = PLACEHOLDER_PREFIX + hash_values(text)[:6]
    return redacted_values


def redact_message(message: str, settings: Settings) -> str:
    """Return `message` without the secrets in `settings`, which an environment's error can quote."""
    values = settings.model_dump()
    for secret in _find_secrets(values, redact_secrets(values)):
        message = message.replace(secret, REDACTED)
    return redact_text(message)


def _find_secrets(value: Any, redacted_value: Any) -> Iterator[str]:
    if value == redacted_value:
        return
    if not isinstance(value, dict | list):
        yield str(value)
        return
    items = list(value.values()) if isinstance(value, dict) else value
    if redacted_value == REDACTED:
        redacted_items = [REDACTED] * len(items)
    else:
        redacted_items = list(redacted_value.values()) if isinstance(value, dict) else redacted_value
    for item, redacted_item in zip(items, redacted_items, strict=False):
        yield from filter(None, _find_secrets(item, redacted_item))
