"""Metrics of a population's diversity.

`returns` is `[member, partner]`, with self-play on its diagonal. `outcome_shares` is `[member, outcome]`: the
fraction of a member's self-play episodes that reach each outcome.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import entr

SOLVED_SHARE = 0.9  # the outcome share at which a member has solved an outcome
MIN_SUCCESS_RATE = 0.5
MIN_COMPETENT_FRACTION = 0.25  # of the best member's return above the baseline
TOLERANCE = 1e-9  # for rounding, where a share is compared with a threshold


def count_solutions(outcome_shares: np.ndarray) -> int:
    """Return the number of outcomes that some member reaches in at least 90% of its self-play episodes."""
    return int((outcome_shares >= SOLVED_SHARE - TOLERANCE).any(axis=0).sum())


def compute_diversity_and_specialisation(
    outcome_shares: np.ndarray,
) -> tuple[float, float] | tuple[None, None]:
    """Return the entropy of the members' mean outcome distribution, and minus their mean entropy.

    Failed episodes are left out, and so are members with at most 50% success. With none left, both are None.
    """
    success_rates = outcome_shares.sum(axis=1)
    is_counted = success_rates > MIN_SUCCESS_RATE + TOLERANCE
    if not is_counted.any():
        return None, None
    distributions = outcome_shares[is_counted] / success_rates[is_counted, None]
    diversity = float(entr(distributions.mean(axis=0)).sum())
    mean_entropy = float(entr(distributions).sum(axis=1).mean())
    return diversity, 0.0 - mean_entropy  # never -0.0


def compute_baseline_return(returns: np.ndarray, chance: float) -> float:
    """Return `chance`, random play's return, or the worst pair's return clipped at 0 if that is lower.

    So returns are measured from 0 where a failure pays 0, and adding a constant to them changes little.
    """
    worst_return = float(np.min(returns, where=~np.isnan(returns), initial=np.inf))
    return min(chance, max(0.0, worst_return))


def compute_score(returns: np.ndarray, groups: np.ndarray, chance: float) -> float:
    """Return the sum, over conventions, of the best self-play return above the baseline in each."""
    gains = returns.diagonal() - compute_baseline_return(returns, chance)
    return float(sum(gains[groups == group].max() for group in range(groups.max() + 1)))


def assign_conventions(returns: np.ndarray, epsilon: float, chance: float) -> np.ndarray:
    """Return each member's group, numbered from 0, or -1 if it is not competent.

    Above the baseline, a competent member's self-play return is at least a quarter of the best. Two members
    are compatible, and share a group, if their cross-play return is at least 1 - `epsilon` times the lower of
    their self-play returns.
    """
    gains = returns - compute_baseline_return(returns, chance)
    self_play_gains = gains.diagonal()
    best_gain = np.max(self_play_gains, where=~np.isnan(self_play_gains), initial=0)
    is_competent = self_play_gains >= MIN_COMPETENT_FRACTION * best_gain
    is_compatible = (gains + gains.T) / 2 >= (1 - epsilon) * np.minimum.outer(
        self_play_gains, self_play_gains
    )
    groups = np.full(len(returns), -1)
    if is_competent.any():
        groups[is_competent] = connected_components(is_compatible[np.ix_(is_competent, is_competent)])[1]
    return groups


def find_duplicates(
    groups: np.ndarray, outcome_shares: np.ndarray, is_equivalent: np.ndarray
) -> list[int | None]:
    """Return, for each competent member, the first earlier one that it duplicates, or None.

    Two members that have each solved an outcome are compared by that outcome, and others by the
    `[member, member]` flags `is_equivalent`.
    """
    is_solved = outcome_shares >= SOLVED_SHARE - TOLERANCE
    has_solution = is_solved.any(axis=1)
    is_same = np.where(np.outer(has_solution, has_solution), is_solved @ is_solved.T, is_equivalent)
    is_duplicate = np.tril(is_same & np.outer(groups >= 0, groups >= 0), -1)
    return [int(row.argmax()) if row.any() else None for row in is_duplicate]
