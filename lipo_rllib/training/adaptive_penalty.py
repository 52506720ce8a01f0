"""`lambda_xp=auto`: each member's penalty weight, from how compatible it is with its rival."""

import numpy as np

from lipo_rllib.config.schedules import evaluate_schedule
from lipo_rllib.evaluation.diversity_metrics import compute_baseline_return
from lipo_rllib.training.return_statistics import ReturnStatistics

MAX_PENALTY_SCALE = 4
EPISODE_LENGTH_EXPONENT = 0.45
WARMUP_ITERATIONS = 70
WARMUP_SCHEDULE = {45: 1.0, WARMUP_ITERATIONS: 0.0}  # by the member's age
MAX_WARMUP_PENALTY = 1.5
MAX_LATER_PENALTY = 0.3
MIN_PENALTY = 1e-3  # at 0, cross-play steps would leave the loss, and return to it abruptly
MIN_RELATIVE_RETURN = 0.1


def compute_adaptive_penalties(
    statistics: ReturnStatistics, epsilon: float, scale: float = 1.0
) -> np.ndarray:
    """Return each member's λ_XP, multiplied by `scale` before it is clipped.

    A member's *compatibility* is its return above the baseline with its rival, divided by that with itself.
    λ_XP is 0 up to a compatibility of 1 - 2ε, and rises linearly from there. At 1 it is length^-0.45: the
    longer the episode, the more of a return is plain skill, which the penalty harms.
    """
    returns = _get_returns_above_baseline(statistics)
    is_known = ~np.isnan(returns) & ~np.eye(len(returns), dtype=bool)
    rival_returns = np.max(returns, axis=1, where=is_known, initial=-np.inf)
    own_returns = returns.diagonal()
    # A member that is no better than the baseline gets no penalty, so that it can learn.
    compatibility = np.full(len(returns), -np.inf)
    np.divide(rival_returns, own_returns, out=compatibility, where=own_returns > 0)
    penalty_scales = (1 + (compatibility - 1) / (2 * epsilon + 1e-9)).clip(0, MAX_PENALTY_SCALE)
    # After the warm-up the limit falls, and most for weak members.
    best_return = np.max(own_returns, where=own_returns > 0, initial=0)
    relative_returns = np.nan_to_num(own_returns / (best_return + 1e-300)).clip(min=0)
    limits = np.maximum(
        MAX_WARMUP_PENALTY * get_warmup_fractions(statistics), MAX_LATER_PENALTY * relative_returns
    )
    penalties = np.nan_to_num(scale * penalty_scales / statistics.episode_length**EPISODE_LENGTH_EXPONENT)
    return np.minimum(penalties, limits).clip(min=MIN_PENALTY)


def get_warmup_fractions(statistics: ReturnStatistics) -> np.ndarray:
    """Return a value for each member that falls from 1 to 0 as its age reaches WARMUP_ITERATIONS."""
    return np.array([evaluate_schedule(WARMUP_SCHEDULE, age) for age in statistics.ages.tolist()])


def find_collapsed_members(statistics: ReturnStatistics, iteration: int) -> np.ndarray:
    """Return the members aged WARMUP_ITERATIONS whose self-play return above the baseline is less than
    MIN_RELATIVE_RETURN times the maximum.

    The penalty has driven such a member's hidden units to zero, and it would learn very slowly. The initial
    members are exempt if episodes are too long for λ_XP to reach 1, since they may only be slow.
    """
    can_reach_unit_penalty = statistics.episode_length**EPISODE_LENGTH_EXPONENT <= MAX_PENALTY_SCALE
    is_checked = can_reach_unit_penalty or iteration > WARMUP_ITERATIONS
    candidates = np.flatnonzero((statistics.ages == WARMUP_ITERATIONS) & is_checked)
    if not candidates.size:
        return candidates
    own_returns = _get_returns_above_baseline(statistics).diagonal()
    best_return = np.max(own_returns, where=own_returns > 0, initial=0)
    return candidates[own_returns[candidates] < MIN_RELATIVE_RETURN * best_return]


def _get_returns_above_baseline(statistics: ReturnStatistics) -> np.ndarray:
    returns = statistics.returns()
    return returns - compute_baseline_return(returns, statistics.random_policy_return)
