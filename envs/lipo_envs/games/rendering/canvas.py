"""Anti-aliased shapes in an environment's own units, and the colour palette of all frames and figures."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

FRAME_SIZE = 448  # pixels; a multiple of 16, as video encoders require
OVERSAMPLING = 3  # Pillow does not anti-alias shapes, so they are drawn larger and then downsampled

# Hues from Okabe and Ito's palette for colour-blind readers. Shapes or labels repeat what colours encode.
BLUE, ORANGE, GREEN, SKY, RED, PURPLE = "#0072b2", "#e69f00", "#009e73", "#56b4e9", "#d55e00", "#cc79a7"
TEXT_COLOUR, GREY, PALE_GREY, WHITE = "#2b2f36", "#7d848e", "#e6e8eb", "#ffffff"
SEAT_COLOURS = (BLUE, ORANGE)

Point = tuple[float, float]

# Not an argument, because PettingZoo and its wrappers pass none to `render()`.
_downsampling_factor = ContextVar("downsampling_factor", default=OVERSAMPLING)


@contextmanager
def use_downsampling_factor(factor: int) -> Iterator[None]:
    """Downsample the frames drawn in this context by `factor` instead of OVERSAMPLING, to enlarge them."""
    token = _downsampling_factor.set(factor)
    try:
        yield
    finally:
        _downsampling_factor.reset(token)


class Canvas:
    """A square frame, `side` units wide, with x to the right and y downward from the top left."""

    def __init__(self, side: float = FRAME_SIZE, background: str = WHITE) -> None:
        pixel_count = FRAME_SIZE * OVERSAMPLING
        self._image = Image.new("RGB", (pixel_count, pixel_count), background)
        self._draw = ImageDraw.Draw(self._image, "RGBA")
        self._opaque_draw = ImageDraw.Draw(self._image)  # which fills an area 7 times as fast
        self._origin: Point = (0.0, 0.0)
        self._scale = pixel_count / side

    def create_view(self, origin: Point, scale: float = 1) -> "Canvas":
        """Return a view of the same frame, with its origin at `origin` and a unit `scale` times as long."""
        view = copy(self)
        view._origin = self._to_pixel(origin)
        view._scale = self._scale * scale
        return view

    def draw_circle(
        self, centre: Point, radius: float, fill: str | None, edge: str | None = None, width: float = 0
    ) -> None:
        self._draw.circle(self._to_pixel(centre), radius * self._scale, fill, edge, self._scale_width(width))

    def draw_rectangle(
        self,
        top_left: Point,
        bottom_right: Point,
        fill: str | None,
        edge: str | None = None,
        width: float = 0,
        corner_radius: float = 0,
    ) -> None:
        corners = (*self._to_pixel(top_left), *self._to_pixel(bottom_right))
        is_opaque = all(len(ImageColor.getrgb(colour)) == 3 for colour in (fill, edge) if colour)
        draw = self._opaque_draw if is_opaque else self._draw
        draw.rounded_rectangle(corners, corner_radius * self._scale, fill, edge, self._scale_width(width))

    def draw_polygon(
        self, points: Iterable[Any], fill: str, edge: str | None = None, width: float = 0
    ) -> None:
        points = list(points)
        self._draw.polygon([self._to_pixel(point) for point in points], fill)
        if edge:
            self.draw_line([*points, points[0]], edge, width)

    def draw_line(self, points: Iterable[Any], colour: str, width: float) -> None:
        """Draw a path with round joints and ends."""
        pixels = [self._to_pixel(point) for point in points]
        self._draw.line(pixels, colour, self._scale_width(width))
        for pixel in pixels:
            self._draw.circle(pixel, (self._scale_width(width) - 1) / 2, colour)

    def draw_text(
        self, point: Point, text: str, size: float, colour: str = TEXT_COLOUR, anchor: str = "mm"
    ) -> None:
        """Draw `text`. `anchor` is Pillow's: l, m or r horizontally, then m for the vertical middle."""
        self._draw.text(self._to_pixel(point), text, colour, _load_font(round(size * self._scale)), anchor)

    def draw_seat_marker(self, centre: Point, radius: float, seat: int, colour: str) -> None:
        """Draw a circle for seat 0 or a diamond for seat 1. A digit would read as a member's index."""
        if seat == 0:
            self.draw_circle(centre, radius, colour)
        else:
            self.create_view(centre).draw_polygon(get_ring_points(4, 1.3 * radius), colour)

    def draw_border(self) -> None:
        """Outline a canvas whose unit is a pixel."""
        self.draw_rectangle((0, 0), (FRAME_SIZE - 0.3, FRAME_SIZE - 0.3), None, GREY, 1)

    def draw_step_label(self, step_count: int) -> None:
        """Write `step_count` in the top right corner of a canvas whose unit is a pixel."""
        self.draw_text((FRAME_SIZE - 12, 18), f"step {step_count}", 16, TEXT_COLOUR, "rm")

    def to_array(self) -> np.ndarray:
        """Return the frame, `[height, width, 3]` of uint8."""
        return np.array(self._image.reduce(_downsampling_factor.get()))

    def _to_pixel(self, point: Point) -> Point:
        return self._origin[0] + point[0] * self._scale, self._origin[1] + point[1] * self._scale

    def _scale_width(self, width: float) -> int:
        return max(1, round(width * self._scale))


def get_ring_points(count: int, radius: float | np.ndarray) -> np.ndarray:
    """Return `[count, 2]` evenly spaced points around the origin, starting straight up."""
    angles = np.arange(count) * 2 * np.pi / count
    return np.stack([radius * np.sin(angles), -radius * np.cos(angles)], axis=1)


@cache
def _load_font(size: int) -> Any:
    # Pillow's bundled font, so that a frame does not depend on the installed fonts.
    return ImageFont.load_default(size)
