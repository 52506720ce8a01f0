"""Figures that compare a sweep's settings over seeds."""

from collections.abc import Mapping, Sequence
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from lipo_envs.games.rendering.canvas import BLUE, GREY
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
    shorten_labels,
)
from lipo_rllib.utils.secrets import REDACTED, contains_secret

MATH_LABELS = {"lambda_xp": r"$\lambda_\mathrm{XP}$", "lambda_mi": r"$\lambda_\mathrm{MI}$"}
MAX_ANNOTATED_COLUMNS = 6
MAX_VALUE_LENGTH = 12
#: Inches.
HEATMAP_WIDTH = 2.0
RANKING_LINE_LENGTH = 54


@apply_style()
def plot_settings_heatmap(
    panels: Mapping[str, tuple[np.ndarray, np.ndarray]],
    rows: tuple[str, Sequence[str]],
    columns: tuple[str, Sequence[str]],
) -> Figure:
    """Return a heatmap over two settings for each metric.

    Args:
        panels: For each title, the `[row, column]` means and standard deviations, with NaN where unknown.
        rows: The name of the setting on the y axis, and its values.
        columns: The same for the x axis.
    """
    heatmap_height = 0.32 * max(2, len(rows[1]))
    rotated_label_height = 0.06 * min(MAX_VALUE_LENGTH, max(map(len, columns[1])))
    figure = create_figure(COLUMN_WIDTH, len(panels) * (heatmap_height + rotated_label_height + 0.7))
    for index, (title, (means, standard_deviations)) in enumerate(panels.items()):
        axes = figure.add_subplot(len(panels), 1, index + 1, frame_on=False)
        image = axes.imshow(means, cmap=COLORMAP, aspect="auto", origin="lower", interpolation="none")
        figure.colorbar(image, aspect=14, pad=0.03).outline.set_visible(False)  # type: ignore[operator]
        axes.set_title(title, loc="left", weight="bold")
        axes.vlines(np.arange(1, means.shape[1]) - 0.5, *axes.get_ylim(), "white", lw=1.2)
        axes.hlines(np.arange(1, means.shape[0]) - 0.5, *axes.get_xlim(), "white", lw=1.2)
        _label_setting_axis(axes.yaxis, *rows, heatmap_height)
        _label_setting_axis(axes.xaxis, *columns, HEATMAP_WIDTH)
        if means.shape[1] <= MAX_ANNOTATED_COLUMNS:
            _annotate_means(axes, image, means, standard_deviations)
    return figure


def _label_setting_axis(axis: Axis, name: str, values: Sequence[str], axis_length: float) -> None:
    labels = [REDACTED if contains_secret(name, value) else value for value in values]
    set_category_ticks(axis, shorten_labels(labels, MAX_VALUE_LENGTH), axis_length)
    if name in MATH_LABELS:
        axis.set_label_text(MATH_LABELS[name], parse_math=True, size=10)
    else:
        axis.set_label_text(shorten_label(name.removeprefix("env_config.")))


def _annotate_means(axes: Axes, image: AxesImage, means: np.ndarray, standard_deviations: np.ndarray) -> None:
    for row, column in np.argwhere(~np.isnan(means)):
        scale = np.nanmax(abs(means))
        text = format_tick(means[row, column], scale)
        if not np.isnan(standard_deviations[row, column]):
            text += f"\n± {format_tick(standard_deviations[row, column], scale)}"
        color = get_text_color(COLORMAP(image.norm(means[row, column])))
        font_size = 7.5 if means.shape[1] <= 4 else MIN_FONT_SIZE
        axes.text(column, row, text, color=color, ha="center", va="center", size=font_size)


@apply_style()
def plot_settings_ranking(values: Sequence[tuple[str, Sequence[float]]], measure: str) -> Figure:
    """Return a row for each setting, with the first at the top.

    Args:
        values: Each setting's name, and its value of the metric for each seed.
        measure: The metric's name.
    """
    names = shorten_labels([name for name, _ in values], 2 * RANKING_LINE_LENGTH)
    labels = [fill(name, RANKING_LINE_LENGTH) for name in names]
    row_height = 0.19 + 0.11 * max(label.count("\n") + 1 for label in labels)
    figure = create_figure(COLUMN_WIDTH, 0.75 + row_height * len(values))
    axes = figure.add_subplot(xlabel=measure, yticks=range(len(values)), ylim=(len(values) - 0.6, -0.85))
    for row, (label, (_, seed_values)) in enumerate(zip(labels, values, strict=True)):
        (seed_line,) = axes.plot(
            seed_values, [row] * len(seed_values), "o-", c=GREY, mfc="white", ms=4, lw=0.8
        )
        (mean_line,) = axes.plot(np.mean(seed_values), row, "|", c=BLUE, ms=8, mew=2)
        axes.annotate(
            label, (0, row), (0, 5), xycoords=axes.get_yaxis_transform(), textcoords="offset points", size=6.5
        )
    axes.tick_params(axis="y", length=0, labelleft=False)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="y")
    figure.legend([seed_line, mean_line], ["a seed", "mean"], loc="outside upper right", ncols=2)
    return figure
