"""An episode of pmr-circle has 50 steps, and one of games:memory as many as its `length`."""

import pytest
from handmade import make_env_source, make_random_population

from lipo_rllib.evaluation.budget import plan_evaluation


def plan(source, size, **options):
    return plan_evaluation(make_random_population(source, size), source, max_episode_steps=10_000, **options)


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        (8, {}, (200, 8)),
        (40, {}, (50, 40)),  # 4,000,000 / (50 · 40²)
        (40, {"training_steps": 8e7}, (100, 40)),
        (1024, {}, (10, 178)),  # 10 · 50 · 178² is just below 4 · 4,000,000
        (1024, {"training_steps": 2e9}, (10, 1024)),
        (1, {"partner_count": 1000}, (26, 1)),  # 80,000 / (1000 · 3 + 1)
        (1000, {"partner_count": 1000, "is_paired": True}, (26, 1000)),
    ],
)
def test_the_cost_is_in_proportion_to_training(size, options, expected):
    budget = plan(make_env_source("pmr-circle"), size, **options)
    assert (budget.episodes, budget.member_count) == expected
    assert bool(budget.describe_selection()) == (budget.member_count < size)


def test_a_slow_env_gets_fewer_episodes_and_keeps_eight_members():
    assert plan(make_env_source("games:memory", length=100), 4).episodes == 31  # 50,000 / (100 · 4²)
    budget = plan(make_env_source("games:memory", length=400), 20)
    assert (budget.episodes, budget.member_count) == (10, 8)
    assert "first 8 of the 20 members" in budget.describe_selection()
