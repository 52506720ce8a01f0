from unittest.mock import Mock

import numpy as np
import pytest
from trainers import create_trainer, evaluate_trainer, run_iterations, run_until_finished

from lipo_rllib.training.adaptive_penalty import compute_adaptive_penalties, find_collapsed_members

# Compatibilities are 0.8, 1 and 0.5, and the penalty rises from 0 at 0.6 to 1 at 1.
RETURNS = np.array([[10.0, 8, 0], [8, 8, 2], [0, 2, 4]])


def mock_statistics(returns, random_policy_return=0.0, episode_length=1, ages=(0, 0, 0)):
    return Mock(
        returns=lambda: np.array(returns),
        random_policy_return=random_policy_return,
        episode_length=episode_length,
        ages=np.array(ages),
    )


def compute_penalties(returns, **statistics):
    return compute_adaptive_penalties(mock_statistics(returns, **statistics), epsilon=0.2).tolist()


def test_the_penalty_rises_with_compatibility_and_falls_with_episode_length():
    assert compute_penalties(RETURNS) == pytest.approx([0.5, 1, 0.001])
    assert compute_penalties(RETURNS, episode_length=100) == pytest.approx(
        [0.5 / 10**0.9, 1 / 10**0.9, 0.001]
    )


@pytest.mark.parametrize(("scale", "offset"), [(1, -1000), (1e-6, -1), (1e6, 0)])
def test_the_penalty_is_invariant_to_reward_scale_and_offset(scale, offset):
    penalties = compute_penalties(RETURNS * scale + offset, random_policy_return=offset)
    assert penalties == pytest.approx([0.5, 1, 0.001])


def test_the_penalty_is_limited_after_warmup_below_the_baseline_and_without_episodes():
    assert compute_penalties(RETURNS, ages=(70, 70, 70)) == pytest.approx([0.3, 0.3 * 0.8, 0.001])
    assert compute_penalties([[-1.0, 5], [5, 5]], ages=(0, 0))[0] == 0.001
    unknown_returns = np.full((3, 3), np.nan)
    assert (
        compute_penalties(unknown_returns, random_policy_return=np.nan, episode_length=np.nan) == [0.001] * 3
    )


def test_only_a_member_that_ends_its_warmup_with_a_low_return_has_collapsed():
    returns = np.diag([10.0, 0.9, 1.1, 0.5, 0.5])
    statistics = mock_statistics(returns, episode_length=50, ages=[200, 70, 70, 69, 71])
    assert find_collapsed_members(statistics, 200).tolist() == [1]
    assert find_collapsed_members(statistics, 70).size == 0  # initial members, in long episodes
    statistics.episode_length = 20
    assert find_collapsed_members(statistics, 70).tolist() == [1]


def test_a_numeric_penalty_is_obeyed_and_auto_adapts_for_each_member():
    assert run_iterations(create_trainer("cmg-toy", lambda_xp=0.7), 3)["lambda_xp"] == 0.7
    trainer = create_trainer("cmg-toy", lambda_xp="AUTO")
    run_iterations(trainer, 10)
    assert len(set(trainer.plan.lambda_xp)) > 1
    assert run_iterations(trainer, 90)["solutions"] == 3
    assert trainer.plan.lambda_xp.tolist() == [0.001] * 3  # the minimum, once all are incompatible


def test_surplus_members_are_competent_duplicates():
    trainer = create_trainer("cmg-toy", population_size=6)
    run_until_finished(trainer)
    evaluation = evaluate_trainer(trainer)
    assert np.diagonal(evaluation["success"]).min() > 0.95
    assert evaluation["solutions"] == 3 == evaluation["duplicates"].count(None)


def test_the_default_penalty_leaves_every_member_competent_with_sparse_rewards():
    trainer = create_trainer(
        "games:orchard", population_size=3, hidden_sizes=[32], num_epochs=2, num_minibatches=2
    )
    run_iterations(trainer, 130)
    assert np.diagonal(evaluate_trainer(trainer)["success"]).min() > 0.9
