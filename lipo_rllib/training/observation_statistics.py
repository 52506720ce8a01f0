"""Running statistics of the observed values, from which the observation normaliser follows training."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lipo_envs.core.jit import compile_kernel
from lipo_envs.core.space_layout import Layout

#: No observed value is normalised to a larger magnitude, however rare it is.
MAX_NORMALIZED_VALUE = 4


class ObservationMoments(NamedTuple):
    """Sums are kept for each row, so that their total does not depend on how rows are sharded."""

    sums: np.ndarray  # [row, (count, sum, sum of squares), vector value]
    bounds: np.ndarray  # [(minimum, maximum), vector value]


class ObservationStatistics:
    """The count, sum, sum of squares, minimum and maximum of each observed value but pixels, as `totals`."""

    def __init__(self, layout: Layout, vector_columns: slice | list[int]) -> None:
        self._observation_size = layout.observation_size
        self._columns = np.arange(layout.observation_size)[vector_columns]
        #: [seat, (start, stop)]: each seat's range of the vector columns.
        self._seat_ranges = np.searchsorted(
            self._columns,
            [[leaves[0].columns.start, leaves[-1].columns.stop] for leaves in layout.seat_leaves],
        )
        self.totals = np.zeros((5, len(self._columns)))
        self.totals[3:] = [[np.inf], [-np.inf]]

    def compute_moments(
        self, observations: np.ndarray, acting: np.ndarray, seats: np.ndarray
    ) -> ObservationMoments:
        """Return the moments of `[time, row, value]` observations, where `acting`. `seats` is `[row]`."""
        moments = ObservationMoments(np.zeros((len(seats), 3, len(self._columns))), self.totals[3:].copy())
        if len(self._columns) < observations.shape[2]:
            observations = observations.take(self._columns, axis=2)
        _accumulate_moments(observations, acting, self._seat_ranges[seats], *moments)
        return moments

    def add_moments(self, shards: Sequence[ObservationMoments]) -> None:
        """Add the moments of all rows, in the order of the rows."""
        self.totals[:3] += np.concatenate([shard.sums for shard in shards]).sum(axis=0)
        self.totals[3] = np.min([self.totals[3], *(shard.bounds[0] for shard in shards)], axis=0)
        self.totals[4] = np.max([self.totals[4], *(shard.bounds[1] for shard in shards)], axis=0)

    def compute_normalizer(self) -> np.ndarray:
        """Return the `[2, observation value]` means and scales, which no unit or offset of a value affects.

        A scale is the standard deviation, or more if a rare value would exceed MAX_NORMALIZED_VALUE. That
        of a value that has never varied is its magnitude, and at least 1.
        """
        counts, sums, square_sums, minima, maxima = self.totals
        means = sums / counts.clip(min=1)
        stds = np.sqrt((square_sums / counts.clip(min=1) - means**2).clip(min=0))
        max_deviations = np.maximum(maxima - means, means - minima)
        scales = np.maximum(stds, max_deviations / MAX_NORMALIZED_VALUE)
        normalizer = np.repeat(np.array([[0], [1]], np.float32), self._observation_size, axis=1)
        normalizer[0, self._columns] = means
        normalizer[1, self._columns] = np.where(maxima > minima, scales, np.maximum(abs(means), 1))
        normalizer[1] = normalizer[1].clip(min=np.finfo(np.float32).tiny)
        return normalizer


@compile_kernel
def _accumulate_moments(
    observations: np.ndarray,
    acting: np.ndarray,
    column_ranges: np.ndarray,
    sums: np.ndarray,
    bounds: np.ndarray,
) -> None:
    for row in range(observations.shape[1]):
        start, stop = column_ranges[row]
        row_sums = sums[row, 1, start:stop]
        square_sums = sums[row, 2, start:stop]
        minima = bounds[0, start:stop]
        maxima = bounds[1, start:stop]
        sums[row, 0, start:stop] = acting[:, row].sum()
        for time in range(len(observations)):
            if acting[time, row]:
                values = observations[time, row, start:stop]
                for column in range(len(values)):
                    value = np.float64(values[column])
                    row_sums[column] += value
                    square_sums[column] += value * value
                    minima[column] = min(minima[column], value)
                    maxima[column] = max(maxima[column], value)
