"""Hypothesis strategies for every supported observation and action space."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Text, Tuple
from hypothesis import strategies as st

shapes = st.lists(st.integers(1, 3), min_size=1, max_size=2).map(tuple)
discretes = st.builds(Discrete, st.integers(1, 5), start=st.integers(-3, 3))
multi_discretes = st.builds(
    lambda shape, start: MultiDiscrete(
        np.arange(np.prod(shape)).reshape(shape) + 2, start=np.full(shape, start)
    ),
    shapes,
    st.integers(-2, 2),
)
float_boxes = (shapes | st.just(())).map(lambda shape: Box(-2, 3, shape, np.float32))
byte_boxes = shapes.map(lambda shape: Box(0, 255, shape, np.uint8))
common_leaves = discretes | multi_discretes | float_boxes | shapes.map(MultiBinary) | byte_boxes
special_action_leaves = st.sampled_from(
    [
        Box(-2, 2, (2,), np.int32),
        Box(-5000, 5000, (2,), np.int64),
        Box(-np.inf, np.inf, (1,), np.int64),
        Box(0, 1, (2,), bool),
        Text(2, min_length=2, charset="xyz"),
    ]
)


def nest_spaces(subspaces):
    tuples = st.lists(subspaces, min_size=1, max_size=3).map(Tuple)
    return tuples | st.dictionaries(st.sampled_from("abc"), subspaces, min_size=1).map(Dict)


observation_spaces = st.recursive(common_leaves, nest_spaces, max_leaves=4)
action_spaces = st.recursive(
    common_leaves | special_action_leaves,
    lambda subspaces: nest_spaces(subspaces) | st.lists(subspaces, min_size=1, max_size=2).map(OneOf),
    max_leaves=4,
)
