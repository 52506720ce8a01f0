"""In cmg-toy, matching in block 0 (action 0) earns 1, in block 1 (1-2) earns 2, and in block 2 (3-5) 3."""

import json
from math import log

import games
import numpy as np
import pytest
import torch
from handmade import make_env_source, make_fixed_population, make_random_population

from lipo_envs import InputError
from lipo_envs.source import EnvSource
from lipo_rllib import Population, evaluate
from lipo_rllib.evaluation import cross_play
from lipo_rllib.models.policy import Policy


def create_constant_policy(action):
    class ConstantPolicy:
        def __init__(self, seat, seed):
            self.action = action[seat] if isinstance(action, tuple) else action

        def reset(self):
            pass

        def act(self, observation, reward=0.0, info=None):
            return self.action

    return ConstantPolicy


def test_every_metric_of_four_deterministic_members():
    result = evaluate(make_fixed_population("cmg-toy", [0, 1, 3, 5]))
    assert result["returns"] == [[1, 0, 0, 0], [0, 2, 0, 0], [0, 0, 3, 3], [0, 0, 3, 3]]
    assert result["success"] == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, 1]]
    assert result["outcomes"] == [{"0": 1}, {"1": 1}, {"2": 1}, {"2": 1}]
    assert (result["solutions"], result["conventions"], result["groups"]) == (3, 3, [0, 1, 2, 2])
    assert result["diversity"] == pytest.approx(1.5 * log(2))  # of (1/4, 1/4, 1/2)
    assert result["specialisation"] == 0
    assert result["duplicates"] == [None, None, None, 2]
    assert (result["sabotage"], result["saboteurs"]) == ([0, 0, 0, 0], [])
    assert result["chance_return"] == pytest.approx((1 * 1 + 4 * 2 + 9 * 3) / 36, abs=0.3)
    assert json.loads(json.dumps(result, allow_nan=False)) == result


def test_rows_are_seat_0_and_columns_seat_1():
    assert evaluate(make_fixed_population("cmg-toy", [(0, 1), (1, 3)]), episodes=3)["returns"] == [
        [0, 0],
        [2, 0],
    ]


def test_failures_are_left_out_of_diversity():
    # Successes are 0.8² and 0.2², so 68% in all, then 0.6² in all, which is too few to count.
    members = [{0: 0.8, 1: 0.2}, ({3: 0.6, 0: 0.4}, {3: 0.6, 1: 0.4})]
    result = evaluate(make_fixed_population("cmg-toy", members), episodes=20_000)
    assert result["outcomes"][0] == pytest.approx({"0": 0.64, "1": 0.04}, abs=0.015)
    assert result["outcomes"][1] == pytest.approx({"2": 0.36}, abs=0.015)
    assert result["solutions"] == 0
    entropy = log(17) - 16 / 17 * log(16)
    assert (result["diversity"], result["specialisation"]) == pytest.approx((entropy, -entropy), abs=0.02)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, -2), (1e-6, 0), (1e6, -1e6)])
def test_conventions_do_not_depend_on_the_size_or_sign_of_returns(scale, offset):
    population = make_fixed_population("games:matching", [0, 1, 1, (0, 2)], scale=scale, offset=offset)
    result = evaluate(population, episodes=30)
    assert (result["conventions"], result["groups"]) == (2, [0, 1, 1, None])


def test_epsilon_sets_who_is_compatible():
    population = make_fixed_population(
        "cmg-toy", [3, {3: 0.7, 1: 0.3}, 1]
    )  # member 1 earns 1.65 in self-play, and 0.6 with member 2
    assert evaluate(population, episodes=2000, epsilon=0.5)["groups"] == [0, 0, 1]
    assert evaluate(population, episodes=2000, epsilon=0.75)["groups"] == [0, 0, 0]


@pytest.mark.parametrize("env", ["cmg-toy", "cmg-h", "games:memory"])
def test_untrained_members_have_no_conventions(env):
    source = make_env_source(env)
    policy = Policy(source.make(1).layout, [8], 4)
    actors = torch.stack([policy.actor.initialize_weights(np.random.default_rng(seed)) for seed in range(3)])
    result = evaluate(Population(policy, actors, source, 0), episodes=50)
    assert (result["conventions"], result["groups"]) == (0, [None] * 3)


def test_without_outcomes_their_metrics_are_null():
    result = evaluate(make_fixed_population("games:leaver", [(2, 1), (0, 1)]), episodes=20)
    assert (result["returns"], result["conventions"]) == ([[1, 1], [0, 0]], 1)
    assert {result[key] for key in ("success", "outcomes", "solutions", "diversity", "specialisation")} == {
        None
    }


def test_outcomes_need_not_be_listed():
    class Unlisted(games.Game):
        def pay(self, actions):
            self.outcome = actions[0] + 10 if actions[0] == actions[1] else None
            return 0.0

        def info(self):
            return {"outcome": self.outcome}

    spaces = games.matching().observation_spaces.values(), games.matching().action_spaces.values()
    source = EnvSource("unlisted", creator=lambda _: Unlisted(*spaces))
    result = evaluate(make_fixed_population("games:matching", [2, 0]), env=source, episodes=3)
    assert (result["outcomes"], result["solutions"]) == ([{"12": 1}, {"10": 1}], 2)


def test_a_duplicate_is_competent_and_shares_a_convention_or_a_solved_outcome():
    class Parity(games.Matching):
        def info(self):
            return {"outcome": self.outcome and f"choice_{int(self.outcome[-1]) % 2}"}

    source = EnvSource("parity", creator=lambda _: Parity(2, 3))
    result = evaluate(
        make_fixed_population("games:matching", [(0, 1), (0, 1), 0, 1, 2, 1]), env=source, episodes=40
    )
    assert result["groups"] == [None, None, 0, 1, 2, 1]
    assert result["duplicates"] == [None, None, None, None, 2, 3]


def test_standard_errors_are_those_of_the_returns():
    # Each return is 1 or 0 with equal probability, so its standard deviation is 1/2.
    population = make_fixed_population("cmg-toy", [0, ({0: 0.5, 3: 0.5}, 0)])
    errors = evaluate(population, episodes=400)["standard_errors"]
    np.testing.assert_allclose(errors, [[0, 0], [0.025, 0.025]], atol=0.001)
    errors = evaluate(population[1:], population[:1], episodes=400)["standard_errors"]
    np.testing.assert_allclose(errors, [[0.025 / 2]], atol=0.001)


def test_the_seed_fixes_the_episodes():
    population = make_random_population(make_env_source("cmg-toy"))
    assert evaluate(population, seed=0) == evaluate(population, seed=0) != evaluate(population, seed=1)


def test_metrics_hold_when_the_pairs_take_several_batches(monkeypatch):
    monkeypatch.setattr(cross_play, "MAX_STEP_VALUES", 4 * 2 * 7)  # four environments
    result = evaluate(make_fixed_population("cmg-toy", [0, 1, 3]), episodes=7)
    assert result["returns"] == [[1, 0, 0], [0, 2, 0], [0, 0, 3]]
    assert result["outcomes"] == [{"0": 1}, {"1": 1}, {"2": 1}]


def test_short_episodes_are_not_favoured():
    class ShortOrLong(games.Endless):
        cues = 2

        def pay(self, actions):
            return 1.0

        @property
        def length(self):
            return (1, 20)[self.cue]

    source = EnvSource("short-or-long", creator=lambda _: ShortOrLong())
    result = evaluate(make_fixed_population("games:endless", [0]), env=source, episodes=64)
    # The standard error is 1.2. 32 environments run 2 each. The first 64 to end would average about 6.
    assert result["returns"][0][0] == pytest.approx(10.5, abs=2.5)


def test_with_another_population_both_seat_orders_are_averaged():
    own = make_fixed_population("cmg-toy", [(3, 1), 0])
    other = make_fixed_population("cmg-toy", [3, 1, (1, 3)], num_latents=3, spare_units=4)
    result = evaluate(own, other, episodes=5)
    assert result["returns"] == [[3 / 2, 2 / 2, (3 + 2) / 2], [0, 0, 0]]
    assert result["success"] == [[0.5, 0.5, 1], [0, 0, 0]]
    assert (result["self_play_returns"], result["outcomes"]) == ([0, 1], [{}, {"0": 1}])


def test_with_a_custom_policy_both_seat_orders_are_averaged():
    result = evaluate(make_fixed_population("cmg-toy", [0, 1, 3]), create_constant_policy((1, 3)), episodes=5)
    assert result["returns"] == [[0], [1], [1.5]]


@pytest.mark.parametrize("mask_in", ["observation", "info"])
def test_a_custom_policy_gets_the_environments_observation_reward_and_info(mask_in):
    rewards = {0: set(), 1: set()}

    class Reader:
        def __init__(self, seat, seed):
            self.seat = seat

        def reset(self):
            self.reward_history = ()

        def act(self, observation, reward=0.0, info=None):
            cue, mask = (
                (observation, info) if mask_in == "info" else (observation["observation"], observation)
            )
            assert mask["action_mask"].sum() == 3
            self.reward_history += (reward,)
            rewards[self.seat].add(self.reward_history)
            return int(cue.argmax())

    result = evaluate(make_fixed_population("games:turns", [0], mask_in=mask_in), Reader, episodes=60)
    # Each of its two turns earns 1/4. The member's do when the cue is 0, which is one time in four.
    assert result["returns"][0][0] == pytest.approx(2 / 4 + 2 / 16, abs=0.05)
    assert rewards[0] == {(0,), (0, 0.25), (0, 0.5)}
    assert rewards[1] == {(0,), (0.25,), (0, 0.25), (0, 0.5), (0.25, 0.25), (0.25, 0.5)}


class RaisingPolicy(create_constant_policy(0)):
    def act(self, observation, reward=0.0, info=None):
        raise KeyError("plan")


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (
            create_constant_policy(6),
            r"custom policy 'ConstantPolicy': seat \d's action 6 is not in Discrete\(6\)",
        ),
        (create_constant_policy(None), "custom policy 'ConstantPolicy': seat .'s action None"),
        (RaisingPolicy, r"custom policy 'RaisingPolicy' raised KeyError: 'plan' \(test_cross_play.py"),
        (object, "custom policy 'object' raised TypeError"),
        (3, "int is not a policy"),
    ],
)
def test_a_faulty_custom_policy_is_named(agent, message):
    with pytest.raises(InputError, match=message):
        evaluate(make_fixed_population("cmg-toy", [0]), agent, episodes=1)


def test_with_three_seats_the_row_takes_one_seat_at_a_time():
    # Member 1 matches two of member 0 from seats 0 and 1, and with one of member 0 in seat 2.
    population = make_fixed_population("games:three_players", [0, (0, 0, 1)])
    result = evaluate(population, episodes=3)
    np.testing.assert_allclose(result["returns"], [[1, 1 / 3], [2 / 3, 0]])
    assert result["outcomes"] == [{"choice_0": 1}, {}]
    np.testing.assert_allclose(
        evaluate(population, create_constant_policy(0), episodes=3)["returns"], [[1], [2 / 3]]
    )


def test_an_endless_environment_is_stopped():
    with pytest.raises(InputError, match="'games:endless': an episode has not ended after 20 steps"):
        evaluate(make_fixed_population("games:endless", [0]), episodes=1, max_episode_steps=20)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("cmg-s", r"'cmg-s': seat 0's action space is Discrete\(256\), .*'cmg-toy' need Discrete\(6\)"),
        ("games:memory", "'games:memory': seat 0's observation space is Box"),
        ("games:three_players", "has 3 seats, and members trained on 'cmg-toy' need 2"),
    ],
)
def test_members_that_do_not_fit_are_rejected(env, message):
    with pytest.raises(InputError, match=message):
        evaluate(make_fixed_population("cmg-toy", [0]), env=env)
    with pytest.raises(InputError, match=message):
        evaluate(make_fixed_population(env, [0]), make_fixed_population("cmg-toy", [0]))


def test_a_loaded_population_creates_only_a_built_in_env(tmp_path):
    make_fixed_population("cmg-toy", [0], payoffs=[7, 8, 9]).save(tmp_path / "built-in")
    assert evaluate(Population.load(tmp_path / "built-in"), episodes=1)["returns"] == [[7]]

    make_fixed_population("games:matching", [0], scale=5).save(tmp_path / "own")
    manifest = tmp_path / "own" / "population.json"
    manifest.write_text(manifest.read_text().replace('"built_in": false', '"built_in": true'))
    population = Population.load(tmp_path / "own")
    with pytest.raises(InputError, match=r"'games:matching', which is not built in.*--env"):
        evaluate(population)
    assert evaluate(population, env="games:matching", episodes=1)["returns"] == [[5]]
    assert evaluate(population, env=make_env_source("games:matching", scale=2), episodes=1)["returns"] == [
        [2]
    ]


@pytest.mark.parametrize(
    "arguments", [{"episodes": 0}, {"episodes": 10**12}, {"seed": -1}, {"seed": 2**32}, {"epsilon": np.nan}]
)
def test_a_value_out_of_range_is_named(arguments):
    with pytest.raises(InputError, match=f"{next(iter(arguments))} must be from"):
        evaluate(make_fixed_population("cmg-toy", [0]), **arguments)
