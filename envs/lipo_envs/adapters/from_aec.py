"""Adapts a PettingZoo AEC environment to the Parallel API, with one turn in each step."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import isclose
from typing import Any

import numpy as np
from gymnasium import Space

from lipo_envs.adapters.env_adapter import ByAgent, EnvAdapter, StepResult, convert_reward
from lipo_envs.core.errors import EnvError

_REWARD_TOLERANCE = 1e-5  # relative. An environment may accumulate rewards in float32


class RewardReconciler:
    """Makes one episode's rewards sum to what `last()` reports.

    PettingZoo defines an agent's reward as what `last()` reports at its turn. Usually that is the sum of
    `env.rewards` since its previous turn, and `env.rewards` attributes each reward to the right step. Where
    an environment clears `rewards` early or leaves it stale, the difference is paid at the agent's next turn.
    `last()` is ignored if the environment never accumulates rewards, or never resets their sum.
    """

    def __init__(self) -> None:
        self._paid_since_turn: defaultdict[Any, float] = defaultdict(float)
        self._paid_in_episode: defaultdict[Any, float] = defaultdict(float)
        self._reporting_agents: set[Any] = set()

    def record_rewards(self, rewards: Mapping[Any, Any]) -> None:
        for agent, reward in rewards.items():
            if reward:
                reward = convert_reward(reward)
                self._paid_since_turn[agent] += reward
                self._paid_in_episode[agent] += reward

    def correct_rewards(self, rewards: ByAgent, agent: Any, cumulative_rewards: Mapping[Any, Any]) -> ByAgent:
        """Return `rewards`, or a corrected copy. Call it when `agent` is selected or done."""
        paid = self._paid_since_turn.pop(agent, 0.0)
        reported = cumulative_rewards.get(agent, paid)
        if reported:
            self._reporting_agents.add(agent)
        if reported == paid or agent not in self._reporting_agents:
            return rewards
        reported = convert_reward(reported)
        totals = (paid, self._paid_in_episode[agent])
        if any(isclose(reported, total, rel_tol=_REWARD_TOLERANCE) for total in totals):
            return rewards
        return {**rewards, agent: rewards.get(agent, 0.0) + reported - paid}


class AECAdapter(EnvAdapter):
    """Only the selected agent gets an observation, so the others wait. Dead agents' steps are automatic."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if hasattr(env, "possible_agents"):
            self.possible_agents = env.possible_agents

    def observation_space(self, agent: Any) -> Space:
        return self.env.observation_space(agent)

    def action_space(self, agent: Any) -> Space:
        return self.env.action_space(agent)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ByAgent, ByAgent]:
        env = self.env
        env.reset(seed=seed)
        self.agents = list(env.agents)
        self._reconciler = RewardReconciler()
        if not self.agents:
            return {}, {}
        self._selected = env.agent_selection
        return {self._selected: env.observe(self._selected)}, env.infos

    def step(self, actions: ByAgent) -> StepResult:
        env = self.env
        if self._selected not in actions:
            raise EnvError(f"agent_selection={self._selected!r} is not among its live agents, {self.agents}")
        env.step(actions[self._selected])
        # Rewards are read only after live turns, because a dead step clears them or repeats them.
        rewards = env.rewards
        self._reconciler.record_rewards(rewards)
        # Each attribute is read once, because it is forwarded through every wrapper.
        terminations, truncations = env.terminations, env.truncations
        cumulative_rewards = getattr(env, "_cumulative_rewards", {})
        if any(terminations.values()) or any(truncations.values()) or env.agents != self.agents:
            # Dead steps delete entries from these dicts.
            return self._update_agents(*map(dict, (rewards, cumulative_rewards, terminations, truncations)))
        agent = self._selected = env.agent_selection
        rewards = self._reconciler.correct_rewards(rewards, agent, cumulative_rewards)
        return {agent: env.observe(agent)}, rewards, {}, {}, env.infos

    def _update_agents(
        self, rewards: ByAgent, cumulative_rewards: ByAgent, terminations: ByAgent, truncations: ByAgent
    ) -> StepResult:
        """Finish a step in which agents joined or left."""
        env = self.env
        infos = dict(env.infos)
        departing = [agent for agent in self.agents if terminations.get(agent) or truncations.get(agent)]
        for agent in departing:
            rewards = self._reconciler.correct_rewards(rewards, agent, cumulative_rewards)
        observations = self._take_dead_steps(departing)
        self.agents = [
            agent for agent in env.agents if not (env.terminations.get(agent) or env.truncations.get(agent))
        ]
        if self.agents:
            agent = self._selected = env.agent_selection
            rewards = self._reconciler.correct_rewards(rewards, agent, cumulative_rewards)
            observations[agent] = env.observe(agent)
            infos[agent] = env.infos.get(agent)
        return observations, rewards, terminations, truncations, infos

    def _take_dead_steps(self, departing: Sequence[Any]) -> ByAgent:
        """Step until a live agent is selected, and return the final observations of `departing` agents."""
        env = self.env
        observations: ByAgent = {}
        for _ in range(len(self.possible_agents) + 1):
            if not env.agents:
                return observations
            agent = env.agent_selection
            if not (env.terminations[agent] or env.truncations[agent]):
                return observations
            # SuperSuit's frame stack updates an agent's array, in place, each time that it is selected.
            if agent in departing:
                observation = env.observe(agent)
                observations[agent] = observation.copy() if type(observation) is np.ndarray else observation
            env.step(None)
        raise EnvError(
            f"agent {agent!r} is done, but step(None) does not remove it. Call _was_dead_step there"
        )
