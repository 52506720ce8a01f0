"""Puts a population's evaluation into sentences that claim no more than its sample shows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lipo_rllib.config.settings import Settings
from lipo_rllib.evaluation.budget import MAX_EPISODES, MIN_EPISODES
from lipo_rllib.evaluation.diversity_metrics import SOLVED_SHARE
from lipo_rllib.figures.style import format_tick, shorten_labels
from lipo_rllib.report.advice import MemberIssues, suggest_settings
from lipo_rllib.report.html_report import Diagnosis
from lipo_rllib.report.member_status import Result, is_competence_undecided, list_duplicates
from lipo_rllib.report.sampling_error import SamplingError, compute_count_range, resample_evaluation
from lipo_rllib.utils.formatting import format_count

MAX_LISTED_ITEMS = 8
MAX_LISTED_GROUPS = 3
#: The share of the whole gain in self-play return, between the last two tenths of training.
MIN_FINAL_IMPROVEMENT = 0.03
MIN_ITERATIONS_FOR_TREND = 20
HELD_OUT_ADVICE = "Evaluate with other, held-out partners: `lipo evaluate RUN --with OTHER`."
GENERALIST_ADVICE = "Train one ego agent to work with all of them: `lipo generalist RUN`."
SHARED_OUTCOME_ADVICE = (
    "Watch the members that share an outcome: they may reach it in different ways, or only avoid each other."
)


def diagnose_population(
    result: Result,
    possible_outcomes: Sequence[Any] | None,
    history: Sequence[Mapping[str, Any]],
    settings: Settings | None,
    epsilon: float,
) -> Diagnosis:
    """Return the verdict on a population.

    Args:
        result: Its evaluation. Every count and member in the verdict comes from it.
        possible_outcomes: The outcomes that the environment lists, if it does.
        history: The lines of result.json.
        settings: The run's settings, or None for no advice on training.
        epsilon: The value that `result` was computed with.
    """
    if is_competence_undecided(result):
        episodes = format_count(result["episodes"], "episode")
        return Diagnosis(
            f"A sample of {episodes} a pair is too small to tell whether any member beats random play.",
            [_describe_best_member(result)],
            [_suggest_more_episodes(result)],
        )
    issues = _find_issues(result, possible_outcomes, history)
    sampling_error = resample_evaluation(result, epsilon)
    solution_note = _describe_count_range(result["solutions"], sampling_error.solution_counts)
    convention_note = _describe_count_range(result["conventions"], sampling_error.convention_counts)
    is_certain = not (solution_note or convention_note) and result["episodes"] >= MIN_EPISODES

    findings = list(_describe_issues(result, issues, sampling_error, is_certain))
    findings = findings or [_describe_faultless_population(result, is_certain)]
    if issues.unsolved_outcomes and result["solutions"]:
        verb = "clearly solves" if solution_note else "solves"
        noun = "outcome" if len(issues.unsolved_outcomes) == 1 else "outcomes"
        findings.append(f"No member {verb} {noun} {format_list(issues.unsolved_outcomes)}.")
    if issues.is_still_improving:
        findings.append("Self-play return was still rising when training ended.")

    advice = list(suggest_settings(issues, settings)) if settings else []
    if issues.incompatible_duplicates:
        advice.append(SHARED_OUTCOME_ADVICE)
    if not advice:
        advice = [HELD_OUT_ADVICE, GENERALIST_ADVICE] if issues.member_count > 1 else [HELD_OUT_ADVICE]
    if not is_certain and result["episodes"] < MAX_EPISODES:
        advice.insert(0, _suggest_more_episodes(result))
    headline = _create_headline(result, len(possible_outcomes or ()), solution_note, convention_note)
    if result["episodes"] < MIN_EPISODES:
        headline += f" This rests on only {format_count(result['episodes'], 'episode')} a pair."
    return Diagnosis(headline, findings, advice)


def find_rivals(result: Result) -> tuple[np.ndarray, np.ndarray]:
    """Return each member's most compatible other member, and their mean return over both seat orders."""
    returns = np.array(result["returns"])
    pair_returns = np.where(np.eye(len(returns), dtype=bool), -np.inf, (returns + returns.T) / 2)
    return pair_returns.argmax(axis=1), pair_returns.max(axis=1)


def compute_return_scale(result: Result) -> float:
    """Return the magnitude to pass to `format_tick` for every return of `result`."""
    return max(float(np.abs(result["returns"]).max()), abs(result["chance_return"]))


def format_list(items: Sequence[object]) -> str:
    """Return `a, b and c`, with a count in place of the items after the first 7 of a long list."""
    words = list(map(str, items))
    if len(words) > MAX_LISTED_ITEMS:
        words[MAX_LISTED_ITEMS - 1 :] = [f"{len(words) - MAX_LISTED_ITEMS + 1} more"]
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"


def _find_issues(
    result: Result, possible_outcomes: Sequence[Any] | None, history: Sequence[Mapping[str, Any]]
) -> MemberIssues:
    groups = result["groups"]
    solved_outcomes = [
        next((name for name, share in shares.items() if share >= SOLVED_SHARE - 1e-9), None)
        for shares in result["outcomes"] or [{}] * len(groups)
    ]
    # A single member is not meant to keep to one outcome, nor to cover all of them.
    is_specialisation_expected = bool(result["outcomes"]) and len(groups) > 1
    unsteady_members = [
        member
        for member, outcome in enumerate(solved_outcomes)
        if is_specialisation_expected and outcome is None and groups[member] is not None
    ]
    unsolved_outcomes = None
    if is_specialisation_expected and possible_outcomes:
        unsolved_outcomes = shorten_labels(
            name for name in possible_outcomes if str(name) not in solved_outcomes
        )
    return MemberIssues(
        member_count=len(groups),
        weak_members=[member for member, group in enumerate(groups) if group is None],
        unsteady_members=unsteady_members,
        saboteurs=result["saboteurs"],
        duplicates=list_duplicates(result),
        incompatible_duplicates={
            outcome: members
            for outcome, members in _group_members(solved_outcomes).items()
            if len({groups[member] for member in members} - {None}) > 1
        },
        unsolved_outcomes=unsolved_outcomes,
        is_still_improving=_is_still_improving(history),
    )


def _create_headline(result: Result, outcome_count: int, solution_note: str, convention_note: str) -> str:
    member_count = len(result["groups"])
    solution_count = result["solutions"]
    if not result["conventions"]:
        return "No member does clearly better than random play."
    if member_count == 1:
        self_play_return = format_tick(result["self_play_returns"][0], compute_return_scale(result))
        return f"One member, which earns {self_play_return} with itself."
    conventions = format_count(result["conventions"], "convention") + convention_note
    if solution_count is None:
        return f"{member_count} members keep {conventions}."
    if solution_count == 0:
        return f"{member_count} members keep {conventions}, but none has shown a steady solution yet."
    solutions = format_count(solution_count, "distinct solution")
    if outcome_count > 1:
        quantity = "all" if solution_count == outcome_count else f"{solution_count} of the"
        solutions = f"{quantity} {outcome_count} solutions"
    headline = f"{member_count} members found {solutions}{solution_note}"
    if result["conventions"] == solution_count and not convention_note:
        return f"{headline}."
    return f"{headline}, and keep {conventions}."


def _describe_count_range(count: int | None, resampled_counts: np.ndarray) -> str:
    if count is None:
        return ""
    low, high = compute_count_range(count, resampled_counts)
    return "" if low == high else f" ({low} to {high} within sampling error)"


def _describe_issues(
    result: Result, issues: MemberIssues, sampling_error: SamplingError, is_certain: bool
) -> Iterator[str]:
    if not result["conventions"]:
        yield _describe_best_member(result)
        return
    yield from _describe_members(
        issues.weak_members,
        sampling_error.is_surely_weak,
        "weak, with under a quarter of the best self-play gain",
    )
    yield from _describe_members(
        issues.unsteady_members,
        sampling_error.is_surely_unsteady,
        f"unsteady: no one outcome made up {SOLVED_SHARE:.0%} of self-play",
    )
    if issues.saboteurs:
        subject = _format_subject(issues.saboteurs, "looks like a saboteur", "look like saboteurs")
        yield f"{subject}: reacting to an unseen partner does more harm than ignoring it would."
    yield from _describe_shared_conventions(result, sampling_error)
    if issues.duplicates:
        verbs = (
            ("is a duplicate", "are duplicates")
            if is_certain
            else ("appears to be a duplicate", "appear to be duplicates")
        )
        shared = "outcome or convention" if result["outcomes"] else "behaviour or convention"
        yield f"{_format_subject(issues.duplicates, *verbs)}, with the {shared} of an earlier member."
    outcome_labels = shorten_labels(issues.incompatible_duplicates)[:MAX_LISTED_GROUPS]
    for label, members in zip(outcome_labels, issues.incompatible_duplicates.values(), strict=False):
        yield f"Members {format_list(members)} reach outcome {label}, yet do not all work together."


def _describe_shared_conventions(result: Result, sampling_error: SamplingError) -> Iterator[str]:
    shared_groups = [members for members in _group_members(result["groups"]).values() if len(members) > 1]
    if len(shared_groups) > MAX_LISTED_GROUPS:
        member_count = sum(map(len, shared_groups))
        yield f"{member_count} members count as only {len(shared_groups)} conventions. The table names them."
        return
    for members in shared_groups:
        verb = "work" if sampling_error.is_surely_one_convention(members) else "appear to work"
        extent = "together" if len(members) == 2 else "together, directly or through one another"
        yield f"Members {format_list(members)} {verb} {extent}, and count as one convention."


def _describe_members(members: list[int], is_sure: Callable[[int], bool], predicate: str) -> Iterator[str]:
    if sure_members := [member for member in members if is_sure(member)]:
        yield f"{_format_subject(sure_members, 'is', 'are')} {predicate}."
    if unsure_members := [member for member in members if not is_sure(member)]:
        yield f"{_format_subject(unsure_members, 'may be', 'may be')} {predicate}."


def _describe_best_member(result: Result) -> str:
    scale = compute_return_scale(result)
    best = int(np.argmax(result["self_play_returns"]))
    best_return = format_tick(result["self_play_returns"][best], scale)
    best_error = format_tick(result["self_play_standard_errors"][best], scale)
    chance_return = format_tick(result["chance_return"], scale)
    chance_error = format_tick(result["chance_standard_error"], scale)
    return (
        f"The best self-play return is {best_return} ± {best_error}, and random play earns "
        f"{chance_return} ± {chance_error} (standard errors)."
    )


def _describe_faultless_population(result: Result, is_certain: bool) -> str:
    scale = compute_return_scale(result)
    chance_return = format_tick(result["chance_return"], scale)
    if len(result["groups"]) == 1:
        return f"Random play earns {chance_return}."
    worst_return = format_tick(min(result["self_play_returns"]), scale)
    _, rival_returns = find_rivals(result)
    return (
        f"No member {'is' if is_certain else 'appears to be'} weak or a duplicate. The lowest self-play "
        f"return is {worst_return}, the best mixed pair earns {format_tick(rival_returns.max(), scale)}, and "
        f"random play earns {chance_return}."
    )


def _suggest_more_episodes(result: Result) -> str:
    episode_count = max(MAX_EPISODES, 4 * result["episodes"])
    return f"Evaluate on more episodes: `lipo report RUN --episodes {episode_count}`."


def _is_still_improving(history: Sequence[Mapping[str, Any]]) -> bool:
    returns = [row["self_play_return"] for row in history if row.get("self_play_return") is not None]
    if len(returns) < MIN_ITERATIONS_FOR_TREND:
        return False
    first, *_, previous, last = (part.mean() for part in np.array_split(returns, 10))
    return bool(last > first and last - previous > MIN_FINAL_IMPROVEMENT * (last - first))


def _group_members(keys: Iterable[Any]) -> dict[Any, list[int]]:
    """Return the indices that share each key other than None."""
    members_by_key = defaultdict(list)
    for member, key in enumerate(keys):
        if key is not None:
            members_by_key[key].append(member)
    return members_by_key


def _format_subject(members: Sequence[int], singular_verb: str, plural_verb: str) -> str:
    if len(members) == 1:
        return f"Member {members[0]} {singular_verb}"
    return f"Members {format_list(members)} {plural_verb}"
