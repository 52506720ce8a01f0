"""Inspects users' callables and classes."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

_SIGNATURE_OPTIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _SIGNATURE_OPTIONS["annotation_format"] = Format.STRING


def get_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of `function` by name.

    Annotations are not evaluated, since they may use names that are imported only under TYPE_CHECKING. A
    callable without a signature, as in an extension module, is taken to accept any keywords.
    """
    try:
        return inspect.signature(function, **_SIGNATURE_OPTIONS).parameters
    except ValueError:
        return {"options": inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)}


def find_rllib_class(env_class: type, name: str) -> type | None:
    """Return the base of `env_class` that is RLlib's class `name`, or None. Imports no Ray."""
    for base in env_class.__mro__:
        if base.__name__ == name and base.__module__.startswith("ray."):
            return base
    return None
