"""CoMeDi's mixed play: self-play from the states that a mixture of the learner and its rival leads to."""

from copy import copy

import numpy as np
import torch

from lipo_rllib.models.policy import Policy
from lipo_rllib.rollout.controllers import NetworkController, get_block_size
from lipo_rllib.rollout.env_stepper import NO_POLICY, EnvStepper
from lipo_rllib.rollout.episode_rng import derive_keys, derive_uniforms
from lipo_rllib.training.critics import CROSS_PLAY_CRITIC, Critics
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.utils.seeding import EpisodeStream

#: The policy index of the member in training. Its predecessors follow it.
LEARNER = 0
MIXED_PLAY_CRITIC = "mixed_play_critic"


class MixingController(NetworkController):
    """Until a takeover, each seat follows the pair's other policy with probability 1/2 at each step.

    It runs after the first controller, whose weights it shares, and overwrites those seats' actions.
    """

    def __init__(self, policy: Policy, allocation: EnvAllocation, env_count: int) -> None:
        block_size = get_block_size(allocation.takeover_pairing_count * allocation.seat_count)
        super().__init__(policy, torch.empty(0), env_count, block_size)

    def prepare_inference(self, stepper: EnvStepper) -> None:
        member_controller = stepper.controllers[0]
        assert isinstance(member_controller, NetworkController)
        self.weights = member_controller.weights
        self._has_takeover = stepper.takeover_members[:, None] != NO_POLICY
        self._swapped_stepper = swapped = copy(stepper)  # it shares the arrays that are not replaced here
        swapped.actions = stepper.actions.copy()
        swapped.takeover_members = np.full_like(stepper.takeover_members, NO_POLICY)
        swapped.policy_mapping = self._swap_policies(stepper.policy_mapping)
        swapped.next_policy_mapping = self._swap_policies(stepper.next_policy_mapping)
        super().prepare_inference(swapped)

    def compute_actions(self, stepper: EnvStepper) -> None:
        super().compute_actions(self._swapped_stepper)
        env_count, seat_count = stepper.policy_mapping.shape
        keys = derive_keys(stepper.episode_keys, np.full(env_count, int(EpisodeStream.POLICY_MIXING)))
        is_mixing = self._has_takeover & (stepper.policy_mapping != LEARNER).any(axis=1, keepdims=True)
        is_swapped = is_mixing & (derive_uniforms(keys, stepper.step_counts, seat_count) < 0.5)
        np.copyto(stepper.actions, self._swapped_stepper.actions, where=is_swapped[..., None])

    def _swap_policies(self, policy_mapping: np.ndarray) -> np.ndarray:
        swapped = np.where(policy_mapping == LEARNER, policy_mapping.max(axis=1, keepdims=True), LEARNER)
        return np.where(self._has_takeover, swapped, NO_POLICY)


class MixedPlayCritics(Critics):
    """The partitions are self-play, mixed play and cross-play."""

    def __init__(
        self, policy: Policy, allocation: EnvAllocation, members_per_model: int, precision: str
    ) -> None:
        super().__init__(policy, allocation, members_per_model, precision)
        if mixed_count := allocation.takeover_pairing_count * allocation.seat_count:
            network = self.networks.pop(CROSS_PLAY_CRITIC)
            self.networks |= {MIXED_PLAY_CRITIC: network, CROSS_PLAY_CRITIC: network}
            self.sequence_counts[1:] = [mixed_count, self.sequence_counts[1] - mixed_count]
