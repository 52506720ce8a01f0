"""Point mass rendezvous: two point masses should meet at any one of four landmarks.

The plane is unbounded, and has no collisions and no randomness. At each step, a player's velocity becomes
VELOCITY_DECAY times itself plus VELOCITY_INCREMENT along its push, and it then moves by TIME_STEP times that.
An observation is (x, y) pairs: the player's velocity and position, then the offsets to each landmark and to
the partner. The episode is truncated at HORIZON.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from lipo_envs.core.batched_env import NO_OUTCOME
from lipo_envs.core.compiled_env import CompiledEnv, compile_env_function

Points = Sequence[Sequence[float]]

HORIZON = 50
LANDMARK_COUNT = 4
OBSERVATION_SIZE = 6 + 2 * LANDMARK_COUNT
OUTCOME_RADIUS = 0.35  # a landmark is the outcome if both agents are within this distance of it
VELOCITY_DECAY = 0.75
VELOCITY_INCREMENT = 0.5
TIME_STEP = 0.1
DIRECTIONS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)], np.float64)  # [action, axis]

_CORNER = 2.25 / 2**0.5
_STARTS_AND_LANDMARKS: dict[str, tuple[Points, Points]] = {
    "pmr-circle": (
        [(0.3, 0), (-0.3, 0)],
        [(_CORNER, -_CORNER), (_CORNER, _CORNER), (-_CORNER, _CORNER), (-_CORNER, -_CORNER)],
    ),
    "pmr-line": ([(1, 0), (-1, 0)], [(0, 2.25), (0, 0.75), (0, -0.75), (0, -2.25)]),
}


class RendezvousArrays(NamedTuple):
    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    outcomes: np.ndarray
    positions: np.ndarray  # [env, seat, axis]
    velocities: np.ndarray  # [env, seat, axis]
    times: np.ndarray  # [env]
    starts: np.ndarray  # [seat, axis]
    landmarks: np.ndarray  # [landmark, axis]


@compile_env_function
def _write_observations(arrays: RendezvousArrays, env_index: int) -> None:
    positions = arrays.positions[env_index]
    for seat in range(2):
        observation = arrays.observations[env_index, seat]
        x, y = positions[seat, 0], positions[seat, 1]
        observation[0] = arrays.velocities[env_index, seat, 0]
        observation[1] = arrays.velocities[env_index, seat, 1]
        observation[2] = x
        observation[3] = y
        for landmark in range(LANDMARK_COUNT):
            observation[4 + 2 * landmark] = arrays.landmarks[landmark, 0] - x
            observation[5 + 2 * landmark] = arrays.landmarks[landmark, 1] - y
        observation[OBSERVATION_SIZE - 2] = positions[1 - seat, 0] - x
        observation[OBSERVATION_SIZE - 1] = positions[1 - seat, 1] - y


@compile_env_function
def _reset_env(arrays: RendezvousArrays, env_index: int, seed: int) -> None:
    for seat in range(2):
        for axis in range(2):
            arrays.positions[env_index, seat, axis] = arrays.starts[seat, axis]
            arrays.velocities[env_index, seat, axis] = 0
    arrays.times[env_index] = 0
    _write_observations(arrays, env_index)


@compile_env_function
def _step_env(arrays: RendezvousArrays, env_index: int, actions: np.ndarray) -> None:
    positions = arrays.positions[env_index]
    velocities = arrays.velocities[env_index]
    for seat in range(2):
        for axis in range(2):
            increment = VELOCITY_INCREMENT * DIRECTIONS[actions[env_index, seat, 0], axis]
            velocities[seat, axis] = VELOCITY_DECAY * velocities[seat, axis] + increment
            positions[seat, axis] += TIME_STEP * velocities[seat, axis]

    x0, y0 = positions[0, 0], positions[0, 1]
    x1, y1 = positions[1, 0], positions[1, 1]
    min_squared_distance = math.inf  # from the agents' midpoint to a landmark
    outcome = NO_OUTCOME
    for landmark in range(LANDMARK_COUNT):
        x, y = arrays.landmarks[landmark, 0], arrays.landmarks[landmark, 1]
        min_squared_distance = min(min_squared_distance, ((x0 + x1) / 2 - x) ** 2 + ((y0 + y1) / 2 - y) ** 2)
        if max((x0 - x) ** 2 + (y0 - y) ** 2, (x1 - x) ** 2 + (y1 - y) ** 2) <= OUTCOME_RADIUS**2:
            outcome = landmark
    separation = math.sqrt((x0 - x1) ** 2 + (y0 - y1) ** 2)
    arrays.rewards[env_index] = 1 - separation / 2 - math.sqrt(min_squared_distance)
    arrays.outcomes[env_index] = outcome
    arrays.times[env_index] += 1
    arrays.truncated[env_index] = arrays.times[env_index] >= HORIZON
    _write_observations(arrays, env_index)


class Rendezvous(CompiledEnv):
    """The rendezvous environment, given each seat's start and the four landmarks as (x, y) points."""

    state_arrays = ("positions", "velocities", "times")
    action_count = len(DIRECTIONS)
    reset_env = staticmethod(_reset_env)
    step_env = staticmethod(_step_env)

    def __init__(self, num_games: int, starts: Points, landmarks: Points) -> None:
        observation_space = spaces.Box(-np.inf, np.inf, (OBSERVATION_SIZE,))
        action_space: spaces.Space = spaces.Discrete(len(DIRECTIONS))
        super().__init__(num_games, [observation_space] * 2, [action_space] * 2, range(LANDMARK_COUNT))
        self.starts = np.array(starts, np.float64)
        self.landmarks = np.array(landmarks, np.float64)
        self.positions = np.zeros((num_games, 2, 2))
        self.velocities = np.zeros((num_games, 2, 2))
        self.times = np.zeros(num_games, np.int64)
        self.bind_arrays(RendezvousArrays)

    def render(self, game: int) -> np.ndarray:
        from lipo_envs.games.rendering.rendezvous import draw_rendezvous

        return draw_rendezvous(
            self.positions[game], self.velocities[game], self.landmarks, OUTCOME_RADIUS, self.times[game]
        )


def make_env(name: str, num_games: int) -> Rendezvous:
    """Build `num_games` environments with the layout `name`: "pmr-circle" or "pmr-line"."""
    return Rendezvous(num_games, *_STARTS_AND_LANDMARKS[name])
