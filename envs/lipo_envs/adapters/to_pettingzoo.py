"""Adapts a BatchedEnv to PettingZoo's Parallel API."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from pettingzoo import ParallelEnv

from lipo_envs.adapters.env_adapter import ByAgent, StepResult
from lipo_envs.core.batched_env import NO_OUTCOME, BatchedEnv
from lipo_envs.core.errors import InputError, format_unknown_name

RENDER_MODES = ("rgb_array",)
OUTCOME_KEY = "outcome"
_ENV_INDICES = np.zeros(1, np.int64)


class ParallelGame(ParallelEnv):
    """A batch of one environment as a PettingZoo ParallelEnv, whose agents are `player_0`, `player_1`, ...

    Every agent gets the team reward. If the batch has `possible_outcomes`, each final info holds `"outcome"`.
    A seat that is not `acting` needs no action, and one given for it is ignored. Action masks are in the
    infos, as `"action_mask"`.
    """

    def __init__(self, batch: BatchedEnv, name: str | None = None, render_mode: str | None = None) -> None:
        if batch.num_games != 1:
            raise InputError(f"ParallelGame needs a batch of one game, not num_games={batch.num_games}")
        if render_mode is not None and render_mode not in RENDER_MODES:
            raise InputError(format_unknown_name("render_mode", render_mode, RENDER_MODES))
        layout = batch.layout
        self.batch = batch
        self.metadata = {"name": name or type(batch).__name__, "render_modes": list(RENDER_MODES)}
        self.render_mode = render_mode
        self.possible_outcomes = batch.possible_outcomes
        self.possible_agents = [f"player_{seat}" for seat in range(layout.num_seats)]
        self.agents: list[str] = []
        # Each agent has its own copy of a space, so that seeding one does not affect the others.
        agents = self.possible_agents
        self.observation_spaces = dict(zip(agents, map(deepcopy, layout.observation_spaces), strict=True))
        self.action_spaces = dict(zip(agents, map(deepcopy, layout.action_spaces), strict=True))
        self._actions = np.zeros((1, layout.num_seats, layout.action_size), layout.action_dtype)
        self._integer_actions = [_get_integer_actions(space) for space in layout.action_spaces]
        self._rng = np.random.default_rng()
        self._has_reset = False
        #: `[seat]` sums of the batch's `shaped_rewards`. PettingZooBatch reads them past any wrappers.
        self.shaped_reward_sums = np.zeros(layout.num_seats)

    def observation_space(self, agent: str) -> Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Mapping | None = None) -> tuple[ByAgent, ByAgent]:
        """Start an episode. Without a `seed`, the random stream of the last seed continues.

        `options["start"]` is passed to the batch's `set_start(env_index, start)`. PettingZoo requires that
        other options are ignored.
        """
        self.agents = []
        if seed is not None:
            if not isinstance(seed, int | np.integer) or seed < 0:
                raise self._create_error(f"a seed is a whole number from 0 up, not {seed!r}")
            self._rng = np.random.default_rng(seed)
        self.batch.reset(_ENV_INDICES, np.array([self._rng.integers(2**31)]))
        if options and options.get("start") is not None:
            if not hasattr(self.batch, "set_start"):
                raise self._create_error("this environment's start cannot be set")
            self.batch.set_start(0, options["start"])
        self.agents = self.possible_agents.copy()
        self._has_reset = True
        return self._read_observations()

    def step(self, actions: Mapping[str, Any]) -> StepResult:
        batch = self.batch
        agents = self.agents
        if not agents:
            raise self._create_error("no episode is in progress. Call reset() first")
        self._write_actions(actions)
        batch.step(self._actions)
        observations, infos = self._read_observations()
        if batch.shaped_rewards is not None:
            self.shaped_reward_sums += batch.shaped_rewards[0]
        terminated, truncated = batch.terminated.item(), batch.truncated.item()
        if terminated or truncated:
            self.agents = []
            if batch.possible_outcomes is not None:
                index = batch.outcomes.item()
                for info in infos.values():
                    info[OUTCOME_KEY] = None if index == NO_OUTCOME else batch.possible_outcomes[index]
        return (
            observations,
            dict.fromkeys(agents, batch.rewards.item()),
            dict.fromkeys(agents, terminated),
            dict.fromkeys(agents, truncated),
            infos,
        )

    def render(self) -> np.ndarray | None:
        """Return the current frame, `[height, width, 3]` of uint8, or None without a `render_mode`."""
        if self.render_mode is None:
            return None
        if not self._has_reset:
            raise self._create_error("there is no state to render. Call reset() first")
        return self.batch.render(0)

    def close(self) -> None:
        self.batch.close()

    def _read_observations(self) -> tuple[ByAgent, ByAgent]:
        observations, infos = {}, {}
        for seat, agent in enumerate(self.possible_agents):
            observations[agent], infos[agent] = self.batch.observe(0, seat)
        return observations, infos

    def _write_actions(self, actions: Mapping[str, Any]) -> None:
        if not isinstance(actions, dict | Mapping):
            raise self._create_error(f"step() takes a dict of each agent's action, not {actions!r}")
        for agent in actions:
            if agent not in self.action_spaces:
                raise self._create_error(format_unknown_name("agent", agent, self.agents))
        batch = self.batch
        for seat, agent in enumerate(self.agents):
            if not batch.acting[0, seat]:
                continue
            if agent not in actions:
                raise self._create_error(f"no action was given for {agent}")
            action = actions[agent]
            part = batch.layout.seat_actions[seat]
            # The general check takes longer than a whole step of a built-in environment.
            if isinstance(action, int | np.integer) and int(action) in self._integer_actions[seat]:
                self._actions[0, seat, part.columns.start] = action
            else:
                try:
                    batch.layout.write_action(seat, action, self._actions[0, seat])
                except InputError as error:
                    raise self._create_error(str(error)) from None
            masks = batch.action_masks
            if masks is not None and not masks[0, seat, part.get_mask_indices(self._actions[0, seat])].all():
                raise self._create_error(f"seat {seat}'s action {action!r} is ruled out by its action mask")

    def _create_error(self, cause: str) -> InputError:
        return InputError(f"environment {self.metadata['name']!r}: {cause}")


def _get_integer_actions(space: Space) -> range:
    if not isinstance(space, spaces.Discrete):
        return range(0)
    return range(int(space.start), int(space.start) + int(space.n))
