"""The renderer of Level-Based Foraging. The number on a player or a food item is its level."""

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

HEADER_HEIGHT = 36  # pixels
MARGIN = 8  # pixels
APPLE_COLOUR = "#b5281b"
LEAF_COLOUR = "#4fae62"


def draw_foraging(
    grid_size: int, sight_radius: int, players: np.ndarray, food: np.ndarray, step_count: int
) -> np.ndarray:
    """Draw `players` and `food`, whose rows are (row, column, level). Food of level 0 is absent.

    If `sight_radius` does not cover the grid, the cells in which each player sees food are tinted.
    """
    canvas = Canvas()
    canvas.draw_text((12, 18), "numbers are levels", 14, GREY, "lm")
    canvas.draw_step_label(step_count)
    side = FRAME_SIZE - HEADER_HEIGHT - MARGIN
    grid = canvas.create_view(((FRAME_SIZE - side) / 2, HEADER_HEIGHT), side / grid_size)
    pixel_size = grid_size / side
    if sight_radius < grid_size - 1:
        for (row, column, _), colour in zip(players, SEAT_COLOURS, strict=True):
            top_left = (max(0, column - sight_radius), max(0, row - sight_radius))
            bottom_right = (min(grid_size, column + sight_radius + 1), min(grid_size, row + sight_radius + 1))
            grid.draw_rectangle(top_left, bottom_right, colour + "20")
    for index in range(1, grid_size):
        grid.draw_line([(index, 0), (index, grid_size)], PALE_GREY, pixel_size)
        grid.draw_line([(0, index), (grid_size, index)], PALE_GREY, pixel_size)
    grid.draw_rectangle((0, 0), (grid_size, grid_size), None, GREY, pixel_size)

    for row, column, level in food:
        if level:
            _draw_food(grid.create_view((column + 0.5, row + 0.5)), level)
    for seat, (row, column, level) in enumerate(players):
        cell = grid.create_view((column + 0.5, row + 0.5))
        cell.draw_seat_marker((0, 0), 0.36, seat, SEAT_COLOURS[seat])
        cell.draw_text((0, 0), str(level), 0.42, TEXT_COLOUR if seat else WHITE)
    return canvas.to_array()


def draw_legend_icon(level: int) -> np.ndarray:
    """Draw a food item of `level` on white, for a legend."""
    canvas = Canvas(1)
    _draw_food(canvas.create_view((0.5, 0.5)), level)
    return canvas.to_array()


def _draw_food(cell: Canvas, level: int) -> None:
    cell.draw_line([(0, -0.15), (-0.03, -0.38)], TEXT_COLOUR, 0.045)
    cell.draw_polygon([(0, -0.28), (0.07, -0.41), (0.24, -0.43), (0.17, -0.3)], LEAF_COLOUR)
    for x in (-0.1, 0.1):
        cell.draw_circle((x, 0.01), 0.26, APPLE_COLOUR)
        cell.draw_circle((0.8 * x, 0.15), 0.22, APPLE_COLOUR)
    cell.draw_text((0, 0.07), str(level), 0.42, WHITE)
