import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from torch.testing import assert_close

from lipo_envs.core.space_layout import Layout
from lipo_rllib.models.policy import Policy


@pytest.mark.parametrize("seed", range(3))
def test_the_fast_path_for_a_constant_observation_changes_no_result(seed):
    generator = torch.Generator().manual_seed(seed)
    seats = torch.randint(2, (2, 200), generator=generator)
    latents = torch.randint(3, (2, 200), generator=generator)
    noise = torch.rand(2, 1, 200, generator=generator)

    def compute_outputs(is_constant):
        layout = Layout([Box(1 if is_constant else 0, 1, (1,))] * 2, [Discrete(7)] * 2)
        policy = Policy(layout, [8], num_latents=3)
        shape = (2, policy.actor.parameter_count)
        flat_weights = torch.randn(shape, generator=generator.manual_seed(seed), requires_grad=True)
        weights = policy.actor.unpack_weights(flat_weights)
        inputs = policy.build_inputs(torch.ones(2, 200, 1), policy.encode_seats_and_latents(seats, latents))
        distribution, _ = policy(weights, inputs, seats, None, None)
        assert (distribution.shared is not None) == is_constant
        with torch.no_grad():
            actions = policy(weights, inputs, seats, None, None).distribution.sample(noise)
        (distribution.log_prob(actions) + distribution.entropy()).mean().backward()
        return actions, distribution.log_prob(actions), distribution.entropy(), flat_weights.grad

    assert_close(compute_outputs(is_constant=True), compute_outputs(is_constant=False))


def test_normalization_leaves_other_seats_columns_zero():
    layout = Layout([Box(0, 999, (1,)), Box(0, 9, (1,))], [Discrete(2)] * 2)
    policy = Policy(layout, [2], 1, observation_normalizer=np.array([[500, 4], [100, 2]], np.float32))
    normalized = policy.normalize_observations(torch.tensor([[700.0, 0], [0, 2]]), torch.eye(2))
    assert normalized.tolist() == [[2, 0], [0, -1]]
