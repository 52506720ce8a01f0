"""The style and labels of every figure. No pyplot is used, so figures need no display or global state."""

import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from itertools import takewhile
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lipo_envs.games.rendering.canvas import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PALE_GREY,
    PURPLE,
    RED,
    SKY,
    TEXT_COLOUR,
)
from lipo_rllib.utils.formatting import format_number
from lipo_rllib.utils.secrets import redact_text

#: Inches. Figures are drawn at a two-column paper's column width, so that they print at their font size.
COLUMN_WIDTH = 3.3
TEXT_WIDTH = 6.75
#: Points.
MIN_FONT_SIZE = 6
#: The least distance between the centres of two tick labels at MIN_FONT_SIZE, in inches.
MIN_TICK_SPACING = 0.085
#: Okabe and Ito's palette, with a darker yellow that is visible on white.
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED, "#b8ab00", TEXT_COLOUR)
#: Viridis is monotonic under every common kind of colour blindness, and in greyscale.
COLORMAP = colormaps["viridis"].with_extremes(bad=PALE_GREY)
MAX_LABEL_LENGTH = 28
#: A magnitude below this is the rounding error of a sum of rewards.
ROUNDING_ERROR = 1e-12
RC_PARAMS: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": PALE_GREY,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "legend.handlelength": 1.3,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize"), 7.5),
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), TEXT_COLOUR),
    "text.parse_math": False,  # a dollar sign in a user's text is literal
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers reject the default, Type 3
    "svg.hashsalt": "lipo",  # so that equal figures encode to equal bytes
}
METADATA_WITHOUT_DATE: dict[str, Any] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply RC_PARAMS. It decorates every function that draws."""
    with rc_context(RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


class StyledFigure(Figure):
    """A figure that displays itself in a notebook, and applies the style when it is saved."""

    @apply_style()
    def savefig(self, *arguments: Any, **options: Any) -> None:
        super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        return encode_figure(self, "png", dpi=150)


def create_figure(width: float, height: float) -> StyledFigure:
    """Return an empty figure with constrained layout. `width` and `height` are in inches."""
    return StyledFigure(figsize=(width, height), layout="constrained")


def create_panel_grid(
    titles: Sequence[str], legend_colors: Mapping[str, str], aspect_ratio: float = 1.0
) -> tuple[StyledFigure, list[Axes]]:
    """Return a column-wide figure with a legend, and a panel without ticks for each of `titles`.

    `aspect_ratio` is a panel's height over its width. Panels are positioned explicitly, since constrained
    layout takes seconds for 64.
    """
    column_count = min(len(titles), max(2, math.ceil(math.sqrt(len(titles) * aspect_ratio))), 6)
    row_count = math.ceil(len(titles) / column_count)
    panel_width = COLUMN_WIDTH / column_count
    panel_height = panel_width * aspect_ratio
    title_height = 0.17
    legend_height = 0.1 + 0.16 * math.ceil(len(legend_colors) / 4)
    height = (panel_height + title_height) * row_count + legend_height
    figure = create_figure(COLUMN_WIDTH, height)
    figure.set_layout_engine("none")
    font_size = 7.5 if column_count <= 3 else MIN_FONT_SIZE
    panels = []
    for index, title in enumerate(shorten_labels(titles, max(9, int(120 * panel_width / font_size)))):
        row, column = divmod(index, column_count)
        left = (column + 0.03) / column_count
        bottom = 1 - ((panel_height + title_height) * (row + 1) - 0.03 * panel_height) / height
        axes = figure.add_axes((left, bottom, 0.94 / column_count, 0.94 * panel_height / height))
        axes.set(xticks=[], yticks=[])
        axes.set_title(title, y=1, pad=3, size=font_size)
        panels.append(axes)
    add_line_legend(figure, legend_colors, loc="lower center", ncols=4)
    return figure, panels


def add_line_legend(figure: Figure, colors: Mapping[str, str], **options: Any) -> None:
    """Add a legend with a line for each label in `colors`."""
    handles = [Line2D([], [], color=color, lw=2) for color in colors.values()]
    figure.legend(handles, list(colors), **options)


def set_category_ticks(axis: Axis, labels: Sequence[object], axis_length: float) -> None:
    """Label positions 0, 1, ... of an axis of `axis_length` inches, so that no two labels overlap.

    Labels of an x axis are rotated if they do not fit side by side. If that is not enough, only every nth
    is kept.
    """
    texts = [str(label) for label in labels]
    stride = math.ceil(MIN_TICK_SPACING * len(texts) / axis_length)
    spacing_points = 72 * axis_length * stride / len(texts)
    font_size = float(np.clip(spacing_points / 1.5, MIN_FONT_SIZE, 7.5))
    axis.set_ticks(range(0, len(texts), stride), texts[::stride], size=font_size)
    axis.set_tick_params(length=0 if stride == 1 else 2, pad=2)
    label_width = (0.64 * max(map(len, texts)) + 0.5) * font_size
    if axis is axis.axes.xaxis and label_width > spacing_points:
        axis.set_tick_params(labelrotation=90)


@apply_style()
def encode_figure(figure: Figure, kind: str, dpi: int = 200) -> bytes:
    """Return the content of a file of format `kind`: png, pdf or svg."""
    buffer = BytesIO()
    figure.savefig(buffer, format=kind, dpi=dpi, metadata=METADATA_WITHOUT_DATE.get(kind))
    return buffer.getvalue()


def shorten_label(name: object, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return a user's text on one line of at most `max_length` characters, without secrets."""
    text = _format_printable(name)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def shorten_labels(names: Iterable[object], max_length: int = MAX_LABEL_LENGTH) -> list[str]:
    """Return `shorten_label` of each name, but with different labels for different names.

    Labels that would be equal show the part where their names differ, or else end in a number.
    """
    full_names = [str(name) for name in names]
    groups = defaultdict(list)
    for name in dict.fromkeys(full_names):
        groups[shorten_label(name, max_length)].append(name)
    labels: dict[str, str] = {}
    for label, group in groups.items():
        texts = [_format_printable(name) for name in group]
        if len(set(texts)) == 1:
            labels |= dict.fromkeys(group, label)
            continue
        prefix_length = len(list(takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False))))
        head_length = max_length // 3
        tail_length = max_length - head_length - 1
        start = min(prefix_length - tail_length // 3, max(map(len, texts)) - tail_length)
        for name, text in zip(group, texts, strict=True):
            labels[name] = shorten_label(f"{text[:head_length]}…{text[max(start, 0) :]}", max_length)
    label_counts = Counter(labels.values())
    for number, (name, label) in enumerate(labels.items(), start=1):
        if label_counts[label] > 1:
            suffix = f" #{number}"
            labels[name] = shorten_label(label, max_length - len(suffix)) + suffix
    return [labels[name] for name in full_names]


def _format_printable(name: object) -> str:
    text = redact_text(str(name))
    return text if text.isprintable() else repr(text)


def format_tick(value: float, scale: float | None = None) -> str:
    """Return `format_number` with a typographic minus sign, and one digit fewer for a `scale` below 1."""
    magnitude = abs(value if scale is None else scale)
    if magnitude < ROUNDING_ERROR:
        magnitude = 1
    return format_number(value, magnitude * 10 if magnitude < 1 else magnitude).replace("-", "−")


def get_text_color(background: Any) -> str:
    """Return a text colour that contrasts with the RGB colour `background`."""
    return TEXT_COLOUR if np.dot(background[:3], (0.3, 0.59, 0.11)) > 0.52 else "white"
