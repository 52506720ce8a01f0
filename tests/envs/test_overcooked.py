from collections import defaultdict

import numpy as np
import pytest
from env_traces import load_traces, step_seats
from numpy.testing import assert_allclose
from scipy.stats import chisquare

from lipo_envs import InputError, make, make_batched
from lipo_envs.games import overcooked

TRACES = load_traces("overcooked-traces")
# Cook 0 is beside the board, and cook 1 beside the plate.
START = {
    "cooks": [[1, 3], [4, 3]],
    "plate": [3, 3],
    "lettuce": [0, 2],
    "tomato": [3, 2],
    "onion": [0, 4],
    "carrot": [6, 1],
}
# In a plan, each letter is an action: wait, left, right, down, up, or x to interact.
ACTION_LETTERS = ".lrdux"
CHOP_LETTUCE = "ulxdlxxx"  # ends at the board, with the chopped lettuce in hand
CHOP_TOMATO = "urrxdlxxx"  # likewise


def run_plans(first_plan, second_plan=""):
    """Return the rewards from START, excluding the step cost, and the last observations and infos."""
    env = make("overcooked")
    env.reset(options={"start": START})
    rewards = []
    length = max(len(first_plan), len(second_plan))
    for letters in zip(first_plan.ljust(length, "."), second_plan.ljust(length, "."), strict=True):
        observations, reward, *_, infos = step_seats(env, map(ACTION_LETTERS.index, letters))
        rewards.append(round(reward["player_0"] + 0.05, 9))
    return rewards, observations, infos


def get_held_items(observation):
    names = ("tomato", "lettuce", "onion", "plate", "carrot")
    return {name for name, flag in zip(names, observation[34:39], strict=True) if flag}


@pytest.mark.parametrize("trace", TRACES)
def test_replays_recorded_episodes(trace):
    env = make("overcooked")
    first, _ = env.reset(options={"start": trace["start"]})
    steps = [step_seats(env, joint_action) for joint_action in trace["actions"]]
    observations, rewards, terminated, truncated, infos = zip(*steps, strict=True)
    assert_allclose(
        [list(step.values()) for step in (first, *observations)], trace["observations"], atol=1e-5
    )
    assert_allclose([step["player_0"] for step in rewards], trace["rewards"], atol=1e-5)
    assert infos[-1]["player_0"] == {"outcome": trace["outcome"]}
    delivered = trace["outcome"] is not None
    assert (terminated[-1]["player_0"], truncated[-1]["player_0"]) == (delivered, not delivered)


def test_one_dish_matches_hand_computed_rewards():
    rewards, _, infos = run_plans(CHOP_LETTUCE + "rx", "." * 10 + "xrx")
    # Cook 0 is rewarded for two pickups, chopping and plating, and cook 1 for a pickup and the delivery.
    assert rewards == [0, 0, 0.5, 0, 0, 0, 1, 0.5, 0, 1, 0.5, 0, 10]
    assert infos["player_1"] == {"outcome": "lettuce"}


def test_seat_0_acts_first():
    rewards, observations, _ = run_plans(CHOP_LETTUCE + "rx", "." * 9 + "x")
    assert rewards[-1] == 1 + 0.5
    assert get_held_items(observations["player_1"]) == {"plate", "lettuce"}


def test_holding_an_item_rewards_each_cook_once():
    rewards, _, _ = run_plans("rxxxx", ".....xxx")
    assert rewards == [0, 0.5, 0, 0, 0, 0.5, 0, 0]


@pytest.mark.parametrize(
    ("plan", "hand"),
    [
        pytest.param("rxlx", {"plate"}, id="the board rejects the plate"),
        pytest.param("ulxdrx", {"lettuce"}, id="the plate rejects whole food"),
        pytest.param("ulxdx", {"lettuce"}, id="nothing goes on the floor"),
        pytest.param(CHOP_LETTUCE + "rxl" + "dlxulxxxrx", {"onion"}, id="lettuce and onion is no recipe"),
        pytest.param(
            CHOP_LETTUCE + "rxl" + CHOP_TOMATO + "rxx", {"plate", "lettuce", "tomato"}, id="a salad"
        ),
        pytest.param(CHOP_LETTUCE[:-1] + "rxlx", {"plate", "lettuce"}, id="a held plate takes chopped food"),
    ],
)
def test_interaction_rules(plan, hand):
    assert get_held_items(run_plans(plan)[1]["player_0"]) == hand


def test_empty_plate_is_not_a_delivery():
    rewards, _, infos = run_plans("", "xrx")
    assert rewards == [0.5, 0, 0] and infos["player_0"] == {}


def test_a_delivery_at_the_last_step_is_not_a_truncation():
    env = make("overcooked")
    env.reset(options={"start": START})
    for letters in zip((CHOP_LETTUCE + "rx...").rjust(200, "."), "xrx".rjust(200, "."), strict=True):
        _, _, terminated, truncated, _ = step_seats(env, map(ACTION_LETTERS.index, letters))
    assert terminated["player_0"] and not truncated["player_0"]


def test_starts_are_uniform_and_placed_in_order():
    env_count = 100_000
    batch = make_batched("overcooked", env_count)
    batch.reset(np.arange(env_count), np.arange(env_count))

    def find_cells(*columns):
        return [7 * y + x for x in columns for y in range(1, 6) if (x, y) not in [(0, 3), (6, 3)]]

    cooks = {(a, b): 1 / 100 for a in find_cells(1, 2) for b in find_cells(4, 5)}
    items = {(): 1.0}
    for columns in [(3,), (0, 3), (3, 6), (0, 3), (3, 6)]:
        placed = items
        items = defaultdict(float)
        for occupied_cells, probability in placed.items():
            empty = set(find_cells(*columns)) - set(occupied_cells)
            for cell in empty:
                items[*occupied_cells, cell] += probability / len(empty)
    for probabilities, first, size in [(cooks, overcooked.COOK_CELLS, 2), (items, overcooked.ITEM_CELLS, 5)]:
        counts = defaultdict(int)
        for start in batch.state[:, first : first + size].tolist():
            counts[tuple(start)] += 1
        assert set(counts) <= set(probabilities)
        assert (
            chisquare(
                [counts[key] for key in probabilities], env_count * np.array([*probabilities.values()])
            ).pvalue
            > 0.001
        )
    assert (batch.observations[:, :, 18] == 1).all()  # facing left


def test_random_play_keeps_the_kitchen_consistent():
    env_count = 1000
    batch = make_batched("overcooked", env_count)
    batch.reset(np.arange(env_count), np.arange(env_count))
    is_active = np.ones(env_count, bool)
    has_plated_food = False
    for joint_action in np.random.default_rng(0).choice([1, 2, 3, 4, 5, 5], size=(200, env_count, 2, 1)):
        batch.step(joint_action)
        state = batch.state[is_active]
        cooks = state[:, overcooked.COOK_CELLS : overcooked.COOK_CELLS + 2]
        items = state[:, overcooked.ITEM_CELLS : overcooked.ITEM_CELLS + 5]
        assert np.isin(cooks[:, 0] % 7, (1, 2)).all() and np.isin(cooks[:, 1] % 7, (4, 5)).all()
        held = (items[:, :, None] == cooks[:, None]).any(axis=2)
        assert (held == (overcooked.TILES[items] == overcooked.FLOOR)).all()
        plate, foods = items[:, :1], items[:, 1:]
        assert (plate != overcooked.BOARD_CELL).all()
        chopped = state[:, [overcooked.CHOPPED]] >> np.arange(1, 5) & 1
        assert chopped[foods == plate].all()
        shared = (foods[:, :, None] == foods[:, None]).sum(axis=2) > 1
        assert (foods == plate)[shared].all()
        has_plated_food |= (foods == plate).any()
        is_active &= ~batch.terminated
    assert has_plated_food and batch.truncated[is_active].all()


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ([1, 3], "start must be a dict"),
        ({"cooks": START["cooks"]}, "lacks plate, lettuce"),
        ({**START, "tomatoe": [3, 1]}, "Did you mean 'tomato'"),
        ({**START, "cooks": [[1, 3]]}, "cooks must be"),
        ({**START, "cooks": [[4, 3], [1, 3]]}, "cook 0 must be .* on the left"),
        ({**START, "plate": [0, 3]}, "plate must be"),
        ({**START, "onion": START["plate"]}, "onion must be .* an empty"),
        *(
            ({**START, "carrot": point}, "carrot must be")
            for point in ([2, 2], [0, 0], [7, 1], [-1, 2], [6, 1.5], [6], "61", None, [[6], [1]])
        ),
    ],
)
def test_invalid_start_is_rejected(start, message):
    env = make("overcooked")
    with pytest.raises(InputError, match=message):
        env.reset(options={"start": start})
    assert not env.agents
