"""BRDiv (Rahman et al., 2023) and L-BRDiv (Rahman et al., 2024).

Member i is teammate i in seat 0 and response i in seat 1. C[i, j], the return of teammate i with response j,
is thus the population's cross-play matrix. Both methods maximise a weighted sum of its entries.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lipo_envs import BatchedEnv
from lipo_rllib.config.settings import Settings
from lipo_rllib.methods.pairs.objective import PairObjective
from lipo_rllib.methods.pairs.seat_merging import SEAT_COUNT
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.losses import standardize_advantages
from lipo_rllib.training.matchmaking import Matchmaker
from lipo_rllib.training.method import Method
from lipo_rllib.training.objective import Coefficients, Tensors
from lipo_rllib.training.postprocessing import SamplePostprocessor, TrainingContext
from lipo_rllib.training.ppo_batch import Minibatch
from lipo_rllib.training.ppo_objective import PPOObjective
from lipo_rllib.training.return_statistics import ReturnStatistics
from lipo_rllib.training.sample import Sample


class UniformMatchmaker(Matchmaker):
    """A member trains on all its cross-play environments, in which all others are equally likely."""

    def allocate_envs(self, seat_count: int) -> EnvAllocation:
        allocation = super().allocate_envs(seat_count)
        pairing_count = allocation.rival_pairing_count + allocation.probe_pairing_count
        return replace(allocation, rival_pairing_count=pairing_count, probe_pairing_count=0)

    def compute_partner_weights(self, statistics: ReturnStatistics) -> np.ndarray:
        return 1 - np.eye(self.settings.population_size)


class BrDivRoleObjective(PPOObjective):
    """Weighs returns against each other. Self-play has the weight 1, so `entropy_coeff` keeps its scale."""

    def compute_advantage_weights(self, coefficients: Coefficients, steps: Tensors) -> Tensor:
        """Return 1 in self-play. In cross-play: -w / (1 + 2w), or -w times L-BRDiv's `pair_weights`."""
        signed_weights = super().compute_advantage_weights(coefficients, steps)
        if "pair_weights" in steps:
            return signed_weights * steps["pair_weights"]
        return signed_weights / (1 - 2 * signed_weights.clamp(max=0))

    def standardize_partitions(
        self, weights: Tensors, advantages: Tensor, values: Tensor, acting: Tensor, advantage_weights: Tensor
    ) -> Tensors:
        """Standardise self-play and cross-play together. Steps of weight 0 still count in the means."""
        batch = super().standardize_partitions(weights, advantages, values, acting, torch.ones_like(acting))
        return batch | {
            "advantages": (advantage_weights * standardize_advantages(advantages, acting)).float()
        }

    def compute_loss(
        self, weights: Tensors, minibatch: Minibatch, coefficients: Coefficients, train_discriminator: bool
    ) -> tuple[Tensor, Tensors]:
        """The entropy bonus is the mean over self-play and cross-play, and not their sum."""
        entropy_coeff = coefficients.entropy_coeff / len(minibatch.partition_sizes)
        return super().compute_loss(
            weights, minibatch, replace(coefficients, entropy_coeff=entropy_coeff), train_discriminator
        )


class BrDivObjective(PairObjective):
    role_objective_class = BrDivRoleObjective


class BrDiv(Method):
    """Maximises (1 + 2w) Σ_i C[i, i] - w / (N - 1) Σ_{i≠j} C[i, j], where w is `lambda_xp`."""

    cross_play = True
    supports_adaptive_penalty = False
    matchmaker_class = UniformMatchmaker
    objective_class = BrDivObjective


class MultiplierUpdater(SamplePostprocessor):
    """Adds the step column `pair_weights`, relative to self-play, and then updates the `multipliers`."""

    column_names = ("partners",)

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def process_sample(self, sample: Sample, context: TrainingContext) -> Sample:
        settings = self.settings
        multipliers = context.state["multipliers"]
        pair_weights = compute_pair_weights(multipliers)
        members = sample.member_indices
        partners = sample.frames["partners"][: settings.rollout_fragment_length]
        is_teammate = np.arange(len(members)) % SEAT_COUNT == 0
        row_weights = np.where(is_teammate, pair_weights[members, partners], pair_weights[partners, members])

        statistics = context.statistics
        returns = np.where(statistics.episode_weights > 0, statistics.mean_returns, np.nan)[..., 0]
        context.state["multipliers"] = update_multipliers(
            multipliers, returns, settings.lagrange_margin, settings.lagrange_lr
        )
        return sample.with_steps(pair_weights=row_weights / pair_weights[members, members])


class LagrangianBrDiv(BrDiv):
    """Maximises Σ_i C[i, i], subject to C[i, i] - C[j, i] ≥ m and C[i, i] - C[i, j] ≥ m for all i ≠ j.

    `lambda_xp` scales the gradient from cross-play. At 1 it is the Lagrangian's.
    """

    def __init__(self, settings: Settings, env: BatchedEnv) -> None:
        super().__init__(settings, env)
        self.state = {"multipliers": np.zeros((2, settings.population_size, settings.population_size))}

    def create_postprocessors(self, env: BatchedEnv) -> list[SamplePostprocessor]:
        return [MultiplierUpdater(self.settings)]

    def figures(self, estimates: ReturnStatistics) -> dict[str, Any]:
        return {"max_lagrange_multiplier": float(self.state["multipliers"].max())}


def compute_pair_weights(multipliers: np.ndarray) -> np.ndarray:
    """Return the weight of each `[teammate, response]` pair's episodes, from `[(α, β), i, j]` multipliers.

    It is the size of the Lagrangian's derivative by C. Off the diagonal it is multiplied by N - 1, since a
    member's cross-play loss is a mean over that many partners.
    """
    alpha, beta = multipliers
    return np.diag(1 + (alpha + beta).sum(axis=1)) + (len(alpha) - 1) * (alpha.T + beta)


def update_multipliers(
    multipliers: np.ndarray, returns: np.ndarray, margin: float, learning_rate: float
) -> np.ndarray:
    """Return the `[(α, β), i, j]` multipliers after one step of projected gradient descent.

    Args:
        multipliers: α[i, j] belongs to C[i, i] - C[j, i] ≥ m, and β[i, j] to C[i, i] - C[i, j] ≥ m.
        returns: C. A constraint with a NaN in it keeps its multiplier.
        margin: m.
        learning_rate: The step for each unit of return by which a constraint is violated.
    """
    slacks = returns.diagonal()[:, None] - np.stack([returns.T, returns]) - margin
    return (multipliers - learning_rate * np.nan_to_num(slacks)).clip(min=0) * (1 - np.eye(len(returns)))
