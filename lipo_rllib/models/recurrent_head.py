"""One step of the GRU and the output layer that follow a fused MLP, for `FusedActor`."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from lipo_envs.core.jit import compile_kernel
from lipo_rllib.models.fused_gru import update_hidden_state
from lipo_rllib.models.fused_mlp import create_aligned_zeros, round_up_to_lanes
from lipo_rllib.models.mlp_kernels import multiply_rows, multiply_transposed
from lipo_rllib.models.networks import Weights


class RecurrentHead(NamedTuple):
    """Weights whose last axis is padded with zeros to whole lanes."""

    input_layers: np.ndarray  # [model, feature + 1, gate]: the last row holds the biases
    state_layers: np.ndarray  # [model, unit + 1, gate]
    feature_weights: np.ndarray  # [model, output, feature]
    state_weights: np.ndarray  # [model, output, unit]
    output_biases: np.ndarray  # [model, output, 1]


def pack_recurrent_head(weights: Weights, feature_width: int) -> RecurrentHead:
    """Return a copy of the GRU and the output layer in `weights`, for features of `feature_width` columns."""
    gate_count, unit_count = weights["gru_state.weight"].shape[1:]
    output_weight = weights["output.weight"]
    gate_width = round_up_to_lanes(gate_count)
    return RecurrentHead(
        _stack_rows(gate_width, weights["gru_input.weight"].mT, weights["gru_input.bias"].mT),
        _stack_rows(gate_width, weights["gru_state.weight"].mT, weights["gru_state.bias"].mT),
        _stack_rows(feature_width, output_weight[..., :-unit_count]),
        _stack_rows(round_up_to_lanes(unit_count), output_weight[..., -unit_count:]),
        _stack_rows(1, weights["output.bias"]),
    )


def _stack_rows(width: int, *matrices: Tensor) -> np.ndarray:
    """Concatenate the rows of `[model, row, column]` `matrices`, and pad them with zeros to `width`."""
    arrays = [matrix.numpy(force=True) for matrix in matrices]
    stacked = create_aligned_zeros(len(arrays[0]), sum(array.shape[1] for array in arrays), width)
    np.concatenate(arrays, axis=1, out=stacked[..., : arrays[0].shape[2]])
    return stacked


@compile_kernel(fastmath={"contract"}, error_model="numpy")
def step_recurrent_head(
    head: tuple[np.ndarray, ...],
    model: int,
    features: np.ndarray,
    rows: np.ndarray,
    acting: np.ndarray,
    hidden_states: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Advance the `[env, seat, unit]` `hidden_states` of `rows`, and write their `[output, row]` `outputs`.

    Args:
        head: The arrays of a `RecurrentHead`.
        model: The index into those arrays.
        features: `[row, width]`: the MLP's last activations.
        rows: `[row, (env, seat)]`.
        acting: `[env, seat]`: a seat that does not act keeps its hidden state.
    """
    input_layers, state_layers, feature_weights, state_weights, output_biases = head
    input_layer, state_layer = input_layers[model], state_layers[model]
    unit_count = hidden_states.shape[2]
    states = np.zeros((len(rows), state_weights.shape[2]), np.float32)
    for row in range(len(rows)):
        previous = hidden_states[rows[row, 0], rows[row, 1]]
        for unit in range(unit_count):
            states[row, unit] = previous[unit]
    gates = np.empty((len(rows), input_layer.shape[1]), np.float32)
    projections = np.empty_like(gates)
    multiply_rows(features, input_layer[:-1], gates)
    multiply_rows(states, state_layer[:-1], projections)
    for row in range(len(rows)):
        env, seat = rows[row, 0], rows[row, 1]
        for index in range(gates.shape[1]):
            gates[row, index] += input_layer[-1, index]
        previous, state = hidden_states[env, seat], states[row]
        acts = np.float32(acting[env, seat])
        update_hidden_state(gates[row], projections[row], state_layer[-1], acts, previous, state)
        for unit in range(unit_count):
            previous[unit] = state[unit]
    for output in range(len(outputs)):
        outputs[output] = output_biases[model, output, 0]
    multiply_transposed(feature_weights[model], features, outputs, 0)
    multiply_transposed(state_weights[model], states, outputs, 0)
