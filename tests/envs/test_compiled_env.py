from typing import NamedTuple

import numpy as np
import pytest
from gymnasium import spaces

from lipo_envs import CompiledEnv, InputError, compile_env_function, make_batched


class CounterArrays(NamedTuple):
    observations: np.ndarray
    rewards: np.ndarray


@compile_env_function
def reset_counter(arrays, env_index, seed):
    arrays.observations[env_index, 0, 0] = seed


@compile_env_function
def step_counter(arrays, env_index, actions):
    arrays.observations[env_index, 0, 0] += actions[env_index, 0, 0]
    arrays.rewards[env_index] = actions[env_index, 1, 0]


class CounterEnv(CompiledEnv):
    reset_env = staticmethod(reset_counter)
    step_env = staticmethod(step_counter)

    def __init__(self, num_games):
        super().__init__(num_games, [spaces.Box(-99, 99, (1,))] * 2, [spaces.Discrete(3, start=-1)] * 2)
        self.bind_arrays(CounterArrays)


def test_loops_apply_the_subclass_functions_to_each_env():
    make_batched("cmg-toy", 1).step(np.zeros((1, 2, 1), int))  # another subclass's loop must not be reused
    batch = CounterEnv(3)
    batch.reset(np.array([2, 0]), np.array([20, 10]))
    batch.step(np.array([[[1], [-1]], [[-1], [0]], [[0], [1]]]))
    assert batch.observations[:, 0, 0].tolist() == [11, -1, 20]
    assert batch.rewards.tolist() == [-1, 0, 1]


def test_closure_is_rejected_because_its_values_are_not_in_the_cache_key():
    reward = 5

    class ClosureEnv(CounterEnv):
        @staticmethod
        @compile_env_function
        def step_env(arrays, env_index, actions):
            arrays.rewards[env_index] = reward

    with pytest.raises(InputError, match="step_env is a closure"):
        ClosureEnv(1).step(np.zeros((1, 2, 1), int))
