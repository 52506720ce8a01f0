"""Every setting, with its default and its limits, and how presets and a user's values combine."""

import json
import math
from collections.abc import Callable, Mapping
from functools import cache
from importlib import resources
from numbers import Real
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from lipo_envs import NAMES, InputError
from lipo_envs.core.errors import format_unknown_name
from lipo_envs.source import EnvSource
from lipo_rllib.config import method_settings
from lipo_rllib.config.encoder_spec import BUILT_IN_ENCODERS, EncoderSpec
from lipo_rllib.config.field_types import (
    AutoCount,
    AutoFloat,
    AutoInteger,
    AutoIterationList,
    AutoSchedule,
    AutoSerializer,
    CaseInsensitive,
    Integer,
    Number,
    Schedule,
    SettingsModel,
    allow_auto,
    is_auto,
    normalize_case,
)
from lipo_rllib.config.method_settings import METHOD_REGISTRY
from lipo_rllib.config.yaml_io import parse_yaml

METHODS = tuple(METHOD_REGISTRY)
DEFAULT_METHOD = "lipo"
#: A user's method starts from this one's preset.
BASE_METHOD = "multi-sp"
#: The settings that a run may change when it resumes, since they do not define what is learnt.
RESUME_MUTABLE_SETTINGS = (
    "iterations",
    "time_budget_s",
    "device",
    "num_processes",
    "num_env_runners",
    "num_learners",
    "max_episode_steps",
    "wandb_project",
    "wandb_group",
)
#: The most iterations that a run with `iterations=auto` takes.
MAX_AUTO_ITERATIONS = 4000
#: The default of the numeric settings that training chooses itself.
AUTO: Any = "auto"


def _normalize_env_name(value: Any) -> Any:
    return normalize_case(value) if normalize_case(value) in NAMES else value


def _validate_method_name(value: Any) -> Any:
    if normalize_case(value) in METHODS:
        return normalize_case(value)
    if isinstance(value, str) and ":" not in value:
        hint = "One of your own is package.module:Class"
        raise ValueError(f"{format_unknown_name('method', value, METHODS)} {hint}")
    return value


def _validate_encoder_name(value: Any) -> Any:
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    if isinstance(value, str) and ":" not in value:
        if value.lower() not in BUILT_IN_ENCODERS:
            raise ValueError(f"it should be package.module:Class, or one of {', '.join(BUILT_IN_ENCODERS)}")
        return value.lower()
    return value


def _convert_to_json(value: Any) -> Any:
    """Return `value` as a saved population would give it back, with lists for tuples."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ValueError(f"it is saved with the members, so it should be plain JSON: {error}") from None


WandbName = Annotated[str, Field(pattern=r"^[^/\\#?%:]{1,128}$", coerce_numbers_to_str=True)]
LayerWidth = Annotated[Integer, Field(ge=1, le=4096)]
IterationCount = Annotated[
    Integer, Field(ge=1, le=10**7), allow_auto(AutoInteger(MAX_AUTO_ITERATIONS)), AutoSerializer
]
# `resolve_batch_sizes` replaces the provisional values of these.
BatchSize = Annotated[Integer, Field(ge=1, le=100_000), allow_auto(AutoInteger(1)), AutoSerializer]
EpochCount = Annotated[Integer, Field(ge=1, le=1000), allow_auto(AutoInteger(1)), AutoSerializer]
MinibatchCount = Annotated[Integer, Field(ge=1, le=10_000), allow_auto(AutoInteger(1)), AutoSerializer]
Discount = Annotated[Number, Field(ge=0, le=1), allow_auto(AutoFloat(1)), AutoSerializer]


class CommonSettings(SettingsModel):
    """The settings that every method reads."""

    env: Annotated[str, BeforeValidator(_normalize_env_name)]
    """A built-in environment, `package.module:callable`, `package:EnvId`, or a name from `register_env`."""
    env_config: dict[str, Any] = {}
    """Keywords for the environment. On the command line: `env_config.NAME=VALUE`."""
    wrappers: list[str | dict[str, dict[str, Any] | None]] = []
    """SuperSuit wrappers, in order: `[pad_observations_v0, {frame_stack_v1: {stack_size: 3}}]`."""
    max_episode_steps: Integer = Field(10_000, ge=1, le=10**9)
    """An episode that runs longer than this is an error."""
    reward_shaping: AutoSchedule = "auto"
    """The weight of the environment's shaped rewards, if it has any. No reported return includes them."""

    method: Annotated[str, BeforeValidator(_validate_method_name)] = DEFAULT_METHOD
    """How the population is trained: one of the [methods](methods.md), or your own `package.module:Class`."""
    population_size: Integer = Field(4, ge=1, le=1024)
    """The number of members."""
    iterations: IterationCount = AUTO
    """Where `lipo train` stops. `auto` is [when learning has levelled off](method.md#pacing)."""
    time_budget_s: Annotated[Number, Field(gt=0, le=10**8)] | None = None
    """Training plans to end within this many seconds, annealed and saved, if it has not ended before."""
    seed: Integer = Field(0, ge=0, lt=2**32)
    """The seed of every random number in a run."""

    lambda_xp: AutoSchedule = "auto"
    """The weight of the cross-play penalty. `auto` adapts each member's. 0 makes members independent."""
    lambda_mi: Schedule = 0.0
    """The weight of the mutual information between a member's latent and its actions."""
    num_latents: Integer = Field(4, ge=1, le=256)
    """How many values the latent z takes."""
    aggregator: Annotated[Literal["max", "softmax", "mean"], CaseInsensitive] = "softmax"
    """`max`, `softmax` or `mean`: how a member's cross-play returns combine, and so who its rivals are."""
    softmax_temperature: Number = Field(0.2, gt=0, le=1000)
    """For `aggregator=softmax`, as a share of the range of the member's cross-play returns."""
    estimate_decay: Number = Field(0.7, ge=0, lt=1)
    """The factor by which an episode's weight in the running mean returns falls each iteration."""
    epsilon: Number = Field(0.2, ge=0, le=1)
    """Two members are compatible if together they lose at most this share of their self-play return."""
    restart_at: AutoIterationList = "auto"
    """After these iterations, members that are weak or duplicate a better one are reinitialised."""
    min_competence: Number = Field(0.9, ge=0, le=1)
    """Under `restart_at=auto`, a member is [weak](method.md#pacing) below this share of the median's gain."""

    hidden_sizes: list[LayerWidth] = Field([64, 64], min_length=1, max_length=16)
    """The hidden layers of every network."""
    encoder: Annotated[str | None, BeforeValidator(_validate_encoder_name)] = None
    """A [network](own-environment.md#your-own-network) for observations: `package.module:Class` or `grid`."""
    encoder_config: Annotated[dict[str, Any], BeforeValidator(_convert_to_json)] = {}
    """Keywords for the encoder. On the command line: `encoder_config.NAME=VALUE`."""
    memory_size: Integer = Field(0, ge=0, le=2048)
    """The units of a GRU in each member, for a recurrent policy. 0 is none."""
    critics_see: Integer = Field(3, ge=0, le=63)
    """The most other seats whose observations, images aside, critics read. 0 suits full observability."""

    self_play_games: BatchSize = AUTO
    """Each member's parallel self-play environments."""
    cross_play_games: BatchSize = AUTO
    """Each member's parallel environments with its rivals. Rounded up to a multiple of the seats."""
    probe_games: BatchSize = AUTO
    """Likewise with the least sampled other members. They find the rivals, and are not trained on."""
    rollout_fragment_length: BatchSize = AUTO
    """The steps of each environment in an iteration. Episodes continue into the next."""

    lr: AutoSchedule = "auto"
    """Adam's learning rate."""
    entropy_coeff: AutoSchedule = "auto"
    """The weight of the entropy bonus."""
    gamma: Discount = AUTO
    """The discount."""
    lambda_: Number = Field(0.8, ge=0, le=1)
    """GAE's λ."""
    clip_param: Number = Field(0.3, gt=0, le=10)
    """How far PPO lets the probability ratio move from 1."""
    grad_clip: Annotated[Number, Field(gt=0)] | None = 0.5
    """The largest gradient norm, for each network of each member. `null` is no limit."""
    num_epochs: EpochCount = AUTO
    """Passes over each iteration's sample."""
    num_minibatches: MinibatchCount = AUTO
    """Gradient steps in a pass."""
    precision: Annotated[Literal["auto", "float32", "bfloat16"], CaseInsensitive] = "auto"
    """`float32` or `bfloat16`, for the update's matrix products. `auto` is bfloat16 where it is native."""

    device: Annotated[Literal["auto", "cpu", "cuda"], CaseInsensitive] = "auto"
    """`cpu` or [`cuda`](trainer.md#gpus). `auto` is the CPU, unless `num_gpus_per_learner` asks for a GPU."""
    num_processes: AutoCount = "auto"
    """The local processes that share the members, the main one included. `auto` is one for each core."""
    num_env_runners: Integer = Field(0, ge=0, le=1024)
    """Ray actors that share the environments in place of local processes, and can be on other nodes."""
    num_learners: Integer = Field(0, ge=0, le=1024)
    """Ray actors that only update members. With 0, the process that samples a member updates it."""

    wandb_project: WandbName | None = None
    """The W&B project to log to. Without it nothing is sent anywhere."""
    wandb_group: WandbName | None = None
    """The W&B group. By default, the sweep or Tune experiment."""


class Settings(
    method_settings.GeneralistSettings,
    method_settings.HspSettings,
    method_settings.ComediSettings,
    method_settings.LagrangianBrDivSettings,
    method_settings.MavenSettings,
    method_settings.SpecialistSettings,
    method_settings.FcpSettings,
    method_settings.MepSettings,
    method_settings.TrajeDiSettings,
    method_settings.LipoSettings,
    CommonSettings,
):
    """The common settings and those of every built-in method, so that one file can serve all methods.

    The settings of a user's method are pydantic's extra fields. `build_method` validates them, since
    that needs the method's module, which resolving settings never imports.
    """

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="after")
    def _validate_combinations(self) -> Self:
        mi_weights = self.lambda_mi.values() if isinstance(self.lambda_mi, dict) else [self.lambda_mi]
        if self.num_latents == 1 and max(mi_weights) > 0:
            raise ValueError(
                "lambda_mi has no effect with num_latents=1. Raise num_latents, or set lambda_mi=0"
            )
        if self.grow_from is not None and "grow_from" not in get_method_setting_names(self.method):
            raise ValueError(f"grow_from needs method={DEFAULT_METHOD}, and not {self.method}")
        if self.encoder_config and self.encoder is None:
            raise ValueError("encoder_config has no effect without encoder")
        if self.num_learners > self.population_size:
            raise ValueError(
                f"num_learners={self.num_learners} is more than population_size={self.population_size}, "
                "and each learner needs a member of its own"
            )
        return self

    @property
    def uses_cross_play_penalty(self) -> bool:
        return self.population_size > 1 and self.lambda_xp != 0

    @property
    def uses_crowding(self) -> bool:
        return self.uses_cross_play_penalty and self.crowding != 0

    @property
    def restart_iterations(self) -> list[int]:
        """The iterations that `restart_at` lists, which are none if it is `auto`."""
        return [] if self.restart_at == "auto" else self.restart_at

    @property
    def encoder_spec(self) -> EncoderSpec | None:
        return None if self.encoder is None else EncoderSpec(self.encoder, self.encoder_config)

    def create_env_source(self, creator: Callable[[dict[str, Any]], Any] | None = None) -> EnvSource:
        """Return the source of `env`. `creator` builds it from `env_config`, if `env` is registered."""
        return EnvSource(self.env, self.env_config, self.wrappers, creator)


@cache
def _read_preset(name: str) -> dict[str, Any]:
    path = resources.files("lipo_rllib.config.presets") / f"{name}.yaml"
    return parse_yaml(path.read_bytes(), name) or {}


def _read_method_preset(method: str) -> dict[str, dict[str, Any]]:
    """Return the sections `fixed`, `any` and one for each environment, over those of the method in `like`."""
    sections = dict(_read_preset(f"methods/{method}"))
    base = _read_method_preset(sections.pop("like")) if "like" in sections else {}
    return {name: base.get(name, {}) | sections.get(name, {}) for name in base | sections}


def get_fixed_length_defaults() -> dict[str, Any]:
    """Return the numbers and schedules that stand in for `auto` in a preset of fixed length."""
    return _read_preset("fixed/base")


def get_default_settings(
    env: Any, method: Any = DEFAULT_METHOD, iterations: Any = None, population_size: Any = None
) -> dict[str, Any]:
    """Return the value of every setting but `env` that the user does not give.

    In rising precedence: the field defaults, a built-in environment's preset, the method's preset for any
    environment, and the method's preset for this one. A built-in environment has a second preset, tuned for a
    fixed length. That applies if the user gives a number for `iterations`, and to the baselines by default.
    It is also the default if the first preset has `iterations`, up to its `max_fixed_length_population_size`.
    """
    values = {name: field.default for name, field in Settings.model_fields.items() if name != "env"}
    method = normalize_case(method)
    method_preset = _read_method_preset(method if method in METHODS else BASE_METHOD)
    env = _normalize_env_name(env)
    if env in NAMES:
        preset = dict(_read_preset(env))
        preset_iterations = preset.pop("iterations", AUTO)
        max_size = preset.pop("max_fixed_length_population_size", math.inf)
        if iterations is None and method == DEFAULT_METHOD:
            is_too_large = isinstance(population_size, Real) and population_size > max_size
            iterations = AUTO if is_too_large else preset_iterations
        if is_auto(normalize_case(iterations)):
            values |= preset
        else:
            values |= get_fixed_length_defaults() | _read_preset(f"fixed/{env}")
    for section in ("fixed", "any", env) if env in NAMES else ("fixed", "any"):
        values |= method_preset.get(section, {})
    return values


def get_fixed_length_settings(env: Any, method: Any = DEFAULT_METHOD) -> dict[str, Any]:
    """Return the defaults of a run in which nothing is paced, also in an environment that has no preset."""
    values = get_default_settings(env, method, iterations=1)
    return values | {name: x for name, x in get_fixed_length_defaults().items() if is_auto(values[name])}


def inherit_stored_defaults(settings: Settings, stored: Settings) -> Settings:
    """Return `settings` with the `stored` run's value wherever the two only took different defaults.

    So a self-paced run can be extended with `iterations`, and a run of fixed length continues without it.
    """
    default_sets = [
        get_default_settings(settings.env, settings.method, iterations) for iterations in (AUTO, 1)
    ] + [get_fixed_length_defaults()]
    current_defaults = default_sets[0 if is_auto(settings.iterations) else 1]
    values = settings.model_dump()
    stored_values = stored.model_dump()
    changes = {}
    for name in current_defaults.keys() - (set() if is_auto(settings.iterations) else {"iterations"}):
        defaults = [default_set[name] for default_set in default_sets if name in default_set]
        if values[name] == current_defaults[name] and stored_values[name] in defaults:
            changes[name] = getattr(stored, name)
    return settings.model_copy(update=changes)


def get_fixed_settings(method: Any) -> dict[str, Any]:
    """Return the settings that define a built-in method. They override the user's values."""
    method = normalize_case(method)
    return _read_method_preset(method).get("fixed", {}) if method in METHODS else {}


def get_method_setting_names(method: str) -> set[str]:
    """Return the names of the built-in settings that `method` reads and does not fix."""
    names = set(CommonSettings.model_fields)
    if method in METHODS:
        names |= set(METHOD_REGISTRY[method].settings_class.model_fields)
    return names - set(get_fixed_settings(method))


def get_members_per_model(settings: Settings) -> int:
    """Return how many members each independent model contributes, if the population is large enough."""
    entry = METHOD_REGISTRY.get(settings.method)
    if entry is None or entry.members_per_model_setting is None:
        return 1
    return getattr(settings, entry.members_per_model_setting)


def find_unused_settings(settings: Settings) -> list[str]:
    """Return the names of other methods' settings that the user has changed from their defaults."""
    defaults = get_default_settings(settings.env, settings.method, settings.iterations)
    base_defaults = get_fixed_length_defaults()
    used_names = get_method_setting_names(settings.method)
    return [
        name
        for name, default in defaults.items()
        if name not in used_names
        and getattr(settings, name)
        not in (default, Settings.model_fields[name].default, base_defaults.get(name, default))
    ]


def resolve_settings(overrides: Mapping[str, Any]) -> Settings:
    """Return the user's `overrides` over the defaults and presets. Imports no module that they name.

    Raises:
        InputError: A setting is unknown, missing or invalid. The message names each one.
    """
    method = overrides.get("method", DEFAULT_METHOD)
    is_user_method = isinstance(method, str) and ":" in method
    for name in overrides:
        if name not in Settings.model_fields and not (is_user_method and str(name).isidentifier()):
            raise InputError(format_unknown_name("setting", name, Settings.model_fields))
    if overrides.get("env") is None:
        raise InputError(
            f"the setting 'env' is missing. Give package.module:callable, or one of {', '.join(NAMES)}"
        )
    defaults = get_default_settings(
        overrides["env"], method, overrides.get("iterations"), overrides.get("population_size")
    )
    values = defaults | dict(overrides) | get_fixed_settings(method)
    try:
        return Settings(**values)
    except ValidationError as error:
        clauses = [_format_invalid_setting(details, overrides) for details in error.errors()]
        raise InputError("; ".join(clauses)) from None


def _format_invalid_setting(details: Any, overrides: Mapping[str, Any]) -> str:
    """Name the whole setting as the user gave it, since pydantic's path holds the tags of unions."""
    cause = details["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not details["loc"]:
        return cause
    name = details["loc"][0]
    if name == "method" and isinstance(details["input"], str):
        return cause
    if "number" in details["loc"] and isinstance(details["input"], list | str):
        cause = "it should be a number, or a schedule such as '{0: 0.5, 100: 0.1}' (quoted in a shell)"
    return f"{name}={overrides.get(name)!r} is not valid: {cause}"
