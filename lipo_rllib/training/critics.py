"""PPO's value functions: one for self-play and one for cross-play."""

import math
from functools import partial
from itertools import pairwise
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from lipo_rllib.models.cpu_kernels import cast_to_precision
from lipo_rllib.models.networks import Network, NetworkInputs
from lipo_rllib.models.policy import Policy
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.losses import update_running_moments
from lipo_rllib.training.objective import Tensors
from lipo_rllib.training.ppo_batch import Minibatch

SELF_PLAY_CRITIC = "self_play_critic"
CROSS_PLAY_CRITIC = "cross_play_critic"
MAX_PARTNERS = 4096
PARTNER_CODE_SIZE = 8
VALUE_MOMENT_RATE = 0.1
MAX_CPU_ROWS_PER_PASS = 8192  # more would exceed the cache


class Critics:
    """A model's sequences form consecutive partitions, and each partition has a critic.

    Critics read the actor's inputs and hidden state, and other seats' observations. The cross-play critic
    also reads a fixed random code of the partner. They predict returns in units of `value_moments`.
    """

    def __init__(
        self, policy: Policy, allocation: EnvAllocation, members_per_model: int, precision: str
    ) -> None:
        self.policy = policy
        self.seat_count = allocation.seat_count
        self.model_count = allocation.members // members_per_model
        self.precision = precision
        #: The input columns that hold the actor's hidden state. Whether the seat acts precedes them.
        self.hidden_state_columns = slice(
            policy.actor.vector_size + 1, policy.actor.vector_size + 1 + policy.memory_size
        )
        other_observation_size = allocation.critic_observed_seat_count * policy.observation_vector_size
        input_size = self.hidden_state_columns.stop + other_observation_size
        self.networks: dict[str, Network] = {}
        self.sequence_counts: list[int] = []
        for name, pairing_count, code_size in (
            (SELF_PLAY_CRITIC, members_per_model * allocation.self_play_env_count, 0),
            (CROSS_PLAY_CRITIC, allocation.rival_pairing_count, PARTNER_CODE_SIZE),
        ):
            if pairing_count:
                self.networks[name] = policy.create_network(
                    input_size + code_size, 1, gain=1, first_column=policy.encoded_vector_size
                )
                self.sequence_counts.append(pairing_count * allocation.seat_count)
        code_shape = (allocation.policy_count, PARTNER_CODE_SIZE)
        codes = np.random.default_rng(0).standard_normal(code_shape, np.float32)
        self.partner_codes = torch.from_numpy(codes) / 2

    def build_inputs(self, frames: Tensors, seats: Tensor, partner_codes: Tensor) -> NetworkInputs:
        """Return `[model, frame, sequence, value]` inputs. The actor reads the start of the same vector."""
        policy = self.policy
        one_hots = policy.encode_seats_and_latents(seats, frames["latents"])
        extras = [frames["previous_steps"]] if policy.previous_step_size else []
        extras += [frames["acting"][..., None].float(), frames["hidden_states"]]
        for seat_offset, observations in enumerate(frames["other_observations"].unbind(3), 1):
            other_seats = one_hots[..., : self.seat_count].roll(seat_offset, 3)
            extras.append(policy.normalize_observations(observations, other_seats))
        extras.append(torch.embedding(partner_codes, frames["partners"]))
        return policy.build_inputs(frames["observations"], one_hots, *extras)

    def predict_values(self, weights: Tensors, inputs: NetworkInputs, first_final_frame: int) -> Tensor:
        """Return the `[model, frame, sequence]` values, in units of reward.

        The frames from `first_final_frame` on hold the ends of episodes. Their count differs between shards.
        """
        model_count = len(inputs.vector)
        values = []
        first_sequence = 0
        for critic_index, (name, sequence_count) in enumerate(
            zip(self.networks, self.sequence_counts, strict=True)
        ):
            sequences = slice(first_sequence, first_sequence + sequence_count)
            first_sequence = sequences.stop
            outputs = []
            for frames in self._plan_passes(inputs.vector, first_final_frame, sequence_count):
                index = (slice(None), frames, sequences)
                rows = inputs.map(itemgetter(index)).map(lambda column: column.flatten(1, 2))
                outputs.append(
                    self.evaluate_critic(name, weights[name], rows).view(model_count, -1, sequence_count)
                )
            mean, std = _get_mean_and_std(weights["value_moments"][:, critic_index])
            values.append(mean + std * torch.cat(outputs, dim=1))
        return torch.cat(values, dim=2)

    def _plan_passes(self, vector: Tensor, first_final_frame: int, sequence_count: int) -> list[slice]:
        """Return the frames of each pass.

        A pass's size selects its kernel, and so its rounding. It must therefore not depend on the shard.
        """
        if not vector.is_cpu:
            return [slice(None)]
        row_count = self.model_count * first_final_frame * sequence_count
        pass_count = min(math.ceil(row_count / MAX_CPU_ROWS_PER_PASS), first_final_frame)
        starts = [index * first_final_frame // pass_count for index in range(pass_count)]
        bounds = [*starts, *range(first_final_frame, vector.shape[1] + 1)]
        return [slice(start, stop) for start, stop in pairwise(bounds)]

    def normalize_targets(self, weights: Tensors, critic_index: int, returns: Tensor) -> Tensor:
        """Update a critic's `value_moments` in place, and return the `[model, time, sequence]` targets."""
        moments = weights["value_moments"][:, critic_index]
        moments[:] = update_running_moments(moments, returns, VALUE_MOMENT_RATE)
        mean, std = _get_mean_and_std(moments)
        return (returns - mean) / std

    def compute_loss(self, weights: Tensors, minibatch: Minibatch) -> Tensor:
        """Return each model's sum over critics of the mean squared error."""
        errors = []
        for critic_index, name in enumerate(self.networks):
            select_rows = partial(minibatch.select_partition, critic_index=critic_index)
            values = self.evaluate_critic(name, weights[name], minibatch.get_inputs().map(select_rows))
            errors.append((values[:, 0] - select_rows(minibatch.columns["targets"])).square().mean(1))
        return sum(errors[1:], errors[0])

    def evaluate_critic(self, name: str, flat_weights: Tensor, inputs: NetworkInputs) -> Tensor:
        """Return one critic's `[model, 1, row]` outputs."""
        network = self.networks[name]
        policy = self.policy
        weights = network.prepare_weights(cast_to_precision(flat_weights, self.precision))
        if not (policy.has_constant_observation and name == SELF_PLAY_CRITIC):
            return network(weights, inputs)[0]
        # With a constant observation, self-play rows differ only by seat, latent and whether the seat acts.
        vector = inputs.vector[..., : network.vector_size]
        input_indices = 2 * policy.get_seat_latent_indices(inputs) + vector[..., policy.vector_size].long()
        distinct_count = 2 * self.seat_count * policy.num_latents
        distinct_vectors = vector.new_zeros(len(vector), distinct_count, network.vector_size)
        distinct_vectors.scatter_(1, input_indices[..., None].expand_as(vector), vector)
        return network(weights, NetworkInputs(distinct_vectors))[0].gather(2, input_indices[:, None])


def _get_mean_and_std(moments: Tensor) -> tuple[Tensor, Tensor]:
    _, mean, variance = moments[..., None, None].unbind(1)
    return mean, variance.sqrt() + 1e-6 * mean.abs() + 1e-100
