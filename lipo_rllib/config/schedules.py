"""Settings that vary with the iteration."""

import numpy as np


def evaluate_schedule(schedule: float | dict[int, float], iteration: int) -> float:
    """Return a number unchanged, or interpolate `{iteration: value}` linearly, constant outside its keys."""
    if not isinstance(schedule, dict):
        return schedule
    iterations, values = zip(*sorted(schedule.items()), strict=True)
    return float(np.interp(iteration, iterations, values))
