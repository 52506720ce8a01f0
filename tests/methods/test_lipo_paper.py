import numpy as np
import pytest
from torch.testing import assert_close
from trainers import (
    collect_sample,
    compute_advantage_weights,
    create_small_trainer,
    create_toy_trainer,
    iterate_minibatches,
    postprocess_sample,
    run_iterations,
)

from lipo_rllib.training.critics import Critics


@pytest.mark.parametrize(
    ("member_count", "self_play_env_count", "pairing_count"),
    [(1, 19, 0), (3, 3, 8), (4, 7, 6), (9, 3, 8), (11, 3, 10)],
)
def test_all_pairs_share_the_same_budget_where_they_fit(member_count, self_play_env_count, pairing_count):
    # The budget is 3 + 14 + 2 environments.
    trainer = create_small_trainer(
        "cmg-toy", method="lipo-paper", population_size=member_count, cross_play_games=14
    )
    allocation = trainer.method.plan
    assert allocation.self_play_env_count == self_play_env_count
    assert allocation.rival_pairing_count == pairing_count
    assert allocation.probe_pairing_count == 0
    pairings_per_partner = pairing_count // max(1, member_count - 1)
    assert trainer.plan.rivals[0].tolist() == sorted([*range(1, member_count)] * pairings_per_partner)


def test_the_actor_learns_only_from_self_play_and_its_best_partner():
    trainer = create_small_trainer("cmg-toy", method="lipo-paper", lambda_xp=0.5)
    sample = collect_sample(trainer)
    returns = np.array([[9, 1, 3, 2], [1, 9, 0, 4], [3, 0, 9, 1], [2, 4, 1, 9]])
    trainer.statistics.mean_returns[:] = returns[..., None]
    # Three self-play environments, then a pairing with each other member in order.
    assert compute_advantage_weights(trainer, sample)[:, 0, ::2].tolist() == [
        [1, 1, 1, 0, -0.5, 0],
        [1, 1, 1, 0, 0, -0.5],
        [1, 1, 1, -0.5, 0, 0],
        [1, 1, 1, 0, -0.5, 0],
    ]
    assert trainer.method.figures(trainer.statistics) == {"rival_cross_play_return": (3 + 4 + 3 + 4) / 4}


@pytest.mark.parametrize("memory_size", [0, 4])
def test_stacked_critics_equal_separate_critics(memory_size):
    trainer = create_small_trainer("pmr-line", method="lipo-paper", memory_size=memory_size)
    critics = trainer.method.objective.critics
    weights = trainer.model_state
    minibatch = next(
        iterate_minibatches(trainer, weights, postprocess_sample(trainer, collect_sample(trainer)))
    )
    assert [network.vector_size for network in critics.networks.values()] == [14] * 4
    assert_close(critics.compute_loss(weights, minibatch), Critics.compute_loss(critics, weights, minibatch))


@pytest.mark.parametrize(("lambda_xp", "solution_count"), [(1, 3), (0, 1)])
def test_members_differ_only_with_the_penalty(lambda_xp, solution_count):
    assert (
        run_iterations(create_toy_trainer("lipo-paper", lambda_xp=lambda_xp), 80)["solutions"]
        == solution_count
    )
