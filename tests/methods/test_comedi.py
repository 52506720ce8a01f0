import numpy as np
import pytest
import torch
from trainers import (
    InProcessPlacement,
    assert_same_state,
    collect_sample,
    compute_advantage_weights,
    create_method,
    create_small_trainer,
    create_trainer,
    evaluate_trainer,
    run_iterations,
    run_until_finished,
)

from lipo_envs import InputError
from lipo_rllib.config.schedules import evaluate_schedule
from lipo_rllib.methods.comedi.method import repeat_schedule
from lipo_rllib.training.placement import Assignment

#: Three members of two iterations each. The learner has 9 self-play environments, and 6 pairings.
SETTINGS = {
    "method": "comedi",
    "population_size": 3,
    "iterations": 6,
    "lr": {0: 0.01, 6: 0.001},
    "entropy_coeff": 0.01,
    "lambda_xp": 0.25,
    "comedi_beta": 0.5,
    "env_config": {"horizon": 4},
}


def test_each_member_runs_through_the_whole_schedule():
    schedule = repeat_schedule({3: 1.0, 7: 0.0}, range(0, 8, 4))  # at the positions 0, 2, 4 and 6
    values = [evaluate_schedule(schedule, iteration) for iteration in range(10)]
    assert values == [1, 1, 0.75, 0.25, 1, 1, 0.75, 0.25, 0, 0]


def test_the_weights_of_self_play_mixed_play_and_cross_play():
    trainer = create_small_trainer("foraging", **SETTINGS)
    first_weights = compute_advantage_weights(trainer, collect_sample(trainer))[0]
    assert first_weights.unique(dim=0).tolist() == [[1] * 18 + [0] * 12]

    run_iterations(trainer, 2)
    sample = collect_sample(trainer)
    self_play, mixed_play, cross_play = compute_advantage_weights(trainer, sample)[0].split([18, 6, 6], 1)
    assert (self_play == 1).all()
    assert (cross_play == -0.25).all()
    is_after_takeover = sample.frames["partners"][:5, 18:24] == 0
    assert 0 < is_after_takeover.mean() < 1
    np.testing.assert_array_equal(mixed_play, 0.5 * is_after_takeover)


def test_before_the_takeover_each_seat_follows_either_policy_at_random():
    trainer = create_small_trainer("foraging", **SETTINGS | {"cross_play_games": 200, "env_config": {}})
    collector = trainer.workers.placement.local_handle.worker.create_collector(
        range(trainer.method.plan.env_count)
    )
    actors = torch.zeros_like(trainer.actors)
    trainer.method.policy.actor.unpack_weights(actors)["output.bias"][[0, 1], [0, 1]] = 100
    policy_mapping = trainer.plan.build_policy_mapping(trainer.method.plan)
    collector.start_episodes(actors.numpy(), policy_mapping, 0)
    stepper = collector.stepper
    mixed_envs = np.flatnonzero(stepper.takeover_members == 0)
    cross_play_envs = mixed_envs + len(mixed_envs)
    mixed_actions = []
    for _ in range(2):
        stepper.step_envs()  # policy p always takes action p
        np.testing.assert_array_equal(stepper.actions[cross_play_envs, :, 0], policy_mapping[cross_play_envs])
        mixed_actions.append(stepper.actions[mixed_envs, :, 0])
    first, second = mixed_actions
    for is_equal in (first == policy_mapping[mixed_envs], first[:, 0] == first[:, 1], first == second):
        assert is_equal.mean() == pytest.approx(0.5, abs=0.1)

    collector.controller.switch_partner(stepper, mixed_envs)
    stepper.step_envs()
    assert not stepper.actions[mixed_envs].any()


def test_the_rival_is_the_most_compatible_predecessor():
    trainer = create_small_trainer("foraging", **SETTINGS | {"population_size": 4, "iterations": 4})
    run_iterations(trainer, 2)
    trainer.statistics.episode_weights[:] = 1
    trainer.statistics.mean_returns[0] = np.array([9, 1, 2, 9])[:, None]  # the last is not yet trained
    assert trainer.method.partner_weights(trainer.statistics).tolist() == [[0, 0, 1]]


def test_members_are_frozen_in_order_and_a_resumed_run_continues_exactly():
    trainer, resumed_trainer = (create_small_trainer("foraging", **SETTINGS, memory_size=2) for _ in range(2))
    run_iterations(trainer, 3)
    first_member = trainer.get_population().actors[0]
    resumed_trainer.set_arrays(trainer.get_arrays())
    run_iterations(trainer, 3)
    run_iterations(resumed_trainer, 3)
    assert_same_state(resumed_trainer, trainer)
    actors = trainer.get_population().actors
    assert torch.equal(actors[0], first_member)
    assert torch.equal(actors[2], trainer.model_state["actor"][0])
    assert len(actors.unique(dim=0)) == 3

    with pytest.raises(InputError, match="began with 2 for each, not 4"):
        create_small_trainer("foraging", **SETTINGS | {"iterations": 12}, memory_size=2).set_arrays(
            trainer.get_arrays()
        )


def test_three_samplers_train_members_as_one_would(monkeypatch):
    def assign_samplers(placement, iteration):
        return Assignment(placement.handles, placement.handles[:1], thread_count=1)

    monkeypatch.setattr(InProcessPlacement, "assign_workers", assign_samplers)
    trainer = create_small_trainer("foraging", **SETTINGS, memory_size=2)
    sharded_trainer = create_small_trainer("foraging", **SETTINGS, memory_size=2, worker_count=3)
    run_iterations(trainer, 6)
    run_iterations(sharded_trainer, 6)
    assert len(sharded_trainer.workers.env_shards) == 3
    np.testing.assert_allclose(sharded_trainer.actors, trainer.actors, atol=1e-5)


def test_later_members_avoid_earlier_solutions_only_with_the_cross_play_term():
    def train_members(lambda_xp):
        trainer = create_trainer(
            "cmg-toy",
            method="comedi",
            lambda_xp=lambda_xp,
            env_config={"block_sizes": [1, 1], "payoffs": [1, 0.6]},
            population_size=2,
            iterations=30,
            lr=0.03,
            entropy_coeff=0,
            hidden_sizes=[8],
            precision="float32",
            self_play_games=128,
            cross_play_games=64,
            probe_games=2,
            num_minibatches=1,
        )
        metrics = run_until_finished(trainer)
        return evaluate_trainer(trainer)["self_play_returns"], metrics["solutions"]

    assert train_members(1) == (pytest.approx([1, 0.6], abs=0.1), 2)
    assert train_members(0) == (pytest.approx([1, 1], abs=0.1), 1)


def test_the_budget_equals_that_of_a_parallel_method():
    plans = [create_method("foraging", method=method).plan for method in ("comedi", "brdiv", "hsp", "lipo")]
    assert len({plan.env_count for plan in plans}) == 1


def test_fewer_iterations_than_members_are_rejected():
    with pytest.raises(InputError, match="iterations=2 is too few for population_size=3"):
        create_method("foraging", **SETTINGS | {"iterations": 2})
