"""A run's directory: its settings, results, checkpoints and population. Imports neither torch nor Ray."""

import hashlib
import io
import json
import math
import os
import re
import sys
from collections.abc import Collection, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML

from lipo_envs import InputError
from lipo_rllib.config.settings import (
    RESUME_MUTABLE_SETTINGS,
    Settings,
    inherit_stored_defaults,
    resolve_settings,
)
from lipo_rllib.config.yaml_io import format_yaml
from lipo_rllib.storage.generated_files import UTF8_BOM, validate_format_version
from lipo_rllib.storage.output_directory import OutputDirectory
from lipo_rllib.utils.atomic_write import PARTIAL, name_file_in_errors, write_atomically
from lipo_rllib.utils.secrets import redact_secrets

CONFIG = "config.yaml"
RESULTS_FILE = "result.json"
FINGERPRINT_FILE = "fingerprint.json"
CHECKPOINT_FORMAT_VERSION = 1
FINGERPRINT_FORMAT_VERSION = 1
CHECKPOINT_NAME = re.compile(r"(?P<iteration>\d{8})-(?P<checksum>[0-9a-f]{16})\.safetensors")
KEPT_CHECKPOINT_COUNT = 2
PACKAGES = ("lipo-rllib", "ray", "torch", "numba", "numpy", "gymnasium", "pettingzoo", "supersuit")


class _FingerprintFile(BaseModel):
    format_version: int
    fingerprint: dict[str, str] = {}


class RunDirectory(OutputDirectory):
    """The directory of `lipo train`, and of each trial of a sweep or a study."""

    KIND = "run"
    CONFIG_FILE = CONFIG
    METADATA_FILES = (CONFIG, RESULTS_FILE, FINGERPRINT_FILE, "population.json")

    @property
    def population_path(self) -> Path:
        return self.path / "population"

    @property
    def responses_path(self) -> Path:
        return self.path / "responses"

    @property
    def checkpoints_path(self) -> Path:
        return self.path / "checkpoints"

    def read_settings(self) -> Settings | None:
        """Return the run's settings, or None if the directory holds no run."""
        if not {CONFIG, RESULTS_FILE} <= self.list_files():
            return None
        return resolve_settings(self.read_config())

    def read_results(self) -> list[dict[str, Any]]:
        """Return the metrics of each iteration. Raises InputError if the file is corrupt."""
        try:
            return [json.loads(line) for line in self._read_result_lines()]
        except ValueError as error:
            raise InputError(f"{self.get_display_path(RESULTS_FILE)} is corrupt: {error}") from None

    def read_population_iteration(self) -> int:
        """Return the iteration of the saved members, or 0. They are saved after all other files."""
        if not (self.population_path / "population.json").exists():
            return 0

        from lipo_rllib.storage.population_format import read_manifest

        return read_manifest(self.population_path).weights.iteration

    def is_finished(self, settings: Settings) -> bool:
        """Return whether the saved members are those that a run with `settings` ends with."""
        iteration = self.read_population_iteration()
        if not iteration or iteration == settings.iterations:
            return iteration > 0
        stored_settings = self.read_settings()
        limits = {"iterations", "time_budget_s"}
        return (
            stored_settings is not None
            and stored_settings.model_dump(include=limits) == settings.model_dump(include=limits)
            and iteration == self.read_planned_iterations()
        )

    def read_planned_iterations(self) -> int | None:
        """Return where training was to end when the members were saved, if that is recorded."""
        if not self.read_population_iteration():
            return None

        from lipo_rllib.storage.population_format import read_manifest

        return read_manifest(self.population_path).provenance.planned_iterations

    def inherit_stored_defaults(self, settings: Settings) -> Settings:
        """Return `settings` with the defaults that the directory's run began with, if it holds one."""
        stored_settings = self.read_settings()
        return settings if stored_settings is None else inherit_stored_defaults(settings, stored_settings)

    def read_fingerprint(self) -> dict[str, str]:
        """Return the fingerprint of what the run was computed from, which is empty if none is recorded."""
        path = self.path / FINGERPRINT_FILE
        if not path.exists():
            return {}
        display_path = self.get_display_path(FINGERPRINT_FILE)
        try:
            stored = _FingerprintFile.model_validate_json(path.read_bytes().removeprefix(UTF8_BOM))
        except ValidationError:
            raise InputError(f"{display_path} is corrupt. Delete it to continue without it") from None
        validate_format_version(stored.format_version, FINGERPRINT_FORMAT_VERSION, display_path)
        return stored.fingerprint

    def has_saved_state(self) -> bool:
        """Return whether the run has saved a checkpoint or a population."""
        return bool(self.list_files("checkpoints") or self.list_files("population"))

    def validate_settings(self, settings: Settings) -> None:
        """Raise InputError unless the directory is unused, or holds a run that `settings` can continue."""
        if not self._holds_run():
            self.validate_unused()
            return
        stored_settings = resolve_settings(self.read_config())
        if changes := describe_changes(
            stored_settings.model_dump(), settings.model_dump(), RESUME_MUTABLE_SETTINGS
        ):
            raise InputError(
                f"{self.display_name} holds a run with other settings: {changes}. Choose another --out, "
                f"or continue with the settings in its {CONFIG}"
            )

    def validate_iteration_count(self, completed_count: int, settings: Settings) -> None:
        """Raise InputError if the run has completed more than `settings.iterations`."""
        if settings.iterations < completed_count:
            raise InputError(
                f"{self.display_name} has already run {completed_count} iterations, "
                f"more than iterations={settings.iterations}"
            )

    def load_latest_checkpoint(self, settings: Settings) -> dict[str, np.ndarray] | None:
        """Return the arrays of the latest valid checkpoint, or None if the run has saved nothing.

        No checkpoint is read into memory before it is accepted.

        Raises:
            InputError: If no checkpoint is valid, or the latest has a newer format or is past `iterations`.
        """
        checkpoints = self._list_checkpoints()
        for path, name in reversed(checkpoints):
            display_path = self.get_display_path(f"checkpoints/{path.name}")
            version = _read_checkpoint_version(path, name["checksum"])
            if version is None:
                print(f"{display_path} is corrupt, and is skipped.", file=sys.stderr)
                continue
            validate_format_version(version, CHECKPOINT_FORMAT_VERSION, display_path)
            self.validate_iteration_count(int(name["iteration"]), settings)
            arrays = safetensors.numpy.load_file(path)
            del arrays["format_version"]
            return arrays
        if checkpoints or self.population_path.exists():
            raise InputError(
                f"{self.display_name} has no valid checkpoint to continue from, and starting again would "
                "replace its population. Choose another --out"
            )
        return None

    def record_start(self, settings: Settings, fingerprint: Mapping[str, str], iteration: int) -> None:
        """Record `settings` and `fingerprint`, and roll the results back to `iteration`.

        This is a command's first write to the directory, so call it after every validation.
        """
        self._update_config(settings.model_dump() | {"versions": _get_package_versions()})
        if iteration == 0 or not self.read_fingerprint():
            stored = _FingerprintFile(
                format_version=FINGERPRINT_FORMAT_VERSION, fingerprint=dict(fingerprint)
            )
            write_atomically(self.path / FINGERPRINT_FILE, stored.model_dump_json(indent=1).encode())
        byte_count = sum(map(len, self._read_result_lines()[:iteration]))
        with (self.path / RESULTS_FILE).open("ab") as file:
            file.truncate(byte_count)
        self.upload_changes()

    def append_result(self, result: Mapping[str, Any]) -> None:
        """Append the scalar metrics of `result`. JSON has no NaN, so an undefined metric is null."""
        metrics = {
            name: value if math.isfinite(value) else None
            for name, value in result.items()
            if isinstance(value, int | float) and name not in ("pid", "done")
        }
        path = self.path / RESULTS_FILE
        with name_file_in_errors(path), path.open("a") as file:
            file.write(json.dumps(metrics) + "\n")

    def save_checkpoint(self, iteration: int, arrays: Mapping[str, np.ndarray]) -> None:
        """Write a checkpoint, and delete all others but the latest before it."""
        results_path = self.path / RESULTS_FILE
        with name_file_in_errors(results_path), results_path.open("ab") as file:
            os.fsync(file.fileno())  # so that a power failure leaves no checkpoint without its results
        # safetensors writes an array's memory in any order, and reads it back in C order.
        tensors = {name: np.asarray(array, order="C") for name, array in arrays.items()}
        content = safetensors.numpy.save(tensors | {"format_version": np.array(CHECKPOINT_FORMAT_VERSION)})
        path = (
            self.checkpoints_path / f"{iteration:08}-{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
        )
        self.checkpoints_path.mkdir(exist_ok=True)
        write_atomically(path, content)
        # Any other at or past `iteration` was found corrupt when the run was rolled back.
        earlier_paths = [
            other for other, name in self._list_checkpoints() if int(name["iteration"]) < iteration
        ]
        kept_paths = [*earlier_paths, path][-KEPT_CHECKPOINT_COUNT:]
        for other in list(self.checkpoints_path.iterdir()):
            if CHECKPOINT_NAME.fullmatch(other.name.removesuffix(PARTIAL)) and other not in kept_paths:
                other.unlink()

    def _holds_run(self) -> bool:
        """Return whether lipo wrote config.yaml and result.json, which other tools' outputs also have."""
        names = self.list_files()
        return {CONFIG, RESULTS_FILE} <= names and (".lock" in names or self.has_saved_state())

    def _update_config(self, config: dict[str, Any]) -> None:
        """Write `config`. In an existing file only the changed values are replaced, so comments are kept."""
        path = self.path / CONFIG
        if not self._holds_run():
            write_atomically(path, format_yaml(config).encode())
            return
        stored_config = self.read_config()
        yaml = YAML()
        yaml.preserve_quotes = True
        document = yaml.load(path.read_bytes())
        stored_config["versions"] = document.get("versions")
        changes = {name: value for name, value in config.items() if stored_config.get(name, ...) != value}
        if changes:
            stored_keys = {str(key).lower(): key for key in document}
            document.update({stored_keys.get(name, name): value for name, value in changes.items()})
            content = io.BytesIO()
            yaml.dump(document, content)
            write_atomically(path, content.getvalue())

    def _read_result_lines(self) -> list[bytes]:
        """Return the complete lines. A killed process can leave the last one truncated."""
        path = self.path / RESULTS_FILE
        content = path.read_bytes() if path.exists() else b""
        return [line for line in content.splitlines(keepends=True) if line.endswith(b"\n")]

    def _list_checkpoints(self) -> list[tuple[Path, re.Match[str]]]:
        """Return each checkpoint's path and parsed name, the earliest first."""
        paths = sorted(self.checkpoints_path.glob("*"))
        return [(path, name) for path in paths if (name := CHECKPOINT_NAME.fullmatch(path.name))]


def select_by_prefix(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return copies of the `arrays` whose names start with `prefix`, named without it."""
    return {
        name.removeprefix(prefix): array.copy() for name, array in arrays.items() if name.startswith(prefix)
    }


def describe_changes(old: dict[str, Any], new: dict[str, Any], ignored_names: Collection[str] = ()) -> str:
    """Return a clause for each setting that differs, with secrets redacted. Empty if none differs."""
    shown_old = redact_secrets(old)
    shown_new = redact_secrets(new)
    return "; ".join(
        f"{name} was {shown_old.get(name)!r} and is now {shown_new.get(name)!r}"
        for name in old | new
        if name not in ignored_names and old.get(name) != new.get(name)
    )


def _read_checkpoint_version(path: Path, expected_checksum: str) -> int | None:
    """Return the checkpoint's format version, or None if its header or its checksum is wrong."""
    try:
        with safetensors.safe_open(path, "numpy") as checkpoint:
            version = int(checkpoint.get_tensor("format_version"))
    except (safetensors.SafetensorError, TypeError, MemoryError):
        return None
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    return version if checksum.startswith(expected_checksum) else None


@cache
def _get_package_versions() -> dict[str, str]:
    return {"python": sys.version.split()[0]} | {name: _get_package_version(name) for name in PACKAGES}


def _get_package_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:  # lipo-rllib itself, when a job runs it from a checkout
        return "not installed"
