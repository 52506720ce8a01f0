"""PPO for a teammate and its response, each with its own actor, critics and advantage statistics."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from lipo_envs import InputError
from lipo_rllib.config.settings import Settings
from lipo_rllib.methods.pairs.seat_merging import (
    SEAT_COUNT,
    count_encoder_parameters,
    create_merged_policy,
    merge_seat_actors,
)
from lipo_rllib.models.policy import Policy
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.objective import Coefficients, Objective, Tensors, select_tensors
from lipo_rllib.training.ppo_batch import Minibatch
from lipo_rllib.training.ppo_objective import PPOObjective
from lipo_rllib.training.sample import Sample

#: The prefixes of the two roles' checkpoint keys.
ROLE_PREFIXES = ("teammate.", "response.")


class PairObjective(Objective[tuple[Minibatch, ...]]):
    """Trains each role on the rows of its seats. A member is both roles, merged into one plain actor.

    The teammate has seat 0 in a model's first member, and seat 1 in its second if `members_per_model` is 2.
    The roles share only the actor's encoder or CNNs, of which a plain actor has one set.

    Raises:
        InputError: The environment does not have two seats.
    """

    role_objective_class: type[PPOObjective] = PPOObjective

    def __init__(
        self, policy: Policy, allocation: EnvAllocation, settings: Settings, members_per_model: int = 1
    ) -> None:
        if allocation.seat_count != SEAT_COUNT:
            raise InputError(
                f"method={settings.method} needs an environment with {SEAT_COUNT} seats, "
                f"and {settings.env} has {allocation.seat_count}"
            )
        super().__init__(policy, allocation, settings, members_per_model)
        self.member_policy = create_merged_policy(policy)
        self.role_objective = self.role_objective_class(policy, allocation, settings, members_per_model)
        critics = self.role_objective.critics
        critics.sequence_counts = [count // SEAT_COUNT for count in critics.sequence_counts]
        self.is_capturable = self.role_objective.is_capturable
        self.networks = {
            prefix + name: network
            for prefix in ROLE_PREFIXES
            for name, network in self.role_objective.networks.items()
        }
        members, rows = np.divmod(
            np.arange(members_per_model * allocation.rows_per_member), allocation.rows_per_member
        )
        roles = (members + rows) % SEAT_COUNT
        #: [role, sequence]: indices into a model's sequences.
        self.role_sequences = torch.from_numpy(roles.argsort(kind="stable").reshape(SEAT_COUNT, -1))

    def initialize_model(self, model_index: int, iteration: int = 0) -> Tensors:
        weights: Tensors = {}
        for role, prefix in enumerate(ROLE_PREFIXES):
            role_weights = self.role_objective.initialize_model(SEAT_COUNT * model_index + role, iteration)
            weights |= {prefix + name: tensor for name, tensor in role_weights.items()}
        return weights

    def export_actors(self, weights: Tensors) -> Tensor:
        actors = torch.stack([role_weights["actor"] for role_weights in self._split_roles(weights)], dim=1)
        return self.merge_roles(actors)

    def merge_roles(self, actors: Tensor) -> Tensor:
        """Return the members' `[member, parameter]` weights, from `[model, role, parameter]` actors."""
        seatings = torch.stack([actors, actors.flip(1)][: self.members_per_model], dim=1)
        return merge_seat_actors(self.policy, self.member_policy, seatings.flatten(0, 1))

    def load_sample(self, weights: Tensors, sample: Sample, rng: np.random.Generator) -> Tensors:
        teammate_weights = select_tensors(ROLE_PREFIXES[0], weights)
        inputs = self.role_objective.load_sample(teammate_weights, sample, rng)
        # The half of a merged hidden state that belongs to the other seat is zero.
        first_half, second_half = inputs["frames/hidden_states"].tensor_split(SEAT_COUNT, dim=3)
        return inputs | {
            "frames/hidden_states": first_half + second_half,
            "role_sequences": self.role_sequences.to(teammate_weights["actor"].device),
        }

    def iterate_minibatches(
        self, weights: Tensors, inputs: Tensors, coefficients: Coefficients
    ) -> Iterator[tuple[Minibatch, ...]]:
        iterators = []
        for prefix, sequences in zip(ROLE_PREFIXES, inputs["role_sequences"], strict=True):
            role_columns = {
                name: column.index_select(2, sequences)
                for name, column in inputs.items()
                if name.startswith(("frames/", "steps/", "member_indices"))
            }
            role_inputs = inputs | role_columns | {"sequence_indices": sequences}
            role_weights = select_tensors(prefix, weights)
            iterators.append(self.role_objective.iterate_minibatches(role_weights, role_inputs, coefficients))
        return zip(*iterators, strict=True)

    def compute_loss(
        self,
        weights: Tensors,
        minibatch: tuple[Minibatch, ...],
        coefficients: Coefficients,
        train_discriminator: bool,
    ) -> tuple[Tensor, Tensors]:
        """Return the sum of the roles' losses, and the means of their metrics."""
        (teammate_loss, teammate_metrics), (response_loss, response_metrics) = (
            self.role_objective.compute_loss(role_weights, role_minibatch, coefficients, train_discriminator)
            for role_weights, role_minibatch in zip(self._split_roles(weights), minibatch, strict=True)
        )
        metrics = {name: (values + response_metrics[name]) / 2 for name, values in teammate_metrics.items()}
        return teammate_loss + response_loss, metrics

    def _split_roles(self, weights: Tensors) -> tuple[Tensors, Tensors]:
        """Return each role's weights. The response's actor starts with the teammate's encoder."""
        teammate, response = (select_tensors(prefix, weights) for prefix in ROLE_PREFIXES)
        if encoder_size := count_encoder_parameters(self.policy):
            parts = [teammate["actor"][:, :encoder_size], response["actor"][:, encoder_size:]]
            response["actor"] = torch.cat(parts, dim=1)
        return teammate, response
