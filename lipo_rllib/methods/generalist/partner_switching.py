"""Switching partners: a generalist's partner is replaced in mid-episode."""

import numpy as np

from lipo_rllib.methods.generalist.partner_noise import sample_uniforms
from lipo_rllib.rollout.controllers import NetworkController
from lipo_rllib.rollout.env_stepper import EnvStepper
from lipo_rllib.utils.seeding import EpisodeStream


def switch_partners(stepper: EnvStepper, probability: float) -> None:
    """With `probability`, replace each environment's partner by a uniform one, with a zero hidden state.

    A custom policy is promised whole episodes, so it neither leaves nor joins one.
    """
    networks = [x for x in stepper.controllers[1:] if isinstance(x, NetworkController)]
    candidates = np.unique(
        [network.first_policy_index + index for network in networks for index in range(len(network.weights))]
    )
    if not candidates.size:
        return
    uniforms = sample_uniforms(stepper, EpisodeStream.PARTNER_REPLACEMENT, stepper.step_counts, 2)[:, 0]
    is_replaced = (uniforms[:, :1] < probability) & np.isin(stepper.policy_mapping, candidates)
    indices = (uniforms[:, 1:].astype(np.float64) * len(candidates)).astype(np.int64)
    np.copyto(stepper.policy_mapping, candidates[indices], where=is_replaced)
    for network in networks:
        network.hidden_states[is_replaced.any(axis=1)] = 0
