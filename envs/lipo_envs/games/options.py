"""Validation of the built-in environments' options and start states."""

import reprlib
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError, model_validator

from lipo_envs.core.errors import InputError, format_unknown_name

MAX_REWARD = 1_000_000
MAX_HORIZON = 1_000_000

Reward = Annotated[float, Field(allow_inf_nan=False, ge=-MAX_REWARD, le=MAX_REWARD)]
Horizon = Annotated[int, Field(ge=1, le=MAX_HORIZON)]


class OptionsModel(BaseModel):
    """A model that rejects unknown keys, and in which a null value means the default."""

    @model_validator(mode="before")
    @classmethod
    def _filter_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            raise ValueError(f"It must be a mapping with the keys {', '.join(cls.model_fields)}")
        for key in values:
            if key not in cls.model_fields:
                raise ValueError(f"It has the {format_unknown_name('key', key, cls.model_fields)}")
        return {key: value for key, value in values.items() if value is not None}


def normalize_name(name: Any) -> Any:
    """Return a name in lower case. YAML reads a name such as 2019 as an integer, so convert that too."""
    return str(name).lower() if isinstance(name, str | int) else name


def parse_model[Model: BaseModel](model_class: type[Model], values: Any, prefix: str) -> Model:
    """Validate `values` as a `model_class`.

    Raises:
        InputError: It names the first invalid field, after `prefix`, and its value.
    """
    try:
        return model_class.model_validate(values)
    except ValidationError as error:
        first_error = error.errors()[0]
    keys = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in first_error["loc"])
    subject = f"{prefix} {''.join(keys).removeprefix('.')}".rstrip()
    if first_error["type"] == "missing":
        raise InputError(f"{subject} is missing")
    if first_error["type"] == "value_error":
        raise InputError(f"{subject} is invalid. {first_error['ctx']['error']}")
    raise InputError(f"{subject} is {reprlib.repr(first_error['input'])}. {first_error['msg']}")
