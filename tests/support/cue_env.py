"""A batched environment whose observation can have any offset and scale."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from lipo_envs import BatchedEnv


class CueEnv(BatchedEnv):
    """Both seats must play the episode's cue, which is 0, 1 or 2. The best return is 1, and chance gets 1/9.

    They observe `offset + scale * cue`, or with `is_grid` a grid whose row `cue` has a flag.
    """

    state_arrays = ("cues", "step_counts")

    def __init__(self, num_games, scale=1.0, offset=0.0, horizon=5, is_grid=False):
        space = Box(-1e7, 1e7, (3, 2, 4) if is_grid else (1,))
        super().__init__(num_games, [space] * 2, [Discrete(3)] * 2)
        self.horizon = horizon
        self.cue_observations = np.eye(24)[::8] if is_grid else offset + scale * np.arange(3)[:, None]
        self.cues = np.zeros(num_games, np.int64)
        self.step_counts = np.zeros(num_games, np.int64)

    def reset(self, games, seeds):
        self.cues[games] = seeds % 3
        self.step_counts[games] = 0
        self.observations[games] = self.cue_observations[self.cues[games], None]

    def step(self, actions):
        self.step_counts += 1
        self.rewards[:] = (actions[..., 0] == self.cues[:, None]).all(1) / self.horizon
        self.terminated[:] = self.step_counts == self.horizon
