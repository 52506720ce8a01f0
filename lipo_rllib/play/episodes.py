"""Writes, reads and replays saved episodes. Each is one line of JSON; docs/play.md lists the keys."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import lipo_envs
from lipo_envs import InputError
from lipo_envs.adapters.step_wrappers import FRAME_SKIP_SEED_KEY
from lipo_envs.adapters.supersuit_wrappers import apply_wrappers, parse_wrappers
from lipo_rllib.utils.atomic_write import name_file_in_errors

FORMAT_VERSION = 1
FILE_PATTERN = "episodes-*.jsonl"
#: The keys without which a line is not an episode, and their types.
REQUIRED_KEYS: dict[str, Any] = {
    "format_version": int,
    "participant": str,
    "episode": int,
    "env": str,
    "run": str,
    "iteration": int,
    "member": int,
    "hidden": bool,
    "finished": bool,
    "outcome": str | int | None,
    "steps": int,
    "score": int | float,
}

EpisodeRecord = dict[str, Any]


class EpisodeWriter:
    """Appends episodes to a new file in `directory`. The file is created with the first episode.

    Attributes:
        path: The file, or None before the first episode.
        saved_count: The number of episodes on disk.
        error: The first failure to write, or None.

    Raises:
        OSError: If `directory` is not writable, so that no study begins that cannot be saved.
    """

    def __init__(self, directory: Path) -> None:
        with name_file_in_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=directory, buffering=0) as probe_file:
                probe_file.write(b"\n")
        self.directory = directory
        self.path: Path | None = None
        self.saved_count = 0
        self.error: OSError | None = None

    def append_record(self, record: Mapping[str, Any]) -> None:
        """Write `record` to disk. After a failure, which can leave half a line, print it to stderr."""
        line = json.dumps(record)
        if self.error is None:
            try:
                self._append_line(line)
                return
            except OSError as error:
                self.error = error
        print(f"This episode could not be saved:\n{line}", file=sys.stderr)

    def _append_line(self, line: str) -> None:
        self.path = self.path or self._create_file()
        with name_file_in_errors(self.path), self.path.open("a") as file:
            file.write(line + "\n")
            file.flush()
            os.fsync(file.fileno())
        self.saved_count += 1

    def _create_file(self) -> Path:
        stem = f"episodes-{datetime.now():%Y%m%d-%H%M%S}"
        for number in count(1):
            path = self.directory / (f"{stem}.jsonl" if number == 1 else f"{stem}-{number}.jsonl")
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
                break
        return path


def read_episodes(path: str | Path) -> list[EpisodeRecord]:
    """Return the episodes of one file, or of every `episodes-*.jsonl` in a directory, oldest file first.

    A line that is not an episode, such as one truncated by a full disk, is skipped with a warning.

    Raises:
        InputError: If an episode has a later `format_version`.
        OSError: If `path` cannot be read.
    """
    path = Path(path).expanduser()
    file_paths = sorted(path.glob(FILE_PATTERN), key=lambda file: file.stem) if path.is_dir() else [path]
    records = []
    for file_path in file_paths:
        lines = file_path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
        for line_number, line in enumerate(lines, start=1):
            location = f"{file_path}, line {line_number}"
            if record := _parse_record(line, location):
                records.append(record)
            elif line.strip():
                print(f"Skipping {location}: it is not a complete episode.", file=sys.stderr)
    return records


def _parse_record(line: str, location: str) -> EpisodeRecord | None:
    try:
        record = json.loads(line)
    except ValueError:
        return None
    match record:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            raise InputError(
                f"{location} has format_version={version}, and this version of lipo reads {FORMAT_VERSION}"
            )
        case dict() if all(isinstance(record.get(key, ...), kind) for key, kind in REQUIRED_KEYS.items()):
            return record
    return None


def create_env(name: str, options: Mapping[str, Any], wrappers: list[Any]) -> Any:
    """Return the built-in environment `name` as a PettingZoo environment that renders."""
    env = lipo_envs.make(name, **{**options, "render_mode": "rgb_array"})
    return apply_wrappers(env, parse_wrappers(wrappers))


def reset_env(env: Any, seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Reset `env` as format 1 defines it: `frame_skip_v0` draws from seed 0, and all else from `seed`."""
    return env.reset(seed=seed, options={FRAME_SKIP_SEED_KEY: 0})


def replay(record: Mapping[str, Any]) -> Iterator[tuple[Any, dict[str, Any], float]]:
    """Yield the environment, its observations and the last reward, after the reset and after each step.

    Raises:
        InputError: If the episode was played in another version of the environment.
    """
    env = create_env(record["env"], record["env_config"], record["wrappers"])
    version = env.unwrapped.metadata["name"]
    if version != record["env_version"]:
        raise InputError(f"the episode was played in {record['env_version']}, and this is {version}")
    observations, _ = reset_env(env, record["seed"])
    yield env, observations, 0.0
    for actions in record["actions"]:
        observations, rewards, *_ = env.step(dict(zip(env.possible_agents, actions, strict=True)))
        yield env, observations, float(rewards[env.possible_agents[0]])
