"""`time_budget_s`, which is all of pacing that reads the clock."""

import numpy as np

from lipo_rllib.training.paced_run import PacedRun

BUDGET_ANNEAL_SHARE = 0.2
BUDGET_RESERVE_SHARE = 0.03  # for the last save


def plan_time_budget(run: PacedRun) -> float:
    """Make the next iteration the last if no second one fits. Returns `get_budget_fraction`."""
    progress = run.progress
    budget_seconds = run.settings.time_budget_s
    if budget_seconds and not progress.budget_end and count_affordable_iterations(run, budget_share=1) < 2:
        progress.budget_end = run.iteration + 1
        progress.budget_seconds = budget_seconds
    return get_budget_fraction(run)


def get_budget_fraction(run: PacedRun) -> float:
    """Return how far the annealing that `time_budget_s` forces has come, from 0 to 1."""
    if run.settings.time_budget_s is None:
        return 0.0
    if run.progress.budget_end:
        return 1.0
    used_share = run.clock.get_elapsed_seconds() / _get_usable_seconds(run.settings.time_budget_s)
    return float(np.clip((used_share - 1) / BUDGET_ANNEAL_SHARE + 1, 0, 1))


def has_time_to_restart(run: PacedRun) -> bool:
    """Return whether the time budget leaves a new member a quarter of the iterations so far, unannealed."""
    return run.settings.time_budget_s is None or (
        count_affordable_iterations(run, 1 - BUDGET_ANNEAL_SHARE) > run.iteration // 4
    )


def count_affordable_iterations(run: PacedRun, budget_share: float) -> int:
    """Return how many more iterations fit into that share of the time budget."""
    if run.settings.time_budget_s is None:
        return run.settings.iterations
    seconds = budget_share * _get_usable_seconds(run.settings.time_budget_s) - run.clock.get_elapsed_seconds()
    return max(0, int(seconds / max(run.clock.iteration_seconds, 1e-6)))


def _get_usable_seconds(time_budget_s: float) -> float:
    return (1 - BUDGET_RESERVE_SHARE) * time_budget_s
