from itertools import combinations, permutations

import numpy as np
import pytest
from env_traces import load_traces, step_seats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from lipo_envs import InputError, make, make_batched
from lipo_envs.games.foraging import COLUMN, LEVEL, LOAD, NO_ACTION, ROW

TRACES = load_traces("foraging-traces")
OPTION_NAMES = {
    "size": "grid_size",
    "foods": "food_count",
    "sight": "sight_radius",
    "coop": "force_cooperation",
}
START = {"players": [[0, 1, 1], [1, 0, 2]], "food": [[1, 1, 3], [1, 5, 3], [4, 3, 3]]}


def reset_batch(env_count, **options):
    batch = make_batched("foraging", env_count, **options)
    batch.reset(np.arange(env_count), np.arange(env_count))
    return batch


@pytest.mark.parametrize("config_name", TRACES["configs"])
def test_replays_recorded_episodes(config_name):
    env = make(
        "foraging", **{OPTION_NAMES[key]: value for key, value in TRACES["configs"][config_name].items()}
    )
    episodes = [episode for episode in TRACES["episodes"] if episode["config"] == config_name]
    assert episodes
    for episode in episodes:
        observations, _ = env.reset(options={"start": episode["states"][0]})
        history = [observations]
        for actions, seat_rewards in zip(episode["actions"], episode["rewards"], strict=True):
            observations, rewards, terminated, truncated, infos = step_seats(env, actions)
            history.append(observations)
            assert abs(rewards["player_0"] - sum(seat_rewards) / 2) < 1e-5
        assert np.array([list(step.values()) for step in history]).tolist() == episode["observations"]
        is_cleared = not episode["states"][-1]["food"]
        assert (terminated["player_0"], truncated["player_0"]) == (is_cleared, not is_cleared)
        assert (infos["player_0"]["outcome"] is not None) == is_cleared


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_outcome_is_the_order_of_collection(order):
    env = make("foraging", horizon=3)
    # The start lists the food in reverse, and the outcome still numbers it in row-major order.
    env.reset(options={"start": {**START, "food": START["food"][::-1]}})
    for item in order:
        row, column, _ = START["food"][item]
        env.batch.players[0, :, :LEVEL] = [(row - 1, column), (row, column - 1)]
        _, rewards, terminated, truncated, infos = step_seats(env, (LOAD, LOAD))
        assert rewards["player_0"] == pytest.approx(0.5 / 3)
    assert terminated["player_0"] and not truncated["player_0"]
    assert infos["player_0"]["outcome"] == "-".join(map(str, order))


def test_simultaneous_and_missing_items_are_ordered_by_index():
    env = make("foraging", force_cooperation=False)
    env.reset(options={"start": {"players": [[4, 2, 2], [1, 0, 1]], "food": [[1, 1, 1], [4, 3, 2]]}})
    _, rewards, _, _, infos = step_seats(env, (LOAD, LOAD))
    assert rewards["player_0"] == pytest.approx(0.5) and infos["player_0"]["outcome"] == "0-1-2"


def test_one_player_cannot_load_cooperative_food():
    env = make("foraging", horizon=1)
    env.reset(options={"start": START})
    _, rewards, _, truncated, infos = step_seats(env, (NO_ACTION, LOAD))
    assert rewards["player_0"] == 0 and truncated["player_0"] and infos["player_0"]["outcome"] is None


def test_outcomes_are_listed_for_up_to_six_items():
    assert len(make("foraging", food_count=6).possible_outcomes) == 720
    assert make("foraging", food_count=7).possible_outcomes is None


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(4, 12), st.integers(1, 8), st.booleans())
def test_starts_obey_the_placement_rules(grid_size, food_count, force_cooperation):
    batch = reset_batch(20, grid_size=grid_size, food_count=food_count, force_cooperation=force_cooperation)
    for players, all_food in zip(batch.players.tolist(), batch.food.tolist(), strict=True):
        food = [item for item in all_food if item[LEVEL]]
        team_level = players[0][LEVEL] + players[1][LEVEL]
        assert food and food == sorted(food) == all_food[: len(food)]
        assert len({(row, column) for row, column, _ in players + food}) == 2 + len(food)
        for row, column, level in food:
            assert 0 < row < grid_size - 1 and 0 < column < grid_size - 1
            assert level == team_level if force_cooperation else 1 <= level <= team_level
        for first, second in combinations(food, 2):
            assert abs(first[ROW] - second[ROW]) + abs(first[COLUMN] - second[COLUMN]) > 2


def test_player_cells_and_levels_are_uniform():
    players = reset_batch(20_000, grid_size=4, food_count=1).players
    cells = players[..., ROW] * 4 + players[..., COLUMN]
    levels = players[..., LEVEL] - 1
    counts = np.zeros((16, 16, 2, 2))
    np.add.at(counts, (*cells.T, *levels.T), 1)
    assert chisquare(counts[~np.eye(16, dtype=bool)].ravel()).pvalue > 0.001


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid_size": 3}, "grid_size is 3"),
        ({"grid_size": 10**9}, "less than or equal to 64"),
        ({"food_count": 0}, "food_count is 0"),
        ({"sight_radius": -1}, "sight_radius is -1"),
        ({"force_cooperation": "maybe"}, "force_cooperation is 'maybe'"),
        ({"size": 8}, "Did you mean 'grid_size'"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        make("foraging", **options)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ([1], "must be a mapping with the keys players, food"),
        ({"players": START["players"]}, "start food is missing"),
        ({**START, "food": []}, "at least 1 item"),
        ({**START, "food": [[1, 1, 3], [2, 2, 3]]}, "at least 3 moves apart"),
        ({**START, "food": [*START["food"], [5, 5, 3]]}, "4 items, and food_count is 3"),
        ({**START, "food": [[1, 7, 3]]}, "outside the grid"),
        ({**START, "food": [[0, 1, 3]]}, r"the cell \(0, 1\) twice"),
        ({**START, "food": [[1, 1, 0]]}, r"food\[0\]\[2\] is 0"),
        ({**START, "players": [[0, 0, 1]]}, "at least 2 items"),
    ],
)
def test_invalid_start_is_rejected(start, message):
    with pytest.raises(InputError, match=message):
        make("foraging").reset(options={"start": start})
