"""The speed of sampling a PettingZoo environment, policy included, relative to stepping it directly.

python benchmarks/adapter.py
"""

import time
from contextlib import closing
from typing import Any

import numpy as np
from common import ROOT, print_table

from lipo_envs.adapters.from_aec import AECAdapter
from lipo_rllib import Trainer
from lipo_rllib.config.yaml_io import read_settings

EXAMPLES = ROOT / "examples"
ROUND_COUNT = 3


def time_direct_steps(env: Any, step_count: int) -> float:
    """Return the seconds for `step_count` steps of `env`, with each agent's first legal action."""
    start_time = time.perf_counter()
    env.reset(seed=0)
    while step_count:
        if not env.agents:
            env.reset(seed=step_count)
        if not hasattr(env, "agent_selection"):
            env.step(dict.fromkeys(env.agents, 0))
            step_count -= 1
            continue
        observation, _, terminated, truncated, _ = env.last()
        if terminated or truncated:
            env.step(None)
        else:
            env.step(int(observation["action_mask"].argmax()))
            step_count -= 1
    return time.perf_counter() - start_time


def measure_step_rates(trainer: Trainer) -> np.ndarray:
    """Return the median steps per second when stepped directly, and when sampled by `trainer`."""
    step_count = trainer.run_iteration()["num_env_steps_sampled_lifetime"]  # also compiles the kernels
    durations = []
    with closing(trainer.source.make(1)) as batch:
        [env] = batch.envs
        if isinstance(env, AECAdapter):
            env = env.env
        for _ in range(ROUND_COUNT):
            sampling_seconds = trainer.run_iteration()["timers"]["env_runner_sampling_timer"]
            durations.append((time_direct_steps(env, step_count), sampling_seconds))
    return step_count / np.median(durations, axis=0)


def main() -> None:
    rows = []
    for path in sorted(EXAMPLES.glob("*.yaml")):
        with Trainer(read_settings(path) | {"num_env_runners": 0, "device": "cpu"}, cpu_count=1) as trainer:
            direct_rate, sampled_rate = measure_step_rates(trainer)
        ratio = sampled_rate / direct_rate
        rows.append([f"`{path.stem}`", f"{direct_rate:,.0f}", f"{sampled_rate:,.0f}", f"{ratio:.0%}"])
    print_table(["example", "bare steps/s", "sampled steps/s", "share"], rows)


if __name__ == "__main__":
    main()
