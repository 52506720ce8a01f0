"""The verdict on a population."""

import re

import numpy as np
import pytest
from handmade import make_fixed_population

from lipo_rllib import evaluate
from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.report.diagnostics import diagnose_population, format_list
from lipo_rllib.report.text_report import format_evaluation

BLOCKS = range(3)  # cmg-toy's. Their actions are 0, 1 to 2, and 3 to 5, and they pay 1, 2 and 3.
EPSILON = 0.2


def diagnose(members, history=(), method="lipo", possible_outcomes=BLOCKS, episodes=200, **changes):
    settings = resolve_settings({"env": "cmg-toy", "method": method}) if method else None
    result = evaluate(make_fixed_population("cmg-toy", members), episodes=episodes) | changes
    return diagnose_population(result, possible_outcomes, history, settings, EPSILON)


def test_faultless_population():
    verdict = diagnose([0, 1, 3])
    assert verdict.headline == "3 members found all 3 solutions."
    (finding,) = verdict.findings
    assert "lowest self-play return is 1.00, the best mixed pair earns 0.00" in finding
    assert "lipo generalist" in verdict.advice[-1]


def test_duplicates_are_named():
    verdict = diagnose([3, 1, 4])
    assert verdict.headline == "3 members found 2 of the 3 solutions."
    assert verdict.findings == [
        "Members 0 and 2 work together, and count as one convention.",
        "Member 2 is a duplicate, with the outcome or convention of an earlier member.",
        "No member solves outcome 0.",
    ]
    assert "smaller `population_size`" in diagnose([0, 1, 3, 4]).advice[0]


def test_weak_and_unsteady_members_are_named():
    verdict = diagnose([3, (0, 1), {1: 0.8, 0: 0.2}])
    assert verdict.findings[0].startswith("Member 1 is weak")
    assert verdict.findings[1] == "Member 2 is unsteady: no one outcome made up 90% of self-play."
    assert verdict.advice[0].startswith("Train for longer")


def test_members_that_share_an_outcome_but_no_convention():
    verdict = diagnose([3, 1], outcomes=[{"2": 1.0}] * 2, solutions=1)
    assert verdict.headline == "2 members found 1 of the 3 solutions, and keep 2 conventions."
    assert verdict.findings[0] == "Members 0 and 1 reach outcome 2, yet do not all work together."


def test_members_that_share_a_convention_but_no_outcome_are_in_the_sentences():
    outcomes = [{"0": 1.0}, {"1": 1.0}, {"2": 1.0}]
    verdict = diagnose([3, 4, 1], outcomes=outcomes, solutions=3, duplicates=[None] * 3)
    assert verdict.headline == "3 members found all 3 solutions, and keep 2 conventions."
    assert verdict.findings == ["Members 0 and 1 work together, and count as one convention."]


@pytest.mark.parametrize("seed", range(8))
def test_sentences_imply_the_evaluations_counts(seed):
    rng = np.random.default_rng(seed)
    members = [dict(enumerate(rng.dirichlet([0.05] * 6) + 1e-9)) for _ in range(7)]
    result = evaluate(make_fixed_population("cmg-toy", members), episodes=50)
    findings = diagnose_population(result, BLOCKS, (), None, EPSILON).findings

    def find_members(phrase):
        subjects = [
            re.match(r"Members? ([\d, ]|and)+", line)[0] for line in findings if re.search(phrase, line)
        ]
        return [list(map(int, re.findall(r"\d+", subject))) for subject in subjects]

    weak_count = sum(map(len, find_members(" weak, ")))
    merged_count = sum(len(group) - 1 for group in find_members("count as one convention"))
    assert 7 - weak_count - merged_count == result["conventions"]
    duplicates = [member for member, original in enumerate(result["duplicates"]) if original is not None]
    assert find_members("an earlier member") == [duplicates]


def test_headlines_without_outcomes_other_members_or_competence():
    verdict = diagnose([1, 3], possible_outcomes=None, outcomes=None, solutions=None)
    assert verdict.headline == "2 members keep 2 conventions."
    assert diagnose([3]).headline == "One member, which earns 3.00 with itself."
    assert "unsteady" not in str(diagnose([{3: 0.7, 1: 0.3}]).findings)
    assert diagnose([(0, 1), (1, 0)]).headline == "No member does clearly better than random play."


def test_small_sample_leaves_competence_undecided():
    # A gain of 26 is 3.3 standard errors, where 4 are needed.
    result = evaluate(make_fixed_population("cmg-toy", [(0, 1)]), episodes=22) | {
        "returns": [[-17]],
        "self_play_returns": [-17],
        "self_play_standard_errors": [5],
        "chance_return": -43,
        "chance_standard_error": 6,
    }
    verdict = diagnose_population(result, None, (), None, EPSILON)
    assert verdict.headline.startswith("A sample of 22 episodes a pair is too small to tell")
    assert "−17.0 ± 5.0, and random play earns −43.0 ± 6.0" in verdict.findings[0]
    assert verdict.advice == ["Evaluate on more episodes: `lipo report RUN --episodes 200`."]
    text = format_evaluation(result)
    assert "competence undecided" in text
    assert "not competent" not in text


def test_small_sample_qualifies_counts_and_members():
    verdict = diagnose([3, 1], episodes=10, outcomes=[{"2": 1.0}, {"1": 0.8}], solutions=1)
    assert "1 of the 3 solutions (0 to 2 within sampling error)" in verdict.headline
    assert verdict.findings[0].startswith("Member 1 may be unsteady")
    assert verdict.advice[0].startswith("Evaluate on more episodes")

    verdict = diagnose([3, 4], standard_errors=[[0, 1], [1, 0]])
    assert verdict.headline.endswith("keep 1 convention (1 to 2 within sampling error).")
    assert "appear to work together" in verdict.findings[0]


def test_saboteur_is_named():
    assert diagnose([0, 1, 3], saboteurs=[2]).findings[0].startswith("Member 2 looks like a saboteur")


@pytest.fixture(scope="module")
def results_by_fault():
    return {
        "duplicates": evaluate(make_fixed_population("cmg-toy", [3, 1, 4])),
        "weak": evaluate(make_fixed_population("cmg-toy", [3, 1, (0, 1)])),
        "saboteur": evaluate(make_fixed_population("cmg-toy", [0, 1, 3])) | {"saboteurs": [2]},
    }


@pytest.mark.parametrize(
    ("fault", "overrides", "expected"),
    [
        ("duplicates", {}, "Unless the run was cut short"),
        ("duplicates", {"restart_at": []}, "Set `restart_at`, where duplicates"),
        ("duplicates", {"restart_at": [20]}, "Raise `epsilon`"),
        ("duplicates", {"restart_at": [20], "crowding": 3}, "Add an iteration to `restart_at`"),
        ("duplicates", {"lambda_xp": 0}, "Set `lambda_xp=auto`"),
        ("duplicates", {"lambda_xp": 0.5}, "Raise `lambda_xp`"),
        ("duplicates", {"method": "lipo-paper", "lambda_xp": 0}, "Raise `lambda_xp`"),
        ("duplicates", {"method": "multi-sp"}, "Compare with `method=lipo`"),
        ("duplicates", {"method": "lipo_lab:Mine"}, "Compare with `method=lipo`"),
        ("weak", {"restart_at": []}, "Set `restart_at`, where weak members"),
        ("weak", {"lambda_xp": {0: 1, 9: 2}}, "Lower `lambda_xp`, or set it to `auto`:"),
        ("weak", {"lambda_xp": 0}, "Train for longer"),
        ("weak", {"method": "trajedi"}, "Train for longer"),
        ("saboteur", {}, "Raise `mixed_play`"),
        ("saboteur", {"mixed_play": 1}, "Lower `epsilon`"),
        ("saboteur", {"method": "lipo-paper"}, "Lower `lambda_xp`:"),
    ],
)
def test_advice_names_a_setting_that_the_method_reads(results_by_fault, fault, overrides, expected):
    settings = resolve_settings({"env": "games:matching"} | overrides)
    verdict = diagnose_population(results_by_fault[fault], BLOCKS, (), settings, EPSILON)
    assert verdict.advice[-1].startswith(expected)


def test_population_without_a_run_gets_no_advice_on_settings():
    advice = diagnose([3, 4, (0, 1)], method=None).advice
    assert [line.split("`")[1] for line in advice] == [
        "lipo evaluate RUN --with OTHER",
        "lipo generalist RUN",
    ]


def test_only_a_rising_curve_suggests_more_training():
    rising, flat = ([{"self_play_return": min(index, limit)} for index in range(100)] for limit in (100, 70))
    assert "iterations" in diagnose([0, 1, 3], rising).advice[0]
    assert "iterations" not in diagnose([0, 1, 3], flat).advice[0]


def test_long_lists_are_truncated():
    assert format_list(range(64)) == "0, 1, 2, 3, 4, 5, 6 and 57 more"
