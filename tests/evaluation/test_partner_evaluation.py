import numpy as np
import pytest
from following import FOLLOWING_ENV, ConstantPolicy, Follower
from handmade import make_fixed_population
from numpy.testing import assert_allclose

from lipo_envs import InputError
from lipo_rllib import evaluate
from lipo_rllib.evaluation.partner_metrics import (
    PartnerReturns,
    ScoreInputs,
    compute_br_prox,
    compute_harmonic_mean,
    compute_score_intervals,
)
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.populations.population import Provenance
from lipo_rllib.report.text_report import format_partner_evaluation


def get_score_values(result, member=0):
    return {name: score["value"] for name, score in result["scores"][member].items()}


def test_the_harmonic_mean_is_the_papers():
    rows = np.array([[0.90, 0.86, 0.99, 0.98, 0.67, 0.66], [1, 1, 1, 1, 1, 0], [0.5, 0.5, 0.5, 1, 1, 1]])
    assert_allclose(compute_harmonic_mean(rows), [0.82, 0, 2 / 3], atol=0.002)


def test_br_prox_is_the_interquartile_mean_of_the_defined_clipped_ratios():
    returns = np.array([[-1, 1], [2, 3], [3, 9], [-5, 0]])
    best_returns = np.array([[10, 10], [10, 10], [4, 4], [-1, 0]])
    # 0 | 0.1, 0.2, 0.3, 0.75 | 1, and the last two are undefined.
    assert compute_br_prox(returns, best_returns, 0) == pytest.approx((0.1 + 0.2 + 0.3 + 0.75) / 4)
    assert compute_br_prox(returns - 20, best_returns - 20, -20) == pytest.approx(1.35 / 4)


def compute_success_interval(success, group_indices, episodes):
    success = np.array(success, float)[:, None]
    agent = PartnerReturns(success, np.sqrt(success * (1 - success) / episodes), success, episodes)
    inputs = ScoreInputs(agent, None, np.array(group_indices), np.ones(len(group_indices), bool))
    scores = compute_score_intervals(inputs, seed=0)
    assert_allclose(list(scores["return"].values()), list(scores["success"].values()), atol=0.015)
    return scores["success"]["low"], scores["success"]["high"]


def test_intervals_cover_the_variance_of_episodes_and_of_partners():
    assert_allclose(
        compute_success_interval([0.5], [0], 100), [0.4, 0.6], atol=0.015
    )  # 1.96 · √(1/4 / 100) = 0.098
    assert_allclose(compute_success_interval([0, 1] * 50, [0] * 100, 10**6), [0.4, 0.6], atol=0.015)
    assert compute_success_interval([0, 1] * 50, [0, 1] * 50, 10**6) == (
        0.5,
        0.5,
    )  # nothing varies within a population


@pytest.fixture(scope="module")
def result():
    """In cmg-toy, action 0 earns 1, actions 1-2 earn 2 and 3-5 earn 3. Partner (0, 1) fails in self-play."""
    others = [
        make_fixed_population("cmg-toy", [3, 1, (0, 1)]),
        make_fixed_population("cmg-toy", [3], spare_units=1),
    ]
    responses = make_fixed_population("cmg-toy", [3, 1, (1, 0), 3])
    return evaluate(make_fixed_population("cmg-toy", [(3, 1)]), others, best_responses=responses, episodes=4)


def test_each_partner_and_seat_has_its_metrics(result):
    assert result["seat_returns"] == [[[3, 0], [0, 2], [0, 0], [3, 0]]]
    assert result["seat_success"] == [[[1, 0], [0, 1], [0, 0], [1, 0]]]
    assert result["best_response_returns"] == [[3, 3], [2, 2], [2, 1], [3, 3]]
    assert (result["partner_self_play_returns"], result["left_out"]) == ([3, 2, 0, 3], [2])


def test_scores_by_hand(result):
    scores = get_score_values(result)
    assert_allclose(scores.pop("return_by_other"), [5 / 6, 3 / 2])
    assert_allclose(scores.pop("success_by_other"), [1 / 3, 1 / 2])
    assert scores == pytest.approx(
        {
            "return": 1,
            "success": 3 / 8,
            "competent_return": 4 / 3,
            "competent_success": 1 / 2,
            "harmonic_mean": 2 / (3 + 2),
            "robustness": 1 / 2,
            "overfitness": 1 / 2,
            "br_prox": 1 / 4,  # 0, 0 | 0, 0, 0, 1 | 1, 1
        }
    )


def test_the_text_names_who_is_left_out(result):
    lines = [" ".join(line.split()) for line in format_partner_evaluation(result).splitlines()]
    assert "population 0[2] 0.00 0.00 0.00 0.00 0.00 0.00 left out" in lines
    assert "robustness 0.50 [0.50, 0.50]" in lines
    assert "fail with themselves: 1 of 4" in lines[-1]


def test_a_custom_policy_is_scored_against_populations():
    partners = make_fixed_population(FOLLOWING_ENV, [0, 1, 2, 3])
    assert get_score_values(evaluate(Follower, partners, episodes=2))["overfitness"] == 0
    constant_result = evaluate(ConstantPolicy, partners, episodes=2)
    assert (constant_result["success"], get_score_values(constant_result)["overfitness"]) == (
        [[0, 0, 1, 0]],
        1,
    )


def test_without_outcomes_a_partner_must_beat_random_play():
    result = evaluate(
        make_fixed_population("games:leaver", [(2, 1), 0]),
        make_fixed_population("games:leaver", [(2, 1), 0]),
        episodes=20,
    )
    assert (result["left_out"], result["seat_success"]) == ([1], None)
    assert get_score_values(result) == {"return": 0.5, "return_by_other": [0.5], "competent_return": 1}
    assert format_partner_evaluation(result).splitlines()[4].split()[:2] == ["1", "0.00"]


def test_paired_members_meet_only_their_own_partners():
    result = evaluate(
        make_fixed_population(FOLLOWING_ENV, [0, 1, 3]),
        make_fixed_population(FOLLOWING_ENV, [0, 1, 2]),
        paired=True,
        episodes=1,
    )
    assert result["success"] == [[1, 1, 0]]


def test_missing_arguments_are_named():
    with pytest.raises(InputError, match="1 best responses for 2 partners"):
        evaluate(
            ConstantPolicy,
            make_fixed_population(FOLLOWING_ENV, [0, 1]),
            best_responses=make_fixed_population(FOLLOWING_ENV, [0]),
        )
    with pytest.raises(InputError, match="needs partners"):
        evaluate(ConstantPolicy)
    with pytest.raises(InputError, match="does not name its environment"):
        evaluate(ConstantPolicy, Follower)


def create_best_responses(members, partners):
    responses = make_fixed_population("cmg-toy", members)
    fingerprints = PolicyPool(partners).compute_member_fingerprints()
    responses.provenance = Provenance(partner_fingerprints=fingerprints, is_paired=True)
    return responses


def test_best_responses_are_matched_to_their_partners_in_any_order():
    partners = make_fixed_population("cmg-toy", [0, 1, 3])
    responses = create_best_responses([0, 1, 3], partners)
    for selected in (responses, responses[1:] + responses[:1], responses[::2]):
        result = evaluate(partners[0], partners[[2, 0]], best_responses=selected, episodes=1)
        assert result["best_response_returns"] == [[3, 3], [1, 1]]


def test_best_responses_to_other_partners_are_rejected():
    responses = create_best_responses([0, 1], make_fixed_population("cmg-toy", [0, 1]))
    with pytest.raises(InputError, match=r"trained for other partners: none is for population 0\[1\]"):
        evaluate(responses[0], make_fixed_population("cmg-toy", [0, 3]), best_responses=responses)


def test_a_best_response_of_unknown_provenance_counts_for_at_least_the_partners_self_play():
    result = evaluate(
        make_fixed_population("cmg-toy", [0]),
        make_fixed_population("cmg-toy", [1, 3]),
        best_responses=make_fixed_population("cmg-toy", [3, 1]),
        episodes=2,
    )
    assert result["weak_best_responses"] == [0, 1]
    assert result["scores"][0]["br_prox"] == {"value": 0, "low": 0, "high": 0}


def test_br_prox_separates_agents_when_all_returns_are_negative():
    partners = make_fixed_population("games:matching", [0, 1], offset=-10)
    agents = make_fixed_population("games:matching", [0, 2], offset=-10)
    result = evaluate(agents, partners, best_responses=partners, episodes=20)
    assert [scores["br_prox"]["value"] for scores in result["scores"]] == [0.5, 0]


def test_br_prox_is_absent_when_no_best_response_beats_the_baseline():
    failing = make_fixed_population("cmg-toy", [(0, 1)])
    result = evaluate(failing, failing, best_responses=failing, episodes=2)
    assert "br_prox" not in result["scores"][0]
