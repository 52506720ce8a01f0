"""A GRU whose gates are fused with Numba, for float32 updates on the CPU.

In torch, each step takes some 40 small operations. `networks.py` defines the same GRU in plain
torch, and a test holds the two equal.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lipo_envs.core.jit import compile_kernel
from lipo_rllib.models.cpu_kernels import compute_exp

_compile = compile_kernel(fastmath={"contract"}, error_model="numpy")
_compile_inline = compile_kernel(fastmath={"contract"}, error_model="numpy", forceinline=True)
_ONE = np.float32(1)
_TWO = np.float32(2)


def can_fuse(weights: Tensor) -> bool:
    """Return whether a GRU with these weights is being trained in float32 on the CPU."""
    return weights.requires_grad and weights.is_cpu and weights.dtype is torch.float32


class FusedGru(torch.autograd.Function):
    """All steps of a GRU, given its `[member, 3 × unit, time × sequence]` input projections.

    `initial_state` is `[member, unit, sequence]` and gets no gradient. `continues` and `acting` are
    `[member, time × sequence]`. The result is `[member, unit, time × sequence]`.
    """

    @staticmethod
    def forward(
        context: Any,
        weight: Tensor,
        bias: Tensor,
        projections: Tensor,
        initial_state: Tensor,
        continues: Tensor,
        acting: Tensor,
    ) -> Tensor:
        member_count, unit_count, sequence_count = initial_state.shape

        def order_by_time(values: Tensor) -> Tensor:
            """Return a copy as `[time, member, sequence, feature]`, so that kernels vectorise over units."""
            by_time = values.detach().unflatten(2, (-1, sequence_count)).permute(2, 0, 3, 1)
            return by_time.clone(memory_format=torch.contiguous_format)

        # These become the gates: reset, update and candidate.
        gates = order_by_time(projections)
        continues_array = order_by_time(continues[:, None]).numpy()
        acting_array = order_by_time(acting[:, None]).numpy()
        state_projections = torch.empty_like(gates)
        previous_states = gates.new_empty(len(gates) + 1, member_count, sequence_count, unit_count)
        previous_states[0] = initial_state.mT * torch.from_numpy(continues_array[0])
        states = torch.empty_like(previous_states[1:])
        arrays = (
            gates.numpy(),
            state_projections.numpy(),
            previous_states.numpy(),
            continues_array,
            acting_array,
        )
        transposed_weight = weight.detach().mT.contiguous()
        bias_array = _get_array(bias[:, :, 0])
        state_array = states.numpy()
        for time, (previous_state, projection) in enumerate(
            zip(previous_states, state_projections, strict=False)
        ):
            torch.bmm(previous_state, transposed_weight, out=projection)
            _step_gru(time, *arrays, bias_array, state_array)
        context.save_for_backward(weight)
        context.arrays = arrays
        return states.permute(1, 0, 2, 3).flatten(1, 2).mT

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None, None]:
        (weight,) = context.saved_tensors
        gates, _, previous_states, _, _ = context.arrays
        step_count, member_count, sequence_count, _ = gates.shape
        state_gradients = _get_array(output_gradient.mT.unflatten(1, (step_count, sequence_count)))
        # [member, time, sequence, 3 × unit]
        input_gradients = weight.new_empty(member_count, step_count, sequence_count, gates.shape[3])
        projection_gradients = torch.empty_like(input_gradients)
        carried_gradient = weight.new_zeros(previous_states.shape[1:])
        outputs = (input_gradients.numpy(), projection_gradients.numpy(), carried_gradient.numpy())
        step_gradients = projection_gradients.unbind(1)
        weight = weight.detach().contiguous()
        for time in reversed(range(step_count)):
            _backpropagate_gru(time, *context.arrays, state_gradients, *outputs)
            carried_gradient.baddbmm_(step_gradients[time], weight)
        projection_rows = projection_gradients.flatten(1, 2)
        state_rows = torch.from_numpy(previous_states[:-1]).transpose(0, 1).flatten(1, 2)
        weight_gradient = torch.bmm(projection_rows.mT, state_rows)
        return (
            weight_gradient,
            projection_rows.sum(1)[..., None],
            input_gradients.flatten(1, 2).mT,
            None,
            None,
            None,
        )


def _get_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


@_compile_inline
def _compute_sigmoid(value: Any) -> Any:
    return _ONE / (_ONE + compute_exp(-value))


@_compile_inline
def update_hidden_state(
    gate: np.ndarray,
    projection: np.ndarray,
    bias: np.ndarray,
    acts: Any,
    previous: np.ndarray,
    state: np.ndarray,
) -> None:
    """Write one sequence's next hidden `state`, which is `previous` if `acts` is 0.

    `gate` holds the input's projection, and becomes the activations. `bias` is added to `projection`,
    which holds that of `previous`.
    """
    unit_count = len(previous)
    for index in range(3 * unit_count):
        projection[index] += bias[index]
    for index in range(2 * unit_count):
        gate[index] = _compute_sigmoid(gate[index] + projection[index])
    update_gate = gate[unit_count : 2 * unit_count]
    candidate = gate[2 * unit_count :]
    state_candidate = projection[2 * unit_count :]
    for unit in range(unit_count):
        activation = candidate[unit] + gate[unit] * state_candidate[unit]
        candidate[unit] = _TWO * _compute_sigmoid(_TWO * activation) - _ONE  # tanh
    for unit in range(unit_count):
        state[unit] = previous[unit] + acts * update_gate[unit] * (candidate[unit] - previous[unit])


@_compile
def _step_gru(
    time: int,
    gates: np.ndarray,
    projections: np.ndarray,
    previous_states: np.ndarray,
    continues: np.ndarray,
    acting: np.ndarray,
    biases: np.ndarray,
    states: np.ndarray,
) -> None:
    """Turn step `time` of `gates` from input projections into activations, and write the new states."""
    unit_count = states.shape[3]
    for member in range(states.shape[1]):
        for sequence in range(states.shape[2]):
            state = states[time, member, sequence]
            update_hidden_state(
                gates[time, member, sequence],
                projections[time, member, sequence],
                biases[member],
                acting[time, member, sequence, 0],
                previous_states[time, member, sequence],
                state,
            )
            keeps = continues[min(time + 1, len(continues) - 1), member, sequence, 0]
            next_previous = previous_states[time + 1, member, sequence]
            for unit in range(unit_count):
                next_previous[unit] = keeps * state[unit]


@_compile
def _backpropagate_gru(
    time: int,
    gates: np.ndarray,
    projections: np.ndarray,
    previous_states: np.ndarray,
    continues: np.ndarray,
    acting: np.ndarray,
    state_gradients: np.ndarray,
    input_gradients: np.ndarray,
    projection_gradients: np.ndarray,
    carried_gradients: np.ndarray,
) -> None:
    """Write step `time`'s gradients, and carry the hidden state's gradient back over that step."""
    unit_count = previous_states.shape[3]
    updates = slice(unit_count, 2 * unit_count)
    candidates = slice(2 * unit_count, 3 * unit_count)
    for member in range(gates.shape[1]):
        for sequence in range(gates.shape[2]):
            gate = gates[time, member, sequence]
            update_gate = gate[updates]
            candidate = gate[candidates]
            state_candidate = projections[time, member, sequence][candidates]
            previous = previous_states[time, member, sequence]
            acts = acting[time, member, sequence, 0]
            keeps = continues[min(time + 1, len(continues) - 1), member, sequence, 0]
            carried = carried_gradients[member, sequence]
            state_gradient = state_gradients[member, time, sequence]
            input_gradient = input_gradients[member, time, sequence]
            update_gradient = input_gradient[updates]
            candidate_gradient = input_gradient[candidates]
            for unit in range(unit_count):
                carried[unit] = keeps * carried[unit] + state_gradient[unit]
            for unit in range(unit_count):
                weighted = carried[unit] * acts * update_gate[unit]
                update_gradient[unit] = (
                    weighted * (candidate[unit] - previous[unit]) * (_ONE - update_gate[unit])
                )
                candidate_gradient[unit] = weighted * (_ONE - candidate[unit] * candidate[unit])
                carried[unit] -= weighted
            for unit in range(unit_count):
                reset_slope = gate[unit] * (_ONE - gate[unit])
                input_gradient[unit] = candidate_gradient[unit] * state_candidate[unit] * reset_slope
            projection_gradient = projection_gradients[member, time, sequence]
            for index in range(2 * unit_count):
                projection_gradient[index] = input_gradient[index]
            state_candidate_gradient = projection_gradient[candidates]
            for unit in range(unit_count):
                state_candidate_gradient[unit] = candidate_gradient[unit] * gate[unit]
