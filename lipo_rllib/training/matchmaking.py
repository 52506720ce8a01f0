"""Who plays whom: the part of a method that chooses partners, penalty weights and restarts."""

from collections.abc import Sequence

import numpy as np

from lipo_rllib.config.settings import Settings
from lipo_rllib.evaluation.diversity_metrics import assign_conventions
from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training.adaptive_penalty import compute_adaptive_penalties
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.progress import Progress
from lipo_rllib.training.return_statistics import ReturnStatistics


class Matchmaker:
    """Pairs members with themselves and, with `cross_play`, with their most compatible rivals.

    It runs in the main process. `state` is the method's checkpointed state.
    """

    def __init__(self, settings: Settings, cross_play: bool) -> None:
        self.settings = settings
        self.cross_play = cross_play

    def allocate_envs(self, seat_count: int) -> EnvAllocation:
        return EnvAllocation.from_settings(self.settings, seat_count, self.cross_play)

    def compute_partner_weights(self, statistics: ReturnStatistics) -> np.ndarray:
        """Return the `[member, partner]` share of a member's rival pairings that each partner gets."""
        settings = self.settings
        return compute_aggregator_weights(
            statistics.returns(), settings.aggregator, settings.softmax_temperature
        )

    def compute_penalties(
        self, statistics: ReturnStatistics, progress: Progress, state: Arrays
    ) -> np.ndarray:
        """Return each member's λ_XP under `lambda_xp=auto`, which ends with an automatic search."""
        may_have_copies = progress.search_end and (progress.learning_iterations or progress.is_repaired)
        is_over = may_have_copies and self.settings.restart_at == "auto"
        return compute_adaptive_penalties(
            statistics, self.settings.epsilon, 0 if is_over else self.get_penalty_scale(state)
        )

    def get_penalty_scale(self, state: Arrays) -> float:
        """Return the part, from 0 to 1, that the cross-play penalty has in separating the members."""
        return 1.0

    def select_self_playing_members(self, lambda_xp: float | np.ndarray, state: Arrays) -> Sequence[int]:
        """Return the members that spend their rival environments on self-play. Called once an iteration."""
        return ()

    def is_restart_due(self, iteration: int) -> bool:
        """Return whether all members but the survivors are reinitialised after `iteration` iterations."""
        return iteration in self.settings.restart_iterations

    def select_survivors(self, statistics: ReturnStatistics, iteration: int, state: Arrays) -> Sequence[int]:
        """Return the members that `restart_at` keeps."""
        return self.select_distinct_members(statistics, state, range(statistics.allocation.members))

    def select_distinct_members(
        self, statistics: ReturnStatistics, state: Arrays, candidates: Sequence[int]
    ) -> Sequence[int]:
        """Return the best of each convention, pretrained members first. Only `candidates` matter."""
        returns = statistics.returns()
        # Without the penalty, a restarted member would be just another independent run.
        if not self.settings.uses_cross_play_penalty or np.isnan(returns.diagonal()).any():
            return range(len(returns))
        conventions = assign_conventions(returns, self.settings.epsilon, statistics.random_policy_return)
        is_trainable = np.arange(len(returns)) >= statistics.allocation.pretrained_member_count
        ranking = np.lexsort([-returns.diagonal(), is_trainable])
        convention_numbers, first_ranks = np.unique(conventions[ranking], return_index=True)
        return ranking[first_ranks[convention_numbers >= 0]].tolist()


def compute_aggregator_weights(returns: np.ndarray, aggregator: str, temperature: float) -> np.ndarray:
    """Return the `[member, partner]` derivative of each member's aggregated cross-play return by each pair's.

    Args:
        returns: `[member, partner]`. NaN marks a pair that has not played, which counts as the member's best.
        aggregator: `max`, `softmax` or `mean`.
        temperature: The softmax's, relative to the range of the member's returns, so it suits any scale.
    """
    is_other = ~np.eye(len(returns), dtype=bool)
    is_known = is_other & ~np.isnan(returns)
    best_returns = np.max(returns, axis=1, where=is_known, initial=-np.inf, keepdims=True)
    gaps = np.where(is_known, best_returns - returns, 0)
    if aggregator == "mean":
        weights = np.ones(returns.shape)
    elif aggregator == "max":
        weights = (gaps == 0).astype(float)
    else:
        weights = np.exp(-gaps / (temperature * gaps.max(axis=1, keepdims=True) + 1e-300))
    weights = np.where(is_other, weights, 0)
    return weights / weights.sum(axis=1, keepdims=True)


def allocate_partners(weights: np.ndarray, pairing_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `[member, pairing]` partners by systematic sampling: each gets its weight to within 1."""
    quantiles = (np.arange(pairing_count) + rng.random((len(weights), 1))) / pairing_count
    partners = [
        np.searchsorted(cumulative_weights, member_quantiles * cumulative_weights[-1], side="right")
        for cumulative_weights, member_quantiles in zip(weights.cumsum(axis=1), quantiles, strict=True)
    ]
    return np.stack(partners)


def select_probe_partners(
    episode_counts: np.ndarray, pairing_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `[member, pairing]` partners by ascending `[member, partner]` episode counts, cyclically.

    The counts are jittered, or two members would spend their probes on each other at the same time.
    """
    sort_keys = (episode_counts + 1e-12) * rng.uniform(1, 2, episode_counts.shape)
    np.fill_diagonal(sort_keys, np.inf)
    return sort_keys.argsort(axis=1)[:, np.arange(pairing_count) % (sort_keys.shape[1] - 1)]
