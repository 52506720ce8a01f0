"""The shapes that both kitchens draw.

A cell's view has the cell's side as its unit. An item's view is scaled so that the item's radius is about 1.
"""

import numpy as np

from lipo_envs.games.rendering.canvas import (
    GREEN,
    GREY,
    SEAT_COLOURS,
    TEXT_COLOUR,
    WHITE,
    Canvas,
    get_ring_points,
)

FLOOR_COLOURS = ("#fbf9f4", "#ebe7dd")  # fill and edge, like all pairs here
COUNTER_COLOURS = ("#cfd4da", "#b9c0c8")
WOOD_COLOURS = ("#e6c896", "#96703a")
METAL_COLOUR = "#454c57"
# The foods differ in lightness as well as in hue.
LETTUCE_COLOURS = ("#8fd694", "#1b7a4b")
TOMATO_COLOURS = ("#cf3721", "#7a1a0c")
ONION_COLOURS = ("#e3c2e8", "#74408a")
CARROT_COLOURS = ("#f79a2e", "#9c5200")
EDGE_WIDTH = 0.07


def draw_cell_background(cell: Canvas, is_floor: bool) -> None:
    cell.draw_rectangle((-0.5, -0.5), (0.5, 0.5), *(FLOOR_COLOURS if is_floor else COUNTER_COLOURS), 0.01)


def draw_serving_cell(cell: Canvas) -> None:
    cell.draw_rectangle((-0.46, -0.46), (0.46, 0.46), METAL_COLOUR, corner_radius=0.09)
    for x in (-0.22, 0.04):
        cell.draw_line([(x, -0.2), (x + 0.2, 0), (x, 0.2)], WHITE, 0.07)


def draw_cook(cell: Canvas, seat: int, facing: np.ndarray, is_holding: bool) -> Canvas:
    """Draw a cook from above, facing the unit vector `facing`. Return the view for the item that it holds."""
    colour = SEAT_COLOURS[seat]
    normal = facing[::-1]
    body = cell.create_view(tuple(-0.19 * facing))
    for side in (normal, -normal):
        body.draw_line([0.24 * side, 0.25 * side + 0.18 * facing, 0.18 * side + 0.38 * facing], colour, 0.12)
    body.draw_circle((0, 0), 0.29, colour)
    for x, y in get_ring_points(7, 0.125):
        body.draw_circle((x, y), 0.085, WHITE)
    body.draw_circle((0, 0), 0.13, WHITE)
    body.draw_seat_marker((0, 0), 0.08, seat, colour)
    item_view = cell.create_view(tuple(0.25 * facing), 0.21)
    if is_holding:
        item_view.draw_circle(
            (0, 0), 1.1, FLOOR_COLOURS[0]
        )  # separates the item from arms of a similar colour
    else:
        cell.draw_polygon(
            [0.4 * facing, 0.27 * facing + 0.1 * normal, 0.27 * facing - 0.1 * normal], TEXT_COLOUR
        )
    return item_view


def draw_plate(view: Canvas) -> None:
    view.draw_circle((0, 0), 1.4, WHITE, GREY, EDGE_WIDTH)
    view.draw_circle((0, 0), 1.05, None, COUNTER_COLOURS[0], EDGE_WIDTH)


def draw_lettuce(view: Canvas) -> None:
    view.draw_polygon(
        get_ring_points(64, 0.86 + 0.16 * np.abs(np.sin(np.arange(64) * np.pi / 8))),
        *LETTUCE_COLOURS,
        EDGE_WIDTH,
    )
    view.draw_line([(0, 0.7), (0, -0.6)], LETTUCE_COLOURS[1], EDGE_WIDTH)
    for y in (0.45, 0):
        view.draw_line([(-0.45, y - 0.4), (0, y), (0.45, y - 0.4)], LETTUCE_COLOURS[1], EDGE_WIDTH)


def draw_lettuce_piece(view: Canvas) -> None:
    view.draw_polygon([(-0.48, 0.3), (-0.32, -0.22), (0.48, -0.4), (0.3, 0.2)], *LETTUCE_COLOURS, EDGE_WIDTH)


def draw_tomato(view: Canvas) -> None:
    view.draw_circle((0, 0.05), 0.92, *TOMATO_COLOURS, EDGE_WIDTH)
    view.create_view((0, -0.5)).draw_polygon(
        get_ring_points(10, np.tile([0.5, 0.18], 5)), LETTUCE_COLOURS[0], LETTUCE_COLOURS[1], EDGE_WIDTH / 2
    )


def draw_tomato_piece(view: Canvas) -> None:
    view.draw_circle((0, 0), 0.48, *TOMATO_COLOURS, EDGE_WIDTH)
    for x, y in get_ring_points(4, 0.21):
        view.draw_circle((x, y), 0.085, "#ffd9b0")


def draw_onion(view: Canvas) -> None:
    angles = np.linspace(0.2, 1.8, 24) * np.pi
    for x_scale in (1, 0.45):
        bulb = np.stack([0.85 * x_scale * np.sin(angles), 0.2 - 0.75 * np.cos(angles)], axis=1)
        view.draw_polygon(
            [(0, -1.05), (0.15 * x_scale, -0.65), *bulb, (-0.15 * x_scale, -0.65)], *ONION_COLOURS, EDGE_WIDTH
        )


def draw_onion_piece(view: Canvas) -> None:
    view.draw_circle((0, 0), 0.48, *ONION_COLOURS, EDGE_WIDTH)
    view.draw_circle((0, 0), 0.26, WHITE, ONION_COLOURS[1], EDGE_WIDTH)


def draw_carrot(view: Canvas) -> None:
    for tip in [(0.6, -1.0), (0.95, -0.95), (1.0, -0.6)]:
        view.draw_line([(0.45, -0.45), tip], GREEN, 0.18)
    view.draw_polygon(
        [(-0.95, 0.95), (0.05, -0.62), (0.36, -0.66), (0.66, -0.36), (0.62, -0.05)],
        *CARROT_COLOURS,
        EDGE_WIDTH,
    )
    view.draw_line([(-0.15, -0.28), (0.1, -0.03)], CARROT_COLOURS[1], EDGE_WIDTH)
    view.draw_line([(-0.1, 0.38), (-0.27, 0.21)], CARROT_COLOURS[1], EDGE_WIDTH)


def draw_carrot_piece(view: Canvas) -> None:
    view.draw_rectangle((-0.35, -0.35), (0.35, 0.35), *CARROT_COLOURS, EDGE_WIDTH, corner_radius=0.08)
