"""An MLP as one autograd operation, for float32 on the CPU. A test holds it equal to plain torch."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lipo_rllib.models import mlp_kernels
from lipo_rllib.models.cpu_kernels import take_columns
from lipo_rllib.models.simd import LANE_COUNT

#: Beyond these widths a matrix leaves the first-level cache, and dense products are as fast.
MAX_DENSE_INPUT_SIZE = 128
MAX_HIDDEN_SIZE = 128
MAX_HEAD_SIZE = 16
FLOATS_PER_CACHE_LINE = 16


def can_fuse_layers(input_size: int, hidden_sizes: Sequence[int], has_sparse_inputs: bool) -> bool:
    """Return whether `FusedMlp` is faster than torch for these hidden layers."""
    is_narrow = 0 < max(hidden_sizes, default=0) <= MAX_HIDDEN_SIZE
    return is_narrow and (has_sparse_inputs or input_size <= MAX_DENSE_INPUT_SIZE)


def round_up_to_lanes(size: int) -> int:
    """Return the smallest multiple of LANE_COUNT that is at least `size`."""
    return -(-size // LANE_COUNT) * LANE_COUNT


class PackedWeights(NamedTuple):
    flat: Tensor  # [model, parameter], which gets the gradient
    matrices: np.ndarray  # [model, row, width]
    models: np.ndarray  # [block]: the model that evaluates each block of the inputs


class FusedMlp:
    """The hidden layers, and a linear head unless `head_size` is 0, whose parameters start a flat tensor.

    The first `constant_input_size` inputs get a gradient of 0.
    """

    def __init__(
        self,
        input_size: int,
        hidden_sizes: Sequence[int],
        head_size: int,
        is_elu: bool,
        constant_input_size: int = 0,
    ) -> None:
        self.constant_input_size = constant_input_size
        self.sizes = np.array([input_size, *hidden_sizes])
        self.head_size = head_size
        self.is_elu = is_elu
        self.width = round_up_to_lanes(max(hidden_sizes))
        self.row_count = int(sum(self.sizes[:-1] + 1)) + (head_size + 1 if head_size else 0)
        grid = np.arange(self.row_count * self.width).reshape(self.row_count, self.width)
        parts = []
        for layer_input_size, size in pairwise(self.sizes):
            parts += [grid[:layer_input_size, :size].T, grid[layer_input_size, :size]]
            grid = grid[layer_input_size + 1 :]
        if head_size:
            parts += [grid[:-1, : hidden_sizes[-1]], grid[-1, :head_size]]
        #: Each parameter's index in a flattened packed matrix.
        self.packed_indices = np.concatenate(parts, axis=None, dtype=np.int32)

    def pack_weights(self, flat: Tensor, models: np.ndarray | None = None) -> PackedWeights:
        """Return a copy of `flat` for the kernels. By default block i of the inputs belongs to model i."""
        matrices = create_aligned_zeros(len(flat), self.row_count, self.width)
        rows = flat.contiguous().numpy(force=True)
        mlp_kernels.scatter_columns(rows, self.packed_indices, matrices.reshape(len(flat), matrices[:1].size))
        return PackedWeights(flat, matrices, np.arange(len(flat)) if models is None else models)

    def __call__(self, weights: PackedWeights, inputs: Tensor) -> Tensor:
        """Return the head's `[block, output, row]` outputs, or without one the last layer's.

        `inputs` are `[block, row, value]`. Gradients need the default `models` of `pack_weights`.
        """
        if inputs.shape[::2] != (len(weights.models), self.sizes[0]):  # the kernels check no index
            raise ValueError(
                f"expected {len(weights.models)} blocks of {self.sizes[0]} values: {inputs.shape}"
            )
        if inputs.stride(2) != 1:
            inputs = inputs.contiguous()
        if torch.is_grad_enabled() and (weights.flat.requires_grad or inputs.requires_grad):
            return _FusedMlpFunction.apply(self, weights, weights.flat, inputs)
        return self.compute_outputs(weights, inputs.numpy(force=True), not self.head_size)[0]

    def compute_outputs(
        self, weights: PackedWeights, inputs: np.ndarray, keeps_activations: bool
    ) -> tuple[Tensor, np.ndarray]:
        """Return the result of `__call__`, and the activations, which are whole only if they are kept."""
        block_count, row_count, _ = inputs.shape
        outputs = np.empty((block_count, self.head_size, row_count), np.float32)
        if not keeps_activations:
            block_count, row_count = 1, mlp_kernels.TILE_SIZE
        activations = create_aligned_array(block_count, len(self.sizes) - 1, row_count, self.width)
        mlp_kernels.compute_outputs(
            inputs, weights.models, weights.matrices, self.sizes, self.is_elu, activations, outputs
        )
        if not self.head_size:
            outputs = activations[:, -1, :, : self.sizes[-1]].swapaxes(1, 2)
        return torch.from_numpy(outputs), activations


class _FusedMlpFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, mlp: FusedMlp, weights: PackedWeights, flat: Tensor, inputs: Tensor) -> Tensor:
        outputs, context.activations = mlp.compute_outputs(weights, inputs.numpy(force=True), True)
        context.mlp = mlp
        context.weights = weights
        context.save_for_backward(inputs)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor, Tensor | None]:
        mlp, weights = context.mlp, context.weights
        inputs = context.saved_tensors[0].numpy(force=True)
        model_count, row_count, input_size = inputs.shape
        needs_input_gradient = context.needs_input_grad[3]
        packed_gradients = create_aligned_zeros(*weights.matrices.shape)
        input_gradients = np.zeros((model_count, input_size * needs_input_gradient, row_count), np.float32)
        mlp_kernels.compute_gradients(
            inputs,
            weights.matrices,
            mlp.sizes,
            mlp.is_elu,
            context.activations,
            (gradient if mlp.head_size else gradient.mT).contiguous().numpy(),
            mlp.head_size > 0,
            create_aligned_zeros(1 + len(mlp.sizes), mlp.width, mlp.width),
            np.empty(LANE_COUNT, np.uint64),
            packed_gradients,
            input_gradients,
            mlp.constant_input_size,
        )
        flat_gradient = torch.from_numpy(
            take_columns(packed_gradients.reshape(model_count, -1), mlp.packed_indices)
        )
        if unfused_count := weights.flat.shape[1] - flat_gradient.shape[1]:
            flat_gradient = pad(flat_gradient, (0, unfused_count))
        return (
            None,
            None,
            flat_gradient,
            torch.from_numpy(input_gradients).mT if needs_input_gradient else None,
        )


def apply_head(weight: Tensor, bias: Tensor, inputs: Tensor, is_row_major: bool = False) -> Tensor:
    """Return weight @ inputs + bias, for the outputs of a `FusedMlp` that has no head.

    With `is_row_major` and gradients, each row's outputs are adjacent in memory, as `FusedGru` reads them.
    """
    if inputs.requires_grad:
        return _LinearHead.apply(weight, bias, inputs, is_row_major)
    return torch.baddbmm(bias, weight, inputs)


class _LinearHead(torch.autograd.Function):
    """Its input gradient has the memory layout that the kernels read."""

    @staticmethod
    def forward(context: Any, weight: Tensor, bias: Tensor, inputs: Tensor, is_row_major: bool) -> Tensor:
        context.save_for_backward(weight, inputs)
        if is_row_major:
            return torch.baddbmm(bias.mT, inputs.mT, weight.mT).mT
        return torch.baddbmm(bias, weight, inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        weight, inputs = context.saved_tensors
        return gradient @ inputs.mT, gradient.sum(2, keepdim=True), (gradient.mT @ weight).mT, None


def create_aligned_array(*shape: int) -> np.ndarray:
    """Return uninitialised float32 values that start at a cache line, which NumPy does not ensure."""
    size = math.prod(shape)
    buffer = np.empty(size + FLOATS_PER_CACHE_LINE, np.float32)
    start = -buffer.ctypes.data // buffer.itemsize % FLOATS_PER_CACHE_LINE
    return buffer[start : start + size].reshape(shape)


def create_aligned_zeros(*shape: int) -> np.ndarray:
    """Return `create_aligned_array`, filled with zeros."""
    array = create_aligned_array(*shape)
    array.fill(0)
    return array
