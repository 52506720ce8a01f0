"""Expands a sweep file into tasks with validated settings. Imports neither torch nor Ray."""

import hashlib
import math
import random
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lipo_envs import InputError
from lipo_envs.core.errors import format_unknown_name
from lipo_rllib.config.field_types import Integer
from lipo_rllib.config.settings import (
    DEFAULT_METHOD,
    Settings,
    get_default_settings,
    get_fixed_length_settings,
    resolve_settings,
)
from lipo_rllib.config.yaml_io import OPTION_SETTINGS, apply_overrides
from lipo_rllib.experiments.redaction import redact_varied_settings
from lipo_rllib.experiments.task import ResourceOptions, Task
from lipo_rllib.utils.formatting import format_value
from lipo_rllib.utils.validation_errors import format_validation_error

GRID = "grid_search"
DOMAIN_KINDS = (GRID, "choice", "uniform", "loguniform", "randint")
MAX_TRIALS = 10_000
MAX_NAME_LENGTH = 100


class EarlyStopping(BaseModel):
    """The arguments of Tune's ASHA scheduler."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    grace_period: Integer = Field(ge=1)
    reduction_factor: Integer = Field(2, ge=2)

    def list_rungs(self, iteration_count: int) -> list[int]:
        """Return the iterations at which a trial of `iteration_count` iterations can be stopped."""
        powers = range(iteration_count.bit_length())
        rungs = (self.grace_period * self.reduction_factor**power for power in powers)
        return [rung for rung in rungs if rung < iteration_count]


class SweepOptions(ResourceOptions):
    """The keys of a sweep file that configure the sweep, and not a trial."""

    num_samples: Integer = Field(1, ge=1, le=MAX_TRIALS)
    search_seed: Integer = 0
    early_stopping: EarlyStopping | None = None


@dataclass(frozen=True)
class Sweep:
    """`config` is the sweep file after the command line's assignments. A trial's key is its name."""

    config: dict[str, Any]
    options: SweepOptions
    trials: list[Task]


class Domain(NamedTuple):
    kind: str
    arguments: list[Any]


def expand_sweep(file_config: dict[str, Any], assignments: Iterable[tuple[str, Any]] = ()) -> Sweep:
    """Return a trial for each grid point, random sample and seed.

    Args:
        file_config: The contents of the sweep file.
        assignments: The command line's `(key, value)` pairs, which override it.

    Raises:
        InputError: If an option, or the settings of any trial, are invalid.
    """
    config = _convert_seeds_to_grid(file_config)
    for key, value in assignments:
        assignment = _convert_seeds_to_grid({key if "." in key else key.lower(): value})
        config = apply_overrides(config, assignment.items())
    known_keys = [*Settings.model_fields, *SweepOptions.model_fields, "seeds"]
    # A user's method can declare further settings, which are validated when it is built.
    if not (isinstance(method := config.get("method"), str) and ":" in method):
        for key in config:
            if key not in known_keys:
                raise InputError(format_unknown_name("setting", key, known_keys))
    options = _parse_options(config)
    base_settings = {key: value for key, value in config.items() if key not in SweepOptions.model_fields}
    domains = _find_domains(base_settings)
    grids = {key: domain.arguments for key, domain in domains.items() if domain.kind == GRID}
    if options.num_samples > 1 and len(grids) == len(domains):
        raise InputError(
            "num_samples is for random search, and nothing here is random. For repeats, use seeds"
        )
    if (trial_count := options.num_samples * math.prod(map(len, grids.values()))) > MAX_TRIALS:
        raise InputError(f"this sweep has {trial_count:,} trials, and the limit is {MAX_TRIALS:,}")

    trials: dict[str, Task] = {}
    for sample_index, grid_point in product(range(options.num_samples), product(*grids.values())):
        values = dict(zip(grids, grid_point, strict=True))
        for key in domains.keys() - grids.keys():
            # One stream for each sample and key, so that adding samples leaves the earlier ones unchanged.
            values[key] = _sample_value(
                domains[key], random.Random(f"{options.search_seed} {sample_index} {key}")
            )
        trial = _create_trial(base_settings, {key: values[key] for key in domains})
        trials.setdefault(trial.name, trial)
    max_iterations = max(trial.settings.iterations for trial in trials.values())
    if options.early_stopping and not options.early_stopping.list_rungs(max_iterations):
        raise InputError("early_stopping's grace_period must be less than iterations")
    return Sweep(config, options, list(trials.values()))


def format_trial_name(varied_settings: dict[str, Any], seed: int) -> str:
    """Return a directory name that is distinct for distinct values, on any file system."""
    items = sorted(varied_settings.items())  # so that the order of the file's lines does not matter
    parts = [f"{key.removeprefix('env_config.')}={format_value(value)}" for key, value in items]
    name = ",".join([*parts, f"seed={seed}"])
    # A string such as "1" must not share the directory of the number.
    is_ambiguous = any(
        isinstance(value, str) and re.match(r"[-\d]|true|false|null", value) for _, value in items
    )
    if is_ambiguous or len(name) > MAX_NAME_LENGTH or not re.fullmatch(r"[a-z0-9_.,=+-]+", name):
        prefix = sanitize_name(",".join(parts))[: MAX_NAME_LENGTH - 25]
        return f"{prefix}-{hashlib.sha256(repr(items).encode()).hexdigest()[:8]},seed={seed}"
    return name


def sanitize_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.,=+-]+", "_", text)


def _convert_seeds_to_grid(config: dict[str, Any]) -> dict[str, Any]:
    if "seeds" not in config:
        return config
    if "seed" in config:
        raise InputError("give seed or seeds, not both")
    seeds = config["seeds"]
    if type(seeds) is int and 1 <= seeds <= MAX_TRIALS:
        seeds = list(range(seeds))
    if not (isinstance(seeds, list) and seeds):
        raise InputError(
            f"seeds={seeds!r} is not valid: it should be a list, or a count (1 to {MAX_TRIALS:,})"
        )
    return {key: value for key, value in config.items() if key != "seeds"} | {"seed": {GRID: seeds}}


def _parse_options(config: dict[str, Any]) -> SweepOptions:
    try:
        return SweepOptions.model_validate(config)
    except ValidationError as error:
        if any(details["type"] in ("model_type", "extra_forbidden") for details in error.errors()):
            raise InputError(
                "early_stopping should be like {grace_period: 50, reduction_factor: 2}"
            ) from None
        raise InputError(format_validation_error(error)) from None


def _find_domains(base_settings: dict[str, Any]) -> dict[str, Domain]:
    """Return the settings and environment options that vary, with the seed last."""
    values = {key: value for key, value in base_settings.items() if key not in (*OPTION_SETTINGS, "seed")}
    for setting in OPTION_SETTINGS:
        options = base_settings.get(setting)
        if isinstance(options, dict):
            if GRID in options:
                raise InputError(
                    f"vary the options of {setting} one by one: {setting}.NAME: {{{GRID}: [...]}}"
                )
            values |= {f"{setting}.{name}": value for name, value in options.items()}
    values["seed"] = base_settings.get("seed")
    fixed_defaults = {"env": None} | get_fixed_length_settings(None)
    domains = {}
    for key, value in values.items():
        field = Settings.model_fields.get(key)
        if isinstance(value, dict) and len(value) == 1:
            [(kind, arguments)] = value.items()
            if kind in DOMAIN_KINDS:
                domains[key] = Domain(kind, arguments)
                _validate_domain(key, domains[key])
            elif field and isinstance(arguments, list) and field.default != {}:
                raise InputError(f"{key}: {format_unknown_name('kind of search', kind, DOMAIN_KINDS)}")
        elif field and isinstance(value, list) and not isinstance(fixed_defaults[key], list):
            raise InputError(f"{key} takes one value. To try several, write {key}: {{{GRID}: {value}}}")
    return domains


def _validate_domain(key: str, domain: Domain) -> None:
    kind, arguments = domain
    if kind in (GRID, "choice"):
        is_valid = isinstance(arguments, list) and len(arguments) > 0
        expected = "a list of values"
    else:
        bound_types = (int,) if kind == "randint" else (int, float)
        minimum = 0 if kind == "loguniform" else -1e300
        is_valid = (
            isinstance(arguments, list)
            and len(arguments) == 2
            and all(type(bound) in bound_types for bound in arguments)
            and minimum < arguments[0] < arguments[1] < 1e300
        )
        bounds = {"randint": "integers", "loguniform": "positive numbers"}.get(kind, "finite numbers")
        expected = f"[low, high]: two {bounds}, the lower first"
    if not is_valid:
        raise InputError(f"{key}: {kind} needs {expected}, not {arguments!r}")


def _sample_value(domain: Domain, rng: random.Random) -> Any:
    if domain.kind == "choice":
        return rng.choice(domain.arguments)
    low, high = domain.arguments
    if domain.kind == "randint":
        return rng.randrange(low, high)
    value = rng.uniform(low, high) if domain.kind == "uniform" else low * (high / low) ** rng.random()
    return min(max(float(f"{value:.4g}"), low), high)  # 4 digits, so that it can be read and typed


def _create_trial(base_settings: dict[str, Any], values: dict[str, Any]) -> Task:
    overrides = apply_overrides(base_settings, values.items())
    # A built-in environment has a tuned length, at which trials are compared on equal terms.
    fixed_defaults = get_default_settings(overrides.get("env"), overrides.get("method", DEFAULT_METHOD), 1)
    settings = resolve_settings({"iterations": fixed_defaults["iterations"]} | overrides)
    # The validated values, so that 1 and 1.0 are the same trial.
    varied_settings = {key: getattr(settings, key, value) for key, value in values.items() if key != "seed"}
    name = format_trial_name(redact_varied_settings(varied_settings), settings.seed)
    return Task(name, name, settings, varied_settings)
