"""LIPO as published: all pairs play, each with its own critic, and only the best partner is penalised."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lipo_envs import BatchedEnv
from lipo_rllib.models.networks import Network, NetworkInputs
from lipo_rllib.models.policy import Policy
from lipo_rllib.training.critics import CROSS_PLAY_CRITIC, SELF_PLAY_CRITIC, Critics
from lipo_rllib.training.discriminator import create_discriminator
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.matchmaking import Matchmaker, allocate_partners, compute_aggregator_weights
from lipo_rllib.training.method import Method
from lipo_rllib.training.objective import Coefficients, Tensors
from lipo_rllib.training.postprocessing import SamplePostprocessor, TrainingContext
from lipo_rllib.training.ppo_batch import Minibatch
from lipo_rllib.training.ppo_objective import PPOObjective
from lipo_rllib.training.return_statistics import ReturnStatistics
from lipo_rllib.training.sample import Sample
from lipo_rllib.utils.seeding import IterationStream, create_iteration_rng


class AllPairsMatchmaker(Matchmaker):
    """A member's cross-play environments go to all the others, in order and in equal parts."""

    def allocate_envs(self, seat_count: int) -> EnvAllocation:
        allocation = replace(super().allocate_envs(seat_count), critic_observed_seat_count=0)
        if allocation.members == 1:
            return allocation
        requested_count = allocation.rival_pairing_count + allocation.probe_pairing_count
        partner_count = allocation.members - 1
        pairing_count = partner_count * max(1, requested_count // partner_count)
        spare_env_count = max(0, requested_count - pairing_count) * seat_count
        return replace(
            allocation,
            self_play_env_count=allocation.self_play_env_count + spare_env_count,
            rival_pairing_count=pairing_count,
            probe_pairing_count=0,
        )

    def compute_partner_weights(self, statistics: ReturnStatistics) -> np.ndarray:
        return 1 - np.eye(self.settings.population_size)


class PairCritics(Critics):
    """One critic for self-play and one for each partner. They read only the observation."""

    def __init__(
        self, policy: Policy, allocation: EnvAllocation, members_per_model: int, precision: str
    ) -> None:
        super().__init__(policy, allocation, members_per_model, precision)
        partners = range(allocation.members - 1)
        # The observation starts the input vector, and a network reads no more of that than its size.
        network = policy.create_network(policy.observation_vector_size, 1, gain=1)
        names = [SELF_PLAY_CRITIC, *(f"{CROSS_PLAY_CRITIC}_{partner}" for partner in partners)]
        self.networks = dict.fromkeys(names, network)
        cross_play_count = allocation.rival_pairing_count * allocation.seat_count
        self.sequence_counts[1:] = [cross_play_count // len(partners) for _ in partners]

    def evaluate_critic(self, name: str, flat_weights: Tensor, inputs: NetworkInputs) -> Tensor:
        if not self.policy.has_constant_observation:
            return super().evaluate_critic(name, flat_weights, inputs)
        network = self.networks[name]
        value, _ = network(network.unpack_weights(flat_weights), NetworkInputs(inputs.vector[:, :1]))
        return value.expand(-1, -1, inputs.vector.shape[1]).contiguous()

    def compute_loss(self, weights: Tensors, minibatch: Minibatch) -> Tensor:
        """The cross-play critics run as one stack, with `[model, partner]` flattened into its first axis."""
        _, *cross_play_names = self.networks
        if not cross_play_names:
            return super().compute_loss(weights, minibatch)
        self_play_size, *cross_play_sizes = minibatch.partition_sizes
        halves = replace(minibatch, partition_sizes=[self_play_size, sum(cross_play_sizes)])

        def select_self_play(column: Tensor) -> Tensor:
            return halves.select_partition(column, 0)

        def select_cross_play(column: Tensor) -> Tensor:
            rows = halves.select_partition(column, 1).unflatten(
                1, (-1, len(cross_play_names), cross_play_sizes[0])
            )
            return rows.transpose(1, 2).flatten(0, 1).flatten(1, 2)

        self_play_weights = weights[SELF_PLAY_CRITIC]
        cross_play_weights = torch.stack([weights[name] for name in cross_play_names], dim=1).flatten(0, 1)
        errors = []
        for stack, select_rows in (
            (self_play_weights, select_self_play),
            (cross_play_weights, select_cross_play),
        ):
            inputs = minibatch.get_inputs().map(select_rows)
            values = self.evaluate_critic(SELF_PLAY_CRITIC, stack, inputs)[:, 0]
            error = (values - select_rows(minibatch.columns["targets"])).square().mean(1)
            errors.append(error.view(len(self_play_weights), -1).sum(1))
        return errors[0] + errors[1]


class BestRivalObjective(PPOObjective):
    """The actor learns only from self-play, and from play with the extra `best_rivals`."""

    critics_class = PairCritics

    def create_networks(self) -> dict[str, Network]:
        return {"actor": self.policy.actor} | create_discriminator(self.policy) | self.critics.networks

    def compute_advantage_weights(self, coefficients: Coefficients, steps: Tensors) -> Tensor:
        advantage_weights = super().compute_advantage_weights(coefficients, steps)
        if "best_rivals" not in steps:
            return advantage_weights
        partners = steps["partners"]
        return advantage_weights * (
            (partners == steps["best_rivals"]) | (partners == steps["member_indices"])
        )


class BestRivalSelector(SamplePostprocessor):
    """Adds the extra `best_rivals`: each member's partner of the highest return. Ties break at random."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def process_sample(self, sample: Sample, context: TrainingContext) -> Sample:
        rng = create_iteration_rng(self.seed, context.iteration, IterationStream.RIVAL_TIES)
        weights = compute_aggregator_weights(context.statistics.returns(), "max", 1)
        return sample.with_extras(best_rivals=allocate_partners(weights, 1, rng)[..., None])


class LipoPaper(Method):
    cross_play = True
    matchmaker_class = AllPairsMatchmaker
    objective_class = BestRivalObjective
    supports_adaptive_penalty = False

    def create_postprocessors(self, env: BatchedEnv) -> list[SamplePostprocessor]:
        return [BestRivalSelector(self.settings.seed)] if self.plan.members > 1 else []

    def figures(self, estimates: ReturnStatistics) -> dict[str, Any]:
        returns = estimates.returns()
        np.fill_diagonal(returns, np.nan)
        best_returns = np.fmax.reduce(returns, axis=1)
        if np.isnan(best_returns).all():
            return {}
        return {"rival_cross_play_return": float(np.nanmean(best_returns))}
