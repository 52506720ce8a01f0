"""The checkpoint arrays, whose keys are a stored format."""

import json

import numpy as np
import pytest
import torch
from trainers import create_small_trainer, create_trainer, run_iterations

from lipo_envs import InputError
from lipo_rllib import Population

#: Those of the runs in tests/data/d5febf9-outputs.tar.xz.
RELEASED_SETTINGS = {
    "iterations": 220,
    "population_size": 2,
    "hidden_sizes": [8],
    "self_play_games": 4,
    "cross_play_games": 4,
    "probe_games": 2,
    "rollout_fragment_length": 20,
    "num_epochs": 1,
    "num_minibatches": 2,
    "precision": "float32",
}
KEYS_BY_SECTION = {
    "carry": "earned echoes env.acting env.observations env.positions env.times env.velocities "
    "episode_numbers keys latents lengths memory returns seating times",
    "counters": "env_steps iteration seconds",
    "estimates": "ages episode_length first_returns means occupancy_moments outcome_counts rival_returns "
    "successes weights",
    "learner": "actor actor.exp_avg actor.exp_avg_sq actor.step "
    "cross_play_critic cross_play_critic.exp_avg cross_play_critic.exp_avg_sq cross_play_critic.step "
    "discriminator discriminator.exp_avg discriminator.exp_avg_sq discriminator.step "
    "self_play_critic self_play_critic.exp_avg self_play_critic.exp_avg_sq self_play_critic.step "
    "value_moments",
    "notes": "json",
    "plan": "entropy_coeff lambda_mi lambda_xp lr probes rivals",
    "progress": "anneal_fraction budget_end budget_seconds discovery_iteration fruitless_rounds is_repaired "
    "is_search_cut learning_iterations level_gain most_survivors predecessor_actors "
    "predecessor_members recorded_iteration recovering_members return_history round_start search_end",
}
CHECKPOINT_KEYS = [f"{section}/{key}" for section, keys in KEYS_BY_SECTION.items() for key in keys.split()]


def create_released_trainer(**overrides):
    return create_trainer("pmr-circle", **RELEASED_SETTINGS | overrides)


@pytest.fixture(scope="module")
def arrays():
    trainer = create_released_trainer()
    trainer.run_iteration()
    return trainer.get_arrays()


def test_checkpoint_keys(arrays):
    assert sorted(arrays) == CHECKPOINT_KEYS


@pytest.mark.parametrize(
    ("method", "overrides", "expected_keys"),
    [
        ("fcp", {}, "actors latest returns"),
        ("mep", {"memory_size": 2}, "memory"),
        ("trajedi", {"memory_size": 2}, "jsd memory"),
        ("specialists", {}, "extremes"),
        (
            "lipo",
            {},
            "change_moments change_scales event_contexts event_exclusivity event_prototypes "
            "event_reward_totals event_sharpness event_variety peak_penalties penalty_sums",
        ),
    ],
)
def test_method_state_keys(method, overrides, expected_keys):
    trainer = create_small_trainer(
        "games:memory" if method == "lipo" else "cmg-toy", method=method, **overrides
    )
    trainer.run_iteration()
    method_keys = [key.removeprefix("method/") for key in trainer.get_arrays() if key.startswith("method/")]
    assert sorted(method_keys) == expected_keys.split()


def test_every_missing_key_is_rejected(arrays):
    trainer = create_released_trainer()
    for key in set(CHECKPOINT_KEYS) - {"estimates/occupancy_moments"}:  # which the next iteration rebuilds
        with pytest.raises(InputError, match=f"missing or unknown.*{key.partition('/')[2]}"):
            trainer.set_arrays({name: array for name, array in arrays.items() if name != key})


@pytest.mark.parametrize("section", [*sorted(KEYS_BY_SECTION), "policy", "other"])
def test_an_unknown_key_is_rejected_and_changes_nothing(arrays, section):
    trainer = create_released_trainer()
    initial_arrays = trainer.get_arrays()
    with pytest.raises(InputError, match=r"unknown.*surplus"):
        trainer.set_arrays(arrays | {f"{section}/surplus": np.zeros(20)})
    np.testing.assert_equal(trainer.get_arrays(), initial_arrays)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"population_size": 3}, "made with population_size=2, not 3"),
        ({"hidden_sizes": [9]}, "actor was made for another environment, or with other sizes"),
    ],
)
def test_a_checkpoint_of_other_sizes_is_rejected(arrays, overrides, message):
    with pytest.raises(InputError, match=message):
        create_released_trainer(**overrides).set_arrays(arrays)


def test_released_arrays_open_whole_and_training_continues(released_outputs):
    with np.load(released_outputs / "rllib-checkpoint-arrays.npz") as archive:
        released_arrays = dict(archive)
    trainer = create_released_trainer()
    trainer.set_arrays(released_arrays)
    added_keys = ("progress/", "estimates/occupancy_moments")
    arrays = {key: array for key, array in trainer.get_arrays().items() if not key.startswith(added_keys)}
    assert arrays.keys() == released_arrays.keys()
    for key in arrays.keys() - {"notes/json"}:
        np.testing.assert_array_equal(arrays[key], released_arrays[key], err_msg=key, strict=True)
    assert json.loads(arrays["notes/json"].tobytes()) == json.loads(released_arrays["notes/json"].tobytes())
    released_actors = Population.load(released_outputs / "rllib-checkpoint/population").actors
    assert torch.equal(trainer.actors, released_actors)

    # The 50-step episodes that were 20 steps old end in the second iteration.
    metrics = run_iterations(trainer, 2)
    assert metrics["training_iteration"] == 8
    assert metrics["num_env_steps_sampled_lifetime"] == 8 * 20 * 20
    assert trainer.get_last_sample().episodes.lengths.tolist() == [50] * 20
    assert 0 < (trainer.actors - released_actors).abs().max() < 0.05
