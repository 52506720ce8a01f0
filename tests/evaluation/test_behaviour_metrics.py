"""Separation, and the label-free measure of behavioural difference."""

import games
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from handmade import make_fixed_population

from lipo_envs import BatchedEnv
from lipo_envs.source import EnvSource
from lipo_rllib import Population, evaluate
from lipo_rllib.evaluation import matched_episodes
from lipo_rllib.evaluation.behaviour_metrics import (
    MemberComparison,
    compute_behaviour_differences,
    compute_separations,
)
from lipo_rllib.evaluation.trajectory_features import TrajectoryRecorder, compute_phase_means
from lipo_rllib.report.text_report import format_evaluation

FAILURE = -1


class Handshake(BatchedEnv):
    """Both agents must choose the same of 3 doors, and the same of 2 unobserved passwords, in one step.

    Action a is door a % 3 and password a // 3. The final observation is `encoding` times the chosen doors'
    one-hots, plus 10. No outcome is named.
    """

    def __init__(self, num_games, encoding=None):
        self.encoding = np.eye(6) if encoding is None else np.array(encoding)
        super().__init__(num_games, [Box(-np.inf, np.inf, self.encoding.shape[1:])] * 2, [Discrete(6)] * 2)

    def reset(self, games, seeds):
        self.observations[games] = 10

    def step(self, actions):
        doors = (actions % 3 == np.arange(3)).reshape(-1, 6)
        self.observations[:] = 10 + (doors @ self.encoding)[:, None]
        self.rewards[:] = actions[:, 0, 0] == actions[:, 1, 0]
        self.terminated[:] = True


def evaluate_handshake(members, **options):
    return evaluate(make_fixed_population(f"{__name__}:Handshake", members, **options), episodes=200)


def test_separation_of_known_outcomes():
    outcomes = np.array(
        [
            [[0, 0, 0, 0], [0, 0, 0, 0]],
            [[1, 1, 1, 0], [1, 1, 1, 0]],
            [[2, 2, 2, 2], [2, 2, 2, 1]],  # inconsistent from 1 start of 4
            [[1, 1, 1, FAILURE], [1, 1, 1, FAILURE]],  # likewise
        ]
    )
    assert compute_separations(outcomes).tolist() == [
        [0, 3 / 4, 1 - 1 / 8, 3 / 4 - 1 / 8],
        [3 / 4, 0, 1 - 1 / 8, 0],
        [1 - 1 / 8, 1 - 1 / 8, 0, 3 / 4 - 1 / 4],
        [3 / 4 - 1 / 8, 0, 3 / 4 - 1 / 4, 0],
    ]


def test_a_failure_never_raises_separation():
    rng = np.random.default_rng(0)
    decrease_count = 0
    for _ in range(200):
        outcomes = rng.choice([FAILURE, 0, 1, 2], (3, 1, 4), p=[0.1, 0.3, 0.3, 0.3]).repeat(2, axis=1)
        outcomes.flat[rng.integers(outcomes.size, size=3)] = rng.integers(3)
        before = compute_separations(outcomes)
        outcomes.flat[rng.integers(outcomes.size)] = FAILURE
        after = compute_separations(outcomes)
        assert (after <= before).all()
        decrease_count += (after < before).any()
    assert decrease_count > 100


@pytest.mark.parametrize("max_env_count", [512, 5])
def test_members_share_their_starts_but_not_their_actions(monkeypatch, max_env_count):
    class Shifted(games.Matching):
        cues = 3

        def info(self):
            return {"outcome": self.outcome and f"choice_{(int(self.outcome[-1]) + self.cue) % 3}"}

    monkeypatch.setattr(matched_episodes, "MAX_ENV_COUNT", max_env_count)
    population = make_fixed_population("games:matching", [0, 0, 1, ({0: 0.5, 1: 0.5}, 1)])
    result = evaluate(population, env=EnvSource("shifted", creator=lambda _: Shifted(2, 3)), episodes=200)
    separations = np.array(result["pair_separations"])
    # Every member reaches every outcome equally often, so only equal starts tell them apart.
    assert result["solutions"] == 0
    assert separations[:3, :3].tolist() == [[0, 0, 1], [0, 0, 1], [1, 1, 0]]
    # Member 3 succeeds in 1/2 of its episodes, and twice from 1/4 of the starts: 1/2 - (3/4) / 2.
    # With equal actions in its two episodes, that would be 1/2 - (1/2) / 2.
    assert separations[0, 3] == pytest.approx(1 / 8, abs=0.11)
    assert result["separation"] == pytest.approx(separations.sum() / 12)


def test_with_persistent_state_members_play_the_same_sequence_of_levels():
    class Levels(games.Matching):
        level = -1

        def reset(self, seed=None, options=None):
            self.level += 1
            return super().reset(seed, options)

        def info(self):
            return {"outcome": self.outcome if self.level % 4 else "choice_0"}

    source = EnvSource("levels", creator=lambda _: Levels(2, 3))
    assert (
        evaluate(make_fixed_population("games:matching", [1, 2]), env=source, episodes=8)["separation"]
        == 3 / 4
    )


def test_one_member_has_no_pairs():
    result = evaluate(make_fixed_population("cmg-toy", [3]), episodes=4)
    assert (result["separation"], result["behaviour_difference"]) == (None, None)
    assert result["pair_separations"] == result["pair_behaviour_differences"] == [[0]]


def test_phases_have_equal_weight():
    # Values 10, 20 and 40 have the weights 1, 0 and 3. The first half is 10 and 40 in equal parts.
    means = compute_phase_means(np.array([[[10.0], [0], [120]]]), np.array([[1.0, 0, 3]]), 2)
    assert means.ravel() == pytest.approx([25, 40])


def test_a_summary_keeps_the_order_of_rewarded_steps_whatever_their_timing():
    recorder = TrajectoryRecorder(env_count=3, value_count=1, max_episode_length=4, reward_baseline=-1)
    values = np.array([[5, 7, 0, 0], [0, 5, 0, 7], [7, 5, 0, 0]], np.float32)  # [env, step]; 0 earns -1
    for step, after in enumerate(values.T[..., None]):
        transition = (after + 100, np.where(after[:, 0], 1.0, -1.0), after)
        recorder.add_step(np.arange(3), np.full(3, step), np.full(3, 4.0), transition)
    by_time, after_rewards, before_rewards = recorder.pop_summaries(np.arange(3))[..., 0].swapaxes(0, 1)
    np.testing.assert_allclose(by_time, values)
    np.testing.assert_allclose(after_rewards, [[5, 5, 7, 7], [5, 5, 7, 7], [7, 7, 5, 5]], rtol=1e-6)
    np.testing.assert_allclose(before_rewards, after_rewards + 100, rtol=1e-6)


def test_behaviour_difference_of_known_summaries():
    # Random play is at 0, and every episode at a squared distance of 1 from it. So the unit is 1, and points
    # whose cosine is 0.45 are 2 - 2 * 0.45 = 1.1 apart, which is half different. Opposite points are 4 apart.
    east, west, tilted = (1, 0), (-1, 0), (0.45, (1 - 0.45**2) ** 0.5)
    points = np.array([[east, east], [tilted, tilted], [west, west], [east, west], [(0, 0), (0, 0)]])
    summaries = np.tile(points[:, :, None, None, None], (1, 1, 1, 3, 2, 1))
    summaries[:-1, :, :, :, 1] = east  # a second phase, in which all members agree
    differences, inconsistencies = compute_behaviour_differences(summaries)
    assert differences[0] == pytest.approx([0, 0.5, 1, 0])
    assert inconsistencies == pytest.approx([0, 0, 0, 1])


@pytest.mark.parametrize("size", [6, 200])  # 200 values a seat are hashed
def test_behaviour_difference_does_not_depend_on_the_encoding(size):
    members = [0, 1, {0: 0.8, 1: 0.2}, (0, 2)]
    encoding = np.random.default_rng(0).normal(size=(6, size)) * np.geomspace(0.1, 10, size)
    expected = np.array(evaluate_handshake(members)["pair_behaviour_differences"])
    actual = evaluate_handshake(members, encoding=encoding.tolist())["pair_behaviour_differences"]
    np.testing.assert_allclose(actual, expected, atol=0.01)
    assert expected[0, 1] > 0.95
    assert expected[0, 2] < 0.15


def test_incompatible_members_that_behave_alike_are_duplicates():
    result = evaluate_handshake([0, 3, 1, (1, 2)])
    assert result["groups"] == [0, 1, 2, None]
    assert result["duplicates"] == [None, 0, None, None]
    assert (result["separation"], result["pair_separations"]) == (None, None)
    # Of the 6 pairs, 2 are competent and different.
    assert result["behaviour_difference"] == pytest.approx(2 / 6, abs=0.01)
    assert "same behaviour as member 0" in format_evaluation(result)


def test_where_observations_ignore_actions_the_actions_are_compared():
    result = evaluate(make_fixed_population("cmg-h", [0, 0, 100, 527]), episodes=40)
    expected = [[0, 0, 1, 1], [0, 0, 1, 1], [1, 1, 0, 1], [1, 1, 1, 0]]
    np.testing.assert_allclose(result["pair_behaviour_differences"], expected, atol=0.01)


@pytest.mark.parametrize(
    ("difference", "inconsistency", "is_compatible", "compares_actions", "expected"),
    [
        (0.05, 0.1, False, False, True),
        (0.05, 0.9, False, False, False),
        (0.5, 0.1, False, False, False),
        (0.5, 0.1, True, False, True),
        (0.9, 0.1, True, False, False),
        (0.9, 0.1, True, True, True),
    ],
)
def test_behaviour_overrides_compatibility_only_where_it_is_clear(
    difference, inconsistency, is_compatible, compares_actions, expected
):
    differences = difference * (1 - np.eye(2))
    comparison = MemberComparison(differences, differences, np.array([0, inconsistency]), compares_actions)
    is_equivalent = comparison.find_equivalent_pairs(np.full((2, 2), is_compatible))
    assert is_equivalent[0, 1] == is_equivalent[1, 0] == expected


def test_behaviour_differences_recover_the_recipes_of_pretrained_members():
    population = Population.load("overcooked/lipo")  # two pairs of members share a recipe
    result = evaluate(population[[*range(8), 0]], episodes=4)
    recipes = np.array([max(shares, key=shares.get) for shares in result["outcomes"]])
    is_same_recipe = recipes[:, None] == recipes
    differences = np.array(result["pair_behaviour_differences"])
    assert differences[0, 8] < 0.1  # a copy
    assert differences[is_same_recipe].max() < 0.5 < differences[~is_same_recipe].min()
