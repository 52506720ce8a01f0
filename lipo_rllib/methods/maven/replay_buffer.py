"""Each member's latest self-play, as short sequences that start from their recorded hidden state."""

import math

import numpy as np
import torch
from torch import Tensor

from lipo_envs import InputError
from lipo_rllib.config.settings import Settings
from lipo_rllib.models.policy import Policy
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.objective import Tensors
from lipo_rllib.training.sample import Sample

MAX_BYTES = 2_000_000_000  # every checkpoint holds a copy
NO_STEP = -1
#: The checkpoint key of each column.
STATE_KEYS = {
    "observations": "replay.observations",
    "acting": "replay.acting",
    "continues": "replay.continues",
    "actions": "replay.actions",
    "rewards": "replay.rewards",
    "terminated": "replay.terminated",
    "has_step": "replay.played",
    "masks": "replay.masks",
    "previous_steps": "replay.recalled",
    "hidden_states": "replay.memory",
}
TOTAL_COUNT_KEY = "replay.stored"


class ReplayBuffer:
    """A circular buffer of sequences for each member. Its tensors are part of the model state.

    A sequence is `sequence_length` + 1 frames of one environment, each with the step that led to the next.
    `has_step` is false for padding, and for the frame at which an episode was truncated.
    """

    def __init__(
        self, policy: Policy, allocation: EnvAllocation, settings: Settings, has_masks: bool
    ) -> None:
        self.allocation = allocation
        self.capacity = settings.replay_size
        self.sequence_length = min(settings.replay_sequence_length, settings.rollout_fragment_length)
        layout = policy.layout
        frame_shape = (self.sequence_length + 1,)
        seat_shape = (*frame_shape, allocation.seat_count)
        #: The shape and dtype of each column of a sequence. `hidden_states` are those of the first frame.
        self.columns: dict[str, tuple[tuple[int, ...], type]] = {
            "observations": ((*seat_shape, policy.recorded_observation_size), layout.observation_dtype),
            "acting": (seat_shape, bool),
            "continues": (frame_shape, bool),
            "actions": ((*seat_shape, layout.action_size), np.int32),
            "rewards": (frame_shape, np.float64),
            "terminated": (frame_shape, bool),
            "has_step": (frame_shape, bool),
        }
        if has_masks:
            self.columns["masks"] = ((*seat_shape, layout.mask_size), bool)
        if policy.memory_size:
            self.columns["previous_steps"] = ((*seat_shape, policy.previous_step_size), np.float32)
            self.columns["hidden_states"] = ((allocation.seat_count, policy.memory_size), np.float32)
        sequence_bytes = sum(
            math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in self.columns.values()
        )
        self.byte_count = allocation.members * self.capacity * sequence_bytes
        if self.byte_count > MAX_BYTES:
            raise InputError(
                f"this run needs {self.byte_count:,} bytes for replay, and the limit is {MAX_BYTES:,}. "
                "Lower replay_size, replay_sequence_length or population_size"
            )

    def create_state(self, member_count: int) -> Tensors:
        """Return one model's `[member, slot, ...]` tensors, and the count of sequences ever stored."""
        return {TOTAL_COUNT_KEY: torch.zeros(member_count, dtype=torch.int64)} | {
            STATE_KEYS[name]: torch.from_numpy(np.zeros((member_count, self.capacity, *shape), dtype))
            for name, (shape, dtype) in self.columns.items()
        }

    def add_sample(self, state: Tensors, sample: Sample) -> None:
        """Overwrite the oldest sequences in the `[model, member, ...]` tensors of `state`."""
        env_indices, frame_indices, step_indices = self._split_sequences(sample)
        total_counts = state[TOTAL_COUNT_KEY].view(-1)
        members = env_indices // self.allocation.self_play_env_count
        new_counts = np.bincount(members, minlength=len(total_counts))
        total_counts += torch.as_tensor(new_counts, device=total_counts.device)
        ages = new_counts.cumsum()[members] - np.arange(len(members))
        is_kept = ages <= self.capacity
        env_indices, frame_indices, step_indices, members, ages = (
            values[is_kept] for values in (env_indices, frame_indices, step_indices, members, ages)
        )
        slots = members * self.capacity + (total_counts.cpu().numpy()[members] - ages) % self.capacity

        # Who may act, and how, is undefined after a truncation, so it is taken from the last step.
        is_final_frame = frame_indices > len(sample.steps["rewards"])
        live_frame_indices = np.where(is_final_frame, np.roll(frame_indices, 1, axis=1), frame_indices)
        special_indices = {
            "hidden_states": frame_indices[:, :1],
            "acting": live_frame_indices,
            "masks": live_frame_indices,
        }
        for name, (shape, dtype) in self.columns.items():
            if name == "has_step":
                values = step_indices != NO_STEP
            elif name in sample.frames:
                values = self._gather_frames(
                    sample.frames[name], special_indices.get(name, frame_indices), env_indices
                )
            else:
                values = self._gather_frames(sample.steps[name], step_indices.clip(min=0), env_indices)
            if name != "has_step" and len(shape) == 1:  # the same for all seats
                values = values[:, :, 0]
            buffer = state[STATE_KEYS[name]].flatten(0, 2)
            new_values = torch.from_numpy(values.astype(dtype).reshape(-1, *shape)).to(buffer.device)
            buffer.index_copy_(0, torch.as_tensor(slots, device=buffer.device), new_values)

    def sample_sequences(self, state: Tensors, uniforms: Tensor) -> Tensors:
        """Return `[member, frame, sequence, ...]` columns, chosen by `[latent, sequence]` numbers in [0, 1).

        `hidden_states` has no frame axis.
        """
        stored_counts = state[TOTAL_COUNT_KEY].clamp(max=self.capacity)
        slots = (uniforms * stored_counts[..., None]).long().flatten(0, 1)
        slots += self.capacity * torch.arange(len(slots), device=slots.device)[:, None]
        columns = {}
        for name in self.columns:
            buffer = state[STATE_KEYS[name]].flatten(0, 2)
            sequences = buffer.index_select(0, slots.flatten()).unflatten(0, slots.shape)
            columns[name] = sequences if name == "hidden_states" else sequences.transpose(1, 2).contiguous()
        return columns

    def _gather_frames(self, column: np.ndarray, times: np.ndarray, env_indices: np.ndarray) -> np.ndarray:
        """Return `[sequence, frame, seat, ...]` from a `[time, row, ...]` column."""
        by_env = column.reshape(-1, self.allocation.seat_count, *column.shape[2:])
        return by_env.take(times * (len(by_env) // len(column)) + env_indices[:, None], axis=0)

    def _split_sequences(self, sample: Sample) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each sequence's environment, and its `[sequence, frame]` indices of frames and of steps."""
        next_frame_indices = sample.steps["next_frame_indices"][:, :: self.allocation.seat_count].T
        env_indices, times = np.indices(next_frame_indices.shape)
        is_truncated = next_frame_indices != times + 1
        positions = times + is_truncated.cumsum(axis=1) - is_truncated
        starts = np.arange(0, positions.max() + 1, self.sequence_length)
        shape = (len(next_frame_indices), starts[-1] + self.sequence_length + 1)
        frame_indices = np.zeros(shape, np.int64)
        step_indices = np.full(shape, NO_STEP)
        frame_indices[env_indices, positions + 1] = next_frame_indices
        frame_indices[env_indices, positions] = times
        step_indices[env_indices, positions] = times
        windows = starts[:, None] + np.arange(self.sequence_length + 1)
        frame_indices = frame_indices[:, windows]
        step_indices = step_indices[:, windows]
        has_steps = (step_indices[..., :-1] != NO_STEP).any(axis=2)
        return np.nonzero(has_steps)[0], frame_indices[has_steps], step_indices[has_steps]
