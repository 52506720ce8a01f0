"""Steps per CPU second of each built-in environment on one core: as a batch, and as a PettingZoo environment.

A step is one joint action in one environment. The actions are random, and sampled beforehand. Observations
and the resets of finished episodes are timed. Compilation is not.
"""

import argparse
from collections.abc import Callable
from time import process_time
from typing import Any

import numpy as np
from common import print_table

import lipo_envs

STEP_COUNT = 400  # a whole episode of the longest environment
CONFIGURATIONS: list[tuple[str, dict[str, Any]]] = [
    *((name, {}) for name in lipo_envs.NAMES),
    ("overcooked-ai", {"observation_encoding": "features"}),
]


def measure_step_rate(run_steps: Callable[[], None], step_count: int, duration_s: float) -> float:
    """Return the median steps per CPU second of `run_steps`, which takes `step_count` steps per call."""
    run_steps()
    durations: list[float] = []
    while not durations or sum(durations) < duration_s:
        start_time = process_time()
        run_steps()
        durations.append(process_time() - start_time)
    return step_count / float(np.median(durations))


def measure_batch_rate(name: str, options: dict[str, Any], env_count: int, duration_s: float) -> float:
    batch = lipo_envs.make_batched(name, env_count, **options)
    generator = np.random.default_rng(0)
    actions = generator.integers(batch.layout.mask_size, size=(STEP_COUNT, env_count, 2, 1))
    seeds = generator.integers(2**31, size=env_count)
    batch.reset(np.arange(env_count), seeds)

    def run_steps() -> None:
        for joint_actions in actions:
            batch.step(joint_actions)
            done_indices = np.flatnonzero(batch.terminated | batch.truncated)
            if len(done_indices):
                batch.reset(done_indices, seeds[done_indices])

    return measure_step_rate(run_steps, STEP_COUNT * env_count, duration_s)


def measure_pettingzoo_rate(name: str, options: dict[str, Any], duration_s: float) -> float:
    env = lipo_envs.make(name, **options)
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(env.batch.layout.mask_size, size=(STEP_COUNT, 2))
    joint_actions = [dict(zip(env.agents, pair, strict=True)) for pair in actions.tolist()]

    def run_steps() -> None:
        for joint_action in joint_actions:
            env.step(joint_action)
            if not env.agents:
                env.reset()

    return measure_step_rate(run_steps, STEP_COUNT, duration_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=1024, help="environments in a batch")
    parser.add_argument("--seconds", type=float, default=1.0, help="CPU time spent on each measurement")
    arguments = parser.parse_args()
    if arguments.games < 1:
        parser.error("--games must be at least 1")
    rows = []
    for name, options in CONFIGURATIONS:
        batch_rate = measure_batch_rate(name, options, arguments.games, arguments.seconds)
        pettingzoo_rate = measure_pettingzoo_rate(name, options, arguments.seconds)
        label = ", ".join(f"`{word}`" for word in (name, *options.values()))
        rows.append(
            [label, f"{batch_rate:,.0f}", f"{pettingzoo_rate:,.0f}", f"{batch_rate / pettingzoo_rate:.0f}"]
        )
    print_table(["environment", "batch, steps/s", "PettingZoo, steps/s", "ratio"], rows)


if __name__ == "__main__":
    main()
