"""Environments for the tests of runs, sweeps and studies. Workers import them by name."""

import os
import time
from pathlib import Path
from traceback import extract_stack

import ray
import torch
from games import Endless, matching
from harness import wait_until

#: The source of a module that tests edit. Random play reaches JACKPOT once in 10**9 episodes.
EDITABLE_SOURCE = '''
import numpy as np
from gymnasium.spaces import Discrete
from lipo_envs import BatchedEnv

PRIZE = 1
JACKPOT = 5


class Env(BatchedEnv):
    """Pays for equal actions."""

    def __init__(self, num_games, api_key=None):
        super().__init__(num_games, [Discrete(1)] * 2, [Discrete(2)] * 2)

    def reset(self, games, seeds):
        self.prizes = np.full(self.num_games, JACKPOT if seeds[0] == 7 else PRIZE)

    def step(self, actions):
        self.rewards[:] = self.prizes * (actions[:, 0, 0] == actions[:, 1, 0])
        self.terminated[:] = True
'''


def make_matching_env(prize):
    return matching(choices=2, scale=prize)


def is_training_in_actor():
    is_validation = any(frame.name == "build_method" for frame in extract_stack())
    return not is_validation and ray.is_initialized() and ray.get_runtime_context().get_actor_id()


def make_barrier_env(directory, node_count):
    """Create a file for this node in `directory`, and block until trials run on `node_count` nodes."""
    if is_training_in_actor():
        Path(directory, ray.get_runtime_context().get_node_id()).touch()
        wait_until(lambda: len(os.listdir(directory)) == node_count)
    return matching()


class FaultyEnv(Endless):
    """While a worker trains, logs its process id and thread count, and fails in the third iteration."""

    length = 1
    step_count = 0

    def __init__(self, fault, log_path):
        super().__init__()
        self.fault = "none"
        self.fault_marker = Path(log_path + ".failed")
        if is_training_in_actor():
            self.fault = fault
            with open(log_path, "a") as file:
                print(os.getpid(), torch.get_num_threads(), file=file)

    def pay(self, actions):
        self.step_count += 1
        if self.step_count > 7 and self.fault == "raises":
            raise RuntimeError("the step failed")
        if self.step_count > 7 and self.fault == "exits_once" and not self.fault_marker.exists():
            self.fault_marker.touch()
            os._exit(1)
        if self.step_count > 7 and self.fault == "hangs":
            self.fault_marker.touch()
            time.sleep(3600)
        return super().pay(actions)
