"""Short vectors of what all seats observe in self-play, whatever the size of the observations."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.sample import Sample

MAX_SKETCH_SIZE = 256
MAX_SKETCHED_VALUES = 4096


class ObservationSketch:
    """A fixed linear map of the joint observation: the identity, or if that is long, a count sketch."""

    def __init__(self, allocation: EnvAllocation, observation_size: int) -> None:
        self.allocation = allocation
        joint_size = allocation.seat_count * observation_size
        self.size = min(joint_size, MAX_SKETCH_SIZE)
        self._columns = None
        if joint_size > MAX_SKETCH_SIZE:
            rng = np.random.default_rng(0)
            columns = rng.permutation(joint_size)[:MAX_SKETCHED_VALUES]
            signs = rng.choice(np.array([-1, 1], np.float32), len(columns))
            padding = (0, -len(columns) % MAX_SKETCH_SIZE)
            self._columns = np.pad(columns, padding).reshape(-1, MAX_SKETCH_SIZE)
            self._signs = np.pad(signs, padding).reshape(-1, MAX_SKETCH_SIZE)

    def iterate_members(self, sample: Sample) -> Iterator[tuple[int, slice]]:
        """Yield each member of a shard, and the rows of seat 0 in its self-play environments."""
        allocation = self.allocation
        self_play_row_count = allocation.self_play_env_count * allocation.seat_count
        for first_row in range(0, len(sample.member_indices), allocation.rows_per_member):
            rows = slice(first_row, first_row + self_play_row_count, allocation.seat_count)
            yield int(sample.member_indices[first_row]), rows

    def compute_vectors(self, observations: np.ndarray, rows: slice) -> Tensor:
        """Return `[frame, env, value]` of the `[frame, row, value]` observations, for one member's `rows`."""
        joint = observations[:, rows.start : rows.stop]
        joint = joint.reshape(len(joint), self.allocation.self_play_env_count, -1)
        if self._columns is not None:
            joint = np.einsum("tebv,bv->tev", joint.take(self._columns, axis=2), self._signs)
        return torch.from_numpy(joint.astype(np.float32))
