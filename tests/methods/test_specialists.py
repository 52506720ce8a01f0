from dataclasses import replace

import numpy as np
import pytest
from trainers import (
    collect_sample,
    create_small_trainer,
    create_toy_trainer,
    postprocess_sample,
    run_iterations,
)

from lipo_rllib.rollout.episodes import Episodes


def compute_bonuses(env, outcomes, returns, **settings):
    """Return three episodes' bonuses: member 0 ends one at each of 2 steps, and member 1 at the second."""
    trainer = create_small_trainer(
        env, method="specialists", population_size=2, self_play_games=1, rollout_fragment_length=2, **settings
    )
    sample = collect_sample(trainer)
    done = np.zeros_like(sample.steps["done"])
    done[:, :2] = True
    done[1, 10:12] = True  # a member has 5 environments of 2 seats
    episodes = Episodes(
        env_indices=np.array([0, 0, trainer.method.plan.envs_per_member]),
        policy_mappings=np.array([[0, 0], [0, 0], [1, 1]]),
        returns=np.array(returns),
        lengths=np.array([1, 1, 2]),
        outcomes=np.array(outcomes),
        outcome_names=sample.episodes.outcome_names,
    )
    sample = replace(sample, episodes=episodes).with_steps(done=done, rewards=np.zeros(done.shape))
    rewards = postprocess_sample(trainer, sample).steps["rewards"]
    assert not rewards[~done].any()
    assert (rewards[:, ::2] == rewards[:, 1::2]).all()
    return [rewards[0, 0], rewards[1, 0], rewards[1, 10]]


def test_the_outcome_reward_is_withheld_for_other_outcomes():
    assert compute_bonuses("overcooked", outcomes=[0, 4, 0], returns=[0, 0, 0]) == [0, -10, -10]


def test_the_bonus_is_centered_and_scaled_by_the_range_of_returns():
    # Returns span 4. Member 0's outcome signs are 1 and 0, and member 1's only one is its own mean.
    bonuses = compute_bonuses("cmg-toy", outcomes=[0, -1, 0], returns=[1, 5, 2], specialist_bonus=2)
    assert bonuses == [2 * 4 * 0.5, 2 * 4 * -0.5, 0]


@pytest.mark.parametrize("env_config", [{"scale": 1e-3, "offset": 50}, {"scale": 1e4}, {"scale": 0}])
def test_members_take_the_outcomes_in_turn_at_any_reward_scale(env_config):
    trainer = create_small_trainer(
        "games:matching", method="specialists", env_config=env_config, lr=0.02, self_play_games=8
    )
    assert run_iterations(trainer, 30)["own_outcome_share_min"] > 0.9
    assert trainer.statistics.get_outcome_shares().argmax(axis=1).tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(("specialist_bonus", "expected_outcomes"), [(2, [0, 1, 2]), (0, [2, 2, 2])])
def test_members_reach_low_return_outcomes_only_with_the_bonus(specialist_bonus, expected_outcomes):
    trainer = create_toy_trainer("specialists", specialist_bonus=specialist_bonus)
    run_iterations(trainer, 60)
    assert trainer.statistics.get_outcome_shares().argmax(axis=1).tolist() == expected_outcomes


def test_only_a_member_that_misses_its_outcome_is_restarted_with_an_exploration_bonus():
    trainer = create_small_trainer("pmr-line", method="specialists", restart_at=[1])
    trainer.statistics.outcome_counts = np.eye(5)[[1, 1, 2, 4]]
    trainer.statistics.outcome_names = [0, 1, 2, 3]
    trainer.run_iteration()
    assert trainer.statistics.ages.tolist() == [0, 1, 1, 0]
    sample = collect_sample(trainer)
    bonuses = postprocess_sample(trainer, sample).steps["rewards"] - sample.steps["rewards"]
    expected_std = 2 * sample.steps["rewards"].std()
    member_stds = bonuses.reshape(5, 4, -1).std(axis=(0, 2))
    np.testing.assert_allclose(member_stds, [expected_std, 0, 0, expected_std], rtol=1e-3)
