"""Balance beam: two players have two moves in which to meet on five cells, and neither ever needs to fall.

The best return is 2 from every start. A step is a fall exactly when its reward is -1 or less, since the least
on the beam is -0.8. An episode's return is ambiguous: -1.2 can be either.

An observation is one-hot: columns 0-14 are the player's cell at times 0, 1 and 2, 15-29 the partner's, and
30-32 the time. A future cell, or one off the beam, is all zeros.
"""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from lipo_envs.core.batched_env import NO_OUTCOME
from lipo_envs.core.compiled_env import CompiledEnv, compile_env_function
from lipo_envs.core.counter_rng import derive_key
from lipo_envs.core.errors import InputError

CELL_COUNT = 5
HORIZON = 2
MOVES = (-2, -1, 1, 2)
MEETING_REWARD = 1.0
DISTANCE_REWARD = -0.2  # per cell between the players
FALL_REWARD = -1.0  # per remaining move, so that a fall is worse than any step on the beam
PATH_SIZE = (HORIZON + 1) * CELL_COUNT
OBSERVATION_SIZE = 2 * PATH_SIZE + HORIZON + 1


class BalanceBeamArrays(NamedTuple):
    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    outcomes: np.ndarray
    paths: np.ndarray  # [env, seat, time]: the cells visited so far
    times: np.ndarray  # [env]
    fall_outcome: np.ndarray  # [1]: the outcome index of a fall


@compile_env_function
def _write_observations(arrays: BalanceBeamArrays, env_index: int) -> None:
    observations = arrays.observations[env_index]
    step_count = arrays.times[env_index]
    for seat in range(2):
        for column in range(OBSERVATION_SIZE):
            observations[seat, column] = 0
    for seat in range(2):
        observations[seat, 2 * PATH_SIZE + step_count] = 1
        for time in range(step_count + 1):
            cell = arrays.paths[env_index, seat, time]
            if 0 <= cell < CELL_COUNT:
                observations[seat, time * CELL_COUNT + cell] = 1
                observations[1 - seat, PATH_SIZE + time * CELL_COUNT + cell] = 1


@compile_env_function
def _reset_env(arrays: BalanceBeamArrays, env_index: int, seed: int) -> None:
    arrays.times[env_index] = 0
    for seat in range(2):
        start_cell = derive_key(seed, seat) % np.uint64(CELL_COUNT)
        for time in range(HORIZON + 1):
            arrays.paths[env_index, seat, time] = start_cell
    _write_observations(arrays, env_index)


@compile_env_function
def _step_env(arrays: BalanceBeamArrays, env_index: int, actions: np.ndarray) -> None:
    paths = arrays.paths[env_index]
    # Clamped, because a caller may step an episode that has ended, and nothing checks array bounds.
    time = min(arrays.times[env_index], HORIZON - 1)
    for seat in range(2):
        paths[seat, time + 1] = paths[seat, time] + MOVES[actions[env_index, seat, 0]]
    low_cell = min(paths[0, time + 1], paths[1, time + 1])
    high_cell = max(paths[0, time + 1], paths[1, time + 1])
    has_fallen = low_cell < 0 or high_cell >= CELL_COUNT
    if has_fallen:
        arrays.rewards[env_index] = FALL_REWARD * (HORIZON - time)
    elif low_cell == high_cell:
        arrays.rewards[env_index] = MEETING_REWARD
    else:
        arrays.rewards[env_index] = DISTANCE_REWARD * (high_cell - low_cell)
    arrays.times[env_index] = time + 1
    arrays.terminated[env_index] = has_fallen or time + 1 == HORIZON
    arrays.outcomes[env_index] = arrays.fall_outcome[0] if has_fallen else NO_OUTCOME
    _write_observations(arrays, env_index)


class BalanceBeam(CompiledEnv):
    """The balance beam environment. With `name_falls`, a fall is the outcome "fall"."""

    state_arrays = ("paths", "times")
    action_count = len(MOVES)
    reset_env = staticmethod(_reset_env)
    step_env = staticmethod(_step_env)

    def __init__(self, num_games: int, name_falls: bool = False) -> None:
        observation_space = spaces.Box(0, 1, (OBSERVATION_SIZE,))
        action_space: spaces.Space = spaces.Discrete(len(MOVES))
        super().__init__(
            num_games, [observation_space] * 2, [action_space] * 2, ["fall"] if name_falls else None
        )
        self.paths = np.zeros((num_games, 2, HORIZON + 1), np.int64)
        self.times = np.zeros(num_games, np.int64)
        self.fall_outcome = np.array([0 if name_falls else NO_OUTCOME])
        self.bind_arrays(BalanceBeamArrays)

    def render(self, game: int) -> np.ndarray:
        from lipo_envs.games.rendering.balance_beam import draw_beam

        return draw_beam(self.paths[game, :, : self.times[game] + 1], CELL_COUNT, HORIZON)


def make_env(name: str, num_games: int, name_falls: bool = False) -> BalanceBeam:
    """Build `num_games` balance beam environments. Raises InputError if `name_falls` is not a bool."""
    if not isinstance(name_falls, bool):
        raise InputError(f"name_falls must be true or false, not {name_falls!r:.80}")
    return BalanceBeam(num_games, name_falls)
