"""What a sweep costs beyond its training: the whole command, against its trials' training time.

It runs the 12 trials of tune_configs/cmg-toy.yaml, and then a sweep of only one of them. The difference
between the two is what each further trial costs, with Ray's start-up and the imports taken out.
"""

import argparse
import csv
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from common import LIPO, ROOT, print_table

SWEEP_FILE = ROOT / "tune_configs/cmg-toy.yaml"


def time_sweep(assignments: list[str]) -> tuple[int, float, float]:
    """Return the number of trials, the command's seconds, and the sum of the trials' training seconds."""
    with TemporaryDirectory() as output_directory:
        command = [*LIPO, "sweep", str(SWEEP_FILE), *assignments, "--out", output_directory]
        start_time = perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = perf_counter() - start_time
        trials = list(
            csv.DictReader(Path(output_directory, "trials.csv").read_text("utf-8-sig").splitlines())
        )
    return len(trials), seconds, sum(float(trial["time_total_s"]) for trial in trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=1, help="concurrent trials, at most one for each core")
    parser.add_argument("settings", metavar="KEY=VALUE", nargs="*")
    arguments = parser.parse_args()
    assignments = [*arguments.settings, f"max_concurrent_trials={arguments.workers}"]
    trial_count, total_seconds, training_seconds = time_sweep(assignments)
    _, single_seconds, single_training_seconds = time_sweep(
        [*assignments, "lambda_xp=1", "lambda_mi=0", "seeds=1"]
    )
    training_seconds /= arguments.workers
    fixed_seconds = single_seconds - single_training_seconds
    trial_overhead_seconds = (total_seconds - training_seconds - fixed_seconds) / (trial_count - 1)
    rows = {
        f"{trial_count} trials, {arguments.workers} at once": total_seconds,
        "of which, training": training_seconds,
        "start-up and shutdown, paid once": fixed_seconds,
        "each further trial, beyond its training": trial_overhead_seconds,
    }
    print_table(["", "s"], ([name, f"{seconds:.2f}"] for name, seconds in rows.items()))


if __name__ == "__main__":
    main()
