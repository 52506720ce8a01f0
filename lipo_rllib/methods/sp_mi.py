"""SP_MI and Multi SP_MI: self-play with the mutual-information loss. A member is one model with one z."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lipo_envs import InputError
from lipo_envs.core.space_layout import Layout
from lipo_rllib.config.settings import Settings
from lipo_rllib.models.policy import Policy
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.method import Method
from lipo_rllib.training.objective import Tensors
from lipo_rllib.training.ppo_objective import PPOObjective
from lipo_rllib.training.sample import Sample

FIRST_LAYER = "hidden0.weight"
MAX_LATENTS = 256  # every step's input holds a one-hot z, so memory grows with the square of their number


class LatentMemberObjective(PPOObjective):
    """Trains one latent-conditioned actor, and exports a member without a latent for each value of z."""

    def __init__(
        self, policy: Policy, allocation: EnvAllocation, settings: Settings, members_per_model: int = 1
    ) -> None:
        super().__init__(policy, allocation, settings, members_per_model)
        self.member_policy = Policy(
            policy.layout, policy.hidden_sizes, 1, policy.memory_size, encoder_spec=policy.encoder_spec
        )
        latent_stop = policy.vector_size - policy.actor.first_column
        self.latent_columns = slice(latent_stop - members_per_model, latent_stop)
        # A member keeps the one column that its z selects. Its input there is always 1, so that is a bias.
        actor = policy.actor
        indices = actor.unpack_weights(torch.arange(actor.parameter_count).expand(members_per_model, -1))
        split_points = [self.latent_columns.start, self.latent_columns.stop]
        earlier_columns, latent_columns, later_columns = indices[FIRST_LAYER].tensor_split(
            split_points, dim=2
        )
        own_column = latent_columns.diagonal(dim1=0, dim2=2).T[..., None]
        indices[FIRST_LAYER] = torch.cat([earlier_columns, own_column, later_columns], dim=2)
        #: [latent, member's parameter]: the index of that parameter among its model's.
        self.parameter_indices = actor.pack_weights(indices)

    def initialize_model(self, model_index: int, iteration: int = 0) -> Tensors:
        weights = super().initialize_model(model_index, iteration)
        if self.members_per_model > 1:  # with small latent weights, all values of z follow one first gradient
            first_layer = self.policy.actor.unpack_weights(weights["actor"][None])[FIRST_LAYER]
            latent_weights = first_layer[0, :, self.latent_columns]
            latent_weights /= latent_weights.square().mean().sqrt()
        return weights

    def export_actors(self, weights: Tensors) -> Tensor:
        return weights["actor"][:, self.parameter_indices].flatten(0, 1)

    def load_sample(self, weights: Tensors, sample: Sample, rng: np.random.Generator) -> Tensors:
        """All seats in a member's environments have that member's z."""
        latents = np.broadcast_to(
            sample.member_indices % self.members_per_model, sample.frames["latents"].shape
        )
        return super().load_sample(weights, replace(sample, frames=sample.frames | {"latents": latents}), rng)


class MultiSpMi(Method):
    """Independent models with `num_latents` members each."""

    objective_class = LatentMemberObjective

    def make_policy(self, layout: Layout) -> Policy:
        return self.create_policy(layout, self.group_size())


class SpMi(MultiSpMi):
    """One model for the whole population."""

    def group_size(self) -> int:
        size = self.settings.population_size
        if size > MAX_LATENTS:
            raise InputError(
                f"method=sp-mi makes at most {MAX_LATENTS} members, not {size}. Try method=multi-sp-mi"
            )
        return size
