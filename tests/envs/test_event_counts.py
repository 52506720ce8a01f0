import numpy as np
import pytest

from lipo_envs.games import foraging
from lipo_envs.games.overcooked_ai_rules import EAST, INTERACT, NORTH, SOUTH, STAY, WEST
from lipo_envs.source import EnvSource

LOAD = foraging.LOAD


def step_from_start(name, options, start, actions):
    """Return each seat's events in one step."""
    env = EnvSource(name, options).make(1)
    env.counts_events = True
    env.reset(np.arange(1), np.zeros(1, np.int64))
    env.set_start(0, start)
    env.step(np.array(actions).reshape(1, 2, 1))
    return [{env.event_names[index] for index in np.flatnonzero(counts)} for counts in env.event_counts[0]]


# The grid of cramped_room is XXPXX / O   O / X   X / XDXSX.
@pytest.mark.parametrize(
    ("cook", "items", "expected"),
    [
        ([1, 1, WEST, None], [], {"onion_from_dispenser"}),
        ([1, 1, WEST, "dish"], [], set()),
        ([1, 2, SOUTH, None], [], {"dish_from_dispenser"}),
        ([1, 2, SOUTH, None], [[2, 0, "soup:o", -1]], {"dish_from_dispenser", "useful_dish"}),
        ([1, 1, NORTH, "onion"], [], {"onion_to_counter"}),
        ([1, 1, NORTH, None], [[1, 0, "soup:ooo"]], {"soup_from_counter"}),
        ([2, 1, NORTH, "onion"], [], {"placement"}),
        ([2, 1, NORTH, "onion"], [[2, 0, "soup:ooo", 3]], set()),
        ([2, 1, NORTH, "dish"], [[2, 0, "soup:ooo", 20]], {"soup_from_pot"}),
        ([3, 2, SOUTH, "soup:ooo"], [], {"delivery"}),
    ],
)
def test_kitchen_interactions(cook, items, expected):
    start = {"cooks": [[3, 1, EAST, None], cook], "items": items}
    assert step_from_start("overcooked-ai", {}, start, [STAY, INTERACT]) == [{"stay"}, expected]


# The grid of random1_m is XXXPX / X   P / D X X / O   X / XTSXX.
@pytest.mark.parametrize(
    ("cook", "expected"),
    [
        ([3, 1, NORTH, "tomato"], {"placement", "tomato_placement"}),
        ([2, 3, SOUTH, "soup:tt"], {"delivery", "two_ingredient_delivery"}),
        ([2, 3, SOUTH, "soup:oot"], {"delivery", "three_ingredient_delivery"}),
    ],
)
def test_kitchens_with_tomatoes_have_finer_events(cook, expected):
    start = {"cooks": [cook, [1, 1, NORTH, None]]}
    events = step_from_start("overcooked-ai", {"layout": "random1_m"}, start, [INTERACT, SOUTH])
    assert events == [expected, {"move"}]


@pytest.mark.parametrize(
    ("food", "actions", "expected"),
    [
        (
            [[2, 2, 2], [5, 1, 2]],
            [LOAD, LOAD],
            [
                {"collect", "collect_northmost", "collect_eastmost", "collect_from_north"},
                {"collect", "collect_northmost", "collect_eastmost", "collect_from_east"},
            ],
        ),
        ([[2, 2, 2]], [LOAD, LOAD], [{"collect", "collect_from_north"}, {"collect", "collect_from_east"}]),
        ([[2, 2, 2]], [LOAD, foraging.NO_ACTION], [{"failed_load"}, {"stay"}]),
        ([[2, 2, 1]], [LOAD, foraging.SOUTH], [{"collect", "collect_from_north"}, set()]),
    ],
)
def test_foraging_events(food, actions, expected):
    start = {"players": [[1, 2, 1], [2, 3, 1]], "food": food}
    assert step_from_start("foraging", {}, start, actions) == expected


@pytest.mark.parametrize("name", ["overcooked-ai", "foraging"])
def test_counting_events_changes_no_trajectory(name):
    ordinary_env, counting_env = envs = [EnvSource(name).make(16) for _ in range(2)]
    counting_env.counts_events = True
    for env in envs:
        env.reset(np.arange(16), np.arange(16))
    for actions in np.random.default_rng(0).integers(6, size=(40, 16, 2, 1)):
        for env in envs:
            env.step(actions)
        np.testing.assert_array_equal(counting_env.observations, ordinary_env.observations)
        np.testing.assert_array_equal(counting_env.rewards, ordinary_env.rewards)
    assert counting_env.event_counts.any()
    assert not ordinary_env.event_counts.any()
