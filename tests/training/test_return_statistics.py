import numpy as np
import pytest

from lipo_rllib.evaluation import diversity_metrics
from lipo_rllib.rollout.episodes import Episodes
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.return_statistics import ReturnStatistics

ALLOCATION = EnvAllocation(
    members=2, seat_count=2, self_play_env_count=1, rival_pairing_count=1, probe_pairing_count=1
)


def create_episodes(env_indices, returns, outcomes=None, outcome_names=None):
    policy_mapping = ALLOCATION.build_policy_mapping(np.array([[1], [0]]), np.array([[1], [0]]))
    return Episodes(
        np.array(env_indices),
        policy_mapping[env_indices],
        np.array(returns, float),
        np.ones(len(env_indices)),
        np.array(outcomes or [-1] * len(env_indices)),
        outcome_names,
    )


def test_returns_weigh_seat_orders_equally_and_pool_both_members_episodes():
    statistics = ReturnStatistics(ALLOCATION, decay=0.5)
    # The mapping (0, 1) is in environments 1, 3 and 7, with a mean of 2. (1, 0) is in environment 2.
    statistics.record_episodes(create_episodes([0, 1, 3, 7], [5, 1, 2, 3]))
    np.testing.assert_array_equal(statistics.returns(), [[5, np.nan], [np.nan, np.nan]])
    statistics.record_episodes(create_episodes([0, 2], [8, 10]))
    np.testing.assert_allclose(statistics.returns(), [[(0.5 * 5 + 8) / 1.5, 6], [6, np.nan]])
    assert statistics.rival_returns.tolist() == [10, 3]
    statistics.reset_members(np.array([1]))
    statistics.record_episodes(create_episodes([1, 2], [0, 1]))
    assert statistics.returns()[0, 1] == 0.5


def test_outcomes_are_matched_by_name_and_counted_only_in_self_play():
    statistics = ReturnStatistics(ALLOCATION, decay=0.5)
    statistics.record_episodes(create_episodes([0, 0, 1], [0] * 3, [0, -1, 0], ["soup"]))
    statistics.record_episodes(create_episodes([0, 0, 5], [0] * 3, [1, 1, 0], ["salad", "soup"]))
    assert statistics.outcome_names == ["soup", "salad"]
    assert statistics.get_outcome_shares().tolist() == [[0.75, 0], [0, 1]]


def test_seats_with_a_frozen_partner_count_equally_whatever_their_episode_counts():
    allocation = EnvAllocation(
        1, 2, self_play_env_count=0, rival_pairing_count=1, probe_pairing_count=0, frozen_partner_count=1
    )
    statistics = ReturnStatistics(allocation, decay=0.5)
    env_indices = np.array([0, 1, 1, 1])
    successes = np.array([0, 1, 1, 1])
    policy_mappings = np.array([[0, 1], [1, 0]])[env_indices]
    statistics.record_episodes(
        Episodes(env_indices, policy_mappings, 6.0 * successes, np.ones(4), successes - 1, ["dish"])
    )
    assert statistics.get_frozen_partner_success().item() == 0.5
    assert statistics.get_frozen_partner_returns().item() == 3


@pytest.mark.parametrize("offset", [0, -1000, 1000])
def test_the_score_counts_each_convention_once(offset):
    returns = offset + np.array([[10, 9, 0, 0], [9, 9, 0, 0], [0, 0, 6, 0], [0, 0, 0, -1.0]])
    random_policy_return = offset - 2
    conventions = diversity_metrics.assign_conventions(returns, 0.2, random_policy_return)
    assert conventions.tolist() == [0, 0, 1, -1]
    assert diversity_metrics.compute_score(returns, conventions, random_policy_return) == 12 + 8
