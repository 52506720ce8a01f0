import numpy as np
import pytest
from trainers import (
    collect_sample,
    compute_advantage_weights,
    create_trainer,
    run_until_finished,
)

from lipo_envs.source import EnvSource
from lipo_rllib import evaluate

#: Member 0's rows: two in self-play, two with a takeover, and two in plain cross-play.
ENV_COUNTS = {"self_play_games": 1, "cross_play_games": 4, "probe_games": 2}


def test_a_copy_of_the_member_takes_over_and_no_statistic_counts_the_episode():
    trainer = create_trainer("balance-beam", **ENV_COUNTS)
    trainer.actors[:] = 0
    # Member 0 always steps +1, and member 1 always -1.
    trainer.method.policy.actor.unpack_weights(trainer.actors)["output.bias"][[0, 1], [2, 1]] = 99
    for _ in range(30):
        sample = collect_sample(trainer)
        partners = sample.frames["partners"][:2, :6]
        assert (partners[:, 4:] == 1).all()
        is_second_step = sample.frames["continues"][:2, 2:4]
        assert (partners[:, 2:4][is_second_step] == 0).all()
        assert (partners[:, 2:4][~is_second_step] == 1).all()
        assert sample.steps["done"][:2, 2:4][~is_second_step].all()
    takeover_members = trainer.method.plan.get_takeover_members(np.arange(14)).reshape(2, 7)
    assert takeover_members.tolist() == [[-1, 0, 0, -1, -1, -1, -1], [-1, 1, 1, -1, -1, -1, -1]]
    assert np.isnan(trainer.statistics.first_returns[[1, 2, 8, 9]]).all()


@pytest.mark.parametrize(("age", "expected_weight"), [(45, 0), (55, 0.4), (70, 1)])
def test_the_advantage_weight_after_a_takeover_rises_to_1_with_age(age, expected_weight):
    trainer = create_trainer("pmr-circle", lambda_xp=0.5, rollout_fragment_length=3, **ENV_COUNTS)
    sample = collect_sample(trainer)  # in an environment's first episode, the takeover follows the first step
    trainer.statistics.ages[:] = age
    expected = [[1, 1, weight, weight, -0.5, -0.5] for weight in (-0.5, expected_weight, expected_weight)]
    np.testing.assert_allclose(compute_advantage_weights(trainer, sample)[0], expected)


def test_only_mixed_play_keeps_members_on_the_beam():
    def train_and_evaluate(**settings):
        trainer = create_trainer("balance-beam", **settings)
        run_until_finished(trainer)
        # Falling is then the only outcome, so `success` is the share of episodes with a fall.
        source = EnvSource("balance-beam", {"name_falls": True})
        return evaluate(trainer.get_population(), env=source, episodes=1000)

    def compute_cross_play_mean(matrix):
        return (matrix[0][1] + matrix[1][0]) / 2

    evaluation = train_and_evaluate()
    assert np.diagonal(evaluation["returns"]).min() > 1.7
    assert compute_cross_play_mean(evaluation["returns"]) < 1
    assert compute_cross_play_mean(evaluation["success"]) < 0.02
    assert compute_cross_play_mean(train_and_evaluate(mixed_play=0, lambda_xp=0.3)["success"]) > 0.1
