"""Recognises an encoder that is a plain MLP, whose layers can then run for all members in one product."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from lipo_rllib.models.cpu_kernels import relu_

Activation = Callable[[Tensor], Tensor]
ELEMENTWISE_MODULES = (nn.Tanh, nn.ELU, nn.GELU, nn.SiLU, nn.LeakyReLU, nn.Sigmoid)
#: By the target of a traced call: a function, or the name of a tensor's method.
ACTIVATIONS: dict[Any, Activation] = {
    **dict.fromkeys((nn.ReLU, torch.relu, functional.relu, "relu"), relu_),
    **dict.fromkeys((torch.tanh, "tanh"), torch.tanh),
}


class MlpLayer(NamedTuple):
    name: str  # of an `nn.Linear` within the encoder
    activation: Activation | None = None


def find_mlp_layers(module: nn.Module, observation_axis_count: int) -> list[MlpLayer] | None:
    """Return the layers of `module` if it only flattens, and applies Linear layers and activations."""
    if any(child._forward_hooks or child._forward_pre_hooks for child in module.modules()):
        return None
    try:
        previous, *calls, output = fx.Tracer().trace(module).nodes
    except Exception:  # such as control flow that depends on values
        return None
    layers: list[MlpLayer] = []
    is_flat = observation_axis_count == 1
    for node in calls:
        if node.all_input_nodes != [previous]:
            return None
        previous = node
        child: Any = module.get_submodule(str(node.target)) if node.op == "call_module" else None
        operation = node.target if child is None else type(child)
        if _is_flatten(node, child):
            is_flat = True
        elif operation is nn.Linear and is_flat and child.bias is not None:
            layers.append(MlpLayer(str(node.target)))
        elif operation in (*ACTIVATIONS, *ELEMENTWISE_MODULES) and layers and layers[-1].activation is None:
            layers[-1] = layers[-1]._replace(activation=ACTIVATIONS.get(operation, child))
        elif operation not in ("float", nn.Identity, nn.Dropout):
            return None
    return layers if layers and output.args == (previous,) else None


def _is_flatten(node: fx.Node, child: nn.Module | None) -> bool:
    if type(child) is nn.Flatten:
        return (child.start_dim, child.end_dim) == (1, -1)
    arguments = (node.args[1:], dict(node.kwargs))
    return node.target in ("flatten", torch.flatten) and arguments in (((1,), {}), ((), {"start_dim": 1}))
