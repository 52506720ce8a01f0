"""The renderer of the rendezvous environments.

A frame has y upward and a grid of unit squares. The ring around a landmark has the radius OUTCOME_RADIUS, and
a player's tail shows its velocity.
"""

import numpy as np

from lipo_envs.games.rendering.canvas import (
    FRAME_SIZE,
    GREEN,
    PALE_GREY,
    SEAT_COLOURS,
    TEXT_COLOUR,
    WHITE,
    Canvas,
)

AGENT_RADIUS = 0.15
LANDMARK_RADIUS = 0.2
MIN_RADIUS_PIXELS = 5  # keeps an agent visible when the view is zoomed out
MIN_HALF_WIDTH = 3.1
VIEW_MARGIN_FACTOR = 1.18  # the view zooms out to keep each agent inside it, and below the legend
TAIL_SECONDS = 0.3


def draw_rendezvous(
    positions: np.ndarray, velocities: np.ndarray, landmarks: np.ndarray, reach: float, time: int
) -> np.ndarray:
    """Draw the plane with y upward and a grid of unit squares. An agent's tail shows its velocity."""
    half_width = max(MIN_HALF_WIDTH, np.abs(positions).max() * VIEW_MARGIN_FACTOR)
    pixel_size = 2 * half_width / FRAME_SIZE
    canvas = Canvas()
    plane = canvas.create_view((FRAME_SIZE / 2, FRAME_SIZE / 2), 1 / pixel_size)
    positions, velocities, landmarks = (points * (1, -1) for points in (positions, velocities, landmarks))

    for coordinate in range(-int(half_width), int(half_width) + 1):
        width = pixel_size if coordinate else 2 * pixel_size
        plane.draw_line([(coordinate, -half_width), (coordinate, half_width)], PALE_GREY, width)
        plane.draw_line([(-half_width, coordinate), (half_width, coordinate)], PALE_GREY, width)
    for index, (x, y) in enumerate(landmarks):
        plane.draw_circle((x, y), reach, "#dff2ec", GREEN, pixel_size)
        plane.draw_circle((x, y), LANDMARK_RADIUS, GREEN)
        plane.draw_text((x + reach + 5 * pixel_size, y), str(index), 17 * pixel_size, anchor="lm")

    radius = max(AGENT_RADIUS, MIN_RADIUS_PIXELS * pixel_size)
    for position, velocity, colour in zip(positions, velocities, SEAT_COLOURS, strict=True):
        if speed := np.hypot(*velocity):
            normal = velocity[::-1] * (1, -1) / speed * radius
            tip = position - velocity * (TAIL_SECONDS + radius / speed)
            plane.draw_polygon([position + normal, position - normal, tip], colour + "60")
    for position, colour in zip(positions, SEAT_COLOURS, strict=True):
        plane.draw_circle(tuple(position), radius, colour, WHITE, pixel_size)
    # Agents that meet overlap, so the outline of the hidden one is drawn again.
    plane.draw_circle(tuple(positions[0]), radius, None, SEAT_COLOURS[0], radius / 3)

    for seat, colour in enumerate(SEAT_COLOURS):
        canvas.draw_circle((18 + 88 * seat, 18), 6, colour)
        canvas.draw_text((29 + 88 * seat, 18), f"player {seat}", 16, TEXT_COLOUR, "lm")
    canvas.draw_step_label(time)
    canvas.draw_border()
    return canvas.to_array()
