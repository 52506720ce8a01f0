"""The batch sizes and the discount that `auto` stands for, from the environment's cost and episode length."""

from lipo_rllib.config.field_types import is_auto
from lipo_rllib.config.settings import Settings

SIZED_SETTINGS = (
    "self_play_games",
    "cross_play_games",
    "probe_games",
    "rollout_fragment_length",
    "num_epochs",
    "num_minibatches",
    "gamma",
)
SHORT_EPISODE_STEPS = 4
FRAGMENT_LENGTH = 32
#: For self-play, rivals and probes, by whether a step is cheap.
LONG_EPISODE_ENV_COUNTS = {True: (64, 12, 4), False: (24, 6, 2)}
#: With more observed values than this, a step costs about as much in the networks as in a Python environment.
MAX_CHEAP_OBSERVATION_SIZE = 2048
MIN_GAMMA = 0.97
MAX_GAMMA = 0.99


def resolve_batch_sizes(
    settings: Settings, observation_size: int, is_batched: bool, episode_length: int | None
) -> Settings:
    """Return `settings` with a number for each of SIZED_SETTINGS. Nothing is timed, so a seed repeats.

    Args:
        settings: The run's.
        observation_size: The values that one seat observes.
        is_batched: Whether the environment steps all its copies in arrays, and so costs little.
        episode_length: The longest under random play, or None for the least sizes that any length gives.
    """
    is_cheap = is_batched and observation_size <= MAX_CHEAP_OBSERVATION_SIZE
    if episode_length is None:
        sizes = (*LONG_EPISODE_ENV_COUNTS[is_cheap], 1, 1, 1, MIN_GAMMA)
    elif episode_length <= SHORT_EPISODE_STEPS and is_auto(settings.rollout_fragment_length):
        # Little of the return is skill, so choosing a convention takes as many steps as learning it.
        self_play_count = (256 if is_cheap else 128) // episode_length
        sizes = (self_play_count, self_play_count, self_play_count // 4, episode_length, 2, 2, MIN_GAMMA)
    else:
        epoch_count = 2 if is_cheap else 4
        gamma = min(max(1 - 1 / episode_length, MIN_GAMMA), MAX_GAMMA)
        sizes = (*LONG_EPISODE_ENV_COUNTS[is_cheap], FRAGMENT_LENGTH, epoch_count, 4, gamma)
    values = dict(zip(SIZED_SETTINGS, sizes, strict=True))
    return settings.model_copy(
        update={name: value for name, value in values.items() if is_auto(getattr(settings, name))}
    )
