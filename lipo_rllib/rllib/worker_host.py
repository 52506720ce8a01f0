"""Serves a worker's requests through the config's `env_runner_cls` and `learner_class`, in any process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ray

from lipo_rllib.rllib.env_runner import LIPOEnvRunner
from lipo_rllib.rllib.learner import LIPOLearner
from lipo_rllib.training.worker import CollectRequest, Request, UpdateRequest, Worker
from lipo_rllib.training.worker_handles import LocalHandle


@dataclass
class ShardReport:
    """Where a shard was sampled, and what its env runner logged."""

    metrics: dict[str, Any]
    node_id: str | None
    is_remote: bool


class WorkerHost:
    """One process's env runner and learner, which share `worker`. A remote learner has no `worker_index`."""

    def __init__(self, config: Any, worker: Worker, worker_index: int | None) -> None:
        self._config = config
        self._node_id = ray.get_runtime_context().get_node_id() if ray.is_initialized() else None
        self._worker = worker
        if worker_index is not None:
            self.env_runner: LIPOEnvRunner = config.env_runner_cls(
                config=config, worker=worker, worker_index=worker_index
            )
            self._worker = self.env_runner.worker

    @cached_property
    def learner(self) -> LIPOLearner:
        learner = self._config.learner_class(config=self._config, worker=self._worker)
        learner.build()
        return learner

    def handle_request(self, request: Request) -> tuple[Any, ShardReport | None]:
        """Return the response, and a report if the request was to collect."""
        if isinstance(request, CollectRequest):
            response = self.env_runner.handle_request(request)
            return response, ShardReport(self.env_runner.get_metrics(), self._node_id, self._worker.is_remote)
        if isinstance(request, UpdateRequest):
            return self.learner.handle_request(request), None
        return self._worker.handle_request(request), None


class HostHandle(LocalHandle):
    """The `WorkerHandle` of the main process's host. It passes each report to `record_report`."""

    def __init__(self, host: WorkerHost, record_report: Callable[[ShardReport], None]) -> None:
        super().__init__(host.env_runner.worker)
        self._host = host
        self._record_report = record_report

    def get_response(self) -> Any:
        response, report = self._host.handle_request(vars(self).pop("_request"))
        if report is not None:
            self._record_report(report)
        return response

    def close(self) -> None:
        self._host.env_runner.stop()
