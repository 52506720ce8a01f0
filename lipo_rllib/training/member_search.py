"""The search: rounds in which duplicates and weak members are restarted, and then replaced by copies."""

import numpy as np

from lipo_rllib.evaluation.diversity_metrics import compute_baseline_return
from lipo_rllib.training.batch_sizing import SHORT_EPISODE_STEPS
from lipo_rllib.training.convergence import (
    compute_recent_returns,
    estimate_learning_iterations,
    find_improving_members,
    has_learnt,
)
from lipo_rllib.training.paced_run import PacedRun
from lipo_rllib.training.time_budget import BUDGET_ANNEAL_SHARE, count_affordable_iterations

MIN_WINDOW = 8
MAX_HISTORY_LENGTH = 2000
#: Before this, a plateau is not taken for the end of learning. The steps are each member's.
MIN_LEARNING_ITERATIONS = 40
MIN_LEARNING_STEPS = 120_000
MAX_PLATEAU_ITERATIONS = 150
#: If the best gain later rises by more than this share, learning has not levelled off after all.
MAX_GROWTH_AFTER_LEVELLING = 0.1
#: A run in which no member beats random play searches for this long.
MAX_ITERATIONS_WITHOUT_GAIN = 1000
#: A round's length, in `learning_iterations`. One in which members only specialise restarts none.
SPECIALISATION_LENGTH = 0.25
MIN_ROUND_LENGTH = 0.5
MAX_ROUND_LENGTH = 1.5
#: The search ends once this many iterations, or rounds, have found nothing new.
MAX_FRUITLESS_ITERATIONS = 250
MAX_FRUITLESS_ROUNDS = 5
BEST_GAIN_SHARE = 0.8


def record_returns(run: PacedRun) -> None:
    """Append the members' current returns to the history."""
    progress = run.progress
    returns = run.statistics.get_member_returns()[None]
    history = progress.return_history.reshape(-1, returns.shape[1])
    progress.return_history = np.concatenate([history[1 - MAX_HISTORY_LENGTH :], returns])
    progress.recorded_iteration = run.iteration


def advance_search(run: PacedRun, latest_search_end: int) -> None:
    """Measure whether learning has levelled off and, once it has, end any round that is complete."""
    progress = run.progress
    random_return = run.statistics.random_policy_return
    measurements = (progress.return_history, _get_window(run, run.iteration), random_return)
    best_gain = float(np.fmax.reduce(compute_recent_returns(*measurements[:2]))) - random_return
    if (
        progress.learning_iterations
        and best_gain > (1 + MAX_GROWTH_AFTER_LEVELLING) * progress.level_gain > 0
    ):
        progress.learning_iterations = 0  # it was only a plateau
        progress.most_survivors = 0
    if progress.learning_iterations:
        if _has_round_ended(run):
            _end_round(run, latest_search_end)
        return

    min_iterations = _get_min_learning_iterations(run)
    if run.iteration < min_iterations or _find_improving_members(run).any():
        return
    if has_learnt(*measurements) or run.iteration >= MAX_ITERATIONS_WITHOUT_GAIN:
        learning_iterations = estimate_learning_iterations(*measurements)
        progress.learning_iterations = min(max(learning_iterations, min_iterations), run.iteration)
        progress.level_gain = best_gain
        if not progress.predecessor_members.size:
            progress.round_start = run.iteration
        if not manages_members(run):
            end_search(run)


def end_search(run: PacedRun) -> None:
    """Make the surplus members copies of the others or, if no penalty acted on them, let them recover."""
    progress = run.progress
    progress.search_end = run.iteration
    if manages_members(run) and progress.learning_iterations:
        survivors, surplus_members = _divide_members(run)
        if run.method.matchmaker.get_penalty_scale(run.method.state) > 0.5:
            # A penalised duplicate has had only handshakes and sabotage to gain by.
            _replace_members(run, surplus_members, survivors)
        else:
            is_competent = _find_competent_members(run, _get_window(run, progress.learning_iterations))
            progress.recovering_members = surplus_members[~is_competent[surplus_members]]
    progress.predecessor_members = progress.predecessor_members[:0]
    progress.predecessor_actors = progress.predecessor_actors[:0]


def replace_weak_members(run: PacedRun, anneal_length: int) -> None:
    """Make the members that the annealing has left weak copies of competent ones."""
    is_competent = _find_competent_members(run, _get_window(run, anneal_length))
    _replace_members(run, np.flatnonzero(~is_competent), np.flatnonzero(is_competent))


def manages_members(run: PacedRun) -> bool:
    """Return whether the search restarts members. Without a penalty each would be just another run."""
    return (
        run.settings.restart_at == "auto"
        and run.settings.uses_cross_play_penalty
        and run.method.plan.rival_pairing_count > 0
        and not run.method.plan.frozen_partner_count
        and run.method.objective.members_per_model == 1
    )


def _get_window(run: PacedRun, span: int) -> int:
    """Return the iterations to average returns over, in a phase of `span` iterations."""
    episode_iterations = np.nan_to_num(run.statistics.episode_length) / run.settings.rollout_fragment_length
    return max(MIN_WINDOW, int(2 * episode_iterations), span // 16)


def _find_improving_members(run: PacedRun) -> np.ndarray:
    statistics = run.statistics
    return find_improving_members(
        run.progress.return_history, statistics.ages, _get_window(run, 0), statistics.random_policy_return
    )


def _get_min_learning_iterations(run: PacedRun) -> int:
    fragment_length = run.settings.rollout_fragment_length
    if fragment_length <= SHORT_EPISODE_STEPS:
        return MIN_LEARNING_ITERATIONS
    step_count = run.method.plan.envs_per_member * fragment_length
    return int(np.clip(MIN_LEARNING_STEPS // step_count, MIN_LEARNING_ITERATIONS, MAX_PLATEAU_ITERATIONS))


def _has_round_ended(run: PacedRun) -> bool:
    progress = run.progress
    relative_length = (run.iteration - progress.round_start) / progress.learning_iterations
    if not progress.predecessor_members.size:
        return relative_length >= SPECIALISATION_LENGTH
    if not MIN_ROUND_LENGTH <= relative_length < MAX_ROUND_LENGTH:
        return relative_length >= MAX_ROUND_LENGTH
    # A weak member may only be on a plateau.
    is_learning = _find_improving_members(run)
    is_learning |= ~_find_competent_members(run, _get_window(run, progress.learning_iterations))
    return not is_learning[progress.predecessor_members].any()


def _end_round(run: PacedRun, anneal_start: int) -> None:
    """Restart the members that add nothing, or end the search if that is no longer worthwhile."""
    progress = run.progress
    survivors, surplus_members = _divide_members(run)
    progress.fruitless_round_count += 1
    if len(survivors) > progress.most_survivors:
        progress.most_survivors = len(survivors)
        progress.fruitless_round_count = 0
        progress.discovery_iteration = run.iteration
    available_iterations = min(
        anneal_start - run.iteration, count_affordable_iterations(run, 1 - BUDGET_ANNEAL_SHARE)
    )
    if (
        not (surplus_members.size and survivors.size)
        or progress.fruitless_round_count >= MAX_FRUITLESS_ROUNDS
        or run.iteration - progress.discovery_iteration >= MAX_FRUITLESS_ITERATIONS
        or available_iterations < progress.learning_iterations
    ):
        end_search(run)
        return
    progress.round_start = run.iteration
    actors = run.actors.numpy().copy()
    actors[progress.predecessor_members] = progress.predecessor_actors.reshape(-1, actors.shape[1])
    is_competent = _find_competent_members(run, _get_window(run, progress.learning_iterations))
    actors[is_competent] = run.actors.numpy()[is_competent]
    progress.predecessor_members = surplus_members
    progress.predecessor_actors = actors[surplus_members]
    run.restart_members(surplus_members)


def _get_fixed_members(run: PacedRun) -> np.ndarray:
    return np.union1d(np.arange(run.method.plan.pretrained_member_count), run.frozen_members).astype(np.int64)


def _find_competent_members(run: PacedRun, window: int) -> np.ndarray:
    """Return whether each member's gain over the baseline reaches `min_competence` of the usual one."""
    history = run.progress.return_history[-window:]
    random_return = run.statistics.random_policy_return
    gains = compute_recent_returns(history, window) - compute_baseline_return(
        run.statistics.returns(), random_return
    )
    if not has_learnt(history, window, random_return):
        return np.ones(len(gains), bool)
    # Solutions can pay unequally, so the best member alone is too strict a reference.
    median_gain = np.nanquantile(gains, 0.5, method="lower")
    return gains >= run.settings.min_competence * max(median_gain, BEST_GAIN_SHARE * np.nanmax(gains))


def _divide_members(run: PacedRun) -> tuple[np.ndarray, np.ndarray]:
    """Return the members that are competent and distinct, and the others that training may change."""
    is_competent = _find_competent_members(run, _get_window(run, run.progress.learning_iterations))
    method = run.method
    candidates = np.flatnonzero(is_competent).tolist()
    if method.overrides_hook("survivors"):
        distinct_members = method.survivors(run.statistics, run.iteration)
    else:
        distinct_members = method.matchmaker.select_distinct_members(run.statistics, method.state, candidates)
    survivors = np.intersect1d(distinct_members, candidates).astype(np.int64)
    kept_members = np.union1d(survivors, _get_fixed_members(run))
    return survivors, np.setdiff1d(np.arange(len(is_competent)), kept_members)


def _replace_members(run: PacedRun, members: np.ndarray, candidates: np.ndarray) -> None:
    """Make `members` copies of the trained `candidates`, in turn from the best."""
    members = np.setdiff1d(members, _get_fixed_members(run))
    candidates = candidates[candidates >= run.method.plan.pretrained_member_count]
    # Under a penalty that does not end, a copy would learn to obstruct its original.
    if members.size and candidates.size and run.settings.lambda_xp == "auto":
        ranking = np.argsort(-run.statistics.get_member_returns()[candidates], kind="stable")
        sources = np.resize(candidates[ranking], len(members))
        run.copy_members(sources, members)
        run.progress.return_history[:, members] = run.progress.return_history[:, sources]
