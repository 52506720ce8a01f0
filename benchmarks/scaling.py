"""How the time of an iteration depends on env runners and members. docs/clusters.md explains the model.

python benchmarks/scaling.py
"""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path
from statistics import linear_regression, median
from typing import Any

from common import print_table

from lipo_rllib import LIPOConfig
from lipo_rllib.rllib.ray_session import manage_ray_runtime

TARGET_SPEEDUP = 1.7
WARMUP_ITERATIONS = 2
SLOW_ENV_SETTINGS = {
    "env": "games:Matching",
    "env_config": {"steps": 8, "actions": 3, "shape": [4], "cost": 1e-3},
    "population_size": 4,
    "self_play_games": 4,
    "cross_play_games": 2,
    "probe_games": 2,
    "rollout_fragment_length": 16,
}
FAST_ENV_SETTINGS = {
    "env": "pmr-circle",
    "hidden_sizes": [64, 64],
    "self_play_games": 48,
    "cross_play_games": 24,
    "probe_games": 6,
    "rollout_fragment_length": 50,
    "num_epochs": 2,
    "restart_at": [],
}
#: (members, env runners)
FITTED_SIZES = ((4, 0), (16, 0), (4, 1), (16, 1))
PREDICTED_SIZES = ((8, 0), (8, 2), (16, 2))


@dataclass
class Timing:
    """Medians over the timed iterations."""

    sampling_seconds: float
    iteration_seconds: float


def measure_iterations(settings: dict[str, Any], runner_count: int, iteration_count: int) -> Timing:
    """Time a run in which each process has one core."""
    config = LIPOConfig().training(**settings, num_env_runners=runner_count, num_processes=1, device="cpu")
    algorithm = config.build_algo()
    try:
        results = [algorithm.train() for _ in range(WARMUP_ITERATIONS + iteration_count)][WARMUP_ITERATIONS:]
    finally:
        algorithm.stop()
    return Timing(
        median(result["timers"]["env_runner_sampling_timer"] for result in results),
        median(result["time_this_iter_s"] for result in results),
    )


def measure_slow_env_speedup(iteration_count: int) -> float:
    """Print and return how much faster 2 runners sample than 1."""
    one_runner, two_runners = (
        measure_iterations(SLOW_ENV_SETTINGS, runner_count, iteration_count).sampling_seconds
        for runner_count in (1, 2)
    )
    speedup = one_runner / two_runners
    print(
        f"At 1 ms a step, sampling takes {one_runner:.3f} s on 1 runner and {two_runners:.3f} s on 2: "
        f"{speedup:.2f}x"
    )
    return speedup


def print_model_fit(iteration_count: int) -> None:
    """Fit T = c + N (s + u) / W + l + N b at FITTED_SIZES, where b is the time to transfer one member."""
    milliseconds = {}
    for member_count, runner_count in (*FITTED_SIZES, *PREDICTED_SIZES):
        settings = FAST_ENV_SETTINGS | {"population_size": member_count}
        timing = measure_iterations(settings, runner_count, iteration_count)
        milliseconds[member_count, runner_count] = 1000 * timing.iteration_seconds
    member_counts = sorted({member_count for member_count, _ in FITTED_SIZES})
    local_fit = linear_regression(member_counts, [milliseconds[count, 0] for count in member_counts])
    transfer_fit = linear_regression(
        member_counts, [milliseconds[count, 1] - milliseconds[count, 0] for count in member_counts]
    )
    print(
        f"\npmr-circle: s + u = {local_fit.slope:.1f} ms and b = {transfer_fit.slope:.2f} ms a member, "
        f"c = {local_fit.intercept:.1f} ms, l = {transfer_fit.intercept:.1f} ms\n"
    )
    rows = []
    for (member_count, runner_count), measured in milliseconds.items():
        predicted = local_fit.intercept + member_count * local_fit.slope / max(1, runner_count)
        if runner_count:
            predicted += transfer_fit.intercept + member_count * transfer_fit.slope
        role = "fitted" if (member_count, runner_count) in FITTED_SIZES else "predicted"
        rows.append([member_count, runner_count, f"{measured:.0f}", f"{predicted:.0f}", role])
    print_table(["members", "runners", "measured, ms", "model, ms", ""], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--iterations", type=int, default=9, help="timed for each size, after 2 that are not")
    iteration_count = parser.parse_args().iterations
    paths = [str(Path(__file__).resolve().parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)  # so that runners can import `games`
    with manage_ray_runtime(2):
        speedup = measure_slow_env_speedup(iteration_count)
        print_model_fit(iteration_count)
    if speedup < TARGET_SPEEDUP:
        raise SystemExit(
            f"2 runners were {speedup:.2f} times as fast as 1, and the target is {TARGET_SPEEDUP}"
        )


if __name__ == "__main__":
    main()
