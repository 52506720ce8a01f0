"""Ends a penalty that achieves nothing, as where any two competent policies are compatible."""

import numpy as np

from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training.adaptive_penalty import MIN_PENALTY, WARMUP_ITERATIONS

#: The limit of a member's λ_XP, summed over its iterations after the warm-up.
MAX_PENALTY_SUM = 15
#: The checkpoint key of those sums.
PENALTY_SUMS_KEY = "penalty_sums"


def apply_penalty_budget(penalties: np.ndarray, ages: np.ndarray, state: Arrays) -> np.ndarray:
    """Add `penalties` to the sums in `state`, and return them, with MIN_PENALTY where a sum is too high."""
    sums = (state.get(PENALTY_SUMS_KEY, 0) + penalties) * (ages >= WARMUP_ITERATIONS)
    state[PENALTY_SUMS_KEY] = sums
    return np.where(sums < MAX_PENALTY_SUM, penalties, MIN_PENALTY)
