"""The Numba sampler gives the actions and log-probabilities of `Policy.compute_actions`."""

import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal

from lipo_envs import EnvError
from lipo_envs.core.space_layout import Layout
from lipo_rllib.models.fused_actor import NO_MODEL, create_fused_actor
from lipo_rllib.models.policy import Policy


def create_policy(*action_spaces, hidden_sizes=(24, 70), **options):
    observation_spaces = [Box(-9, 9, (3 + seat,)) for seat in range(len(action_spaces))]
    return Policy(Layout(observation_spaces, list(action_spaces)), hidden_sizes, 3, **options)


def test_quantiles_select_the_choices_worked_out_by_hand():
    policy = create_policy(Discrete(4), Discrete(4))
    flat_weights = torch.zeros(1, policy.actor.parameter_count)
    policy.actor.unpack_weights(flat_weights)["output.bias"][0, :, 0] = torch.tensor(
        [1, 50, 3, 0]
    ) * math.log(2)
    actor = create_fused_actor(policy, policy.actor.prepare_weights(flat_weights))
    noise = np.array([1e-7, 0.19, 0.21, 1 - 1e-7], np.float32).reshape(4, 1, 1)
    masks = np.tile([True, False, True, False], (4, 1, 1))  # which leaves probabilities of 0.2 and 0.8
    observations = np.zeros((4, 1, policy.layout.observation_size), np.float32)
    one_hots = np.zeros((4, 1, 5), np.float32)
    actions, log_probs = actor.sample_actions(np.zeros((4, 1), int), observations, one_hots, masks, noise)
    assert actions.ravel().tolist() == [0, 0, 2, 2]
    assert_allclose(np.exp(log_probs.ravel()), [0.2, 0.2, 0.8, 0.8], rtol=1e-6)


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("is_normalized", [False, True])
@pytest.mark.parametrize(
    "action_spaces",
    [[Discrete(5)] * 2, [MultiDiscrete([2, 3, 1])] * 2, [Discrete(3), MultiDiscrete([4, 2]), Discrete(3)]],
)
def test_actions_and_log_probs_match_torch(action_spaces, is_normalized, is_masked):
    rng = np.random.default_rng(0)
    policy = create_policy(*action_spaces)
    layout = policy.layout
    if is_normalized:
        policy.observation_normalizer = rng.uniform(0.5, 2, (2, layout.observation_size)).astype(np.float32)
    flat_weights = torch.tensor(rng.normal(0, 0.3, (3, policy.actor.parameter_count))).float()
    shape = (150, layout.num_seats)
    models = rng.integers(NO_MODEL, 3, shape)
    seats = np.tile(np.arange(layout.num_seats), (shape[0], 1))
    observations = rng.standard_normal((*shape, layout.observation_size), np.float32)
    one_hots = policy.seat_latent_one_hots[seats, rng.integers(3, size=shape)]
    masks = rng.random((*shape, layout.mask_size)) < 0.6 if is_masked else None
    noise = rng.uniform(0.001, 0.999, (*shape, layout.action_size)).astype(np.float32)
    actor = create_fused_actor(policy, policy.actor.prepare_weights(flat_weights))
    actions, log_probs = actor.sample_actions(models, observations, one_hots, masks, noise)

    assert not actions[models == NO_MODEL].any()
    for model in range(3):
        rows = models == model
        expected, output = policy.compute_actions(
            policy.actor.unpack_weights(flat_weights[[model]]),
            *(torch.from_numpy(values[rows][None]) for values in (observations, seats, one_hots)),
            torch.from_numpy(noise[rows].T[None]),
            masks=torch.from_numpy(masks[rows][None]) if is_masked else None,
        )
        assert_array_equal(actions[rows], expected[0].T)
        assert_allclose(log_probs[rows], output.distribution.log_prob(expected)[0], atol=2e-5)


@pytest.mark.parametrize(("memory_size", "recall"), [(5, False), (64, True), (70, True), (0, True)])
@pytest.mark.parametrize("hidden_sizes", [(24, 70), (70, 24)])
def test_recurrent_steps_match_torch(hidden_sizes, memory_size, recall):
    rng = np.random.default_rng(0)
    spaces = [MultiDiscrete([2, 3])] * 2
    policy = create_policy(*spaces, hidden_sizes=hidden_sizes, memory_size=memory_size, recall=recall)
    layout = policy.layout
    flat_weights = torch.tensor(rng.normal(0, 0.2, (2, policy.actor.parameter_count))).float()
    shape = (150, 2)
    models = rng.integers(NO_MODEL, 2, shape)
    seats = np.tile(np.arange(2), (shape[0], 1))
    observations = rng.standard_normal((*shape, layout.observation_size), np.float32)
    one_hots = policy.seat_latent_one_hots[seats, 0]
    noise = rng.uniform(0.001, 0.999, (*shape, 2)).astype(np.float32)
    initial_states = rng.uniform(-1, 1, (*shape, memory_size)).astype(np.float32)
    acting = rng.random(shape) < 0.7
    previous_steps = rng.standard_normal((*shape, policy.previous_step_size), np.float32)
    states = initial_states.copy()
    # The blocks' models are not those of the rows, and must not affect the result.
    actor = create_fused_actor(policy, policy.actor.prepare_weights(flat_weights, np.array([1, 1, 0])))
    actions, log_probs = actor.sample_actions(
        *(models, observations, one_hots, None, noise),
        hidden_states=states,
        acting=acting,
        previous_steps=previous_steps if recall else None,
    )

    is_unchanged = (models == NO_MODEL) | ~acting
    assert_array_equal(states[is_unchanged], initial_states[is_unchanged])
    for model in range(2):
        rows = models == model
        expected, output = policy.compute_actions(
            policy.actor.unpack_weights(flat_weights[[model]]),
            *(torch.from_numpy(values[rows][None]) for values in (observations, seats, one_hots)),
            torch.from_numpy(noise[rows].T[None]),
            hidden_state=torch.from_numpy(initial_states[rows][None]),
            acting=torch.from_numpy(acting[rows][None]).float(),
            previous_step=torch.from_numpy(previous_steps[rows][None]),
        )
        assert_array_equal(actions[rows], expected[0].T)
        assert_allclose(log_probs[rows], output.distribution.log_prob(expected)[0], atol=2e-5)
        if memory_size:
            assert_allclose(states[rows], output.hidden_state[0], atol=1e-5)


@pytest.mark.parametrize(
    ("action_space", "options"),
    [
        (Box(-1, 1, (2,)), {}),
        (Discrete(17), {}),
        (Discrete(17), {"memory_size": 4}),
        (Discrete(2), {"memory_size": 129}),
        (Discrete(2), {"greedy": True}),
        (Discrete(2), {"hidden_sizes": [129]}),
    ],
)
def test_other_policies_are_left_to_torch(action_space, options):
    policy = create_policy(action_space, action_space, **options)
    weights = policy.actor.prepare_weights(torch.zeros(1, policy.actor.parameter_count))
    assert create_fused_actor(policy, weights) is None


@pytest.mark.parametrize(("observation_size", "mask_size", "name"), [(6, 2, "observations"), (7, 1, "masks")])
def test_arrays_of_another_shape_are_refused(observation_size, mask_size, name):
    policy = create_policy(Discrete(2), Discrete(2))
    actor = create_fused_actor(
        policy, policy.actor.prepare_weights(torch.zeros(1, policy.actor.parameter_count))
    )
    arrays = [np.ones((1, 2, size), np.float32) for size in (observation_size, 5, mask_size, 1)]
    with pytest.raises(EnvError, match=f"{name} have the shape"):
        actor.sample_actions(np.zeros((1, 2), int), *arrays)
