import numpy as np
import pytest
import torch
from following import FOLLOWING_ENV, SMALL_GENERALIST_SETTINGS, save_partners
from handmade import make_env_source, make_fixed_population, make_random_population
from numpy.testing import assert_allclose, assert_array_equal
from trainers import collect_sample, create_trainer, run_iterations

from lipo_envs import InputError
from lipo_rllib import Population, evaluate
from lipo_rllib.methods.generalist.method import compute_sampling_weights
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.storage import population_format
from lipo_rllib.training.sample import Sample
from lipo_rllib.training.worker import Worker

LEARNING_SETTINGS = {"cross_play_games": 64, "rollout_fragment_length": 6, "num_minibatches": 1, "lr": 0.02}


def create_generalist_trainer(*partners, env=FOLLOWING_ENV, **settings):
    return create_trainer(
        env, method="generalist", partners=list(map(str, partners)), **SMALL_GENERALIST_SETTINGS | settings
    )


def evaluate_success(trainer, *partner_strategies):
    """Return the `[member, partner]` success rates."""
    return evaluate(
        trainer.get_population(), make_fixed_population(FOLLOWING_ENV, list(partner_strategies)), episodes=50
    )["success"]


@pytest.fixture
def stateful_partners(tmp_path):
    """Partners whose latents and hidden states belong to the episodes in progress."""
    for name, memory_size in (("a", 3), ("b", 0)):
        make_random_population(make_env_source(FOLLOWING_ENV), memory_size=memory_size).save(tmp_path / name)
    return tmp_path / "a", tmp_path / "b"


def test_only_a_recurrent_generalist_follows_its_training_partners_conventions(tmp_path):
    # Two architectures and a custom policy, whose episodes span iterations.
    partners = (
        save_partners(tmp_path / "a", 0),
        save_partners(tmp_path / "b", 1, spare_units=3),
        "following:ConstantPolicy",
    )
    trainer = create_generalist_trainer(*partners, **LEARNING_SETTINGS | {"rollout_fragment_length": 7})
    metrics = run_iterations(trainer, 60)
    *training_successes, held_out_success = evaluate_success(trainer, 0, 1, 2, 3)[0]
    assert min(training_successes) > 0.95
    assert held_out_success < 0.1
    assert metrics["worst_partner_success"] > 0.9
    assert metrics["score"] == metrics["partner_return"] == pytest.approx(metrics["partner_success"])

    feed_forward_trainer = create_generalist_trainer(*partners, **LEARNING_SETTINGS, memory_size=0)
    run_iterations(feed_forward_trainer, 60)
    assert np.mean(evaluate_success(feed_forward_trainer, 0, 1, 2)) == pytest.approx(1 / 3, abs=0.08)


def test_own_sampling_gives_each_partner_its_best_response(tmp_path):
    settings = LEARNING_SETTINGS | {"population_size": 3, "partner_sampling": "own", "memory_size": 0}
    trainer = create_generalist_trainer(save_partners(tmp_path / "a", 3, 0, (1, 2)), **settings)
    run_iterations(trainer, 20)
    assert_allclose(evaluate_success(trainer, 3, 0, (1, 2)), np.eye(3), atol=0.05)
    assert_array_equal(np.isnan(trainer.statistics.get_frozen_partner_returns()), 1 - np.eye(3))


def test_hardest_sampling_weighs_partners_by_rank():
    returns = np.array([[5, -300, 1, 4], [2, np.nan, 2, 1]])
    expected = [[0.1, 0.4, 0.3, 0.2], [0.15, 0.4, 0.15, 0.3]]
    assert_allclose(compute_sampling_weights(returns, "hardest"), expected)
    assert_allclose(compute_sampling_weights(returns, "even"), 0.25)


@pytest.mark.parametrize(("sampling", "pairing_counts"), [("even", [6, 6]), ("hardest", [4, 8])])
def test_a_random_partner_gets_more_pairings_only_under_hardest_sampling(tmp_path, sampling, pairing_counts):
    partners = save_partners(tmp_path / "a", 0, dict.fromkeys(range(4), 0.25))
    settings = LEARNING_SETTINGS | {"cross_play_games": 24, "partner_sampling": sampling}
    trainer = create_generalist_trainer(partners, **settings)
    run_iterations(trainer, 10)
    assert np.bincount(trainer.plan.rivals[0]).tolist() == [0, *pairing_counts]


def test_with_three_seats_the_generalist_takes_one_and_its_partner_the_rest(tmp_path):
    make_fixed_population("games:three_players", [1]).save(tmp_path / "a")
    trainer = create_generalist_trainer(
        tmp_path / "a", env="games:three_players", cross_play_games=6, lr=0.02
    )
    assert run_iterations(trainer, 10)["partner_success"] > 0.9
    policy_mappings = np.unique(trainer.get_last_sample().episodes.policy_mappings, axis=0)
    assert policy_mappings.tolist() == [[0, 1, 1], [1, 0, 1], [1, 1, 0]]


def test_partners_never_change(stateful_partners):
    trainer = create_generalist_trainer(*stateful_partners)
    initial_actors = trainer.actors.clone()
    run_iterations(trainer, 3)
    assert not torch.equal(trainer.actors, initial_actors)
    (collector,) = trainer.workers.placement.local_handle.worker.collectors.values()
    for controller, path in zip(collector.stepper.controllers[1:], stateful_partners, strict=True):
        assert torch.equal(controller.weights, Population.load(path).actors)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"imitation": 1, "partner_switch": 0.5},
        {"partner_noop": 0.8, "partner_pause": 4, "partner_noise": 0.8, "noop_action": 0},
    ],
)
def test_new_collectors_continue_episodes_in_progress_exactly(stateful_partners, settings):
    trainer = create_generalist_trainer(*stateful_partners, **settings)
    run_iterations(trainer, 2)
    worker = Worker(trainer.method, trainer.source, trainer.device)
    policy_mapping = trainer.plan.build_policy_mapping(trainer.method.plan)
    shards = []
    for env_range in (range(3), range(3, 8)):
        collector = worker.create_collector(env_range)
        collector.set_state({key: array[env_range] for key, array in trainer.workers.rollout_state.items()})
        shards.append(collector.collect_rollout(trainer.actors.numpy(), policy_mapping[env_range], 2))
    sample = Sample.concatenate(shards)
    expected = collect_sample(trainer)
    np.testing.assert_equal(sample.steps, expected.steps)
    np.testing.assert_equal(sample.frames, expected.frames)


@pytest.mark.parametrize(("probability", "expected_share"), [(0, 0), (0.4, 0.3), (1, 0.75)])
def test_partners_switch_between_fragments_and_custom_policies_stay(tmp_path, probability, expected_share):
    trainer = create_generalist_trainer(
        save_partners(tmp_path / "a", 0, 1, 2, 3),
        "following:ConstantPolicy",
        cross_play_games=2000,
        rollout_fragment_length=1,
        partner_switch=probability,
    )
    partners = []
    for _ in range(2):
        trainer.run_iteration()
        frames = trainer.get_last_sample().frames
        partners.append(frames["partners"][0])
    assert frames["continues"][0].all()
    is_custom = partners[0] == 5
    assert_array_equal(partners[1] == 5, is_custom)
    # One draw in four is the same partner again.
    assert (partners[1] != partners[0])[~is_custom].mean() == pytest.approx(expected_share, abs=0.04)


def test_snapshots_are_named_by_iteration(tmp_path):
    for iteration, action in ((1, 0), (2, 1), (3, 2)):
        population = make_fixed_population(FOLLOWING_ENV, [action])
        population_format.write_population(
            tmp_path, population.policy, population.actors, population.source, iteration, snapshot=True
        )
    pool = PolicyPool([f"{tmp_path}@all", f"{tmp_path}@2"])
    assert pool.names == [f"{tmp_path}@{iteration}" for iteration in (1, 2, 3, 2)]
    assert evaluate(make_fixed_population(FOLLOWING_ENV, [1]), pool, episodes=1)["success"] == [[0, 1, 0, 1]]
    with pytest.raises(InputError, match=r"no snapshot of iteration 7\. It has \[1, 2, 3\]"):
        PolicyPool(f"{tmp_path}@7")


def test_imitation_targets_are_the_partners_own_actions_and_are_not_executed(tmp_path):
    partners = save_partners(tmp_path / "a", (0, 1), (3, 2)), "following:ConstantPolicy"
    control_sample = collect_sample(create_generalist_trainer(*partners, cross_play_games=12, imitation=0))
    sample = collect_sample(create_generalist_trainer(*partners, cross_play_games=12, imitation=1))
    for name, array in control_sample.steps.items():
        assert_array_equal(sample.steps[name], array)
    # Partners 1 and 2 have an action for each seat, and the custom policy gives no targets.
    partner_indices = sample.frames["partners"][:4]
    has_target = partner_indices < 3
    assert_array_equal(sample.steps["has_imitation_target"], has_target)
    seats = np.arange(12) % 2
    expected = np.where(partner_indices == 1, seats, 3 - seats)
    assert_array_equal(sample.steps["imitation_targets"][..., 0][has_target], expected[has_target])


@pytest.mark.parametrize(("imitation", "min_success", "max_success"), [(1, 0.9, 1), (0, 0, 0.6)])
def test_imitation_alone_teaches_following_without_rewards(tmp_path, imitation, min_success, max_success):
    settings = LEARNING_SETTINGS | {"env_config": {"prize": 0.0}, "imitation": imitation}
    trainer = create_generalist_trainer(save_partners(tmp_path / "a", 0, 3), **settings)
    run_iterations(trainer, 60)
    assert min_success <= np.mean(evaluate_success(trainer, 0, 3)) <= max_success
