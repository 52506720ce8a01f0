"""Solutions against population size, with a panel for each game."""

import math
from itertools import cycle
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from lipo_rllib.config.settings import DEFAULT_METHOD, METHODS
from lipo_rllib.figures.style import (
    COLOURS,
    COLUMN_WIDTH,
    TEXT_WIDTH,
    apply_style,
    create_figure,
    shorten_labels,
)
from lipo_rllib.studies.result_rows import group_by
from lipo_rllib.studies.solutions.result_schema import SolutionRow
from lipo_rllib.studies.solutions.result_tables import get_count_metric, select_best_rows

MARKERS = "os^vDPX*ph<>d"
MARKER_SIZES = {"*": 8, "D": 4.3, "s": 4.6}
#: The markers at one size are offset over this fraction of the gap between sizes, so that ties stay visible.
OFFSET_FRACTION = 0.42
CEILING_STYLE: dict[str, Any] = {"color": "#8b919a", "lw": 1.1, "zorder": 1}
CEILING_FILL = "#f1f2f4"

type Styles = dict[str, dict[str, Any]]


@apply_style()
def plot_solution_counts(rows: list[SolutionRow], max_column_count: int = 2) -> Figure:
    """Draw the mean over seeds as a marker, and their range as a bar. The figure fits a paper's width."""
    rows_by_game = group_by(select_best_rows(rows), lambda row: row.game)
    styles = _assign_styles(rows)
    column_count = min(max_column_count, len(rows_by_game))
    row_count = math.ceil(len(rows_by_game) / column_count)
    legend_row_count = math.ceil((len(styles) + 1) / (2 * column_count))
    width = COLUMN_WIDTH if column_count == 1 else TEXT_WIDTH
    figure = create_figure(width, 0.2 * legend_row_count + 2.3 * row_count)
    titles = shorten_labels(list(rows_by_game))
    for index, game_rows in enumerate(rows_by_game.values()):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        axes.set(xlabel="population size", ylabel=f"{get_count_metric(game_rows)} found")
        axes.set_title(titles[index], loc="left", weight="bold")
        _draw_panel(axes, game_rows, styles)
    labels = shorten_labels(list(styles))
    handles = [
        Line2D([], [], label=label, **style) for label, style in zip(labels, styles.values(), strict=True)
    ]
    handles.append(Line2D([], [], label="most possible", **CEILING_STYLE))
    legend_column_count = math.ceil(len(handles) / legend_row_count)
    figure.legend(handles=handles, loc="outside lower center", ncols=legend_column_count, handlelength=1.9)
    return figure


def _assign_styles(rows: list[SolutionRow]) -> Styles:
    """The first built-in methods have the same style in every study. Others take the unused ones."""
    methods = list(dict.fromkeys(row.method for row in rows))
    reserved_indices = {
        method: index for index, method in enumerate(METHODS[: len(COLOURS)]) if method in methods
    }
    unused_indices = cycle(index for index in range(len(MARKERS)) if index not in reserved_indices.values())
    indices = {method: next(unused_indices) for method in methods if method not in reserved_indices}
    styles = {}
    for method, index in sorted((reserved_indices | indices).items(), key=lambda item: item[1]):
        styles[method] = {
            "color": COLOURS[index % len(COLOURS)],
            "marker": MARKERS[index],
            "markersize": MARKER_SIZES.get(MARKERS[index], 5.6),
            "markeredgecolor": "white",
            "markeredgewidth": 0.4,
            "linewidth": 2 if method == DEFAULT_METHOD else 1.1,
            "zorder": 4 if method == DEFAULT_METHOD else 3,
        }
    return styles


def _draw_panel(axes: Axes, rows: list[SolutionRow], styles: Styles) -> None:
    sizes = np.unique([row.population_size for row in rows])
    metric = get_count_metric(rows)
    log_gap = np.diff(np.log2(sizes)).min(initial=1)
    log_offset = log_gap * OFFSET_FRACTION / max(4, len(styles) - 1)
    for index, (method, style) in enumerate(styles.items()):
        rows_by_size = group_by(
            (row for row in rows if row.method == method), lambda row: row.population_size
        )
        counts = [[getattr(row, metric) for row in rows_by_size[size]] for size in sorted(rows_by_size)]
        positions = np.array(sorted(rows_by_size)) * 2 ** (log_offset * (index - (len(styles) - 1) / 2))
        axes.vlines(
            positions, list(map(min, counts)), list(map(max, counts)), style["color"], lw=0.8, zorder=2
        )
        axes.plot(positions, list(map(fmean, counts)), label=method, clip_on=False, **style)
    possible_count = max(row.possible_solutions or 0 for row in rows) if metric == "solutions" else 0
    ceiling = np.minimum(sizes, possible_count or sizes)
    left, right = (sizes * 2 ** (side * log_gap * (OFFSET_FRACTION / 2 + 0.09)) for side in (-1, 1))
    axes.bar(left, ceiling, right - left, align="edge", color=CEILING_FILL, zorder=0)
    axes.hlines(ceiling, left, right, label="ceiling", **CEILING_STYLE)
    axes.set_xscale("log", base=2)
    axes.set_xticks(sizes, map(str, sizes))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 4, 8, 10]))
    axes.set_ylim(0, 1.06 * max(ceiling[-1], *(getattr(row, metric) for row in rows)))
