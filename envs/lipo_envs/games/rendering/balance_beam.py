"""The renderer of the balance beam environment. A frame has a row for each time, from the top down."""

import numpy as np

from lipo_envs.games.rendering.canvas import FRAME_SIZE, GREY, PALE_GREY, RED, SEAT_COLOURS, WHITE, Canvas

# Lengths in pixels.
CELL_WIDTH = 46  # two more cells fit on each side, for a fall
ROW_HEIGHT = 120
TOP_MARGIN = 120
PLAYER_RADIUS = 13
SEAT_GAP = 28


def draw_beam(paths: np.ndarray, cell_count: int, horizon: int) -> np.ndarray:
    """Draw the beam once for each time, from the top down. `paths` is the `[seat, time]` cells so far."""
    canvas = Canvas()
    left = (FRAME_SIZE - cell_count * CELL_WIDTH) / 2
    for time in range(horizon + 1):
        y = TOP_MARGIN + time * ROW_HEIGHT
        for cell in range(cell_count):
            x = left + cell * CELL_WIDTH
            canvas.draw_rectangle((x, y), (x + CELL_WIDTH, y + 22), PALE_GREY, GREY, 1)
            canvas.draw_text((x + CELL_WIDTH / 2, y + 11), str(cell), 14, GREY)
    for seat, (path, colour) in enumerate(zip(paths, SEAT_COLOURS, strict=True)):
        y_offset = PLAYER_RADIUS + 2 + seat * SEAT_GAP
        points = [
            (left + (cell + 0.5) * CELL_WIDTH, TOP_MARGIN + time * ROW_HEIGHT - y_offset)
            for time, cell in enumerate(path)
        ]
        canvas.draw_line([points[0], *points], colour + "60", 3)
        for (x, y), cell in zip(points, path, strict=True):
            canvas.draw_circle((x, y), PLAYER_RADIUS, colour)
            canvas.draw_seat_marker((x, y), 4.5, seat, WHITE)
            if not 0 <= cell < cell_count:
                canvas.draw_text((x, y + y_offset + 11), "falls", 16, RED)
    canvas.draw_step_label(paths.shape[1] - 1)
    canvas.draw_border()
    return canvas.to_array()
