"""The discriminator q(z | observation, seat, action distribution) of the mutual-information term."""

import torch
from torch import Tensor

from lipo_rllib.models.cpu_kernels import elu_
from lipo_rllib.models.distributions import ActionDistribution
from lipo_rllib.models.networks import Network, NetworkInputs
from lipo_rllib.models.policy import Policy
from lipo_rllib.training.losses import scale_gradient


def create_discriminator(policy: Policy) -> dict[str, Network]:
    """Return the network by its checkpoint key, or nothing if z takes one value."""
    if policy.num_latents == 1:
        return {}
    observed_size = policy.vector_size - policy.num_latents
    # At first nothing predicts z, and ReLUs would fit that by dying. With a small output layer the network
    # would start at a saddle, and pass the actor no gradient.
    return {
        "discriminator": policy.create_network(
            observed_size + policy.codec.output_size,
            policy.num_latents,
            gain=1,
            activation=elu_,
            first_column=policy.encoded_vector_size,
            constant_input_size=observed_size,
        )
    }


def predict_latents(
    network: Network,
    flat_weights: Tensor,
    policy: Policy,
    inputs: NetworkInputs,
    distribution: ActionDistribution,
    lambda_mi: float | Tensor,
) -> Tensor:
    """Return `[model, latent, row]` logits. The actor receives `lambda_mi` times their gradient."""
    input_indices = distribution.shared
    if input_indices is not None:
        inputs = policy.build_distinct_inputs(inputs)
    observations_and_seats = inputs.vector[..., : policy.vector_size - policy.num_latents]
    action_features = scale_gradient(distribution.get_features(), lambda_mi).mT
    vector = torch.cat([observations_and_seats, action_features], dim=2)
    logits, _ = network(network.prepare_weights(flat_weights), NetworkInputs(vector, inputs.pixels))
    if input_indices is None:
        return logits
    return logits.gather(2, input_indices[:, None].expand(-1, policy.num_latents, -1))
