from unittest.mock import Mock

import numpy as np
import pytest

from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.matchmaking import (
    Matchmaker,
    allocate_partners,
    compute_aggregator_weights,
    select_probe_partners,
)


def test_a_member_meets_its_rival_in_every_seat_and_learns_only_from_its_own():
    allocation = EnvAllocation(
        members=3, seat_count=3, self_play_env_count=1, rival_pairing_count=1, probe_pairing_count=1
    )
    policy_mapping = allocation.build_policy_mapping(np.array([[1], [0], [0]]), np.array([[2], [2], [1]]))
    assert policy_mapping[0].tolist() == [0, 0, 0]
    assert policy_mapping[1:4].tolist() == [[0, 1, 1], [1, 0, 1], [1, 1, 0]]
    assert policy_mapping[4:7].tolist() == [[0, 2, 2], [2, 0, 2], [2, 2, 0]]
    assert policy_mapping[allocation.get_trained_seat_mask()].tolist() == [0] * 6 + [1] * 6 + [2] * 6


@pytest.mark.parametrize(
    ("aggregator", "expected"),
    [("max", [0, 0, 1, 0]), ("mean", [0, 1 / 3, 1 / 3, 1 / 3]), ("softmax", [0, 1 / 7, 4 / 7, 2 / 7])],
)
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_aggregator_weights(aggregator, expected, scale):
    returns = np.full((4, 4), np.nan)
    returns[0] = scale * np.array([9, -5, -1, -3])  # gaps of 1, 0 and 1/2 of the range
    weights = compute_aggregator_weights(returns, aggregator, temperature=1 / np.log(4))
    assert weights[0] == pytest.approx(expected)
    assert weights[1] == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3])


@pytest.mark.parametrize("seed", range(10))
def test_pairings_follow_the_weights(seed):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet(np.ones(5), size=4) * (rng.random((4, 5)) < 0.7) + np.eye(4, 5) / 10
    weights /= weights.sum(axis=1, keepdims=True)
    for shares, partners in zip(weights, allocate_partners(weights, 12, rng), strict=True):
        assert abs(np.bincount(partners, minlength=5) - 12 * shares).max() < 1


def test_restarts_keep_the_best_member_of_each_convention():
    returns = np.diag([8.0, 7, 9, 1, 5])  # member 3 is not competent
    returns[0, 1] = returns[1, 0] = 7

    def select_survivors(pretrained_member_count):
        allocation = Mock(members=5, pretrained_member_count=pretrained_member_count)
        statistics = Mock(returns=lambda: returns, random_policy_return=0, allocation=allocation)
        return sorted(Matchmaker(Mock(epsilon=0.2), cross_play=True).select_survivors(statistics, 9, {}))

    assert select_survivors(0) == [0, 2, 4]
    returns[1, 1] = 8.5
    assert select_survivors(0) == [1, 2, 4]
    assert select_survivors(1) == [0, 2, 4]  # a new member does not displace a pretrained one


def test_probes_cycle_through_the_least_sampled_partners():
    episode_counts = np.array([[0, 9, 0, 3], [1, 0, 30, 9], [9, 3, 0, 1], [30, 9, 1, 0.0]])
    rng = np.random.default_rng(0)
    assert select_probe_partners(episode_counts, 2, rng).tolist() == [[2, 3], [0, 3], [3, 1], [2, 1]]
    assert select_probe_partners(episode_counts, 5, rng)[0].tolist() == [2, 3, 1, 2, 3]
