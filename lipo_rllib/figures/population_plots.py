"""Heatmaps with a row for each member: cross-play returns and behavioural distances."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from lipo_rllib.evaluation import diversity_metrics
from lipo_rllib.figures.style import (
    COLORMAP,
    COLUMN_WIDTH,
    MIN_FONT_SIZE,
    apply_style,
    create_figure,
    format_tick,
    get_text_color,
    set_category_ticks,
    shorten_label,
)

MAX_ANNOTATED_MEMBERS = 10
#: Inches.
MATRIX_SIDE = 2.75
#: The values of epsilon, after the run's own, at which conventions are clustered to order the members.
COARSER_EPSILONS = (0.5, 0.75)


def compatible_order(returns: np.ndarray, epsilon: float, chance: float) -> np.ndarray:
    """Return the members' indices by convention, with similar conventions adjacent and weak members last.

    Args:
        returns: `[member, partner]` mean returns.
        epsilon: The share of self-play return that a compatible pair can lose.
        chance: The mean return of random play.
    """
    groupings = [
        diversity_metrics.assign_conventions(returns, max(epsilon, threshold), chance)
        for threshold in (epsilon, *COARSER_EPSILONS)
    ]
    is_weak = groupings[0] < 0
    return np.lexsort([*groupings, is_weak])


@apply_style()
def cross_play_heatmap(
    returns: np.ndarray,
    title: str = "",
    *,
    order: np.ndarray | None = None,
    groups: Sequence[int | None] = (),
    rows: str = "member in seat 0",
    columns: str = "member in seat 1",
    value_label: str = "mean return",
) -> Figure:
    """Return a heatmap of a matrix.

    Args:
        returns: `[row, column]` values, with NaN where one is unknown.
        title: Text above the heatmap.
        order: A permutation of the members, for both axes.
        groups: Each member's convention or None. Adjacent members of one convention are outlined.
        rows: The label of the y axis.
        columns: The label of the x axis.
        value_label: The label of the colour bar.
    """
    row_order, column_order = (np.arange(size) if order is None else order for size in returns.shape)
    values = returns[np.ix_(row_order, column_order)]
    matrix_height = max(0.5, MATRIX_SIDE * min(1, len(row_order) / len(column_order)))
    figure = create_figure(COLUMN_WIDTH, matrix_height + (1.15 if title else 0.95))
    axes = figure.subplots()
    image = axes.imshow(values, cmap=COLORMAP, aspect="auto", interpolation="none")
    colorbar = figure.colorbar(image, label=value_label, location="bottom", aspect=30, pad=0.02, fraction=0.3)
    colorbar.outline.set_visible(False)  # type: ignore[operator]
    axes.set(title=shorten_label(title, 44), xlabel=columns, ylabel=rows, frame_on=False)
    set_category_ticks(axes.yaxis, row_order.tolist(), matrix_height)
    set_category_ticks(axes.xaxis, column_order.tolist(), MATRIX_SIDE)
    if max(values.shape) <= MAX_ANNOTATED_MEMBERS:
        _annotate_cells(axes, image, values)
    if groups:
        _outline_groups(axes, [groups[member] for member in row_order.tolist()])
    return figure


def _annotate_cells(axes: Axes, image: AxesImage, values: np.ndarray) -> None:
    """Write each known value in its cell, unless the longest would not fit at MIN_FONT_SIZE."""
    cells = [(row, column) for row, column in np.argwhere(~np.isnan(values)).tolist()]
    if not cells:
        return
    scale = np.nanmax(abs(values))
    texts = [format_tick(values[cell], scale) for cell in cells]
    cell_width_points = 72 * MATRIX_SIDE / values.shape[1]
    font_size = min(8, cell_width_points / (0.64 * max(map(len, texts))))
    if font_size < MIN_FONT_SIZE:
        return
    for (row, column), text in zip(cells, texts, strict=True):
        color = get_text_color(COLORMAP(image.norm(values[row, column])))
        axes.text(column, row, text, color=color, ha="center", va="center", size=font_size)


def _outline_groups(axes: Axes, ordered_groups: Sequence[int | None]) -> None:
    line_scale = min(1, 16 / len(ordered_groups))
    for group in sorted({group for group in ordered_groups if group is not None}):
        indices = np.flatnonzero([other == group for other in ordered_groups])
        size = len(indices)
        if size == 1 or np.ptp(indices) != size - 1:
            continue
        corner = (indices[0] - 0.5, indices[0] - 0.5)
        for color, width in (("white", 2.6), ("black", 1.0)):  # two colours, to be visible on any cell
            axes.add_patch(
                Rectangle(corner, size, size, fill=False, ec=color, lw=width * line_scale, clip_on=False)
            )
