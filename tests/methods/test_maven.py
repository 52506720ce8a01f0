import math

import numpy as np
import pytest
import torch
from games import Cued
from torch.testing import assert_close
from trainers import (
    ENV_SHAPES,
    assert_same_state,
    collect_sample,
    copy_trainable_weights,
    create_small_trainer,
    create_trainer,
    evaluate_trainer,
    run_iterations,
)

from lipo_rllib.methods.maven import qmix
from lipo_rllib.training.objective import Coefficients
from lipo_rllib.training.sample import Sample

MAVEN_SETTINGS = {
    "method": "maven",
    "population_size": 1,
    "hidden_sizes": [16],
    "memory_size": 0,
    "rollout_fragment_length": 4,
    "replay_sequence_length": 4,
    "num_minibatches": 4,
    "exploration": 0.7,
    "lr": 1e-2,
}


def create_heterogeneous_env():
    """Best: 1. Random: 1/4. Seat 0 observes an image, and seat 1 acts with two heads."""
    return Cued(["image", "discrete"], ["discrete", "multi_discrete"])


def create_maven_trainer(env, **settings):
    return create_trainer(env, **MAVEN_SETTINGS | settings)


def train_self_play_return(env, iteration_count, **settings):
    trainer = create_maven_trainer(env, **settings)
    run_iterations(trainer, iteration_count)
    return min(evaluate_trainer(trainer, 20)["self_play_returns"])


def as_column(*values):
    return torch.tensor(values, dtype=torch.float32)[None, :, None]


def create_constant_networks(biases, **settings):
    """Return the objective, weights that output `biases`, and a minibatch for two members.

    Each member has one step of actions (1, 1), with a reward of 1.
    """
    trainer = create_maven_trainer(
        "games:matching", env_config={"choices": 2}, population_size=2, gamma=0.5, **settings
    )
    for name, bias in biases.items():
        trainer.model_state[name].zero_()[0, -len(bias) :] = torch.tensor(bias)
    trainer.model_state["reward_moments"][:, 2, 2] = 1
    minibatch = {
        "observations": torch.ones(2, 2, 1, 2, 1),
        "acting": torch.ones(2, 2, 1, 2, dtype=torch.bool),
        "actions": torch.ones(2, 2, 1, 2, 1, dtype=torch.int32),
        "rewards": torch.ones(2, 2, 1, dtype=torch.float64),
        "terminated": torch.zeros(2, 2, 1, dtype=torch.bool),
        "has_step": torch.tensor([True, False]).expand(2, 2)[..., None],
    }
    return trainer.method.objective, copy_trainable_weights(trainer), minibatch


def create_summing_mixer(state_value):
    """Return the parameters of Q_tot = Q¹ + Q² + `state_value`, which holds if Q¹ + Q² is positive."""
    first_unit = [1.0] + [0.0] * (qmix.MIXER_WIDTH - 1)
    return [*first_unit, *first_unit, *[0.0] * qmix.MIXER_WIDTH, *first_unit, state_value]


def test_the_mixer_by_hand():
    # W₁ is (-1, 2) for one seat and (3, 0) for the other, b₁ = (0, -3), w₂ = (-2, 1) and v = 5.
    team_value = qmix.mix_utilities(as_column(-1, 2, 3, 0, 0, -3, -2, 1, 5), as_column(1, 2))
    assert team_value.item() == pytest.approx(2 * (1 + 6) + (math.exp(2 - 3) - 1) + 5)


def test_utilities_are_centered_within_each_head():
    assert qmix.center_utilities(as_column(1, 2, 6, 10, 20), [3, 2]).flatten().tolist() == [-2, -1, 3, -5, 5]


def test_the_team_value_rises_with_every_seats_utility():
    generator = torch.Generator().manual_seed(0)
    utilities = torch.randn(2, 3, 100, generator=generator, requires_grad=True)
    mixer_parameters = torch.randn(2, qmix.get_mixer_parameter_count(3), 100, generator=generator)
    qmix.mix_utilities(mixer_parameters, utilities).sum().backward()
    assert utilities.grad.min() > 0


@pytest.mark.parametrize(("lambda_", "first_target"), [(0, 6), (0.5, 1 + (5 + 1) / 2)])
def test_td_targets_by_hand(lambda_, first_target):
    """The second step terminates an episode, and the third is the last before a truncation."""
    targets = qmix.compute_td_targets(
        rewards=as_column(1, 2, 3, 0),
        next_values=as_column(10, 20, 30, 40),
        nonterminal=as_column(1, 0, 1, 1),
        has_next_step=as_column(1, 1, 0, 0),
        gamma=0.5,
        lambda_=lambda_,
    )
    assert_close(targets, as_column(first_target, 2, 18, 20))


def test_standardized_rewards_do_not_favor_a_longer_episode():
    """Steps cost 1 and every second one terminates, so the potential is -1 / (1 - 1/2) = -2."""
    rewards = as_column(-1, -1).double()
    nonterminal = as_column(1, 0).double()
    moments = torch.zeros(1, 3, 3, dtype=torch.float64)
    qmix.update_reward_moments(moments, rewards, nonterminal, gamma=1)
    assert_close(qmix.standardize_rewards(moments, rewards, nonterminal, gamma=1), as_column(-1, 1))


def test_the_loss_by_hand():
    objective, weights, minibatch = create_constant_networks(
        {
            "utility": [2, 1, 0, 3],  # member 0 prefers action 0, and member 1 action 1
            "target.utility": [4, 9, 7, 5],  # the reverse
            "mixer": create_summing_mixer(0),
            "target.mixer": create_summing_mixer(2),
            "discriminator": [math.log(3), 0],
        }
    )

    def compute_metrics():
        loss, metrics = objective.compute_loss(weights, minibatch, Coefficients(0, 0, 0, 1), True)
        return {name: value.item() for name, value in (metrics | {"total_loss": loss}).items()}

    # The TD errors are (1 + 1) - (1 + (4 + 4 + 2) / 2) = -4 and (3 + 3) - (1 + (5 + 5 + 2) / 2) = -1.
    cross_entropy = -(math.log(3 / 4) + math.log(1 / 4)) / 2
    expected = {"value_loss": 8.5, "discriminator_loss": cross_entropy, "discriminator_accuracy": 0.5}
    assert compute_metrics() == pytest.approx(expected | {"total_loss": 8.5 + cross_entropy})

    minibatch["masks"] = torch.tensor([False, True]).expand(2, 2, 1, 2, 2)  # member 0's next action is now 1
    assert compute_metrics()["value_loss"] == pytest.approx(((2 - (1 + (9 + 9 + 2) / 2)) ** 2 + 1) / 2)
    minibatch["terminated"][:] = True
    assert compute_metrics()["value_loss"] == pytest.approx(((2 - 1) ** 2 + (6 - 1) ** 2) / 2)


def test_centered_utilities_leave_the_state_value_to_the_mixer():
    objective, weights, minibatch = create_constant_networks(
        {"utility": [100, 102, -7, -1], "mixer": create_summing_mixer(0)}, centre_utilities=True
    )
    minibatch["terminated"][:] = True
    _, metrics = objective.compute_loss(weights, minibatch, Coefficients(0, 0, 0, 0), False)
    assert metrics["value_loss"].item() == pytest.approx(((1 + 1 - 1) ** 2 + (3 + 3 - 1) ** 2) / 2)


def test_lambda_mi_scales_only_the_utilities_gradient_from_the_discriminator():
    objective, weights, minibatch = create_constant_networks(
        {"mixer": [0.0]}
    )  # so TD errors give no gradient
    gradients = []
    for lambda_mi in (0, 1, 3):
        loss, _ = objective.compute_loss(weights, minibatch, Coefficients(0, 0, 0, lambda_mi), True)
        gradients.append(torch.autograd.grad(loss, [weights["utility"], weights["discriminator"]]))
    utility_gradients, discriminator_gradients = zip(*gradients, strict=True)
    assert utility_gradients[0].norm() == 0 < utility_gradients[1].norm()
    assert_close(utility_gradients[2], 3 * utility_gradients[1])
    assert_close(discriminator_gradients[0], discriminator_gradients[2])


def test_target_networks_are_copied_at_their_interval():
    trainer = create_maven_trainer("cmg-toy", target_update_interval=8)
    weights = trainer.model_state
    initial_weights = weights["utility"].clone()
    trainer.run_iteration()
    assert torch.equal(weights["target.utility"], initial_weights)
    assert not torch.equal(weights["utility"], initial_weights)
    trainer.run_iteration()
    assert all(torch.equal(weights[f"target.{name}"], weights[name]) for name in ("utility", "mixer"))


def test_replay_stores_a_truncated_episodes_final_frame_and_overwrites_the_oldest_sequences():
    """Frame n's observation is n. Environment 1's second step is truncated, and leads to frame 5."""
    env_counts = {"self_play_games": 1, "cross_play_games": 1, "probe_games": 1}
    trainer = create_maven_trainer(
        "games:matching", env_config={"choices": 2}, replay_sequence_length=2, replay_size=12, **env_counts
    )
    sample = collect_sample(trainer)
    sample.steps["next_frame_indices"][1, 2:4] = 5
    frame_indices = np.broadcast_to(np.arange(6.0)[:, None], (6, 10))
    frames = {
        "observations": frame_indices[..., None],
        "acting": frame_indices < 5,
        "continues": frame_indices > 0,
    }
    sample = Sample(frames, sample.steps, sample.episodes, sample.member_indices)
    replay_buffer = trainer.method.objective.replay_buffer
    state = trainer.model_state
    replay_buffer.add_sample(state, sample)

    observations = state["replay.observations"][0, 0, :, :, 0, 0]
    has_step = state["replay.played"][0, 0]
    assert state["replay.stored"].item() == 4 * 2 + 3
    assert observations[:4].tolist() == [[0, 1, 2], [2, 3, 4], [0, 1, 5], [5, 2, 3]]
    assert has_step[:5].tolist() == [[1, 1, 1], [1, 1, 0], [1, 1, 0], [0, 1, 1], [1, 0, 0]]
    assert observations[4, :2].tolist() == [3, 4]
    assert state["replay.acting"][0, 0, 2].all()
    replay_buffer.add_sample(state, sample)
    assert observations[[11, 0, 1]].tolist() == [[0, 1, 2], [2, 3, 4], [0, 1, 5]]


@pytest.mark.parametrize(("lambda_mi", "solution_count"), [(30, 3), (0, 1)])
def test_members_differ_only_with_the_mi_loss(lambda_mi, solution_count):
    trainer = create_trainer(
        "cmg-toy",
        env_config={"block_sizes": [6, 1, 1], "payoffs": [1, 1, 1]},
        method="maven",
        population_size=3,
        seed=100,
        lambda_mi=lambda_mi,
        exploration={0: 1, 25: 0.05},
        replay_batch_size=64,
        replay_size=1000,
        lr=1e-2,
    )
    run_iterations(trainer, 40)
    evaluation = evaluate_trainer(trainer, 2)
    assert min(evaluation["self_play_returns"]) == 1
    assert evaluation["solutions"] == solution_count


def test_only_a_recurrent_member_recalls_the_cue():
    assert train_self_play_return("games:memory", 25, memory_size=8) == 1
    assert train_self_play_return("games:memory", 25) < 0.8


@pytest.mark.parametrize(
    "env", ["games:turns", "games:three_players", "games:leaver", "test_maven:create_heterogeneous_env"]
)
def test_every_env_shape_is_learnt(env):
    assert train_self_play_return(env, 20, hidden_sizes=[32], lr=3e-3) == 1


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, -1000)])
def test_it_learns_at_any_reward_scale(scale, offset):
    env_config = {"choices": 8, "scale": scale, "offset": offset}
    self_play_return = train_self_play_return("games:matching", 8, env_config=env_config)
    assert self_play_return == pytest.approx(scale + offset, rel=1e-9)


@pytest.mark.parametrize("shape", ["constant", "truncated", "masks"])
def test_only_members_of_one_model_share_their_hidden_layers(shape):
    trainer = create_small_trainer(**ENV_SHAPES[shape], method="multi-maven", num_latents=2, replay_size=20)
    trainer.run_iteration()
    hidden_weights = trainer.method.policy.actor.unpack_weights(trainer.actors)["hidden0.weight"]
    assert torch.equal(hidden_weights[0], hidden_weights[1])
    assert not torch.equal(hidden_weights[0], hidden_weights[2])


def test_a_run_continues_exactly_from_its_arrays_on_other_workers():
    settings = ENV_SHAPES["truncated"] | {"method": "multi-maven", "replay_size": 60}
    trainer = create_small_trainer(**settings)
    resumed_trainer = create_small_trainer(**settings, worker_count=2)
    run_iterations(trainer, 2)
    resumed_trainer.set_arrays(trainer.get_arrays())
    trainer.run_iteration()
    resumed_trainer.run_iteration()
    assert_same_state(resumed_trainer, trainer)
