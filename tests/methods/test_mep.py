import math

import numpy as np
import torch
from torch.testing import assert_close
from trainers import (
    collect_sample,
    create_small_trainer,
    create_toy_trainer,
    postprocess_sample,
    run_iterations,
)

from lipo_rllib.methods.mep import compute_mixture_negative_log_likelihood


def test_mixture_negative_log_likelihood():
    probabilities = torch.tensor([[0.9, 0.1, 0], [0.1, 0.1, 0]])  # [member, action]
    assert_close(
        compute_mixture_negative_log_likelihood(probabilities.log()), torch.tensor([2, 10, 1e5]).log()
    )


def test_the_bonus_of_uniform_policies():
    trainer = create_small_trainer("cmg-toy", method="mep", mep_alpha=0.5)
    trainer.actors.zero_()  # all take each of 6 actions equally
    sample = collect_sample(trainer)
    bonus = postprocess_sample(trainer, sample).steps["rewards"] - sample.steps["rewards"]
    np.testing.assert_allclose(bonus, 0.5 * math.log(6), rtol=1e-6)


def test_members_find_more_solutions_with_the_bonus():
    def count_solutions(mep_alpha):
        blocks = {"block_sizes": [1] * 6, "payoffs": [1] + [0.8] * 5}
        trainer = create_toy_trainer(
            "mep", mep_alpha=mep_alpha, lr=2e-3, env_config=blocks, population_size=4
        )
        return run_iterations(trainer, 80)["solutions"]

    solution_count = count_solutions(0.15)
    assert solution_count >= 3
    assert count_solutions(0) < solution_count
