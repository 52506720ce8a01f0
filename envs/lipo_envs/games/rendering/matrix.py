"""The renderer of a matrix game: its payoff blocks, and the last joint action."""

import numpy as np

from lipo_envs.games.rendering.canvas import (
    FRAME_SIZE,
    GREY,
    PALE_GREY,
    SEAT_COLOURS,
    TEXT_COLOUR,
    WHITE,
    Canvas,
)

MARGIN = 40  # pixels, like all lengths here
MATRIX_SIZE = FRAME_SIZE - 2 * MARGIN
MIN_BLOCK_SIZE = 1.5
MIN_LABELLED_BLOCK_SIZE = 36
MAX_ACTIONS_WITH_GRID = 24
LOW_PAYOFF_RGB = np.array([168, 218, 200])
HIGH_PAYOFF_RGB = np.array([0, 96, 72])


def draw_matrix(
    block_sizes: np.ndarray, payoffs: np.ndarray, last_step: tuple[int, int, float] | None
) -> np.ndarray:
    """Draw the payoff matrix. `last_step` is seat 0's row, seat 1's column and the reward."""
    canvas = Canvas()
    matrix = canvas.create_view((MARGIN, MARGIN))
    action_count = int(block_sizes.sum())
    cell_size = MATRIX_SIZE / action_count
    if action_count <= MAX_ACTIONS_WITH_GRID:
        for position in np.arange(1, action_count) * cell_size:
            matrix.draw_line([(position, 0), (position, MATRIX_SIZE)], PALE_GREY, 1)
            matrix.draw_line([(0, position), (MATRIX_SIZE, position)], PALE_GREY, 1)
    matrix.draw_rectangle((0, 0), (MATRIX_SIZE, MATRIX_SIZE), None, GREY, 1)

    low, high = payoffs.min(), payoffs.max()
    shades = (payoffs - low) / (high - low) if high > low else np.ones(len(payoffs))
    for start, size, payoff, shade in zip(
        (block_sizes.cumsum() - block_sizes) * cell_size,
        block_sizes * cell_size,
        payoffs,
        shades,
        strict=True,
    ):
        end = start + max(size, MIN_BLOCK_SIZE)
        matrix.draw_rectangle((start, start), (end, end), _interpolate_colour(shade))
        if size >= MIN_LABELLED_BLOCK_SIZE:
            # In the corner, where the marker of the joint action does not cover it.
            matrix.draw_text(
                (start + 4, start + 11), f"{payoff:.3g}", 16, WHITE if shade > 0.4 else TEXT_COLOUR, "lm"
            )
    _draw_legend(matrix.create_view((0, MATRIX_SIZE + MARGIN / 2)), low, high)

    labels = ["row: player 0", "column: player 1"]
    if last_step is not None:
        row, column, reward = last_step
        labels = [f"player 0: row {row}", f"player 1: column {column}"]
        x, y = (column + 0.5) * cell_size, (row + 0.5) * cell_size
        matrix.draw_line([(0, y), (x, y), (x, 0)], WHITE, 4.5)
        matrix.draw_line([(0, y), (x, y)], SEAT_COLOURS[0], 2.5)
        matrix.draw_line([(x, 0), (x, y)], SEAT_COLOURS[1], 2.5)
        matrix.draw_polygon([(-12, y - 6), (-12, y + 6), (0, y)], SEAT_COLOURS[0])
        matrix.draw_polygon([(x - 6, -12), (x + 6, -12), (x, 0)], SEAT_COLOURS[1])
        matrix.draw_circle((x, y), 5, WHITE, TEXT_COLOUR, 2)
        matrix.draw_text((MATRIX_SIZE, MATRIX_SIZE + MARGIN / 2), f"reward {reward:.3g}", 16, anchor="rm")
    for x, label, colour in zip((0, MATRIX_SIZE / 2), labels, SEAT_COLOURS, strict=True):
        matrix.draw_circle((x + 5, -24), 5, colour)
        matrix.draw_text((x + 16, -24), label, 16, anchor="lm")
    return canvas.to_array()


def _draw_legend(legend: Canvas, low: float, high: float) -> None:
    shades = np.linspace(0, 1, 5) if high > low else [1.0]
    for index, shade in enumerate(shades):
        legend.draw_rectangle((12 * index, -6), (12 * index + 12, 6), _interpolate_colour(shade))
    payoff_range = f"{low:.3g} to {high:.3g}" if high > low else f"{high:.3g}"
    legend.draw_text((12 * len(shades) + 8, 0), f"payoff {payoff_range}", 16, anchor="lm")


def _interpolate_colour(shade: float) -> str:
    return "#" + bytes((LOW_PAYOFF_RGB + shade * (HIGH_PAYOFF_RGB - LOW_PAYOFF_RGB)).astype(np.uint8)).hex()
