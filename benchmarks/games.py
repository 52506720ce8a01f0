"""An environment of any shape, with a configurable cost for each step."""

import time
from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box, Discrete

from lipo_envs import BatchedEnv, ParallelGame

DISTINCT_OBSERVATION_COUNT = 64


class Matching(BatchedEnv):
    """Rewards equal actions. Observations are noise.

    Args:
        num_games: The number of copies.
        steps: The length of an episode.
        actions: The number of choices.
        shape: An observation's. With three axes it is an image.
        cost: The CPU seconds of one step of one copy.
    """

    def __init__(
        self, num_games: int, steps: int = 50, actions: int = 5, shape: Sequence[int] = (16,), cost: float = 0
    ) -> None:
        space = Box(0, 255, tuple(shape), np.uint8) if len(shape) == 3 else Box(0, 1, tuple(shape))
        super().__init__(num_games, [space] * 2, [Discrete(actions)] * 2)
        noise_shape = (DISTINCT_OBSERVATION_COUNT, *self.observations.shape[1:])
        self.noise = np.random.default_rng(0).uniform(0, space.high.max(), noise_shape).astype(space.dtype)
        self.episode_length = steps
        self.step_cpu_seconds = cost
        self.step_counts = np.zeros(num_games, np.int64)
        self.seeds = np.zeros(num_games, np.int64)

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> None:
        self.step_counts[games] = 0
        self.seeds[games] = seeds
        self.observations[games] = self.noise[seeds % DISTINCT_OBSERVATION_COUNT]

    def step(self, actions: np.ndarray) -> None:
        deadline = time.thread_time() + self.num_games * self.step_cpu_seconds
        while time.thread_time() < deadline:
            pass
        self.step_counts += 1
        self.observations[:] = self.noise[(self.seeds + self.step_counts) % DISTINCT_OBSERVATION_COUNT]
        self.rewards[:] = actions[:, 0, 0] == actions[:, 1, 0]
        self.terminated[:] = self.step_counts == self.episode_length


def create_pettingzoo_env(cost: float) -> ParallelGame:
    """Return one copy of `Matching` as a PettingZoo environment."""
    return ParallelGame(Matching(1, cost=cost))
