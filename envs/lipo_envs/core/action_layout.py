"""Flattens an action space, however it is nested, to numeric columns, and its mask to flags."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lipo_envs.core.errors import EnvError

MAX_ACTION_CHOICES = 100_000
#: An integer Box is categorical up to this many choices, summed over its values. Beyond, it is continuous.
MAX_INTEGER_BOX_CHOICES = 1024
#: Continuous integers are clipped to this magnitude, because the largest int64 overflows as a float.
_MAX_INTEGER_MAGNITUDE = 2.0**62
_FREE_BIT = 2  # in Gymnasium's mask for a MultiBinary, 0 and 1 force a bit's value

Path = tuple[Any, ...]


@dataclass(frozen=True)
class ActionLeaf:
    """A space without subspaces, inside an action space.

    Attributes:
        path: The keys and indices that lead to the leaf.
        space: A Discrete, MultiDiscrete, MultiBinary or Box.
        columns: Its columns in the action array.
        choices: The number of choices of each value. Empty if the leaf is continuous.
    """

    path: Path
    space: Any
    columns: slice
    choices: tuple[int, ...]

    @property
    def is_integer(self) -> bool:
        return self.space.dtype.kind != "f"

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat inclusive bounds."""
        space = self.space
        if isinstance(space, spaces.MultiBinary):
            return np.zeros(len(self.choices), np.int64), np.ones(len(self.choices), np.int64)
        if not isinstance(space, spaces.Box):
            starts = np.ravel(space.start).astype(np.int64)
            return starts, starts + self.choices - 1
        low, high = space.low.ravel(), space.high.ravel()
        if self.choices:
            return low.astype(np.int64), high.astype(np.int64)
        if self.is_integer:
            limit = _MAX_INTEGER_MAGNITUDE
            return low.astype(np.float64).clip(min=-limit), high.astype(np.float64).clip(max=limit)
        return low, high

    def read_values(self, rows: np.ndarray) -> list[Any]:
        """Return a value of the space for each of the `[env, value]` action `rows`."""
        if isinstance(self.space, spaces.Discrete):
            return rows[:, self.columns.start].astype(np.int64, copy=False).tolist()
        values = rows[:, self.columns]
        if not self.choices:
            # Rounding to float32 can move a bound of a float64 Box outside the space.
            values = values.round() if self.is_integer else values.astype(self.space.dtype)
            values = values.clip(*self.bounds)
        values = values.astype(self.space.dtype).reshape(len(rows), *self.space.shape)
        return [values[index, ...] for index in range(len(rows))]

    def write_value(self, value: Any, row: np.ndarray) -> None:
        """Write `value` to the leaf's columns of `row`. Raise ValueError if it is not in the space."""
        array = np.asarray(value, dtype=None if self.is_integer else self.space.dtype)
        if array.dtype.kind not in "biuf" or array.shape != self.space.shape:
            raise ValueError
        flat = array.ravel()
        low, high = self.bounds
        if not ((flat >= low) & (flat <= high)).all() or (self.is_integer and (flat % 1).any()):
            raise ValueError
        row[self.columns] = flat

    def flatten_mask(self, mask: Any) -> list[Any]:
        """Return a flag for each choice. Without a `mask`, all choices are legal."""
        if mask is None or not self.choices:
            return [1] * sum(self.choices)
        flags = _flatten_flags(mask)
        if len(flags) == sum(self.choices):
            return flags
        if isinstance(self.space, spaces.MultiBinary) and len(flags) == len(self.choices):
            return [flag for entry in flags for flag in _expand_bit_mask(entry)]
        raise ValueError(f"has {len(flags)} entries, for the space {self.space}")


class ActionPart:
    """One action space's columns in the action array and in the mask array.

    The leaves of a Dict or Tuple follow each other in order. A OneOf is the index of its subspace followed by
    all subspaces. A Text of fixed length is the indices of its characters in the sorted character set.

    Attributes:
        space: The action space.
        leaves: Its leaves, in column order.
        columns: Its columns in the action array.
        mask_columns: Its columns in the mask array: one for each choice of each categorical value.
        choices: The number of choices of each categorical value.
        choice_columns: The action column of each categorical value.
        starts: The first choice of each categorical value, as the environment counts it.
        is_discrete: Whether all values are categorical.
    """

    def __init__(self, space: Space, first_column: int = 0, first_mask_column: int = 0) -> None:
        """Lay out `space` from the given columns. Raise EnvError if it is unsupported or too large."""
        self.space: Any = space
        self.leaves: list[ActionLeaf] = []
        column, mask_column = first_column, first_mask_column
        for path, leaf_space in _iterate_leaves(space):
            size = int(np.prod(leaf_space.shape))
            _validate_size(space, column + size)
            choices = _count_choices(leaf_space)
            self.leaves.append(ActionLeaf(path, leaf_space, slice(column, column + size), choices))
            column += size
            mask_column += sum(choices)
            _validate_size(space, mask_column)
        if column == first_column:
            raise EnvError(f"the action space {space} has no values")
        self.columns = slice(first_column, column)
        self.mask_columns = slice(first_mask_column, mask_column)

        categorical = [leaf for leaf in self.leaves if leaf.choices]
        self.is_discrete = len(categorical) == len(self.leaves)
        self.choices = tuple(count for leaf in categorical for count in leaf.choices)
        self.choice_columns = np.array(
            [index for leaf in categorical for index in range(leaf.columns.start, leaf.columns.stop)],
            np.int64,
        )
        self.starts = np.array([start for leaf in categorical for start in leaf.bounds[0]], np.int64)
        self._choice_offsets = np.cumsum((0, *self.choices))[:-1]
        self._is_nested = self.leaves[0].space is not space

    def read_actions(self, rows: np.ndarray) -> list[Any]:
        """Return a value of the space for each of the `[env, value]` action `rows`."""
        if not self._is_nested:
            return self.leaves[0].read_values(rows)
        values_by_leaf = [leaf.read_values(rows) for leaf in self.leaves]
        return [_assemble_action(self.space, iter(values)) for values in zip(*values_by_leaf, strict=True)]

    def write_action(self, action: Any, row: np.ndarray) -> None:
        """Write `action` to the part's columns of `row`. Raise EnvError if it is not in the space."""
        if isinstance(action, int | np.integer) and int(action) in self._discrete_actions:
            row[self.columns.start] = action
            return
        try:
            values = dict(_split_action(self.space, action))
            for leaf in self.leaves:
                if leaf.path in values:
                    leaf.write_value(values[leaf.path], row)
                else:  # in an unselected subspace of a OneOf
                    row[leaf.columns] = self._default_row[leaf.columns]
        except (LookupError, TypeError, ValueError):
            raise EnvError(f"action {action!r} is not in {self.space}") from None

    @cached_property
    def _discrete_actions(self) -> range:
        """The actions of a Discrete space, which are checked without NumPy. Empty for other spaces."""
        if not isinstance(self.space, spaces.Discrete):
            return range(0)
        return range(int(self.space.start), int(self.space.start) + int(self.space.n))

    @cached_property
    def _default_row(self) -> np.ndarray:
        row = np.zeros(self.columns.stop)
        for leaf in self.leaves:
            low, high = leaf.bounds
            row[leaf.columns] = low if leaf.choices else np.clip(0, low, high)
        return row

    def create_default_action(self) -> Any:
        """Return the action of a waiting agent: each first choice, and the continuous values closest to 0."""
        return self.read_actions(self._default_row[None])[0]

    def get_mask_indices(self, rows: np.ndarray) -> np.ndarray:
        """Return the mask column of each choice in the `[..., value]` action `rows`."""
        choice_indices = rows[..., self.choice_columns].astype(np.int64) - self.starts
        return self.mask_columns.start + self._choice_offsets + choice_indices

    def flatten_mask(self, mask: Any) -> list[Any] | None:
        """Return a flag for each choice, or None if `mask` allows nothing, so that the agent is waiting.

        A value without a legal choice, beside others that have one, gets its first choice as in Gymnasium.

        Args:
            mask: Flat, or nested like the space, as `Space.sample(mask=...)` takes it.

        Raises:
            EnvError: The mask does not match the space.
        """
        if not self.choices:
            return []
        try:
            flags = self._flatten_nested_mask(mask) if self._is_nested else self.leaves[0].flatten_mask(mask)
            if not {0, 1}.issuperset(flags):
                raise ValueError(f"must hold only 0 and 1, and is {mask!r:.80}")
        except ValueError as error:
            raise EnvError(f"action mask {error}") from None
        if self.is_discrete and not any(flags):
            return None
        if len(self.choices) > 1 or not self.is_discrete:
            for offset, count in zip(self._choice_offsets.tolist(), self.choices, strict=True):
                if not any(flags[offset : offset + count]):
                    flags[offset] = 1
        return flags

    def _flatten_nested_mask(self, mask: Any) -> list[Any]:
        if _mirrors_space(self.space, mask):
            return _flatten_mirrored_mask(self.space, mask, iter(self.leaves))
        flags = _flatten_flags(mask)
        if len(flags) != sum(self.choices):
            raise ValueError(f"has {len(flags)} entries, for the space {self.space}")
        return flags


def _validate_size(space: Space, size: int) -> None:
    if size > MAX_ACTION_CHOICES:
        raise EnvError(f"the action space {space} has more than {MAX_ACTION_CHOICES:,} choices or values")


def get_subspaces(space: Any) -> list[tuple[Any, Space]]:
    """Return the key or index of each subspace of a Dict, Tuple or OneOf, with the subspace."""
    return list(space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def _iterate_leaves(space: Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    match space:
        case spaces.Discrete() | spaces.MultiDiscrete() | spaces.MultiBinary() | spaces.Box():
            yield path, space
        case spaces.Dict() | spaces.Tuple() | spaces.OneOf():
            if isinstance(space, spaces.OneOf):
                yield path, spaces.Discrete(len(space))
            for key, subspace in get_subspaces(space):
                yield from _iterate_leaves(subspace, (*path, key))
        case spaces.Text() if space.min_length == space.max_length:
            _validate_size(space, space.max_length)
            yield path, spaces.MultiDiscrete([len(space.character_set)] * space.max_length)
        case _:
            raise EnvError(
                f"the action space {space} is not supported, because it has no fixed size. Use Discrete, "
                "MultiDiscrete, MultiBinary or Box, or a Dict, Tuple or OneOf of them"
            )


def _count_choices(space: Any) -> tuple[int, ...]:
    match space:
        case spaces.Discrete():
            return (int(space.n),)
        case spaces.MultiDiscrete():
            return tuple(space.nvec.ravel().tolist())
        case spaces.MultiBinary():
            return (2,) * int(np.prod(space.shape))
    if space.dtype.kind == "f":
        return ()
    counts = space.high.ravel().astype(np.float64) - space.low.ravel() + 1
    return tuple(map(int, counts)) if counts.sum() <= MAX_INTEGER_BOX_CHOICES else ()


def _assemble_action(space: Any, leaf_values: Iterator[Any]) -> Any:
    match space:
        case spaces.Dict():
            return {key: _assemble_action(subspace, leaf_values) for key, subspace in space.items()}
        case spaces.Tuple():
            return tuple([_assemble_action(subspace, leaf_values) for subspace in space])
        case spaces.OneOf():
            index = next(leaf_values)
            return index, [_assemble_action(subspace, leaf_values) for subspace in space.spaces][index]
        case spaces.Text():
            characters = sorted(space.character_set)
            return "".join(characters[index] for index in next(leaf_values))
    return next(leaf_values)


def _split_action(space: Any, action: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the path and value of each leaf that `action` sets."""
    match space:
        case spaces.Dict() | spaces.Tuple():
            if len(action) != len(space):
                raise ValueError
            for key, subspace in get_subspaces(space):
                yield from _split_action(subspace, action[key], (*path, key))
        case spaces.OneOf():
            index, value = action
            yield path, index
            yield from _split_action(space[index], value, (*path, index))
        case spaces.Text():
            characters = sorted(space.character_set)
            yield path, [characters.index(character) for character in action]
        case _:
            yield path, action


def _mirrors_space(space: Any, mask: Any) -> bool:
    """Return whether `mask` has an entry for each subspace, as opposed to being flat."""
    if isinstance(space, spaces.Dict):
        return isinstance(mask, Mapping)
    return (
        isinstance(space, spaces.Tuple | spaces.OneOf)
        and isinstance(mask, tuple | list)
        and len(mask) == len(space)
        and not any(isinstance(entry, Number | np.bool_) for entry in mask)
    )


def _flatten_mirrored_mask(space: Any, mask: Any, leaves: Iterator[ActionLeaf]) -> list[Any]:
    if not isinstance(space, spaces.Dict | spaces.Tuple | spaces.OneOf):
        return next(leaves).flatten_mask(mask)
    subspaces = get_subspaces(space)
    if mask is None:
        entries = {}
    elif isinstance(space, spaces.Dict):
        entries = mask
    else:
        entries = dict(enumerate(mask))
    if not isinstance(entries, Mapping) or not entries.keys() <= {key for key, _ in subspaces}:
        raise ValueError(f"{mask!r:.80} is not nested like the space {space}")
    if isinstance(space, spaces.OneOf):
        next(leaves)
    flag_lists = [_flatten_mirrored_mask(subspace, entries.get(key), leaves) for key, subspace in subspaces]
    if isinstance(space, spaces.OneOf):
        flag_lists.insert(0, [not flags or any(flags) for flags in flag_lists])
    return [flag for flags in flag_lists for flag in flags]


def _flatten_flags(mask: Any) -> list[Any]:
    """Flatten `mask`. Gymnasium's form for a MultiDiscrete is nested tuples of arrays that differ in size."""
    if type(mask) is np.ndarray:
        return mask.ravel().tolist()
    if isinstance(mask, tuple | list) and mask and isinstance(mask[0], tuple | list | np.ndarray):
        return [flag for entry in mask for flag in _flatten_flags(entry)]
    if isinstance(mask, Mapping):
        raise ValueError(f"is a dict, {mask!r:.80}, but its space is not a Dict")
    return np.asarray(mask).ravel().tolist()


def _expand_bit_mask(entry: Any) -> tuple[bool, bool]:
    """Return whether 0 and 1 are legal for a bit. A Boolean `entry` says whether the bit may be set."""
    if isinstance(entry, bool):
        return True, entry
    if entry not in (0, 1, _FREE_BIT):
        raise ValueError(f"for a MultiBinary must hold only 0, 1 and {_FREE_BIT}, not {entry!r}")
    return entry != 1, entry != 0
