"""Maps each seat's observations, actions and action masks to columns of a batch's arrays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lipo_envs.core.action_layout import MAX_ACTION_CHOICES as MAX_ACTION_CHOICES
from lipo_envs.core.action_layout import ActionPart, Path, get_subspaces
from lipo_envs.core.errors import EnvError

MAX_OBSERVATION_SIZE = 1_000_000
MAX_SEATS = 64
MIN_IMAGE_SIDE = 16
MASK_KEY = "action_mask"


@dataclass(frozen=True)
class Leaf:
    """A Box, Discrete, MultiDiscrete or MultiBinary at `path` inside an observation space."""

    path: Path
    space: Any
    columns: slice

    @property
    def is_image(self) -> bool:
        shape = self.space.shape
        return (
            isinstance(self.space, spaces.Box)
            and len(shape) in (2, 3)
            and sorted(shape)[-2] >= MIN_IMAGE_SIDE
        )

    @cached_property
    def one_hots(self) -> list[dict[int, int]]:
        """For each entry of a Discrete or MultiDiscrete, the column of each value. Empty for other spaces."""
        if not isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete):
            return []
        counts = self.space.n if isinstance(self.space, spaces.Discrete) else self.space.nvec
        one_hots = []
        column = self.columns.start
        for start, count in zip(np.ravel(self.space.start).tolist(), np.ravel(counts).tolist(), strict=True):
            one_hots.append({start + index: column + index for index in range(count)})
            column += count
        return one_hots

    def write_value(self, value: Any, row: np.ndarray) -> None:
        """Write `value` to the leaf's columns of `row`. Raise ValueError if it does not match the space."""
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"it is {value!r:.80}")
        if array.shape != self.space.shape:
            raise ValueError(f"it has shape {array.shape}, not {self.space.shape}")
        flat = array.ravel()
        if self.one_hots:
            row[self.columns] = 0
            for columns, number in zip(self.one_hots, flat.tolist(), strict=True):
                if number not in columns:
                    raise ValueError(f"it is {array}")
                row[columns[number]] = 1
        elif row.dtype != np.uint8 or array.dtype == np.uint8:
            row[self.columns] = flat
        else:
            row[self.columns] = np.fmin(flat, 255.0).clip(0)
            if (row[self.columns] != flat).any():
                raise ValueError("it holds values other than the integers 0 to 255")


class Layout:
    """Flattens the seats' spaces to rows.

    Seats with equal spaces share columns. Each further space gets its own columns, which stay zero in the
    other seats. An observation is its leaves in order, with Discrete and MultiDiscrete leaves one-hot. An
    action is its numbers, as the environment counts them. A mask has one flag for each categorical choice.

    Observations are float32 if any Box has a dtype other than uint8, and otherwise uint8. Actions are int64
    if all their values are categorical, and otherwise float32.

    Attributes:
        leaves: The leaves of the distinct observation spaces, in column order.
        action_parts: The distinct action spaces, in column order.
        seat_leaves: Each seat's entries of `leaves`.
        seat_actions: Each seat's entry of `action_parts`.
        informative_columns: The ascending observation columns that networks read, or None for all. An
            environment without images sets it to leave out constants and copies, which only cost time.
    """

    def __init__(self, observation_spaces: Sequence[Space], action_spaces: Sequence[Space]) -> None:
        """Lay out one space of each kind for each seat. Raise EnvError if one is unsupported or too large."""
        self.observation_spaces = tuple(observation_spaces)
        self.action_spaces = tuple(action_spaces)
        self.num_seats = len(self.observation_spaces)
        if not 2 <= self.num_seats <= MAX_SEATS:
            raise EnvError(f"an environment needs 2 to {MAX_SEATS} agents, and this one has {self.num_seats}")

        self.observation_size = self.action_size = self.mask_size = 0
        self.informative_columns: tuple[int, ...] | None = None
        self.leaves: list[Leaf] = []
        self.action_parts: list[ActionPart] = []
        self.seat_leaves: list[list[Leaf]] = []
        self.seat_actions: list[ActionPart] = []
        for seat, space in enumerate(self.observation_spaces):
            first_seat = self.observation_spaces.index(space)
            is_new = first_seat == seat
            self.seat_leaves.append(self._add_observation(space) if is_new else self.seat_leaves[first_seat])
        for seat, space in enumerate(self.action_spaces):
            first_seat = self.action_spaces.index(space)
            is_new = first_seat == seat
            self.seat_actions.append(self._add_action(space) if is_new else self.seat_actions[first_seat])

        needs_floats = any(
            isinstance(leaf.space, spaces.Box) and leaf.space.dtype != np.uint8 for leaf in self.leaves
        )
        self.observation_dtype = np.float32 if needs_floats else np.uint8
        self.action_dtype = np.int64 if all(part.is_discrete for part in self.action_parts) else np.float32

    def _add_observation(self, space: Space) -> list[Leaf]:
        leaves = []
        for path, leaf_space in _iterate_leaves(space):
            start = self.observation_size
            self.observation_size += spaces.flatdim(leaf_space)
            leaves.append(Leaf(path, leaf_space, slice(start, self.observation_size)))
        validate_observation_size(self.observation_size)
        self.leaves += leaves
        return leaves

    def _add_action(self, space: Space) -> ActionPart:
        part = ActionPart(space, self.action_size, self.mask_size)
        self.action_size = part.columns.stop
        self.mask_size = part.mask_columns.stop
        self.action_parts.append(part)
        return part

    def write_observation(self, seat: int, observation: Any, row: np.ndarray) -> None:
        """Flatten `observation` into `row`. Raise EnvError if it does not match the seat's space."""
        for leaf in self.seat_leaves[seat]:
            value = observation
            try:
                for key in leaf.path:
                    value = value[key]
                leaf.write_value(value, row)
            except (LookupError, TypeError, ValueError) as error:
                subscript = "".join(f"[{key!r}]" for key in leaf.path)
                cause = f"{error} is missing" if isinstance(error, KeyError) else error
                raise EnvError(
                    f"seat {seat}'s observation{subscript} does not match {leaf.space}: {cause}"
                ) from None

    def read_observation(self, seat: int, row: np.ndarray) -> Any:
        """Return the observation in `row` as a value of the seat's space."""
        leaves = self.seat_leaves[seat]
        flat = row[leaves[0].columns.start : leaves[-1].columns.stop].copy()
        # Equal Dicts can order their keys differently, and the columns follow the first seat's order.
        first_seat = self.seat_leaves.index(leaves)
        return spaces.unflatten(self.observation_spaces[first_seat], flat)

    def read_mask(self, seat: int, mask: Any) -> list[Any] | None:
        """Return `ActionPart.flatten_mask` of an environment's `mask`, and name `seat` in errors."""
        try:
            return self.seat_actions[seat].flatten_mask(mask)
        except EnvError as error:
            raise EnvError(f"seat {seat}'s {error}") from None

    def write_mask(self, seat: int, observation: Any, info: Mapping | None, row: np.ndarray) -> bool:
        """Write the legal choices to `row`: from `observation`, or else from `info`, or else all choices.

        Returns:
            Whether there was a mask.

        Raises:
            EnvError: The mask does not match the seat's space, or allows nothing.
        """
        part = self.seat_actions[seat]
        mask = find_action_mask(observation, info)
        if mask is None or not part.choices:
            row[part.mask_columns] = True
            return False
        flags = self.read_mask(seat, mask)
        if flags is None:
            raise EnvError(f"seat {seat} has to act, but its action mask allows nothing")
        row[part.mask_columns] = flags
        return True

    def is_waiting(self, seat: int, observation: Any, info: Mapping | None) -> bool:
        """Return whether the seat skips this step: `observation` is None, or its mask allows nothing."""
        if observation is None:
            return True
        mask = find_action_mask(observation, info)
        return mask is not None and self.read_mask(seat, mask) is None

    def write_action(self, seat: int, action: Any, row: np.ndarray) -> None:
        """Flatten `action` into `row`. Raise EnvError if it is not in the seat's space."""
        try:
            self.seat_actions[seat].write_action(action, row)
        except EnvError as error:
            raise EnvError(f"seat {seat}'s {error}") from None

    def read_action(self, seat: int, row: np.ndarray) -> Any:
        """Return the action in `row` as a value of the seat's space."""
        return self.read_actions(seat, row[None])[0]

    def read_actions(self, seat: int, rows: np.ndarray) -> list[Any]:
        """Return `read_action` of each of the `[env, value]` `rows`."""
        return self.seat_actions[seat].read_actions(rows)


def find_action_mask(observation: Any, info: Mapping | None) -> Any:
    """Return the action mask in a dict `observation`, or else in `info`, or else None."""
    mask = observation.get(MASK_KEY) if isinstance(observation, dict) else None
    if mask is None and info:
        return info.get(MASK_KEY)
    return mask


def validate_observation_size(size: int) -> None:
    """Raise EnvError unless flat observations of `size` values are within the limit."""
    if not 1 <= size <= MAX_OBSERVATION_SIZE:
        raise EnvError(
            f"observations have {size:,} values, and must have 1 to {MAX_OBSERVATION_SIZE:,}. "
            "The wrapper resize_v1 makes images smaller"
        )


def _iterate_leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple) and space.spaces:
        for key, subspace in get_subspaces(space):
            yield from _iterate_leaves(subspace, (*path, key))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    else:
        raise EnvError(
            f"the observation space {space} is not supported. "
            "Use Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them"
        )
