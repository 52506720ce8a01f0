"""Figures of the outcomes that each member reaches in self-play."""

from collections import Counter
from collections.abc import Mapping, Sequence
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lipo_envs.games.matrix import MatrixGame
from lipo_envs.games.rendering.canvas import BLUE, SKY, TEXT_COLOUR
from lipo_rllib.evaluation.diversity_metrics import SOLVED_SHARE
from lipo_rllib.figures.style import (
    COLUMN_WIDTH,
    MIN_FONT_SIZE,
    apply_style,
    create_figure,
    set_category_ticks,
    shorten_labels,
)

MAX_BAR_ROWS = 64
MAX_BAR_COLUMNS = 6
MAX_OUTCOMES = 64
MAX_LABELLED_BLOCKS = 32
MAX_LABELS_PER_BLOCK = 8
#: The share of self-play above which an outcome is a member's preferred one.
MAJORITY = 0.5
LIGHT_GREY = "#c9cdd3"

#: For each member, each outcome's share of its self-play episodes.
Outcomes = Sequence[Mapping[str, float]]


@apply_style()
def outcome_shares(outcomes: Outcomes, icons: Mapping[str, np.ndarray] | None = None) -> Figure:
    """Return bars, or for many members or outcomes a heatmap, of each member's outcomes.

    Args:
        outcomes: The evaluation's `outcomes`.
        icons: An image of each outcome to show. By default the 64 most frequent outcomes are shown.
    """
    totals: Counter[str] = Counter()
    for member_shares in outcomes:
        totals.update(member_shares)
    frequent_names = [name for name, _ in totals.most_common(MAX_OUTCOMES)]
    names = list(icons or sorted(frequent_names, key=lambda name: name.zfill(20) if name.isdigit() else name))
    named_shares = np.array([[member_shares.get(name, 0) for name in names] for member_shares in outcomes])
    shares = np.column_stack([named_shares, (1 - named_shares.sum(axis=1)).clip(min=0)])
    remainder_label = "none" if totals.keys() <= set(names) else "other or none"
    if len(outcomes) <= MAX_BAR_ROWS and len(names) <= MAX_BAR_COLUMNS:
        labels = [*shorten_labels(names), remainder_label]
        return _plot_share_bars(shares, labels, list((icons or {}).values()))
    return _plot_share_heatmap(shares, [*shorten_labels(names, 16), remainder_label])


def _plot_share_heatmap(shares: np.ndarray, labels: list[str]) -> Figure:
    """`shares` is `[member, outcome]`. Members are sorted by their most frequent outcome."""
    matrix_height = 0.11 * max(10, len(labels))
    figure = create_figure(COLUMN_WIDTH, matrix_height + 1)
    axes = figure.add_subplot(xlabel="member", ylabel="outcome")
    order = np.lexsort([-shares.max(axis=1), shares.argmax(axis=1)])
    image = axes.imshow(shares[order].T, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    figure.colorbar(
        image, label="share of self-play", format=PercentFormatter(1), location="bottom", pad=0.02, aspect=30
    )
    axes.spines[:].set_visible(True)
    set_category_ticks(axes.yaxis, labels, matrix_height)
    set_category_ticks(axes.xaxis, order.tolist(), COLUMN_WIDTH - 0.4 - 0.06 * max(map(len, labels)))
    return figure


def _plot_share_bars(shares: np.ndarray, labels: list[str], icons: list[np.ndarray]) -> Figure:
    """`shares` is `[member, outcome]`, and its last column is the episodes without an outcome."""
    member_count, column_count = shares.shape
    line_length = max(8, 44 // column_count)
    headings = [fill(label.replace("+", " +") if icons else label, line_length) for label in labels]
    heading_points = 8 * max(heading.count("\n") + 1 for heading in headings)
    rows_height = max(0.45, member_count * float(np.interp(member_count, (8, 24), (0.22, 0.125))))
    figure = create_figure(COLUMN_WIDTH, rows_height + heading_points / 72 + (0.5 if icons else 0.35))
    axes = figure.add_subplot(frame_on=False, ylabel="member")

    rows, columns = np.indices(shares.shape).reshape(2, -1)
    colors = np.where(shares.ravel() > MAJORITY, BLUE, SKY)
    colors[columns == column_count - 1] = "#b4bac2"
    _add_cell_bars(axes, rows, columns, np.ones(shares.size), "#f3f4f6")
    _add_cell_bars(axes, rows, columns, shares.ravel(), colors)
    for row, column, share, color in zip(rows, columns, shares.ravel(), colors, strict=True):
        if share < 0.005:
            continue
        offset, alignment = (-0.42, "left") if share > MAJORITY else (0.42, "right")
        axes.text(
            column + offset,
            row,
            f"{share:.0%}",
            color="white" if color == BLUE else TEXT_COLOUR,
            ha=alignment,
            va="center_baseline",
            size=MIN_FONT_SIZE,
        )
    axes.set(xlim=(-0.5, column_count - 0.5), ylim=(member_count - 0.5, -0.5))
    axes.set_xticks(range(column_count), headings, size=MIN_FONT_SIZE if column_count > 4 else 7)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    set_category_ticks(axes.yaxis, range(member_count), rows_height)
    if not icons:
        axes.set_title("outcome", size=8)
    for column, icon in enumerate(icons):
        icon_box = AnnotationBbox(
            OffsetImage(icon, zoom=24 / len(icon)),
            (column, 1),
            (0, heading_points + 17),
            xycoords=axes.get_xaxis_transform(),
            boxcoords="offset points",
            frameon=False,
        )
        axes.add_artist(icon_box)
    return figure


def _add_cell_bars(
    axes: Axes, rows: np.ndarray, columns: np.ndarray, lengths: np.ndarray, colors: np.ndarray | str
) -> None:
    bars = [
        Rectangle((column - 0.46, row - 0.4), 0.92 * length, 0.8)
        for row, column, length in zip(rows, columns, lengths, strict=True)
    ]
    axes.add_collection(PatchCollection(bars, fc=colors))


@apply_style()
def plot_chosen_blocks(env: MatrixGame, outcomes: Outcomes) -> Figure:
    """Return the payoff matrix, and below it the members that play each block in most of their episodes."""
    sizes = env.block_sizes
    block_count = len(sizes)
    shares = np.array([[member.get(str(block), 0) for block in range(block_count)] for member in outcomes])
    members_by_block = [np.flatnonzero(block_shares > MAJORITY) for block_shares in shares.T]
    best_shares = shares.max(axis=0)
    colors = np.select([best_shares >= SOLVED_SHARE - 1e-9, best_shares > MAJORITY], [BLUE, SKY], LIGHT_GREY)
    figure = create_figure(COLUMN_WIDTH, 4.6)
    matrix_axes, count_axes, payoff_axes = figure.subplots(3, height_ratios=(1.7, 1.5, 0.55))

    starts = sizes.cumsum() - sizes - 0.5
    end = sizes.sum() - 0.5
    squares = [Rectangle((start, start), size, size) for start, size in zip(starts, sizes, strict=True)]
    matrix_axes.add_collection(PatchCollection(squares, fc=colors))
    matrix_axes.set(xlabel="seat 1's action", ylabel="seat 0's action", xlim=(-0.5, end), ylim=(end, -0.5))
    matrix_axes.set_aspect("equal")
    matrix_axes.spines[:].set_visible(True)

    payoff_axes.bar(range(block_count), env.payoffs, 0.9, color=colors)
    payoff_axes.set(xlabel="block", ylabel="payoff", xlim=(-0.6, block_count - 0.4))
    member_counts = list(map(len, members_by_block))
    count_axes.sharex(payoff_axes)
    count_axes.bar(range(block_count), member_counts, 0.9, color=colors)
    count_axes.set(ylabel="members", ylim=(0, max(2, *member_counts)))
    count_axes.tick_params(labelbottom=False, bottom=False)
    if max(member_counts) <= MAX_LABELS_PER_BLOCK and block_count <= MAX_LABELLED_BLOCKS:
        _label_block_members(count_axes, members_by_block, colors)
    for axis in (matrix_axes.xaxis, matrix_axes.yaxis, payoff_axes.xaxis, count_axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    legend_colors = {"solved": BLUE, "chosen in under 90%": SKY, "not chosen": LIGHT_GREY}
    handles = [Patch(color=color, label=label) for label, color in legend_colors.items() if color in colors]
    figure.legend(handles=handles, loc="outside upper center", ncols=3, fontsize=7, columnspacing=0.8)
    return figure


def _label_block_members(axes: Axes, members_by_block: Sequence[np.ndarray], colors: np.ndarray) -> None:
    block_count = len(members_by_block)
    axes.hlines(range(1, max(map(len, members_by_block))), -0.5, block_count - 0.5, "white", lw=1)
    for block, members in enumerate(members_by_block):
        for level, member in enumerate(members):
            axes.text(
                block,
                level + 0.5,
                f"member {member}" if block_count <= 4 else str(member),
                color="white" if colors[block] == BLUE else TEXT_COLOUR,
                ha="center",
                va="center_baseline",
                size=MIN_FONT_SIZE if block_count > 12 else 7,
                rotation=90 if block_count > 16 else 0,
                rotation_mode="anchor",
            )
