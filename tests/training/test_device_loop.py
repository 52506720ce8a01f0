"""The GPU's tensor code path. Without a GPU it runs on the CPU, with no graphs."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from lipo_envs import InputError
from lipo_rllib import Population, Trainer
from lipo_rllib.training.device_collector import DeviceCollector

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SMALL = {
    "population_size": 3,
    "hidden_sizes": [8],
    "self_play_games": 2,
    "cross_play_games": 4,
    "probe_games": 2,
    "rollout_fragment_length": 30,
    "num_epochs": 1,
    "num_minibatches": 2,
    "critics_see": 1,
    "precision": "float32",
    "num_processes": 1,
}
CASES = [
    {"env": "pmr-circle", "memory_size": 4},
    {"env": "balance-beam", "crowding": 1.0, "rollout_fragment_length": 5},
    {"env": "cmg-toy", "method": "lipo-paper", "rollout_fragment_length": 3},
]
# Each environment takes seconds to compile once more, which only a GPU's run needs to check.
GPU_CASES = [
    {"env": "overcooked", "rollout_fragment_length": 80},
    {"env": "overcooked-ai", "env_config": {"horizon": 40}},
    {"env": "foraging", "method": "trajedi"},
]


def create_device_trainer(settings):
    trainer = Trainer(settings | {"device": DEVICE})
    trainer.workers.placement.local_handle.worker.uses_device_loop = True
    return trainer


@pytest.mark.parametrize(
    "case", CASES + GPU_CASES if DEVICE == "cuda" else CASES, ids=lambda case: case["env"]
)
def test_the_device_loop_collects_and_learns_what_the_host_loop_does(case):
    host = Trainer(SMALL | case | {"device": "cpu"})
    device = create_device_trainer(SMALL | case)
    for _ in range(4):
        host.run_iteration()
        device.run_iteration()
        expected, actual = host.get_last_sample(), device.get_last_sample()
        assert actual.steps.keys() == expected.steps.keys() and actual.frames.keys() == expected.frames.keys()
        for name, column in expected.steps.items():
            assert_allclose(actual.steps[name], column, atol=1e-4, err_msg=name)
        rows = np.arange(len(expected.member_indices))
        for name, column in expected.frames.items():
            for indices in (np.zeros((1, 1), int), expected.steps["next_frame_indices"]):
                assert_allclose(
                    actual.frames[name][indices, rows], column[indices, rows], atol=1e-4, err_msg=name
                )
        for name in ("env_indices", "policy_mappings", "returns", "lengths", "outcomes"):
            assert_allclose(getattr(actual.episodes, name), getattr(expected.episodes, name), err_msg=name)
    (collector,) = device.workers.placement.local_handle.worker.collectors.values()
    assert isinstance(collector, DeviceCollector)
    assert_allclose(device.actors, host.actors, atol=2e-4)
    assert not np.allclose(device.actors, Trainer(SMALL | case).actors, atol=2e-3)


def test_a_checkpoint_moves_between_the_device_and_the_host_in_mid_episode(tmp_path):
    settings = SMALL | CASES[0]
    original = create_device_trainer(settings)
    original.run_iteration()
    resumed, host = create_device_trainer(settings), Trainer(settings | {"device": "cpu"})
    for trainer in (resumed, host):
        trainer.set_arrays(original.get_arrays())
    for trainer in (original, resumed, host):
        for _ in range(3):
            trainer.run_iteration()
    assert_array_equal(resumed.actors, original.actors)
    assert_allclose(host.actors, original.actors, atol=2e-4)
    original.get_population().save(tmp_path / "population")
    assert_array_equal(Population.load(tmp_path / "population").actors, original.actors)


@pytest.mark.parametrize(
    "case",
    [
        {"env": "pmr-circle", "method": "maven"},
        {"env": "pmr-circle", "method": "sp-mi"},
        {"env": "lipo_envs.example:Doors"},
        {"env": "overcooked", "method": "generalist", "partners": ["overcooked/lipo"], "memory_size": 4},
    ],
    ids=lambda case: case.get("method", "own-env"),
)
def test_other_runs_update_on_the_device_as_on_the_host(case):
    host, device = Trainer(SMALL | case | {"device": "cpu"}), create_device_trainer(SMALL | case)
    for _ in range(3):
        expected_loss, loss = host.run_iteration()["total_loss"], device.run_iteration()["total_loss"]
        assert loss == pytest.approx(expected_loss, rel=1e-2)
    assert_allclose(device.actors, host.actors, atol=1e-3)


def test_cuda_without_a_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="device=cuda is not possible"):
        Trainer({"env": "cmg-toy", "device": "cuda"})
