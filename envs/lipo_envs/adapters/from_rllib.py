"""Adapts an RLlib MultiAgentEnv to PettingZoo's Parallel API. Imports no Ray."""

from collections.abc import Iterable, Mapping
from typing import Any

from gymnasium import spaces

from lipo_envs.adapters.env_adapter import (
    ByAgent,
    EnvAdapter,
    StepResult,
    unpack_reset_result,
    unpack_step_result,
)
from lipo_envs.core.errors import EnvError

ALL_AGENTS_KEY = "__all__"
COMMON_INFO_KEY = "__common__"


class RLlibAdapter(EnvAdapter):
    """The agents that get an observation act. A missing reward is 0.

    An agent is present until it is done: from the reset if it is in `env.agents`, and otherwise from its
    first observation.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.possible_agents = agents = _find_agents(env)
        self.observation_spaces = {agent: env.get_observation_space(agent) for agent in agents}
        self.action_spaces = {agent: env.get_action_space(agent) for agent in agents}
        self._done_agents: set[Any] = set()

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = unpack_reset_result(self.env.reset(seed=seed, options=options))
        _validate_dicts(observations=observations)
        self.agents = list(dict.fromkeys([*(self.env.agents or self.possible_agents), *observations]))
        self._done_agents = set()
        return observations, self._merge_common_info(infos)

    def step(self, actions: ByAgent) -> StepResult:
        observations, rewards, terminateds, truncateds, infos = unpack_step_result(self.env.step(actions))
        _validate_dicts(
            observations=observations, rewards=rewards, terminateds=terminateds, truncateds=truncateds
        )
        infos = self._merge_common_info(infos)
        new_agents = [agent for agent in observations if agent not in self.agents]
        agents = self.agents + [agent for agent in new_agents if agent not in self._done_agents]
        terminations, truncations = {}, {}
        for agent in agents:
            # An agent's own truncation takes precedence: some environments set "__all__" for either cause.
            if terminateds.get(agent) or (terminateds.get(ALL_AGENTS_KEY) and not truncateds.get(agent)):
                terminations[agent] = True
            elif truncateds.get(agent) or truncateds.get(ALL_AGENTS_KEY):
                truncations[agent] = True
        self._done_agents.update(terminations, truncations)
        self.agents = [agent for agent in agents if agent not in self._done_agents]
        return (
            observations,
            {agent: rewards.get(agent, 0.0) for agent in agents},
            terminations,
            truncations,
            infos,
        )

    def _merge_common_info(self, infos: Any) -> ByAgent:
        if not infos or COMMON_INFO_KEY not in infos:
            return infos or {}
        return {agent: {**infos[COMMON_INFO_KEY], **infos.get(agent, {})} for agent in self.possible_agents}


def _validate_dicts(**values: Any) -> None:
    for name, value in values.items():
        if not isinstance(value, dict | Mapping):
            raise EnvError(f"{name} must be a dict by agent, not {value!r:.80}")


def _find_agents(env: Any) -> list[Any]:
    """Return the agents in seat order."""
    declared = list(env.possible_agents or env.agents)
    # RLlib derives both lists from this set, whose order differs between processes.
    agent_ids = getattr(env, "_agent_ids", None)
    if agent_ids and set(declared) <= set(agent_ids):
        return _sort_agents(agent_ids)
    if declared:
        return declared
    if env.observation_spaces:
        return list(env.observation_spaces)
    observations, _ = unpack_reset_result(env.reset(seed=0, options=None))
    _validate_dicts(observations=observations)
    space = env.observation_space
    if isinstance(space, spaces.Dict) and observations.keys() <= space.spaces.keys():
        return list(space.spaces)
    return _sort_agents(observations)


def _sort_agents(agents: Iterable[Any]) -> list[Any]:
    """Sort by name, with agent_9 before agent_10."""
    return sorted(agents, key=lambda agent: (len(str(agent)), str(agent)))
