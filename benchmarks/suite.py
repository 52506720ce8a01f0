"""Trains `lipo` with no preset and no tuning, and `multi-sp` for as many env steps, and compares them.

python benchmarks/suite.py [--environments NAME ...] [--seeds 1 2 3] [--jobs N] [--out CSV] [--keep DIR]

NAME is an environment, `development` (the default), `held-out` or `all`. The held-out environments are for
reporting only. Each job runs on one thread and appends a row to the CSV. Jobs that have a row are skipped.
"""

import argparse
import csv
import math
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from common import ROOT, print_table

Row = dict[str, Any]

BASELINE_METHOD = "multi-sp"
#: Evaluation episodes for each pair. A quarter as many starts measure separation.
EVALUATION_EPISODES = 200
HANABI_OPTIONS = {
    "env_type": "aec",
    "id": "classic/hanabi-v5",
    "players": 2,
    "colors": 2,
    "ranks": 2,
    "hand_size": 2,
    "max_information_tokens": 3,
    "max_life_tokens": 1,
}


@dataclass(frozen=True)
class SuiteEntry:
    env: str
    population_size: int
    env_config: dict[str, Any] = field(default_factory=dict)


DEVELOPMENT = {
    "goals": SuiteEntry("suite_envs:goals", 4),
    "orders": SuiteEntry("suite_envs:orders", 6),
    "overcooked": SuiteEntry("suite_envs:overcooked", 8),
    "overcooked-mapped": SuiteEntry("suite_envs:overcooked_mapped", 8),
    "pmr-circle": SuiteEntry("suite_envs:pmr_circle", 8),
    "cmg-h": SuiteEntry("suite_envs:cmg_h", 32),
    "foraging": SuiteEntry("suite_envs:foraging", 4),
    "speaker-listener": SuiteEntry("mpe2.simple_speaker_listener_v4:parallel_env", 4),
}
HELD_OUT = {
    "roles": SuiteEntry("suite_envs:roles", 6),
    "signals": SuiteEntry("suite_envs:signals", 6),
    "pmr-line": SuiteEntry("suite_envs:pmr_line", 4),
    "balance-beam": SuiteEntry("suite_envs:balance_beam", 2),
    "overcooked-ai": SuiteEntry("suite_envs:overcooked_ai", 4),
    "spread": SuiteEntry("mpe2.simple_spread_v4:parallel_env", 2),
    "hanabi": SuiteEntry("pettingzoo:make", 2, HANABI_OPTIONS),
}
SUITE = DEVELOPMENT | HELD_OUT
#: Only their diversity is of interest, beside that of the environment which they re-encode.
NAMES_WITHOUT_BASELINE = {"overcooked-mapped"}
SUBSETS = {"development": DEVELOPMENT, "held-out": HELD_OUT, "all": SUITE}

#: The table's headings, with the CSV column and format of each.
TABLE_COLUMNS = {
    "iterations": ("iterations", ",.0f"),
    "env steps": ("env_steps", ".2g"),
    "CPU s": ("cpu_seconds", ",.0f"),
    "worst gain / multi-sp's mean": ("gain_ratio", ".2f"),
    "separation": ("separation", ".2f"),
    "multi-sp's separation": ("baseline_separation", ".2f"),
    "behaviour difference": ("behaviour_difference", ".2f"),
    "multi-sp's difference": ("baseline_behaviour_difference", ".2f"),
    "worst success": ("worst_success", ".0%"),
    "diversity": ("diversity", ".2f"),
    "solutions": ("solutions", ".0f"),
    "saboteurs": ("saboteurs", ".0f"),
}


def train_and_evaluate(settings: dict[str, Any], keep_directory: Path | None) -> Row:
    """Train until the trainer has finished, and return its cost and the members' metrics."""
    from lipo_rllib import Trainer, evaluate

    start_time = time.process_time()
    with Trainer(settings, cpu_count=1) as trainer:
        while not trainer.is_finished:
            trainer.run_iteration()
        population = trainer.get_population()
    cpu_seconds = time.process_time() - start_time
    if keep_directory:
        population.save(keep_directory / trainer.settings.method)
    result = evaluate(population, env=trainer.source, episodes=EVALUATION_EPISODES, seed=settings["seed"])
    return {
        "iterations": trainer.iteration,
        "env_steps": trainer.env_step_count,
        "cpu_seconds": cpu_seconds,
        "random_return": result["chance_return"],
        "worst_return": min(result["self_play_returns"]),
        "mean_return": float(np.mean(result["self_play_returns"])),
        "worst_success": result["success"] and float(np.diagonal(result["success"]).min()),
        **{key: result[key] for key in ("separation", "behaviour_difference", "diversity", "solutions")},
        "conventions": result["conventions"],
        "duplicates": sum(original is not None for original in result["duplicates"]),
        "saboteurs": len(result["saboteurs"]),
    }


def compute_gain_ratio(row: Row, baseline_row: Row) -> float | None:
    """Return the worst member's gain over random play, over the mean baseline member's (if positive)."""
    random_return = (row["random_return"] + baseline_row["random_return"]) / 2
    baseline_gain = baseline_row["mean_return"] - random_return
    return (row["worst_return"] - random_return) / baseline_gain if baseline_gain > 0 else None


def run_job(name: str, seed: int, keep_directory: Path | None) -> Row:
    """Train both methods on the environment `name`, and return the CSV row."""
    import torch

    from lipo_rllib import Trainer

    torch.set_num_threads(1)
    entry = SUITE[name]
    settings = {**vars(entry), "seed": seed}
    job_directory = keep_directory and keep_directory / name / f"seed-{seed}"
    if job_directory and job_directory.exists():
        raise FileExistsError(f"{job_directory} exists. Remove it, or choose another --keep")
    row = train_and_evaluate(settings, job_directory)
    baseline_row: Row = dict.fromkeys(row)
    gain_ratio = None
    if name not in NAMES_WITHOUT_BASELINE:
        settings["method"] = BASELINE_METHOD
        with Trainer(settings, cpu_count=1) as probe:
            steps_per_iteration = probe.method.plan.env_count * probe.settings.rollout_fragment_length
        settings["iterations"] = math.ceil(row["env_steps"] / steps_per_iteration)
        baseline_row = train_and_evaluate(settings, job_directory)
        gain_ratio = compute_gain_ratio(row, baseline_row)
    return {
        "environment": name,
        "seed": seed,
        "members": entry.population_size,
        "gain_ratio": gain_ratio,
        **row,
        **{f"baseline_{key}": value for key, value in baseline_row.items()},
    }


def read_rows(path: Path) -> list[Row]:
    if not path.exists():
        return []
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def append_row(path: Path, row: Row) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", newline="") as file:
        writer = csv.DictWriter(file, list(row), lineterminator="\n")
        if file.tell() == 0:
            writer.writeheader()
        writer.writerow(
            {key: round(value, 4) if isinstance(value, float) else value for key, value in row.items()}
        )


def format_range(rows: Sequence[Row], column: str, format_spec: str) -> str:
    """Return the lowest and the highest value of `column`, or one value if they look the same."""
    values = sorted(float(row[column]) for row in rows if row[column] != "")
    return " to ".join(dict.fromkeys(format(value, format_spec) for value in values[:1] + values[-1:]))


def print_results(rows: Sequence[Row]) -> None:
    """Print a Markdown table with a row for each environment, and the range over its seeds in each cell."""
    table = []
    for name in SUITE:
        if env_rows := [row for row in rows if row["environment"] == name]:
            half = "held out" if name in HELD_OUT else "development"
            cells = [format_range(env_rows, *column) for column in TABLE_COLUMNS.values()]
            table.append([name, half, env_rows[0]["members"], len(env_rows), *cells])
    print_table(["environment", "half", "members", "seeds", *TABLE_COLUMNS], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--environments", nargs="+", choices=[*SUBSETS, *SUITE], default=["development"], metavar="NAME"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--out", type=Path, default=ROOT / "results" / "suite.csv")
    parser.add_argument("--keep", type=Path, help="a directory in which to save the populations")
    arguments = parser.parse_args()
    names = [name for choice in arguments.environments for name in SUBSETS.get(choice, [choice])]
    jobs = list(dict.fromkeys((name, seed) for seed in arguments.seeds for name in names))
    finished_jobs = {(row["environment"], int(row["seed"])) for row in read_rows(arguments.out)}

    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    failure_count = 0
    context = multiprocessing.get_context("spawn")
    # Ctrl-C ends a worker, which would otherwise continue with the next job.
    with ProcessPoolExecutor(
        arguments.jobs, context, signal.signal, (signal.SIGINT, signal.SIG_DFL)
    ) as executor:
        futures = {
            executor.submit(run_job, *job, arguments.keep): job for job in jobs if job not in finished_jobs
        }
        for future in as_completed(futures):
            name, seed = futures[future]
            if error := future.exception():
                failure_count += 1
            else:
                append_row(arguments.out, future.result())
            print(f"{name}, seed {seed}: {repr(error) if error else 'done'}", file=sys.stderr, flush=True)
    print_results([row for row in read_rows(arguments.out) if (row["environment"], int(row["seed"])) in jobs])
    if failure_count:
        raise SystemExit(f"{failure_count} of {len(futures)} jobs failed")


if __name__ == "__main__":
    main()
