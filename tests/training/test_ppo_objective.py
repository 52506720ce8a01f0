"""PPO's objective on real samples, and the collection of those samples."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.testing import assert_close
from trainers import (
    collect_sample,
    copy_trainable_weights,
    create_trainer,
    iterate_minibatches,
    prepare_batch,
)

from lipo_envs import BatchedEnv
from lipo_rllib.training.losses import clip_gradients_per_model
from lipo_rllib.training.objective import Coefficients
from lipo_rllib.training.sample import Sample
from lipo_rllib.training.worker import Worker

SETTINGS = {
    "population_size": 3,
    "self_play_games": 4,
    "cross_play_games": 2,
    "probe_games": 2,
    "rollout_fragment_length": 5,
    "num_epochs": 1,
    "num_minibatches": 1,
    "hidden_sizes": [8],
    "precision": "float32",
    "lambda_xp": 0.5,
}
ENVS = [
    ("pmr-line", {"rollout_fragment_length": 30}),
    ("cmg-toy", {"self_play_games": 32}),
    ("overcooked", {"memory_size": 4}),
    ("games:turns", {"memory_size": 4}),
    ("games:mixed_seats", {}),
    ("games:three_players", {}),
    ("games:leaver", {}),
    ("games:spaces_game", {"env_config": {"observation": "image", "action": "multi_discrete"}}),
]


class StepCounter(BatchedEnv):
    """Observes the step count, and rewards each of three steps with 1. `ending` is the flag to set."""

    state_arrays = ()

    def __init__(self, num_games, ending):
        super().__init__(num_games, [spaces.Box(0, 3, (1,))] * 2, [spaces.Discrete(2)] * 2)
        self.done_flags = getattr(self, ending)
        self.rewards[:] = 1

    def reset(self, games, seeds):
        self.observations[games] = 0

    def step(self, actions):
        self.observations += 1
        self.done_flags[:] = self.observations[:, 0, 0] == 3


def create_perturbed_trainer(env, noise_std=0.0, **settings):
    """Return a trainer whose actors and discriminators have Gaussian noise added."""
    trainer = create_trainer(env, **SETTINGS | settings)
    for weights in (trainer.actors, trainer.model_state["discriminator"]):
        weights += noise_std * torch.randn(weights.shape, generator=torch.Generator().manual_seed(0))
    trainer.load_edited_actors()
    return trainer


def set_partners(trainer, partner_offset):
    """Make member i's rival and probe partner i + `partner_offset`."""
    member_count = len(trainer.actors)
    partners = (np.arange(member_count)[:, None] + partner_offset) % member_count
    trainer.plan.rivals[:] = partners
    trainer.plan.probes[:] = partners


def collect_with_partners(trainer, partner_offset=1):
    set_partners(trainer, partner_offset)
    return collect_sample(trainer)


def compute_loss(trainer, sample, entropy_coeff=0, lambda_xp=0.5, lambda_mi=0):
    """Return each model's loss, its metrics and its gradients by network."""
    objective = trainer.method.objective
    coefficients = Coefficients(0, entropy_coeff, lambda_xp, lambda_mi)
    weights = copy_trainable_weights(trainer)
    minibatch = next(iterate_minibatches(trainer, weights, sample, coefficients))
    loss, metrics = objective.compute_loss(weights, minibatch, coefficients, train_discriminator=True)
    loss.sum().backward()
    return loss.detach(), metrics, {name: weights[name].grad for name in objective.networks}


def compute_gradients(trainer, sample, **coefficients):
    return compute_loss(trainer, sample, **coefficients)[2]


@pytest.mark.parametrize(("ending", "last_return"), [("terminated", 1), ("truncated", 1 + 0.5 * 10)])
def test_only_a_terminated_episode_is_not_bootstrapped(ending, last_return):
    trainer = create_perturbed_trainer(
        f"{__name__}:StepCounter", env_config={"ending": ending}, gamma=0.5, lambda_=1, crowding=0
    )
    sample = collect_with_partners(trainer)
    next_observations = sample.frames["observations"][sample.steps["next_frame_indices"][:, 0], 0, 0]
    assert next_observations.tolist() == [1, 2, 3 if ending == "truncated" else 0, 1, 2]

    weights = trainer.model_state
    weights["self_play_critic"].zero_()
    weights["value_moments"][:] = torch.tensor([1.0, 10, 1])  # so every value is 10
    targets = prepare_batch(trainer, weights, sample)["targets"][0, :, 0].double()
    _, mean, variance = weights["value_moments"][0, 0]
    # The end of the fragment is bootstrapped too.
    expected = [1.5 + last_return / 4, 1 + last_return / 2, last_return, 1 + 0.5 * 6, 1 + 0.5 * 10]
    assert (mean + variance.sqrt() * targets).tolist() == pytest.approx(expected, abs=1e-3)


def test_an_episode_keeps_its_policies_and_latents_when_the_pairings_change():
    trainer = create_perturbed_trainer(
        f"{__name__}:StepCounter", env_config={"ending": "truncated"}, num_latents=256
    )
    earlier_frames = collect_with_partners(trainer, partner_offset=1).frames
    frames = collect_with_partners(trainer, partner_offset=2).frames
    assert frames["partners"][:5, 8].tolist() == [1, 2, 2, 2, 2]  # member 0's first cross-play row
    assert (frames["latents"][0] == earlier_frames["latents"][3]).all()
    assert (frames["latents"][1] != frames["latents"][0]).mean() > 0.9
    assert (frames["latents"][0, 0:8:2] != frames["latents"][0, 1:8:2]).mean() > 0.7  # a z for each seat


@pytest.mark.parametrize(("env", "settings"), ENVS)
def test_the_update_evaluates_the_policy_that_acted(env, settings):
    """With every ratio 1, the surrogate is minus the mean of standardised advantages, which is 0."""
    trainer = create_perturbed_trainer(env, noise_std=0.3, **settings)
    collect_with_partners(trainer)
    loss, metrics, _ = compute_loss(trainer, collect_with_partners(trainer, partner_offset=2))
    policy_loss = loss - metrics["value_loss"] - 2 * metrics["discriminator_loss"]
    assert policy_loss.abs().max() < 1e-4


@pytest.mark.parametrize(("env", "settings"), ENVS)
def test_a_sample_does_not_depend_on_the_shards(env, settings):
    trainer = create_perturbed_trainer(env, noise_std=0.3, **settings)
    allocation = trainer.method.plan
    worker = Worker(trainer.method, trainer.source, trainer.device)
    actors = trainer.actors.numpy()

    def collect_second_sample(env_range):
        collector = worker.create_collector(env_range)
        for partner_offset in (1, 2):
            set_partners(trainer, partner_offset)
            policy_mapping = trainer.plan.build_policy_mapping(allocation)[env_range]
            if partner_offset == 1:
                collector.start_episodes(actors, policy_mapping, 0)
            sample = collector.collect_rollout(actors, policy_mapping, 0)
        return sample

    expected = collect_second_sample(range(allocation.env_count))
    env_ranges = [range(1), range(1, 7), range(7, 15), range(15, allocation.env_count)]
    sample = Sample.concatenate([collect_second_sample(env_range) for env_range in env_ranges])
    np.testing.assert_equal(sample.steps, expected.steps)
    np.testing.assert_equal(sample.frames, expected.frames)


def test_members_gradients_are_independent_even_when_clipped():
    trainer = create_perturbed_trainer("pmr-circle", noise_std=0.1)
    sample = collect_with_partners(trainer)

    def compute_clipped_gradients():
        gradients = compute_gradients(trainer, sample, entropy_coeff=0.1, lambda_mi=0.5)
        for gradient in gradients.values():
            clip_gradients_per_model(gradient, 1e-3)
        return gradients

    before = compute_clipped_gradients()
    sample.steps["rewards"][0, 10:20] += 1000  # member 1's rows
    after = compute_clipped_gradients()
    assert all(torch.equal(before[name][0], after[name][0]) for name in before)
    assert not torch.allclose(before["actor"][1], after["actor"][1])


def test_self_play_reinforces_rewarded_actions_and_cross_play_suppresses_them():
    trainer = create_perturbed_trainer("cmg-toy", self_play_games=1, rollout_fragment_length=1)
    trainer.actors.zero_()
    for name in ("self_play_critic", "cross_play_critic"):
        trainer.model_state[name].zero_()
    sample = collect_with_partners(trainer)
    # Each member has two self-play rows, then two cross-play rows. Standardised advantages are ±1.
    sample.steps["actions"][0, :, 0] = [0, 1, 2, 3] * 3
    sample.steps["rewards"][0] = [7, 0, 7, 0] * 3
    _, metrics, gradients = compute_loss(trainer, sample, lambda_xp=np.array([0, 0.5, 2]))
    ascent = -trainer.method.policy.actor.unpack_weights(gradients["actor"])["output.bias"][..., 0]
    expected = [[0.5, -0.5, -lambda_xp / 2, lambda_xp / 2, 0, 0] for lambda_xp in (0, 0.5, 2)]
    assert_close(ascent, torch.tensor(expected))
    assert metrics["entropy"].tolist() == pytest.approx([math.log(6)] * 3)


@pytest.mark.parametrize(("env", "settings"), ENVS)
def test_lambda_mi_scales_only_the_actors_gradient_from_the_discriminator(env, settings):
    trainer = create_perturbed_trainer(env, noise_std=0.3, **settings)
    sample = collect_with_partners(trainer)
    zero, half, full = (compute_gradients(trainer, sample, lambda_mi=weight) for weight in (0, 0.5, 1))
    assert (full["actor"] - zero["actor"]).abs().max() > 1e-4
    assert_close(full["actor"] - zero["actor"], 2 * (half["actor"] - zero["actor"]), atol=1e-4, rtol=1e-3)
    assert_close(full["discriminator"], zero["discriminator"])


def test_bfloat16_gradients_align_with_float32_gradients():
    float32_trainer = create_perturbed_trainer("pmr-circle", noise_std=0.1, precision="float32")
    bfloat16_trainer = create_perturbed_trainer("pmr-circle", noise_std=0.1, precision="bfloat16")
    sample = collect_with_partners(float32_trainer)
    rounded_gradients = compute_gradients(bfloat16_trainer, sample)
    for name, gradient in compute_gradients(float32_trainer, sample).items():
        assert torch.cosine_similarity(gradient, rounded_gradients[name]).min() > 0.95
        assert not torch.equal(gradient, rounded_gradients[name])
