import numpy as np
import pytest
import torch
from torch.testing import assert_close
from trainers import (
    collect_sample,
    create_method,
    create_small_trainer,
    create_trainer,
    evaluate_trainer,
    postprocess_sample,
    run_until_finished,
)

from lipo_envs import InputError
from lipo_rllib.methods.brdiv import compute_pair_weights, update_multipliers
from lipo_rllib.training.objective import Coefficients

#: One self-play environment and one pairing, so each role has one sequence of each kind.
SMALLEST_BATCH = {"self_play_games": 1, "cross_play_games": 1, "probe_games": 1, "population_size": 3}


def test_returns_are_standardised_together_and_then_weighted():
    objective = create_method("cmg-toy", method="brdiv", **SMALLEST_BATCH).objective.role_objective
    advantages = torch.tensor([[[7.0, 1.0, 1.0], [-7.0, -1.0, -1.0]]])  # a variance of 102 / 6 = 17
    ones = torch.ones_like(advantages)
    coefficients = Coefficients(0, 0, lambda_xp=2, lambda_mi=0)
    weights = objective.compute_advantage_weights(coefficients, {"rewards": ones})
    assert_close(weights.float(), torch.tensor([[[1, -2 / 5, -2 / 5]]]))  # -w / (1 + 2w)
    state = {"value_moments": torch.zeros(1, 2, 3)}
    batch = objective.standardize_partitions(state, advantages, ones, ones, weights)
    assert_close(batch["advantages"], torch.tensor([[[7, -0.4, -0.4], [-7, 0.4, 0.4]]]) / 17**0.5)
    assert_close(batch["loss_weights"][0, 0], torch.tensor([1 / 2, 1 / 4, 1 / 4]))


def test_a_multiplier_rises_where_its_margin_is_missed():
    returns = np.array([[5, 4.5, np.nan], [1, 3, 0], [0, 0, 9]])  # [teammate, response]
    alpha, beta = update_multipliers(np.full((2, 3, 3), 0.25), returns, margin=1, learning_rate=0.1)
    # α[1, 0]: C[1, 1] - C[0, 1] - 1 = -2.5. β[0, 1]: C[0, 0] - C[0, 1] - 1 = -0.5.
    np.testing.assert_allclose(alpha, [[0, 0, 0], [0.5, 0, 0.05], [0.25, 0, 0]], atol=1e-12)
    np.testing.assert_allclose(beta, [[0, 0.3, 0.25], [0.15, 0, 0.05], [0, 0, 0]], atol=1e-12)


def test_each_row_gets_the_lagrangian_weight_of_its_pair():
    multipliers = np.zeros((2, 3, 3))
    multipliers[0, 1, 0] = 3  # α[1, 0] (C[1, 1] - C[0, 1])
    multipliers[1, 0, 1] = 1  # β[0, 1] (C[0, 0] - C[0, 1])
    np.testing.assert_array_equal(compute_pair_weights(multipliers), [[2, 2 * 4, 0], [0, 4, 0], [0, 0, 1]])

    trainer = create_small_trainer("cmg-toy", method="l-brdiv", **SMALLEST_BATCH)
    trainer.method.state["multipliers"] = multipliers
    trainer.plan.rivals = np.array([[1, 2], [0, 2], [0, 1]])
    weights = postprocess_sample(trainer, collect_sample(trainer)).steps["pair_weights"][0]
    # Each member's rows are self-play and its two rivals, each as teammate and then as response.
    expected = [[1, 1, 8 / 2, 0, 0, 0], [1, 1, 0, 8 / 4, 0, 0], [1, 1, 0, 0, 0, 0]]
    np.testing.assert_array_equal(weights.reshape(3, 6), expected)


@pytest.mark.parametrize(("method", "lambda_xp"), [("brdiv", 10), ("l-brdiv", 1)])
def test_pairs_become_incompatible_only_with_the_cross_play_term(method, lambda_xp):
    def train_returns(lambda_xp):
        trainer = create_trainer(
            "cmg-toy",
            method=method,
            lambda_xp=lambda_xp,
            env_config={"block_sizes": [1, 1], "payoffs": [1, 0.8]},
            population_size=2,
            iterations=35,
            lr=0.02,
            entropy_coeff=0,
            hidden_sizes=[8],
            precision="float32",
            self_play_games=256,
            cross_play_games=256,
            probe_games=2,
            num_minibatches=1,
        )
        run_until_finished(trainer)
        return np.array(evaluate_trainer(trainer)["returns"])

    returns = train_returns(lambda_xp)
    assert returns.diagonal().min() > 0.6
    assert max(returns[0, 1], returns[1, 0]) < 0.25
    assert train_returns(0).min() > 0.75


@pytest.mark.parametrize("method", ["brdiv", "l-brdiv", "comedi"])
def test_an_adaptive_penalty_is_rejected(method):
    with pytest.raises(InputError, match=f"method={method} needs a number for lambda_xp"):
        create_method("cmg-toy", method=method, lambda_xp="auto")
