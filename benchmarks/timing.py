"""Builds trainers, and times their iterations."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psutil
from common import CORE_COUNT, wait_until_cpu_idle

import lipo_rllib
from lipo_rllib import Trainer
from lipo_rllib.config.settings import get_fixed_length_settings


@dataclass
class Timing:
    """Means over the timed iterations. Probes are sampled, but not trained on."""

    iteration_seconds: float
    cpu_seconds: float  # of this process and its children
    sampling_seconds: float
    update_seconds: float
    sampled_steps: float
    trained_steps: float

    @property
    def trained_steps_per_second(self) -> float:
        return self.trained_steps / self.iteration_seconds


def select_fixed_length(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with a number of `iterations`, so that a built-in game has its tuned batch sizes."""
    return {"iterations": get_fixed_length_settings(settings["env"])["iterations"]} | settings


def create_trainer(**settings: Any) -> Trainer:
    """Return a trainer that by default uses every core from its first iteration.

    `num_processes=auto` reaches the same state, but only after some seconds of training.
    """
    return Trainer({"num_processes": CORE_COUNT} | select_fixed_length(settings))


@contextmanager
def build_algorithm(**settings: Any) -> Iterator["lipo_rllib.LIPO"]:
    """Yield the RLlib algorithm, and stop it after the block."""
    config = lipo_rllib.LIPOConfig().training(**select_fixed_length(settings))
    algorithm = config.debugging(log_level="ERROR").build_algo()
    try:
        yield algorithm
    finally:
        algorithm.stop()


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its running children."""
    child_times = [child.cpu_times() for child in psutil.Process().children(recursive=True)]
    return time.process_time() + sum(times.user + times.system for times in child_times)


def time_iterations(
    trainer: Trainer, min_seconds: float = 0, min_iterations: int = 2, warmup_iterations: int = 2
) -> Timing:
    """After `warmup_iterations`, train for at least `min_seconds` and `min_iterations`."""
    wait_until_cpu_idle()
    for _ in range(warmup_iterations):
        trainer.run_iteration()
    timers = []
    start_cpu_seconds = get_cpu_seconds()
    start_time = time.perf_counter()
    while len(timers) < min_iterations or time.perf_counter() - start_time < min_seconds:
        metrics = trainer.run_iteration()
        timers.append(metrics["timers"])
    elapsed_seconds = time.perf_counter() - start_time
    iteration_count = len(timers)
    return Timing(
        iteration_seconds=elapsed_seconds / iteration_count,
        cpu_seconds=(get_cpu_seconds() - start_cpu_seconds) / iteration_count,
        sampling_seconds=sum(timer["env_runner_sampling_timer"] for timer in timers) / iteration_count,
        update_seconds=sum(timer["learner_update_timer"] for timer in timers) / iteration_count,
        sampled_steps=metrics["num_env_steps_sampled_lifetime"] / trainer.iteration,
        trained_steps=metrics["num_env_steps_trained_lifetime"] / trainer.iteration,
    )
