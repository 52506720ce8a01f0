"""Means and interquartile means over seeds, with bootstrap confidence intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lipo_rllib.studies.tables import Table
from lipo_rllib.utils.formatting import format_number

RESAMPLE_COUNT = 10_000
CONFIDENCE = 0.95
STATISTIC_NAMES = {"mean": "mean", "iqm": "interquartile mean"}


class Estimate(NamedTuple):
    """A statistic and its percentile bootstrap interval, whose ends are None for a single seed."""

    value: float
    low: float | None
    high: float | None

    def format_interval(self, scale: float) -> str:
        """Return `value [low, high]`, with the decimals that suit numbers as large as `scale`."""
        value = format_number(self.value, scale)
        if self.low is None or self.high is None:
            return value
        return f"{value} [{format_number(self.low, scale)}, {format_number(self.high, scale)}]"


def estimate_statistics(values: Sequence[float]) -> dict[str, Estimate]:
    """Return the `mean` and the `iqm` of one value for each seed. The result is deterministic.

    The interquartile mean omits the lowest and the highest `len(values) // 4` values.
    """
    seed_count = len(values)
    sample = np.sort(np.asarray(values, float))
    resamples = np.sort(np.random.default_rng(0).choice(sample, (RESAMPLE_COUNT, seed_count)))
    estimates = {}
    for name, trim_count in (("mean", 0), ("iqm", seed_count // 4)):
        kept = slice(trim_count, seed_count - trim_count)
        quantiles = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
        low, high = np.quantile(resamples[:, kept].mean(axis=1), quantiles).tolist()
        value = float(sample[kept].mean())
        estimates[name] = Estimate(value, low, high) if seed_count > 1 else Estimate(value, None, None)
    return estimates


@dataclass(frozen=True)
class Comparison:
    """One metric in one environment. `values[method][column]` has a value for each seed that has one.

    Attributes:
        main_column: The column by which the methods are ranked, or None if this metric ranks none.
    """

    title: str
    metric: str
    values: dict[str, dict[str, list[float]]]
    main_column: str | None = None

    @cached_property
    def estimates(self) -> dict[tuple[str, str], dict[str, Estimate]]:
        """The statistics of each `(method, column)` that has values."""
        return {
            (method, column): estimate_statistics(values)
            for method, row in self.values.items()
            for column, values in row.items()
            if values
        }

    @cached_property
    def scale(self) -> float:
        """The largest magnitude of any value."""
        cells = [values for row in self.values.values() for values in row.values()]
        return max((abs(value) for values in cells for value in values), default=1)

    def build_table(self, statistic: str) -> Table:
        """Return the table of `statistic`, which is `mean` or `iqm`."""
        columns = list(next(iter(self.values.values())))
        seed_count = max(len(values) for row in self.values.values() for values in row.values())
        lines = [["method", *columns]]
        for method, row in self.values.items():
            cells = []
            for column, values in row.items():
                cell = (
                    self.estimates[method, column][statistic].format_interval(self.scale) if values else "-"
                )
                cells.append(f"{cell} n={len(values)}" if 0 < len(values) < seed_count else cell)
            lines.append([method, *cells])
        caption = f"{self.metric}, one seed."
        if seed_count > 1:
            interval = f"{CONFIDENCE:.0%} bootstrap interval"
            caption = f"{self.metric}, {STATISTIC_NAMES[statistic]} and {interval} over {seed_count} seeds."
        return Table(self.title, lines, caption)

    def list_records(self) -> list[dict[str, Any]]:
        """Return a CSV record for each method and column."""
        records = []
        for (method, column), estimates in self.estimates.items():
            record: dict[str, Any] = {"table": self.title, "metric": self.metric, "method": method}
            record |= {"column": column, "seeds": len(self.values[method][column])}
            for name, estimate in estimates.items():
                rounded = [None if value is None else float(f"{value:.6g}") for value in estimate]
                record |= dict(zip((name, f"{name}_low", f"{name}_high"), rounded, strict=True))
            records.append(record)
        return records
