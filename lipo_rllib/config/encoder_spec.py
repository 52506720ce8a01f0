"""Names an encoder without importing it."""

from dataclasses import dataclass, field
from typing import Any

#: The import path of each built-in encoder, by its name.
BUILT_IN_ENCODERS = {"grid": "lipo_rllib.models.grid_encoder:GridEncoder"}


@dataclass(frozen=True)
class EncoderSpec:
    """The settings `encoder` and `encoder_config`."""

    name: str
    config: dict[str, Any] = field(default_factory=dict)

    @property
    def import_path(self) -> str:
        return BUILT_IN_ENCODERS.get(self.name, self.name)

    @property
    def is_built_in(self) -> bool:
        return self.import_path in BUILT_IN_ENCODERS.values()
