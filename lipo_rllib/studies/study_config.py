"""Expands a study file into training tasks with validated settings. Imports neither torch nor Ray."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lipo_envs import NAMES, InputError
from lipo_envs.core.errors import format_unknown_name
from lipo_rllib.config.field_types import Integer
from lipo_rllib.config.settings import (
    METHODS,
    Settings,
    get_fixed_length_defaults,
    get_fixed_length_settings,
    get_fixed_settings,
)
from lipo_rllib.config.yaml_io import apply_overrides
from lipo_rllib.experiments.fingerprint import hash_values
from lipo_rllib.experiments.redaction import redact_varied_settings
from lipo_rllib.experiments.search_space import MAX_TRIALS, expand_sweep, sanitize_name
from lipo_rllib.experiments.task import ResourceOptions, Task
from lipo_rllib.studies.digests import compute_digest, get_digest_settings, get_run_settings
from lipo_rllib.utils.formatting import format_value
from lipo_rllib.utils.validation_errors import format_validation_error

ANY_GAME = "any"
#: On the command line, these keys select a subset of the study.
SELECTION_KEYS = ("methods", "games", "sizes", "seeds")
#: The settings that the study assigns to each task, and the keys that their values come from.
AXIS_KEYS = {"method": "methods", "population_size": "sizes", "seed": "seeds"}
MAX_NAME_PREFIX_LENGTH = 80

type Assignments = Iterable[tuple[str, Any]]


class TrainingKey(NamedTuple):
    """Identifies a run. `tuned` is its grid point as KEY=VALUE words, and is empty without a grid."""

    game: str
    method: str
    population_size: int
    tuned: str
    seed: int


class GameConfig(BaseModel):
    """An entry of `games`. Its extra keys are settings. Without `env`, its name is the environment."""

    model_config = ConfigDict(frozen=True, extra="allow")

    sizes: list[Annotated[Integer, Field(ge=1)]] = Field(min_length=1)


class StudyConfig(ResourceOptions):
    """A study file. Its extra keys are settings that all tasks share."""

    model_config = ConfigDict(frozen=True, extra="allow")

    methods: list[str] = Field(min_length=1)
    games: dict[Annotated[str, Field(min_length=1)], GameConfig] = Field(min_length=1)
    seeds: Any = 3
    method_settings: dict[str, dict[str, dict[str, Any]]] = Field(default_factory=dict)
    revisions: dict[str, Integer] = Field(default_factory=dict)
    episodes: Integer = Field(200, ge=1, le=100_000)
    equal_budgets: bool = True
    keep_runs: bool = True

    def get_env(self, game_name: str) -> str:
        """Return the environment that the file gives a game."""
        settings = (self.model_extra or {}) | (self.games[game_name].model_extra or {})
        return str(apply_overrides({"env": game_name}, settings.items())["env"])


@dataclass(frozen=True)
class StudyPlan:
    """`selection` is `full_config` as the command line narrows it. `assignments` override both.

    `role_methods` has the method that trains each further name that the file can use as a method's.
    """

    full_config: StudyConfig
    selection: StudyConfig
    assignments: list[tuple[str, Any]]
    role_methods: Mapping[str, str]

    def create_selected_tasks(self) -> list[Task]:
        """Return the selection's tasks seed by seed, so that a partial study still compares all methods."""
        tasks = _create_tasks(self.selection, self.selection.methods, self.assignments, self.role_methods)
        seeds = list(dict.fromkeys(task.key.seed for task in tasks))
        return sorted(tasks, key=lambda task: seeds.index(task.key.seed))

    def create_all_tasks(self, methods: Iterable[str], seeds: list[int] | None = None) -> list[Task]:
        """Return the file's tasks for `methods`, selected or not. `seeds` replaces the file's."""
        config = self.full_config.model_copy(update={"seeds": seeds or self.full_config.seeds})
        return _create_tasks(config, methods, self.assignments, self.role_methods)


def plan_study(
    file_config: dict[str, Any], assignments: Assignments = (), role_methods: Mapping[str, str] | None = None
) -> StudyPlan:
    """Validate a study file, and apply the command line's `assignments`. Raises InputError."""
    assignments = list(assignments)
    role_methods = role_methods or {}
    overrides = apply_overrides({}, assignments)
    study_overrides = {
        key: value
        for key, value in overrides.items()
        if key in StudyConfig.model_fields and key not in SELECTION_KEYS
    }
    setting_assignments = [
        (key, value)
        for key, value in assignments
        if key.strip().lower() not in (*study_overrides, *SELECTION_KEYS)
    ]
    full_config = parse_study_config(file_config | study_overrides)
    _validate_names(full_config, role_methods)
    _validate_setting_names(
        [key for key, _ in setting_assignments], "", (*StudyConfig.model_fields, *SELECTION_KEYS)
    )
    return StudyPlan(full_config, _select_subset(full_config, overrides), setting_assignments, role_methods)


def normalize_method_name(method: str) -> str:
    return method if ":" in method else method.lower()


def format_name_prefix(game: str, method: str) -> str:
    return sanitize_name(f"{game},{method}")[:MAX_NAME_PREFIX_LENGTH]


def redact_grid_point(tuned: str) -> str:
    """Return the KEY=VALUE words of a grid point, with a placeholder for each secret."""
    values = dict(word.partition("=")[::2] for word in shlex.split(tuned))
    redacted_values = redact_varied_settings(values)
    return tuned if redacted_values == values else _format_grid_point(redacted_values)


def _format_grid_point(values: Mapping[str, Any]) -> str:
    return shlex.join(f"{name}={format_value(value)}" for name, value in sorted(values.items()))


def _select_subset(config: StudyConfig, overrides: dict[str, Any]) -> StudyConfig:
    requested = {
        key: value if isinstance(value, list) else [value]
        for key, value in overrides.items()
        if key in SELECTION_KEYS
    }
    game_names = requested.get("games", list(config.games))
    for name in game_names:
        if name not in list(config.games):
            raise InputError(format_unknown_name("game of this study", name, config.games))
    available_sizes = sorted({size for name in game_names for size in config.games[name].sizes})
    sizes = requested.get("sizes", available_sizes)
    for size in sizes:
        if size not in available_sizes:
            raise InputError(
                f"sizes: {size!r} is none of the study's sizes for these games, {available_sizes}"
            )
    games = {
        name: game.model_dump() | {"sizes": selected_sizes}
        for name, game in config.games.items()
        if name in game_names and (selected_sizes := [size for size in game.sizes if size in sizes])
    }
    methods = requested.get("methods", config.methods)
    seeds = overrides.get("seeds", config.seeds)
    return parse_study_config(config.model_dump() | {"games": games, "methods": methods, "seeds": seeds})


def parse_study_config(values: dict[str, Any]) -> StudyConfig:
    """Return a study file whose own keys are validated, but not its settings. Raises InputError."""
    try:
        return StudyConfig.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
        field_path = ".".join(map(str, details["loc"]))
        if details["type"] == "missing":
            message = f"the study has no {field_path}. It needs methods, and games with sizes"
        elif details["loc"][0] == "games" and details["type"] in ("model_type", "dict_type"):
            message = f"{field_path} is not valid: games should be like {{cmg-s: {{sizes: [8, 16]}}}}"
        elif details["loc"][0] == "method_settings":
            example = f"{{lipo: {{{ANY_GAME}: {{lambda_xp: 0.5}}}}}}"
            message = f"{field_path} is not valid: method_settings should be like {example}"
        else:
            message = format_validation_error(error)
        raise InputError(message) from None


def _validate_names(config: StudyConfig, roles: Iterable[str]) -> None:
    _validate_setting_names(config.model_extra or {}, "", StudyConfig.model_fields)
    for name, game in config.games.items():
        _validate_setting_names(game.model_extra or {}, f"games.{name}: ")
    known_methods = (*METHODS, *roles, *config.methods)
    for method in (*config.method_settings, *config.revisions):
        if method not in known_methods:
            raise InputError(format_unknown_name("method", method, known_methods))
    known_games = (ANY_GAME, *config.games)
    for method, settings_by_game in config.method_settings.items():
        for game_name, settings in settings_by_game.items():
            if game_name not in known_games:
                raise InputError(
                    f"method_settings.{method}: {format_unknown_name('game', game_name, known_games)}"
                )
            # A user's method can declare further settings, which are validated when it is built.
            names = [name for name in settings if ":" not in method or name.lower() in AXIS_KEYS]
            _validate_setting_names(names, f"method_settings.{method}.{game_name}: ")


def _validate_setting_names(keys: Iterable[str], message_prefix: str, other_keys: Iterable[str] = ()) -> None:
    for name in apply_overrides({}, ((key, {}) for key in keys)):
        if name in AXIS_KEYS:
            raise InputError(f"{message_prefix}a study takes {AXIS_KEYS[name]}, not {name}")
        if name not in Settings.model_fields:
            known_names = (*Settings.model_fields, *other_keys)
            raise InputError(message_prefix + format_unknown_name("setting", name, known_names))


def _create_tasks(
    config: StudyConfig, methods: Iterable[str], assignments: Assignments, role_methods: Mapping[str, str]
) -> list[Task]:
    tasks: dict[TrainingKey, Task] = {}
    method_names = list(dict.fromkeys(map(normalize_method_name, methods)))
    for game_name, game in config.games.items():
        shared_settings = {"env": game_name} | (config.model_extra or {})
        shared_settings = apply_overrides(shared_settings, (game.model_extra or {}).items())
        for size, method in product(game.sizes, method_names):
            by_game = config.method_settings.get(method, {})
            method_overrides = [*by_game.get(ANY_GAME, {}).items(), *by_game.get(game_name, {}).items()]
            sweep_config = apply_overrides(shared_settings, method_overrides)
            training_method = role_methods.get(method, method)
            sweep_config |= {"method": training_method, "population_size": size, "seeds": config.seeds}
            # Methods are compared at equal env steps, so nothing is paced by default.
            if str(sweep_config["env"]).lower() not in NAMES:
                defaults = get_fixed_length_settings(None, training_method)
                sweep_config = {name: defaults[name] for name in get_fixed_length_defaults()} | sweep_config
            try:
                for name in apply_overrides({}, method_overrides):
                    if name in get_fixed_settings(training_method):
                        raise InputError(f"this method fixes {name}, so method_settings cannot give it")
                trials = expand_sweep(sweep_config, assignments).trials
            except InputError as error:
                raise InputError(f"{method} in {game_name}: {error}") from None
            for trial in trials:
                task = _convert_trial(config, game_name, method, trial)
                tasks[task.key] = task
            if len(tasks) > MAX_TRIALS:
                raise InputError(f"this study has more than {MAX_TRIALS:,} tasks, which is the limit")
    return list(tasks.values())


def _convert_trial(config: StudyConfig, game_name: str, method: str, trial: Task) -> Task:
    settings = trial.settings
    tuned = _format_grid_point(trial.varied_settings)
    key = TrainingKey(game_name, method, settings.population_size, tuned, settings.seed)
    revision = config.revisions.get(method, 0)
    # A run resumes only with all of its settings, so its name covers those that the digest omits.
    suffix = hash_values(key, get_run_settings(settings), revision)[:8]
    prefix = format_name_prefix(game_name, key.method)
    return replace(
        trial,
        key=key._replace(tuned=redact_grid_point(tuned)),
        name=f"{prefix},size={key.population_size},seed={key.seed},{suffix}",
        digest=compute_digest(get_digest_settings(settings), revision, config.episodes),
    )
