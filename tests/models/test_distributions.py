"""Action distributions and the codec, for nested spaces and off the CPU."""

import json
import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given, settings
from space_strategies import action_spaces
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lipo_envs.core.space_layout import Layout
from lipo_rllib.models.distributions import (
    ActionCodec,
    ActionDistribution,
    Categorical,
    invert_cdf_with_torch,
)
from lipo_rllib.storage.space_serialization import deserialize_spaces, serialize_space


def make_layout(*seat_spaces):
    return Layout([Discrete(2)] * len(seat_spaces), seat_spaces)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(action_spaces, action_spaces)
def test_codec_of_saved_spaces_samples_actions_in_the_original_spaces(first_space, second_space):
    seat_spaces = [first_space, second_space]
    loaded_spaces = deserialize_spaces(
        json.loads(json.dumps([serialize_space(space) for space in seat_spaces]))
    )
    assert loaded_spaces == seat_spaces
    layout = make_layout(*loaded_spaces)
    codec = ActionCodec(layout)
    assert np.array_equal(codec.scale, ActionCodec(make_layout(*seat_spaces)).scale)
    generator = torch.Generator().manual_seed(0)
    outputs = 3 * torch.randn(1, codec.output_size, 2, generator=generator)
    distribution = ActionDistribution(codec, outputs, torch.tensor([[0, 1]]), None)
    uniform = torch.rand(1, layout.action_size, 2, generator=generator).clamp(min=1e-6)
    for actions in (distribution.sample(uniform), distribution.get_mode()):
        assert distribution.log_prob(actions).isfinite().all()
        rows = codec.convert_to_env_actions(actions[0].T.numpy())
        for seat, space in enumerate(seat_spaces):
            assert space.contains(layout.read_action(seat, rows[seat]))


def test_nested_space_has_a_head_for_each_discrete_value_and_each_box():
    space = Dict(a=Discrete(3, start=4), b=Box(0, 10_000, (1,), np.int32), c=MultiBinary(1))
    codec = ActionCodec(make_layout(space, space))
    assert (codec.output_sizes, codec.mask_columns) == ([3, 2, 2], [slice(0, 3), None, slice(3, 5)])
    # The Gaussian has mean 0.00012 and std 0.05 + 1.1 · 19/22 = 1. The bit is 1 with probability 3/4.
    outputs = torch.tensor([9, 0, math.log(4), 0.00012, math.log(19 / 3), 0, math.log(3)])[None, :, None]
    masks = torch.tensor([[[False, True, True, True, True]]])
    distribution = ActionDistribution(codec, outputs, torch.tensor([[0]]), masks)
    mode = distribution.get_mode()
    assert codec.convert_to_env_actions(mode[0].T.numpy()).tolist() == [[6, 5001, 1]]  # 5000.6 is rounded
    assert_close(distribution.log_prob(mode), torch.tensor([[math.log(0.8 * 0.75) - 0.918939]]))


def test_shared_mode_is_the_mode_of_each_rows_input():
    codec = ActionCodec(make_layout(Discrete(3), Discrete(3)))
    logits = torch.tensor([[[0.0, 5], [1, 0], [2, 0]]])
    input_indices = torch.tensor([[1, 0, 0]])
    distribution = ActionDistribution(codec, logits, torch.zeros_like(input_indices), None, input_indices)
    assert distribution.get_mode().tolist() == [[[0, 2, 2]]]


def test_torch_sampler_equals_the_cpu_kernel():
    generator = torch.Generator().manual_seed(0)
    legal = torch.rand(2, 6, 500, generator=generator) < 0.5
    legal[:, 3] = True
    distribution = Categorical(torch.randn(2, 6, 500, generator=generator), legal)
    uniform = torch.rand(2, 1, 500, generator=generator)
    uniform[0, 0, :100] = 2**-23
    uniform[1, 0, :100] = 1 - 2**-23
    actions = invert_cdf_with_torch(distribution.probs, uniform)
    assert torch.equal(actions, distribution.sample(uniform))
    assert legal.gather(1, actions.long()).all()


class RejectHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if torch.is_tensor(leaf)]
        assert all(tensor.is_meta for tensor in tensors), f"{operation} uses a host tensor"
        return result


@pytest.mark.parametrize("variant", ["mixed", "greedy", "shared"])
def test_distribution_off_the_cpu_uses_no_host_tensor(variant):
    """The meta device holds no values, so synchronising with the host would raise too."""
    layout = make_layout(Discrete(3), Box(0, 1, (2,)) if variant == "mixed" else Discrete(3))
    codec = ActionCodec(layout)
    codec.get_head_usage(torch.device("meta"))
    with torch.device("meta"):
        outputs = torch.zeros(1, codec.output_size, 4)
        seats = torch.zeros(1, 4, dtype=torch.long)
        masks = torch.ones(1, 4, 3, dtype=torch.bool)
        uniform = torch.zeros(1, layout.action_size, 4)
    options = {"mixed": {}, "greedy": {"greedy": 0.1}, "shared": {"shared": seats}}[variant]
    with RejectHostTensors():
        distribution = ActionDistribution(codec, outputs, seats, masks, **options)
        actions = distribution.sample(uniform)
        assert actions.shape == distribution.get_mode().shape == uniform.shape
        assert distribution.log_prob(actions).shape == distribution.entropy().shape == seats.shape


def create_distribution(seat_spaces, outputs, seats, legal=None):
    """Return the codec, and the distribution of rows in `seats` that all have the same outputs and mask."""
    codec = ActionCodec(make_layout(*seat_spaces))
    outputs = torch.tensor(outputs)[None, :, None].expand(1, -1, len(seats))
    masks = None if legal is None else torch.tensor([[legal] * len(seats)])
    return codec, ActionDistribution(codec, outputs, torch.tensor([seats]), masks)


def test_a_masked_choice_is_never_sampled_and_adds_no_entropy():
    legal = [False, True, True, False]
    _, distribution = create_distribution([Discrete(4)] * 2, [9, 0, math.log(3), 9], [0] * 4, legal)
    actions = distribution.sample(torch.tensor([[[2**-23, 0.24, 0.26, 1 - 2**-23]]]))
    assert actions.tolist() == [[[1, 1, 2, 2]]]
    assert_close(distribution.log_prob(actions).exp(), torch.tensor([[0.25, 0.25, 0.75, 0.75]]))
    assert distribution.entropy()[0, 0].item() == pytest.approx(0.5623, abs=1e-4)


def test_each_seat_uses_only_its_own_heads():
    seat_spaces = [MultiDiscrete([2, 4], start=[10, 0]), Box(0, 10, (1,))]
    # Uniform choices, and a Gaussian of mean 0.2 whose std is 0.05 + 1.1 · 19/22 = 1.
    codec, distribution = create_distribution(seat_spaces, [0.0] * 6 + [0.2, math.log(19 / 3)], seats=[0, 1])
    actions = distribution.sample(torch.tensor([0.75, 0.3, 0.5])[None, :, None].expand(1, 3, 2))
    assert codec.convert_to_env_actions(actions[0].T.numpy()).tolist() == [[11, 1, 6]] * 2
    assert_close(distribution.log_prob(actions), torch.tensor([[-math.log(8), -0.918939]]))
    assert_close(distribution.entropy(), torch.tensor([[math.log(8), 1.418939]]))
    expected_features = [[0.5] * 2 + [0.25] * 4 + [0, 0], [0] * 6 + [math.tanh(0.2), 1]]
    assert_close(distribution.get_features()[0].T, torch.tensor(expected_features))
    assert codec.convert_to_env_actions(np.array([0, 0, 3.0])).tolist() == [10, 0, 10]
