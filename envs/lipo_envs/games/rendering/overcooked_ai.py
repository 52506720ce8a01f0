"""The renderer of Overcooked-AI's kitchens: the orders and their values, above the grid."""

from typing import Any

import numpy as np

from lipo_envs.games.overcooked_ai_layouts import START_SYMBOLS, KitchenLayout
from lipo_envs.games.overcooked_ai_rules import IDLE_TICK
from lipo_envs.games.rendering import kitchen_sprites as sprites
from lipo_envs.games.rendering.canvas import FRAME_SIZE, GREEN, TEXT_COLOUR, WHITE, Canvas, get_ring_points

HEADER_HEIGHT = 56  # pixels
ORDER_SPACING = 38  # pixels; all nine recipes fit beside the step label
SOUP_COLOUR = "#f6d978"
FACINGS = np.array([(0, -1), (0, 1), (1, 0), (-1, 0)])  # by direction
_DISPENSED_ITEMS = {"O": "onion", "T": "tomato", "D": "dish"}
_INGREDIENT_SPRITES = {"o": sprites.draw_onion_piece, "t": sprites.draw_tomato_piece}


def draw_kitchen(kitchen: KitchenLayout, state: dict[str, Any], step_count: int) -> np.ndarray:
    """Draw `state`, which is in the format of `OvercookedAI.get_kitchen_state`."""
    canvas = Canvas()
    for index, recipe in enumerate(kitchen.orders):
        order_view = canvas.create_view((24 + ORDER_SPACING * index, 20))
        _draw_item(order_view.create_view((0, 0), 11.5), f"soup:{recipe}")
        order_view.draw_text((0, 26), f"{kitchen.get_order_value(recipe):.3g}", 13)
    canvas.draw_step_label(step_count)

    rows = kitchen.rows
    width, height = len(rows[0]), len(rows)
    cell_size = min(FRAME_SIZE / width, (FRAME_SIZE - HEADER_HEIGHT) / height)
    left = (FRAME_SIZE - width * cell_size) / 2
    top = (FRAME_SIZE + HEADER_HEIGHT - height * cell_size) / 2
    grid = canvas.create_view((left + cell_size / 2, top + cell_size / 2), cell_size)
    for x, y in np.ndindex(width, height):
        sprites.draw_cell_background(grid.create_view((x, y)), rows[y][x] in " " + START_SYMBOLS)
        _draw_tile(grid.create_view((x, y)), rows[y][x])

    for x, y, item, *tick in state["items"]:
        if rows[y][x] == "P":
            recipe = item.removeprefix("soup:")
            _draw_pot_contents(grid.create_view((x, y)), recipe, tick[0], kitchen.get_cook_time(recipe))
        else:
            _draw_item(grid.create_view((x, y), 0.27), item)
    for seat, (x, y, direction, item) in enumerate(state["cooks"]):
        item_view = sprites.draw_cook(grid.create_view((x, y)), seat, FACINGS[direction], item is not None)
        if item is not None:
            _draw_item(item_view, item)
    return canvas.to_array()


def draw_legend_icon(name: str) -> np.ndarray:
    """Draw a legend icon on white.

    Args:
        name: A tile's symbol ("P", "O", "T", "D" or "S"), or an item such as "onion" or "soup:oot".
    """
    canvas = Canvas(1)
    if len(name) == 1:
        _draw_tile(canvas.create_view((0.5, 0.5)), name)
    else:
        _draw_item(canvas.create_view((0.5, 0.5), 0.35), name)
    return canvas.to_array()


def _draw_tile(cell: Canvas, symbol: str) -> None:
    if symbol == "S":
        sprites.draw_serving_cell(cell)
    elif symbol == "P":
        cell.draw_line([(-0.43, 0), (0.43, 0)], TEXT_COLOUR, 0.11)
        cell.draw_circle((0, 0), 0.38, sprites.METAL_COLOUR, TEXT_COLOUR, 0.05)
    elif symbol in _DISPENSED_ITEMS:
        cell.draw_rectangle((-0.45, -0.45), (0.45, 0.45), *sprites.WOOD_COLOURS, 0.025, corner_radius=0.09)
        for x, y in get_ring_points(3, 0.2):
            _draw_item(
                cell.create_view((x, y + 0.04), 0.16 if symbol == "D" else 0.2), _DISPENSED_ITEMS[symbol]
            )


def _draw_pot_contents(cell: Canvas, recipe: str, tick: int, cook_time: int) -> None:
    """Draw the ingredients, in broth once cooking has started, with the remaining steps or a tick mark."""
    view = cell.create_view((0, 0), 0.3)
    if tick != IDLE_TICK:
        view.draw_circle((0, 0), 1.1, SOUP_COLOUR)
    _draw_ingredients(view, recipe)
    badge = cell.create_view((0.3, -0.3))
    if tick == cook_time:
        badge.draw_circle((0, 0), 0.19, GREEN, WHITE, 0.02)
        badge.draw_line([(-0.09, 0), (-0.02, 0.07), (0.09, -0.07)], WHITE, 0.045)
    elif tick != IDLE_TICK:
        remaining_time = str(cook_time - tick)
        badge.draw_circle((0, 0), 0.19, WHITE, TEXT_COLOUR, 0.02)
        badge.draw_text((0, 0), remaining_time, 0.48 / max(2, len(remaining_time)))


def _draw_item(view: Canvas, item: str) -> None:
    if item == "onion":
        sprites.draw_onion(view)
    elif item == "tomato":
        sprites.draw_tomato(view)
    else:
        sprites.draw_plate(view)
        if item != "dish":
            view.draw_circle((0, 0), 1.1, SOUP_COLOUR)
            _draw_ingredients(view, item.removeprefix("soup:"))


def _draw_ingredients(view: Canvas, recipe: str) -> None:
    centres = get_ring_points(len(recipe), 0.53 if len(recipe) > 1 else 0)
    for initial, (x, y) in zip(recipe, centres, strict=True):
        _INGREDIENT_SPRITES[initial](view.create_view((x, y), 0.95))
