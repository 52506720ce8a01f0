import atexit
import os
import signal
import time
from contextlib import closing
from functools import partial

import psutil
import pytest

from lipo_envs import InputError
from lipo_rllib.experiments import process_pool
from lipo_rllib.experiments.process_pool import compute_tasks
from lipo_rllib.experiments.task import Task


def compute_square(value):
    if value < 0:
        raise InputError(f"{value} is negative")
    return {"square": value**2, "pid": os.getpid(), "threads": os.environ.get("MKL_NUM_THREADS")}


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def write_file_at_exit(path):
    atexit.register(path.touch)
    return {}


def create_tasks(*functions):
    return [Task(index, str(index), None, compute=function) for index, function in enumerate(functions)]


def compute_squares(values, cpu_count):
    tasks = create_tasks(*(partial(compute_square, value) for value in values))
    return {values[task.key]: result for task, result in compute_tasks(tasks, cpu_count)}


@pytest.fixture
def eager_pool(monkeypatch):
    monkeypatch.setattr(process_pool, "MIN_REMAINING_SECONDS", 0)


def test_short_work_starts_no_process():
    results = compute_squares([2, 3, -1, 4], cpu_count=2)
    assert results.pop(-1) == "-1 is negative"
    assert {result["pid"] for result in results.values()} == {os.getpid()}


def test_child_processes_give_each_task_its_result_on_one_thread(eager_pool):
    results = compute_squares([2, 3, -1, 4], cpu_count=2)
    assert results.pop(-1) == "-1 is negative"
    assert {value: result["square"] for value, result in results.items()} == {2: 4, 3: 9, 4: 16}
    assert all(result["pid"] != os.getpid() and result["threads"] == "1" for result in results.values())


def test_child_processes_run_their_exit_hooks(eager_pool, tmp_path):
    tasks = create_tasks(*[partial(write_file_at_exit, tmp_path / "exited")] * 2)
    assert len(list(compute_tasks(tasks, cpu_count=2))) == 2
    assert (tmp_path / "exited").exists()


def test_one_cpu_starts_no_process(eager_pool):
    assert {result["pid"] for result in compute_squares([2, 3], cpu_count=1).values()} == {os.getpid()}


def test_a_dead_process_is_a_failure(eager_pool):
    results = compute_tasks(create_tasks(kill_process, kill_process), cpu_count=2)
    assert [result for _, result in results] == ["a worker process died"] * 2


def test_closing_the_results_ends_running_tasks(eager_pool):
    tasks = create_tasks(partial(compute_square, 2), *[partial(time.sleep, 3600)] * 3)
    with closing(compute_tasks(tasks, cpu_count=2)) as results:
        process = psutil.Process(next(results)[1]["pid"])
    psutil.wait_procs([process], timeout=30)
    assert not process.is_running()
