"""Finds the conclusions of an evaluation that another sample of episodes could change."""

from dataclasses import dataclass

import numpy as np

from lipo_rllib.evaluation.diversity_metrics import SOLVED_SHARE, assign_conventions
from lipo_rllib.report.member_status import Result

MIN_RESAMPLES = 20
MAX_RESAMPLES = 200
#: Bounds the cost for large populations, in cross-play matrix cells over all resamples.
MAX_RESAMPLED_CELLS = 10**7
#: A conclusion is certain if it holds in this share of the resamples.
CONFIDENCE = 0.95


@dataclass(frozen=True)
class SamplingError:
    """A parametric bootstrap of an evaluation. The arrays are `[resample, member]`.

    Attributes:
        groups: Each member's convention, or -1 if it is not competent.
        is_steady: Whether the member's most frequent outcome makes up at least 90% of its self-play.
        solution_counts: `[resample]`.
    """

    groups: np.ndarray
    is_steady: np.ndarray
    solution_counts: np.ndarray

    @property
    def convention_counts(self) -> np.ndarray:
        return self.groups.max(axis=1) + 1

    def is_surely_weak(self, member: int) -> bool:
        return bool((self.groups[:, member] < 0).mean() >= CONFIDENCE)

    def is_surely_unsteady(self, member: int) -> bool:
        return bool((~self.is_steady[:, member]).mean() >= CONFIDENCE)

    def is_surely_one_convention(self, members: list[int]) -> bool:
        groups = self.groups[:, members]
        return bool(((groups == groups[:, :1]) & (groups >= 0)).all(axis=1).mean() >= CONFIDENCE)


def compute_count_range(observed_count: int, resampled_counts: np.ndarray) -> tuple[int, int]:
    """Return the one-sided 95% bounds of a count, widened to include `observed_count`."""
    low, high = np.quantile(resampled_counts, (1 - CONFIDENCE, CONFIDENCE), method="nearest")
    return min(observed_count, int(low)), max(observed_count, int(high))


def resample_evaluation(result: Result, epsilon: float) -> SamplingError:
    """Redraw each mean return from its standard error, and each outcome share from its Jeffreys posterior."""
    rng = np.random.default_rng(0)
    returns = np.array(result["returns"])
    standard_errors = np.array(result["standard_errors"])
    resample_count = int(np.clip(MAX_RESAMPLED_CELLS // returns.size, MIN_RESAMPLES, MAX_RESAMPLES))
    groups = np.full((resample_count, len(returns)), -1)
    if result["conventions"]:
        for row in groups:
            chance = rng.normal(result["chance_return"], result["chance_standard_error"])
            row[:] = assign_conventions(rng.normal(returns, standard_errors), epsilon, chance)

    outcomes = result["outcomes"] or [{}] * len(returns)
    top_outcomes = np.array([max(shares, key=shares.__getitem__, default="") for shares in outcomes])
    top_counts = np.array([max(shares.values(), default=0) for shares in outcomes]) * result["episodes"]
    top_shares = rng.beta(top_counts + 0.5, result["episodes"] - top_counts + 0.5, groups.shape)
    is_steady = (top_shares >= SOLVED_SHARE) & (top_counts > 0)
    solution_counts = np.array([len(set(top_outcomes[row])) for row in is_steady])
    return SamplingError(groups, is_steady, solution_counts)
