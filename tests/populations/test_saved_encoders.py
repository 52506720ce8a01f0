"""Saving and loading members with an encoder, which is imported only if the user has named it."""

import json
import sys

import pytest
import torch
from small_runs import SMALL_SETTINGS

from lipo_envs import InputError
from lipo_rllib import Population, Trainer, evaluate
from lipo_rllib.populations.policy_pool import PolicyPool

MODULE_SOURCE = "from user_encoders import Mlp as Encoder\n"


def train_population(**settings):
    with Trainer(SMALL_SETTINGS | {"env": "pmr-line"} | settings) as trainer:
        trainer.run_iteration()
        return trainer.get_population()


def edit_manifest(directory, **values):
    path = directory / "population.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.fixture
def saved_directory(tmp_path):
    train_population(encoder="user_encoders:Mlp").save(tmp_path / "members")
    return tmp_path / "members"


def test_loaded_members_have_the_same_weights_and_returns(tmp_path):
    population = train_population(encoder="user_encoders:PartlyFrozen")[:2]
    population.save(tmp_path / "members")
    loaded = Population.load(tmp_path / "members")
    assert torch.equal(loaded.actors, population.actors)
    assert evaluate(loaded, episodes=4)["returns"] == evaluate(population, episodes=4)["returns"]


def test_an_encoder_that_only_the_manifest_names_is_not_imported(saved_directory, tmp_path, monkeypatch):
    (tmp_path / "foreign_encoder.py").write_text(MODULE_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    edit_manifest(saved_directory, encoder="foreign_encoder:Encoder")
    with pytest.raises(InputError, match="not trusted to import code"):
        Population.load(saved_directory)
    with pytest.raises(InputError, match="trained with encoder='foreign_encoder:Encoder', not"):
        Population.load(saved_directory, encoder="user_encoders:Mlp")
    assert "foreign_encoder" not in sys.modules

    assert len(Population.load(saved_directory, encoder="foreign_encoder:Encoder")) == 4
    monkeypatch.setattr("lipo_rllib.storage.trust._encoder_records", set())  # as in a new process
    assert len(Population.load(saved_directory)) == 4
    edit_manifest(saved_directory, encoder_config={"width": 8})
    with pytest.raises(InputError, match="not trusted to import code"):
        Population.load(saved_directory)


def test_a_changed_encoder_is_named(saved_directory):
    edit_manifest(saved_directory, encoder_config={"width": 9})
    with pytest.raises(InputError, match="'user_encoders:Mlp' is missing or has changed"):
        Population.load(saved_directory, encoder="user_encoders:Mlp")


def test_the_built_in_encoder_is_always_trusted(tmp_path, monkeypatch):
    settings = {"env": "cue_env:CueEnv", "env_config": {"is_grid": True}, "encoder": "grid"}
    train_population(**settings, encoder_config={"channels": [2]}).save(tmp_path / "members")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "other-account"))
    shapes = Population.load(tmp_path / "members").policy.actor.shapes
    assert shapes["encoder.0.convolutions.0.0.weight"] == (2, 4, 3, 3)
    assert shapes["hidden0.weight"] == (16, 2 + 2 + 3 * 2 * 2)  # the seat, z and the feature maps


def test_members_with_different_encoders_of_equal_shapes_neither_stack_nor_merge():
    first, second = (train_population(encoder=f"user_encoders:{name}") for name in ("Mlp", "Residual"))
    assert PolicyPool([first[:1], first[:1], second[:1]]).get_controller_indices() == [0, 0, 1]
    with pytest.raises(InputError, match="differ in encoder"):
        first + second


def test_new_members_need_the_encoder_of_their_parents(saved_directory):
    with pytest.raises(InputError, match="trained with encoder=user_encoders:Mlp"):
        train_population(grow_from=str(saved_directory), population_size=5)


def test_a_generalist_has_its_own_encoder(saved_directory):
    settings = {"env": "pmr-line", "method": "generalist", "partners": [str(saved_directory)]}
    with Trainer(settings | {"encoder": "user_encoders:Residual", "self_play_games": 4}) as trainer:
        initial_actors = trainer.actors.clone()
        trainer.run_iteration()
        changes = trainer.get_population().policy.actor.unpack_weights(trainer.actors - initial_actors)
    assert changes["encoder.0.layers.0.weight"].any()


@pytest.mark.parametrize("value", ["/home/user/weights.pt", "https://user:password@example.com/weights"])
def test_private_options_are_rejected_before_training(value):
    with pytest.raises(InputError, match=r"encoder_config\.fault is saved in population\.json"):
        train_population(encoder="user_encoders:Faulty", encoder_config={"fault": value})
