"""The interface that training and evaluation step: many copies of an environment, in arrays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from lipo_envs.core.space_layout import MASK_KEY, Layout

Outcome = str | int
NO_OUTCOME = -1


class BatchedEnv(ABC):
    """`num_games` independent copies of a cooperative environment.

    A subclass's constructor takes `num_games`, then its options. `reset` and `step` write these attributes in
    place. An environment whose episode has ended is reset before the next step. Until then its `acting` and
    `action_masks` are undefined, and so are its observations unless it is truncated or `show_endings` is set.

    Attributes:
        observations: `[env, seat, value]`, in the columns that `layout` defines. `layout.write_observation`
            fills one row, and `layout.read_action` converts one row of actions.
        rewards: `[env]`, the team reward of the last step.
        terminated: `[env]`, whether the last step reached a terminal state.
        truncated: `[env]`, whether the last step truncated the episode, whose value is then bootstrapped.
        outcomes: `[env]`, an index into `possible_outcomes` or NO_OUTCOME. It is read when an episode ends.
        acting: `[env, seat]`, the seats that act at the next step. All of them by default. `step` must
            ignore the other seats' actions.
        action_masks: `[env, seat, choice]`, the legal choices. None unless `masked`. Every row must leave a
            choice, also for a seat that is not acting.
    """

    #: Names of the attributes, arrays with the environment axis first, that hold the remaining state.
    #: With them a resumed run continues its episodes. With None it starts new ones.
    state_arrays: tuple[str, ...] | None = None

    #: The last step's reward for reaching an outcome, if equal for all. Specialists get it for one only.
    outcome_reward: float | None = None

    #: `[env, seat]` rewards of the last step whose sum only training adds to `rewards`, weighted by
    #: `reward_shaping`. They enter no reported return. None if the environment has none.
    shaped_rewards: np.ndarray | None = None

    #: The names of what a seat can do in a step, such as picking up an item. `hsp` rewards them.
    event_names: tuple[str, ...] = ()

    #: `[env, seat, event]`: how often each happened in the last step. None if the environment has no events.
    event_counts: np.ndarray | None = None

    #: Set by training when it reads `event_counts`. Until then, `step` need not write them.
    counts_events = False

    #: Set by training when it reads the observations after a terminal step, as `crowding` does.
    show_endings = False

    #: The maximum number of copies that evaluation steps at once.
    evaluation_games = 8192

    def __init__(
        self,
        num_games: int,
        observation_spaces: Sequence[Space],
        action_spaces: Sequence[Space],
        possible_outcomes: Sequence[Outcome] | None = None,
        masked: bool = False,
    ) -> None:
        """Allocate the arrays.

        Args:
            num_games: The number of copies.
            observation_spaces: One space for each seat.
            action_spaces: One space for each seat.
            possible_outcomes: The names of the ways in which an episode can succeed, if there are any.
            masked: Whether to allocate `action_masks`.

        Raises:
            EnvError: A space is unsupported, or a size limit is exceeded.
        """
        self.num_games = num_games
        self.layout = layout = Layout(observation_spaces, action_spaces)
        self.possible_outcomes = None if possible_outcomes is None else list(possible_outcomes)
        seat_shape = (num_games, layout.num_seats)
        self.observations = np.zeros((*seat_shape, layout.observation_size), layout.observation_dtype)
        self.rewards = np.zeros(num_games, np.float64)
        self.terminated = np.zeros(num_games, bool)
        self.truncated = np.zeros(num_games, bool)
        self.outcomes = np.full(num_games, NO_OUTCOME, np.int64)
        self.acting = np.ones(seat_shape, bool)
        self.action_masks = np.ones((*seat_shape, layout.mask_size), bool) if masked else None

    @abstractmethod
    def reset(self, games: np.ndarray, seeds: np.ndarray) -> None:
        """Start new episodes at the indices `games` (int64), each from its seed (int64, below 2**31)."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> None:
        """Step every copy. `actions` is `[env, seat, value]`, with one value for a Discrete space."""

    def observe(self, game: int, seat: int) -> tuple[Any, dict[str, Any]]:
        """Return the observation and info of `seat` in the copy with index `game`, in PettingZoo's form."""
        observation = self.layout.read_observation(seat, self.observations[game, seat])
        if self.action_masks is None:
            return observation, {}
        mask = self.action_masks[game, seat, self.layout.seat_actions[seat].mask_columns]
        return observation, {MASK_KEY: mask.astype(np.int8)}

    def get_event_weights(self) -> dict[str, list[float]]:
        """Return the default of the setting `event_weights`: the weights that `hsp` tries for each event."""
        return {}

    def render(self, game: int) -> np.ndarray | None:
        """Return a `[height, width, 3]` uint8 image of the copy with index `game`, or None if unsupported."""
        return None

    def close(self) -> None:  # noqa: B027 (few environments hold resources)
        """Release the environment's resources."""
