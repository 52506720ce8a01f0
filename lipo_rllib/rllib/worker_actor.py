"""A remote env runner or learner: the Ray actor, and the main process's handle of it."""

import logging
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import cloudpickle
import ray
import torch
from ray.exceptions import RayError, RayTaskError

from lipo_rllib.rllib.resources import get_assigned_cpu_count, select_update_device
from lipo_rllib.rllib.worker_host import ShardReport, WorkerHost
from lipo_rllib.training.placement import get_thread_count
from lipo_rllib.training.process_setup import configure_allocator, resolve_device
from lipo_rllib.training.worker import CollectRequest, Request, Worker
from lipo_rllib.training.worker_handles import EXIT_TIMEOUT_SECONDS, WorkerLostError

#: Under `sample_timeout_s="auto"`, a runner may take this many times its longest sampling so far.
AUTO_TIMEOUT_FACTOR = 10
MIN_AUTO_TIMEOUT_SECONDS = 60
logger = logging.getLogger(__name__)


class WorkerActor:
    """Holds nothing until `load_host`, also after Ray has restarted it.

    Requests and responses travel as pickles, since arrays in Ray's object store are read-only.
    """

    _host: WorkerHost | None = None

    def load_host(self, serialized_arguments: bytes, worker_index: int | None) -> None:
        config, method, source = pickle.loads(serialized_arguments)
        configure_allocator()
        torch.set_num_threads(get_thread_count(method, get_assigned_cpu_count() or 1))
        device = resolve_device(select_update_device(config) if worker_index is None else "cpu")
        self._host = WorkerHost(config, Worker(method, source, device, is_remote=True), worker_index)

    def handle_request(self, serialized_request: bytes) -> bytes:
        return cloudpickle.dumps(self._get_host().handle_request(pickle.loads(serialized_request)))

    def apply_to_env_runner(self, function: Callable[[Any], Any]) -> Any:
        return function(self._get_host().env_runner)

    def _get_host(self) -> WorkerHost:
        if self._host is None:
            raise WorkerLostError("it was restarted")
        return self._host


class WorkerActorHandle:
    """The `WorkerHandle` of a new `WorkerActor`. Once lost, it is not ready until `poll_startup` succeeds.

    Args:
        config: Gives the actor's class name, its restarts and `sample_timeout_s`.
        worker_index: An env runner's index, or None for a learner.
        options: Ray's options for the actor.
        serialized_arguments: A reference to the pickled config, method and environment source.
        record_report: Gets the report of each shard that the actor samples.
    """

    def __init__(
        self,
        config: Any,
        worker_index: int | None,
        options: dict[str, Any],
        serialized_arguments: ray.ObjectRef,
        record_report: Callable[[ShardReport], None],
    ) -> None:
        self.worker_index = worker_index
        self.restart_count = 0
        self._display_name = "A learner" if worker_index is None else f"Env runner {worker_index}"
        self._sample_timeout = config.sample_timeout_s
        self._serialized_arguments = serialized_arguments
        self._record_report = record_report
        self._is_ready = False
        self._longest_sample_seconds: float | None = None
        # Ray's dashboard and process titles show the class name.
        role_class = config.learner_class if worker_index is None else config.env_runner_cls
        actor_class = ray.remote(type(role_class.__name__, (WorkerActor,), {}))
        max_restarts = config.max_num_env_runner_restarts if config.restart_failed_env_runners else 0
        self._actor = actor_class.options(max_restarts=max_restarts, **options).remote()
        self._startup_call: ray.ObjectRef | None = self._load_host()

    def wait_for_startup(self) -> None:
        """Wait for the first start, and raise any error in it."""
        try:
            ray.get(self._startup_call)
        except RayTaskError as error:
            raise error.cause from error
        self._startup_call = None
        self._is_ready = True

    def poll_startup(self) -> bool:
        """Return whether a lost actor has just become ready again. Never waits."""
        if self._is_ready:
            return False
        if self._startup_call is None:
            self._startup_call = self._load_host()
        elif ray.wait([self._startup_call], timeout=0)[0]:
            with suppress(RayError):
                ray.get(self._startup_call)
                self._is_ready = True
                self.restart_count += 1
                logger.warning("%s has restarted.", self._display_name)
            self._startup_call = None
        return self._is_ready

    def is_ready(self, wait: bool = False) -> bool:
        return self._is_ready

    def submit_request(self, request: Request) -> None:
        self._timeout_seconds = self._get_sample_timeout() if isinstance(request, CollectRequest) else None
        self._call = self._actor.handle_request.remote(cloudpickle.dumps(request))
        self._submit_time = time.monotonic()

    def submit_function(self, function: Callable[[Any], Any]) -> None:
        """Call `function` with the env runner. `get_result` returns its value."""
        self._timeout_seconds = None
        self._call = self._actor.apply_to_env_runner.remote(function)

    def get_response(self) -> Any:
        response, report = pickle.loads(self.get_result())
        if report is not None:
            elapsed_seconds = time.monotonic() - self._submit_time
            self._longest_sample_seconds = max(self._longest_sample_seconds or 0, elapsed_seconds)
            self._record_report(report)
        return response

    def get_result(self) -> Any:
        """Return the last call's value, or raise its exception or WorkerLostError."""
        call = vars(self).pop("_call")
        if self._timeout_seconds is not None:
            remaining_seconds = max(0, self._submit_time + self._timeout_seconds - time.monotonic())
            if not ray.wait([call], timeout=remaining_seconds, fetch_local=False)[0]:
                ray.kill(self._actor, no_restart=False)
                raise self._mark_lost(f"no sample within sample_timeout_s={self._timeout_seconds:g}")
        try:
            return ray.get(call)
        except RayTaskError as error:
            if isinstance(error.cause, WorkerLostError):
                raise self._mark_lost(str(error.cause)) from None
            raise error.cause from error
        except RayError as error:
            raise self._mark_lost(type(error).__name__) from None

    def close(self) -> None:
        if not ray.is_initialized():
            return
        with suppress(Exception):  # the actor may belong to a Ray instance that has since been shut down
            if self._is_ready and self.worker_index is not None:
                call = self._actor.apply_to_env_runner.remote(lambda env_runner: env_runner.stop())
                ray.wait([call], timeout=EXIT_TIMEOUT_SECONDS)
            ray.kill(self._actor)
        self._is_ready = False

    def _load_host(self) -> ray.ObjectRef:
        return self._actor.load_host.remote(self._serialized_arguments, self.worker_index)

    def _get_sample_timeout(self) -> float | None:
        if self._sample_timeout != "auto":
            return self._sample_timeout
        if self._longest_sample_seconds is None:
            return None
        return max(MIN_AUTO_TIMEOUT_SECONDS, AUTO_TIMEOUT_FACTOR * self._longest_sample_seconds)

    def _mark_lost(self, cause: str) -> WorkerLostError:
        logger.warning("%s is lost (%s). The other processes do its work.", self._display_name, cause)
        self._is_ready = False
        self._longest_sample_seconds = None  # the restarted actor must build its environments again
        return WorkerLostError(cause)
