"""The renderer of the LIPO paper's kitchen. Each food has its own shape, whole and chopped."""

import numpy as np

from lipo_envs.games import overcooked
from lipo_envs.games.rendering import kitchen_sprites as sprites
from lipo_envs.games.rendering.canvas import GREY, TEXT_COLOUR, WHITE, Canvas

PIECE_CENTRES = ((-0.5, 0.38), (0.52, 0.38), (0.0, -0.48))
#: For each food, the functions that draw it whole and draw one chopped piece.
_FOOD_SPRITES = {
    overcooked.TOMATO: (sprites.draw_tomato, sprites.draw_tomato_piece),
    overcooked.LETTUCE: (sprites.draw_lettuce, sprites.draw_lettuce_piece),
    overcooked.ONION: (sprites.draw_onion, sprites.draw_onion_piece),
    overcooked.CARROT: (sprites.draw_carrot, sprites.draw_carrot_piece),
}


def draw_kitchen(state: np.ndarray) -> np.ndarray:
    """Draw one environment's state row."""
    canvas = Canvas(overcooked.SIDE, sprites.FLOOR_COLOURS[0])
    coordinates = np.stack([overcooked.CELL_X, overcooked.CELL_Y], axis=1)
    views = [canvas.create_view((x + 0.5, y + 0.5)) for x, y in coordinates]
    for view, tile in zip(views, overcooked.TILES, strict=True):
        sprites.draw_cell_background(view, tile == overcooked.FLOOR)
    _draw_board(views[overcooked.BOARD_CELL])
    sprites.draw_serving_cell(views[overcooked.DELIVERY_CELL])

    chopped = state[overcooked.CHOPPED]
    for cell in np.flatnonzero(overcooked.TILES != overcooked.FLOOR).tolist():
        _draw_items(views[cell].create_view((0, 0), 0.3), overcooked.get_items_at(state, cell), chopped)
    for seat in range(2):
        cell = state[overcooked.COOK_CELLS + seat]
        front_cell = cell + overcooked.STRIDES[state[overcooked.FACING + seat]]
        held_items = overcooked.get_items_at(state, cell)
        facing = coordinates[front_cell] - coordinates[cell]
        _draw_items(sprites.draw_cook(views[cell], seat, facing, held_items != 0), held_items, chopped)
    corner = views[overcooked.SIDE - 1]  # unreachable, so no item is ever there
    corner.draw_text((0, -0.15), "step", 0.25)
    corner.draw_text((0, 0.15), str(state[overcooked.TIME]), 0.25)
    return canvas.to_array()


def draw_legend_icon(items: int = 0, chopped: int = 0, tile: int = overcooked.COUNTER) -> np.ndarray:
    """Draw a legend icon on white: a set of items, the board or the delivery cell."""
    canvas = Canvas(1)
    cell = canvas.create_view((0.5, 0.5))
    if tile == overcooked.BOARD:
        _draw_board(cell)
    elif tile == overcooked.DELIVERY:
        sprites.draw_serving_cell(cell)
    _draw_items(cell.create_view((0, 0), 0.35 if items & overcooked.PLATE else 0.42), items, chopped)
    return canvas.to_array()


def _draw_board(cell: Canvas) -> None:
    cell.draw_rectangle((-0.45, -0.43), (0.45, 0.43), *sprites.WOOD_COLOURS, 0.025, corner_radius=0.09)
    blade = [(-0.39, -0.35), (-0.31, -0.24), (-0.27, -0.08), (-0.27, 0.12), (-0.39, 0.12)]
    cell.draw_polygon(blade, WHITE, GREY, 0.015)
    cell.draw_line([(-0.36, 0.15), (-0.36, 0.33)], TEXT_COLOUR, 0.065)


def _draw_items(view: Canvas, items: int, chopped: int) -> None:
    foods = [food for food in _FOOD_SPRITES if items & food]
    food_views = [view]
    if items & overcooked.PLATE:
        sprites.draw_plate(view)
        if len(foods) > 1:
            food_views = [view.create_view((-0.5, -0.3), 0.66), view.create_view((0.5, 0.3), 0.66)]
        else:
            food_views = [view.create_view((0, 0), 0.92)]
    for food, food_view in zip(foods, food_views, strict=False):
        draw_whole, draw_piece = _FOOD_SPRITES[food]
        if chopped & food:
            for centre in PIECE_CENTRES:
                draw_piece(food_view.create_view(centre))
        else:
            draw_whole(food_view)
