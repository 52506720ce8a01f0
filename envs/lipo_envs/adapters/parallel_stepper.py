"""Steps one environment with PettingZoo's Parallel API, and writes the results to its rows of a batch.

This code runs for every seat at every step, so a step in which no agent joins or leaves has a fast path.
"""

from collections.abc import Mapping, Sequence
from math import fsum
from typing import Any

import numpy as np

from lipo_envs.adapters.env_adapter import convert_reward
from lipo_envs.core.batched_env import BatchedEnv
from lipo_envs.core.errors import EnvError
from lipo_envs.core.space_layout import find_action_mask

_NUMERIC_DTYPES = "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]
_MAPPING_TYPES = (dict, Mapping)  # the check for dict is much faster


class Seat:
    """One seat of one environment: its rows in the batch, and the observation and info they came from.

    Attributes:
        is_acting: Whether the policy chooses the seat's next action.
        expects_action: Whether the environment gets an action for the seat, which may be a default one.
    """

    def __init__(self, batch: BatchedEnv, env_index: int, index: int) -> None:
        self.index = index
        self.part = batch.layout.seat_actions[index]
        self.is_acting = False
        self.expects_action = False
        self._layout = batch.layout
        self._row = batch.observations[env_index, index]
        self._mask = np.ones(0, bool)
        if batch.action_masks is not None:
            self._mask = batch.action_masks[env_index, index, self.part.mask_columns]
        # An observation that is a single array is copied directly to a view of the row that has its shape.
        leaf = batch.layout.seat_leaves[index][0]
        is_array = not leaf.path and not leaf.one_hots
        self._shape = leaf.space.shape if is_array else None
        self._view = self._row[leaf.columns].reshape(leaf.space.shape if is_array else -1)
        self._dtypes = "B" if self._row.dtype == np.uint8 else _NUMERIC_DTYPES
        self.clear_rows()

    def clear_rows(self) -> None:
        self.observation: Any = None
        self.info: Any = None
        self._row.fill(0)
        self._clear_mask()

    def _clear_mask(self) -> None:
        self._has_mask = False
        self._mask.fill(True)

    def write_observation(self, observation: Any, info: Any, is_final: bool = False) -> bool:
        """Write the observation and, unless it `is_final`, the mask. Return whether an action is legal."""
        self.observation = observation
        self.info = info
        if (
            type(observation) is np.ndarray
            and observation.shape == self._shape
            and observation.dtype.char in self._dtypes
        ):
            self._view[...] = observation
            may_have_mask = info
        else:
            self._layout.write_observation(self.index, observation, self._row)
            may_have_mask = info or isinstance(observation, dict)
        if is_final or not (may_have_mask or self._has_mask):
            return True

        mask = find_action_mask(observation, info)
        flags = None if mask is None else self._layout.read_mask(self.index, mask)
        if flags is not None:
            self._mask[:] = flags
            self._has_mask = True
            return True
        if self._has_mask:
            self._clear_mask()
        return mask is None


class ParallelStepper:
    """Steps `env`, whose rows of `batch` have the index `env_index`.

    An agent that is present waits, and does not act, if it has no observation or its mask allows nothing. As
    both PettingZoo and RLlib expect, it still gets an action if it is a key of the observations.

    Attributes:
        is_done: Whether the episode has ended.
        is_truncated: Whether one of its last agents was truncated and not terminated. Valid if `is_done`.
        final_infos: The infos of the agents that were present at the last step. Valid if `is_done`.
    """

    def __init__(self, env: Any, batch: BatchedEnv, env_index: int) -> None:
        self.env = env
        self.seats = {agent: Seat(batch, env_index, index) for index, agent in enumerate(env.possible_agents)}
        self.is_done = True
        self.is_truncated = False
        self.final_infos: list[Any] = []
        self._batch = batch
        self._acting = batch.acting[env_index]
        self._acting.fill(False)
        self._has_acted = False
        self._agents: list[Any] = []
        self._present: list[tuple[Any, Seat]] = []

    def reset(self, seed: int) -> None:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], _MAPPING_TYPES)):
            raise EnvError(f"reset must return (observations, infos), dicts by agent, not {result!r:.80}")
        observations, infos = result
        agents = self.env.agents
        if not agents:
            raise EnvError("it has no agents after reset")
        self.is_done = False
        self._has_acted = False
        self._set_agents(agents)
        for agent, seat in self.seats.items():
            if observations.get(agent) is None or agent not in agents:
                seat.clear_rows()
        self._write_observations(observations, infos or {})

    def step(self, actions: Sequence[Any]) -> float:
        """Step with the acting seats' entries of `actions`, which has one for every seat.

        Returns:
            The team reward: the mean over the agents that were present before the step.
        """
        env = self.env
        agent_actions = {}
        for agent, seat in self._present:
            if seat.is_acting:
                agent_actions[agent] = actions[seat.index]
                self._has_acted = True
            elif seat.expects_action:
                agent_actions[agent] = seat.part.create_default_action()
        result = env.step(agent_actions)
        try:
            observations, rewards, terminations, truncations, infos = result
            has_departures = any(terminations.values()) or any(truncations.values())
        except (AttributeError, TypeError, ValueError):
            raise EnvError(
                "step must return five dicts by agent: observations, rewards, terminations, truncations and "
                f"infos. It returned {result!r:.200}"
            ) from None
        try:
            reward = fsum(map(rewards.__getitem__, self._agents)) / len(self._agents)
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
            reward = self._compute_irregular_reward(rewards, observations, infos)
        if has_departures or env.agents != self._agents:
            self._update_agents(observations, terminations, truncations, infos)
            if self.is_done:
                return reward
        self._write_observations(observations, infos)
        return reward

    def _compute_irregular_reward(self, rewards: Any, observations: Mapping, infos: Mapping) -> float:
        """Return the team reward where agents that take turns are omitted, or rewards are arrays."""
        if not isinstance(rewards, Mapping):
            raise EnvError(f"rewards must be a finite number for each agent, not {rewards!r:.200}")
        if all(seat.is_acting and agent in observations for agent, seat in self._present):
            for agent, seat in self._present:
                if agent in rewards:
                    continue
                if not self._batch.layout.is_waiting(seat.index, observations[agent], infos.get(agent)):
                    raise EnvError(f"agent {agent!r} is present, but got no reward")
        return sum(convert_reward(rewards.get(agent, 0)) for agent in self._agents) / len(self._agents)

    def _update_agents(
        self,
        observations: Mapping[Any, Any],
        terminations: Mapping[Any, bool],
        truncations: Mapping[Any, bool],
        infos: Mapping[Any, Any],
    ) -> None:
        """Record final observations, then continue with the remaining agents or else end the episode."""
        self.is_truncated = False
        for agent, seat in self._present:
            if terminations.get(agent):
                needs_observation = self._batch.show_endings
            else:
                needs_observation = bool(truncations.get(agent))
                self.is_truncated |= needs_observation
            if needs_observation and observations.get(agent) is not None:
                seat.write_observation(observations[agent], infos.get(agent), is_final=True)
            elif terminations.get(agent) or truncations.get(agent):  # only `observe` reads these
                seat.info = infos.get(agent)
                if observations.get(agent) is not None:
                    seat.observation = observations[agent]

        remaining = [
            agent for agent in self.env.agents if not (terminations.get(agent) or truncations.get(agent))
        ]
        if remaining:
            self._set_agents(remaining)
            return
        if not self._has_acted:
            raise EnvError("no agent acted in a whole episode: none had an observation and a legal action")
        self.is_done = True
        self.final_infos = [infos.get(agent) for agent in self._agents]

    def _set_agents(self, agents: Sequence[Any]) -> None:
        if agents == self._agents:
            return
        for agent in agents:
            if agent not in self.seats:
                raise EnvError(f"agent {agent!r} is not among its possible_agents, {list(self.seats)}")
        self._agents = list(agents)
        self._present = [(agent, self.seats[agent]) for agent in agents]
        self._acting.fill(False)
        for seat in self.seats.values():
            seat.is_acting = False

    def _write_observations(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        for agent, seat in self._present:
            observation = observations.get(agent)
            is_acting = observation is not None and seat.write_observation(observation, infos.get(agent))
            if not is_acting:
                seat.expects_action = agent in observations
            if is_acting is not seat.is_acting:
                seat.is_acting = self._acting[seat.index] = is_acting
