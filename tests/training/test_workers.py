"""Worker processes change nothing but the speed, also when they join late or are lost."""

import os
import pickle
import signal
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from harness import TIMEOUT_SECONDS
from numpy.testing import assert_array_equal

from lipo_envs import EnvError
from lipo_envs.example import Doors
from lipo_rllib import Trainer
from lipo_rllib.models.networks import NetworkInputs
from lipo_rllib.training import placement, worker_handles
from lipo_rllib.training.placement import Assignment
from lipo_rllib.training.worker import CollectRequest, SampleRequest, UpdateRequest, Worker
from lipo_rllib.training.worker_handles import (
    LocalHandle,
    ProcessHandle,
    WorkerLostError,
    serialize_worker_arguments,
)

SMALL = {
    "population_size": 5,
    "hidden_sizes": [24],
    "self_play_games": 6,
    "cross_play_games": 4,
    "probe_games": 2,
    "rollout_fragment_length": 12,
    "num_epochs": 1,
    "num_minibatches": 2,
    "device": "cpu",
}


class FakeRemoteHandle(LocalHandle):
    """A worker with its own copy of the method, which loses its caches at the given requests."""

    def __init__(self, worker, lost_at=()):
        self.arguments = serialize_worker_arguments(worker)
        self.lost_at = lost_at
        self.requests = []
        self.responses = []
        self.restart_worker()

    def restart_worker(self):
        self.worker = Worker(*pickle.loads(self.arguments), torch.device("cpu"), is_remote=True)

    def submit_request(self, request):
        self.requests.append(request)
        super().submit_request(pickle.loads(pickle.dumps(request)))

    def get_response(self):
        if len(self.requests) in self.lost_at:
            self.restart_worker()
            raise WorkerLostError
        self.responses.append(pickle.loads(pickle.dumps(super().get_response())))
        return self.responses[-1]


class FakePlacement:
    def __init__(self, worker, remote_count, is_split=False, lost_at=()):
        self.local_handle = LocalHandle(worker)
        self.remotes = [FakeRemoteHandle(worker, lost_at) for _ in range(remote_count)]
        self.is_split = is_split

    def assign_workers(self, iteration):
        samplers = [self.local_handle, *self.remotes]
        return Assignment(samplers, self.remotes if self.is_split else None, 1)

    def close(self):
        pass


class FailingDoors(Doors):
    """Raises in any process but the one whose id it is given."""

    def __init__(self, num_games, main_pid):
        super().__init__(num_games)
        self.main_pid = main_pid

    def step(self, actions):
        if os.getpid() != self.main_pid and os.path.exists("fail"):
            raise ZeroDivisionError("in the child")
        super().step(actions)


def train_to_arrays(settings, iteration_count=4, **placement_options):
    with Trainer(
        settings, create_placement=lambda worker: FakePlacement(worker, **placement_options)
    ) as trainer:
        for _ in range(iteration_count):
            trainer.run_iteration()
        return get_learnt_arrays(trainer)


def get_learnt_arrays(trainer):
    return {key: array for key, array in trainer.get_arrays().items() if key != "counters/seconds"}


def assert_same_arrays(actual, expected):
    assert actual.keys() == expected.keys()
    for key in expected:
        assert_array_equal(actual[key], expected[key], err_msg=key)


@pytest.mark.parametrize(
    "case",
    [
        {"env": "pmr-circle", "restart_at": [2]},
        {"env": "pmr-line", "method": "trajedi", "memory_size": 4},
        {"env": "overcooked", "self_play_games": 20, "focus": 1.0},
        {
            "env": "overcooked",
            "grow_from": "overcooked/lipo",
            "population_size": 11,
            "hidden_sizes": [64, 64],
        },
        {"env": "cmg-toy", "method": "lipo-paper"},
        {"env": "pmr-circle", "method": "multi-maven", "population_size": 6, "replay_size": 50},
        {"env": "lipo_envs.example:Doors"},
    ],
    ids=lambda case: f"{case['env']}-{case.get('method', 'lipo')}",
)
def test_the_state_is_the_same_for_any_sharding_and_after_any_loss(case):
    expected = train_to_arrays(SMALL | case, remote_count=0)
    assert_same_arrays(train_to_arrays(SMALL | case, remote_count=2), expected)
    assert_same_arrays(train_to_arrays(SMALL | case, remote_count=3, is_split=True), expected)
    # Odd requests collect and even ones update, until a loss skips one.
    assert_same_arrays(train_to_arrays(SMALL | case, remote_count=1, lost_at=(2, 5)), expected)


def test_a_sample_stays_with_the_worker_that_updates_its_members():
    settings = SMALL | {"env": "pmr-circle", "crowding": 0}  # which would read the rewards
    trainer = Trainer(settings, create_placement=lambda worker: FakePlacement(worker, remote_count=1))
    for _ in range(2):
        trainer.run_iteration()
    (remote,) = trainer.workers.placement.remotes
    assert [type(request) for request in remote.requests] == [CollectRequest, UpdateRequest] * 2
    collected, update = remote.responses[2].sample, remote.requests[3]
    assert (collected.frames, collected.steps, update.sample.frames, update.sample.steps) == ({}, {}, {}, {})
    assert (update.models, update.model_state, remote.requests[2].rollout_state) == (range(2, 5), None, None)
    assert trainer.get_last_sample().steps["rewards"].shape == (12, 5 * (6 * 2 + 4))


def test_a_child_process_joins_late_is_killed_and_reports_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(placement, "MIN_ELAPSED_SECONDS", 0)
    monkeypatch.setattr(placement, "MIN_REMAINING_SECONDS", 0)
    monkeypatch.setattr(worker_handles, "EXIT_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
    settings = SMALL | {"env": f"{__name__}:FailingDoors", "env_config": {"main_pid": os.getpid()}}
    expected = train_to_arrays(settings, iteration_count=7, remote_count=0)
    with Trainer(settings, cpu_count=2) as trainer:
        shard_counts = []
        for iteration in range(7):
            if iteration == 3:
                (child,) = trainer.workers.placement.assign_workers(iteration).samplers[1:]
                assert child.is_ready(wait=True)
            if iteration == 5:
                os.kill(child.process.pid, signal.SIGKILL)
            trainer.run_iteration()
            shard_counts.append(len(trainer.workers.env_shards))
        assert shard_counts[:6] == [1, 1, 1, 2, 2, 2]
        assert_same_arrays(get_learnt_arrays(trainer), expected)

        assert child.is_ready(wait=True)  # its replacement
        (tmp_path / "fail").touch()
        with pytest.raises(EnvError, match="ZeroDivisionError: in the child"):
            trainer.run_iteration()
    assert child.process.poll() == 0


def test_an_interrupted_request_does_not_answer_the_next():
    with Trainer(SMALL | {"env": "cmg-toy"}) as trainer:
        handle = ProcessHandle(serialize_worker_arguments(trainer.workers.placement.local_handle.worker))
        first_process = handle.process
        handle.submit_request(SampleRequest(range(1)))
        assert not handle.is_ready()
        assert first_process.poll() is not None and handle.process.poll() is None
        handle.close()


def test_a_short_run_starts_no_process(monkeypatch):
    timestamps = count(0, 0.5)  # one for each iteration, so that the run takes 2.5 s on any machine
    monkeypatch.setattr(placement, "time", SimpleNamespace(monotonic=lambda: next(timestamps)))
    with Trainer(SMALL | {"env": "cmg-toy", "iterations": 5}, cpu_count=4) as trainer:
        for _ in range(5):
            trainer.run_iteration()
        assert len(trainer.workers.placement.assign_workers(5).samplers) == 1


def test_values_do_not_depend_on_the_final_frames_of_other_members():
    """A shard has as many final frames as its row with the most truncations, so their count varies."""
    with Trainer({"env": "pmr-circle", "iterations": "auto", "precision": "float32"}) as trainer:
        critics = trainer.method.objective.critics
        weights = trainer.method.objective.initialize_model(0)
    weights = {name: tensor[None] for name, tensor in weights.items()}
    weights["value_moments"][..., 2] = 1
    input_size = max(network.vector_size for network in critics.networks.values())
    shape = (1, 50, sum(critics.sequence_counts), input_size)
    vector = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    expected = critics.predict_values(weights, NetworkInputs(vector), 33)
    for frame_count in range(33, 50):
        values = critics.predict_values(weights, NetworkInputs(vector[:, :frame_count]), 33)
        assert_array_equal(values, expected[:, :frame_count])
