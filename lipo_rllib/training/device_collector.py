"""Collects a rollout of a CompiledEnv on a GPU, with fixed-shape buffers and one CUDA graph."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lipo_envs.core.compiled_env import CompiledEnv
from lipo_rllib.models.networks import Weights
from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.rollout.episodes import Episodes
from lipo_rllib.training import device_kernels
from lipo_rllib.training.collector import RolloutCollector
from lipo_rllib.training.cuda_graphs import GraphedFunction
from lipo_rllib.training.device_kernels import EnvKernel, EpisodeArrays, RolloutArrays
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.objective import Tensors
from lipo_rllib.training.sample import Sample


def supports_device_collection(
    host: RolloutCollector, allocation: EnvAllocation, device: torch.device
) -> bool:
    """Return whether a `DeviceCollector` can replace `host`. If not, only the update runs on `device`."""
    policy = host.controller.policy
    return (
        isinstance(host.stepper.env, CompiledEnv)
        and host.can_save_state
        and host.stepper.env.num_games == allocation.env_count
        and allocation.policy_count == allocation.members
        and not (host.spec.records_events or policy.greedy or policy.previous_step_size or policy.images)
        and policy.encoder_spec is None
        and (device.type == "cpu" or find_spec("numba_cuda") is not None)
    )


class DeviceCollector:
    """Gives the samples of `host`, as tensors on `device`. `host` starts, saves and loads episodes."""

    def __init__(self, host: RolloutCollector, allocation: EnvAllocation, device: torch.device) -> None:
        self.host = host
        self.shaping_weight = host.shaping_weight
        self.allocation = allocation
        self.device = device
        self.policy = host.controller.policy
        self._mirrors: dict[int, tuple[np.ndarray, Tensor]] = {}
        stepper = host.stepper
        env: Any = stepper.env
        env_count, seat_count, action_size = stepper.actions.shape
        host_state = EpisodeArrays(
            env_keys=stepper.env_keys,
            episode_numbers=stepper.episode_numbers,
            episode_keys=stepper.episode_keys,
            step_counts=stepper.step_counts,
            returns=stepper.returns,
            rewards_since_last_action=stepper.rewards_since_last_action,
            policy_mapping=stepper.policy_mapping,
            next_policy_mapping=stepper.next_policy_mapping,
            takeover_members=stepper.takeover_members,
            actions=stepper.actions,
            acting=env.acting,
            latents=host.controller.latents,
            hidden_states=host.controller.hidden_states,
            last_episode_lengths=host.last_episode_lengths,
            uniforms=np.zeros((env_count, seat_count * action_size), np.float32),
            action_offsets=self.policy.codec.convert_to_env_actions(np.zeros(action_size)),
        )
        self._state = EpisodeArrays(*map(self._get_mirror, host_state))
        self._env = type(env.arrays)(*map(self._get_mirror, env.arrays))
        self._masks = None if env.action_masks is None else self._get_mirror(env.action_masks)
        self._shaped_rewards = None if env.shaped_rewards is None else self._get_mirror(env.shaped_rewards)
        self._rollout = self._create_rollout_arrays()
        self._kernel = EnvKernel(
            type(env),
            (self._env, self._state, self._rollout),
            self.policy.num_latents,
            host.spec.records_terminal_observations,
        )
        self._seats = torch.arange(seat_count, device=device).expand(env_count, -1).contiguous()
        self._members = torch.arange(allocation.members, device=device)[:, None, None]
        self._run_rollout = GraphedFunction(self._step_fragment, device)

    def start_episodes(self, actors: np.ndarray, policy_mapping: np.ndarray, iteration: int) -> None:
        self.host.start_episodes(actors, policy_mapping, iteration)
        self._upload_state()

    def set_state(self, state: Arrays) -> None:
        self.host.set_state(state)
        self._upload_state()

    def get_state(self) -> Arrays | None:
        for array in self.host.get_state_arrays().values():
            if array.size and id(array) in self._mirrors:
                torch.from_numpy(array).copy_(self._mirrors[id(array)][1])
        return self.host.get_state()

    def collect_rollout(self, actors: np.ndarray, policy_mapping: np.ndarray, iteration: int) -> Sample:
        host = self.host
        length = host.fragment_length
        inputs = {
            "actors": torch.from_numpy(actors),
            "policy_mapping": torch.tensor(policy_mapping),
            "shaping_weight": torch.tensor(self.shaping_weight, dtype=torch.float64),
        }
        steps = self._run_rollout(inputs)
        final_frame_count, max_step_count = steps["maxima"].tolist()
        host.stepper.validate_episode_length(max_step_count)
        # A power of two keeps the shapes of the update, and so its graphs, few.
        padded_count = min(length, 1 << (final_frame_count - 1).bit_length()) if final_frame_count else 0
        return Sample(
            self._select_frames(length + 1 + padded_count),
            {name: column for name, column in steps.items() if name != "maxima"},
            self._download_episodes(),
            host.member_indices,
        )

    def close(self) -> None:
        self.host.close()

    def _get_mirror(self, array: np.ndarray) -> Tensor:
        """Return the one tensor on the device that stands for a host array."""
        if id(array) not in self._mirrors:
            self._mirrors[id(array)] = (array, torch.tensor(array, device=self.device).contiguous())
        return self._mirrors[id(array)][1]

    def _upload_state(self) -> None:
        for array, tensor in self._mirrors.values():
            tensor.copy_(torch.tensor(array))

    def _create_rollout_arrays(self) -> RolloutArrays:
        state = self._state
        length = self.host.fragment_length
        frame_count = 2 * length + 1  # every step may need a final frame

        def create_buffer(count: int, template: Tensor, dtype: torch.dtype | None = None) -> Tensor:
            return torch.zeros(count, *template.shape, dtype=dtype or template.dtype, device=self.device)

        env_count, seat_count = state.acting.shape
        record_size = device_kernels.RECORD_POLICIES + seat_count
        return RolloutArrays(
            observations=create_buffer(frame_count, self._env.observations),
            acting=create_buffer(frame_count, state.acting),
            latents=create_buffer(frame_count, state.latents),
            hidden_states=create_buffer(frame_count, state.hidden_states),
            policy_mapping=create_buffer(frame_count, state.policy_mapping),
            continues=create_buffer(frame_count, state.returns, torch.bool),
            actions=create_buffer(length, state.actions, torch.float32),
            rewards=create_buffer(length, state.returns),
            terminated=create_buffer(length, state.returns, torch.bool),
            done=create_buffer(length, state.returns, torch.bool),
            next_frame_indices=create_buffer(length, state.step_counts),
            final_frame_counts=torch.zeros_like(state.step_counts),
            episode_records=state.returns.new_zeros(length, env_count, record_size),
        )

    @torch.no_grad()
    def _step_fragment(self, inputs: Tensors) -> Tensors:
        """Take every step of the fragment, and return the sample's `steps`. The graph replays this."""
        rollout = self._rollout
        length = self.host.fragment_length
        self._state.next_policy_mapping.copy_(inputs["policy_mapping"])
        rollout.final_frame_counts.zero_()
        rollout.episode_records.zero_()
        for frames in (rollout.observations, rollout.acting, rollout.latents, rollout.hidden_states):
            frames[length + 1 :] = 0
        self._kernel.advance_envs(device_kernels.BEFORE_FIRST_STEP)
        log_probs = []
        masks = []
        shaped_rewards = []
        for time in range(length):
            if self._masks is not None:
                masks.append(self._masks.clone())
            log_probs.append(self._compute_actions(inputs["actors"], rollout.actions[time]))
            self._kernel.advance_envs(time)
            if self._shaped_rewards is not None:
                shaped_rewards.append(self._shaped_rewards.clone())

        row_envs = self._get_mirror(self.host.row_envs)
        steps = {
            "actions": self._select_rows(rollout.actions),
            "log_probs": self._select_rows(torch.stack(log_probs)),
            "rewards": rollout.rewards[:, row_envs],
            "terminated": rollout.terminated[:, row_envs],
            "done": rollout.done[:, row_envs],
            "next_frame_indices": rollout.next_frame_indices[:, row_envs],
            "maxima": torch.stack([rollout.final_frame_counts.max(), self._state.step_counts.max()]),
        }
        if masks:
            steps["masks"] = self._select_rows(torch.stack(masks))
        if shaped_rewards:
            steps["rewards"] += inputs["shaping_weight"] * torch.stack(shaped_rewards).sum(2)[:, row_envs]
        return steps

    def _compute_actions(self, actors: Tensor, actions: Tensor) -> Tensor:
        """Write the `[env, seat, value]` actions and the hidden states, and return the log-probabilities.

        Each member acts in all seats of its environments. Each cross-play environment then gets its partner's
        weights, whose results replace those in the partner's seats.
        """
        state = self._state
        allocation = self.allocation
        columns = {
            "observations": self._env.observations,
            "seats": self._seats,
            "one_hots": self.policy.encode_seats_and_latents(self._seats, state.latents),
            "noise": state.uniforms.view_as(actions),
        }
        if self._masks is not None:
            columns["masks"] = self._masks
        if self.policy.memory_size:
            columns |= {"hidden_state": state.hidden_states, "acting": state.acting.float()}
        # [member, env, seat, ...]
        columns = {name: column.unflatten(0, (allocation.members, -1)) for name, column in columns.items()}
        weights = self.policy.actor.unpack_weights(actors)
        results = self._run_policy(weights, {name: column.flatten(1, 2) for name, column in columns.items()})
        results = {name: x.unflatten(1, (-1, allocation.seat_count)) for name, x in results.items()}

        if allocation.envs_per_member > allocation.self_play_env_count:
            cross_play = (slice(None), slice(allocation.self_play_env_count, None))
            policies = state.policy_mapping.unflatten(0, (allocation.members, -1))[cross_play]
            is_partner = policies != self._members
            partners = (policies * is_partner).amax(2).flatten()
            partner_results = self._run_policy(
                self.policy.actor.unpack_weights(actors.index_select(0, partners)),
                {name: column[cross_play].flatten(0, 1) for name, column in columns.items()},
            )
            for name in partner_results.keys() - {"log_probs"}:  # a partner's seats are not trained on
                own_values = results[name][cross_play]
                partner_values = partner_results[name].unflatten(0, (allocation.members, -1))
                torch.where(is_partner[..., None], partner_values, own_values, out=own_values)
        actions.view_as(results["actions"]).copy_(results["actions"])
        if self.policy.memory_size:
            columns["hidden_state"].copy_(results["hidden_state"])
        return results["log_probs"].flatten(0, 1)

    def _run_policy(self, weights: Weights, columns: Tensors) -> Tensors:
        """Return `[block, row, ...]` results from the `[block, row, ...]` arguments of `compute_actions`."""
        arguments: dict[str, Any] = columns | {"noise": columns["noise"].mT}
        actions, output = self.policy.compute_actions(weights, **arguments)
        results = {"actions": actions.mT, "log_probs": output.distribution.log_prob(actions)}
        if output.hidden_state is not None:
            results["hidden_state"] = output.hidden_state
        return results

    def _select_rows(self, column: Tensor, rows: np.ndarray | None = None) -> Tensor:
        """Convert `[time, env, seat, ...]` to `[time, row, ...]`, by default with the sample's rows."""
        return column.flatten(1, 2)[:, self._get_mirror(self.host.rows if rows is None else rows)]

    def _select_frames(self, frame_count: int) -> Tensors:
        host = self.host
        rollout = self._rollout
        observations = self.policy.select_recorded_values(rollout.observations[:frame_count])
        return {
            "observations": self._select_rows(observations),
            "other_observations": self._select_rows(observations, host.observed_rows),
            "acting": self._select_rows(rollout.acting[:frame_count]),
            "latents": self._select_rows(rollout.latents[:frame_count]),
            "hidden_states": self._select_rows(rollout.hidden_states[:frame_count]),
            "partners": self._select_rows(rollout.policy_mapping[:frame_count], host.partner_rows),
            "continues": rollout.continues[:frame_count, self._get_mirror(host.row_envs)],
        }

    def _download_episodes(self) -> Episodes:
        all_records = self._rollout.episode_records.flatten(0, 1)
        indices = all_records[:, device_kernels.RECORD_LENGTH].nonzero()[:, 0]
        records = all_records[indices].cpu().numpy()
        return Episodes(
            indices.cpu().numpy() % self.allocation.env_count,
            records[:, device_kernels.RECORD_POLICIES :].astype(np.int64),
            records[:, device_kernels.RECORD_RETURN],
            records[:, device_kernels.RECORD_LENGTH].astype(np.int64),
            records[:, device_kernels.RECORD_OUTCOME].astype(np.int64),
            self.host.stepper.env.possible_outcomes,
        )
