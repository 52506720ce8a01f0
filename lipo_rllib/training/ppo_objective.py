"""LIPO's objective, optimised with PPO. Each member maximises

    J_SP - λ_XP · J_XP(rivals) - λ_MI · L_MI

J_SP is its self-play return, J_XP its cross-play return with its most compatible rivals, and L_MI the loss
of a discriminator that predicts its latent z from its action distribution (Charakorn et al., ICLR 2023).
`compute_advantage_weights` gives the first two terms their signs, and `compute_loss` adds the third.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from lipo_rllib.config.settings import Settings
from lipo_rllib.models.cpu_kernels import cast_to_precision
from lipo_rllib.models.distributions import ActionDistribution
from lipo_rllib.models.networks import Network, RecurrentContext
from lipo_rllib.models.policy import Policy
from lipo_rllib.training import losses
from lipo_rllib.training.advantage_estimation import ActorCriticObjective
from lipo_rllib.training.discriminator import create_discriminator, predict_latents
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.objective import Coefficients, Tensors
from lipo_rllib.training.ppo_batch import Minibatch


class PPOObjective(ActorCriticObjective):
    """The actor, its critics and its discriminator."""

    def __init__(
        self, policy: Policy, allocation: EnvAllocation, settings: Settings, members_per_model: int = 1
    ) -> None:
        super().__init__(policy, allocation, settings, members_per_model)
        self.networks = self.create_networks()
        #: A method points these at its own `pushes` and `penalty`, whose defaults call back to this class.
        self.advantage_weight_hook = self.compute_advantage_weights
        self.extra_loss_hook: Callable[..., Tensor | float] = self.compute_extra_loss

    def compute_advantage_weights(self, coefficients: Coefficients, steps: Tensors) -> Tensor:
        """Return 1 in self-play and -λ_XP in cross-play, broadcastable to `[model, time, sequence]`.

        The actor learns nothing from a step whose weight is 0. `steps` also holds the sample's `partners`,
        `member_indices` and extras.
        """
        device = steps["rewards"].device
        lambda_xp = torch.as_tensor(coefficients.lambda_xp, device=device).double().reshape(-1, 1, 1)
        sequence_counts = self.critics.sequence_counts
        is_self_play = torch.arange(sum(sequence_counts), device=device) < sequence_counts[0]
        return torch.where(is_self_play, 1.0, -lambda_xp)

    def compute_loss(
        self, weights: Tensors, minibatch: Minibatch, coefficients: Coefficients, train_discriminator: bool
    ) -> tuple[Tensor, Tensors]:
        """Return each model's loss and metrics. With P as PPO's clipped surrogate and H as the entropy:

            L = P(Â_SP) + P(-λ_XP Â_XP) - c_H (H_SP + H_XP) + λ_MI (L_MI,SP + L_MI,XP) + L_V,SP + L_V,XP

        The discriminator descends L_MI at full weight, so it can still be measured when λ_MI is 0.
        """
        columns = minibatch.columns
        inputs = minibatch.get_inputs()
        distribution = self._compute_distribution(weights, minibatch)
        log_probs = distribution.log_prob(columns["actions"].mT)
        entropy = distribution.entropy()
        row_losses = losses.compute_clipped_surrogate(
            log_probs, columns["log_probs"], columns["advantages"], self.settings.clip_param
        )
        row_losses = row_losses - coefficients.entropy_coeff * entropy
        row_losses = row_losses + self.extra_loss_hook(columns, distribution, log_probs)
        row_metrics = {"entropy": entropy}

        if train_discriminator and "discriminator" in weights:
            network = self.networks["discriminator"]
            network_weights = cast_to_precision(weights["discriminator"], self.settings.precision)
            logits = predict_latents(
                network, network_weights, self.policy, inputs, distribution, coefficients.lambda_mi
            )
            row_metrics["discriminator_loss"] = losses.compute_latent_cross_entropy(
                logits, columns["latents"]
            )
            row_metrics["discriminator_accuracy"] = logits.detach().max(1).indices == columns["latents"]
            row_losses = row_losses + row_metrics["discriminator_loss"]

        value_loss = self.critics.compute_loss(weights, minibatch)
        loss_weights = columns["loss_weights"]
        with torch.no_grad():
            total_weight = loss_weights.sum(1).clamp(min=1e-9)
            metrics = {
                name: (values * loss_weights).sum(1) / total_weight for name, values in row_metrics.items()
            }
        return (row_losses * loss_weights).sum(1) + value_loss, metrics | {"value_loss": value_loss.detach()}

    def compute_extra_loss(
        self, columns: Tensors, distribution: ActionDistribution, log_probs: Tensor
    ) -> Tensor | float:
        """Return a method's own term of the loss, for each `[model, row]` of a minibatch."""
        return 0.0

    def create_networks(self) -> dict[str, Network]:
        """Return the networks in the order in which they are initialised."""
        return {"actor": self.policy.actor} | self.critics.networks | create_discriminator(self.policy)

    def _compute_distribution(self, weights: Tensors, minibatch: Minibatch) -> ActionDistribution:
        columns = minibatch.columns
        inputs = minibatch.get_inputs()
        context = None
        if self.policy.memory_size:
            first_step = inputs.vector[:, : sum(minibatch.partition_sizes)]
            hidden_state = first_step[..., self.critics.hidden_state_columns]
            context = RecurrentContext(hidden_state, columns["continues"], columns["acting"])
        actor_weights = self.policy.actor.prepare_weights(self.cast_for_actor(weights["actor"]))
        return self.policy(
            actor_weights, inputs, columns["seats"], columns.get("masks"), context
        ).distribution
