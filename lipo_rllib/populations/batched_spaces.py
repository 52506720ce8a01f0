"""Converts between a layout's flat rows and the batched values of Gymnasium's vector API."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space, iterate

from lipo_envs import InputError
from lipo_envs.core.space_layout import Layout, Leaf


def read_observation_batch(layout: Layout, seat: int, rows: np.ndarray) -> Any:
    """Return a copy of `seat`'s `[batch, value]` flat observations, as a value of its batched space."""
    leaves = {leaf.path: leaf for leaf in layout.seat_leaves[seat]}

    def read_space(space: Space, path: tuple[Any, ...]) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: read_space(part, (*path, key)) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(read_space(part, (*path, index)) for index, part in enumerate(space))
        return _read_leaf(leaves[path], rows)

    return read_space(layout.observation_spaces[seat], ())


def _read_leaf(leaf: Leaf, rows: np.ndarray) -> np.ndarray:
    space = leaf.space
    values = rows[:, leaf.columns]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        one_hots = np.split(values, sizes.cumsum()[:-1], axis=1)
        values = np.stack([one_hot.argmax(axis=1) for one_hot in one_hots], axis=1) + np.ravel(space.start)
    return values.astype(space.dtype).reshape(len(rows), *space.shape)


def flatten_action_batch(layout: Layout, seat: int, actions: Any, batch_size: int) -> np.ndarray:
    """Return a value of `seat`'s batched action space as `[batch, value]`, for the seat's action columns.

    The values of a Box of floats are clipped to its bounds.

    Raises:
        InputError: `actions` does not have the batched space's shape, or a value is not in the space.
    """
    part = layout.seat_actions[seat]
    space = part.space
    leaf = part.leaves[0]
    if leaf.space is not space:
        return _flatten_nested_actions(layout, seat, actions, batch_size)
    array = np.asarray(actions)
    expected_shape = (batch_size, *space.shape)
    if array.shape != expected_shape or array.dtype.kind not in "biuf":
        raise InputError(
            f"actions for {space} must be numbers of shape {expected_shape}, "
            f"not {array.dtype} of shape {array.shape}"
        )
    array = array.reshape(batch_size, -1)
    low, high = leaf.bounds
    if leaf.is_integer:
        is_valid = ((array >= low) & (array <= high) & (array % 1 == 0)).all(axis=1)
    else:
        is_valid = np.isfinite(array).all(axis=1)
    if not is_valid.all():
        raise InputError(f"seat {seat}'s action {array[~is_valid][0].squeeze()} is not in {space}")
    return array.clip(low, high)


def _flatten_nested_actions(layout: Layout, seat: int, actions: Any, batch_size: int) -> np.ndarray:
    part = layout.seat_actions[seat]
    rows = np.zeros((batch_size, layout.action_size), layout.action_dtype)
    try:
        pairs = list(zip(iterate(batch_space(part.space, batch_size), actions), rows, strict=True))
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"actions must be a batch of {batch_size} from {part.space}: {error!r}") from None
    for action, row in pairs:
        layout.write_action(seat, action, row)
    return rows[:, part.columns]


def replace_illegal_actions(
    layout: Layout, seat: int, actions: np.ndarray, action_masks: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Replace each choice that its mask rules out with a uniformly sampled legal one, in place.

    Args:
        actions: `[batch, value]`, with all the action columns of `layout`.
        action_masks: `[batch, choice]`, with all its mask columns.

    Returns:
        `[batch]`: whether any choice was replaced.
    """
    part = layout.seat_actions[seat]
    is_illegal = ~np.take_along_axis(action_masks, part.get_mask_indices(actions), axis=1)
    for row, head in np.argwhere(is_illegal).tolist():
        first_column = part.mask_columns.start + sum(part.choices[:head])
        legal_choices = np.flatnonzero(action_masks[row, first_column : first_column + part.choices[head]])
        actions[row, part.choice_columns[head]] = part.starts[head] + rng.choice(legal_choices)
    return is_illegal.any(axis=1)
