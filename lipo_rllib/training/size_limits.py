"""Rejects a run that is too large for the limits or for this machine's memory."""

import numpy as np

from lipo_envs import InputError
from lipo_rllib.training.method import Method
from lipo_rllib.utils.system_resources import get_available_memory

MAX_BATCHED_ENVS = 2_000_000
MAX_UNBATCHED_ENVS = 20_000
MAX_PARAMETERS = 1_000_000_000
BYTES_PER_PARAMETER = 36  # the weight, its gradient, Adam's moments, and copies for workers and checkpoints
ENV_COUNT_SETTINGS = "population_size, self_play_games, cross_play_games or probe_games"
NETWORK_SETTINGS = "population_size, hidden_sizes or memory_size"


def validate_run_size(method: Method, is_batched: bool) -> None:
    """Raise InputError, naming the settings to lower, if the run cannot fit."""
    objective = method.objective
    trainable_model_count = len(method.trainable_models)
    if method.settings.num_learners > trainable_model_count:
        raise InputError(
            f"num_learners={method.settings.num_learners} is more than the {trainable_model_count} models to "
            "train, and each learner needs one of its own"
        )
    parameter_count = objective.model_count * sum(x.parameter_count for x in objective.networks.values())
    max_env_count = MAX_BATCHED_ENVS if is_batched else MAX_UNBATCHED_ENVS
    for size, limit, unit, setting_names in (
        (method.plan.env_count, max_env_count, "environments at once", ENV_COUNT_SETTINGS),
        (parameter_count, MAX_PARAMETERS, "parameters", NETWORK_SETTINGS),
    ):
        if size > limit:
            raise InputError(
                f"this run needs {size:,} {unit}, and the limit is {limit:,}. Lower {setting_names}"
            )

    byte_counts = objective.estimate_extra_memory() | {
        NETWORK_SETTINGS: BYTES_PER_PARAMETER * parameter_count,
        f"rollout_fragment_length, {ENV_COUNT_SETTINGS}": estimate_iteration_bytes(method),
    }
    required_bytes = sum(byte_counts.values())
    available_bytes = get_available_memory()
    if required_bytes > available_bytes:
        raise InputError(
            f"this run needs about {required_bytes / 1e9:,.1f} GB of memory, and "
            f"{available_bytes / 1e9:,.1f} GB is available. "
            f"Lower {max(byte_counts, key=byte_counts.__getitem__)}"
        )


def estimate_iteration_bytes(method: Method) -> int:
    """Return the peak size of an iteration's sample, its copies, and a minibatch's activations."""
    policy = method.policy
    layout = policy.layout
    allocation = method.plan
    observation_bytes = method.policy.recorded_observation_size * np.dtype(layout.observation_dtype).itemsize
    critic_input_size = policy.vector_size * (1 + allocation.critic_observed_seat_count) + policy.memory_size
    frame_bytes = 3 * (observation_bytes + layout.mask_size) + 16 * critic_input_size + 300
    activation_bytes = 16 * (sum(policy.hidden_sizes) + 2 * policy.codec.output_size + 6 * policy.memory_size)
    if policy.encoder is not None:
        activation_bytes += 32 * policy.encoder.feature_size
    length = method.settings.rollout_fragment_length
    minibatch_length = max(1, length // method.settings.num_minibatches)
    row_count = allocation.members * allocation.rows_per_member
    return row_count * (frame_bytes * (length + 2) + activation_bytes * minibatch_length)
