import numpy as np
import pytest
from trainers import create_small_trainer

from lipo_rllib.methods.lipo.penalty_budget import apply_penalty_budget


def test_a_penalty_ends_when_its_sum_after_the_warmup_reaches_15():
    state = {}
    ages = np.array([70, 70, 69])
    history = [apply_penalty_budget(np.array([4.0, 1.0, 4.0]), ages, state) for _ in range(4)]
    assert history[2].tolist() == [4, 1, 4]
    assert history[3].tolist() == [0.001, 1, 4]


def test_a_restarted_member_has_a_new_budget():
    state = {}
    penalties = [apply_penalty_budget(np.array([8.0]), np.array([age]), state)[0] for age in (70, 71, 0, 70)]
    assert penalties == [8, 0.001, 8, 8]


@pytest.mark.parametrize(
    ("restart_at", "survivor_count", "expected"), [("auto", 1, 0.001), ("auto", 2, 0.3), ([], 1, 0.3)]
)
def test_the_budget_applies_until_the_search_has_found_two_distinct_members(
    restart_at, survivor_count, expected
):
    trainer = create_small_trainer("cmg-toy", population_size=2, lambda_xp="auto", restart_at=restart_at)
    statistics = trainer.statistics
    statistics.first_returns[:] = 0
    statistics.episode_weights[:] = statistics.mean_returns[:] = 1  # fully compatible
    statistics.episode_length = np.array(1.0)
    statistics.ages[:] = 100
    trainer.progress.most_survivors = survivor_count
    arguments = (statistics, trainer.progress, trainer.method.state)
    history = [trainer.method.matchmaker.compute_penalties(*arguments) for _ in range(51)]
    assert history[48] == pytest.approx([0.3, 0.3])
    assert history[50] == pytest.approx([expected, expected])
