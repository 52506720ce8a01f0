"""A batched environment in plain NumPy, as a template. Its `env` setting is `lipo_envs.example:Doors`."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from lipo_envs import NO_OUTCOME, BatchedEnv


class Doors(BatchedEnv):
    """Two agents get a reward of 1 if they are at the same door after `steps` steps. Any door will do.

    The doors are in a row. Each agent starts at a random one, and observes its own door and the step count.
    The actions are 0 for left, 1 to stay and 2 for right. A random policy's return is about 1 / doors.
    """

    # These names are keys in checkpoints.
    state_arrays = ("positions", "clock")

    def __init__(self, num_games: int, doors: int = 4, steps: int = 3) -> None:
        super().__init__(
            num_games,
            observation_spaces=[Box(0, 1, (doors + 1,), np.float32)] * 2,
            action_spaces=[Discrete(3)] * 2,
            possible_outcomes=[f"door {door}" for door in range(doors)],
        )
        self.door_count = doors
        self.episode_length = steps
        self.positions = np.zeros((num_games, 2), np.int64)
        self.clock = np.zeros(num_games, np.int64)

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> None:
        # A seed is itself a random number, so two of its digits in base door_count are the start positions.
        self.positions[games] = np.stack([seeds, seeds // self.door_count], axis=1) % self.door_count
        self.clock[games] = 0
        self._write_observations()

    def step(self, actions: np.ndarray) -> None:
        self.positions[:] = (self.positions + actions[:, :, 0] - 1).clip(0, self.door_count - 1)
        self.clock += 1
        self.terminated[:] = self.clock == self.episode_length
        has_met = self.terminated & (self.positions[:, 0] == self.positions[:, 1])
        self.rewards[:] = has_met
        self.outcomes[:] = np.where(has_met, self.positions[:, 0], NO_OUTCOME)
        self._write_observations()

    def _write_observations(self) -> None:
        self.observations[:, :, :-1] = self.positions[:, :, None] == np.arange(self.door_count)
        self.observations[:, :, -1] = self.clock[:, None] / self.episode_length
