"""The action that a generalist's partner would have taken in the generalist's seat."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from lipo_rllib.rollout.controllers import NetworkController
from lipo_rllib.rollout.env_stepper import NO_POLICY, Arrays, Controller, EnvStepper


class TeacherController(NetworkController):
    """Runs `partner`'s policies in the members' seats. Its actions never reach the environment."""

    def __init__(self, partner: NetworkController, member_count: int) -> None:
        env_count = len(partner.latents)
        super().__init__(
            partner.policy, partner.weights, env_count, partner.block_size, partner.first_policy_index
        )
        self.member_count = member_count

    def prepare_inference(self, stepper: EnvStepper) -> None:
        # The copy shares every other array with the real stepper.
        self._stepper = copy(stepper)
        self._stepper.actions = stepper.actions.copy()
        self._stepper.policy_mapping = self._move_partners(stepper.policy_mapping)
        self._stepper.next_policy_mapping = self._move_partners(stepper.next_policy_mapping)
        super().prepare_inference(self._stepper)

    def compute_actions(self, stepper: EnvStepper) -> None:
        super().compute_actions(self._stepper)

    def _move_partners(self, policy_mapping: np.ndarray) -> np.ndarray:
        partners = policy_mapping.max(axis=1, keepdims=True)
        return np.where(policy_mapping < self.member_count, partners, NO_POLICY)


def get_imitation_targets(controllers: Sequence[Controller]) -> Arrays:
    """Return `[env, seat, ...]` targets of the last step, and where they exist. Custom policies give none."""
    member_controller = controllers[0]
    assert isinstance(member_controller, NetworkController)
    targets = member_controller.actions.copy()
    has_target = np.zeros(targets.shape[:2], bool)
    for controller in controllers:
        if isinstance(controller, TeacherController):
            is_taught = controller.get_controlled_mask()
            if is_taught.any():
                targets[is_taught] = controller.actions[is_taught]
                has_target |= is_taught
    return {"imitation_targets": targets, "has_imitation_target": has_target}
