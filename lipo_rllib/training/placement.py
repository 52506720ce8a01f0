"""Decides which workers a run has, and which of them collect and update."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from lipo_rllib.training.method import Method
from lipo_rllib.training.worker import Worker
from lipo_rllib.training.worker_handles import (
    LocalHandle,
    ProcessHandle,
    WorkerHandle,
    serialize_worker_arguments,
)
from lipo_rllib.utils.system_resources import count_affordable_processes

#: A shorter run would end before a new process has imported torch.
MIN_REMAINING_SECONDS = 5
MIN_ELAPSED_SECONDS = 0.5
#: A run of this many steps is long enough without being timed. Where episodes cannot move between processes,
#: nothing else decides, since the choice must be made before the first step.
MIN_BATCHED_STEPS = 1_000_000
MIN_UNBATCHED_STEPS = 100_000
logger = logging.getLogger(__name__)


@dataclass
class Assignment:
    """The workers of one iteration."""

    samplers: Sequence[WorkerHandle]
    #: None if each sampler updates the models whose environments it steps.
    updaters: Sequence[WorkerHandle] | None
    #: The torch threads of the main process.
    thread_count: int


class Placement(Protocol):
    #: The main process's worker, which also replaces any that is lost.
    local_handle: WorkerHandle

    def assign_workers(self, iteration: int) -> Assignment:
        """Return the workers for `iteration`. They need not all be ready."""

    def close(self) -> None:
        """Stop all workers."""


class LocalPlacement:
    """The main process and child processes, one for each core.

    Under `num_processes=auto`, children start only if the run is long enough to gain from them, and training
    continues while they import. Results are the same whenever they join.

    Args:
        worker: The main process's worker.
        cpu_count: The cores that the run may use.
        can_move_episodes: Whether episodes in progress can be saved, and so moved between workers.
        is_env_cheap: Whether stepping costs little beside the update, as in a batched environment.
    """

    def __init__(self, worker: Worker, cpu_count: int, can_move_episodes: bool, is_env_cheap: bool) -> None:
        self.local_handle: WorkerHandle = LocalHandle(worker)
        self._worker = worker
        self._can_move_episodes = can_move_episodes
        self._children: list[ProcessHandle] = []
        self._first_iteration: tuple[int, float] | None = None
        method = worker.method
        requested_count = method.settings.num_processes
        self._is_automatic = requested_count == "auto"
        self._cpu_count = cpu_count if requested_count == "auto" else requested_count
        process_count = self._cpu_count
        if self._is_automatic:
            process_count = count_affordable_processes(process_count)

        model_count = len(method.trainable_models)
        self._is_on_cpu = worker.device.type == "cpu"
        self._shards_by_member = self._is_on_cpu and (is_env_cheap or model_count >= process_count)
        if self._shards_by_member:
            process_count = min(process_count, model_count)
        elif is_env_cheap:
            process_count = 1
        self._pending_child_count = min(process_count, method.plan.env_count) - 1

    def assign_workers(self, iteration: int) -> Assignment:
        if self._pending_child_count and self._should_start_children(iteration):
            self._start_children()
        samplers = [self.local_handle, *self._children]
        thread_count = get_thread_count(self._worker.method, self._cpu_count)
        if self._shards_by_member or len(samplers) == 1:
            return Assignment(samplers, None, thread_count)
        return Assignment(samplers, samplers if self._is_on_cpu else [self.local_handle], thread_count)

    def close(self) -> None:
        for handle in (*self._children, self.local_handle):
            handle.close()

    def _should_start_children(self, iteration: int) -> bool:
        method = self._worker.method
        settings = method.settings
        if not self._is_automatic:
            return True
        steps_per_iteration = method.plan.env_count * settings.rollout_fragment_length
        remaining_steps = (settings.iterations - iteration) * steps_per_iteration
        if not self._can_move_episodes:
            return settings.iterations * steps_per_iteration >= MIN_UNBATCHED_STEPS
        if remaining_steps >= MIN_BATCHED_STEPS:
            return True
        if self._first_iteration is None:
            self._first_iteration = (iteration, time.monotonic())
            return False
        first_iteration, start_time = self._first_iteration
        elapsed_seconds = time.monotonic() - start_time
        if elapsed_seconds < MIN_ELAPSED_SECONDS or iteration < first_iteration + 2:
            return False
        remaining_seconds = (
            elapsed_seconds * (settings.iterations - iteration) / (iteration - first_iteration)
        )
        # A caller that trains past `iterations` has not said when it will stop.
        return max(remaining_seconds, elapsed_seconds) >= MIN_REMAINING_SECONDS

    def _start_children(self) -> None:
        child_count = self._pending_child_count
        self._pending_child_count = 0
        try:
            serialized_arguments = serialize_worker_arguments(self._worker)
        except Exception as error:
            logger.warning(
                "Training in one process: the environment or method cannot be pickled (%s).", error
            )
            return
        self._children = [ProcessHandle(serialized_arguments) for _ in range(child_count)]
        if not (self._is_automatic and self._can_move_episodes):
            for child in self._children:
                child.is_ready(wait=True)


def get_thread_count(method: Method, cpu_count: int) -> int:
    """Return torch's threads for a process with `cpu_count` cores.

    Threads change the rounding, so they are used only for a single model, which processes cannot share.
    """
    return cpu_count if len(method.trainable_models) == 1 else 1
