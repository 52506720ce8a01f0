"""Networks that evaluate all members at once.

A network holds no weights. They are passed as one `[member, parameter]` tensor, so that stacking, clipping,
copying or reinitialising members is an operation on its rows.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lipo_rllib.models import fused_mlp
from lipo_rllib.models.cpu_kernels import elu_, relu_
from lipo_rllib.models.encoder import Encoder
from lipo_rllib.models.fused_gru import FusedGru, can_fuse

Weights = dict[str, Tensor]
HIDDEN_GAIN = math.sqrt(2)
MAX_FEATURE_MAP_SIDE = 8


class PreparedWeights(NamedTuple):
    """The result of `Network.prepare_weights`."""

    packed: fused_mlp.PackedWeights | None  # of the layers that are fused
    tensors: Weights  # of the others


class ConvolutionLayer(NamedTuple):
    """A convolution whose kernel side is twice its stride."""

    input_channels: int
    output_channels: int
    stride: int


@dataclass(frozen=True)
class Image:
    """An image among the pixel columns of an observation. Its values are divided by `max_pixel_value`."""

    shape: tuple[int, ...]
    max_pixel_value: float

    @property
    def padded_shape(self) -> tuple[int, ...]:
        """`shape` with a channel axis, if it has none."""
        return (*self.shape, 1)[:3]

    @property
    def axes(self) -> tuple[int, int, int]:
        """The axes of channels, height and width in `padded_shape`. The channels are the shorter end."""
        return (0, 1, 2) if self.padded_shape[0] < self.padded_shape[2] else (2, 0, 1)

    def plan_convolutions(self) -> tuple[list[ConvolutionLayer], int]:
        """Return the layers that encode this image, and the number of features that they output."""
        channels, height, width = (self.padded_shape[axis] for axis in self.axes)
        layers: list[ConvolutionLayer] = []
        while max(height, width) > MAX_FEATURE_MAP_SIDE and min(height, width) > 1:
            stride = 4 if min(height, width) >= 64 else 2
            layers.append(ConvolutionLayer(channels, 32 if layers else 16, stride))
            channels = layers[-1].output_channels
            height //= stride
            width //= stride
        return layers, channels * height * width


class NetworkInputs(NamedTuple):
    """Both are `[member, row, value]`. A network reads the first `vector_size` values of `vector`.

    For an encoder, `pixels` is the whole observation, not normalised.
    """

    vector: Tensor
    pixels: Tensor | None = None

    def map(self, transform: Callable[[Tensor], Tensor]) -> "NetworkInputs":
        """Return the inputs with `transform` applied to each tensor."""
        return NetworkInputs(transform(self.vector), None if self.pixels is None else transform(self.pixels))


class RecurrentContext(NamedTuple):
    """What a recurrent network needs beside its inputs, whose rows are then `[time, sequence]`, flattened."""

    hidden_state: Tensor  # [member, sequence, unit], before the first step
    continues: Tensor  # [member, row]: 0 at the first step of an episode, which clears the hidden state
    acting: Tensor  # [member, row]: 0 at steps in which the seat does not act, which keep the hidden state


class Network:
    """A small CNN for each image, an MLP, an optional GRU beside its last layer, and a linear output layer.

    An `encoder` replaces the CNNs. The values of the vector before `first_column` are not read, and its
    first `constant_input_size` need no gradient. The keys of `shapes` name the tensors in a saved population.
    """

    def __init__(
        self,
        vector_size: int,
        images: Sequence[Image],
        hidden_sizes: Sequence[int],
        output_size: int,
        output_gain: float,
        memory_size: int = 0,
        activation: Callable[[Tensor], Tensor] = relu_,
        encoder: Encoder | None = None,
        first_column: int = 0,
        has_sparse_inputs: bool = False,
        constant_input_size: int = 0,
    ) -> None:
        self.encoder = encoder
        self.first_column = first_column
        self.activation = activation
        self.vector_size = vector_size
        self.images = tuple(images)
        self.hidden_layer_count = len(hidden_sizes)
        self.shapes: dict[str, tuple[int, ...]] = {}
        #: Each stacked matrix's gain for orthogonal initialisation, or None if the encoder sets it.
        self.gains: dict[str, float | None] = {}
        input_size = vector_size - first_column
        self.fused_mlp = None
        if (
            activation in (relu_, elu_)
            and not (encoder or images)
            and fused_mlp.can_fuse_layers(input_size, hidden_sizes, has_sparse_inputs)
        ):
            head_size = 0 if memory_size or output_size > fused_mlp.MAX_HEAD_SIZE else output_size
            self.fused_mlp = fused_mlp.FusedMlp(
                input_size, hidden_sizes, head_size, activation is elu_, constant_input_size
            )
        if encoder is not None:
            self.shapes |= encoder.shapes
            self.gains |= dict.fromkeys(encoder.get_stacked_matrix_names())
            input_size += encoder.feature_size
        for image_index, image in enumerate(images):
            layers, feature_count = image.plan_convolutions()
            input_size += feature_count
            for layer_index, layer in enumerate(layers):
                shape = (layer.output_channels, layer.input_channels, 2 * layer.stride, 2 * layer.stride)
                self._add_layer(f"image{image_index}.{layer_index}", shape, HIDDEN_GAIN)
        for layer_index, width in enumerate(hidden_sizes):
            self._add_layer(f"hidden{layer_index}", (width, input_size), HIDDEN_GAIN)
            input_size = width
        if memory_size:
            self._add_layer("gru_input", (3 * memory_size, input_size), 1)
            self._add_layer("gru_state", (3 * memory_size, memory_size), 1)
        self._add_layer("output", (output_size, input_size + memory_size), output_gain)
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.parameter_count = sum(self.sizes)

    def _add_layer(self, name: str, shape: tuple[int, ...], gain: float) -> None:
        self.shapes[f"{name}.weight"] = shape
        self.shapes[f"{name}.bias"] = (shape[0], 1)
        self.gains[f"{name}.weight"] = gain

    def initialize_weights(self, rng: np.random.Generator) -> Tensor:
        """Return one member's `[parameter]` tensor. Outside the encoder, weights are orthogonal."""
        flat_weights = torch.zeros(1, self.parameter_count)
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        weights = self.unpack_weights(flat_weights)
        if self.encoder is not None:
            for name, tensor in self.encoder.initialize_weights(int(rng.integers(2**63))).items():
                weights[name][0] = tensor
        for name, gain in self.gains.items():
            if gain is None:
                continue
            # The thread count changes the rounding of QR. In float64 the cast removes that difference.
            matrix = torch.empty(self.shapes[name], dtype=torch.float64)
            weights[name][0] = torch.nn.init.orthogonal_(matrix, gain, generator)  # type: ignore[arg-type]
        return flat_weights[0]

    def unpack_weights(self, flat_weights: Tensor) -> Weights:
        """Return views of the `[member, parameter]` tensor, by the names in `shapes`."""
        parts = zip(self.shapes.items(), flat_weights.split(self.sizes, dim=1), strict=True)
        return {name: part.view(len(flat_weights), *shape) for (name, shape), part in parts}

    def prepare_weights(self, flat_weights: Tensor, models: np.ndarray | None = None) -> PreparedWeights:
        """Return the `[model, parameter]` weights in the form that `__call__` evaluates fastest.

        It may be a copy. With `models`, block i of the inputs belongs to `models[i]`, and gets no gradient.
        """
        if flat_weights.shape[1] != self.parameter_count:  # the kernels check no index
            raise ValueError(f"expected {self.parameter_count} parameters, not {flat_weights.shape[1]}")
        mlp = self.fused_mlp if flat_weights.is_cpu and flat_weights.dtype is torch.float32 else None
        packed = None if mlp is None else mlp.pack_weights(flat_weights, models)
        if mlp is not None and mlp.head_size:
            return PreparedWeights(packed, {})
        if models is not None:
            # BLAS rounds differently at different alignments, so every block's weights get the same one.
            padding = -self.parameter_count % fused_mlp.FLOATS_PER_CACHE_LINE
            aligned = functional.pad(flat_weights, (0, padding))
            flat_weights = aligned.index_select(0, torch.from_numpy(models))[:, : self.parameter_count]
        return PreparedWeights(packed, self.unpack_weights(flat_weights))

    def pack_weights(self, weights: Weights) -> Tensor:
        """Return the `[member, parameter]` tensor that `unpack_weights` splits into `weights`."""
        return torch.cat([weights[name][..., None].flatten(1) for name in self.shapes], dim=1)

    def __call__(
        self,
        weights: Weights | PreparedWeights,
        inputs: NetworkInputs,
        context: RecurrentContext | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Evaluate the network in the dtype of `weights`.

        Returns:
            The float32 `[member, output, row]` outputs. Rows are last because a softmax over few actions
            vectorises only across rows. With `context`, also the `[member, sequence, unit]` hidden state
            after the last step.
        """
        packed, weights = weights if isinstance(weights, PreparedWeights) else (None, weights)
        vector = inputs.vector
        if self.first_column or vector.shape[2] != self.vector_size:
            vector = vector[..., self.first_column : self.vector_size]
        if self.fused_mlp is None or packed is None:
            features = self._compute_features(weights, vector, inputs.pixels)
        else:
            features = self.fused_mlp(packed, vector.float())
            if self.fused_mlp.head_size:
                return features, None
        apply_head = _compute_affine if packed is None else fused_mlp.apply_head
        output_weight, output_bias = _get_layer(weights, "output")
        if context is None:
            return apply_head(output_weight, output_bias, features).float(), None
        apply_gru_input = apply_head if packed is None else partial(fused_mlp.apply_head, is_row_major=True)
        input_projections = apply_gru_input(*_get_layer(weights, "gru_input"), features)
        hidden_states = _run_gru(weights, input_projections, context)
        feature_weight, state_weight = output_weight.split([features.shape[1], hidden_states.shape[1]], dim=2)
        outputs = apply_head(feature_weight, output_bias, features).baddbmm(state_weight, hidden_states)
        return outputs, hidden_states[..., -context.hidden_state.shape[1] :].mT

    def _compute_features(self, weights: Weights, vector: Tensor, pixels: Tensor | None) -> Tensor:
        """Return the `[member, unit, row]` outputs of the last hidden layer."""
        features = vector.to(weights["output.bias"].dtype).mT
        if self.encoder is not None:
            assert pixels is not None
            features = torch.cat([features, self.encoder(weights, pixels)], dim=1)
        elif pixels is not None:
            features = torch.cat([features.mT, *self._encode_images(weights, pixels)], dim=2).mT
        for layer_index in range(self.hidden_layer_count):
            apply_layer = _compute_row_major_affine if layer_index == 0 and self.images else _compute_affine
            features = self.activation(apply_layer(*_get_layer(weights, f"hidden{layer_index}"), features))
        return features

    def _encode_images(self, weights: Weights, pixels: Tensor) -> list[Tensor]:
        """Return the `[member, row, feature]` features of each image."""
        encodings = []
        parts = pixels.split([math.prod(image.shape) for image in self.images], dim=2)
        for image_index, (image, part) in enumerate(zip(self.images, parts, strict=True)):
            frames = part.unflatten(2, image.padded_shape).permute(0, 1, *(2 + axis for axis in image.axes))
            layers = image.plan_convolutions()[0]
            member_features = []
            for member, feature_maps in enumerate(frames):
                feature_maps = feature_maps.to(weights["output.bias"].dtype)
                if not layers:
                    feature_maps = feature_maps / image.max_pixel_value
                for layer_index, layer in enumerate(layers):
                    kernel, bias = (
                        x[member] for x in _get_layer(weights, f"image{image_index}.{layer_index}")
                    )
                    if layer_index == 0:  # the kernel has far fewer values to scale than the frames
                        kernel = kernel / image.max_pixel_value
                    else:
                        feature_maps.relu_()
                    feature_maps = functional.conv2d(
                        feature_maps, kernel, bias[:, 0], layer.stride, layer.stride // 2
                    )
                member_features.append(feature_maps.flatten(1))
            # After flattening, the last ReLU's gradient has the memory layout of its output.
            features = torch.stack(member_features)
            encodings.append(features.relu_() if layers else features)
        return encodings


def _get_layer(weights: Weights, layer_name: str) -> tuple[Tensor, Tensor]:
    return weights[f"{layer_name}.weight"], weights[f"{layer_name}.bias"]


def _compute_affine(weight: Tensor, bias: Tensor, inputs: Tensor) -> Tensor:
    return torch.baddbmm(bias, weight, inputs)


def _compute_row_major_affine(weight: Tensor, bias: Tensor, inputs: Tensor) -> Tensor:
    """Return `_compute_affine` of `inputs` whose rows are contiguous, as their gradient's then are."""
    return torch.baddbmm(bias.mT, inputs.mT, weight.mT).mT.contiguous()


def _run_gru(weights: Weights, input_projections: Tensor, context: RecurrentContext) -> Tensor:
    """Return the `[member, unit, row]` hidden state after each row's step."""
    hidden_state = context.hidden_state.mT
    state_layer = _get_layer(weights, "gru_state")
    if can_fuse(weights["gru_state.weight"]) and not hidden_state.requires_grad:
        return FusedGru.apply(
            *state_layer, input_projections, hidden_state, context.continues, context.acting
        )
    unit_count, sequence_count = hidden_state.shape[1:]
    gate_sizes = [2 * unit_count, unit_count]
    steps = zip(
        input_projections.split(sequence_count, dim=2),
        context.continues[:, None].split(sequence_count, dim=2),
        context.acting[:, None].split(sequence_count, dim=2),
        strict=True,
    )
    hidden_states = []
    for input_projection, continues, acting in steps:
        hidden_state = hidden_state * continues
        input_gates, input_candidate = input_projection.split(gate_sizes, dim=1)
        state_gates, state_candidate = _compute_affine(*state_layer, hidden_state).split(gate_sizes, dim=1)
        reset_gate, update_gate = (input_gates + state_gates).sigmoid().chunk(2, dim=1)
        candidate = torch.addcmul(input_candidate, reset_gate, state_candidate).tanh()
        hidden_state = torch.lerp(hidden_state, candidate, update_gate * acting)
        hidden_states.append(hidden_state)
    return torch.cat(hidden_states, dim=2)
