"""The scores of a study of generalists, as a heatmap."""

from statistics import fmean
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lipo_rllib.figures.style import (
    COLORMAP,
    TEXT_WIDTH,
    apply_style,
    create_figure,
    get_text_color,
    shorten_labels,
)
from lipo_rllib.studies.generalists.result_tables import GeneralistScores

CELL_FONT_SIZE = 6.5
TITLE_CHARACTERS_PER_INCH = 9


@apply_style()
def plot_generalist_scores(tables: list[GeneralistScores]) -> Figure:
    """Draw a panel for each table, no wider than a paper's text."""
    heights = [1.3 + 0.4 * len(table.comparison.values) for table in tables]
    figure = create_figure(
        min(TEXT_WIDTH, 2.2 + 0.7 * max(len(table.headings) for table in tables)), sum(heights)
    )
    panels = figure.subplots(len(tables), squeeze=False, height_ratios=heights)[:, 0]
    for axes, table in zip(panels, tables, strict=True):
        _draw_panel(figure, axes, table)
    return figure


def _draw_panel(figure: Figure, axes: Axes, table: GeneralistScores) -> None:
    comparison = table.comparison
    means = np.array(
        [[fmean(values or [np.nan]) for values in row.values()] for row in comparison.values.values()]
    )
    image = axes.imshow(means, COLORMAP, aspect="auto")
    if table.is_fraction:
        image.set_clim(0, 1)
    for row_index, method in enumerate(comparison.values):
        for column_index, heading in enumerate(table.headings):
            text = "\n".join(table.format_entry(method, heading))
            color = get_text_color(COLORMAP(image.norm(means[row_index, column_index])))
            axes.text(
                column_index, row_index, text, color=color, ha="center", va="center", size=CELL_FONT_SIZE
            )
    # A white line separates the partners' columns from the aggregates.
    for index in np.flatnonzero(np.diff([heading in table.partner_headings for heading in table.headings])):
        axes.axvline(index + 0.5, color="white", lw=3)
    column_labels = [
        fill(label.replace("_", " "), 9, break_long_words=False)
        for label in shorten_labels(table.headings, 48)
    ]
    axes.set_xticks(range(len(column_labels)), column_labels, size=CELL_FONT_SIZE)
    axes.set_yticks(range(len(means)), shorten_labels(list(comparison.values)), size=CELL_FONT_SIZE)
    axes.set(xlabel=table.axis_label, ylabel="trained with")
    [title] = shorten_labels([comparison.title], 80)
    axes.set_title(
        fill(title, int(TITLE_CHARACTERS_PER_INCH * figure.get_figwidth())), loc="left", weight="bold"
    )
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.colorbar(image, ax=axes, label=comparison.metric, pad=0.015, fraction=0.04)
