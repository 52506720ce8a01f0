"""A BatchedEnv that steps separate copies of a Python environment, through PettingZoo's Parallel API."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lipo_envs.adapters.conversion import convert_to_parallel_env
from lipo_envs.adapters.env_adapter import iterate_layers
from lipo_envs.adapters.parallel_stepper import ParallelStepper
from lipo_envs.adapters.to_pettingzoo import OUTCOME_KEY, ParallelGame
from lipo_envs.core.batched_env import NO_OUTCOME, BatchedEnv, Outcome
from lipo_envs.core.errors import EnvError


class PettingZooBatch(BatchedEnv):
    """Steps `envs`, which are copies of one environment. Its seats are the `possible_agents`.

    The team reward is the mean over the agents that were present before the step. A seat without an
    observation keeps its last one, or zeros before its first. An episode ends when no agent is left, and is
    truncated if one of the last agents was truncated and not terminated.
    """

    evaluation_games = 64

    def __init__(self, envs: Sequence[Any]) -> None:
        """`envs` may have any API that `convert_to_parallel_env` accepts. Raise EnvError for others."""
        self.envs = [convert_to_parallel_env(env) for env in envs]
        first = self.envs[0]
        if len({id(env.unwrapped) for env in self.envs}) < len(envs):
            raise EnvError("it returned the same object twice. Each call must build a new environment")
        if not hasattr(first, "possible_agents"):
            raise EnvError("it has no possible_agents, which define the seats")
        super().__init__(
            len(envs),
            [first.observation_space(agent) for agent in first.possible_agents],
            [first.action_space(agent) for agent in first.possible_agents],
            _find_declared_outcomes(first),
            masked=True,
        )
        if not self.layout.mask_size:
            self.action_masks = None
        if isinstance(first.unwrapped, ParallelGame) and first.unwrapped.batch.shaped_rewards is not None:
            self.shaped_rewards = np.zeros(self.acting.shape, first.unwrapped.batch.shaped_rewards.dtype)
        self._steppers = [ParallelStepper(env, self, index) for index, env in enumerate(self.envs)]

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> None:
        for env_index, seed in zip(games.tolist(), seeds.tolist(), strict=True):
            self._steppers[env_index].reset(seed)

    def step(self, actions: np.ndarray) -> None:
        by_seat = [self.layout.read_actions(seat, actions[:, seat]) for seat in range(self.layout.num_seats)]
        by_env = zip(self._steppers, zip(*by_seat, strict=True), strict=True)
        self.rewards[:] = [stepper.step(env_actions) for stepper, env_actions in by_env]
        self.terminated.fill(False)
        self.truncated.fill(False)
        self.outcomes.fill(NO_OUTCOME)
        for env_index, stepper in enumerate(self._steppers):
            if stepper.is_done:
                flags = self.truncated if stepper.is_truncated else self.terminated
                flags[env_index] = True
                self.outcomes[env_index] = self._register_outcome(stepper.final_infos)
        if self.shaped_rewards is not None:
            for env_index, env in enumerate(self.envs):
                self.shaped_rewards[env_index] = env.unwrapped.shaped_reward_sums
                env.unwrapped.shaped_reward_sums.fill(0)

    def _register_outcome(self, infos: Sequence[Any]) -> int:
        """Return the index of the outcome in `infos`, which is added to `possible_outcomes` if it is new."""
        values = [info[OUTCOME_KEY] for info in infos if info and OUTCOME_KEY in info]
        if not values:
            return NO_OUTCOME
        if self.possible_outcomes is None:
            self.possible_outcomes = []
        outcomes = {_convert_outcome(value) for value in values if value is not None}
        if not outcomes:
            return NO_OUTCOME
        if len(outcomes) > 1:
            raise EnvError(f"an episode has one outcome, but its agents' infos name {values}")
        outcome = outcomes.pop()
        if outcome not in self.possible_outcomes:
            self.possible_outcomes.append(outcome)
        return self.possible_outcomes.index(outcome)

    def observe(self, game: int, seat: int) -> tuple[Any, dict[str, Any]]:
        """Return the seat's last observation and info. The observation is None before its first."""
        seat_state = list(self._steppers[game].seats.values())[seat]
        return seat_state.observation, seat_state.info or {}

    def render(self, game: int) -> np.ndarray | None:
        env = self.envs[game]
        # In any other mode `render` warns, prints or opens a window.
        if getattr(env.unwrapped, "render_mode", None) != "rgb_array":
            return None
        return env.render()

    def close(self) -> None:
        for env in self.envs:
            env.close()
        # SuperSuit and PettingZoo's template cache these methods without a limit, keyed by the environment.
        for layer in iterate_layers(self.envs[0]):
            for name in ("observation_space", "action_space"):
                method: Any = getattr(type(layer), name, None)
                if hasattr(method, "cache_clear"):
                    method.cache_clear()


def _convert_outcome(value: Any) -> Outcome:
    if type(value) is str or type(value) is int:
        return value
    # A Boolean is rejected because False, a failure, would count as an outcome.
    if isinstance(value, bool) or not isinstance(value, str | int | np.integer):
        raise EnvError(f"an outcome must be a string, an integer or None, not {value!r:.80}")
    return str(value) if isinstance(value, str) else int(value)


def _find_declared_outcomes(env: Any) -> list[Outcome] | None:
    # PettingZoo's conversions between Parallel and AEC do not forward attributes, so each layer is checked.
    for layer in [*iterate_layers(env), env.unwrapped]:
        if (outcomes := getattr(layer, "possible_outcomes", None)) is not None:
            return list(
                dict.fromkeys(_convert_outcome(outcome) for outcome in outcomes if outcome is not None)
            )
    return None
