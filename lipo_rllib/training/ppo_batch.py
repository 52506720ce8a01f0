"""The layout of PPO's minibatches, in which every critic has its share of the sequences."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lipo_rllib.models.networks import NetworkInputs
from lipo_rllib.training.objective import Tensors


@dataclass
class Minibatch:
    """`[model, row, ...]` columns. Rows are `[time, sequence]`, flattened, and time is 1 without a GRU."""

    columns: Tensors
    partition_sizes: list[int]  # the sequences of each critic, self-play first
    extras: Tensors  # [model, ...]: the sample's extras

    def get_inputs(self) -> NetworkInputs:
        return NetworkInputs(self.columns["vector"], self.columns.get("pixels"))

    def select_partition(self, column: Tensor, critic_index: int) -> Tensor:
        """Return the `[model, row, ...]` entries of `column` that belong to one critic."""
        by_sequence = column.unflatten(1, (-1, sum(self.partition_sizes)))
        return by_sequence.split(self.partition_sizes, dim=2)[critic_index].flatten(1, 2)


class MinibatchSchedule:
    """Shuffles each critic's partition of the `[time, sequence]` rows, and splits it among the minibatches.

    Args:
        fragment_length: The steps in a sequence.
        sequence_counts: The sequences of each critic's partition.
        is_recurrent: Whether sequences stay whole. Otherwise single steps are shuffled.
        requested_count: The minibatches in an epoch, if each partition has that many items.
    """

    def __init__(
        self, fragment_length: int, sequence_counts: list[int], is_recurrent: bool, requested_count: int
    ) -> None:
        rows = np.arange(fragment_length * sum(sequence_counts)).reshape(fragment_length, -1)
        self._partitions = np.split(rows, np.cumsum(sequence_counts)[:-1], axis=1)
        if not is_recurrent:
            self._partitions = [partition.reshape(1, -1) for partition in self._partitions]
        self.minibatch_count = min(requested_count, *(partition.shape[1] for partition in self._partitions))
        #: [minibatch][critic]
        self.partition_sizes = [
            [part.shape[1] for part in parts] for parts in self._split_partitions(self._partitions)
        ]
        self.row_counts = [len(self._partitions[0]) * sum(sizes) for sizes in self.partition_sizes]

    def shuffle_rows(self, rng: np.random.Generator) -> Tensor:
        """Return one epoch's row indices, in which the minibatches follow each other."""
        shuffled = [partition[:, rng.permutation(partition.shape[1])] for partition in self._partitions]
        minibatches = [np.concatenate(parts, axis=1).ravel() for parts in self._split_partitions(shuffled)]
        return torch.from_numpy(np.concatenate(minibatches))

    def _split_partitions(self, partitions: list[np.ndarray]) -> list[tuple[np.ndarray, ...]]:
        splits = [np.array_split(partition, self.minibatch_count, axis=1) for partition in partitions]
        return list(zip(*splits, strict=True))
