"""Converts pydantic's validation errors to messages for the user."""

import reprlib

from pydantic import ValidationError

from lipo_envs import InputError

__all__ = ["InputError", "format_validation_error"]


def format_validation_error(error: ValidationError) -> str:
    """Return one `field_path=value is not valid: cause` clause for each invalid field, joined by `; `."""
    clauses = []
    for details in error.errors():
        cause = details["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        field_path = ".".join(map(str, details["loc"]))
        if not field_path:
            clauses.append(cause)
        elif details["type"] == "missing":
            clauses.append(f"{field_path} is missing")
        else:
            clauses.append(f"{field_path}={reprlib.repr(details['input'])} is not valid: {cause}")
    return "; ".join(clauses)
