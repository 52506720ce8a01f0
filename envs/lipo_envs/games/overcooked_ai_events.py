"""Overcooked-AI's events, and ZSC-Eval's hidden-reward weights for them.

Events are derived from the states before and after a step, so the compiled rules do not compute them.
"""

import numpy as np

from lipo_envs.games import overcooked_ai_rules as rules
from lipo_envs.games.overcooked_ai_layouts import TILE_SYMBOLS, KitchenLayout, parse_layout

ITEM_KINDS = {"onion": rules.ONION, "tomato": rules.TOMATO, "dish": rules.DISH, "soup": rules.SOUP}
COMMON_EVENTS = (
    *(f"{kind}_to_counter" for kind in ITEM_KINDS),
    *(f"{kind}_from_counter" for kind in ITEM_KINDS),
    "onion_from_dispenser",
    "tomato_from_dispenser",
    "dish_from_dispenser",
    "useful_dish",
    "soup_from_pot",
    "placement",
    "delivery",
    "stay",
)
#: Only kitchens with tomatoes have these. In the others, most would repeat a common event.
RECIPE_EVENTS = (
    "onion_placement",
    "tomato_placement",
    "two_ingredient_delivery",
    "three_ingredient_delivery",
    "move",
)


def get_event_names(kitchen: KitchenLayout) -> tuple[str, ...]:
    return COMMON_EVENTS + RECIPE_EVENTS if _has_tomatoes(kitchen) else COMMON_EVENTS


def get_event_weights(kitchen: KitchenLayout) -> dict[str, list[float]]:
    """Return the weights to try for each event, and for the team's reward as `task`."""
    weights = {"useful_dish": [3.0], "soup_from_pot": [5.0], "placement": [3.0], "stay": [-0.1, 0, 0.1]}
    if _has_tomatoes(kitchen):
        return weights | {
            "onion_placement": [-20, 0],
            "tomato_placement": [-20, 0],
            "two_ingredient_delivery": [-5, 0, 20],
            "three_ingredient_delivery": [-15, 0, 10],
        }
    weights["task"] = [0.1, 1]
    if kitchen.rows == parse_layout("forced_coordination").rows:  # where only one cook reaches each station
        return weights | {
            "onion_from_dispenser": [0, 10],
            "dish_from_dispenser": [0, 10],
            "soup_from_counter": [-20, 0],
        }
    return weights | {
        "onion_from_dispenser": [-20, 0, 10],
        "dish_from_dispenser": [-20, 0, 10],
        "delivery": [-20, 0],
    }


def detect_events(
    arrays: rules.OvercookedAIArrays, previous_cooks: np.ndarray, actions: np.ndarray
) -> dict[str, np.ndarray]:
    """Return whether each `[env, seat]` caused each event in the last step.

    A dish is useful if taking it from the dispenser earns a shaped reward.

    Args:
        arrays: The state after the step.
        previous_cooks: `arrays.cooks` before the step.
        actions: `[env, seat]`.
    """
    cells = arrays.cooks[..., rules.CELL]
    faced_tiles = arrays.tiles[cells + arrays.strides[arrays.cooks[..., rules.DIRECTION]]]
    items = arrays.cooks[..., rules.HELD_ITEM]
    previous_items = previous_cooks[..., rules.HELD_ITEM]
    has_changed = items != previous_items
    taken_kinds = np.where(has_changed, np.minimum(items, rules.SOUP), rules.NO_ITEM)
    released_kinds = np.where(has_changed, np.minimum(previous_items, rules.SOUP), rules.NO_ITEM)
    is_at_counter = faced_tiles == rules.COUNTER
    is_at_pot = faced_tiles == rules.POT

    events = {"stay": actions == rules.STAY, "move": cells != previous_cooks[..., rules.CELL]}
    for name, kind in ITEM_KINDS.items():
        source = "pot" if kind == rules.SOUP else "dispenser"
        events[f"{name}_to_counter"] = (released_kinds == kind) & is_at_counter
        events[f"{name}_from_counter"] = (taken_kinds == kind) & is_at_counter
        events[f"{name}_from_{source}"] = (taken_kinds == kind) & ~is_at_counter
    events["useful_dish"] = events["dish_from_dispenser"] & (arrays.shaped_rewards != 0)
    events["onion_placement"] = (released_kinds == rules.ONION) & is_at_pot
    events["tomato_placement"] = (released_kinds == rules.TOMATO) & is_at_pot
    events["placement"] = events["onion_placement"] | events["tomato_placement"]
    events["delivery"] = has_changed & (faced_tiles == rules.SERVING_CELL)
    ingredient_counts = sum(np.divmod(previous_items - rules.SOUP, rules.RECIPE_BASE))
    events["two_ingredient_delivery"] = events["delivery"] & (ingredient_counts == 2)
    events["three_ingredient_delivery"] = events["delivery"] & (ingredient_counts == 3)
    return events


def _has_tomatoes(kitchen: KitchenLayout) -> bool:
    return TILE_SYMBOLS[rules.TOMATO_DISPENSER] in kitchen.grid
