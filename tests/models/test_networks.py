import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lipo_rllib.models.networks import Image, Network, NetworkInputs, RecurrentContext


def test_a_perceptron_by_hand():
    network = Network(2, [], [2], 1, output_gain=1)
    # Hidden: relu((x0 - x1, x0 + x1) + (0, 1)). Output: 10·h0 + h1 + 5. The second member is all zeros.
    flat_weights = torch.tensor([[1.0, -1, 1, 1, 0, 1, 10, 1, 5], [0] * 9])
    rows = torch.tensor([[3.0, 1, 99], [1, 3, 99]]).expand(2, -1, -1)  # it reads only two values
    assert network(network.unpack_weights(flat_weights), NetworkInputs(rows))[0].tolist() == [
        [[30, 10]],
        [[0, 0]],
    ]


@pytest.mark.parametrize("shape", [(16, 16), (3, 20, 17), (84, 84, 4), (16, 300, 1)])
def test_each_member_encodes_its_own_images(shape):
    network = Network(1, [Image(shape, 255)], [4], 2, output_gain=1)
    rng = np.random.default_rng(0)
    flat_weights = torch.stack([network.initialize_weights(rng) for _ in range(2)])
    pixels = torch.from_numpy(rng.integers(256, size=(2, 3, math.prod(shape)), dtype=np.uint8))
    stacked_outputs = network(
        network.unpack_weights(flat_weights), NetworkInputs(torch.zeros(2, 3, 1), pixels)
    )[0]
    single_outputs = network(
        network.unpack_weights(flat_weights[1:]), NetworkInputs(torch.zeros(1, 3, 1), pixels[1:])
    )[0]
    assert_close(stacked_outputs[1:], single_outputs)
    assert stacked_outputs.std(dim=2).min() > 0


def test_the_hidden_state_is_cleared_by_a_new_episode_and_kept_while_a_seat_does_not_act():
    network = Network(1, [], [8], 1, output_gain=1, memory_size=4)
    weights = network.unpack_weights(network.initialize_weights(np.random.default_rng(0))[None])

    def compute_last_output(values, continues, acting):
        context = RecurrentContext(
            torch.zeros(1, 1, 4), torch.tensor([continues]).float(), torch.tensor([acting]).float()
        )
        outputs, _ = network(weights, NetworkInputs(torch.tensor(values)[None, :, None]), context)
        return outputs[0, 0, -1].item()

    two_step_output = compute_last_output([2.0, 1.0], [0, 1], [1, 1])
    assert abs(two_step_output - compute_last_output([1.0], [0], [1])) > 1e-3
    assert compute_last_output([2.0, 1.0], [0, 0], [1, 1]) == pytest.approx(
        compute_last_output([1.0], [0], [1]), abs=1e-6
    )
    assert compute_last_output([2.0, 7.0, 1.0], [0, 1, 1], [1, 0, 1]) == pytest.approx(
        two_step_output, abs=1e-6
    )
