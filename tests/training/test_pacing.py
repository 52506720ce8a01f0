from types import SimpleNamespace

import numpy as np
import pytest
import torch
from trainers import (
    assert_same_state,
    compute_advantage_weights,
    copy_trainable_weights,
    create_small_trainer,
    create_trainer,
    postprocess_sample,
    prepare_batch,
    run_iterations,
    run_until_finished,
)

from lipo_envs import InputError
from lipo_rllib import LIPOConfig
from lipo_rllib.config.field_types import is_auto
from lipo_rllib.config.settings import MAX_AUTO_ITERATIONS, inherit_stored_defaults, resolve_settings
from lipo_rllib.training import convergence, member_search, paced_run, pacing
from lipo_rllib.training.batch_sizing import resolve_batch_sizes


@pytest.fixture
def fake_clock(monkeypatch):
    """The time that pacing reads, in `fake_clock.seconds`."""
    fake_clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(paced_run, "time", SimpleNamespace(monotonic=lambda: fake_clock.seconds))
    return fake_clock


def create_matrix_trainer(**settings):
    """`cmg-toy` has three solutions, with returns of 1, 2 and 3."""
    return create_trainer("cmg-toy", hidden_sizes=[16], lr=0.02, precision="float32", **settings)


def run_at_one_second_each(trainer, fake_clock):
    results = []
    while not trainer.is_finished:
        fake_clock.seconds += 1
        results.append(trainer.run_iteration())
    return results


def test_a_member_improves_only_while_it_exceeds_its_earlier_best():
    """With 6 windows of 10 iterations, the threshold is 2% of the best gain of 100."""
    window_means = [[100] * 6, [50] * 5 + [51.9], [50] * 5 + [52.1], [90, 0, 0, 0, 0, 80], [9] * 5 + [np.nan]]
    history = np.array(window_means).T.repeat(10, axis=0)
    is_improving = convergence.find_improving_members(history, np.full(5, 60), 8, random_return=0)
    assert is_improving.tolist() == [False, False, True, False, True]


def test_a_restarted_member_is_compared_only_with_itself():
    history = np.array([100.0, 100, 0, 50]).repeat(8)[:, None]
    assert convergence.find_improving_members(history, np.array([16]), 8, 0).tolist() == [True]
    assert convergence.find_improving_members(history, np.array([32]), 8, 0).tolist() == [False]


@pytest.mark.parametrize("seed", range(5))
def test_noise_around_random_play_is_not_learning(seed):
    history = np.random.default_rng(seed).normal(-5, 1, (50, 8))
    assert not convergence.has_learnt(history, 50, random_return=-5)
    history[:, 3] += 5
    assert convergence.has_learnt(history, 50, random_return=-5)


@pytest.mark.parametrize(("levels", "expected"), [([2, 1, 1], 60), ([1, 1, 2], 100)])
def test_learning_time_is_that_of_the_median_member_or_the_best(levels, expected):
    history = (np.arange(1, 101)[:, None] >= [10, 30, 80]) * np.array(levels, float)
    assert convergence.estimate_learning_iterations(history, 10, random_return=0) == expected


def test_a_rise_after_a_plateau_lengthens_the_rounds():
    """Nothing is trained: the returns are scripted, and rise from 1 to 2 at iteration 45."""
    trainer = create_small_trainer("cmg-toy", rollout_fragment_length=1)
    trainer.statistics.first_returns[:] = 0
    trainer.statistics.episode_weights[:] = 1
    learning_iterations = {}
    for trainer.iteration in range(1, 71):
        trainer.statistics.ages += 1
        trainer.statistics.mean_returns[:] = np.eye(4)[..., None] * (1 if trainer.iteration < 45 else 2)
        pacing.plan_progress(trainer)
        learning_iterations[trainer.iteration] = trainer.progress.learning_iterations
    assert [learning_iterations[iteration] for iteration in (39, 40, 50, 70)] == [0, 40, 0, 65]


@pytest.mark.parametrize(
    ("is_batched", "episode_length", "expected"),
    [(True, 200, (64, 32, 2, 0.99)), (False, 50, (24, 32, 4, 0.98)), (True, 2, (128, 2, 2, 0.97))],
)
def test_batch_sizes_follow_the_cost_and_the_episode_length(is_batched, episode_length, expected):
    settings = resolve_settings({"env": "games:memory", "probe_games": 7})
    sized = resolve_batch_sizes(settings, 10, is_batched, episode_length)
    assert (sized.self_play_games, sized.rollout_fragment_length, sized.num_epochs, sized.gamma) == expected
    assert sized.probe_games == 7


def test_a_users_fragment_is_not_multiplied_by_the_many_envs_of_short_episodes():
    settings = resolve_settings({"env": "games:memory", "rollout_fragment_length": 128})
    assert resolve_batch_sizes(settings, 10, False, episode_length=1).self_play_games == 24


def test_auto_is_an_integer_limit_that_is_stored_as_auto():
    settings = resolve_settings({"env": "pmr-circle", "iterations": "Auto"})
    assert len(range(settings.iterations)) == MAX_AUTO_ITERATIONS
    assert settings.model_dump()["iterations"] == "auto"
    assert is_auto(resolve_settings(settings.model_dump()).iterations)
    assert not is_auto(resolve_settings({"env": "pmr-circle", "iterations": MAX_AUTO_ITERATIONS}).iterations)


def test_a_number_of_iterations_or_a_baseline_selects_the_preset_of_fixed_length():
    assert resolve_settings({"env": "overcooked"}).lr == "auto"
    for overrides in ({"iterations": 5}, {"method": "multi-sp"}):
        assert resolve_settings({"env": "overcooked"} | overrides).lr == {1950: 3e-3, 2200: 2e-4}


@pytest.mark.parametrize(
    ("overrides", "iterations"),
    [
        ({}, 220),
        ({"population_size": 4}, 220),
        ({"population_size": 5}, "auto"),
        ({"iterations": "auto"}, "auto"),
    ],
)
def test_a_preset_has_a_fixed_length_only_up_to_its_population_size(overrides, iterations):
    settings = resolve_settings({"env": "pmr-circle"} | overrides)
    assert settings.model_dump()["iterations"] == iterations
    assert settings.restart_at == ("auto" if iterations == "auto" else [20, 40, 60, 80, 100])
    for config in (
        LIPOConfig().environment("pmr-circle").training(**overrides),
        LIPOConfig().training(**overrides).environment("pmr-circle"),
    ):
        assert config.settings().model_dump() == settings.model_dump()


def test_a_large_population_that_began_at_a_fixed_length_continues_at_it():
    overrides = {"env": "pmr-circle", "population_size": 8}
    stored = resolve_settings(overrides | {"iterations": 220})
    assert inherit_stored_defaults(resolve_settings(overrides), stored).model_dump() == stored.model_dump()


@pytest.mark.parametrize("env", ["overcooked", "games:memory"])
def test_a_run_keeps_the_defaults_that_it_began_with(env):
    paced = resolve_settings({"env": env})
    extended = inherit_stored_defaults(resolve_settings({"env": env, "iterations": 900}), paced)
    assert extended.model_dump() == paced.model_dump() | {"iterations": 900}
    changed = inherit_stored_defaults(resolve_settings({"env": env, "lr": 0.5}), paced)
    assert changed.lr == 0.5
    assert inherit_stored_defaults(paced, changed).lr == "auto"


def test_a_run_restarts_surplus_members_then_makes_them_copies_and_stops():
    trainer = create_matrix_trainer(population_size=5)
    while not trainer.progress.predecessor_members.size:
        returns = trainer.statistics.get_member_returns().copy()
        trainer.run_iteration()
    restarted_members = trainer.progress.predecessor_members
    assert len(restarted_members) >= 2
    assert (returns[restarted_members] > 0).all()
    saved_actors = trainer.get_population().actors
    assert (saved_actors != trainer.actors).any(1).nonzero()[:, 0].tolist() == restarted_members.tolist()

    resumed = create_matrix_trainer(population_size=5, worker_count=2)
    resumed.set_arrays(trainer.get_arrays())
    assert torch.equal(resumed.get_population().actors, saved_actors)
    for each_trainer in (trainer, resumed):
        run_iterations(each_trainer, 65)  # past the end of the round
    assert_same_state(resumed, trainer)
    metrics = run_until_finished(trainer)
    assert metrics["done"]
    assert metrics["time_left_s"] == 0
    assert trainer.get_population().provenance.planned_iterations == trainer.iteration < 700
    assert metrics["solutions"] == 3
    assert metrics["self_play_success"] > 0.97


def test_a_member_without_a_recent_penalty_plays_itself_in_place_of_its_rivals():
    trainer = create_small_trainer("cmg-toy")
    trainer.method.state["peak_penalties"] = np.array([1, 0, 0, 0.0])
    trainer.plan.lambda_xp = np.array([0, 0, 1, 0.001])
    trainer.run_iteration()
    sample = trainer.get_last_sample()
    is_own_partner = (sample.frames["partners"][:5] == sample.member_indices).reshape(5, 4, -1)
    assert is_own_partner.all(axis=(0, 2)).tolist() == [False, True, False, True]
    assert (compute_advantage_weights(trainer, sample)[1] == 1).all()
    batch = prepare_batch(trainer, copy_trainable_weights(trainer), postprocess_sample(trainer, sample))
    # Each of the 3 self-play environments and the 2 pairings has 2 rows of 5 steps.
    assert batch["loss_weights"][1].numpy() == pytest.approx(1 / 30)
    assert batch["loss_weights"][0, :, 6:].numpy() == pytest.approx(1 / 20)


def test_a_solution_below_min_competence_is_given_up():
    trainer = create_matrix_trainer(min_competence=0.9)
    run_until_finished(trainer)
    assert trainer.statistics.get_member_returns() == pytest.approx([3, 3, 3], abs=0.1)


@pytest.mark.parametrize(
    ("returns", "weak_members"),
    [([10, 7.4, 7.5, 7.6], []), ([10, 9.8, 9.9, 8.7], [3]), ([10, 7, 7, 7], [1, 2, 3])],
)
def test_a_member_is_weak_below_the_median_or_far_below_the_best(returns, weak_members):
    trainer = create_small_trainer("cmg-toy", min_competence=0.9)
    trainer.statistics.first_returns[:] = 0
    trainer.statistics.episode_weights[:] = 1
    trainer.statistics.mean_returns[:] = np.diag(returns)[..., None]
    trainer.progress.return_history = np.tile(returns, (10, 1)).astype(float)
    actors = trainer.actors.clone()
    member_search.replace_weak_members(trainer, anneal_length=80)
    actors[weak_members] = actors[0].clone()
    assert torch.equal(trainer.actors, actors)


def test_independent_members_anneal_once_learning_has_levelled_off():
    trainer = create_trainer("cmg-toy", method="multi-sp", iterations="auto", hidden_sizes=[16])
    learning_rates = [trainer.run_iteration()["lr"] for _ in iter(lambda: trainer.is_finished, True)]
    search_end = trainer.progress.search_end
    assert 40 <= search_end < 200
    assert learning_rates == pytest.approx([3e-3] * search_end + list(np.linspace(3e-3, 2e-4, 81)[:-1]))


def test_a_short_run_is_a_prefix_of_a_longer_one():
    trainers = [create_small_trainer("games:memory", iterations=count) for count in (4, 200)]
    results = [run_iterations(trainer, 4) for trainer in trainers]
    assert [trainer.is_finished for trainer in trainers] == [True, False]
    assert not results[0]["done"]
    assert_same_state(*trainers)


@pytest.mark.parametrize("settings", [{}, {"iterations": 1000, "lr": {500: 3e-3, 1000: 2e-4}}])
def test_a_time_budget_ends_the_run_annealed(fake_clock, settings):
    trainer = create_small_trainer("cmg-toy", time_budget_s=30, **settings)
    results = run_at_one_second_each(trainer, fake_clock)
    assert [result["done"] for result in results] == [False] * 28 + [True]
    assert [result["lr"] for result in results[:24]] == pytest.approx([3e-3] * 24)
    assert results[-1]["lr"] == pytest.approx(2e-4)

    for budget, is_finished in ((30, True), (6000, False)):
        resumed = create_small_trainer("cmg-toy", time_budget_s=budget, **settings)
        resumed.set_arrays(trainer.get_arrays())
        assert resumed.is_finished == is_finished
    metrics = run_iterations(resumed, 2)
    assert (metrics["lr"], resumed.progress.search_end) == (pytest.approx(3e-3), 0)


def test_an_ample_time_budget_changes_nothing(fake_clock):
    trainers = [create_small_trainer("cmg-toy", iterations=5, time_budget_s=x) for x in (None, 1000)]
    for trainer in trainers:
        assert len(run_at_one_second_each(trainer, fake_clock)) == 5
    assert_same_state(*trainers)


def test_a_method_that_cannot_stop_early_has_a_fixed_length_and_no_time_budget():
    assert create_small_trainer("games:memory", method="comedi").settings.iterations == 300
    with pytest.raises(InputError, match="takes no time_budget_s"):
        create_small_trainer("games:memory", method="comedi", time_budget_s=10)
