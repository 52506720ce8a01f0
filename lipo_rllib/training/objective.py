"""What the optimiser asks of an objective: the part of a method that defines its networks and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lipo_rllib.config.settings import Settings
from lipo_rllib.models.networks import Network
from lipo_rllib.models.policy import Policy
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.sample import Sample
from lipo_rllib.utils.seeding import create_model_rng

Tensors = dict[str, Tensor]


@dataclass
class Coefficients:
    """The weights of one iteration's update. Within a CUDA graph, those that are not 0 are tensors."""

    lr: Any
    entropy_coeff: Any
    lambda_xp: Any  # a number, or one for each member
    lambda_mi: Any

    def select_members(self, members: range) -> "Coefficients":
        lambda_xp = np.asarray(self.lambda_xp)[members] if np.ndim(self.lambda_xp) else self.lambda_xp
        return Coefficients(self.lr, self.entropy_coeff, lambda_xp, self.lambda_mi)


class Objective[MinibatchT](ABC):
    """A model's networks and their loss.

    A *model* is one set of weights. It trains on the rows of `members_per_model` members, which is usually 1.
    The first axis of every tensor here counts models, and models never affect each other.
    """

    #: The networks that Adam trains, by their checkpoint keys. Each one's gradient is clipped on its own.
    networks: dict[str, Network]
    #: Whether everything after `load_sample` is free of host synchronisation, and so fits in a CUDA graph.
    is_capturable = False

    def __init__(
        self, policy: Policy, allocation: EnvAllocation, settings: Settings, members_per_model: int = 1
    ) -> None:
        self.policy = policy
        #: The policy of the exported members, which act and are saved.
        self.member_policy = policy
        self.allocation = allocation
        self.settings = settings
        self.members_per_model = members_per_model
        self.model_count = allocation.members // members_per_model

    def initialize_model(self, model_index: int, iteration: int = 0) -> Tensors:
        """Return one model's weights and other state, which depend only on the seed and the arguments."""
        rng = create_model_rng(self.settings.seed, model_index, iteration)
        return {name: network.initialize_weights(rng) for name, network in self.networks.items()}

    def estimate_extra_memory(self) -> dict[str, int]:
        """Return the bytes needed beyond networks and samples, by the names of the settings that set them."""
        return {}

    @abstractmethod
    def export_actors(self, weights: Tensors) -> Tensor:
        """Return the `[member, parameter]` weights of `member_policy`, from those of their models."""

    @abstractmethod
    def load_sample(self, weights: Tensors, sample: Sample, rng: np.random.Generator) -> Tensors:
        """Do the host's part of an update: return all its inputs as tensors, random indices included."""

    @abstractmethod
    def iterate_minibatches(
        self, weights: Tensors, inputs: Tensors, coefficients: Coefficients
    ) -> Iterator[MinibatchT]:
        """Yield the minibatch of each gradient step, from the result of `load_sample`."""

    @abstractmethod
    def compute_loss(
        self, weights: Tensors, minibatch: MinibatchT, coefficients: Coefficients, train_discriminator: bool
    ) -> tuple[Tensor, Tensors]:
        """Return each model's loss, and each model's metrics by name."""

    def group_by_model(self, column: np.ndarray | Tensor, device: torch.device) -> Tensor:
        """Convert `[time, row, ...]` to a new `[model, time, sequence, ...]` tensor on `device`."""
        sequence_count = self.members_per_model * self.allocation.rows_per_member
        shape = (len(column), column.shape[1] // sequence_count, sequence_count, *column.shape[2:])
        grouped = column.reshape(shape).swapaxes(0, 1)
        if isinstance(grouped, Tensor):
            return grouped.to(device).clone(memory_format=torch.contiguous_format)
        return torch.from_numpy(grouped.copy()).to(device)


def select_tensors(prefix: str, tensors: Tensors) -> Tensors:
    """Return the tensors whose names start with `prefix`, by the rest of their names."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
