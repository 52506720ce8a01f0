from types import SimpleNamespace

import numpy as np
import pytest
from trainers import create_small_trainer

from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.iteration_metrics import compute_iteration_metrics
from lipo_rllib.training.observation_sketch import ObservationSketch
from lipo_rllib.training.occupancy import drop_similar_members


def create_allocation(member_count):
    return EnvAllocation(member_count, 2, self_play_env_count=1, rival_pairing_count=0, probe_pairing_count=0)


def create_moments(means):
    return np.array([[[mean], [1.0]] for mean in means])


def test_a_sketch_of_long_observations_keeps_distances():
    observations = np.random.default_rng(0).normal(size=(20, 2, 1000))
    vectors = ObservationSketch(create_allocation(1), 1000).compute_vectors(observations, slice(0, 2, 2))
    assert vectors.shape == (20, 1, 256)
    assert vectors.norm(dim=2).numpy() == pytest.approx(2000**0.5, rel=0.2)


@pytest.mark.parametrize(("means", "expected"), [([0, 0.1, 5], [2, 1]), ([0, 0.01, 0.5], [0, 1, 2])])
def test_members_in_the_same_states_are_duplicates_only_if_others_are_far_apart(means, expected):
    statistics = SimpleNamespace(
        allocation=create_allocation(3),
        get_member_returns=lambda: np.arange(3),
        occupancy_moments=create_moments(means),
    )
    assert drop_similar_members([0, 1, 2], statistics) == expected


@pytest.mark.parametrize("method", ["lipo", "lipo-paper", "multi-sp", "trajedi", "mep"])
def test_the_score_counts_conventions_in_the_same_states_once(method):
    trainer = create_small_trainer("pmr-circle", method=method, population_size=3)
    trainer.run_iteration()
    statistics = trainer.statistics
    assert statistics.occupancy_moments.shape[:2] == (3, 2)
    statistics.first_returns[:] = 0
    statistics.episode_weights[:] = 1
    statistics.mean_returns[:] = np.diag([10, 11, 12])[..., None]
    for means, expected in (([0, 2.5, 5], 10 + 11 + 12), ([0, 0.1, 5], 11 + 12)):
        statistics.occupancy_moments = create_moments(means)
        assert compute_iteration_metrics(trainer.method, statistics, trainer.plan, {}, 0)["score"] == expected
