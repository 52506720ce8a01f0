"""An environment with events, in which the best pair for each hidden reward is known."""

import numpy as np
from gymnasium import spaces

from lipo_envs import BatchedEnv

PAYOFFS = np.array([1.0, 1.0, 2.0])


class EventMatching(BatchedEnv):
    """One step, in which equal actions earn their payoff. Each action is an event."""

    state_arrays = ()
    event_names = ("left", "middle", "right")

    def __init__(self, num_games):
        super().__init__(num_games, [spaces.Box(1, 1, (1,))] * 2, [spaces.Discrete(3)] * 2)
        self.observations[:] = 1
        self.event_counts = np.zeros((num_games, 2, 3))

    def reset(self, games, seeds):
        pass

    def step(self, actions):
        first, second = actions[..., 0].T
        self.rewards[:] = PAYOFFS[first] * (first == second)
        self.terminated[:] = True
        if self.counts_events:
            self.event_counts[:] = actions == np.arange(3)
