"""The controllers that act in a batch of environments: members' stacked networks, and custom policies."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lipo_envs.core.errors import wrap_user_errors
from lipo_rllib.models.cpu_kernels import MIN_ONEDNN_MULTIPLICATIONS, use_onednn_matmul
from lipo_rllib.models.fused_actor import NO_MODEL, create_fused_actor
from lipo_rllib.models.fused_mlp import FLOATS_PER_CACHE_LINE
from lipo_rllib.models.policy import Policy
from lipo_rllib.rollout.env_stepper import NO_POLICY, Arrays, EnvStepper
from lipo_rllib.utils.seeding import EpisodeStream

MAX_BLOCK_SIZE = 512


def get_block_size(rows_per_member: int) -> int:
    """Return a block size that needs little padding. It must not depend on how environments are sharded."""
    return min(MAX_BLOCK_SIZE, 1 << max(0, (rows_per_member // 3).bit_length() - 1))


class NetworkController:
    """Acts for the policies from `first_policy_index` on, whose actors are the rows of `weights`.

    A row is one seat of one environment. Rows are sorted by policy into blocks of `block_size`, each with a
    copy of its policy's weights, so that one batched product serves any policy mapping. A row whose policy
    may change before the next `prepare_inference` has a slot in a block of each of its policies.

    After `compute_actions`, `actions` and `log_probs` hold the policy's choices, as `[env, seat, ...]`.
    """

    def __init__(
        self, policy: Policy, weights: Tensor, env_count: int, block_size: int, first_policy_index: int = 0
    ) -> None:
        self.policy = policy
        self.weights = weights
        self.first_policy_index = first_policy_index
        # With whole SIMD vectors all rows round alike. A CNN costs too much to run on padding.
        self.block_size = block_size if policy.images else max(block_size, FLOATS_PER_CACHE_LINE)
        # BLAS libraries round differently, so the choice of library must not depend on the block count.
        smallest_matrix_size = min(math.prod(policy.actor.shapes[name]) for name in policy.actor.gains)
        self._uses_onednn = (
            not policy.has_constant_observation
            and smallest_matrix_size * self.block_size >= MIN_ONEDNN_MULTIPLICATIONS
        )
        shape = (env_count, policy.layout.num_seats)
        self.latents = np.zeros(shape, np.int64)
        self.hidden_states = np.zeros((*shape, policy.memory_size), np.float32)
        self.previous_actions = np.zeros((*shape, max(0, policy.previous_step_size - 1)), np.float32)
        #: A greedy policy's probability of a random action.
        self.exploration = 0.0
        self._one_hots = np.zeros((*shape, policy.seat_latent_one_hots.shape[2]), np.float32)
        self._block_one_hots: Tensor | None = None

    def get_state_arrays(self) -> Arrays:
        """Return the arrays, not copies, of the episodes in progress, by their checkpoint keys."""
        return {"latents": self.latents, "memory": self.hidden_states, "echoes": self.previous_actions}

    def get_controlled_mask(self) -> np.ndarray:
        """Return whether one of its policies is in each `[env, seat]`."""
        return self._slots >= 0

    def encode_previous_step(self, stepper: EnvStepper) -> np.ndarray:
        """Return the `[env, seat, value]` previous actions and rewards that a `recall` policy reads."""
        return self.policy.encode_previous_step(self.previous_actions, stepper.rewards_since_last_action)

    def prepare_inference(self, stepper: EnvStepper) -> None:
        takeover_members = stepper.takeover_members[:, None]
        takeover_mapping = np.where(takeover_members == NO_POLICY, stepper.policy_mapping, takeover_members)
        current_policies, next_policies, takeover_policies = (
            mapping.ravel() - self.first_policy_index
            for mapping in (stepper.policy_mapping, stepper.next_policy_mapping, takeover_mapping)
        )
        row_count = len(current_policies)
        next_rows = np.flatnonzero(next_policies != current_policies)
        takeover_rows = np.flatnonzero(takeover_policies != current_policies)
        rows = np.concatenate([np.arange(row_count), next_rows, takeover_rows])
        policies = np.concatenate(
            [current_policies, next_policies[next_rows], takeover_policies[takeover_rows]]
        )
        slots, block_policies = _assign_slots(policies, len(self.weights), self.block_size)

        is_controlled = slots >= 0
        self._controls_all_rows = bool(is_controlled.all())
        self._slot_rows = np.zeros(len(block_policies) * self.block_size, np.int64)
        self._slot_rows[slots[is_controlled]] = rows[is_controlled]
        seat_count = stepper.policy_mapping.shape[1]
        self._block_seats = torch.from_numpy(self._slot_rows % seat_count).view(-1, self.block_size)
        self._slots = slots[:row_count].reshape(-1, seat_count)
        self._next_slots = self._slots.copy()
        self._next_slots.flat[next_rows] = slots[row_count : row_count + len(next_rows)]
        self._takeover_slots = self._slots.copy()
        self._takeover_slots.flat[takeover_rows] = slots[row_count + len(next_rows) :]

        used_policies, block_models = np.unique(block_policies, return_inverse=True)
        self._block_weights = self.policy.actor.prepare_weights(self.weights[used_policies], block_models)
        self._fused_actor = create_fused_actor(self.policy, self._block_weights)
        self._slot_models = np.append(block_models.repeat(self.block_size), NO_MODEL)  # also for slot -1
        self._update_one_hots(slice(None))

    def reset_episode_state(self, stepper: EnvStepper, env_indices: np.ndarray) -> None:
        self._slots[env_indices] = self._next_slots[env_indices]
        integers = stepper.sample_integers(env_indices, EpisodeStream.LATENT)
        self.latents[env_indices] = integers % self.policy.num_latents
        self.hidden_states[env_indices] = 0
        self.previous_actions[env_indices] = 0
        self._update_one_hots(env_indices)

    def switch_partner(self, stepper: EnvStepper, env_indices: np.ndarray) -> None:
        """Give the other seats of `env_indices` to their takeover members, with a zero hidden state."""
        takeover_members = stepper.takeover_members[env_indices, None]
        is_switched = np.zeros(stepper.policy_mapping.shape, bool)
        is_switched[env_indices] = stepper.policy_mapping[env_indices] != takeover_members
        stepper.policy_mapping[env_indices] = takeover_members
        self._slots[env_indices] = self._takeover_slots[env_indices]
        self.hidden_states[is_switched] = 0

    def compute_actions(self, stepper: EnvStepper) -> None:
        if not len(self._slot_rows):
            return
        env = stepper.env
        policy = self.policy
        previous_steps = self.encode_previous_step(stepper) if policy.previous_step_size else None
        if self._fused_actor is None:
            self._sample_with_torch(stepper, previous_steps)
        else:
            self.actions, self.log_probs = self._fused_actor.sample_actions(
                self._slot_models.take(self._slots),
                env.observations,
                self._one_hots,
                env.action_masks,
                stepper.sample_uniforms(),
                hidden_states=self.hidden_states,
                acting=env.acting,
                previous_steps=previous_steps,
            )
        if policy.previous_step_size:
            encoded_actions = policy.codec.encode_actions(self.actions)
            np.copyto(self.previous_actions, encoded_actions, where=env.acting[..., None])
        is_controlled = True if self._controls_all_rows else self.get_controlled_mask()[..., None]
        np.copyto(stepper.actions, policy.codec.convert_to_env_actions(self.actions), where=is_controlled)

    @torch.inference_mode()
    def _sample_with_torch(self, stepper: EnvStepper, previous_steps: np.ndarray | None) -> None:
        env = stepper.env
        policy = self.policy
        if self._block_one_hots is None:
            self._block_one_hots = self._gather_blocks(self._one_hots)
        optional_inputs = {}
        if env.action_masks is not None:
            optional_inputs["masks"] = self._gather_blocks(env.action_masks)
        if policy.memory_size:
            optional_inputs["hidden_state"] = self._gather_blocks(self.hidden_states)
            optional_inputs["acting"] = self._gather_blocks(env.acting).float()
        if previous_steps is not None:
            optional_inputs["previous_step"] = self._gather_blocks(previous_steps)
        with use_onednn_matmul(self._uses_onednn):
            actions, output = policy.compute_actions(
                self._block_weights,
                self._gather_blocks(policy.select_recorded_values(env.observations)),
                self._block_seats,
                self._block_one_hots,
                self._gather_blocks(stepper.sample_uniforms()).mT,
                exploration=self.exploration,
                **optional_inputs,
            )
        self.log_probs = self._scatter_blocks(output.distribution.log_prob(actions))
        self.actions = self._scatter_blocks(actions.mT)
        if output.hidden_state is not None:
            self.hidden_states[:] = self._scatter_blocks(output.hidden_state)

    def _update_one_hots(self, env_indices: np.ndarray | slice) -> None:
        seats = np.arange(self.latents.shape[1])
        self._one_hots[env_indices] = self.policy.seat_latent_one_hots[seats, self.latents[env_indices]]
        self._block_one_hots = None

    def _gather_blocks(self, values: np.ndarray) -> Tensor:
        """Convert `[env, seat, ...]` to `[block, row, ...]`."""
        rows = values.reshape(-1, *values.shape[2:]).take(self._slot_rows, axis=0)
        return torch.from_numpy(rows.reshape(-1, self.block_size, *values.shape[2:]))

    def _scatter_blocks(self, values: Tensor) -> np.ndarray:
        """Convert `[block, row, ...]` to `[env, seat, ...]`."""
        return values.numpy().reshape(-1, *values.shape[2:]).take(self._slots, axis=0)


def _assign_slots(policies: np.ndarray, policy_count: int, block_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort rows by policy into blocks.

    Returns:
        Each row's slot among all blocks, or -1 if its policy is outside `range(policy_count)`, and each
        block's policy.
    """
    controlled_rows = np.flatnonzero((policies >= 0) & (policies < policy_count))
    sorted_rows = controlled_rows[np.argsort(policies[controlled_rows].astype(np.int16), kind="stable")]
    row_counts = np.bincount(policies[controlled_rows], minlength=policy_count)
    block_counts = -(-row_counts // block_size)
    padding = block_counts * block_size - row_counts
    slots = np.full(len(policies), -1)
    slots[sorted_rows] = np.arange(len(sorted_rows)) + (padding.cumsum() - padding)[policies[sorted_rows]]
    return slots, np.repeat(np.arange(policy_count), block_counts)


class CustomPolicyController:
    """Acts for policy `policy_index` with one `create_agent(seat=, seed=)` for each environment and seat."""

    def __init__(self, create_agent: Callable[..., Any], display_name: str, policy_index: int) -> None:
        self.create_agent = create_agent
        self.display_name = display_name
        self.policy_index = policy_index
        self._agents: dict[tuple[int, int], Any] = {}

    def prepare_inference(self, stepper: EnvStepper) -> None:
        self._agents = {row: agent for row, agent in self._agents.items() if stepper.step_counts[row[0]]}

    def reset_episode_state(self, stepper: EnvStepper, env_indices: np.ndarray) -> None:
        """Do nothing: the policy mapping can change until the first step, which creates the agents."""

    def compute_actions(self, stepper: EnvStepper) -> None:
        env = stepper.env
        with wrap_user_errors(self.display_name):
            starting_envs = np.flatnonzero(stepper.step_counts == 0)
            if starting_envs.size:
                self._reset_agents(stepper, starting_envs)
            for (env_index, seat), agent in self._agents.items():
                if env.acting[env_index, seat]:
                    observation, info = env.observe(env_index, seat)
                    reward = float(stepper.rewards_since_last_action[env_index, seat])
                    action = agent.act(observation, reward=reward, info=info)
                    env.layout.write_action(seat, action, stepper.actions[env_index, seat])

    def _reset_agents(self, stepper: EnvStepper, env_indices: np.ndarray) -> None:
        is_controlled = stepper.policy_mapping == self.policy_index
        self._agents = {row: agent for row, agent in self._agents.items() if is_controlled[row]}
        seeds = stepper.sample_integers(env_indices, EpisodeStream.CUSTOM_POLICY_SEED)
        for index, seat in np.argwhere(is_controlled[env_indices]).tolist():
            row = (int(env_indices[index]), seat)
            if row not in self._agents:
                self._agents[row] = self.create_agent(seat=seat, seed=int(seeds[index, seat]))
            self._agents[row].reset()
