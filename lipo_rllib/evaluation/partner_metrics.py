"""An ego agent's scores with its partners, and their intervals. docs/generalist.md defines each score."""

from dataclasses import dataclass, replace

import numpy as np

from lipo_rllib.evaluation.results import Interval

RESAMPLE_COUNT = 1000
CONFIDENCE_LEVEL = 0.95


@dataclass(frozen=True)
class PartnerReturns:
    """`[..., partner, seat]` means over `episodes` episodes. `success` is None without outcomes."""

    returns: np.ndarray
    standard_errors: np.ndarray
    success: np.ndarray | None
    episodes: int

    def resample(self, partner_indices: np.ndarray, rng: np.random.Generator) -> "PartnerReturns":
        """Simulate as many new episodes with each of the `[resample, partner]` partners."""
        errors = self.standard_errors[partner_indices]
        success = None
        if self.success is not None:
            success = rng.binomial(self.episodes, self.success[partner_indices]) / self.episodes
        return PartnerReturns(
            rng.normal(self.returns[partner_indices], errors), errors, success, self.episodes
        )


@dataclass(frozen=True)
class ScoreInputs:
    agent: PartnerReturns
    best_response: PartnerReturns | None
    group_indices: np.ndarray  # [partner]: the index of its population
    is_competent: np.ndarray  # [partner]: whether it succeeds in self-play
    baseline_return: float = 0.0  # BR-Prox measures returns from this


def compute_harmonic_mean(values: np.ndarray) -> np.ndarray:
    """Return the harmonic mean over the last axis, which is 0 if any value is."""
    with np.errstate(divide="ignore"):
        return 1 / (1 / values).mean(axis=-1)


def compute_br_prox(returns: np.ndarray, best_returns: np.ndarray, baseline_return: float) -> np.ndarray:
    """Return BR-Prox (Wang et al., ZSC-Eval) from the agent's and best `[..., partner, seat]` returns.

    It is the interquartile mean of (return - baseline) / (best return - baseline), clipped to [0, 1]. Entries
    whose best return does not exceed the baseline are left out, and with none left the result is NaN.
    """
    best_gains = best_returns - baseline_return
    is_defined = best_gains > 0
    ratios = np.divide(
        returns - baseline_return, best_gains, out=np.full(returns.shape, np.nan), where=is_defined
    )
    sorted_ratios = np.sort(ratios.clip(0, 1).reshape(*ratios.shape[:-2], -1))  # NaN comes last
    counts = is_defined.sum(axis=(-2, -1))[..., None]
    ranks = np.arange(sorted_ratios.shape[-1])
    is_interquartile = (ranks >= counts // 4) & (ranks < counts - counts // 4)
    with np.errstate(invalid="ignore"):
        return sorted_ratios.sum(axis=-1, where=is_interquartile) / is_interquartile.sum(axis=-1)


def compute_scores(inputs: ScoreInputs) -> dict[str, np.ndarray]:
    """Return each score that `inputs` allow, with their leading axes."""
    agent = inputs.agent
    group_masks = [inputs.group_indices == group for group in range(inputs.group_indices.max() + 1)]
    scores = {}
    for name, by_seat in (("return", agent.returns), ("success", agent.success)):
        if by_seat is None:
            continue
        by_partner = by_seat.mean(axis=-1)
        scores[name] = by_partner.mean(axis=-1)
        scores[f"{name}_by_other"] = np.stack(
            [by_partner[..., mask].mean(axis=-1) for mask in group_masks], -1
        )
        if inputs.is_competent.any():
            scores[f"competent_{name}"] = by_partner[..., inputs.is_competent].mean(axis=-1)
    if agent.success is not None:
        scores["harmonic_mean"] = compute_harmonic_mean(scores["success_by_other"])
        if inputs.is_competent.any():
            scores["robustness"] = compute_harmonic_mean(
                agent.success[..., inputs.is_competent, :].mean(axis=-1)
            )
            scores["overfitness"] = 1 - scores["robustness"]
    if inputs.best_response is not None:
        scores["br_prox"] = compute_br_prox(
            agent.returns, inputs.best_response.returns, inputs.baseline_return
        )
    return scores


def compute_score_intervals(inputs: ScoreInputs, seed: int) -> dict[str, Interval]:
    """Return each defined score with its percentile bootstrap interval.

    Partners are resampled among those of the same population and competence, and then their episodes are.
    """
    rng = np.random.default_rng(seed)
    strata = 2 * inputs.group_indices + inputs.is_competent
    partner_indices = np.empty((RESAMPLE_COUNT, len(strata)), np.int64)
    for stratum in np.unique(strata):
        indices = np.flatnonzero(strata == stratum)
        partner_indices[:, indices] = rng.choice(indices, (RESAMPLE_COUNT, len(indices)))
    resampled_inputs = replace(
        inputs,
        agent=inputs.agent.resample(partner_indices, rng),
        best_response=inputs.best_response and inputs.best_response.resample(partner_indices, rng),
    )
    resampled_scores = compute_scores(resampled_inputs)
    quantiles = [(1 - CONFIDENCE_LEVEL) / 2, (1 + CONFIDENCE_LEVEL) / 2]
    intervals: dict[str, Interval] = {}
    for name, value in compute_scores(inputs).items():
        if not np.isnan(value).any():
            low, high = np.nanquantile(resampled_scores[name], quantiles, axis=0)
            intervals[name] = {"value": value.tolist(), "low": low.tolist(), "high": high.tolist()}
    return intervals
