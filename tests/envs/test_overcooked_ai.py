import zlib

import numpy as np
import pytest
from env_traces import load_traces, step_seats
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from lipo_envs import InputError, make, make_batched
from lipo_envs.games.overcooked_ai_layouts import LAYOUTS
from lipo_envs.games.overcooked_ai_rules import EAST, INTERACT, NORTH, STAY, WEST

TRACES = load_traces("overcooked-ai-traces")
CRAMPED_GRID = "XXPXX\nO  2O\nX1  X\nXDXSX"
IDLE_COOK = [3, 2, NORTH, None]


def compute_checksum(observations):
    return zlib.crc32(np.stack(list(observations.values())).astype("<i2").tobytes())


def make_order(*ingredients):
    return {"ingredients": list(ingredients)}


def start_env(cooks, items=(), **options):
    env = make("overcooked-ai", **options)
    env.reset(options={"start": {"cooks": cooks, "items": list(items)}})
    return env


@pytest.mark.parametrize(("encoding", "shaping_weight"), [("lossless", 0), ("features", 1)])
@pytest.mark.parametrize("episode", TRACES["episodes"], ids=lambda episode: episode["kitchen"])
def test_replays_recorded_episodes(episode, encoding, shaping_weight):
    name = episode["kitchen"]
    env = make(
        "overcooked-ai",
        layout=TRACES["kitchens"][name] if name == "custom" else name,
        dynamics=episode["dynamics"],
        rules=episode["rules"],
        observation_encoding=encoding,
        shaping_weight=shaping_weight,
    )
    checksums = episode[f"{encoding}_crc"]
    # The second pass stops before the urgency channel, which depends on the step count.
    for first_step, last_step in [(0, 400), (200, 360)]:
        observations, _ = env.reset(options={"start": episode["states"][first_step]})
        assert_array_equal(list(observations.values()), episode["samples"][str(first_step)][encoding])
        for step in range(first_step, last_step):
            observations, rewards, terminated, truncated, _ = step_seats(env, episode["actions"][step])
            assert compute_checksum(observations) == checksums[step + 1]
            assert env.batch.shaped_rewards[0].tolist() == episode["shaped"][step]
            expected = sum(episode["sparse"][step]) + shaping_weight * sum(episode["shaped"][step])
            assert rewards["player_0"] == expected
            assert not terminated["player_0"] and truncated["player_0"] == (step == 399)
            if step % 10 == 0:
                assert env.batch.get_kitchen_state(0) == episode["states"][step + 1]
                assert env.observation_space("player_0").contains(observations["player_0"])


def test_replays_all_human_games_to_their_scores():
    games = load_traces("overcooked-ai-human-games")["games"]
    assert len(games) == 76
    for game in games:
        batch = make_batched("overcooked-ai", 1, layout=game["layout"], horizon=len(game["actions"]))
        batch.set_start(0, game["start"])
        score = 0
        for actions in np.array(game["actions"])[:, None, :, None]:
            batch.step(actions)
            score += batch.rewards[0]
        assert score == game["score"] and batch.truncated[0]


@pytest.mark.parametrize("name", LAYOUTS)
def test_named_layout_equals_the_recorded_mapping(name):
    named = make_batched("overcooked-ai", 1, layout=name)
    recorded = make_batched("overcooked-ai", 1, layout=TRACES["kitchens"][name], rules=named.options.rules)
    for table in ("tiles", "start_cells", "cook_times", "delivery_rewards", "shaping_options"):
        assert_array_equal(getattr(named, table), getattr(recorded, table))


@pytest.mark.parametrize(
    ("layout", "dynamics", "rules"),
    [
        ("cramped_room", "2019", "overcooked-ai"),
        ("counter_circuit", "current", "overcooked-ai"),
        ("random1_m", "current", "zsc-eval"),
        ({"grid": CRAMPED_GRID}, "current", "overcooked-ai"),
    ],
)
def test_defaults_follow_the_layout(layout, dynamics, rules):
    options = make_batched("overcooked-ai", 1, layout=layout).options
    assert (options.dynamics, options.rules) == (dynamics, rules)


def test_default_start_faces_north_with_empty_hands():
    env = make("overcooked-ai")
    observations, _ = env.reset()
    assert observations["player_0"].shape == (5, 4, 26)
    assert env.batch.get_kitchen_state(0) == {
        "cooks": [[1, 2, NORTH, None], [3, 1, NORTH, None]],
        "items": [],
    }


@pytest.mark.parametrize(
    ("rules", "soup", "expected"),
    [
        ("zsc-eval", "soup:o", 3),  # ot is an order
        ("zsc-eval", "soup:tt", 0),  # ott is an order, and ttt is not
        ("overcooked-ai", "soup:tt", 3),
    ],
)
def test_placement_that_spoils_a_viable_pot_earns_nothing_in_zsc_eval(rules, soup, expected):
    cooks = [[3, 1, NORTH, "tomato"], [1, 3, NORTH, None]]
    env = start_env(cooks, [[3, 0, soup, -1]], layout="random1_m", rules=rules)
    _, rewards, *_ = step_seats(env, (INTERACT, STAY))
    assert env.batch.shaped_rewards.tolist() == [[expected, 0]] and rewards["player_0"] == 0


def test_placement_in_a_non_viable_pot_is_rewarded_in_zsc_eval():
    layout = {"grid": CRAMPED_GRID, "start_all_orders": [make_order("onion", "onion")]}
    env = start_env(
        [[2, 1, NORTH, "onion"], IDLE_COOK], [[2, 0, "soup:t", -1]], layout=layout, rules="zsc-eval"
    )
    step_seats(env, (INTERACT, STAY))
    assert env.batch.shaped_rewards.tolist() == [[3, 0]]


def test_soup_can_be_collected_20_steps_after_it_starts():
    env = start_env([[2, 1, NORTH, "dish"], IDLE_COOK], [[2, 0, "soup:ooo", -1]], shaping_weight=0.5)
    rewards = [step_seats(env, (INTERACT, STAY))[1]["player_1"] for _ in range(21)]
    assert rewards == [0] * 20 + [2.5]


def test_cooks_neither_swap_nor_share_a_cell():
    for second_x in (2, 3):
        env = start_env([[1, 1, NORTH, None], [second_x, 1, NORTH, None]])
        step_seats(env, (EAST, WEST))
        assert env.batch.get_kitchen_state(0)["cooks"] == [[1, 1, EAST, None], [second_x, 1, WEST, None]]


def test_features_info_holds_the_lossless_observation():
    start = TRACES["episodes"][0]["states"][100]
    _, infos = make("overcooked-ai", observation_encoding="features").reset(options={"start": start})
    for seat, info in enumerate(infos.values()):
        assert_array_equal(info["lossless"], TRACES["episodes"][0]["samples"]["100"]["lossless"][seat])


@pytest.mark.parametrize(
    "options",
    [
        {"layout": "Cramped_Room", "dynamics": 2019, "observation_encoding": "LOSSLESS", "horizon": None},
        {"layout": {"grid": "\ufeff" + CRAMPED_GRID.lower().replace("\n", "\r\n") + "\r\n"}},
        {"layout": {"grid": CRAMPED_GRID.replace("\n", "\n        "), "cook_time": None}},
    ],
)
def test_letter_case_line_endings_and_indentation_do_not_matter(options):
    observations, _ = make("overcooked-ai", **options).reset()
    assert_array_equal(observations["player_0"], make("overcooked-ai").reset()[0]["player_0"])


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.sampled_from(list(LAYOUTS)), st.sampled_from(["lossless", "features"]), st.integers(0, 2**31))
def test_any_reached_state_round_trips_through_set_start(layout, encoding, seed):
    played, restored = (
        make_batched("overcooked-ai", 1, layout=layout, observation_encoding=encoding) for _ in range(2)
    )
    for actions in np.random.default_rng(seed).choice([0, 1, 2, 3, 5, 5], size=(300, 1, 2, 1)):
        played.step(actions)
    restored.set_start(0, played.get_kitchen_state(0))
    for name in ("observations", "cooks", "items", "ticks"):
        assert_array_equal(getattr(restored, name), getattr(played, name))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "cramped"}, "Did you mean 'cramped_room'"),
        ({"layout": "random1"}, "is named 'coordination_ring'"),
        ({"layout": ["XX"]}, "a name or a mapping"),
        ({"dynamics": "2020"}, "dynamics is '2020'.*'2019' or 'current'"),
        ({"observation_encoding": "flat"}, "'lossless' or 'features'"),
        ({"horizon": 0}, "horizon is 0"),
        ({"shaping_weight": float("nan")}, "shaping_weight.*finite"),
        ({"layout": "random0_m", "dynamics": "2019"}, "only soups of 3 ingredients"),
        ({"layout": {}}, "layout grid is missing"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(InputError, match=f"^environment 'overcooked-ai': .*{message}"):
        make("overcooked-ai", **options)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"grid": ""}, "start cell 1 exactly once"),
        ({"grid": CRAMPED_GRID.replace("O  2", "O 22")}, "start cell 2 exactly once"),
        ({"grid": CRAMPED_GRID.replace("P", "Q")}, "symbol 'Q'"),
        ({"grid": CRAMPED_GRID.replace("P", "X")}, "at least one P"),
        ({"grid": CRAMPED_GRID.replace("XDX", "XD ")}, "border must contain no floor"),
        ({"grid": CRAMPED_GRID.replace("X1", "1X")}, "border must contain no floor"),
        ({"grid": CRAMPED_GRID + "X"}, "equal lengths"),
        ({"grid": "X" * 33}, "at most 32 rows"),
        (
            {"grid": "\n".join(["PDSO" * 5, "X12" + " " * 16 + "X", *["X" + " " * 18 + "X"] * 15, "X" * 20])},
            "256",
        ),
        ({"cook_tim": 5}, "Did you mean 'cook_time'"),
        ({"cook_time": 0}, "cook_time is 0"),
        ({"onion_value": 5}, "must be given together"),
        ({"recipe_times": [5]}, "recipe_times has 1 entries, and start_all_orders has 0"),
        ({"start_all_orders": [make_order("leek")]}, r"start_all_orders\[0\].ingredients\[0\] is 'leek'"),
        ({"start_all_orders": [make_order(*["onion"] * 4)]}, "at most 3"),
        ({"start_all_orders": [make_order("onion")] * 2}, "a recipe twice"),
        ({"start_all_orders": [make_order("onion")], "start_bonus_orders": [make_order("tomato")]}, "lacks"),
    ],
)
def test_invalid_layout_is_rejected(keys, message):
    with pytest.raises(InputError, match=message):
        make("overcooked-ai", layout={"grid": CRAMPED_GRID, **keys})


@pytest.mark.parametrize(
    ("first_cook", "items", "message"),
    [
        ([0, 0, NORTH, None], [], r"cooks\[0\] is at \(0, 0\), which is not floor"),
        ([0, 5, NORTH, None], [], "not floor"),  # its flat index is the floor cell (1, 1)
        ([1, 1, 4, None], [], r"cooks\[0\]\[2\] is 4"),
        ([1, 1, NORTH, "soup:oooo"], [], "unknown item 'soup:oooo'"),
        (IDLE_COOK, [], "same cell"),
        ([1, 1, NORTH, None], [[0, 1, "onion"]], "not a counter or a pot"),
        ([1, 1, NORTH, None], [[0, 0, "onion"], [0, 0, "dish"]], "already holds an item"),
        ([1, 1, NORTH, None], [[2, 0, "onion"]], "only a soup"),
        ([1, 1, NORTH, None], [[2, 0, "soup:o"]], "tick from -1 to 20"),
        ([1, 1, NORTH, None], [[2, 0, "soup:o", 21]], "tick from -1 to 20"),
        ([1, 1, NORTH, None], [[2, 0]], r"items\[0\]"),
    ],
)
def test_invalid_start_is_rejected(first_cook, items, message):
    with pytest.raises(InputError, match=message):
        start_env([first_cook, IDLE_COOK], items)
