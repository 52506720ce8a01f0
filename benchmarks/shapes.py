"""Training on small and large inputs, with the default settings: is any shape disproportionately slow?

python benchmarks/shapes.py [WORD ...] [--seconds S]

The base shape is 4 members, 50-step episodes, 5 actions and 16 observed values. Each row changes what it
names. Words select the rows whose names contain them. Steps are those sampled, and the first iteration is not
timed.
"""

import argparse
import time
from typing import Any

from common import print_table
from timing import create_trainer, time_iterations

from lipo_rllib.config.settings import get_fixed_length_defaults

BASE_SETTINGS = get_fixed_length_defaults() | {"env": "games:Matching", "population_size": 4}
SHAPES: dict[str, dict[str, Any]] = {
    "the base shape": {},
    "2 members": {"population_size": 2},
    "256 members": {"population_size": 256},
    "1-step episodes": {"env_config": {"steps": 1}},
    "2,000-step episodes": {"env_config": {"steps": 2000}},
    "2,000-step episodes, each in one iteration": {
        "env_config": {"steps": 2000},
        "rollout_fragment_length": 2000,
    },
    "2,000 actions": {"env_config": {"actions": 2000}},
    "1,000 observed values": {"env_config": {"shape": [1000]}},
    "64 × 64 × 3 pixels": {"env_config": {"shape": [64, 64, 3]}},
    "recurrent, 64 units": {"memory_size": 64},
    "`maven`": {"method": "maven"},
    "PettingZoo, 0.2 ms a step": {"env": "games:create_pettingzoo_env", "env_config": {"cost": 2e-4}},
}


def measure_shape(name: str, seconds: float) -> list[str]:
    start_time = time.perf_counter()
    with create_trainer(**BASE_SETTINGS | SHAPES[name]) as trainer:
        build_seconds = time.perf_counter() - start_time
        timing = time_iterations(trainer, seconds, warmup_iterations=1)
    other_seconds = timing.iteration_seconds - timing.sampling_seconds - timing.update_seconds
    phase_seconds = (timing.sampling_seconds, timing.update_seconds, other_seconds)
    return [
        name,
        f"{timing.sampled_steps / timing.iteration_seconds:,.0f}",
        f"{1000 * timing.iteration_seconds:,.0f}",
        *(f"{phase / timing.iteration_seconds:.0%}" for phase in phase_seconds),
        f"{build_seconds:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--seconds", type=float, default=0.7, help="the minimum for each row")
    arguments = parser.parse_args()
    with create_trainer(**BASE_SETTINGS, num_processes=1) as trainer:
        trainer.run_iteration()  # so that no row includes loading the kernels
    names = [name for name in SHAPES if any(word in name for word in arguments.words)]
    print_table(
        ["shape", "env steps/s", "iteration, ms", "sampling", "update", "other", "building, s"],
        (measure_shape(name, arguments.seconds) for name in names),
    )


if __name__ == "__main__":
    main()
