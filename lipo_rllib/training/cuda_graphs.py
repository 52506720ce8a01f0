"""Replays a function's GPU work as a CUDA graph, which removes the cost of launching many small kernels."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import torch

from lipo_rllib.training.objective import Tensors


@dataclass
class _Capture:
    inputs: Tensors
    graph: torch.cuda.CUDAGraph | None = None
    outputs: Tensors = field(default_factory=dict)


class GraphedFunction:
    """Calls `function` with static copies of its inputs, through one graph for each set of input shapes.

    `function` must not synchronise with the host, and may keep state only in tensors changed in place.
    The first call with new shapes runs directly, which loads its kernels. On the CPU, every call does.
    """

    def __init__(self, function: Callable[[Tensors], Tensors], device: torch.device) -> None:
        self._function = function
        self._device = device
        self._captures: dict[Hashable, _Capture] = {}
        self._memory_pool = torch.cuda.graph_pool_handle() if device.type == "cuda" else None

    def __call__(self, inputs: Tensors) -> Tensors:
        """Return the function's outputs, which the next call overwrites. `inputs` may be on any device."""
        key = tuple((name, tensor.shape, tensor.dtype) for name, tensor in inputs.items())
        if key not in self._captures:
            static_inputs = {name: tensor.to(self._device, copy=True) for name, tensor in inputs.items()}
            self._captures[key] = _Capture(static_inputs)
            return self._function(static_inputs)
        capture = self._captures[key]
        for name, tensor in inputs.items():
            capture.inputs[name].copy_(tensor, non_blocking=True)
        if self._memory_pool is None:
            return self._function(capture.inputs)
        if capture.graph is None:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=self._memory_pool):
                capture.outputs = self._function(capture.inputs)
            capture.graph = graph
        capture.graph.replay()
        return capture.outputs
