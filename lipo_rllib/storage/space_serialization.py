"""Converts Gymnasium spaces to and from JSON values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from lipo_envs import InputError
from lipo_envs.core.space_layout import MAX_OBSERVATION_SIZE

Description = dict[str, Any]


def serialize_space(space: Space) -> Description:
    """Return the JSON description of `space`. Raise InputError if it has none."""
    match space:
        case spaces.Box():
            low, high = _serialize_bound(space.low), _serialize_bound(space.high)
            return {"type": "Box", "shape": space.shape, "dtype": str(space.dtype), "low": low, "high": high}
        case spaces.Discrete():
            return {
                "type": "Discrete",
                "n": int(space.n),
                "start": int(space.start),
                "dtype": str(space.dtype),
            }
        case spaces.MultiDiscrete():
            nvec, start = space.nvec.tolist(), space.start.tolist()
            return {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": str(space.dtype)}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": space.n}
        case spaces.Text() if space.min_length == space.max_length:
            return {"type": "Text", "length": space.max_length, "charset": space.characters}
        case spaces.Tuple():
            return {"type": "Tuple", "spaces": [serialize_space(subspace) for subspace in space.spaces]}
        case spaces.OneOf():
            return {"type": "OneOf", "spaces": [serialize_space(subspace) for subspace in space.spaces]}
        case spaces.Dict() if all(isinstance(key, str | int) for key in space.spaces):
            entries = [[key, serialize_space(subspace)] for key, subspace in space.items()]
            return {"type": "Dict", "spaces": entries}
    raise InputError(f"the space {space} cannot be saved. A Dict's keys must be strings or integers")


def deserialize_spaces(descriptions: Sequence[Description]) -> list[Space]:
    """Return a space for each seat's description.

    Raises:
        ValueError: A description is invalid, or the spaces are too large. Their size is checked first,
            because a Box allocates its bounds.
    """
    distinct = [entry for seat, entry in enumerate(descriptions) if descriptions.index(entry) == seat]
    if sum(map(_count_box_values, distinct)) > MAX_OBSERVATION_SIZE:
        raise ValueError(f"its spaces have more than {MAX_OBSERVATION_SIZE:,} values")
    distinct_spaces = [_build_space(description) for description in distinct]
    return [distinct_spaces[distinct.index(description)] for description in descriptions]


def _count_box_values(description: Any) -> int:
    match description:
        case {"type": "Box", "shape": shape} | {"type": "MultiBinary", "n": [*shape]}:
            return math.prod(abs(int(length)) for length in shape)
        case {"type": "Tuple" | "OneOf", "spaces": entries}:
            return sum(map(_count_box_values, entries))
        case {"type": "Dict", "spaces": entries}:
            return sum(_count_box_values(entry) for _, entry in entries)
    return 1


def _build_space(description: Any) -> Space:
    match description:
        case {"type": "Box", "shape": shape, "dtype": dtype_name, "low": low, "high": high}:
            dtype = _parse_dtype(dtype_name)
            low, high = (
                np.broadcast_to(np.array(bound, dtype), math.prod(shape)).reshape(shape)
                for bound in (low, high)
            )
            return spaces.Box(low, high, tuple(shape), dtype)
        case {"type": "Discrete", "n": choice_count, "start": start, "dtype": dtype_name}:
            return spaces.Discrete(choice_count, start=start, dtype=_parse_dtype(dtype_name))
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start, "dtype": dtype_name}:
            return spaces.MultiDiscrete(nvec, start=start, dtype=_parse_dtype(dtype_name))
        case {"type": "MultiBinary", "n": shape}:
            return spaces.MultiBinary(shape)
        case {"type": "Text", "length": int(length), "charset": str(charset)}:
            return spaces.Text(length, min_length=length, charset=charset)
        case {"type": "Tuple", "spaces": entries}:
            return spaces.Tuple([_build_space(entry) for entry in entries])
        case {"type": "OneOf", "spaces": entries}:
            return spaces.OneOf([_build_space(entry) for entry in entries])
        case {"type": "Dict", "spaces": entries}:
            return spaces.Dict([(key, _build_space(entry)) for key, entry in entries])
    raise ValueError(f"{description!r:.80} is not a space")


def _parse_dtype(name: Any) -> Any:
    if not (isinstance(name, str) and name.isalnum() and np.dtype(name).kind in "biuf"):
        raise ValueError(f"{name!r:.80} is not a type of number")
    return np.dtype(name)


def _serialize_bound(bound: np.ndarray) -> list[float | str]:
    """Return the flat `bound`, or one number if all are equal. JSON has no infinity, so that is a string."""
    flat = bound.ravel()
    if (flat == flat[:1]).all():
        flat = flat[:1]
    return [str(value) if math.isinf(value) else value for value in flat.tolist()]
