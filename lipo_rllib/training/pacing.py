"""Paces a run by its measured progress: when the search ends, when to anneal, and when to stop.

Only `time_budget_s` reads the clock, so without it a seed always gives the same run.
"""

import numpy as np

from lipo_rllib.config.field_types import is_auto
from lipo_rllib.training.member_search import (
    MIN_LEARNING_ITERATIONS,
    advance_search,
    end_search,
    manages_members,
    record_returns,
    replace_weak_members,
)
from lipo_rllib.training.paced_run import PacedRun
from lipo_rllib.training.time_budget import count_affordable_iterations, plan_time_budget

CHECK_INTERVAL = 5
MIN_ANNEAL_ITERATIONS = 80
#: A run plans for at least this many iterations, so that a shorter one is a prefix of any longer one.
MIN_PLANNED_ITERATIONS = 300
MIN_PLANNED_ANNEAL_ITERATIONS = 150
ANNEAL_SHARE = 0.2  # of the planned iterations
REPAIR_FRACTION = 0.7  # of the annealing, at which weak members are replaced


def plan_progress(run: PacedRun) -> None:
    """Advance `run.progress` to the next iteration, and restart or replace the members that call for it."""
    progress = run.progress
    budget_fraction = plan_time_budget(run)
    if progress.recorded_iteration == run.iteration:
        return
    record_returns(run)
    latest_search_end, _ = _get_latest_anneal_span(run)
    is_at_limit = run.iteration >= latest_search_end or budget_fraction > 0
    if progress.is_search_cut and not is_at_limit:  # the run has been resumed with higher limits
        progress.is_search_cut = False
        progress.search_end = 0
        progress.recovering_members = progress.recovering_members[:0]
    if not progress.search_end:
        if is_at_limit:
            progress.is_search_cut = True
            end_search(run)
        elif run.iteration % CHECK_INTERVAL == 0:
            advance_search(run, latest_search_end)
    anneal_start, anneal_end = _get_anneal_span(run)
    fraction = (run.iteration - anneal_start) / (anneal_end - anneal_start)
    progress.anneal_fraction = float(np.clip(max(fraction, budget_fraction), 0, 1))
    is_repair_due = progress.anneal_fraction >= REPAIR_FRACTION
    if is_repair_due and not progress.is_repaired and manages_members(run):
        replace_weak_members(run, anneal_end - anneal_start)
    progress.is_repaired = is_repair_due


def get_end_iteration(run: PacedRun) -> int:
    """Return the iteration at which the run stops. It can fall as the run goes on."""
    end = int(min(run.settings.iterations, _get_anneal_span(run)[1]))
    return min(end, run.progress.budget_end or end)


def estimate_end_iteration(run: PacedRun) -> int:
    """Return a guess of the final `get_end_iteration`, which supposes one more round."""
    end = get_end_iteration(run)
    progress = run.progress
    if is_auto(run.settings.iterations) and not progress.search_end:
        round_length = progress.learning_iterations or max(MIN_LEARNING_ITERATIONS, 3 * run.iteration // 2)
        round_count = 2 if manages_members(run) else 1
        search_end = max(progress.round_start + round_count * round_length, run.iteration + CHECK_INTERVAL)
        end = min(end, search_end + max(MIN_ANNEAL_ITERATIONS, round_length // 2))
    return min(end, run.iteration + count_affordable_iterations(run, budget_share=1))


def _get_latest_anneal_span(run: PacedRun) -> tuple[int, int]:
    end = max(run.settings.iterations, MIN_PLANNED_ITERATIONS)
    return end - max(MIN_PLANNED_ANNEAL_ITERATIONS, int(ANNEAL_SHARE * end)), end


def _get_anneal_span(run: PacedRun) -> tuple[int, int]:
    """Return where the annealing starts and ends. Until the search is complete, that is at the latest."""
    settings = run.settings
    start, end = _get_latest_anneal_span(run)
    search_end = run.progress.search_end
    if not (is_auto(settings.iterations) and search_end) or run.progress.is_search_cut:
        return start, end
    if run.progress.recovering_members.size:
        search_end += run.progress.learning_iterations // 2
    start = max(search_end, max(settings.restart_iterations, default=0) + run.progress.learning_iterations)
    length = max(MIN_ANNEAL_ITERATIONS, run.progress.learning_iterations // 2, int(ANNEAL_SHARE * start))
    # A schedule that the user gave runs to its last value.
    schedules = (settings.lr, settings.entropy_coeff, settings.lambda_xp, settings.lambda_mi)
    last_key = max((max(schedule) for schedule in schedules if isinstance(schedule, dict)), default=0)
    end = min(end, max(start + length, last_key))
    return min(start, end - 1), end
