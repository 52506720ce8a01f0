"""Runs a user's `torch.nn.Module` on stacked weights. See docs/own-environment.md."""

import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from lipo_envs import InputError
from lipo_envs.core.action_layout import Path, get_subspaces
from lipo_envs.core.errors import wrap_user_errors
from lipo_envs.core.space_layout import Layout, Leaf
from lipo_envs.source import import_object
from lipo_rllib.config.encoder_spec import EncoderSpec
from lipo_rllib.models.mlp_detection import find_mlp_layers

EXAMPLE_BATCH_SIZE = 5
#: Held while a module has a member's weights in place of its own, or the global generators are seeded.
_MODULE_LOCK = threading.RLock()


class Encoder:
    """The user's module, once for each distinct observation space, in evaluation mode.

    A member's weights hold the modules' parameters and buffers, and only trainable parameters get
    gradients. A buffer that finite float32 cannot represent, such as a mask of -inf, is a shared constant.

    Attributes:
        shapes: The tensors of a member, by their names in a saved population.
        feature_size: The features of all modules.
        mlp_layers: A plain MLP's layers, which run as one stack. Other modules run member by member.

    Raises:
        InputError: The class cannot be imported or built, or its output is not a function of each row.
    """

    def __init__(self, spec: EncoderSpec, layout: Layout) -> None:
        self.spec = spec
        self._display_name = f"encoder={spec.name}"
        self._module_class = import_object(spec.import_path)
        if not (isinstance(self._module_class, type) and issubclass(self._module_class, nn.Module)):
            raise InputError(f"{self._display_name} must name a subclass of torch.nn.Module")
        seats = sorted({layout.seat_leaves.index(leaves) for leaves in layout.seat_leaves})
        self._spaces = [(layout.observation_spaces[seat], layout.seat_leaves[seat]) for seat in seats]
        self._observation_size = layout.observation_size
        self._modules = self.create_modules(seed=0)
        tensors = get_module_tensors(self._modules)
        self._constants = {name: tensor for name, tensor in tensors.items() if not _is_storable(tensor)}
        self._stored_tensors = {name: x for name, x in tensors.items() if name not in self._constants}
        self.shapes = {f"encoder.{name}": tuple(x.shape) for name, x in self._stored_tensors.items()}
        with wrap_user_errors(self._display_name), _seed_global_generators(0):
            self.feature_size = self._validate_modules(_sample_observations(layout))
        self.mlp_layers = None
        space = layout.observation_spaces[0]
        is_trainable = all(tensor.requires_grad for tensor in tensors.values())
        # Tracing names a shared tensor by each of its paths, and a member's weights by the first alone.
        has_shared_tensors = len(self._modules.state_dict()) != len(self._stored_tensors)
        if len(seats) == 1 and isinstance(space, spaces.Box) and is_trainable and not has_shared_tensors:
            with _MODULE_LOCK:
                self.mlp_layers = find_mlp_layers(self._modules.modules_by_space[0], len(space.shape))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encoder) and (self.spec, self.shapes) == (other.spec, other.shapes)

    def create_modules(self, seed: int) -> "EncoderModules":
        """Return new modules, which their own initialisers have set from `seed`."""
        with wrap_user_errors(self._display_name), _seed_global_generators(seed), torch.inference_mode(False):
            children = [self._module_class(space, **deepcopy(self.spec.config)) for space, _ in self._spaces]
            modules = EncoderModules(children, self._spaces).eval()
            with torch.no_grad():  # lazy layers create their parameters in the first call
                _validate_outputs(
                    modules.encode_spaces(torch.zeros(EXAMPLE_BATCH_SIZE, self._observation_size))
                )
        return modules

    def initialize_weights(self, seed: int) -> dict[str, Tensor]:
        """Return one member's tensors, by the names in `shapes`."""
        tensors = get_module_tensors(self.create_modules(seed))
        return {f"encoder.{name}": tensors[name].detach().float() for name in self._stored_tensors}

    def get_stacked_matrix_names(self) -> list[str]:
        """Return the names in `shapes` of the matrices that multiply as one stack."""
        return [f"encoder.0.{layer.name}.weight" for layer in self.mlp_layers or ()]

    def find_training_mode_layers(self) -> list[str]:
        """Return the class names of the layers that would behave differently in training mode."""
        layer_classes = (nn.modules.batchnorm._BatchNorm, nn.modules.dropout._DropoutNd)
        return sorted({type(x).__name__ for x in self._modules.modules() if isinstance(x, layer_classes)})

    def __call__(self, weights: dict[str, Tensor], observations: Tensor) -> Tensor:
        """Return the `[member, feature, row]` features of flat `[member, row, value]` observations."""
        if self.mlp_layers is None:
            return self._run_each_member(weights, observations)
        features = observations.to(weights["output.bias"].dtype).mT
        for name, activation in self.mlp_layers:
            bias = weights[f"encoder.0.{name}.bias"][..., None]
            features = torch.baddbmm(bias, weights[f"encoder.0.{name}.weight"], features)
            if activation is not None:
                features = activation(features)
        return features

    def _run_each_member(self, weights: dict[str, Tensor], observations: Tensor) -> Tensor:
        """`vmap` would merge the members' convolutions, whose rounding would then depend on the sharding."""
        stacks = {}
        for name, tensor in self._stored_tensors.items():
            stack = weights[f"encoder.{name}"]
            stacks[name] = (stack if tensor.requires_grad else stack.detach()).to(tensor.dtype).unbind()
        constants = {name: tensor.to(observations.device) for name, tensor in self._constants.items()}
        features = []
        with wrap_user_errors(self._display_name), _MODULE_LOCK:
            for member, rows in enumerate(observations):
                # Copies are aligned alike for every member, and kernels round by alignment.
                tensors = {name: stack[member].clone() for name, stack in stacks.items()}
                features.append(torch.func.functional_call(self._modules, tensors | constants, rows))
        return torch.stack(features).mT

    @torch.no_grad()
    def _validate_modules(self, observations: Tensor) -> int:
        """Return the feature size. Raises InputError unless each row's features depend on that row alone."""
        modules = self._modules
        for name, tensor in self._constants.items():
            if isinstance(tensor, nn.Parameter):
                raise InputError(f"the parameter {name.partition('.')[2]} must hold finite float32 values")
        initial_tensors = {name: tensor.clone() for name, tensor in self._stored_tensors.items()}
        features = modules(observations)
        repeated_features = modules(observations)
        current_tensors = get_module_tensors(modules)
        is_unchanged = all(torch.equal(current_tensors[name], x) for name, x in initial_tensors.items())
        if not (is_unchanged and torch.allclose(features, repeated_features, 0, 0, equal_nan=True)):
            raise InputError(
                "forward must be deterministic and change no state in evaluation mode, since training "
                "recomputes the probability of each action. For recurrence, set memory_size"
            )
        single_features = torch.cat([modules(row[None]) for row in observations])
        tolerance = 1e-3 * float(features.nan_to_num().abs().max())
        if not torch.allclose(features, single_features, 0, tolerance, equal_nan=True):
            raise InputError(
                "the features of an observation depend on the rest of its batch, as with batch statistics. "
                "Use LayerNorm or GroupNorm"
            )
        return features.shape[1]


class EncoderModules(nn.Module):
    """Maps flat `[row, value]` observations to the features of each space's module, side by side."""

    def __init__(self, children: Sequence[nn.Module], leaves: Sequence[tuple[Space, list[Leaf]]]) -> None:
        super().__init__()
        for index, child in enumerate(children):
            self.add_module(str(index), child)
        self.modules_by_space = list(children)
        self._spaces = [(space, {leaf.path: leaf for leaf in space_leaves}) for space, space_leaves in leaves]

    def encode_spaces(self, observations: Tensor) -> list[Tensor]:
        return [
            module(_unflatten_observations(observations, space, leaves))
            for module, (space, leaves) in zip(self.modules_by_space, self._spaces, strict=True)
        ]

    def forward(self, observations: Tensor) -> Tensor:
        return torch.cat(self.encode_spaces(observations), dim=1)


def get_module_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and buffers of `module`. A shared one has the first of its names."""
    return dict(module.named_parameters()) | dict(module.named_buffers())


def _unflatten_observations(rows: Tensor, space: Space, leaves: dict[Path, Leaf], path: Path = ()) -> Any:
    """Return new tensors in the structure of `space`: int64 for (Multi)Discrete, or else float32."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = {
            key: _unflatten_observations(rows, subspace, leaves, (*path, key))
            for key, subspace in get_subspaces(space)
        }
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    leaf = leaves[path]
    if leaf.one_hots:
        entries = [rows[:, min(x.values()) : max(x.values()) + 1].argmax(1) + min(x) for x in leaf.one_hots]
        values = torch.stack(entries, dim=1)
    else:
        values = rows[:, leaf.columns].to(torch.float32, copy=True)
    return values.reshape((-1, *leaf.space.shape))


def _validate_outputs(outputs: Sequence[Any]) -> None:
    for output in outputs:
        if not isinstance(output, Tensor):
            raise InputError(f"forward must return a [batch, feature] tensor, not a {type(output).__name__}")
        is_matrix = output.ndim == 2 and len(output) == EXAMPLE_BATCH_SIZE and output.numel()
        if not is_matrix or output.dtype != torch.float32:
            raise InputError(
                f"forward must return [batch, feature] float32 values. For a batch of {EXAMPLE_BATCH_SIZE} "
                f"it returned {list(output.shape)} {output.dtype}"
            )
        if not output.isfinite().all():
            raise InputError(
                "forward must return finite features for all zeros, which a waiting seat observes"
            )


def _is_storable(tensor: Tensor) -> bool:
    return bool(tensor.float().isfinite().all()) and torch.equal(tensor.float().to(tensor.dtype), tensor)


def _sample_observations(layout: Layout) -> Tensor:
    """Return `[row, value]` observations that lie within their spaces and differ from each other."""
    rng = np.random.default_rng(0)
    rows = np.zeros((EXAMPLE_BATCH_SIZE, layout.observation_size), np.float32)
    for leaf in layout.leaves:
        for columns in leaf.one_hots:
            rows[np.arange(len(rows)), rng.choice(list(columns.values()), len(rows))] = 1
        if not leaf.one_hots:
            values = rng.integers(2, size=(len(rows), *leaf.space.shape))
            if isinstance(leaf.space, spaces.Box):
                values = values.clip(leaf.space.low, leaf.space.high)
            rows[:, leaf.columns] = values.reshape(len(rows), -1)
    return torch.from_numpy(rows)


@contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the CPU generators that a module's initialiser can use, and then restore them."""
    with _MODULE_LOCK, torch.random.fork_rng(devices=[]):
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
