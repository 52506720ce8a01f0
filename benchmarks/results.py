"""Runs `lipo train` to its end for each seed, and reports its time, its memory and its evaluation.

python benchmarks/results.py CONFIG [KEY=VALUE ...] [--seeds 0 1 2 3 4] [--stock] [--keep DIR]

With --stock, stock RLlib PPO then trains one team on the same environment for as long as ours trained.
"""

import argparse
import json
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from common import LIPO

from lipo_rllib.storage.run_directory import RunDirectory

MEMORY_POLL_SECONDS = 2
DIVERSITY_METRICS = ("solutions", "conventions", "diversity", "specialisation")


def run_training(arguments: list[str]) -> tuple[float, float]:
    """Return the command's seconds, and the peak proportional set size of its process tree in GB."""
    start_time = time.perf_counter()
    peak_bytes = 0
    process = psutil.Popen([*LIPO, "train", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            process_tree = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(node.memory_full_info().pss for node in process_tree))
            process.wait(MEMORY_POLL_SECONDS)
    if process.returncode:
        raise SystemExit(f"lipo train {' '.join(arguments)} failed")
    return time.perf_counter() - start_time, peak_bytes / 1e9


def format_evaluation(evaluation: dict[str, Any]) -> str:
    returns = np.array(evaluation["returns"])
    self_play_returns = returns.diagonal()
    cross_play_returns = returns[~np.eye(len(returns), dtype=bool)]
    parts = [
        f"self-play {self_play_returns.mean():.2f} (worst {self_play_returns.min():.2f})",
        f"random {evaluation['chance_return']:.2f}",
    ]
    if cross_play_returns.size:
        parts.append(f"cross-play {cross_play_returns.mean():.2f} (best {cross_play_returns.max():.2f})")
    if evaluation["success"]:
        parts.append(f"worst success {np.diagonal(evaluation['success']).min():.3f}")
    parts += [f"{name} {evaluation[name]:.3g}" for name in DIVERSITY_METRICS if evaluation[name] is not None]
    return ", ".join(parts)


def report_seed(arguments: argparse.Namespace, seed: int, run_path: Path) -> None:
    seconds, gigabytes = run_training([*arguments.train_arguments, f"seed={seed}", "--out", str(run_path)])
    command = [*LIPO, "evaluate", str(run_path), "--json", "--seed=1", "--episodes", arguments.episodes]
    evaluation = json.loads(subprocess.check_output(command))
    run_directory = RunDirectory(run_path)
    last_result = run_directory.read_results()[-1]
    training_seconds = last_result["time_total_s"]
    print(
        f"seed {seed}: {seconds:.0f} s ({training_seconds:.0f} s training), {gigabytes:.2f} GB, "
        f"{last_result['num_env_steps_sampled_lifetime']:,} steps, {format_evaluation(evaluation)}",
        flush=True,
    )
    if arguments.stock:
        import stock  # imports Ray

        baseline = stock.measure_self_play_return(run_directory.read_settings().env, training_seconds, seed)
        print(f"  stock PPO: self-play {baseline['return']:.2f}, {baseline['env_steps']:,} steps", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_arguments", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--episodes", default="200")
    parser.add_argument("--stock", action="store_true")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = arguments.keep or Path(temporary_directory)
        for seed in arguments.seeds:
            report_seed(arguments, seed, output_directory / f"seed-{seed}")


if __name__ == "__main__":
    main()
