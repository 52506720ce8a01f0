"""Reads the episodes of `lipo play --save`, and files of Overcooked-AI's human games. Imports no torch."""

import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from lipo_envs import InputError
from lipo_envs.core.errors import wrap_user_errors
from lipo_envs.registry import make_batched
from lipo_envs.source import EnvSource
from lipo_rllib.config.field_types import CaseInsensitive
from lipo_rllib.play.episodes import FILE_PATTERN, read_episodes
from lipo_rllib.play.instructions import PLAYABLE_ENVS
from lipo_rllib.utils.validation_errors import format_validation_error

#: The limit for one file, after decompression.
MAX_FILE_BYTES = 2**28
GAMES_ENV = "overcooked-ai"

JointActions = Annotated[
    list[Annotated[list[int], Field(min_length=2, max_length=2)]], Field(min_length=1, fail_fast=True)
]


@dataclass(frozen=True)
class RecordedEpisode:
    """An episode that its actions reproduce.

    Attributes:
        location: How errors name it.
        source: Its environment, which is built in.
        actions: `[step][seat]`.
        human_seats: The seats whose actions are cloned.
        score: The recorded return.
        start: The first state of a human game, whose horizon is its length. None for other episodes.
        notice: The credit and licence of its file.
    """

    location: str
    source: EnvSource
    actions: list[list[int]]
    human_seats: tuple[int, ...]
    score: float
    seed: int = 0
    start: dict[str, Any] | None = None
    env_version: str | None = None
    participant: str | None = None
    split: str | None = None
    notice: str = ""


class _PlayedEpisode(BaseModel):
    participant: str
    env: str
    env_version: str
    env_config: dict[str, Any]
    wrappers: list[Any]
    seed: int = Field(ge=0)
    seat: int = Field(ge=0, le=1)
    score: float
    actions: JointActions


class _Game(BaseModel):
    layout: Annotated[str | dict[str, Any], CaseInsensitive]
    split: Annotated[str | None, CaseInsensitive] = None
    start: dict[str, Any]
    score: float
    actions: JointActions


class _GamesFile(BaseModel):
    source: str = ""
    license: str = ""
    dynamics: str | int
    rules: str
    games: list[_Game] = Field(min_length=1, fail_fast=True)


def read_recordings(paths: Iterable[Path]) -> list[RecordedEpisode]:
    """Return the episodes in `paths`, in order. An episode that several files hold is returned once.

    Args:
        paths: Files of human games, which end in `.json` or `.json.gz`, and files or directories that
            `lipo play --save` wrote.

    Raises:
        InputError: A path holds no episode, a malformed one, or more than `MAX_FILE_BYTES`.
        OSError: A path cannot be read.
    """
    episodes_by_content: dict[str, RecordedEpisode] = {}
    for path in paths:
        is_games_file = path.name.lower().endswith((".json", ".json.gz")) and not path.is_dir()
        for content, episode in _read_games(path) if is_games_file else _read_played_episodes(path):
            episodes_by_content.setdefault(content, episode)
    return list(episodes_by_content.values())


def resolve_env_options(env_name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Return every option of a built-in environment, with defaults filled in and names normalized.

    Raises:
        InputError: An option is unknown or invalid.
    """
    return dict(_resolve_serialized_options(env_name, json.dumps(options, default=str, skipkeys=True)))


@cache
def _resolve_serialized_options(env_name: str, serialized_options: str) -> dict[str, Any]:
    env: Any = make_batched(env_name, 1, **json.loads(serialized_options))
    return env.options.model_dump() if hasattr(env, "options") else {}


def _read_played_episodes(path: Path) -> Iterator[tuple[str, RecordedEpisode]]:
    """Yield each episode after its serialized content."""
    for file_path in path.glob(FILE_PATTERN) if path.is_dir() else [path]:
        _validate_size(file_path, file_path.stat().st_size)
    records = read_episodes(path)
    if not records:
        raise InputError(
            f"{path} holds no episode. Give a directory or an {FILE_PATTERN} file of `lipo play --save`, "
            "or human games as .json or .json.gz"
        )
    for record in records:
        location = f"{path}, episode {record['episode']} of {record['participant']!r}"
        played = _validate_model(_PlayedEpisode, record, location)
        if played.env not in PLAYABLE_ENVS:
            raise InputError(f"{location}: env={played.env!r} is not one of {', '.join(PLAYABLE_ENVS)}")
        with wrap_user_errors(location):
            resolve_env_options(played.env, played.env_config)
        episode = RecordedEpisode(
            location,
            EnvSource(played.env, played.env_config, played.wrappers),
            played.actions,
            (played.seat,),
            played.score,
            seed=played.seed,
            env_version=played.env_version,
            participant=played.participant,
        )
        yield json.dumps(record, sort_keys=True), episode


def _read_games(path: Path) -> Iterator[tuple[str, RecordedEpisode]]:
    """Yield each game after its serialized content."""
    games_file = _validate_model(_GamesFile, _read_json(path), f"{path} is not a file of human games")
    notice = "\n\n".join(text.strip() for text in (games_file.source, games_file.license) if text)
    for index, game in enumerate(games_file.games):
        location = f"{path}, games[{index}]"
        # Defaults are left out, so that the clone has the env_config of a run that names only the layout.
        options: dict[str, Any] = {"layout": game.layout}
        full_options = options | {"dynamics": games_file.dynamics, "rules": games_file.rules}
        with wrap_user_errors(location):
            if resolve_env_options(GAMES_ENV, full_options) != resolve_env_options(GAMES_ENV, options):
                options = full_options
        episode = RecordedEpisode(
            location,
            EnvSource(GAMES_ENV, options),
            game.actions,
            (0, 1),
            game.score,
            start=game.start,
            split=game.split,
            notice=notice,
        )
        yield game.model_dump_json(), episode


def _read_json(path: Path) -> Any:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a complete gzip file: {error}") from None
    _validate_size(path, len(content))
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not one JSON document: {error}. A file of `lipo play --save` must end in .jsonl"
        ) from None


def _validate_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise InputError(f"{path} holds more than {MAX_FILE_BYTES:,} bytes, the limit for one file")


def _validate_model[Model: BaseModel](model_class: type[Model], values: Any, location: str) -> Model:
    try:
        return model_class.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{location}: {format_validation_error(error)}") from None
