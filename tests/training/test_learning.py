"""Learning through the public interface. Thresholds are far from random play, and controls miss them."""

import numpy as np
import pytest
from trainers import create_trainer, evaluate_trainer, run_iterations

SINGLE_MEMBER = {
    "population_size": 1,
    "hidden_sizes": [32],
    "rollout_fragment_length": 12,
    "num_epochs": 2,
    "num_minibatches": 2,
    "lr": 1e-2,
}


def train_and_evaluate(env, iteration_count, **settings):
    """Return the last iteration's metrics, and an evaluation on new episodes."""
    trainer = create_trainer(env, **settings)
    return run_iterations(trainer, iteration_count), evaluate_trainer(trainer)


def train_worst_self_play_return(env, iteration_count=15, **settings):
    _, evaluation = train_and_evaluate(env, iteration_count, **SINGLE_MEMBER | settings)
    return min(evaluation["self_play_returns"])


def test_members_find_every_block_only_with_the_penalty():
    metrics, evaluation = train_and_evaluate("cmg-toy", 60, restart_at=[])
    assert metrics["solutions"] == evaluation["solutions"] == 3
    assert metrics["rival_cross_play_return"] < 0.1
    assert sorted(np.round(evaluation["self_play_returns"], 1)) == [1, 2, 3]
    assert train_and_evaluate("cmg-toy", 70, lambda_xp=0)[1]["solutions"] == 1


def test_restarts_replace_duplicates():
    """The penalty is too weak to separate members that have converged."""

    def count_solutions(restart_at):
        blocks = {"block_sizes": [2] * 12, "payoffs": [1] * 12}
        settings = {"population_size": 8, "env_config": blocks, "lambda_xp": 0.1, "restart_at": restart_at}
        return train_and_evaluate("cmg-toy", 90, **settings)[1]["solutions"]

    assert count_solutions([20, 35, 50, 65]) == 8
    assert count_solutions([]) < 8


def test_two_members_meet_at_different_landmarks():
    metrics, evaluation = train_and_evaluate(
        "pmr-circle", 70, population_size=2, lambda_mi=0, entropy_coeff=0.0
    )
    assert evaluation["solutions"] == 2
    assert metrics["self_play_return"] > 10 > -30 > metrics["rival_cross_play_return"]


@pytest.mark.parametrize("action", ["discrete", "multi_discrete", "box"])
def test_actions_reveal_the_latent_only_with_the_mi_loss(action):
    def train_accuracy(lambda_mi):
        settings = {"env_config": {"action": action}, "num_latents": 2, "entropy_coeff": 0.0}
        trainer = create_trainer("games:spaces_game", lambda_mi=lambda_mi, **SINGLE_MEMBER | settings)
        return run_iterations(trainer, 20)["discriminator_accuracy"]

    assert train_accuracy(5) > 0.9
    assert train_accuracy(0) < 0.65


@pytest.mark.parametrize(
    ("observation", "action"),
    [
        ("box", "box"),
        ("large_box", "discrete"),
        ("image", "discrete"),
        ("discrete", "multi_discrete"),
        ("multi_discrete", "discrete"),
        ("multi_binary", "discrete"),
        ("dict", "discrete"),
        ("tuple", "discrete"),
    ],
)
def test_every_space_is_learnt(observation, action):
    options = {"observation": observation, "action": action}
    lr = 1e-3 if observation == "image" else 1e-2
    assert train_worst_self_play_return("games:spaces_game", env_config=options, lr=lr) > 0.8


@pytest.mark.parametrize("env", ["mixed_seats", "three_players", "leaver", "turns"])
def test_every_env_shape_is_learnt_with_cross_play(env):
    assert train_worst_self_play_return(f"games:{env}", 20, population_size=2, lambda_xp=0.05) > 0.8


def test_only_recurrent_members_recall_the_cue():
    assert train_worst_self_play_return("games:memory", 25, memory_size=16) > 0.9
    assert train_worst_self_play_return("games:memory", 25) < 0.65


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, -1000)])
def test_the_defaults_learn_at_any_reward_scale(scale, offset):
    # With more members than the 3 conventions, the penalty would keep one from converging this early.
    env_config = {"scale": scale, "offset": offset}
    _, evaluation = train_and_evaluate("games:matching", 12, env_config=env_config, population_size=2)
    assert (min(evaluation["self_play_returns"]) - offset) / scale > 0.85  # random play gets 1/3
