"""Env runners and learners as Ray actors. Each takes seconds to start, so each test checks several things."""

import os
import signal
import time

import numpy as np
import pytest
import ray
from harness import wait_until
from ray.rllib.callbacks.callbacks import RLlibCallback
from small_runs import assert_arrays_equal, create_small_config, get_model_arrays, train_iterations

from lipo_envs import EnvError
from lipo_rllib import InputError
from lipo_rllib.rllib.learner import LIPOLearner
from lipo_rllib.rllib.worker_actor import WorkerActorHandle

pytestmark = pytest.mark.usefixtures("local_ray")


def train_until_shard_count(algorithm, shard_count):
    return wait_until(
        lambda: (result := algorithm.train())["num_remote_shards"] == shard_count and result,
        lambda: "the runner did not restart",
        interval_seconds=0.5,
    )


def test_lost_runners_change_nothing_and_are_used_again(build_algorithm):
    class CountRows(RLlibCallback):
        def on_sample_end(self, *, samples, metrics_logger, **kwargs):
            metrics_logger.log_value("rows", samples.steps["rewards"].shape[1], reduce="sum")

        def on_env_runners_recreated(self, *, algorithm, env_runner_indices, **kwargs):
            vars(algorithm).setdefault("restarted_indices", []).extend(env_runner_indices)

    local = build_algorithm(memory_size=5)
    remote = build_algorithm(create_small_config(memory_size=5, num_env_runners=2).callbacks(CountRows))
    group = remote.env_runner_group
    result = train_iterations(remote, 3)
    train_iterations(local, 3)
    assert (result["num_remote_shards"], result["env_runners"]["rows"]) == (2, 4 * (3 * 2 + 2))
    assert group.assign_workers(3).updaters is None
    assert_arrays_equal(remote.last_sample.steps, local.last_sample.steps)

    (pid,) = group.foreach_env_runner(lambda _: os.getpid(), local_env_runner=False, remote_worker_ids=[2])
    os.kill(pid, signal.SIGKILL)
    assert remote.train()["num_remote_shards"] == 1

    def make_hang(env_runner):
        env_runner.sample = lambda **arguments: time.sleep(3600)

    group.foreach_env_runner(make_hang, local_env_runner=False, remote_worker_ids=[1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(WorkerActorHandle, "_get_sample_timeout", lambda _: 0.5)
        patch.setattr(WorkerActorHandle, "poll_startup", lambda _: False)  # runner 2 stays lost
        assert remote.train()["num_remote_shards"] == 0

    result = train_until_shard_count(remote, 2)
    assert sorted(remote.restarted_indices) == [1, 2]
    assert result["fault_tolerance"] == {"num_healthy_workers": 2, "num_remote_worker_restarts": 2}
    train_iterations(local, remote.iteration - local.iteration)
    assert_arrays_equal(get_model_arrays(remote), get_model_arrays(local))

    def make_raise(env_runner):
        def raise_error(**arguments):
            raise EnvError("a reward is nan")

        env_runner.sample = raise_error

    group.foreach_env_runner(make_raise, local_env_runner=False)
    with pytest.raises(EnvError, match=r"^a reward is nan$"):
        remote.train()
    assert group.num_healthy_remote_workers() == 2


@pytest.mark.parametrize(
    ("option", "longest_seconds", "expected"),
    [("auto", None, None), ("auto", 0.1, 60), ("auto", 90, 900), (5, None, 5), (5, 90, 5), (None, 1, None)],
)
def test_the_default_timeout_follows_the_longest_sampling(option, longest_seconds, expected):
    handle = object.__new__(WorkerActorHandle)
    handle._sample_timeout = option
    handle._longest_sample_seconds = longest_seconds
    assert handle._get_sample_timeout() == expected


def test_a_runner_and_two_learners_give_the_weights_of_none(build_algorithm, tmp_path):
    class ReportingLearner(LIPOLearner):
        def update(self, **arguments):
            state, metrics = super().update(**arguments)
            return state, metrics | {"learner_pid": np.full(len(metrics["total_loss"]), os.getpid())}

    # Episodes of 3 steps continue from one iteration into the next.
    settings = {"memory_size": 5, "population_size": 3, "rollout_fragment_length": 4}
    local = build_algorithm("games:memory", **settings)
    remote = build_algorithm(
        "games:memory", **settings, num_env_runners=1, num_learners=2, learner_class=ReportingLearner
    )
    for algorithm in (local, remote):
        for _ in range(2):
            algorithm.plan.lambda_xp = np.array([0.0, 0.5, 2.0])
            algorithm.train()
        algorithm.restart_members([0, 2])
        result = algorithm.train()
    assert_arrays_equal(get_model_arrays(remote), get_model_arrays(local))
    pids = {result["learners"][f"member_{member}"]["learner_pid"] for member in range(3)}
    assert len(pids - {os.getpid()}) == 2

    # Weights and a normaliser from a checkpoint reach the actors.
    arrays = local.get_arrays()
    arrays["policy/standardiser"] += 3
    arrays["learner/actor"] *= 0.5
    local.set_arrays(arrays)
    local.save(str(tmp_path))
    remote.restore(str(tmp_path))
    assert remote.train()["total_loss"] == local.train()["total_loss"]
    assert_arrays_equal(get_model_arrays(remote), get_model_arrays(local))

    os.kill(int(pids.pop()), signal.SIGKILL)
    assert remote.train()["total_loss"] == local.train()["total_loss"]
    assert_arrays_equal(get_model_arrays(remote), get_model_arrays(local))


@pytest.mark.parametrize("settings", [{"device": "cuda"}, {"num_gpus_per_learner": 1}])
def test_learners_that_need_more_gpus_than_the_cluster_has_are_rejected(build_algorithm, settings):
    learner_count = int(ray.cluster_resources().get("GPU", 0)) + 1
    with pytest.raises(InputError, match=f"ask for {learner_count} GPU"):
        build_algorithm(population_size=learner_count + 1, num_learners=learner_count, **settings)
