"""The features that a report names as the differences between members."""

import pytest
from handmade import make_fixed_population

from lipo_rllib.evaluation import behaviour_profiles
from lipo_rllib.evaluation.behaviour_profiles import measure_behaviour


def measure_profiles(population, episodes=64):
    return measure_behaviour(population, episodes=episodes, seed=0, max_episode_steps=1000)


@pytest.mark.parametrize("max_batch_values", [2**22, 100])
def test_differences_name_the_actions(monkeypatch, max_batch_values):
    monkeypatch.setattr(behaviour_profiles, "MAX_BATCH_VALUES", max_batch_values)
    profiles = measure_profiles(make_fixed_population("cmg-toy", [(3, 0), (3, 1), (3, 0)]), episodes=16)
    differences = profiles.find_differences(1, [0, 2])
    assert [(item.feature.name, item.mean, item.other_mean) for item in differences] == [
        ("seat 1's action = 0", 0, 1),
        ("seat 1's action = 1", 1, 0),
    ]


def test_identical_stochastic_members_show_no_difference():
    profiles = measure_profiles(make_fixed_population("pmr-line", [{0: 0.4, 1: 0.3, 4: 0.3}] * 4))
    assert profiles.find_differences(0, [1, 2, 3]) == []
