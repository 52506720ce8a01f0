"""The Numba MLP gives the outputs and gradients of plain torch."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lipo_rllib.models.cpu_kernels import elu_, relu_
from lipo_rllib.models.fused_mlp import FusedMlp, can_fuse_layers
from lipo_rllib.models.networks import Network, NetworkInputs, RecurrentContext


def create_network_and_weights(*sizes, **options):
    input_size, *hidden_sizes, output_size = sizes
    network = Network(input_size, [], hidden_sizes, output_size, 1, has_sparse_inputs=True, **options)
    return network, 0.2 * torch.randn(3, network.parameter_count, generator=torch.Generator().manual_seed(0))


def test_an_mlp_gives_the_values_worked_out_by_hand():
    # The hidden units are 2x + 3y + 1 and y - x. The output is the first, minus twice the second, plus 7.
    flat = torch.tensor([[2.0, 3, -1, 1, 1, 0, 1, -2, 7]], requires_grad=True)
    inputs = torch.tensor([[[4.0, 0.0], [1.0, 5.0]]], requires_grad=True)
    mlp = FusedMlp(2, [2], 1, is_elu=False)
    outputs = mlp(mlp.pack_weights(flat), inputs)
    assert outputs.tolist() == [[[16, 17]]]
    flat_gradient, input_gradient = torch.autograd.grad(outputs.sum(), [flat, inputs])
    assert flat_gradient.tolist() == [[5, 5, -2, -10, 2, -2, 27, 4, 2]]
    assert input_gradient.tolist() == [[[2, 3], [4, 1]]]
    mlp.constant_input_size = 1
    [input_gradient] = torch.autograd.grad(mlp(mlp.pack_weights(flat), inputs).sum(), inputs)
    assert input_gradient.tolist() == [[[0, 3], [0, 1]]]


def test_elu_has_the_precision_of_float32():
    values = [-math.inf, -1e30, -20, -17, -9, -3, -1, -0.1, -1e-4, -1e-20, 1e-20, 3, 1e30]
    mlp = FusedMlp(1, [1], 0, is_elu=True)
    outputs = mlp(mlp.pack_weights(torch.tensor([[1.0, 0.0]])), torch.tensor(values).view(1, -1, 1))
    expected = [value if value > 0 else math.expm1(value) for value in values]
    assert outputs.flatten().tolist() == pytest.approx(expected, rel=5e-7, abs=0)


@pytest.mark.parametrize("activation", [relu_, elu_])
@pytest.mark.parametrize(
    ("sizes", "memory_size", "row_count", "density"),
    [
        ((0, 5, 2), 0, 3, 1.0),
        ((1, 64, 1), 0, 1, 1.0),
        ((63, 64, 64, 6), 0, 65, 0.5),
        ((64, 128, 64, 16), 0, 128, 1.0),
        ((65, 24, 100, 7, 17), 0, 63, 0.01),
        ((271, 128, 128, 5), 0, 200, 0.05),
        ((100, 64, 40, 6), 9, 70, 0.3),
    ],
)
def test_outputs_and_gradients_match_torch(sizes, memory_size, row_count, density, activation):
    generator = torch.Generator().manual_seed(1)
    network, flat_weights = create_network_and_weights(*sizes, memory_size=memory_size, activation=activation)
    # The columns that the network does not read would show in its results.
    vector = torch.randn(3, row_count, sizes[0] + 2, generator=generator)
    vector *= torch.rand(vector.shape, generator=generator) < density
    vector[..., sizes[0] :] = torch.nan
    context = None
    if memory_size:
        flags = (torch.rand(2, 3, row_count, generator=generator) < 0.8).float()
        context = RecurrentContext(torch.randn(3, 10, memory_size, generator=generator), *flags)
    output_gradient = torch.randn(3, sizes[-1], row_count, generator=generator)

    def compute_results(convert_weights):
        weights = convert_weights(flat_weights.requires_grad_())
        outputs, _ = network(weights, NetworkInputs(vector.requires_grad_()), context)
        return outputs, *torch.autograd.grad(outputs, [flat_weights, vector], output_gradient)

    assert network.prepare_weights(flat_weights).packed is not None
    expected = compute_results(network.unpack_weights)
    assert_close(compute_results(network.prepare_weights), expected, atol=3e-4, rtol=1e-4)
    with torch.inference_mode():
        outputs, _ = network(network.prepare_weights(flat_weights), NetworkInputs(vector), context)
    assert_close(outputs, expected[0], atol=3e-4, rtol=1e-4)


@pytest.mark.parametrize("sizes", [(9, 64, 5), (9, 64, 20), (9, 200, 5)])
def test_each_block_is_evaluated_by_its_model(sizes):
    network, flat_weights = create_network_and_weights(*sizes)
    models = np.array([2, 2, 0, 1, 0])
    inputs = NetworkInputs(torch.randn(5, 70, 9, generator=torch.Generator().manual_seed(1)))
    expected, _ = network(network.unpack_weights(flat_weights[models]), inputs)
    assert_close(network(network.prepare_weights(flat_weights, models), inputs)[0], expected)


def test_a_row_has_the_same_outputs_in_any_batch_and_memory_layout():
    network, flat_weights = create_network_and_weights(70, 64, 64, 5)
    weights = network.prepare_weights(flat_weights)
    rows = torch.randn(100, 70, generator=torch.Generator().manual_seed(1))
    expected, _ = network(weights, NetworkInputs(rows.repeat(3, 1, 1)))
    for layout in (rows, rows.T.contiguous().T, rows.repeat_interleave(2, 0)[::2]):
        outputs, _ = network(weights, NetworkInputs(layout[63:].expand(3, -1, -1)))
        assert torch.equal(outputs, expected[..., 63:])


@pytest.mark.parametrize("activation", [relu_, elu_])
def test_nan_reaches_the_outputs_of_its_own_row_only(activation):
    network, flat_weights = create_network_and_weights(64, 64, 2, activation=activation)
    inputs = torch.ones(3, 16, 64)
    inputs[1, 3, 40] = torch.nan
    outputs, _ = network(network.prepare_weights(flat_weights), NetworkInputs(inputs))
    assert outputs.isnan().nonzero().tolist() == [[1, 0, 3], [1, 1, 3]]


@pytest.mark.parametrize("shape", [(3, 4, 8), (4, 4, 9)])
def test_inputs_of_another_shape_are_refused(shape):
    network, flat_weights = create_network_and_weights(9, 8, 2)
    with pytest.raises(ValueError, match="expected 3 blocks of 9 values"):
        network(network.prepare_weights(flat_weights), NetworkInputs(torch.zeros(shape)))


@pytest.mark.parametrize(
    ("input_size", "hidden_sizes", "has_sparse_inputs", "expected"),
    [
        (128, [32, 128], False, True),
        (129, [64], False, False),
        (129, [64], True, True),
        (8, [], False, False),
        (8, [256], False, False),
    ],
)
def test_only_layers_that_gain_are_fused(input_size, hidden_sizes, has_sparse_inputs, expected):
    assert can_fuse_layers(input_size, hidden_sizes, has_sparse_inputs) == expected


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_diverged_model_leaves_the_gradients_of_the_others_alone(value):
    """Its padding units are not 0, and would index past its own parameters."""
    network, flat_weights = create_network_and_weights(3, 4, 4, 2)

    def compute_gradients(first_input):
        inputs = torch.ones(3, 5, 3)
        inputs[0, 0, 0] = first_input
        outputs, _ = network(network.prepare_weights(flat_weights.requires_grad_()), NetworkInputs(inputs))
        return torch.autograd.grad(outputs.sum(), flat_weights)[0]

    assert not compute_gradients(value)[0].isfinite().all()
    assert torch.equal(compute_gradients(value)[1:], compute_gradients(1)[1:])


def test_weights_of_another_size_are_refused():
    network, flat_weights = create_network_and_weights(3, 4, 2)
    with pytest.raises(ValueError, match="expected 26 parameters"):
        network.prepare_weights(flat_weights[:, 1:])
