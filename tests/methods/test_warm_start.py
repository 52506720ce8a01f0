"""`grow_from`."""

import numpy as np
import pytest
import torch
from trainers import (
    create_method,
    create_small_trainer,
    create_trainer,
    evaluate_trainer,
    run_iterations,
    run_until_finished,
)

from lipo_envs import InputError
from lipo_rllib import Population
from lipo_rllib.methods.lipo.warm_start import describe_new_members


@pytest.fixture(scope="module")
def parent_path(tmp_path_factory):
    """A population with two of `cmg-toy`'s three solutions."""
    trainer = create_trainer("cmg-toy", population_size=2)
    run_iterations(trainer, 100)
    path = tmp_path_factory.mktemp("warm_start") / "parent"
    trainer.get_population().save(path)
    return str(path)


def test_new_members_find_the_remaining_solutions_and_pretrained_ones_do_not_change(parent_path, tmp_path):
    trainer = create_trainer("cmg-toy", grow_from=parent_path, population_size=3, seed=1)
    assert run_iterations(trainer, 100)["solutions"] == 3
    assert torch.equal(trainer.actors[:2], Population.load(parent_path).actors)
    assert (
        describe_new_members(evaluate_trainer(trainer), 2) == "1 of the 1 new members found something new: 2."
    )

    trainer.get_population().save(tmp_path / "three")
    trainer = create_trainer("cmg-toy", grow_from=str(tmp_path / "three"), population_size=4)
    run_until_finished(trainer)
    evaluation = evaluate_trainer(trainer)
    assert "nothing new" in describe_new_members(evaluation, 3)
    assert evaluation["success"][3][3] > 0.95


def test_the_parents_observation_normalizer_is_kept(tmp_path):
    parent = create_small_trainer("games:orchard", population_size=1).get_population()
    parent.policy.observation_normalizer = parent.policy.observation_normalizer + 1
    parent.save(tmp_path / "parent")
    trainer = create_small_trainer("games:orchard", population_size=2, grow_from=str(tmp_path / "parent"))
    run_iterations(trainer, 2)
    normalizer = trainer.get_population().policy.observation_normalizer
    np.testing.assert_array_equal(normalizer, parent.policy.observation_normalizer)


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("cmg-toy", {"population_size": 2}, "has 2 members already"),
        ("cmg-toy", {"hidden_sizes": [8]}, r"hidden_sizes=\[64, 64\]"),
        ("cmg-toy", {"method": "multi-sp"}, "needs method=lipo"),
        ("cmg-toy", {"num_learners": 2}, "more than the 1 models"),
        ("pmr-line", {}, "observation space"),
    ],
)
def test_an_incompatible_parent_is_rejected(parent_path, env, settings, cause):
    with pytest.raises(InputError, match=cause):
        create_method(env, grow_from=parent_path, **settings)
