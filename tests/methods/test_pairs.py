"""What brdiv, l-brdiv and hsp share: two roles with their own weights, in one plain actor."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from trainers import (
    ENV_SHAPES,
    collect_sample,
    copy_trainable_weights,
    create_method,
    create_small_trainer,
    iterate_minibatches,
    run_iterations,
)

from lipo_envs import InputError
from lipo_rllib.methods.pairs.seat_merging import count_encoder_parameters, merge_seat_actors

DEEP_RECURRENT = {"env": "pmr-line", "hidden_sizes": [8, 6, 5], "memory_size": 3}
GRID_ENCODER = {"env": "overcooked-ai", "encoder": "grid"}


def compute_step_outputs(policy, actors, seat, observations):
    """Return the distribution's features at each of the `[time, member, row, value]` observations."""
    seats = torch.full(observations.shape[1:3], seat)
    one_hots = policy.encode_seats_and_latents(seats, 0 * seats)
    weights = policy.actor.unpack_weights(actors)
    hidden_state = torch.zeros(*seats.shape, policy.memory_size)
    features = []
    for step in observations:
        _, output = policy.compute_actions(weights, step, seats, one_hots, None, hidden_state=hidden_state)
        hidden_state = output.hidden_state
        features.append(output.distribution.get_features())
    return torch.stack(features)


@pytest.mark.parametrize(
    "settings", [DEEP_RECURRENT, GRID_ENCODER, ENV_SHAPES["pixels"], ENV_SHAPES["mixed seats"]]
)
def test_a_merged_actor_acts_as_each_seats_own(settings):
    objective = create_method(method="brdiv", **settings).objective
    policy = objective.policy
    generator = torch.Generator().manual_seed(0)
    actors = 0.1 * torch.randn(3, 2, policy.actor.parameter_count, generator=generator)
    encoder_size = count_encoder_parameters(policy)
    actors[:, 1, :encoder_size] = actors[:, 0, :encoder_size]
    merged_actors = merge_seat_actors(policy, objective.member_policy, actors)
    observations = 3 * torch.randn(3, 3, 2, policy.layout.observation_size, generator=generator)
    for seat in range(2):
        assert_close(
            compute_step_outputs(objective.member_policy, merged_actors, seat, observations),
            compute_step_outputs(policy, actors[:, seat].contiguous(), seat, observations),
        )


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("brdiv", DEEP_RECURRENT),
        ("brdiv", ENV_SHAPES["masks"]),
        ("brdiv", ENV_SHAPES["pixels"]),
        ("brdiv", ENV_SHAPES["mixed seats"]),
        ("hsp", {"env": "foraging", "memory_size": 3}),
    ],
)
def test_each_role_is_updated_on_the_actions_that_it_sampled(method, settings):
    trainer = create_small_trainer(method=method, lr=0.02, **settings)
    run_iterations(trainer, 2)
    weights = copy_trainable_weights(trainer)
    objective = trainer.method.objective
    minibatches = next(iterate_minibatches(trainer, weights, collect_sample(trainer)))
    for role_weights, minibatch in zip(objective._split_roles(weights), minibatches, strict=True):
        columns = minibatch.columns
        distribution = objective.role_objective._compute_distribution(role_weights, minibatch)
        errors = distribution.log_prob(columns["actions"].mT) - columns["log_probs"]
        assert errors[columns["loss_weights"] > 0].abs().max() < 1e-3


def test_the_rewards_of_one_seat_reach_only_its_role():
    trainer = create_small_trainer("pmr-line", method="brdiv")
    objective = trainer.method.objective
    sample = collect_sample(trainer)

    def compute_gradients(rewards):
        weights = copy_trainable_weights(trainer)
        minibatch = next(iterate_minibatches(trainer, weights, sample.with_steps(rewards=rewards)))
        loss, _ = objective.compute_loss(weights, minibatch, trainer.plan, False)
        return torch.autograd.grad(loss.sum(), [weights["teammate.actor"], weights["response.actor"]])

    teammate_gradient, response_gradient = compute_gradients(sample.steps["rewards"])
    rewards = sample.steps["rewards"].copy()
    rewards[0, 1::2] += 100
    new_teammate_gradient, new_response_gradient = compute_gradients(rewards)
    assert torch.equal(new_teammate_gradient, teammate_gradient)
    assert not torch.allclose(new_response_gradient, response_gradient)


@pytest.mark.parametrize("method", ["brdiv", "l-brdiv", "hsp"])
def test_two_workers_train_pairs_as_one_would(method):
    settings = {"method": method, "env_config": {"horizon": 4}, "lagrange_lr": 1.0, "memory_size": 2}
    trainer = create_small_trainer("foraging", **settings)
    sharded_trainer = create_small_trainer("foraging", **settings, worker_count=2)
    initial_actors = trainer.actors.clone()
    run_iterations(trainer, 3)
    run_iterations(sharded_trainer, 3)
    assert len(sharded_trainer.workers.env_shards) == 2
    np.testing.assert_allclose(sharded_trainer.actors, trainer.actors, atol=1e-5)
    assert ((trainer.actors - initial_actors).abs().amax(dim=1) > 1e-3).all()


def test_three_seats_are_rejected():
    with pytest.raises(InputError, match=r"method=brdiv needs an environment with 2 seats.* has 3"):
        create_method("games:three_players", method="brdiv")
