"""Flattening of observations, actions and action masks."""

from copy import deepcopy

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, OneOf, Tuple
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st
from space_strategies import action_spaces, observation_spaces

from lipo_envs import EnvError
from lipo_envs.core.space_layout import Layout

deterministic = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def sample_seeded(space):
    space = deepcopy(space)
    space.seed(0)
    return space.sample()


def make_layout(observation_space=None, action_space=None):
    return Layout(
        [Discrete(2) if observation_space is None else observation_space] * 2,
        [Discrete(2) if action_space is None else action_space] * 2,
    )


def flatten_observation(layout, observation, seat=0):
    row = np.zeros(layout.observation_size, layout.observation_dtype)
    layout.write_observation(seat, observation, row)
    return row


@deterministic
@given(st.lists(observation_spaces, min_size=2, max_size=3))
def test_observations_survive_a_round_trip(seat_spaces):
    layout = Layout(seat_spaces, [Discrete(2)] * len(seat_spaces))
    for seat, space in enumerate(seat_spaces):
        observation = sample_seeded(space)
        restored = layout.read_observation(seat, flatten_observation(layout, observation, seat))
        assert np.array_equal(spaces.flatten(space, restored), spaces.flatten(space, observation))


@deterministic
@given(st.lists(action_spaces, min_size=2, max_size=3))
def test_actions_survive_a_round_trip(seat_spaces):
    layout = Layout([Discrete(2)] * len(seat_spaces), seat_spaces)
    for seat, space in enumerate(seat_spaces):
        row = np.zeros(layout.action_size, layout.action_dtype)
        action = sample_seeded(space)
        layout.write_action(seat, action, row)
        restored = layout.read_action(seat, row)
        assert space.contains(restored)
        assert np.array_equal(spaces.flatten(space, restored), spaces.flatten(space, action))
        assert space.contains(layout.seat_actions[seat].create_default_action())


def test_equal_spaces_share_columns_and_others_get_their_own():
    layout = Layout([Discrete(3), Box(0, 9, (2,)), Discrete(3)], [Discrete(2), Box(0, 1, (2,)), Discrete(2)])
    assert (
        flatten_observation(layout, 2, seat=0).tolist()
        == flatten_observation(layout, 2, seat=2).tolist()
        == [0, 0, 1, 0, 0]
    )
    assert flatten_observation(layout, [7, 8], seat=1).tolist() == [0, 0, 0, 7, 8]
    assert (layout.action_size, layout.mask_size, layout.action_dtype) == (3, 2, np.float32)


def test_one_hot_overwrites_the_previous_one():
    layout = make_layout(MultiDiscrete([2, 3], start=[1, -1]))
    row = flatten_observation(layout, [1, 1])
    layout.write_observation(0, [2, -1], row)
    assert row.tolist() == [0, 1, 1, 0, 0]


def test_equal_dicts_may_order_their_keys_differently():
    parts = [("a", Discrete(2)), ("b", Discrete(3))]
    layout = Layout([Dict(parts), Dict(parts[::-1])], [Discrete(2)] * 2)
    observation = {"a": np.int64(1), "b": np.int64(0)}
    assert data_equivalence(
        layout.read_observation(1, flatten_observation(layout, observation, seat=1)), observation
    )


@pytest.mark.parametrize(
    ("shape", "is_image"), [((16, 16), True), ((3, 84, 84), True), ((84, 15, 3), False), ((999,), False)]
)
def test_image_has_two_axes_of_at_least_16(shape, is_image):
    layout = make_layout(Box(0, 255, shape, np.uint8))
    assert (layout.leaves[0].is_image, layout.observation_dtype) == (is_image, np.uint8)


def test_float64_action_stays_inside_its_bounds():
    space = Box(0, 0.1, (1,), np.float64)
    assert space.contains(make_layout(action_space=space).read_action(0, np.float32([0.1])))


@pytest.mark.parametrize(
    ("space", "observation", "cause"),
    [
        (Box(0, 1, (3,)), np.zeros(1), r"shape \(1,\), not \(3,\)"),
        (Box(0, 1, ()), None, "it is None"),
        (Box(0, 1, (1,)), ["1"], r"it is \['1'\]"),
        (Box(0, 255, (1,), np.uint8), [0.5], "integers 0 to 255"),
        (Box(0, 255, (1,), np.uint8), [np.nan], "integers 0 to 255"),
        (Box(0, 255, (1,), np.uint8), [256], "integers 0 to 255"),
        (Discrete(3), 3, "it is 3"),
        (Discrete(3), -1, "it is -1"),
        (Discrete(3), np.nan, "it is nan"),
        (Dict(a=Discrete(2)), {"b": 1}, r"observation\['a'\].*'a' is missing"),
    ],
)
def test_observation_outside_its_space_is_rejected(space, observation, cause):
    with pytest.raises(EnvError, match=cause):
        flatten_observation(make_layout(space), observation)


@pytest.mark.parametrize("action", [2, -1, 0.5, "left", None, [0, 1]])
def test_action_outside_its_space_is_rejected(action):
    with pytest.raises(EnvError, match=r"is not in Discrete\(2\)"):
        make_layout().write_action(0, action, np.zeros(1, np.int64))


@pytest.mark.parametrize(
    ("observation", "info", "expected"),
    [
        (0, None, [1, 1, 1, 1, 1]),
        (0, {"action_mask": [0, 1, 1, 0, 0]}, [0, 1, 1, 0, 0]),
        (0, {"action_mask": [0, 1, 0, 0, 0]}, [0, 1, 1, 0, 0]),  # an empty head gets its first choice
        (0, {"action_mask": (np.int8([1, 0]), np.int8([0, 1, 1]))}, [1, 0, 0, 1, 1]),
        ({"action_mask": np.float32([1, 0, 1, 0, 0])}, {"action_mask": [1] * 5}, [1, 0, 1, 0, 0]),
    ],
)
def test_mask_comes_from_the_observation_or_else_the_info(observation, info, expected):
    row = np.zeros(5, bool)
    make_layout(action_space=MultiDiscrete([2, 3])).write_mask(0, observation, info, row)
    assert row.tolist() == expected


@pytest.mark.parametrize(
    ("mask", "cause"),
    [([1, 1], "has 2 entries"), ([0] * 5, "allows nothing"), ([0, -np.inf, 0, 0, 1], "only 0 and 1")],
)
def test_invalid_mask_is_rejected(mask, cause):
    with pytest.raises(EnvError, match=cause):
        make_layout(action_space=MultiDiscrete([2, 3])).write_mask(
            0, 0, {"action_mask": mask}, np.zeros(5, bool)
        )


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: make_layout(Dict(a=spaces.Text(3))), "observation space Text.* is not supported"),
        (lambda: make_layout(Dict()), "is not supported"),
        (lambda: make_layout(action_space=Dict(a=spaces.Sequence(Discrete(2)))), "Sequence.*no fixed size"),
        (lambda: make_layout(action_space=spaces.Text(3)), "no fixed size"),
        (lambda: make_layout(action_space=Dict()), "has no values"),
        (lambda: make_layout(action_space=MultiBinary(10**10)), "more than 100,000"),
        (lambda: make_layout(Discrete(1_000_001)), "1,000,001 values"),
        (lambda: make_layout(action_space=Discrete(100_001)), "more than 100,000"),
        (lambda: Layout([Discrete(2)], [Discrete(2)]), "2 to 64 agents"),
    ],
)
def test_unsupported_spaces_are_rejected(build, cause):
    with pytest.raises(EnvError, match=cause):
        build()


HYBRID = Tuple([Discrete(2), Box(0, 1, (1,)), Discrete(3)])


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (HYBRID, [0, 1, 1, 0, 1], [0, 1, 1, 0, 1]),
        (HYBRID, ([0, 1], None, [1, 0, 1]), [0, 1, 1, 0, 1]),
        (HYBRID, [0] * 5, [1, 0, 1, 0, 0]),  # the Box still acts
        (Tuple([Discrete(1), Discrete(1)]), [1, 1], [1, 1]),
        (Dict(a=Discrete(2), b=Discrete(2)), {"b": [0, 1]}, [1, 1, 0, 1]),
        (Dict(a=Discrete(2), b=Discrete(2)), {"a": [0, 0], "b": [0, 0]}, None),
        (MultiBinary(3), np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
        (MultiBinary(2), np.array([False, True]), [1, 0, 1, 1]),
        (OneOf([Discrete(2), Discrete(2)]), ([0, 0], [0, 1]), [0, 1, 1, 0, 0, 1]),
        (Box(3, 5, (1,), np.int64), [0, 1, 1], [0, 1, 1]),
    ],
)
def test_mask_may_be_flat_or_nested_like_the_space(space, mask, expected):
    layout = make_layout(action_space=space)
    assert layout.read_mask(0, mask) == expected
    assert layout.is_waiting(0, 0, {"action_mask": mask}) == (expected is None)


@pytest.mark.parametrize(
    ("space", "mask", "cause"),
    [
        (Dict(a=Discrete(2)), {"b": [1, 1]}, "is not nested like the space"),
        (Dict(a=Discrete(2)), {"a": [1, 1, 1]}, "has 3 entries"),
        (Discrete(2), {"a": [1, 1]}, "its space is not a Dict"),
        (MultiBinary(2), [0, 3], "only 0, 1 and 2"),
    ],
)
def test_mismatched_nested_mask_is_rejected(space, mask, cause):
    with pytest.raises(EnvError, match=f"seat 0's action mask .*{cause}"):
        make_layout(action_space=space).read_mask(0, mask)


@pytest.mark.parametrize("action", [(0, [0.5]), (2, [0.5], 0), (0, [1.5], 0), (0, [np.nan], 0), 3, {"a": 0}])
def test_action_outside_a_nested_space_is_rejected(action):
    with pytest.raises(EnvError, match="is not in Tuple"):
        make_layout(action_space=HYBRID).write_action(0, action, np.zeros(3, np.float32))


def test_mask_indices_skip_continuous_columns_and_other_seats():
    layout = Layout([Discrete(2)] * 2, [Discrete(4), HYBRID])
    assert layout.seat_actions[1].get_mask_indices(np.float32([0, 1, 0.5, 2])).tolist() == [5, 8]
