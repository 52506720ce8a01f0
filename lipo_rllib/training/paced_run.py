"""What the parts of pacing use of a `Trainer`."""

import time
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from torch import Tensor

from lipo_rllib.config.settings import Settings
from lipo_rllib.training.method import Method
from lipo_rllib.training.progress import Progress
from lipo_rllib.training.return_statistics import ReturnStatistics

CLOCK_DECAY = 0.9


class RunClock:
    """The wall time of a run, including that between its iterations."""

    def __init__(self) -> None:
        self.start_time = time.monotonic()
        #: A running mean, or 0 before the second iteration has ended.
        self.iteration_seconds = 0.0
        self._last_time: float | None = None

    def record_iteration(self) -> None:
        now = time.monotonic()
        if self._last_time is not None:
            seconds = now - self._last_time
            self.iteration_seconds = seconds + CLOCK_DECAY * ((self.iteration_seconds or seconds) - seconds)
        self._last_time = now

    def get_elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time


class PacedRun(Protocol):
    """What pacing uses of a `Trainer`."""

    settings: Settings
    method: Method
    statistics: ReturnStatistics
    progress: Progress
    clock: RunClock
    iteration: int
    actors: Tensor
    frozen_members: list[int]

    def restart_members(self, members: Sequence[int] | np.ndarray) -> None: ...

    def copy_members(self, sources: np.ndarray, targets: np.ndarray) -> None: ...
