"""The Numba GRU gives the outputs and gradients of the plain torch one."""

import pytest
import torch
from torch.testing import assert_close

from lipo_rllib.models import networks
from lipo_rllib.models.networks import Network, NetworkInputs, RecurrentContext
from lipo_rllib.training.process_setup import use_thread_count


@pytest.mark.parametrize(("memory_size", "step_count", "input_scale"), [(11, 9, 1), (1, 1, 1), (11, 9, 300)])
def test_outputs_and_gradients_match_torch(memory_size, step_count, input_scale, monkeypatch):
    generator = torch.Generator().manual_seed(0)
    network = Network(5, [], [7, 6], 3, 1, memory_size)
    flat_weights = (0.5 * torch.randn(2, network.parameter_count, generator=generator)).requires_grad_()
    row_count = step_count * 19
    inputs = (input_scale * torch.randn(2, row_count, 5, generator=generator)).requires_grad_()
    flags = (torch.rand(2, 2, row_count, generator=generator) < 0.8).float()
    context = RecurrentContext(torch.randn(2, 19, memory_size, generator=generator), *flags)
    output_gradient = torch.randn(2, 3, row_count, generator=generator)

    def compute_results():
        outputs, state = network(network.unpack_weights(flat_weights), NetworkInputs(inputs), context)
        return outputs, state, *torch.autograd.grad(outputs, [flat_weights, inputs], output_gradient)

    with use_thread_count(1):
        assert networks.can_fuse(flat_weights)
        fused_results = compute_results()
        monkeypatch.setattr(networks, "can_fuse", lambda weights: False)
        for fused, expected in zip(fused_results, compute_results(), strict=True):
            assert_close(fused, expected, rtol=1e-4, atol=2e-5 * float(expected.detach().abs().max()))
