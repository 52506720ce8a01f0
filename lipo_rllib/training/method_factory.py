"""Builds a run's method, and rejects a faulty environment or an impossible size before training starts."""

import logging
from contextlib import closing
from functools import partial

import numpy as np
import torch
from pydantic import ValidationError

from lipo_envs import BatchedEnv, InputError
from lipo_envs.adapters.from_pettingzoo import PettingZooBatch
from lipo_envs.core.errors import format_unknown_name, wrap_user_errors
from lipo_envs.source import EnvSource, import_object
from lipo_rllib.config.field_types import is_auto
from lipo_rllib.config.method_settings import METHOD_REGISTRY
from lipo_rllib.config.settings import Settings, get_fixed_length_defaults
from lipo_rllib.models.policy import Policy
from lipo_rllib.rollout.controllers import NetworkController
from lipo_rllib.rollout.env_stepper import EnvStepper
from lipo_rllib.storage.population_format import validate_encoder_config, validate_policy_round_trip
from lipo_rllib.storage.space_serialization import serialize_space
from lipo_rllib.storage.trust import register_encoder
from lipo_rllib.training.batch_sizing import resolve_batch_sizes
from lipo_rllib.training.method import Method
from lipo_rllib.training.observation_statistics import ObservationStatistics
from lipo_rllib.training.size_limits import validate_run_size
from lipo_rllib.utils.validation_errors import format_validation_error

VALIDATION_STEPS = 400
logger = logging.getLogger(__name__)


def build_method(source: EnvSource, settings: Settings) -> Method:
    """Return the method that `settings` name, after random play in one of `source`'s environments.

    Raises:
        InputError: The method, its settings, the run's size or the environment is invalid.
    """
    method_class = find_method_class(settings.method)
    settings = _validate_method_settings(method_class, settings)
    if not method_class.supports_pacing:
        settings = _fix_schedules(settings)
    if settings.encoder_spec is not None:
        validate_encoder_config(settings.encoder_spec)
        register_encoder(settings.encoder_spec)
    with closing(source.make(1)) as env:
        is_batched = not isinstance(env, PettingZooBatch)
        resolve_sizes = partial(resolve_batch_sizes, settings, env.layout.observation_size, is_batched)

        def create_method(sized_settings: Settings) -> Method:
            method = method_class(sized_settings, env)
            _validate_encoder(method)
            validate_run_size(method, is_batched)
            return method

        # An oversized run is refused before the first step, which can be slow.
        provisional_settings = resolve_sizes(episode_length=None)
        method = create_method(provisional_settings)
        with wrap_user_errors(source.display_name):
            for space in (*env.layout.observation_spaces, *env.layout.action_spaces):
                serialize_space(space)
        validate_policy_round_trip(method.objective.member_policy)
        min_step_count = 0 if source.is_built_in else VALIDATION_STEPS
        statistics, episode_length = _play_random_policy(
            env, source.display_name, min_step_count, settings.max_episode_steps
        )
        if (sized_settings := resolve_sizes(episode_length)) != provisional_settings:
            method = create_method(sized_settings)
    if not source.is_built_in and method.normalizer_iterations:
        method.observation_statistics = statistics
        method.set_observation_normalizer(statistics.compute_normalizer())
    return method


def find_method_class(name: str) -> type[Method]:
    """Return the class of a built-in method's name, or of `package.module:Class`."""
    method_class = import_object(METHOD_REGISTRY[name].import_path if name in METHOD_REGISTRY else name)
    if not (isinstance(method_class, type) and issubclass(method_class, Method)):
        raise InputError(f"method={name} must name a subclass of lipo_rllib.methods.Method")
    return method_class


def _validate_method_settings(method_class: type[Method], settings: Settings) -> Settings:
    """Return `settings` with those of the method's `settings_class` validated, and its defaults filled in."""
    own_names = method_class.settings_class.model_fields
    overrides = dict(settings.model_extra or {})
    for name in overrides:
        if name not in own_names:
            raise InputError(format_unknown_name("setting", name, [*Settings.model_fields, *own_names]))
    if shadowed_names := sorted(own_names.keys() & Settings.model_fields.keys()):
        raise InputError(
            f"method={settings.method} declares built-in settings again: {', '.join(shadowed_names)}"
        )
    try:
        return settings.model_copy(update=dict(method_class.settings_class(**overrides)))
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None


def _fix_schedules(settings: Settings) -> Settings:
    if settings.time_budget_s is not None:
        raise InputError(f"method={settings.method} cannot stop early, so it takes no time_budget_s")
    defaults = get_fixed_length_defaults()
    names = ("iterations", "lr", "entropy_coeff", "reward_shaping")
    return settings.model_copy(
        update={name: defaults[name] for name in names if is_auto(getattr(settings, name))}
    )


def _validate_encoder(method: Method) -> None:
    settings = method.settings
    if settings.encoder is None:
        return
    encoder = method.policy.encoder
    if encoder is None:
        raise InputError(
            f"method={settings.method} ignores encoder. Its make_policy must call self.create_policy"
        )
    if layer_names := encoder.find_training_mode_layers():
        logger.warning(
            "encoder=%s has %s, and always runs in evaluation mode: no dropout, and fixed statistics.",
            settings.encoder,
            ", ".join(layer_names),
        )


def _play_random_policy(
    env: BatchedEnv, env_name: str, min_step_count: int, max_episode_steps: int
) -> tuple[ObservationStatistics, int]:
    """Play for `min_step_count` steps, and on until an episode has ended. Also return the longest length."""
    layout = env.layout
    policy = Policy(layout, [1], num_latents=1)
    controller = NetworkController(policy, torch.zeros(1, policy.actor.parameter_count), 1, layout.num_seats)
    stepper = EnvStepper(env, env_name, [controller], 0, max_episode_steps)
    stepper.start_episodes(stepper.policy_mapping)
    statistics = ObservationStatistics(layout, policy.vector_columns)
    seats = np.arange(layout.num_seats)
    step_count = 0
    episode_lengths: list[int] = []
    while step_count < min_step_count or not episode_lengths:
        if min_step_count:
            statistics.add_moments([statistics.compute_moments(env.observations, env.acting, seats)])
        stepper.step_envs()
        step_count += 1
        if (episodes := stepper.reset_finished_envs()) is not None:
            episode_lengths += episodes.lengths.tolist()
    return statistics, max(episode_lengths)
