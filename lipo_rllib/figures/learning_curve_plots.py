"""Learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from lipo_rllib.figures.style import COLOURS, COLUMN_WIDTH, apply_style, create_figure

STEPS_KEY = "num_env_steps_sampled_lifetime"
MAX_POINTS = 400
MAX_POINTS_WITH_MARKERS = 9
COUNT_PANEL = "Distinct behaviours"
#: For each panel's title, the legend label of each metric.
Panels = dict[str, dict[str, str]]
PARTNER_PANELS: Panels = {
    "Return with partners": {"partner_return": "mean", "worst_partner_return": "worst"},
    "Success with partners": {"partner_success": "mean", "worst_partner_success": "worst"},
}
POPULATION_PANELS: Panels = {
    "Mean return": {"self_play_return": "self-play", "rival_cross_play_return": "with its rival"},
    COUNT_PANEL: {"solutions": "solutions", "conventions": "conventions"},
    "Share": {"self_play_success": "self-play success", "discriminator_accuracy": "z is recognised"},
}


@apply_style()
def learning_curves(results: Sequence[Mapping[str, Any]], *, side_by_side: bool = False) -> Figure:
    """Return a panel for each group of metrics. A run with frozen partners gets only the partner panels.

    Args:
        results: The lines of result.json, or the results of `train()`. There must be at least one.
        side_by_side: Whether the panels form a row, each one column wide. By default they are stacked.
    """
    indices = np.unique(np.linspace(0, len(results) - 1, MAX_POINTS).round().astype(int))
    rows = [results[index] for index in indices]
    panels = _extract_curves(rows, PARTNER_PANELS) or _extract_curves(rows, POPULATION_PANELS)
    steps = [row[STEPS_KEY] for row in rows]
    marker = "o" if len(rows) <= MAX_POINTS_WITH_MARKERS else ""
    panel_count = max(1, len(panels))
    row_count, column_count = (1, panel_count) if side_by_side else (panel_count, 1)
    figure = create_figure(COLUMN_WIDTH * column_count, max(2.4, 0.4 + 1.45 * row_count))
    all_axes = figure.subplots(row_count, column_count, sharex=True, squeeze=False).ravel()
    for axes, (title, curves) in zip(all_axes, panels.items(), strict=False):
        for index, (label, values) in enumerate(curves.items()):
            axes.plot(steps, values, marker=marker, ms=3, c=COLOURS[index], lw=1.4 - 0.5 * index, label=label)
        axes.set_title(title, loc="left", pad=15, weight="bold")
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderpad=0, borderaxespad=0.2)
        axes.grid(axis="y")
        if title == COUNT_PANEL:
            axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    for axes in all_axes[-column_count:]:
        axes.set_xlabel("environment steps")
    all_axes[-1].set_xlim(left=0)
    all_axes[-1].xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(5))
    return figure


def _extract_curves(rows: Sequence[Mapping[str, Any]], panels: Panels) -> dict[str, dict[str, np.ndarray]]:
    """Return each curve that has a finite value, by panel title and legend label."""
    curves: dict[str, dict[str, np.ndarray]] = {}
    for title, labels in panels.items():
        for key, label in labels.items():
            values = np.array([row.get(key) for row in rows], float)
            if np.isfinite(values).any():
                curves.setdefault(title, {})[label] = values
    return curves
