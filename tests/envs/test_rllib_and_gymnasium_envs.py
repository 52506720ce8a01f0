"""RLlib MultiAgentEnvs and Gymnasium environments with Tuple spaces, as a BatchedEnv."""

import games
import numpy as np
import pytest
from env_apis import TupleEnv, get_status, run_episode, start_batch, start_source, step_batch
from gymnasium.spaces import Box, Dict, Discrete
from ray.rllib.env import MultiAgentEnv
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv, PettingZooEnv

from lipo_envs import EnvError
from lipo_envs.source import EnvSource

ONE = np.float32([1])


class ScriptedMultiAgentEnv(MultiAgentEnv):
    """Returns each of `config["results"]` in turn. Only agent "y" is observed after a reset."""

    def __init__(self, config=None):
        super().__init__()
        self.results = config["results"]
        self.agents = self.possible_agents = ["y", "x"]
        self.observation_space = Box(0, 9, (1,))
        self.action_spaces = {"x": Discrete(2), "y": Discrete(3)}

    def reset(self, *, seed=None, options=None):
        self.received = []
        return {"y": ONE}, {}

    def step(self, actions):
        self.received.append(actions)
        return self.results[len(self.received) - 1]


def start_rllib_batch(*results):
    return start_source(EnvSource(f"{__name__}:ScriptedMultiAgentEnv", {"results": results}), 1)


def test_observed_agents_act_and_a_missing_reward_is_zero():
    batch = start_rllib_batch(
        ({"x": ONE}, {"x": 4}, {}, {}, {"x": {"action_mask": [0, 1]}}),
        ({}, {"x": 1, "y": 2}, {"__all__": True}, {}, {"__common__": {"outcome": "win"}}),
    )
    assert batch.acting[0].tolist() == [True, False]
    assert step_batch(batch, 2, 1) == 2
    assert batch.acting[0].tolist() == [False, True]
    assert batch.action_masks[0, 1, 3:].tolist() == [False, True]
    assert step_batch(batch, 2, 1) == 1.5
    assert batch.envs[0].unwrapped.received == [{"y": 2}, {"x": 1}]
    assert (get_status(batch), batch.possible_outcomes) == ("terminated", ["win"])


@pytest.mark.parametrize(
    ("terminateds", "truncateds", "expected"),
    [
        ({"__all__": True}, {"__all__": False}, "terminated"),
        ({"__all__": False}, {"__all__": True}, "truncated"),
        ({"__all__": True}, {"x": True, "y": True, "__all__": True}, "truncated"),
        ({"x": True, "y": True}, {}, "terminated"),
        ({"y": True, "__all__": False}, {}, "running"),
    ],
)
def test_rllib_flags_end_the_episode(terminateds, truncateds, expected):
    batch = start_rllib_batch(({"x": ONE, "y": ONE}, {}, terminateds, truncateds, {}))
    step_batch(batch, 0, 0)
    assert get_status(batch) == expected


def test_done_agent_neither_acts_nor_counts_although_it_is_observed():
    observations = {"x": ONE, "y": ONE}
    batch = start_rllib_batch(
        (observations, {"x": 1, "y": 1}, {"y": True}, {}, {}),
        (observations, {"x": 1, "y": 0}, {}, {}, {}),
        (observations, {"x": 1, "y": 0}, {"x": True}, {}, {}),
    )
    assert run_episode(batch, 0, 0) == [1, 1, 1]
    assert batch.envs[0].unwrapped.received[1:] == [{"x": 0}] * 2


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"_agent_ids": {"a10", "a9", "y"}}, ["y", "a9", "a10"]),
        ({"observation_spaces": dict.fromkeys("yx", Box(0, 9, (1,)))}, ["y", "x"]),
        ({"observation_space": Dict(dict.fromkeys("xy", Box(0, 9, (1,))))}, ["x", "y"]),
    ],
)
def test_seats_have_a_fixed_order_without_possible_agents(attributes, expected):
    env = ScriptedMultiAgentEnv({"results": []})
    vars(env).update(
        agents=[], possible_agents=[], action_spaces=None, action_space=Discrete(2), **attributes
    )
    assert start_batch(env).envs[0].possible_agents == expected


def test_rllib_pettingzoo_wrapper_is_removed_unless_it_is_overridden():
    class DoubledRewards(ParallelPettingZooEnv):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, {agent: 2 * reward for agent, reward in rewards.items()}, *rest

    batch = start_batch(ParallelPettingZooEnv(games.matching()))
    assert (step_batch(batch, 1, 1), len(batch.possible_outcomes)) == (1, 3)
    assert start_batch(PettingZooEnv(games.turns())).acting[0].tolist() == [True, False]
    assert step_batch(start_batch(DoubledRewards(games.matching())), 1, 1) == 2


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (([1, 2], True, False, {}), (1.5, "terminated")),
        ((np.float32(3), False, np.True_, {}), (3, "truncated")),
        ((np.array([1, 2]), [True, True], [False, False], [{}, {}]), (1.5, "terminated")),
        ((np.array([3]), False, False, None), (3, "running")),
    ],
)
def test_gymnasium_results_may_be_shared_or_for_each_agent(result, expected):
    env = TupleEnv(result)
    batch = start_batch(env)
    assert batch.observations[0].tolist() == [[1], [2]]
    assert (step_batch(batch, 3, 2), get_status(batch)) == expected
    assert env.received == [(3, 2)]


def test_gymnasium_agents_that_wait_or_are_done_get_a_default_action():
    env = TupleEnv(
        (0, False, False, {"action_mask": np.int8([[0, 0, 0], [0, 1, 1]])}),
        (0, [False, True], False, {}),
        ([4, 0], True, False, {"outcome": 7}),
    )
    batch = start_batch(env)
    assert run_episode(batch, 3, 3) == [0, 0, 4]
    assert env.received == [(3, 3), (1, 3), (3, 1)]
    assert batch.possible_outcomes == [7]


@pytest.mark.parametrize(
    ("result", "cause"),
    [((0, True, {}), "step must return"), (([1, 2, 3], True, False, {}), "the reward must have an entry")],
)
def test_gymnasium_contract_violation_is_named(result, cause):
    with pytest.raises(EnvError, match=cause):
        step_batch(start_batch(TupleEnv(result)), 1, 1)
