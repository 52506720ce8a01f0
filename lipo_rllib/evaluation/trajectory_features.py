"""Summarises episodes of any length as arrays of one shape, which `behaviour_metrics` compares."""

import numpy as np
from scipy import sparse

#: A longer vector of step features is hashed down to this length (a count sketch).
MAX_FEATURE_COUNT = 256
#: An episode is split into this many phases, once by time and once by reward.
PHASE_COUNT = 6
#: Steps are summed into at most this many slots, which span twice the policy's mean episode length.
MAX_SLOT_COUNT = 64
#: A summary's channels: the features after each step by time, and after and before each step by reward.
TIME_CHANNELS = slice(0, 1)
REWARD_CHANNELS = slice(1, 3)
CHANNEL_COUNT = 3
#: Added to every step's reward weight, so that an episode without rewards is split by time.
MIN_REWARD_WEIGHT = 1e-20
#: A direction with less variance than this, relative to the features' mean squares, is rounding error.
MIN_RELATIVE_VARIANCE = 1e-10


class FeatureMoments:
    """The mean of `[feature]` vectors and of their outer products."""

    def __init__(self, feature_count: int) -> None:
        self.count = 0
        self.sums = np.zeros(feature_count)
        self.product_sums = np.zeros((feature_count, feature_count))

    def add_rows(self, rows: np.ndarray) -> None:
        rows = rows.astype(np.float64)
        self.count += len(rows)
        self.sums += rows.sum(axis=0)
        self.product_sums += rows.T @ rows


def compute_whitening(groups: list[FeatureMoments]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the `[feature, component]` whitening matrix of an equal mixture of `groups`.

    Directions without variance are left out, so there may be no component.
    """
    mean = np.mean([group.sums / group.count for group in groups], axis=0)
    products = np.mean([group.product_sums / group.count for group in groups], axis=0)
    scales = np.sqrt(products.diagonal())
    scales[scales == 0] = 1
    variances, directions = np.linalg.eigh((products - np.outer(mean, mean)) / np.outer(scales, scales))
    is_kept = variances > MIN_RELATIVE_VARIANCE
    return mean, directions[:, is_kept] / np.sqrt(variances[is_kept]) / scales[:, None]


def compute_phase_means(sums: np.ndarray, weights: np.ndarray, phase_count: int) -> np.ndarray:
    """Split each episode into phases of equal total weight, and return each phase's weighted mean features.

    Args:
        sums: `[episode, slot, feature]` sums of weight times features. A slot may span several phases.
        weights: `[episode, slot]` sums of the weights.

    Returns:
        `[episode, phase, feature]`.
    """
    shares = (weights / weights.sum(axis=1, keepdims=True))[:, None]
    ends = shares.cumsum(axis=2)
    edges = np.linspace(0, 1, phase_count + 1)[:, None]
    overlaps = (np.minimum(ends, edges[1:]) - np.maximum(ends - shares, edges[:-1])).clip(min=0)
    coefficients = phase_count * overlaps / np.where(weights > 0, weights, 1)[:, None]
    return coefficients.astype(sums.dtype) @ sums


class TrajectoryRecorder:
    """Accumulates the episodes in progress in `env_count` environments, in memory of a fixed size.

    Args:
        value_count: The length of a step's feature vector.
        max_episode_length: The longest episode seen so far. It only sizes the arrays.
        reward_baseline: A step's weight is its reward above this.
    """

    def __init__(
        self, env_count: int, value_count: int, max_episode_length: int, reward_baseline: float
    ) -> None:
        self.feature_count = min(value_count, MAX_FEATURE_COUNT)
        self.phase_count = min(PHASE_COUNT, max_episode_length)
        self._slot_count = min(MAX_SLOT_COUNT, max_episode_length)
        self._reward_baseline = reward_baseline
        self._sums = np.zeros((env_count, self._slot_count, CHANNEL_COUNT, self.feature_count), np.float32)
        self._weights = np.zeros((env_count, self._slot_count, CHANNEL_COUNT))
        self._sketch = None
        if value_count > MAX_FEATURE_COUNT:
            rng = np.random.default_rng(0)
            signs = rng.choice(np.array([-1, 1], np.float32), value_count)
            buckets = rng.permutation(value_count) % MAX_FEATURE_COUNT
            self._sketch = sparse.csr_array((signs, (np.arange(value_count), buckets)))

    def compute_features(self, values: np.ndarray) -> np.ndarray:
        """Convert `[env, ...]` values of one step to `[env, feature]`."""
        rows = values.reshape(len(values), -1).astype(np.float32)
        return rows if self._sketch is None else rows @ self._sketch

    def add_step(
        self,
        env_indices: np.ndarray,
        step_indices: np.ndarray,
        mean_lengths: np.ndarray,
        transition: tuple[np.ndarray, np.ndarray, np.ndarray],
    ) -> None:
        """Record one step of each of `env_indices`.

        Args:
            step_indices: Each step's index in its episode.
            mean_lengths: The mean episode length of each environment's policy.
            transition: The features before the step, the rewards, and the features after it.
        """
        before, rewards, after = transition
        slots_per_step = np.minimum(1, MAX_SLOT_COUNT / 2 / mean_lengths)
        slots = np.minimum((step_indices * slots_per_step).astype(int), self._slot_count - 1)
        weights = np.ones((len(env_indices), CHANNEL_COUNT), np.float32)
        weights[:, REWARD_CHANNELS] = (rewards - self._reward_baseline).clip(min=MIN_REWARD_WEIGHT)[:, None]
        self._weights[env_indices, slots] += weights
        self._sums[env_indices, slots] += np.stack([after, after, before], axis=1) * weights[..., None]

    def pop_summaries(self, env_indices: np.ndarray) -> np.ndarray:
        """Return `[episode, channel, phase, feature]` for the episodes of `env_indices`, and clear them."""
        summaries = [
            compute_phase_means(
                self._sums[env_indices, :, channel], self._weights[env_indices, :, channel], self.phase_count
            )
            for channel in range(CHANNEL_COUNT)
        ]
        self._sums[env_indices] = 0
        self._weights[env_indices] = 0
        return np.stack(summaries, axis=1)
