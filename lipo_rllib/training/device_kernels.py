"""One environment's step within a rollout on a GPU: its rules, episode bookkeeping, recording and reset.

This is the per-environment form of `EnvStepper` and `RolloutCollector`. A test holds their samples equal.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from lipo_envs.core.counter_rng import derive_key
from lipo_envs.core.jit import compile_kernel
from lipo_rllib.rollout.env_stepper import NO_POLICY
from lipo_rllib.rollout.episode_rng import derive_integer, write_step_uniforms
from lipo_rllib.utils.seeding import EpisodeStream

#: The `time` that takes no step, and only prepares the first one.
BEFORE_FIRST_STEP = -1
THREADS_PER_BLOCK = 32
#: The last axis of `RolloutArrays.episode_records`. The policy in each seat follows.
RECORD_LENGTH, RECORD_RETURN, RECORD_OUTCOME, RECORD_POLICIES = range(4)
_SWITCH_STREAM = int(EpisodeStream.PARTNER_SWITCH)
_ENV_SEED_STREAM = int(EpisodeStream.ENV_SEED)
_LATENT_STREAM = int(EpisodeStream.LATENT)


class EpisodeArrays(NamedTuple):
    """`[env, ...]`: the attributes of the same names of the stepper, its controller and the collector."""

    env_keys: Any
    episode_numbers: Any
    episode_keys: Any
    step_counts: Any
    returns: Any
    rewards_since_last_action: Any
    policy_mapping: Any
    next_policy_mapping: Any
    takeover_members: Any
    actions: Any
    acting: Any
    latents: Any
    hidden_states: Any
    last_episode_lengths: Any
    uniforms: Any  # [env, seat × action value], for the next step
    action_offsets: Any  # [action value]: the environment's action less the policy's


class RolloutArrays(NamedTuple):
    """`[frame, env, ...]` and `[time, env, ...]` buffers, as in a `Sample` but for every seat."""

    observations: Any
    acting: Any
    latents: Any
    hidden_states: Any
    policy_mapping: Any
    continues: Any
    actions: Any
    rewards: Any
    terminated: Any
    done: Any
    next_frame_indices: Any
    final_frame_counts: Any  # [env]
    episode_records: Any  # [time, env, field], with a length of 0 where no episode ended


@compile_kernel(_nrt=False)
def _write_frame(env: Any, state: Any, rollout: Any, index: int, frame: int) -> None:
    rollout.continues[frame, index] = state.step_counts[index] > 0
    for seat in range(state.acting.shape[1]):
        rollout.acting[frame, index, seat] = state.acting[index, seat]
        rollout.latents[frame, index, seat] = state.latents[index, seat]
        rollout.policy_mapping[frame, index, seat] = state.policy_mapping[index, seat]
        for column in range(env.observations.shape[2]):
            rollout.observations[frame, index, seat, column] = env.observations[index, seat, column]
        for unit in range(state.hidden_states.shape[2]):
            rollout.hidden_states[frame, index, seat, unit] = state.hidden_states[index, seat, unit]


@compile_kernel(_nrt=False)
def _set_seat_policy(state: Any, index: int, seat: int, policy: int) -> None:
    state.policy_mapping[index, seat] = policy
    for unit in range(state.hidden_states.shape[2]):
        state.hidden_states[index, seat, unit] = 0


@compile_kernel(_nrt=False)
def _record_transition(
    env: Any, state: Any, rollout: Any, index: int, time: int, records_terminal: bool
) -> None:
    """Record the step that the environment has just taken, and make any takeover that is due."""
    reward = env.rewards[index]
    state.returns[index] += reward
    state.step_counts[index] += 1
    for seat in range(state.acting.shape[1]):
        state.rewards_since_last_action[index, seat] += reward
    takeover_member = state.takeover_members[index]
    switch_range = max(state.last_episode_lengths[index] - 1, 1)
    switch_step = 1 + derive_integer(state.episode_keys[index], _SWITCH_STREAM, 0) % switch_range
    is_switching = takeover_member != NO_POLICY and state.step_counts[index] == switch_step
    terminated = env.terminated[index]
    done = terminated or env.truncated[index] or is_switching
    next_frame = time + 1
    if done and (records_terminal or not terminated):
        rollout.final_frame_counts[index] += 1
        next_frame = len(rollout.rewards) + rollout.final_frame_counts[index]
        _write_frame(env, state, rollout, index, next_frame)
    rollout.rewards[time, index] = reward
    rollout.terminated[time, index] = terminated
    rollout.done[time, index] = done
    rollout.next_frame_indices[time, index] = next_frame
    for seat in range(state.acting.shape[1]):
        if is_switching and state.policy_mapping[index, seat] != takeover_member:
            _set_seat_policy(state, index, seat, takeover_member)


@compile_kernel(_nrt=False)
def _finish_episode(env: Any, state: Any, rollout: Any, index: int, time: int, latent_count: int) -> None:
    """Record the episode, and set up the next one's key, policies and latents."""
    records = rollout.episode_records
    records[time, index, RECORD_LENGTH] = state.step_counts[index]
    records[time, index, RECORD_RETURN] = state.returns[index]
    records[time, index, RECORD_OUTCOME] = env.outcomes[index]
    state.last_episode_lengths[index] = state.step_counts[index]
    state.step_counts[index] = 0
    state.returns[index] = 0
    state.episode_numbers[index] += 1
    episode_key = derive_key(state.env_keys[index], state.episode_numbers[index])
    state.episode_keys[index] = episode_key
    for seat in range(state.acting.shape[1]):
        records[time, index, RECORD_POLICIES + seat] = state.policy_mapping[index, seat]
        _set_seat_policy(state, index, seat, state.next_policy_mapping[index, seat])
        state.rewards_since_last_action[index, seat] = 0
        state.latents[index, seat] = derive_integer(episode_key, _LATENT_STREAM, seat) % latent_count


def _create_advance_function(step_env: Any, reset_env: Any) -> Callable[..., None]:
    def advance_env(
        env: Any, state: Any, rollout: Any, index: int, time: int, latent_count: int, records_terminal: bool
    ) -> None:
        if time != BEFORE_FIRST_STEP:
            for seat in range(state.acting.shape[1]):
                if state.acting[index, seat]:
                    state.rewards_since_last_action[index, seat] = 0
                for column in range(state.actions.shape[2]):
                    action = np.int64(rollout.actions[time, index, seat, column])
                    state.actions[index, seat, column] = action + state.action_offsets[column]
            step_env(env, index, state.actions)
            _record_transition(env, state, rollout, index, time, records_terminal)
            if env.terminated[index] or env.truncated[index]:
                _finish_episode(env, state, rollout, index, time, latent_count)
                reset_env(env, index, derive_integer(state.episode_keys[index], _ENV_SEED_STREAM, 0))
        elif state.step_counts[index] == 0:
            for seat in range(state.acting.shape[1]):
                state.policy_mapping[index, seat] = state.next_policy_mapping[index, seat]
        _write_frame(env, state, rollout, index, time + 1)
        write_step_uniforms(state.episode_keys[index], state.step_counts[index], state.uniforms, index)

    return advance_env


class EnvKernel:
    """Advances every environment of a CompiledEnv whose arrays are tensors.

    On a GPU each environment has a thread. On the CPU, where only tests use this, Python loops over them.

    Args:
        env_class: The CompiledEnv subclass.
        arrays: The tensors of the environment's `arrays`, an `EpisodeArrays` and a `RolloutArrays`.
        latent_count: How many values z takes.
        records_terminal: Whether the observations after terminal steps are recorded.
    """

    def __init__(
        self, env_class: Any, arrays: tuple[Any, Any, Any], latent_count: int, records_terminal: bool
    ) -> None:
        self._env_class = env_class
        self._env_count = len(arrays[1].step_counts)
        self._is_on_cpu = arrays[1].step_counts.is_cpu
        self._arrays = [type(group)(*map(self._convert_tensor, group)) for group in arrays]
        self._options = (latent_count, records_terminal)

    def advance_envs(self, time: int) -> None:
        """Take step `time` with the actions that the rollout holds for it, and record frame `time` + 1."""
        step_env = self._env_class.step_env
        reset_env = self._env_class.reset_env
        if self._is_on_cpu:
            advance_env = _create_advance_function(step_env, reset_env)
            for index in range(self._env_count):
                advance_env(*self._arrays, index, time, *self._options)
            return
        cuda = _import_numba_cuda()
        stream = cuda.external_stream(torch.cuda.current_stream().cuda_stream)
        block_count = -(-self._env_count // THREADS_PER_BLOCK)
        kernel = _compile_cuda_kernel(step_env, reset_env)
        kernel[block_count, THREADS_PER_BLOCK, stream](*self._arrays, time, *self._options)

    def _convert_tensor(self, tensor: Tensor) -> Any:
        if self._is_on_cpu:
            return tensor.numpy()
        cuda = _import_numba_cuda()
        return cuda.as_cuda_array(tensor, sync=False)


@cache
def _import_numba_cuda() -> Any:
    # numba-cuda 0.30 registers this alias when it first compiles, and NumPy 2.5 has removed it.
    vars(np).setdefault("row_stack", np.vstack)
    from numba import cuda

    # A batch is as large as the user's settings make it.
    cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = False  # type: ignore[attr-defined]
    return cuda


@cache
def _compile_cuda_kernel(step_env: Any, reset_env: Any) -> Any:
    cuda = _import_numba_cuda()
    advance_env = numba.njit(_create_advance_function(step_env, reset_env))

    @cuda.jit
    def advance_envs(
        env: Any, state: Any, rollout: Any, time: int, latent_count: int, records_terminal: bool
    ) -> None:
        index = cuda.grid(1)
        if index < len(state.step_counts):
            advance_env(env, state, rollout, index, time, latent_count, records_terminal)

    return advance_envs
