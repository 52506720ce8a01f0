"""Whether many members find their solutions, and whether a few probes each find as many as all pairs do.

python benchmarks/members.py [pairs] [many]

growth.py measures what more members cost.
"""

import argparse
from typing import Any

import numpy as np
from timing import create_trainer, time_iterations

from lipo_rllib import evaluate

BLOCKS_64 = {"env_config": {"block_sizes": [4] * 64, "payoffs": [1] * 64}, "population_size": 64}
BLOCKS_256 = {"env_config": {"block_sizes": [1] * 256, "payoffs": [1] * 256}, "population_size": 256}
EXPERIMENTS: dict[str, dict[str, dict[str, Any]]] = {
    "pairs": {
        "64 blocks, the default": BLOCKS_64,
        # Each member also plays every other one 8 times in every iteration.
        "64 blocks, all pairs": BLOCKS_64 | {"probe_games": 8 * 63},
    },
    "many": {"256 members and blocks": BLOCKS_256},
}


def report_solutions(label: str, settings: dict[str, Any]) -> None:
    with create_trainer(env="cmg-s", **settings) as trainer:
        timing = time_iterations(trainer, min_iterations=trainer.settings.iterations, warmup_iterations=0)
        population = trainer.get_population()
    evaluation = evaluate(population, episodes=100, seed=1)
    print(
        f"{label}: {evaluation['solutions']} solutions, "
        f"minimum success {np.diagonal(evaluation['success']).min():.2f}, "
        f"{timing.sampled_steps:,.0f} steps an iteration, "
        f"{timing.cpu_seconds * population.iteration:.0f} CPU s",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", choices=list(EXPERIMENTS))
    for name in parser.parse_args().names or EXPERIMENTS:
        for label, settings in EXPERIMENTS[name].items():
            report_solutions(label, settings)


if __name__ == "__main__":
    main()
