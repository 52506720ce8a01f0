"""The speed of training with an MLP given as `encoder`, beside the built-in network of the same depth.

Usage: python benchmarks/encoders.py [ENV ...]
"""

import sys
import time
from contextlib import ExitStack
from statistics import median

from common import print_table
from gymnasium import Space
from gymnasium.spaces import flatdim
from torch import nn

from lipo_rllib import Trainer

WIDTH = 64
WARM_UP_ITERATIONS = 2
TIMED_ITERATIONS = 10


class PlainMlp(nn.Sequential):
    def __init__(self, observation_space: Space) -> None:
        super().__init__(nn.Flatten(), nn.Linear(flatdim(observation_space), WIDTH), nn.ReLU())


class NormalizedMlp(PlainMlp):
    """Its LayerNorm makes it run member by member."""

    def __init__(self, observation_space: Space) -> None:
        super().__init__(observation_space)
        self.append(nn.LayerNorm(WIDTH))


NETWORKS = {
    "built in": {"hidden_sizes": [WIDTH, WIDTH]},
    "plain MLP": {"hidden_sizes": [WIDTH], "encoder": PlainMlp},
    "with LayerNorm": {"hidden_sizes": [WIDTH], "encoder": NormalizedMlp},
}


def measure_relative_speeds(env: str) -> list[str]:
    """Return each network's speed as a share of the first's, from the CPU time of interleaved iterations."""
    common_settings = {"env": env, "device": "cpu", "num_processes": 1}
    with ExitStack() as stack:
        trainers = [stack.enter_context(Trainer(common_settings | x)) for x in NETWORKS.values()]
        cpu_seconds: list[list[float]] = [[] for _ in trainers]
        for _ in range(WARM_UP_ITERATIONS + TIMED_ITERATIONS):
            for trainer, seconds in zip(trainers, cpu_seconds, strict=True):
                start_time = time.process_time()
                trainer.run_iteration()
                seconds.append(time.process_time() - start_time)
    medians = [median(seconds[WARM_UP_ITERATIONS:]) for seconds in cpu_seconds]
    return [f"{medians[0] / seconds:.0%}" for seconds in medians]


if __name__ == "__main__":
    envs = sys.argv[1:] or ["pmr-circle", "overcooked"]
    print_table(["environment", *NETWORKS], ([env, *measure_relative_speeds(env)] for env in envs))
