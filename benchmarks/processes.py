"""One run on every core, beside independent single-core runs that divide its members among them.

python benchmarks/processes.py [--seconds S]

The independent runs are the upper bound: they exchange nothing and never wait for each other.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from common import CORE_COUNT, print_table
from timing import create_trainer, time_iterations

MEMBERS_PER_CORE = 2
CASES: dict[str, dict[str, Any]] = {
    "`pmr-circle`": {"env": "pmr-circle", "restart_at": []},
    "`overcooked`": {"env": "overcooked"},
    "mpe2's `simple_spread`, PettingZoo": {"env": "mpe2.simple_spread_v4:parallel_env"},
}


def measure_rate(settings: dict[str, Any], seconds: float, barrier: Any = None) -> float:
    with create_trainer(device="cpu", **settings) as trainer:
        trainer.run_iteration()
        if barrier is not None:
            barrier.wait()
        return time_iterations(trainer, seconds).trained_steps_per_second


def measure_row(name: str, seconds: float) -> list[str]:
    whole_run = CASES[name] | {"population_size": MEMBERS_PER_CORE * CORE_COUNT}
    single_core_rate = measure_rate(whole_run | {"num_processes": 1}, seconds)
    sharded_rate = measure_rate(whole_run, seconds)
    part = CASES[name] | {"population_size": MEMBERS_PER_CORE, "num_processes": 1}
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(CORE_COUNT, context) as pool:
        barrier = manager.Barrier(CORE_COUNT)
        futures = [pool.submit(measure_rate, part, seconds, barrier) for _ in range(CORE_COUNT)]
        independent_rate = sum(future.result() for future in futures)
    return [
        name,
        f"{single_core_rate:,.0f}",
        f"{sharded_rate:,.0f} ({sharded_rate / single_core_rate:.2f}×)",
        f"{independent_rate:,.0f}",
        f"{sharded_rate / independent_rate:.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=3, help="for each rate")
    seconds = parser.parse_args().seconds
    header = ["env steps/s", "one process", f"{CORE_COUNT} processes", "independent runs", "share of those"]
    print_table(header, (measure_row(name, seconds) for name in CASES))


if __name__ == "__main__":
    main()
