"""The settings of `lipo clone`. Those that `lipo train` also has keep its names."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, ValidationError

from lipo_envs import InputError
from lipo_envs.core.errors import format_unknown_name
from lipo_rllib.config.field_types import AutoCount, CaseInsensitive, Integer, Number, SettingsModel
from lipo_rllib.config.settings import LayerWidth
from lipo_rllib.utils.validation_errors import format_validation_error

ALL_SPLITS = "all"


class CloneSettings(SettingsModel):
    """docs/cloning.md describes each. The first four select the episodes."""

    env: Annotated[str | None, CaseInsensitive] = None
    env_config: dict[str, Any] = Field(default_factory=dict)
    split: Annotated[str | None, CaseInsensitive] = None
    participant: str | None = None

    iterations: AutoCount = "auto"
    validation_fraction: Number = Field(0.15, gt=0, lt=1)
    wait_weight: Number = Field(1.0, ge=0.001, le=1000)
    hidden_sizes: list[LayerWidth] = Field([64, 64], min_length=1, max_length=16)
    lr: Number = Field(4e-3, gt=0, le=1)
    weight_decay: Number = Field(0.3, ge=0, le=1)
    seed: Integer = Field(0, ge=0, lt=2**32)


def resolve_clone_settings(overrides: Mapping[str, Any]) -> CloneSettings:
    """Return the user's `overrides` over the defaults.

    Raises:
        InputError: A setting is unknown or invalid.
    """
    for name in overrides:
        if name not in CloneSettings.model_fields:
            message = format_unknown_name("setting", name, CloneSettings.model_fields)
            raise InputError(f"{message} An option of the environment is env_config.NAME=VALUE")
    try:
        return CloneSettings(**overrides)
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None
