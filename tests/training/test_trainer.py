import logging
import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces
from trainers import collect_sample, create_small_trainer, create_trainer, evaluate_trainer, run_iterations

from lipo_envs import BatchedEnv, InputError


class ShapedChoice(BatchedEnv):
    """One step. The team's reward is the share of seats that choose 0. A seat's shaped reward for 1 is 4."""

    state_arrays = ()

    def __init__(self, num_games):
        super().__init__(num_games, [spaces.Box(1, 1, (1,))] * 2, [spaces.Discrete(2)] * 2)
        self.observations[:] = 1
        self.shaped_rewards = np.zeros((num_games, 2))

    def reset(self, games, seeds):
        pass

    def step(self, actions):
        self.rewards[:] = (actions[..., 0] == 0).mean(axis=1)
        self.shaped_rewards[:] = 4 * actions[..., 0]
        self.terminated[:] = True


def test_training_imports_no_ray():
    program = (
        "import sys; from lipo_rllib import Trainer; "
        "Trainer({'env': 'cmg-toy', 'num_processes': 1}).run_iteration(); print('ray' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_ray_actors_are_rejected():
    with pytest.raises(InputError, match="use LIPO, or num_processes"):
        create_trainer("cmg-toy", num_env_runners=1)


def test_another_methods_setting_is_warned_about(caplog):
    with caplog.at_level(logging.WARNING):
        create_small_trainer("cmg-toy", method="trajedi", trajedi_alpha=5)
        assert caplog.messages == []
        create_small_trainer("cmg-toy", method="lipo", trajedi_alpha=5)
    assert caplog.messages == ["method=lipo does not use trajedi_alpha."]


@pytest.mark.parametrize("worker_count", [1, 2])
def test_edited_actors_act_and_are_trained_on(worker_count):
    trainer = create_small_trainer("cmg-toy", method="multi-sp", lr=1e-3, worker_count=worker_count)
    trainer.run_iteration()
    trainer.method.policy.actor.unpack_weights(trainer.actors)["output.bias"][3, 2] = 50
    edited_actors = trainer.actors.clone()
    trainer.run_iteration()
    sample = trainer.get_last_sample()
    assert (sample.steps["actions"][:, sample.member_indices == 3] == 2).all()
    assert 0 < (trainer.actors - edited_actors)[3].abs().max() < 0.01


def test_editing_members_that_share_a_model_is_rejected_and_undone():
    trainer = create_small_trainer("cmg-toy", method="sp-mi")
    original_actors = trainer.actors.clone()
    trainer.actors[1] += 1
    with pytest.raises(InputError, match="method=sp-mi are derived from shared weights"):
        trainer.run_iteration()
    assert torch.equal(trainer.actors, original_actors)


@pytest.mark.parametrize("worker_count", [1, 2])
def test_frozen_members_are_neither_updated_nor_restarted(worker_count):
    trainer = create_small_trainer("cmg-toy", worker_count=worker_count)
    trainer.frozen_members = [0, 3]
    initial_actors = trainer.actors.clone()
    run_iterations(trainer, 3)
    assert (trainer.actors == initial_actors).all(dim=1).tolist() == [True, False, False, True]
    trainer.restart_members([2, 3])
    assert torch.equal(trainer.actors[3], initial_actors[3])
    assert trainer.statistics.ages.tolist() == [3, 3, 0, 3]
    trainer.frozen_members = []
    trainer.run_iteration()
    assert not (trainer.actors == initial_actors).all(dim=1).any()


def test_a_restarted_member_begins_the_penalty_schedule_again():
    trainer = create_trainer("cmg-toy", lambda_xp={0: 1, 4: 0}, restart_at=[99])
    trainer.run_iteration()
    trainer.restart_members([1])
    trainer.run_iteration()
    assert trainer.plan.lambda_xp.tolist() == [0.5, 0.75, 0.5]


def test_no_member_is_restarted_without_the_penalty():
    def get_sorted_ages(lambda_xp):
        trainer = create_trainer("cmg-toy", lambda_xp=lambda_xp, restart_at=[20])
        run_iterations(trainer, 21)
        return sorted(trainer.statistics.ages)

    assert get_sorted_ages(0) == [21, 21, 21]
    assert get_sorted_ages(1e-6) == [1, 1, 21]


def test_the_teams_shaped_rewards_are_added_with_the_scheduled_weight():
    trainer = create_small_trainer(f"{__name__}:ShapedChoice", method="multi-sp", reward_shaping={0: 1, 2: 0})
    for weight in (1, 0.5, 0):
        trainer.run_iteration()
        sample = trainer.get_last_sample()
        actions = sample.steps["actions"].reshape(-1, 2)  # [time × env, seat]
        expected = (actions == 0).mean(axis=1) + weight * 4 * actions.sum(axis=1)
        np.testing.assert_array_equal(sample.steps["rewards"].reshape(-1, 2).T, [expected, expected])
    assert set(collect_sample(trainer).episodes.returns) == {0, 0.5, 1}


@pytest.mark.parametrize(("reward_shaping", "expected_return"), [(1, 0), (0, 1)])
def test_shaped_rewards_steer_learning_and_enter_no_reported_return(reward_shaping, expected_return):
    trainer = create_small_trainer(
        f"{__name__}:ShapedChoice", population_size=1, reward_shaping=reward_shaping, lr=0.03
    )
    metrics = run_iterations(trainer, 20)
    assert metrics["self_play_return"] == pytest.approx(expected_return, abs=0.1)
    assert evaluate_trainer(trainer)["self_play_returns"] == pytest.approx([expected_return], abs=0.1)
