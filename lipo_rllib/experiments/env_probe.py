"""Summarises an environment's behaviour under a fixed sequence of random actions."""

import random
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

import numpy as np

from lipo_envs.core.errors import wrap_user_errors
from lipo_envs.source import EnvSource

if TYPE_CHECKING:
    from lipo_envs import BatchedEnv

#: Stored fingerprints depend on this count, and on the order of the random draws below.
PROBE_STEP_COUNT = 200
#: Continuous actions are sampled within this, where their space is unbounded.
MAX_ACTION_MAGNITUDE = 10.0


def probe_env(source: EnvSource) -> list[float]:
    """Return weighted sums of the rewards, observations, episode ends and legal actions of seeded play.

    Sums are returned instead of a hash so that they can be compared with a tolerance across machines.

    Raises:
        InputError: If the environment cannot be built, or raises.
    """
    rng = np.random.default_rng(0)
    sums = np.zeros(4)
    with _seed_global_rngs(), closing(source.make(1)) as env, wrap_user_errors(source.display_name):
        observation_weights = rng.uniform(0.5, 1.5, env.observations.shape)
        is_done = True
        for step_weight in rng.uniform(0.5, 1.5, PROBE_STEP_COUNT):
            if is_done:
                env.reset(np.zeros(1, np.int64), rng.integers(2**31, size=1))
            observation_sum = (env.observations * observation_weights)[env.acting].sum()
            legal_count = 0 if env.action_masks is None else env.action_masks[env.acting].sum()
            env.step(_sample_actions(env, rng))
            end_code = int(env.terminated[0]) + 2 * int(env.truncated[0])
            sums += step_weight * np.array([env.rewards[0], observation_sum, end_code, legal_count])
            is_done = end_code > 0
    return sums.tolist()


def _sample_actions(env: BatchedEnv, rng: np.random.Generator) -> np.ndarray:
    """Return `[1, seat, value]` uniformly random legal actions."""
    layout = env.layout
    actions = np.zeros((1, layout.num_seats, layout.action_size), layout.action_dtype)
    for seat, part in enumerate(layout.seat_actions):
        for leaf in part.leaves:
            if not leaf.choices:
                low, high = np.clip(leaf.bounds, -MAX_ACTION_MAGNITUDE, MAX_ACTION_MAGNITUDE)
                actions[0, seat, leaf.columns] = np.clip(rng.uniform(low, high), *leaf.bounds)
        if part.choices:
            scores = rng.random(sum(part.choices))
            if env.action_masks is not None:
                scores += env.action_masks[0, seat, part.mask_columns]
            choices = [column.argmax() for column in np.split(scores, np.cumsum(part.choices)[:-1])]
            actions[0, seat, part.choice_columns] = part.starts + choices
    return actions


@contextmanager
def _seed_global_rngs() -> Iterator[None]:
    """Make an environment that draws from `random` or `np.random` reproducible within the block."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
