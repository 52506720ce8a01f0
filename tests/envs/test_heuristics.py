import numpy as np
import pytest
from env_traces import step_seats

from lipo_envs import InputError, heuristics, make
from lipo_envs.games.overcooked_ai_layouts import CLASSIC_LAYOUTS
from lipo_envs.games.overcooked_ai_rules import EAST, INTERACT, NORTH, STAY, WEST
from lipo_envs.heuristics import (
    EntitledForager,
    GreedyForager,
    IndependentCook,
    OnionCook,
    PlateCook,
    RowMajorForager,
)

# Player 0's distances to the food, in row-major order, are 6, 5 and 3.
FORAGING_START = {"players": [[6, 5, 2], [6, 4, 2]], "food": [[1, 4, 3], [4, 2, 4], [4, 6, 2]]}


class IdleCook(OnionCook):
    def act(self, observation, reward, info):
        return STAY


def run_episode(env, policy_classes, seed=0, start=None):
    """Return the episode's return, its outcome and each seat's total shaped reward."""
    policies = [
        policy_class(seat=seat, seed=2 * seed + seat) for seat, policy_class in enumerate(policy_classes)
    ]
    observations, infos = env.reset(seed=seed, options={"start": start})
    episode_return = 0
    shaped_returns = np.zeros(2)
    while env.agents:
        actions = [
            policy.act(observations[agent], 0.0, infos[agent])
            for agent, policy in zip(env.agents, policies, strict=True)
        ]
        observations, rewards, _, _, infos = step_seats(env, actions)
        episode_return += rewards["player_0"]
        if env.batch.shaped_rewards is not None:
            shaped_returns += env.batch.shaped_rewards[0]
    return episode_return, infos["player_0"].get("outcome"), shaped_returns.tolist()


@pytest.mark.parametrize("dynamics", ["2019", "current"])
@pytest.mark.parametrize("layout", CLASSIC_LAYOUTS)
def test_independent_cooks_serve_at_least_six_soups(layout, dynamics):
    env = make("overcooked-ai", layout=layout, dynamics=dynamics)
    assert run_episode(env, [IndependentCook] * 2)[0] >= 120


@pytest.mark.parametrize("layout", sorted(set(CLASSIC_LAYOUTS) - {"forced_coordination"}))
def test_onion_cook_and_plate_cook_complement_each_other(layout):
    assert run_episode(make("overcooked-ai", layout=layout), [OnionCook, PlateCook])[0] >= 100


@pytest.mark.parametrize(("policy_class", "expected_shaped_return"), [(OnionCook, 3 * 3), (PlateCook, 0)])
def test_specialised_cook_cannot_serve_alone(policy_class, expected_shaped_return):
    result = run_episode(make("overcooked-ai", horizon=100), [policy_class, IdleCook])
    assert result == (0, None, [expected_shaped_return, 0])


def test_cooks_act_the_same_with_both_encodings():
    lossless_result, features_result = (
        run_episode(make("overcooked-ai", observation_encoding=encoding, horizon=100), [IndependentCook] * 2)
        for encoding in ("lossless", "features")
    )
    assert lossless_result == features_result and lossless_result[0] > 0


@pytest.mark.parametrize(
    ("policy_class", "drop_probability"),
    [(OnionCook, 0), (heuristics.OnionCook90, 0.9), (heuristics.IndependentCook40, 0.4)],
)
def test_held_onion_goes_to_a_counter_with_the_drop_probability(policy_class, drop_probability):
    # The cook faces a free counter, and the pot is to its east.
    start = {"cooks": [[1, 1, NORTH, "onion"], [3, 2, NORTH, None]]}
    observations, _ = make("overcooked-ai").reset(options={"start": start})
    actions = [policy_class(0, seed).act(observations["player_0"]) for seed in range(400)]
    assert set(actions) <= {EAST, INTERACT}
    assert actions.count(INTERACT) / 400 == pytest.approx(drop_probability, abs=0.07)


def test_cook_takes_an_onion_from_a_counter_if_that_is_nearest():
    start = {"cooks": [[1, 2, NORTH, None], [3, 2, NORTH, None]], "items": [[0, 2, "onion"]]}
    env = make("overcooked-ai")
    assert OnionCook(0).act(env.reset(options={"start": start})[0]["player_0"]) == WEST
    assert OnionCook(0).act(env.reset()[0]["player_0"]) == NORTH


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("RowMajorForager", "0-1-2"),
        ("ReverseRowMajorForager", "2-1-0"),
        ("ColumnMajorForager", "1-0-2"),
        ("ReverseColumnMajorForager", "2-0-1"),
        ("NearestFirstForager", "2-1-0"),
        ("FarthestFirstForager", "0-1-2"),
        ("LowestLevelForager", "2-0-1"),
        ("HighestLevelForager", "1-0-2"),
    ],
)
def test_forager_leads_a_greedy_partner_in_its_order(name, expected):
    result = run_episode(
        make("foraging", grid_size=8), [getattr(heuristics, name), GreedyForager], start=FORAGING_START
    )
    assert result[:2] == (pytest.approx(0.5), expected)


def test_foragers_succeed_only_if_their_orders_match():
    env = make("foraging")
    for seed in range(20):
        assert run_episode(env, [RowMajorForager] * 2, seed)[0] == pytest.approx(0.5)
        assert run_episode(env, [RowMajorForager, heuristics.ReverseRowMajorForager], seed)[0] == 0


def test_entitled_forager_moves_only_for_a_partner_on_its_axis():
    env = make("foraging")

    def choose_action(partner_cell, seed):
        start = {"players": [[4, 4, 1], [*partner_cell, 1]], "food": [[3, 3, 2]]}
        return EntitledForager(0, seed).act(env.reset(options={"start": start})[0]["player_0"])

    # With the partner north of the food it goes west, to the south side. With it west, it goes north.
    actions = {tuple(choose_action(cell, seed) for cell in [(2, 3), (3, 2), (0, 0)]) for seed in range(10)}
    assert actions == {(3, 0, 0), (0, 1, 0)}


@pytest.mark.parametrize("policy_class", [GreedyForager, EntitledForager, heuristics.NearestFirstForager])
def test_foragers_find_food_under_partial_sight(policy_class):
    env = make("foraging", grid_size=10, sight_radius=2, force_cooperation=False)
    assert np.mean([run_episode(env, [policy_class, GreedyForager], seed)[0] for seed in range(10)]) > 0.1


@pytest.mark.parametrize(
    ("policy_class", "expected_env"), [(OnionCook, "overcooked-ai"), (GreedyForager, "foraging")]
)
@pytest.mark.parametrize("env_name", ["overcooked", "pmr-line", "balance-beam"])
def test_observation_of_another_env_is_rejected(policy_class, expected_env, env_name):
    observations, _ = make(env_name).reset(seed=0)
    with pytest.raises(InputError, match=f"supports only {expected_env}"):
        policy_class(0).act(observations["player_0"])
