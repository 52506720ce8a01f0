"""The pydantic field types that settings share."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    Tag,
    WrapValidator,
)


def reject_boolean(value: Any) -> Any:
    """Return `value`, unless it is a Boolean, which pydantic would accept as 0 or 1."""
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def normalize_case(value: Any) -> Any:
    """Return `value` in lower case if it is a string, and otherwise unchanged."""
    return value.lower() if isinstance(value, str) else value


CaseInsensitive = BeforeValidator(normalize_case)
Integer = Annotated[int, BeforeValidator(reject_boolean)]
Number = Annotated[float, BeforeValidator(reject_boolean)]
Weight = Annotated[Number, Field(ge=0, le=1000)]
Schedule = Annotated[
    Annotated[Weight, Tag("number")]
    | Annotated[dict[Annotated[Integer, Field(ge=0)], Weight], Field(min_length=1), Tag("schedule")],
    Discriminator(lambda value: "schedule" if isinstance(value, Mapping) else "number"),
]
_AUTO_DISCRIMINATOR = Discriminator(lambda value: "auto" if value == "auto" else "explicit")
AutoSchedule = Annotated[
    Annotated[Literal["auto"], Tag("auto")] | Annotated[Schedule, Tag("explicit")],
    _AUTO_DISCRIMINATOR,
    CaseInsensitive,
]
AutoCount = Annotated[
    Annotated[Literal["auto"], Tag("auto")] | Annotated[Integer, Field(ge=1, le=1024), Tag("explicit")],
    _AUTO_DISCRIMINATOR,
    CaseInsensitive,
]

AutoIterationList = Annotated[
    Annotated[Literal["auto"], Tag("auto")]
    | Annotated[list[Annotated[Integer, Field(ge=1)]], Tag("explicit")],
    _AUTO_DISCRIMINATOR,
    CaseInsensitive,
]


class AutoInteger(int):
    """The provisional value of an integer setting that is `auto`. It is serialised as `auto`."""


class AutoFloat(float):
    """Likewise for a real number."""


def is_auto(value: Any) -> bool:
    """Return whether the value of a setting is `auto`."""
    return isinstance(value, AutoInteger | AutoFloat) or (isinstance(value, str) and value == "auto")


def allow_auto(provisional_value: AutoInteger | AutoFloat) -> WrapValidator:
    """Return a validator that turns `auto` into `provisional_value`, so that the attribute stays a number."""

    def validate_value(value: Any, validate_number: Callable[[Any], Any]) -> Any:
        return provisional_value if is_auto(normalize_case(value)) else validate_number(value)

    return WrapValidator(validate_value)


AutoSerializer = PlainSerializer(lambda value: "auto" if is_auto(value) else value)


class SettingsModel(BaseModel):
    """The base of every group of settings. An attribute's docstring is its description in the manual."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_default=True,
    )
