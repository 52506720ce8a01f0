"""Small environments in each supported API, and helpers that step a batch of them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple
from pettingzoo import AECEnv, ParallelEnv

from lipo_envs.adapters.from_pettingzoo import PettingZooBatch
from lipo_envs.source import EnvSource


def start_batch(*envs):
    batch = PettingZooBatch(envs)
    batch.reset(np.arange(len(envs)), np.arange(len(envs)))
    return batch


def start_wrapped_batch(env, *wrappers, seed=0):
    batch = EnvSource("test", wrappers=list(wrappers), creator=lambda _: env).make(1)
    batch.reset(np.array([0]), np.array([seed]))
    return batch


def step_batch(batch, *seat_actions):
    """Step every copy with one action for each seat, and return the first copy's reward."""
    rows = np.zeros((batch.layout.num_seats, batch.layout.action_size), batch.layout.action_dtype)
    for seat, action in enumerate(seat_actions):
        rows[seat, batch.layout.seat_actions[seat].columns] = np.ravel(action)
    batch.step(np.tile(rows, (batch.num_games, 1, 1)))
    return batch.rewards[0]


def get_status(batch):
    statuses = {(0, 0): "running", (1, 0): "terminated", (0, 1): "truncated"}
    return statuses[batch.terminated[0], batch.truncated[0]]


def run_episode(batch, *seat_actions):
    """Repeat the actions until the episode ends, and return the rewards."""
    rewards = [step_batch(batch, *seat_actions)]
    while get_status(batch) == "running":
        rewards.append(step_batch(batch, *seat_actions))
    return rewards


class SharedSpaces:
    metadata = {"name": "test_env"}
    render_mode = None
    possible_agents = ["a", "b"]
    shared_observation_space = Box(0, 9, (1,))
    shared_action_space = Discrete(2)

    def observation_space(self, agent):
        return self.shared_observation_space

    def action_space(self, agent):
        return self.shared_action_space


class ScriptedEnv(SharedSpaces, ParallelEnv):
    """Follows `events`: for each step, a dict of what differs from the default step.

    Agents observe the step count plus 1. `received` holds each step's actions.
    """

    def __init__(self, *events, initial_agents="ab", agents="ab", reset_event=None, **spaces):
        self.possible_agents = list(agents)
        self.initial_agents = initial_agents
        self.events = events
        self.reset_event = reset_event or {}
        self.shared_observation_space = spaces.get("observation_space", self.shared_observation_space)
        self.shared_action_space = spaces.get("action_space", self.shared_action_space)

    def read_event(self, event):
        observations = dict.fromkeys(self.agents, np.float32([len(self.received) + 1]))
        infos = {agent: event.get("infos", {}).get(agent, {}) for agent in self.agents}
        return event.get("observations", observations), infos

    def reset(self, seed=None, options=None):
        self.agents = list(self.initial_agents)
        self.received = []
        return self.read_event(self.reset_event)

    def step(self, actions):
        assert set(actions) <= set(self.agents)
        event = self.events[len(self.received)]
        self.received.append(dict(actions))
        self.agents = agents = self.agents + list(event.get("join", ""))
        terminations = {agent: agent in event.get("terminate", "") for agent in agents}
        truncations = {agent: agent in event.get("truncate", "") for agent in agents}
        observations, infos = self.read_event(event)
        rewards = event.get("rewards", dict.fromkeys(agents, 0))
        self.agents = [agent for agent in agents if not (terminations[agent] or truncations[agent])]
        return observations, rewards, terminations, truncations, infos


class AlternatingEnv(SharedSpaces, AECEnv):
    """Six alternating turns. Turns 2, 4 and 6 pay both agents 1, 2 and 3, so the return is 6.

    `bookkeeping` names how it departs from PettingZoo's template.
    """

    def __init__(self, bookkeeping="standard"):
        self.bookkeeping = bookkeeping

    def observe(self, agent):
        return np.float32([len(self.received)])

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.agent_selection = "a"
        self.received = []
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.received.append(action)
        round_count, is_mid_round = divmod(len(self.received), 2)
        if self.bookkeeping != "sum_never_reset":
            self._cumulative_rewards[self.agent_selection] = 0.0
        if not is_mid_round:
            self.rewards = dict.fromkeys(self.agents, float(round_count))
            if self.bookkeeping != "never_accumulated":
                self._accumulate_rewards()
        if self.bookkeeping == "cleared_early" or (is_mid_round and self.bookkeeping != "stale"):
            self._clear_rewards()
        self.terminations = dict.fromkeys(self.agents, round_count == 3)
        self.agent_selection = self.agents[is_mid_round]


class LevelCycle(SharedSpaces, ParallelEnv):
    """Each reset moves to the next of 100 levels. In its one step, level k pays k / 100 for equal actions.

    The mean return over all levels is 0.495.
    """

    level_index = -1

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.level_index = (self.level_index + 1) % 100
        return dict.fromkeys(self.agents, np.ones(1, np.float32)), {agent: {} for agent in self.agents}

    def step(self, actions):
        agents = self.agents
        self.agents = []
        return (
            dict.fromkeys(agents, np.ones(1, np.float32)),
            dict.fromkeys(agents, (actions["a"] == actions["b"]) * self.level_index / 100),
            dict.fromkeys(agents, True),
            dict.fromkeys(agents, False),
            {agent: {} for agent in agents},
        )


class TupleEnv(gymnasium.Env):
    """Returns each of `results`, a `(reward, terminated, truncated, info)`, in turn."""

    observation_space = Tuple([Box(0, 9, (1,))] * 2)
    action_space = Tuple([Discrete(3, start=1)] * 2)

    def __init__(self, *results):
        self.results = results

    def reset(self, seed=None, options=None):
        self.received = []
        return (np.float32([1]), np.float32([2])), {}

    def step(self, action):
        self.received.append(action)
        return np.float32([[3], [4]]), *self.results[len(self.received) - 1]


def start_source(source, num_games=2):
    batch = source.make(num_games)
    batch.reset(np.arange(num_games), np.arange(num_games))
    return batch
