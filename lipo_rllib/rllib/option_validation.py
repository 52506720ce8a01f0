"""Rejects those of RLlib's options and hooks that would have no effect here."""

from numbers import Real

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.learner.learner import Learner
from ray.rllib.utils import force_list

from lipo_envs import InputError
from lipo_rllib.config.settings import Settings
from lipo_rllib.rllib.callbacks import EPISODE_HOOKS, overrides_hook
from lipo_rllib.rllib.env_runner import LIPOEnvRunner
from lipo_rllib.rllib.learner import LIPOLearner

SUPPORTED_HOOKS = (
    *("on_algorithm_init", "on_train_result", "on_sample_end", "on_evaluate_start", "on_evaluate_end"),
    *("on_checkpoint_loaded", "on_env_runners_recreated", *EPISODE_HOOKS),
)
UNSUPPORTED_HOOKS = (
    *("on_environment_created", "on_sub_environment_created"),
    *("on_postprocess_trajectory", "on_create_policy", "on_learn_on_batch"),
)

#: Beside our settings, these take effect, or ask for nothing that LIPO fails to do.
ACCEPTED_OPTIONS = {
    "callbacks_class",
    *(f"callbacks_{hook}" for hook in SUPPORTED_HOOKS),
    *("evaluation_interval", "evaluation_duration", "policies_to_train"),
    *("num_cpus_for_main_process", "custom_resources_for_main_process", "placement_strategy"),
    *("num_cpus_per_env_runner", "num_gpus_per_env_runner", "custom_resources_per_env_runner"),
    *("num_cpus_per_learner", "num_gpus_per_learner", "custom_resources_per_learner", "local_gpu_idx"),
    *("restart_failed_env_runners", "ignore_env_runner_failures", "max_num_env_runner_restarts"),
    *("delay_between_env_runner_restarts_s", "validate_env_runners_after_construction"),
    *("env_runner_health_probe_timeout_s", "sample_timeout_s", "create_env_on_local_worker"),
    *("env_runner_cls", "_learner_class", "learner_config_dict", "stats_cls_lookup", "disable_env_checking"),
    *("log_level", "log_sys_usage"),
    # Env runners have no state to synchronise. Stored configs say so.
    *("merge_env_runner_states", "broadcast_env_runner_states", "_dont_auto_sync_env_runner_states"),
    # RLlib's own bookkeeping, which changes as a config is copied.
    *("algo_class", "_is_frozen", "_per_module_overrides", "policies", "simple_optimizer"),
    *("exploration_config", "_prior_exploration_config"),
}

#: What to use in place of the rejected options that users are most likely to try.
REPLACEMENTS = {
    "self_play_games and rollout_fragment_length": ("train_batch_size", "_train_batch_size_per_learner"),
    "self_play_games, cross_play_games and probe_games": ("num_envs_per_env_runner",),
    "rollout_fragment_length": ("batch_mode", "min_sample_timesteps_per_iteration"),
    "num_minibatches": ("minibatch_size",),
    "hidden_sizes and memory_size": ("model", "_model_config", "_rl_module_spec"),
    "wrappers": ("_env_to_module_connector", "observation_filter"),
    "the wrapper clip_reward_v0": ("clip_rewards",),
    "population_size": ("is_multi_agent",),
    "a callback that writes algorithm.plan.rivals": ("policy_mapping_fn",),
    "num_gpus_per_learner": ("num_gpus",),
    "evaluation_interval and evaluation_duration, in episodes": (
        *("evaluation_num_env_runners", "evaluation_config"),
        *("evaluation_duration_unit", "evaluation_parallel_to_training"),
    ),
    "on_evaluate_end": ("custom_evaluation_function",),
}


def validate_options(config: AlgorithmConfig, default_config: AlgorithmConfig) -> None:
    """Raise InputError if `config` has an option, a class or a callback that LIPO would ignore."""
    for name in ("is_multi_agent", *vars(AlgorithmConfig())):
        is_supported = name in ACCEPTED_OPTIONS or name in Settings.model_fields
        if not is_supported and getattr(config, name) != getattr(default_config, name):
            advice = [f"Use {replacement}" for replacement, names in REPLACEMENTS.items() if name in names]
            raise InputError(
                f"LIPO does not use RLlib's {name.lstrip('_')}. {''.join(advice) or 'Leave it unset'}"
            )
    timeout = config.sample_timeout_s
    if timeout not in (None, "auto") and not (isinstance(timeout, Real) and float(timeout) > 0):
        raise InputError(f"sample_timeout_s must be positive, None or 'auto', not {timeout!r}")
    _validate_classes(config)
    for callback_class in force_list(config.callbacks_class):
        validate_hooks(callback_class)


def validate_hooks(callback_class: type) -> None:
    for hook in UNSUPPORTED_HOOKS:
        if overrides_hook(callback_class, hook):
            raise InputError(
                f"{callback_class.__name__}.{hook} would never be called. "
                f"LIPO calls {', '.join(SUPPORTED_HOOKS)}"
            )


def _validate_classes(config: AlgorithmConfig) -> None:
    for name, base in (("learner_class", LIPOLearner), ("env_runner_cls", LIPOEnvRunner)):
        value = getattr(config, name)
        if not (isinstance(value, type) and issubclass(value, base)):
            raise InputError(f"{name} must be a subclass of {base.__module__}.{base.__name__}, not {value!r}")
    for name in sorted(set(dir(config.learner_class)) - set(dir(LIPOLearner))):
        if not name.startswith("_") and callable(getattr(Learner, name, None)):
            raise InputError(
                f"{config.learner_class.__name__}.{name} would never be called. Override update, or change "
                "the loss in a Method"
            )
