"""Places a run's workers on Ray actors."""

import logging
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import cloudpickle
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from lipo_envs import InputError
from lipo_rllib.rllib import resources
from lipo_rllib.rllib.env_runner import LIPOEnvRunner
from lipo_rllib.rllib.learner import LIPOLearner
from lipo_rllib.rllib.ray_runtime import start_ray
from lipo_rllib.rllib.worker_actor import WorkerActorHandle
from lipo_rllib.rllib.worker_host import HostHandle, ShardReport, WorkerHost
from lipo_rllib.training.placement import Assignment, get_thread_count
from lipo_rllib.training.worker import Worker
from lipo_rllib.training.worker_handles import WorkerHandle, WorkerLostError

logger = logging.getLogger(__name__)


def has_custom_classes(config: Any) -> bool:
    return config.env_runner_cls is not LIPOEnvRunner or config.learner_class is not LIPOLearner


class RayPlacement:
    """A `Placement` of the config's env runners and learners. With none of either, it does not start Ray.

    It is also the algorithm's `env_runner_group`, with those methods of RLlib's that users call.

    Args:
        config: A LIPOConfig.
        worker: The main process's worker.
        cpu_count: The cores of the main process.

    Raises:
        InputError: The cluster has too few GPUs, or the actors cannot be sent what they need.
    """

    def __init__(self, config: Any, worker: Worker, cpu_count: int) -> None:
        self._reports: list[ShardReport] = []
        self._runners: list[WorkerActorHandle] = []
        self._learners: list[WorkerActorHandle] = []
        if config.num_env_runners or config.num_learners:
            self._start_actors(config, worker)
        host = WorkerHost(config, worker, worker_index=0)
        self.local_env_runner = host.env_runner
        self.local_handle: WorkerHandle = HostHandle(host, self._reports.append)

        method = worker.method
        model_count = len(method.trainable_models)
        samplers: Sequence[WorkerHandle] = [*self._runners] or [self.local_handle]
        updaters: Sequence[WorkerHandle] | None = None
        if self._learners:
            updaters = self._learners
        elif (
            worker.device.type != "cpu" or model_count == 1
        ):  # a single model uses the main process's threads
            updaters = [self.local_handle]
        elif len(samplers) > model_count or has_custom_classes(config):  # a subclass sees whole samples
            updaters = samplers
        self._assignment = Assignment(samplers, updaters, get_thread_count(method, cpu_count))

    def assign_workers(self, iteration: int) -> Assignment:
        self._reports.clear()
        return self._assignment

    def close(self) -> None:
        for handle in (*self._runners, *self._learners, self.local_handle):
            handle.close()

    def get_shard_reports(self) -> list[ShardReport]:
        """Return a report of each shard that the last iteration sampled."""
        return self._reports

    def poll_lost_actors(self) -> list[int]:
        """Take back the actors that have restarted, and return the env runners' indices. Never waits."""
        restarted = [handle for handle in (*self._runners, *self._learners) if handle.poll_startup()]
        return [handle.worker_index for handle in restarted if handle.worker_index is not None]

    def foreach_env_runner(
        self,
        func: Callable[[LIPOEnvRunner], Any],
        *,
        local_env_runner: bool = True,
        remote_worker_ids: Collection[int] | None = None,
    ) -> list[Any]:
        """Return `func` of the main process's env runner, and then of each healthy remote one."""
        results = [func(self.local_env_runner)] if local_env_runner else []
        handles = [
            handle
            for handle in self._runners
            if handle.is_ready() and (remote_worker_ids is None or handle.worker_index in remote_worker_ids)
        ]
        for handle in handles:
            handle.submit_function(func)
        for handle in handles:
            with suppress(WorkerLostError):
                results.append(handle.get_result())
        return results

    def num_healthy_remote_workers(self) -> int:
        return sum(handle.is_ready() for handle in self._runners)

    def num_remote_worker_restarts(self) -> int:
        return sum(handle.restart_count for handle in self._runners)

    def _start_actors(self, config: Any, worker: Worker) -> None:
        try:
            content = cloudpickle.dumps((config, worker.method, worker.source))
        except Exception as error:
            raise InputError(
                f"num_env_runners and num_learners need an environment, a method and callbacks "
                f"that can be pickled: {error}"
            ) from error
        bundles = resources.get_actor_bundles(config)
        start_ray(math.ceil(sum(bundle["CPU"] for bundle in bundles)))
        worker_indices = [*range(1, config.num_env_runners + 1), *[None] * config.num_learners]
        actor_options = _create_actor_options(bundles)
        serialized_arguments = ray.put(content)
        with ExitStack() as on_failure:
            for worker_index, options in zip(worker_indices, actor_options, strict=True):
                handle = WorkerActorHandle(
                    config, worker_index, options, serialized_arguments, self._reports.append
                )
                on_failure.callback(handle.close)
                (self._learners if worker_index is None else self._runners).append(handle)
            for handle in (*self._runners, *self._learners):
                handle.wait_for_startup()
            on_failure.pop_all()


def _create_actor_options(bundles: list[resources.Bundle]) -> list[dict[str, Any]]:
    """Return each actor's Ray options. In a trial, they take the last bundles of its placement group."""
    actor_options: list[dict[str, Any]] = [
        {
            "num_cpus": bundle["CPU"],
            "num_gpus": bundle["GPU"],
            "resources": {name: amount for name, amount in bundle.items() if name not in ("CPU", "GPU")},
        }
        for bundle in bundles
    ]
    group = ray.util.get_current_placement_group()
    if group is None:
        resources.validate_gpu_request(bundles)
        requested_count = sum(bundle["CPU"] for bundle in bundles)
        if requested_count > (cluster_count := ray.cluster_resources().get("CPU", 0)):
            logger.warning(
                "Env runners and learners ask for %g CPUs, and the Ray cluster has %g. Waiting for more.",
                requested_count,
                cluster_count,
            )
        return actor_options
    first_index = group.bundle_count - len(bundles)
    if first_index < 0:
        raise InputError(
            f"num_env_runners and num_learners need {len(bundles)} resource bundles, and this trial has "
            f"{group.bundle_count}. Let LIPO request the trial's resources"
        )
    for index, options in enumerate(actor_options, first_index):
        options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(group, index)
    return actor_options
