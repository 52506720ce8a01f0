"""The figure of an ego agent's returns with its partners."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from lipo_envs.games.rendering.canvas import GREY
from lipo_rllib.figures.style import COLOURS, COLUMN_WIDTH, apply_style, create_figure, shorten_labels

MARKERS = "os^vDPX*"


@apply_style()
def plot_partner_returns(
    returns: np.ndarray, self_play_returns: np.ndarray, population_names: Sequence[str]
) -> Figure:
    """Return a scatter plot with a point for each partner, marked by population if there are at most 8.

    Args:
        returns: `[partner]` mean returns with the ego agent.
        self_play_returns: `[partner]` mean returns in self-play.
        population_names: Each partner's population.
    """
    if len(set(population_names)) > len(COLOURS):
        population_names = ["partners"] * len(returns)
    distinct_names = list(dict.fromkeys(population_names))
    figure = create_figure(COLUMN_WIDTH, 3.1 + 0.08 * len(distinct_names))
    axes = figure.add_subplot(xlabel="partner's return in self-play", ylabel="return with the generalist")
    handles = []
    for name, color, marker in zip(distinct_names, COLOURS, MARKERS, strict=False):
        is_selected = np.array(population_names) == name
        handles += axes.plot(
            self_play_returns[is_selected],
            returns[is_selected],
            marker,
            c=color,
            ms=4.5,
            mec="white",
            mew=0.3,
        )
    low = min(axes.get_xlim()[0], axes.get_ylim()[0])
    high = max(axes.get_xlim()[1], axes.get_ylim()[1])
    axes.plot([low, high], [low, high], "--", c=GREY, lw=0.7, zorder=0)
    axes.set(xlim=(low, high), ylim=(low, high))
    labels = shorten_labels(distinct_names, 24)
    figure.legend(handles, labels, loc="outside lower center", ncols=2, fontsize=6.5, columnspacing=0.6)
    return figure
