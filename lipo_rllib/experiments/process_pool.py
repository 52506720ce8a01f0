"""Executes the `compute` of tasks, in a process for each core once that is faster than this one alone."""

import multiprocessing
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from threading import Thread

from lipo_envs import InputError
from lipo_rllib.experiments.task import Measurements, Task
from lipo_rllib.utils.process_environment import (
    SINGLE_THREAD_ENVIRONMENT,
    STDERR_FILENO,
    override_environment,
)
from lipo_rllib.utils.system_resources import count_affordable_processes

#: With less work than this left, new processes would not repay their imports.
MIN_REMAINING_SECONDS = 12

#: A task, and its measurements or the cause of its failure.
type TaskResult = tuple[Task, Measurements | str]


def compute_tasks(tasks: Sequence[Task], cpu_count: int) -> Generator[TaskResult]:
    """Yield each task's result, in any order. Closing the generator kills the child processes."""
    pending_tasks = deque(tasks)
    durations: list[float] = []
    while pending_tasks:
        # The first duration is left out, because it includes imports and compilation.
        mean_duration = sum(durations[1:]) / max(1, len(durations) - 1)
        if mean_duration * len(pending_tasks) >= MIN_REMAINING_SECONDS:
            process_count = count_affordable_processes(min(cpu_count, len(pending_tasks)))
            if process_count > 1:
                yield from _compute_in_pool(pending_tasks, process_count)
                return
        task = pending_tasks.popleft()
        start_time = time.monotonic()
        result = _compute_task(task)
        durations.append(time.monotonic() - start_time)
        yield task, result


def _compute_in_pool(tasks: Sequence[Task], process_count: int) -> Generator[TaskResult]:
    # Forking is unsafe once OpenMP or Ray has started threads.
    pool = ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn"), _initialize_child)
    with pool:
        try:
            with override_environment(SINGLE_THREAD_ENVIRONMENT):  # `submit` starts the processes
                task_by_future = {pool.submit(_compute_task, task): task for task in tasks}
            for future in as_completed(task_by_future):
                is_lost = isinstance(future.exception(), BrokenProcessPool)
                yield task_by_future[future], "a worker process died" if is_lost else future.result()
        except BaseException:  # only then, since a killed process leaks its semaphores, with a warning
            pool.kill_workers()
            raise


def _compute_task(task: Task) -> Measurements | str:
    assert task.compute is not None
    try:
        return task.compute()
    except InputError as error:
        return str(error)


def _initialize_child() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    os.dup2(STDERR_FILENO, sys.stdout.fileno())  # what an environment prints is not the command's output
    Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
