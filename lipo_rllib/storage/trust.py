"""The environments and encoders that this account has trained with or named, and may therefore import.

A run directory can come from anybody, so the record is kept outside it: one empty file for each, in
`trusted-envs-v1` and `trusted-encoders-v1` under `$XDG_STATE_HOME/lipo-rllib`. Imports neither torch nor Ray.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from lipo_envs.source import EnvSource
from lipo_rllib.config.encoder_spec import EncoderSpec
from lipo_rllib.utils.secrets import redact_secrets

ENV_RECORDS = "trusted-envs-v1"
ENCODER_RECORDS = "trusted-encoders-v1"
#: Those of this process, which hold also without a writable state directory.
_encoder_records: set[Path] = set()


def register_env_source(source: EnvSource) -> None:
    """Record that the user has asked for `source`, with its options.

    Without a writable state directory nothing is recorded, and later commands ask for `--env`.
    """
    if not source.is_built_in:
        _write_record(_get_record_path(ENV_RECORDS, source.name, source.options))


def is_env_source_trusted(source: EnvSource) -> bool:
    """Return whether `source` is built in, or was registered with the same name and options."""
    return source.is_built_in or os.path.isfile(_get_record_path(ENV_RECORDS, source.name, source.options))


def register_encoder(spec: EncoderSpec) -> None:
    """Record that the user has asked for the encoder `spec`, with its options."""
    if not spec.is_built_in:
        path = _get_record_path(ENCODER_RECORDS, spec.name, spec.config)
        _encoder_records.add(path)
        _write_record(path)


def is_encoder_trusted(spec: EncoderSpec) -> bool:
    """Return whether `spec` is built in, or was registered with the same name and options."""
    path = _get_record_path(ENCODER_RECORDS, spec.name, spec.config)
    return spec.is_built_in or path in _encoder_records or os.path.isfile(path)


def _write_record(path: Path) -> None:
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch()


def _get_record_path(directory_name: str, name: str, options: Any) -> Path:
    # Options are part of the key, because one can name a module or a file to load.
    # The first encoding turns keys into strings, so that they can be sorted.
    options = json.loads(json.dumps(redact_secrets(options), default=str, skipkeys=True))
    digest = hashlib.sha256(json.dumps([name, options], sort_keys=True).encode()).hexdigest()
    state_directory = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(state_directory, "lipo-rllib", directory_name, digest)
