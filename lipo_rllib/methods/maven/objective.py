"""MAVEN's networks and loss."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from lipo_rllib.config.settings import Settings
from lipo_rllib.methods.maven import qmix
from lipo_rllib.methods.maven.replay_buffer import ReplayBuffer
from lipo_rllib.models.cpu_kernels import elu_
from lipo_rllib.models.distributions import ActionDistribution
from lipo_rllib.models.networks import Network, NetworkInputs, RecurrentContext
from lipo_rllib.models.policy import Policy
from lipo_rllib.training import losses
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.objective import Coefficients, Objective, Tensors
from lipo_rllib.training.sample import Sample

TARGET_NETWORKS = ("utility", "mixer")
UTILITY_GAIN = 0.05
MIXER_GAIN = 0.3
CURRENT_FRAMES = slice(None, -1)  # those that a sequence's steps start from
NEXT_FRAMES = slice(1, None)


class QMixObjective(Objective[Tensors]):
    """A member's outputs are its seat's utilities: its model's network, with the output layer of its z.

    Minibatches are `[member, frame, sequence, ...]`. The mixer and the discriminator serve a whole model, so
    they take `[model, frame, sequence, ...]`, in which its members' sequences follow each other.
    """

    def __init__(
        self,
        policy: Policy,
        allocation: EnvAllocation,
        settings: Settings,
        members_per_model: int,
        has_masks: bool,
    ) -> None:
        super().__init__(policy, allocation, settings, members_per_model)
        self.networks = self._create_networks()
        self.replay_buffer = ReplayBuffer(policy, allocation, settings, has_masks)

    def initialize_model(self, model_index: int, iteration: int = 0) -> Tensors:
        weights = super().initialize_model(model_index, iteration)
        return {
            **weights,
            **{f"target.{name}": weights[name].clone() for name in TARGET_NETWORKS},
            **self.replay_buffer.create_state(self.members_per_model),
            "reward_moments": torch.zeros(3, 3, dtype=torch.float64),
            "gradient_steps": torch.zeros(1, dtype=torch.int64),
        }

    def estimate_extra_memory(self) -> dict[str, int]:
        policy = self.policy
        # About what the networks keep of a seat's frame for the gradient.
        float_count = (
            4 * sum(policy.hidden_sizes) + 30 * policy.memory_size + 4 * policy.recorded_observation_size
        )
        float_count += 8 * qmix.MIXER_WIDTH + 2 * self.members_per_model
        if not policy.has_constant_observation:
            float_count += 8 * policy.codec.output_size
        sequence_count = (
            self.allocation.members * self.settings.replay_batch_size * self.allocation.seat_count
        )
        step_bytes = 4 * float_count * sequence_count * (self.replay_buffer.sequence_length + 1)
        return {
            "replay_batch_size, replay_sequence_length or population_size": step_bytes,
            "replay_size, replay_sequence_length or population_size": 3 * self.replay_buffer.byte_count,
        }

    def export_actors(self, weights: Tensors) -> Tensor:
        member_weights = {}
        for name, tensor in self.networks["utility"].unpack_weights(weights["utility"]).items():
            if name.startswith("output"):
                member_weights[name] = tensor.reshape(len(tensor) * self.members_per_model, -1)
            else:
                member_weights[name] = tensor.repeat_interleave(self.members_per_model, 0)
        return self.policy.actor.pack_weights(member_weights)

    @torch.no_grad()
    def load_sample(self, weights: Tensors, sample: Sample, rng: np.random.Generator) -> Tensors:
        """Add the sample to the replay buffer, and return the numbers that choose each minibatch from it."""
        settings = self.settings
        self.replay_buffer.add_sample(weights, sample.select_columns(None))
        moments = weights["reward_moments"]
        rewards = self.group_by_model(sample.steps["rewards"], moments.device).double()
        terminated = self.group_by_model(sample.steps["terminated"], moments.device).double()
        qmix.update_reward_moments(moments, rewards, 1 - terminated, settings.gamma)
        shape = (
            settings.num_epochs * settings.num_minibatches,
            self.members_per_model,
            settings.replay_batch_size,
        )
        return {"uniforms": torch.as_tensor(rng.random(shape), device=moments.device)}

    def iterate_minibatches(
        self, weights: Tensors, inputs: Tensors, coefficients: Coefficients
    ) -> Iterator[Tensors]:
        for uniforms in inputs["uniforms"]:
            yield self.replay_buffer.sample_sequences(weights, uniforms)
            weights["gradient_steps"] += 1
            is_target_due = weights["gradient_steps"] % self.settings.target_update_interval == 0
            for name in TARGET_NETWORKS:
                target = weights[f"target.{name}"]
                target.copy_(weights[name].detach().where(is_target_due, target))

    def compute_loss(
        self, weights: Tensors, minibatch: Tensors, coefficients: Coefficients, train_discriminator: bool
    ) -> tuple[Tensor, Tensors]:
        """L = mean (Q_tot(s, a, z) - sg y)² + λ_MI · mean -log q(z | the sequence so far), for each model.

        In y the next actions are the best by the online utilities, and the target networks value them.
        The discriminator descends its term at full weight, so it can still be measured when λ_MI is 0.
        """
        # With a constant observation, one sequence gives the utilities for all of a member's.
        is_constant = self.policy.has_constant_observation and "masks" not in minibatch
        distinct = (
            {name: column[:, :, :1] for name, column in minibatch.items()} if is_constant else minibatch
        )
        inputs = self._build_inputs(distinct)
        utilities, softmax = self._compute_utilities(weights, inputs, distinct)
        distinct_state = self._build_state(inputs, distinct)
        state = self._build_state(self._build_inputs(minibatch), minibatch) if is_constant else distinct_state
        values = self._compute_team_values(
            weights, utilities, minibatch["actions"], minibatch, state, CURRENT_FRAMES
        )

        rewards = self._join_members(minibatch["rewards"])[:, CURRENT_FRAMES]
        nonterminal = self._join_members(~minibatch["terminated"])[:, CURRENT_FRAMES]
        has_step = self._join_members(minibatch["has_step"])
        gamma = self.settings.gamma
        with torch.no_grad():
            targets = qmix.standardize_rewards(weights["reward_moments"], rewards, nonterminal, gamma)
            if (nonterminal & has_step[:, CURRENT_FRAMES]).any():
                target_weights = {name: weights[f"target.{name}"] for name in TARGET_NETWORKS}
                best_actions = torch.stack(
                    [head.get_features().max(1).indices for head in softmax.heads], dim=2
                )
                best_actions = best_actions.view_as(distinct["actions"])
                target_utilities, _ = self._compute_utilities(target_weights, inputs, distinct)
                next_values = self._compute_team_values(
                    target_weights, target_utilities, best_actions, minibatch, state, NEXT_FRAMES
                )
                targets = qmix.compute_td_targets(
                    targets,
                    next_values,
                    nonterminal.float(),
                    has_step[:, NEXT_FRAMES],
                    gamma,
                    self.settings.lambda_,
                )
        loss = _compute_masked_mean((values - targets).square(), has_step[:, CURRENT_FRAMES])
        metrics = {"value_loss": loss.detach()}

        if train_discriminator and "discriminator" in weights:
            cross_entropy, accuracy = self._predict_latents(
                weights, softmax, distinct_state, distinct, coefficients.lambda_mi
            )
            loss = loss + cross_entropy
            metrics |= {"discriminator_loss": cross_entropy.detach(), "discriminator_accuracy": accuracy}
        return loss, metrics

    def _create_networks(self) -> dict[str, Network]:
        policy = self.policy
        seat_count = self.allocation.seat_count
        latent_count = self.members_per_model
        state_size = seat_count * (policy.observation_vector_size + 1)
        output_size = policy.codec.output_size
        networks = {
            # Generating an output layer linearly from a one-hot z is choosing one of that many layers.
            "utility": policy.create_network(
                policy.actor.vector_size,
                latent_count * output_size,
                UTILITY_GAIN,
                first_column=policy.actor.first_column,
                memory_size=policy.memory_size,
            ),
            "mixer": policy.create_network(
                state_size + latent_count, qmix.get_mixer_parameter_count(seat_count), MIXER_GAIN
            ),
        }
        if latent_count > 1:
            networks["discriminator"] = policy.create_network(
                seat_count * output_size + state_size,
                latent_count,
                1,
                memory_size=policy.memory_size,
                activation=elu_,
            )
        return networks

    def _build_inputs(self, columns: Tensors) -> NetworkInputs:
        """Return `[member, frame, sequence, seat, value]` inputs."""
        observations = columns["observations"]
        one_hots = self.policy.get_constants(observations.device).seat_latent_one_hots
        extras = [columns["previous_steps"]] if "previous_steps" in columns else []
        return self.policy.build_inputs(
            observations, one_hots.expand(*observations.shape[:3], -1, -1), *extras
        )

    def _compute_utilities(
        self, weights: Tensors, inputs: NetworkInputs, columns: Tensors
    ) -> tuple[Tensor, ActionDistribution]:
        """Return `[member, action, frame × sequence × seat]` utilities, and their masked softmax."""
        actor = self.policy.actor
        acting = columns["acting"]
        context = None
        if "hidden_states" in columns:
            continues = columns["continues"][..., None].expand_as(acting).flatten(1).float()
            context = RecurrentContext(
                columns["hidden_states"].flatten(1, 2), continues, acting.flatten(1).float()
            )
        rows = inputs.map(lambda column: column.flatten(1, 3))
        utilities, _ = actor(actor.prepare_weights(self.export_actors(weights)), rows, context)
        if self.settings.centre_utilities:
            utilities = qmix.center_utilities(utilities, self.policy.codec.output_sizes)
        seats = torch.arange(self.allocation.seat_count, device=acting.device).expand_as(acting).flatten(1)
        masks = columns["masks"].flatten(1, 3) if "masks" in columns else None
        return utilities, ActionDistribution(self.policy.codec, utilities, seats, masks)

    def _build_state(self, inputs: NetworkInputs, columns: Tensors) -> NetworkInputs:
        """Return `[model, frame, sequence, value]`: all observations, `acting`, and seat 0's images."""
        observations = inputs.vector[..., : self.policy.observation_vector_size]
        pixels = None if inputs.pixels is None else inputs.pixels[:, :, :, 0]
        vector = torch.cat([observations.flatten(3), columns["acting"]], dim=3)
        return NetworkInputs(vector, pixels).map(self._join_members)

    def _compute_team_values(
        self,
        weights: Tensors,
        utilities: Tensor,
        actions: Tensor,
        columns: Tensors,
        state: NetworkInputs,
        frames: slice,
    ) -> Tensor:
        """Return the `[model, frame, sequence]` Q_tot of the `[member, frame, sequence, seat, head]` actions.

        A seat's utility is the sum over its heads, and 0 while it does not act.
        """
        device = utilities.device
        row_count = utilities.shape[2]
        _, frame_count, _, seat_count, _ = actions.shape
        head_sizes = torch.tensor(self.policy.codec.output_sizes, device=device)
        indices = (actions + head_sizes.cumsum(0) - head_sizes) * row_count
        indices = indices + torch.arange(row_count, device=device).view(frame_count, -1, seat_count, 1)
        head_utilities = utilities.flatten(1).gather(1, indices.flatten(1)).view_as(indices)
        if (head_usage := self.policy.codec.get_head_usage(device)) is not None:
            head_utilities = head_utilities * head_usage.T
        seat_utilities = self._join_members(head_utilities.sum(4) * columns["acting"])[:, frames]
        latent_one_hots = torch.eye(self.members_per_model, device=device)[self._get_latents(seat_utilities)]
        state = state.map(lambda column: column[:, frames].flatten(1, 2))
        mixer_inputs = NetworkInputs(
            torch.cat([state.vector, latent_one_hots.flatten(1, 2)], dim=2), state.pixels
        )
        mixer_parameters = self._evaluate_network("mixer", weights, mixer_inputs)
        values = qmix.mix_utilities(mixer_parameters, seat_utilities.flatten(1, 2).mT.contiguous())
        return values.view(seat_utilities.shape[:3])

    def _predict_latents(
        self,
        weights: Tensors,
        softmax: ActionDistribution,
        state: NetworkInputs,
        columns: Tensors,
        lambda_mi: float,
    ) -> tuple[Tensor, Tensor]:
        """Return each model's mean -log q(z), and how often the most probable z is the true one."""
        acting = columns["acting"]
        probabilities = losses.scale_gradient(softmax.get_features(), lambda_mi) * acting.flatten(1)[:, None]
        features = self._join_members(probabilities.mT.reshape(*acting.shape[:3], -1))
        inputs = NetworkInputs(torch.cat([features, state.vector], dim=3), state.pixels)
        has_step = self._join_members(columns["has_step"]).flatten(1)
        context = None
        if self.policy.memory_size:
            hidden_state = features.new_zeros(len(features), features.shape[2], self.policy.memory_size)
            continues = self._join_members(columns["continues"]).flatten(1).float()
            context = RecurrentContext(hidden_state, continues, has_step.float())
        rows = inputs.map(lambda column: column.flatten(1, 2))
        logits = self._evaluate_network("discriminator", weights, rows, context)
        latents = self._get_latents(features).flatten(1)
        is_correct = logits.detach().max(1).indices == latents
        cross_entropy = losses.compute_latent_cross_entropy(logits, latents)
        return _compute_masked_mean(cross_entropy, has_step), _compute_masked_mean(is_correct, has_step)

    def _evaluate_network(
        self, name: str, weights: Tensors, inputs: NetworkInputs, context: RecurrentContext | None = None
    ) -> Tensor:
        network = self.networks[name]
        return network(network.prepare_weights(weights[name]), inputs, context)[0]

    def _join_members(self, column: Tensor) -> Tensor:
        """Convert `[member, frame, sequence, ...]` to `[model, frame, sequence, ...]`."""
        return column.unflatten(0, (-1, self.members_per_model)).transpose(1, 2).flatten(2, 3)

    def _get_latents(self, column: Tensor) -> Tensor:
        """Return the z of each `[model, frame, sequence]` of `column`."""
        sequence_count = column.shape[2]
        latents = (
            torch.arange(sequence_count, device=column.device) * self.members_per_model // sequence_count
        )
        return latents.expand(column.shape[:3])


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).flatten(1).sum(1) / mask.flatten(1).sum(1)
