"""The cost of an iteration through `Trainer`, `build_algo().train()`, `tune.run` and `ray job submit`.

python benchmarks/drivers.py [--iterations N]

An iteration lasts from one result to the next, as the caller sees them, so logging and Tune's round trips
count. The *fixed cost* is the rest of the call: start-up, warm-up and shutdown, and for the job the closing
evaluation and report. Ray is already running in each case that needs it.
"""

import argparse
import os
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

from common import CORE_COUNT, ROOT, print_table, wait_until_cpu_idle
from ray import tune
from timing import build_algorithm, create_trainer, select_fixed_length

from lipo_rllib import LIPO
from lipo_rllib.rllib.ray_session import manage_ray_runtime

ENV = "pmr-circle"
WARMUP_ITERATIONS = 5
POLL_SECONDS = 0.02
#: When each iteration's result arrived.
ArrivalTimes = dict[int, float]


class Cost(NamedTuple):
    iteration_seconds: float
    fixed_seconds: float


def run_trainer(iterations: int) -> ArrivalTimes:
    with create_trainer(env=ENV) as trainer:
        return {trainer.run_iteration()["training_iteration"]: time.perf_counter() for _ in range(iterations)}


def run_algorithm(iterations: int) -> ArrivalTimes:
    with build_algorithm(env=ENV, num_processes=CORE_COUNT) as algorithm:
        return {algorithm.train()["training_iteration"]: time.perf_counter() for _ in range(iterations)}


def run_tune_trial(iterations: int, **resources: int) -> ArrivalTimes:
    arrival_times: ArrivalTimes = {}

    class ArrivalRecorder(tune.Callback):
        def on_trial_result(self, *, result: dict[str, Any], **_: Any) -> None:
            arrival_times[result["training_iteration"]] = time.perf_counter()

    with TemporaryDirectory() as storage_path, redirect_stdout(sys.stderr):
        tune.run(
            LIPO,
            config=select_fixed_length({"env": ENV}) | resources,
            stop={"training_iteration": iterations},
            storage_path=storage_path,
            callbacks=[ArrivalRecorder()],
            verbose=0,
        )
    return arrival_times


def run_ray_job(iterations: int, environment: dict[str, str]) -> ArrivalTimes:
    arrival_times: ArrivalTimes = {}
    with TemporaryDirectory() as output_directory, TemporaryFile("w+") as log:
        command = [
            *["ray", "job", "submit", "--runtime-env", "cluster/runtime_env.yaml", "--"],
            *["python", "-m", "lipo_rllib", "train", ENV, f"iterations={iterations}"],
            *[f"num_processes={CORE_COUNT}", "--out", output_directory],
        ]
        results_path = Path(output_directory, "result.json")
        with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log) as job:
            while job.poll() is None:
                if results_path.exists():
                    arrival_times.setdefault(results_path.read_bytes().count(b"\n"), time.perf_counter())
                time.sleep(POLL_SECONDS)
        if job.returncode:
            log.seek(0)
            raise SystemExit(log.read())
    return arrival_times


@contextmanager
def start_local_cluster() -> Iterator[dict[str, str]]:
    """Start the two nodes of cluster/local.sh, and yield the environment variables that `ray job` needs."""
    with TemporaryDirectory(dir="/tmp") as directory:  # short enough for Ray's socket paths
        search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | {"PATH": search_path, "LIPO_CLUSTER_DIR": directory}
        for name in ("LIPO_CLUSTER_PORT", "LIPO_CLUSTER_DASHBOARD_PORT"):
            with socket.create_server(("127.0.0.1", 0)) as listener:
                environment[name] = str(listener.getsockname()[1])
        script = ROOT / "cluster/local.sh"
        try:
            words = shlex.split(subprocess.check_output([script, "start"], env=environment, text=True))
            yield environment | dict(word.split("=", 1) for word in words if "=" in word)
        finally:
            subprocess.run([script, "stop"], env=environment, check=True)


def measure_cost(run_driver: Callable[[int], ArrivalTimes], iterations: int) -> Cost:
    """Run WARMUP_ITERATIONS and then `iterations` more, of which only the latter set the iteration time."""
    wait_until_cpu_idle()
    start_time = time.perf_counter()
    arrival_times = run_driver(WARMUP_ITERATIONS + iterations)
    total_seconds = time.perf_counter() - start_time
    first = min(iteration for iteration in arrival_times if iteration >= WARMUP_ITERATIONS)
    last = max(arrival_times)
    iteration_seconds = (arrival_times[last] - arrival_times[first]) / (last - first)
    return Cost(iteration_seconds, total_seconds - last * iteration_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--iterations", type=int, default=25, help=f"timed, after {WARMUP_ITERATIONS} that are not"
    )
    iterations = parser.parse_args().iterations
    # The job is first, since a Ray in this process would pass its environment variables to the nodes.
    with start_local_cluster() as environment:
        job_cost = measure_cost(partial(run_ray_job, environment=environment), iterations)
    trainer_cost = measure_cost(run_trainer, iterations)
    with manage_ray_runtime(CORE_COUNT):
        run_on_all_cores = partial(
            run_tune_trial, num_cpus_for_main_process=CORE_COUNT, num_processes=CORE_COUNT
        )
        costs = {
            "`Trainer`": trainer_cost,
            "`build_algo().train()`": measure_cost(run_algorithm, iterations),
            "`tune.run`": measure_cost(run_tune_trial, iterations),
            f"`tune.run`, `num_cpus_for_main_process={CORE_COUNT}`": measure_cost(
                run_on_all_cores, iterations
            ),
            "`ray job submit`": job_cost,
        }
    print_table(
        [f"`{ENV}` through", "iteration, ms", "ratio", "fixed cost, s"],
        (
            [
                name,
                f"{1000 * cost.iteration_seconds:.0f}",
                f"{cost.iteration_seconds / trainer_cost.iteration_seconds:.2f}",
                f"{cost.fixed_seconds:.1f}",
            ]
            for name, cost in costs.items()
        ),
    )


if __name__ == "__main__":
    main()
