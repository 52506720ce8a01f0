"""A batch of environments of which some can sit out a step."""

from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from lipo_envs import NO_OUTCOME, BatchedEnv
from lipo_envs.source import EnvSource

_FIRST_INDEX = np.zeros(1, np.int64)


class PausableEnv(BatchedEnv):
    """Holds `env_count` separate batches of one environment each.

    In a turn-based environment, each copy needs a different number of steps to reach the ego agent's turn. A
    paused copy is not stepped, has no acting seat, and keeps its observations and its done flags.
    """

    def __init__(self, source: EnvSource, env_count: int) -> None:
        with ExitStack() as stack:
            self._envs = [stack.enter_context(closing(source.make(1))) for _ in range(env_count)]
            self._exit_stack = stack.pop_all()
        first = self._envs[0]
        super().__init__(
            env_count,
            first.layout.observation_spaces,
            first.layout.action_spaces,
            first.possible_outcomes,
            masked=first.action_masks is not None,
        )
        for env in self._envs:
            env.show_endings = True
        self._is_paused = np.zeros(env_count, bool)
        self._unpaused_acting = self.acting.copy()

    def set_paused(self, is_paused: np.ndarray) -> None:
        """Pause the copies in the `[env]` mask, and resume the others."""
        self._is_paused[:] = is_paused
        self.acting[:] = self._unpaused_acting & ~self._is_paused[:, None]

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> None:
        for position, index in enumerate(games.tolist()):
            self._envs[index].reset(_FIRST_INDEX, seeds[position : position + 1])
            self._copy_observations(index)

    def step(self, actions: np.ndarray) -> None:
        self.rewards[:] = 0
        for index in np.flatnonzero(~self._is_paused).tolist():
            env = self._envs[index]
            env.step(actions[index : index + 1])
            self._copy_observations(index)
            self.rewards[index] = env.rewards[0]
            self.terminated[index] = env.terminated[0]
            self.truncated[index] = env.truncated[0]
            self.outcomes[index] = self._get_outcome_index(env)

    def _copy_observations(self, index: int) -> None:
        env = self._envs[index]
        self.observations[index] = env.observations[0]
        self.acting[index] = self._unpaused_acting[index] = env.acting[0]
        if self.action_masks is not None and env.action_masks is not None:
            self.action_masks[index] = env.action_masks[0]

    def _get_outcome_index(self, env: BatchedEnv) -> int:
        """Return the index of `env`'s outcome in this batch's list, since each copy can extend its own."""
        if env.possible_outcomes is None or not (env.terminated[0] or env.truncated[0]):
            return NO_OUTCOME
        self.possible_outcomes = list(
            dict.fromkeys([*(self.possible_outcomes or ()), *env.possible_outcomes])
        )
        if env.outcomes[0] == NO_OUTCOME:
            return NO_OUTCOME
        return self.possible_outcomes.index(env.possible_outcomes[env.outcomes[0]])

    def observe(self, game: int, seat: int) -> tuple[Any, dict[str, Any]]:
        return self._envs[game].observe(0, seat)

    def render(self, game: int) -> np.ndarray | None:
        return self._envs[game].render(0)

    def close(self) -> None:
        self._exit_stack.close()
