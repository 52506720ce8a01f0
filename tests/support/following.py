"""An environment in which an agent must infer its partner's convention, and partners for it."""

import numpy as np
from games import unit_box
from gymnasium.spaces import Discrete
from handmade import make_fixed_population

from lipo_envs import NO_OUTCOME, BatchedEnv

FOLLOWING_ENV = "following:Following"
SMALL_GENERALIST_SETTINGS = {
    "hidden_sizes": [16],
    "memory_size": 8,
    "cross_play_games": 8,
    "rollout_fragment_length": 4,
}


class Following(BatchedEnv):
    """Three steps. At the last, equal actions (of 4) earn `prize`, and that action is the outcome.

    The partner's first action is observed at the second step only, so following it needs a hidden state.
    """

    state_arrays = ("clock",)

    def __init__(self, num_games, prize=1.0):
        super().__init__(num_games, [unit_box(7)] * 2, [Discrete(4)] * 2, possible_outcomes=range(4))
        self.clock = np.zeros(num_games, np.int64)
        self.prize = prize

    def reset(self, games, seeds):
        self.clock[games] = 0
        self.observations[games] = np.eye(7)[4]

    def step(self, actions):
        choices = actions[..., 0]
        self.clock += 1
        self.observations[:] = np.eye(7)[4 + self.clock % 3, None]
        self.observations[..., :4] = np.eye(4)[choices[:, ::-1]] * (self.clock == 1)[:, None, None]
        self.terminated[:] = self.clock == 3
        matched = self.terminated & (choices[:, 0] == choices[:, 1])
        self.rewards[:] = self.prize * matched
        self.outcomes[:] = np.where(matched, choices[:, 0], NO_OUTCOME)


class ConstantPolicy:
    """Always chooses 2, and asserts that it is reset once for each episode."""

    def __init__(self, seat, seed):
        self.step_count = 3

    def reset(self):
        assert self.step_count == 3
        self.step_count = 0

    def act(self, observation, reward=0.0, info=None):
        assert observation[4 + self.step_count] == 1
        self.step_count += 1
        return 2


class Follower:
    def __init__(self, seat, seed):
        self.action = 0

    def reset(self):
        self.action = 0

    def act(self, observation, reward=0.0, info=None):
        if observation[:4].any():
            self.action = int(observation[:4].argmax())
        return self.action


def save_partners(directory, *strategies, **options):
    """Return the path of a population with these strategies, as `handmade.fixed` takes them."""
    make_fixed_population(FOLLOWING_ENV, list(strategies), **options).save(directory)
    return str(directory)
