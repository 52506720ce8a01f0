"""Decides from the members' returns whether learning has levelled off."""

import numpy as np

#: Learning goes on while a member's return rises by more than this share of the best gain over random play,
#: in the latest of WINDOWS_PER_AGE equal parts of its training.
MAX_LEVEL_GROWTH = 0.02
WINDOWS_PER_AGE = 6
#: Running means of nearby iterations share episodes, so about this many count as one observation.
CORRELATED_ITERATIONS = 4
#: The standard deviations of its running mean by which a member must beat random play to have learnt.
MIN_GAIN_DEVIATIONS = 3
LEARNT_SHARE = 0.9  # of its latest gain, at which a member has reached its level


def compute_recent_returns(history: np.ndarray, window: int) -> np.ndarray:
    """Return each member's mean over the last `window` rows of `[iteration, member]`, or NaN if unknown."""
    return np.ma.masked_invalid(history[-window:]).mean(axis=0).filled(np.nan)


def has_learnt(history: np.ndarray, window: int, random_return: float) -> bool:
    """Return whether any member of the `[iteration, member]` returns is clearly above `random_return`."""
    recent_returns = history[-window:]
    gains = recent_returns.mean(axis=0) - random_return
    return bool((gains > MIN_GAIN_DEVIATIONS * recent_returns.std(axis=0) + 1e-9 * abs(random_return)).any())


def find_improving_members(
    history: np.ndarray, ages: np.ndarray, min_window: int, random_return: float
) -> np.ndarray:
    """Return whether each member's mean return in its latest window exceeds that in all earlier ones.

    A member whose return is not yet known counts as improving.

    Args:
        history: `[iteration, member]` returns.
        ages: The iterations since each member was initialised.
        min_window: The fewest iterations in a window.
        random_return: That of random play.
    """
    means = np.zeros(len(ages))
    growths = np.full(len(ages), np.nan)
    for member, age in enumerate(ages.clip(max=len(history)).tolist()):
        window = max(min_window, age // WINDOWS_PER_AGE)
        if window_count := age // window:
            windows = history[-window_count * window :, member].reshape(window_count, window)
            means[member] = windows[-1].mean()
            standard_error = windows[-1].std() * np.sqrt(2 * min(1, CORRELATED_ITERATIONS / window))
            earlier_best = np.fmax.reduce(windows[:-1].mean(axis=1), initial=np.nan)
            growths[member] = means[member] - earlier_best - standard_error
    best_gain = np.fmax.reduce(means - random_return, initial=0)
    return ~(growths <= MAX_LEVEL_GROWTH * best_gain + 1e-9 * abs(random_return))


def estimate_learning_iterations(history: np.ndarray, window: int, random_return: float) -> int:
    """Return how many iterations a new member needs, from `[iteration, member]` returns since the start.

    That is twice what the median member took to reach its level, or a little more than the best one took.
    """
    levels = np.nan_to_num(compute_recent_returns(history, window), nan=-np.inf)
    has_reached = history >= random_return + LEARNT_SHARE * (levels - random_return)
    iterations = 1 + has_reached.argmax(axis=0)
    return int(max(2 * np.median(iterations), 1.25 * iterations[levels.argmax()]))
