"""Adapts a Gymnasium environment whose spaces have a Tuple entry for each agent to the Parallel API."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from lipo_envs.adapters.env_adapter import (
    ByAgent,
    EnvAdapter,
    StepResult,
    unpack_reset_result,
    unpack_step_result,
)
from lipo_envs.core.action_layout import ActionPart
from lipo_envs.core.errors import EnvError
from lipo_envs.core.space_layout import MASK_KEY


class GymnasiumAdapter(EnvAdapter):
    """The agents are `player_0`, `player_1`, ...

    The reward, the two flags and the info are each either shared or a sequence with an entry for each agent.
    The `action_mask` of a shared info has an entry for each agent. A done agent gets a default action.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        observation_spaces, action_spaces = env.observation_space, env.action_space
        sequence_types = (spaces.Tuple, tuple, list)
        if not (
            isinstance(observation_spaces, sequence_types)
            and isinstance(action_spaces, sequence_types)
            and len(observation_spaces) == len(action_spaces)
        ):
            raise EnvError(
                "a Gymnasium environment needs Tuple spaces with an entry for each agent, and this one has "
                f"observation_space={observation_spaces!s:.200} and action_space={action_spaces!s:.200}"
            )
        self.possible_agents = [f"player_{seat}" for seat in range(len(action_spaces))]
        self.observation_spaces = dict(zip(self.possible_agents, observation_spaces, strict=True))
        self.action_spaces = dict(zip(self.possible_agents, action_spaces, strict=True))
        self._action_parts: dict[str, ActionPart] = {}

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ByAgent, ByAgent]:
        observations, info = unpack_reset_result(self.env.reset(seed=seed))
        self.agents = self.possible_agents.copy()
        return self._split_by_agent("the observation", observations), self._split_info(info)

    def step(self, actions: ByAgent) -> StepResult:
        joint_action = tuple(
            actions[agent] if agent in actions else self._create_default_action(agent)
            for agent in self.possible_agents
        )
        observations, reward, terminated, truncated, info = unpack_step_result(self.env.step(joint_action))
        terminations = self._broadcast_to_agents("terminated", terminated)
        truncations = self._broadcast_to_agents("truncated", truncated)
        self.agents = [agent for agent in self.agents if not (terminations[agent] or truncations[agent])]
        return (
            self._split_by_agent("the observation", observations),
            self._broadcast_to_agents("the reward", reward),
            terminations,
            truncations,
            self._split_info(info),
        )

    def _create_default_action(self, agent: str) -> Any:
        if agent not in self._action_parts:
            self._action_parts[agent] = ActionPart(self.action_spaces[agent])
        return self._action_parts[agent].create_default_action()

    def _split_by_agent(self, name: str, values: Any) -> ByAgent:
        agent_count = len(self.possible_agents)
        if not isinstance(values, tuple | list | np.ndarray) or len(values) != agent_count:
            raise EnvError(
                f"{name} must have an entry for each of {agent_count} agents, and is {values!r:.200}"
            )
        return dict(zip(self.possible_agents, values, strict=True))

    def _broadcast_to_agents(self, name: str, value: Any) -> ByAgent:
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        if isinstance(value, tuple | list | np.ndarray | dict):
            return self._split_by_agent(name, value)
        return dict.fromkeys(self.possible_agents, value)

    def _split_info(self, info: Any) -> ByAgent:
        if info is not None and not isinstance(info, dict | Mapping):
            return self._split_by_agent("the info", info)
        if not info or info.get(MASK_KEY) is None:
            return dict.fromkeys(self.possible_agents, info)
        masks = self._split_by_agent(f"info[{MASK_KEY!r}]", info[MASK_KEY])
        return {agent: {**info, MASK_KEY: mask} for agent, mask in masks.items()}
