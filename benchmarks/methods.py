"""Each PPO-based method's env steps per CPU second, as a share of LIPO's, with 8 members in one process.

python benchmarks/methods.py [ENV ...] [--rounds N]

Every method uses its preset for the environment. They are interleaved, so that a change in the machine's load
affects all.
"""

import argparse
import time

from common import print_table
from timing import create_trainer

METHODS = ("lipo", "lipo-paper", "multi-sp", "sp-mi", "multi-sp-mi", "trajedi", "specialists", "fcp", "mep")
MEMBER_COUNT = 8
WARMUP_ITERATIONS = 2
ITERATIONS_PER_ROUND = 3


def measure_step_rates(env: str, round_count: int) -> dict[str, float]:
    """Return each method's sampled env steps per CPU second."""
    trainers = {
        method: create_trainer(env=env, method=method, population_size=MEMBER_COUNT, num_processes=1)
        for method in METHODS
    }
    for trainer in trainers.values():
        for _ in range(WARMUP_ITERATIONS):
            trainer.run_iteration()
    cpu_seconds = dict.fromkeys(METHODS, 0.0)
    for _ in range(round_count):
        for method, trainer in trainers.items():
            start_time = time.process_time()
            for _ in range(ITERATIONS_PER_ROUND):
                trainer.run_iteration()
            cpu_seconds[method] += time.process_time() - start_time
    rates = {}
    for method, trainer in trainers.items():
        steps_per_iteration = trainer.env_step_count / trainer.iteration
        rates[method] = steps_per_iteration * round_count * ITERATIONS_PER_ROUND / cpu_seconds[method]
        trainer.close()
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("envs", metavar="ENV", nargs="*", default=["cmg-h", "pmr-circle", "overcooked"])
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()
    rows = []
    for env in arguments.envs:
        lipo_rate, *other_rates = measure_step_rates(env, arguments.rounds).values()
        rows.append([f"`{env}`", f"{lipo_rate:,.0f}", *(f"{rate / lipo_rate:.2f}" for rate in other_rates)])
    print_table(["environment", "`lipo`, steps/s", *(f"`{method}`" for method in METHODS[1:])], rows)


if __name__ == "__main__":
    main()
