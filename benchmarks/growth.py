"""Time and memory at ten times a preset's members, steps and iterations, and over a long run.

python benchmarks/growth.py [ENV ...] [--iterations N] [--long N]

Each job trains in this process alone. Its memory is the peak of the resident set, less the resident set
before the job was built. A job's first iteration is not timed. This needs Linux and glibc.
"""

import argparse
import ctypes
import gc
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common import print_table
from timing import create_trainer, select_fixed_length, time_iterations

from lipo_rllib.config.settings import resolve_settings

SCALE_FACTOR = 10
LONG_RUN_ENV = "cmg-toy"
LONG_RUN_INTERVAL_COUNT = 5


def read_memory_megabytes(field: str) -> float:
    """Return a field of /proc/self/status: VmRSS is the resident set, and VmHWM its peak."""
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def measure_job(iteration_count: int, settings: dict[str, Any]) -> tuple[float, float]:
    """Return the seconds and the megabytes of `iteration_count` iterations."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or this job would reuse the last one's resident pages
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    initial_megabytes = read_memory_megabytes("VmRSS")
    with create_trainer(**settings, num_processes=1) as trainer:
        timing = time_iterations(trainer, min_iterations=iteration_count, warmup_iterations=1)
    return timing.iteration_seconds * iteration_count, read_memory_megabytes("VmHWM") - initial_megabytes


def measure_scaled_jobs(env: str, iteration_count: int) -> Iterator[list[str]]:
    preset = resolve_settings(select_fixed_length({"env": env}))
    base_settings = {"env": env, "restart_at": []}
    measure_job(1, base_settings)  # loads the kernels
    base_seconds, base_megabytes = measure_job(iteration_count, base_settings)
    yield [f"`{env}`, {iteration_count} iterations", f"{base_seconds:.2f}", f"{base_megabytes:,.0f}"]
    for name, scaled_count, overrides in (
        ("members", iteration_count, {"population_size": SCALE_FACTOR * preset.population_size}),
        (
            "steps",
            iteration_count,
            {"rollout_fragment_length": SCALE_FACTOR * preset.rollout_fragment_length},
        ),
        ("iterations", SCALE_FACTOR * iteration_count, {}),
    ):
        seconds, megabytes = measure_job(scaled_count, base_settings | overrides)
        yield [
            f"{SCALE_FACTOR}× the {name}",
            f"{seconds:.2f} ({seconds / base_seconds:.1f}×)",
            f"{megabytes:,.0f} ({megabytes / base_megabytes:.1f}×)",
        ]


def measure_long_run(iteration_count: int) -> Iterator[list[str]]:
    """The environment is tiny, so that a memory leak in each iteration would show."""
    interval_length = max(1, iteration_count // LONG_RUN_INTERVAL_COUNT)
    with create_trainer(env=LONG_RUN_ENV, num_processes=1) as trainer:
        for _ in range(LONG_RUN_INTERVAL_COUNT):
            timing = time_iterations(trainer, min_iterations=interval_length, warmup_iterations=0)
            yield [
                f"{trainer.iteration:,}",
                f"{1000 * timing.iteration_seconds:.1f}",
                f"{read_memory_megabytes('VmRSS'):,.1f}",
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("envs", metavar="ENV", nargs="*", default=["pmr-circle"])
    parser.add_argument("--iterations", type=int, default=8, help="of the base job")
    parser.add_argument("--long", type=int, default=1000, help="iterations of the long run")
    arguments = parser.parse_args()
    rows = (row for env in arguments.envs for row in measure_scaled_jobs(env, arguments.iterations))
    print_table(["job", "time, s", "memory, MB"], rows)
    print_table(
        [f"iterations of `{LONG_RUN_ENV}`", "each, ms", "resident, MB"], measure_long_run(arguments.long)
    )


if __name__ == "__main__":
    main()
