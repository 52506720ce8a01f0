import math

import pytest
import torch
from torch.testing import assert_close
from trainers import (
    collect_sample,
    create_small_trainer,
    create_toy_trainer,
    iterate_minibatches,
    prepare_batch,
    run_iterations,
)

from lipo_rllib.methods.likelihoods import log_likelihoods


@pytest.mark.parametrize("env_config", [{}, {"observation": "image"}])
def test_a_member_is_its_model_with_its_own_latent_in_both_seats(env_config):
    trainer = create_small_trainer(
        "games:spaces_game", method="multi-sp-mi", num_latents=2, env_config=env_config, memory_size=4
    )
    weights = trainer.model_state
    weights["actor"].normal_(0, 0.2, generator=torch.Generator().manual_seed(0))
    trainer.set_arrays(trainer.get_arrays())  # exports the members of the changed models
    sample = collect_sample(trainer)
    latents = prepare_batch(trainer, weights, sample)["latents"]
    assert latents[:, 0].tolist() == [[0] * 14 + [1] * 14] * 2  # 7 environments of 2 seats for each member

    frames = sample.frames | {"latents": torch.cat(list(latents), dim=1)}
    log_probs, _ = log_likelihoods(trainer.method.policy, weights["actor"], frames, sample.steps)
    own_log_probs = torch.cat([log_probs[0, :, :28], log_probs[1, :, 28:]], dim=1)
    assert_close(own_log_probs, torch.tensor(sample.steps["log_probs"]))


def test_the_mi_loss_of_a_discriminator_that_predicts_a_half_and_two_quarters():
    trainer = create_small_trainer("cmg-toy", method="sp-mi", population_size=3, num_minibatches=1)
    objective = trainer.method.objective
    weights = trainer.model_state
    discriminator = objective.networks["discriminator"].unpack_weights(weights["discriminator"].zero_())
    discriminator["output.bias"][0, 0] = math.log(2)
    minibatch = next(iterate_minibatches(trainer, weights, collect_sample(trainer)))
    _, metrics = objective.compute_loss(weights, minibatch, trainer.plan, train_discriminator=True)
    assert metrics["discriminator_loss"].item() == pytest.approx((math.log(2) + 2 * math.log(4)) / 3)


def test_latents_find_different_solutions_only_with_the_mi_loss():
    metrics = run_iterations(create_toy_trainer("sp-mi", population_size=6, lambda_mi=30), 60)
    control_metrics = run_iterations(create_toy_trainer("sp-mi", population_size=6, lambda_mi=0), 60)
    assert metrics["discriminator_accuracy"] > 0.95
    assert metrics["self_play_success"] > 0.9
    assert metrics["solutions"] >= 2
    assert control_metrics["solutions"] == 1
