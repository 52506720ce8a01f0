"""A user's module on stacked weights: its inputs, its initialisation, and training with it."""

import math
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from small_runs import SMALL_SETTINGS
from user_encoders import Mlp, Recorder, Residual

from lipo_envs import InputError
from lipo_envs.core.space_layout import Layout
from lipo_rllib import Trainer
from lipo_rllib.config.encoder_spec import EncoderSpec
from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.config.yaml_io import apply_overrides
from lipo_rllib.models.encoder import Encoder
from lipo_rllib.models.grid_encoder import GridEncoder
from lipo_rllib.models.policy import Policy
from lipo_rllib.training.placement import Assignment
from lipo_rllib.training.worker import Worker
from lipo_rllib.training.worker_handles import LocalHandle, serialize_worker_arguments

VECTOR_SPACE = Box(-1, 1, (3,))


def create_layout(space=VECTOR_SPACE):
    return Layout([space] * 2, [Discrete(2)] * 2)


def create_trainer(encoder, **settings):
    return Trainer(SMALL_SETTINGS | {"env": "pmr-line", "encoder": f"user_encoders:{encoder}"} | settings)


def get_actor_weights(trainer):
    return trainer.get_population().policy.actor.unpack_weights(trainer.actors.clone())


@pytest.mark.parametrize(("module_class", "is_stacked"), [(Mlp, True), (Residual, False)])
def test_features_and_gradients_are_those_of_each_members_module(module_class, is_stacked):
    policy = Policy(
        create_layout(), [4], 1, encoder_spec=EncoderSpec(f"user_encoders:{module_class.__name__}")
    )
    assert (policy.encoder.mlp_layers is not None) == is_stacked
    generator = torch.Generator().manual_seed(0)
    actors = torch.randn(2, policy.actor.parameter_count, generator=generator).requires_grad_()
    observations = torch.randn(2, 7, 3, generator=generator)
    weights = policy.actor.unpack_weights(actors)
    features = policy.encoder(weights, observations)
    features.sum().backward()
    gradients = policy.actor.unpack_weights(actors.grad)
    for member in range(2):
        module = module_class(VECTOR_SPACE)
        module.load_state_dict({name: weights[f"encoder.0.{name}"][member] for name in module.state_dict()})
        expected_features = module(observations[member])
        expected_features.sum().backward()
        torch.testing.assert_close(features[member].T, expected_features)
        for name, parameter in module.named_parameters():
            torch.testing.assert_close(gradients[f"encoder.0.{name}"][member], parameter.grad)


def test_observations_are_copies_in_the_structure_of_their_space():
    choices = Tuple([Discrete(3, start=-1), MultiDiscrete([2, 4])])
    layout = create_layout(Dict(grid=Box(0, 255, (2, 2)), choices=choices))
    rows = np.zeros((1, 1, layout.observation_size), np.float32)
    layout.write_observation(0, {"grid": [[2, 4], [6, 200]], "choices": (-1, [1, 2])}, rows[0, 0])
    original_rows = rows.copy()
    features = Encoder(EncoderSpec("user_encoders:Recorder"), layout)({}, torch.from_numpy(rows))
    assert features.ravel().tolist() == [1, 2, 3, 100]
    assert Recorder.last_observations["grid"].shape == (1, 2, 2)
    assert [part.tolist() for part in Recorder.last_observations["choices"]] == [[-1], [[1, 2]]]
    np.testing.assert_array_equal(rows, original_rows)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("state", "change no state"),
        ("dropout", "must be deterministic"),
        ("batch", "depend on the rest of its batch"),
        ("shape", r"returned \[5, 1, 3\]"),
        ("tuple", "not a tuple"),
        ("nan", "finite features"),
        ("unknown", "encoder=user_encoders:Faulty raised KeyError"),
    ],
)
def test_a_faulty_module_is_rejected(fault, message):
    with pytest.raises(InputError, match=message):
        Encoder(EncoderSpec("user_encoders:Faulty", {"fault": fault}), create_layout())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": "cnn"}, "package.module:Class, or one of grid"),
        ({"encoder": "math:sqrt"}, "subclass of torch.nn.Module"),
        ({"encoder": "grid"}, "no Box of two or three axes"),
        ({"encoder": "grid", "encoder_config": {"channels": [513]}}, "integers from 1 to 512"),
        ({"encoder_config": {"width": 3}}, "no effect without encoder"),
        ({"encoder": Mlp, "encoder_config": {"width": {3}}}, "plain JSON"),
        ({"encoder": Mlp, "encoder_config": {"depth": 3}}, "unexpected keyword argument 'depth'"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        Trainer({"env": "pmr-line"} | settings)


def test_dotted_overrides_merge_into_encoder_config():
    base = {"env": "pmr-line", "encoder": "GRID", "encoder_config": {"channels": (4,)}}
    settings = resolve_settings(apply_overrides(base, [("encoder_config.channels_first", True)]))
    assert settings.encoder_spec == EncoderSpec("grid", {"channels": [4], "channels_first": True})


def test_the_grid_encoder_sums_each_neighbourhood():
    module = GridEncoder(Dict(cue=Discrete(2, start=5), grid=Box(0, 9, (1, 3, 2))), channels=[1])
    torch.nn.init.ones_(module.convolutions["1"][0].weight)
    grid = torch.tensor([[[[math.e - 1, math.e - 1], [0, 0], [0, math.e**3 - 1]]]])  # 2, 0 and 3 after log1p
    features = module({"cue": torch.tensor([6]), "grid": grid})
    torch.testing.assert_close(features, torch.tensor([[0.0, 1, 2, 5, 3]]))


def test_initialisation_is_seeded_for_each_member_and_restart():
    global_state = torch.get_rng_state()
    with create_trainer("Mlp") as trainer:
        assert torch.equal(torch.get_rng_state(), global_state)
        initial_weights = get_actor_weights(trainer)["encoder.0.layers.2.weight"]
        assert len(initial_weights.unique(dim=0)) == 4
        assert 0.3 < initial_weights.abs().max() <= 8**-0.5  # the bound of nn.Linear's initialiser
        trainer.run_iteration()
        trainer.restart_members([1])
        restarted_weights = get_actor_weights(trainer)["encoder.0.layers.2.weight"][1]
        assert (restarted_weights - initial_weights[1]).abs().max() > 0.3
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        with create_trainer("Mlp") as trainer:
            assert torch.equal(get_actor_weights(trainer)["encoder.0.layers.2.weight"], initial_weights)


def test_only_trainable_parameters_change(caplog):
    with create_trainer("PartlyFrozen") as trainer:
        initial_weights = get_actor_weights(trainer)
        trainer.run_iteration()
        weights = get_actor_weights(trainer)
    changed_names = {
        name.removeprefix("encoder.0.")
        for name in trainer.method.policy.encoder.shapes
        if not torch.equal(weights[name], initial_weights[name])
    }
    assert changed_names == {"gain", "normalization.weight", "normalization.bias"}
    assert "has BatchNorm1d, Dropout, and always runs in evaluation mode" in caplog.text


@pytest.mark.parametrize(
    "method", ["lipo", "lipo-paper", "multi-sp", "sp-mi", "maven", "trajedi", "mep", "fcp", "specialists"]
)
def test_every_method_trains_its_encoder(method):
    settings = {"env": "pmr-line", "method": method, "encoder": Residual, "hidden_sizes": [8]}
    with Trainer(settings | {"self_play_games": 2, "num_epochs": 1, "rollout_fragment_length": 8}) as trainer:
        initial_weights = get_actor_weights(trainer)
        trainer.run_iteration()
        weights = get_actor_weights(trainer)
    assert not torch.equal(weights["encoder.0.layers.0.weight"], initial_weights["encoder.0.layers.0.weight"])


@pytest.mark.parametrize("encoder", ["Mlp", "Residual"])
def test_a_resumed_run_continues_exactly(encoder):
    with create_trainer(encoder, memory_size=3) as first, create_trainer(encoder, memory_size=3) as second:
        first.run_iteration()
        second.set_arrays(first.get_arrays())
        first.run_iteration()
        second.run_iteration()
        assert torch.equal(first.actors, second.actors)


@pytest.mark.parametrize(("lr", "expected_return"), [(0.01, 1), (0, 1 / 9)])
def test_members_learn_to_read_a_grid(lr, expected_return):
    settings = {"env": "cue_env:CueEnv", "env_config": {"is_grid": True}, "method": "multi-sp", "lr": lr}
    settings |= {"encoder": "grid", "encoder_config": {"channels": [4]}, "population_size": 1}
    with Trainer(settings | {"rollout_fragment_length": 10, "num_epochs": 2, "num_latents": 1}) as trainer:
        metrics = [trainer.run_iteration() for _ in range(15)][-1]
    assert metrics["self_play_return"] == pytest.approx(expected_return, abs=0.15)


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "pmr-line", "encoder": Mlp, "encoder_config": {"width": 7}},
        {"env": "pmr-line", "encoder": Residual, "encoder_config": {"width": 7}},
        {"env": "cue_env:CueEnv", "env_config": {"is_grid": True}, "encoder": "grid"},
    ],
    ids=["stacked", "member by member", "grid"],
)
def test_weights_do_not_depend_on_the_worker_count(settings):
    actors = []
    for worker_count in (1, 3):
        create_placement = partial(CopiedWorkers, worker_count=worker_count)
        with Trainer(SMALL_SETTINGS | settings, create_placement=create_placement) as trainer:
            for _ in range(3):
                trainer.run_iteration()
            actors.append(trainer.actors)
    assert torch.equal(*actors)


class CopiedWorkers:
    """A placement of workers in this process, each with an unpickled copy of the method."""

    def __init__(self, worker, worker_count):
        self.local_handle = LocalHandle(worker)
        arguments = serialize_worker_arguments(worker)
        self.handles = [
            LocalHandle(Worker(*pickle.loads(arguments), worker.device, is_remote=True))
            for _ in range(worker_count)
        ]

    def assign_workers(self, iteration):
        return Assignment(self.handles, None, 1)

    def close(self):
        for handle in self.handles:
            handle.close()
