"""Measure the diversity and sabotage of the paper's algorithm, and after each addition to it.

python benchmarks/partners.py overcooked|balance-beam --keep DIR [--rows NAME ...] [--seeds 0 1 2]

Prints a line of CSV for each row and seed. A population that DIR already holds is not trained again.
"""

import argparse
import csv
import sys
from pathlib import Path

import numpy as np

from lipo_envs.cook import ObligingCook
from lipo_envs.source import EnvSource
from lipo_rllib import Population, Trainer, evaluate
from lipo_rllib.config.settings import resolve_settings

PAPER_SETTINGS = {"overcooked": {"lambda_xp": 0.3, "gamma": 0.98}, "balance-beam": {"lambda_xp": 0.3}}
#: Without restarts, members have converged by then.
SHORT_SETTINGS = {
    "overcooked": {
        "iterations": 1500,
        "lr": {1200: 3e-3, 1500: 2e-4},
        "entropy_coeff": {1200: 0.02, 1400: 0.005},
        "crowding": {1100: 3, 1300: 0.2},
    },
    "balance-beam": {},
}
DISTILLATION_SETTINGS = {
    "overcooked": {
        "iterations": 900,
        "hidden_sizes": [64, 64],
        "cross_play_games": 80,
        "lambda_": 0.8,
        "lr": {700: 3e-3, 900: 2e-4},
        "entropy_coeff": {250: 0.02, 500: 0.005},
    },
    "balance-beam": {},
}


def create_variants(env: str, output_directory: Path, seed: int) -> dict[str, dict]:
    """Return the settings of each row."""
    short = SHORT_SETTINGS[env] | {"restart_at": []}
    plain = short | {"crowding": 0, "mixed_play": 0}
    distilled = DISTILLATION_SETTINGS[env] | {
        "method": "generalist",
        "partner_sampling": "own",
        "memory_size": 0,
        "partners": [str(output_directory / f"{env}-linear-{seed}")],
        "population_size": resolve_settings({"env": env}).population_size,
    }
    return {
        "multi-sp": short | {"method": "multi-sp"},
        "paper": short | {"method": "lipo-paper"},
        "linear": plain | PAPER_SETTINGS[env],
        "distilled": distilled,
        "auto": plain,
        "mixed": short | {"crowding": 0},
        "crowding": short,
        "lipo": {},
    }


def train_population(env: str, settings: dict, directory: Path) -> None:
    with Trainer(settings | {"env": env}) as trainer:
        while not trainer.is_finished:
            trainer.run_iteration()
        trainer.get_population().save(directory)


def compute_metrics(env: str, population: Population) -> dict:
    result = evaluate(population, episodes=200 if env == "overcooked" else 5000, seed=1)
    returns = np.array(result["returns"])
    is_cross_play = ~np.eye(len(population), dtype=bool)
    metrics = {
        "least_self_play": returns.diagonal().min(),
        "cross_play": returns[is_cross_play].mean(),
        "saboteurs": len(result["saboteurs"]),
    }
    if env == "balance-beam":
        falls = evaluate(population, env=EnvSource(env, {"name_falls": True}), episodes=5000, seed=1)
        return metrics | {"falls": np.array(falls["success"])[is_cross_play].mean()}
    return metrics | {
        **{name: result[name] for name in ("diversity", "specialisation", "solutions")},
        "least_success": np.diagonal(result["success"]).min(),
        "with_cook": np.mean(evaluate(population, ObligingCook, episodes=50, seed=1)["success"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", choices=PAPER_SETTINGS)
    parser.add_argument("--keep", dest="output_directory", metavar="DIR", type=Path, required=True)
    parser.add_argument("--rows", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    arguments = parser.parse_args()
    env = arguments.env
    writer = None
    for seed in arguments.seeds:
        variants = create_variants(env, arguments.output_directory, seed)
        for name in arguments.rows or variants:
            directory = arguments.output_directory / f"{env}-{name}-{seed}"
            if not directory.exists():
                train_population(env, variants[name] | {"seed": seed}, directory)
            metrics = compute_metrics(env, Population.load(directory))
            row = {"row": name, "seed": seed} | {key: round(value or 0, 4) for key, value in metrics.items()}
            if writer is None:
                writer = csv.DictWriter(sys.stdout, row, lineterminator="\n")
                writer.writeheader()
            writer.writerow(row)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
