"""The instructions for each playable environment, and its mapping from keys to actions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lipo_envs.games import foraging, overcooked, overcooked_ai_rules, rendezvous
from lipo_envs.games.overcooked_ai import ZSC_EVAL_WRONG_DELIVERY_REWARD
from lipo_envs.games.rendering.overcooked import draw_legend_icon as draw_overcooked_icon
from lipo_envs.games.rendering.overcooked_ai import draw_legend_icon
from lipo_envs.registry import make_batched
from lipo_envs.source import EnvSource

KITCHEN_TILE_NAMES = {"O": "onions", "T": "tomatoes", "P": "pot", "D": "dishes", "S": "serving"}


@dataclass(frozen=True)
class Instructions:
    """What the page tells a first-time player.

    Attributes:
        actions: The action of each key: `up`, `down`, `left`, `right`, `wait` and optionally `use`.
        key_captions: What the `arrows`, `wait` and `use` keys do.
        seat_names: The appearance of each seat's player.
        seat_advice: The list of hints for each seat.
        failure_text: The result of an episode without an outcome.
        success_template: The result of an episode with an outcome, which replaces `{}`.
        partner_template: The sentence about a partner's usual outcomes, which replace `{}`.
        legends: Under each heading, images by their captions.
    """

    title: str
    goal: str
    horizon: int
    actions: dict[str, int]
    key_captions: dict[str, str]
    seat_names: tuple[str, str]
    seat_advice: tuple[list[str], list[str]]
    scoring: str
    failure_text: str
    success_template: str = "{}"
    partner_template: str = ""
    legends: dict[str, dict[str, np.ndarray]] = field(default_factory=dict, compare=False)

    def has_same_text(self, other: Instructions) -> bool:
        """Return whether the page would read the same, including the captions of the legends."""
        return self == other and list(map(list, self.legends.values())) == list(
            map(list, other.legends.values())
        )


def create_instructions(source: EnvSource) -> Instructions:
    """Return the instructions for `source`, whose name must be in PLAYABLE_ENVS."""
    return _FACTORIES[source.name](source)


def _create_overcooked_instructions(source: EnvSource) -> Instructions:
    recipes = {
        name: draw_overcooked_icon(overcooked.PLATE | foods, foods)
        for name, foods in overcooked.RECIPES.items()
    }
    items = {name: draw_overcooked_icon(1 << index) for index, name in enumerate(overcooked.ITEMS)}
    tiles = {
        "board": draw_overcooked_icon(tile=overcooked.BOARD),
        "hatch": draw_overcooked_icon(tile=overcooked.DELIVERY),
    }
    return Instructions(
        title="Overcooked",
        goal="Find a recipe that your partner will make, and deliver it in as few steps as you can.",
        horizon=overcooked.HORIZON,
        actions={
            "wait": overcooked.WAIT,
            "left": overcooked.LEFT,
            "right": overcooked.RIGHT,
            "down": overcooked.DOWN,
            "up": overcooked.UP,
            "use": overcooked.INTERACT,
        },
        key_captions={
            "arrows": "move and turn",
            "use": "take, put down or chop what you face",
            "wait": "wait a step",
        },
        seat_names=("blue cook, left", "orange cook, right"),
        seat_advice=(
            [
                "Your partner may know only one recipe, and ignore the others. Wait a few steps, and use "
                "the food that it passes over the middle counter or stands by.",
                "Put the food on the board, and press Space again to chop it.",
                "Take it and put it on the plate. If your partner does not carry that to the hatch, it may "
                "expect a second food, or the plate on the middle counter.",
            ],
            [
                "Only your partner can chop, and it may know only one recipe. If it waits, pass it a food "
                "over the middle counter. If it ignores that one, pass another.",
                "Wait until chopped food is on the plate, or put it there yourself.",
                "Take the plate and put it on the hatch.",
            ],
        ),
        scoring=(
            f"A delivery pays {overcooked.DELIVERY_REWARD:g}, chopping or plating "
            f"{overcooked.PROGRESS_REWARD:g}, and holding something new {overcooked.NEW_HOLD_REWARD:g}. "
            f"Each step costs {-overcooked.STEP_REWARD:g}."
        ),
        failure_text="Out of time",
        success_template="Delivered {}",
        partner_template="With a copy of itself, this partner delivers {}.",
        legends={"Recipes": recipes, "In the kitchen": items | tiles},
    )


def _create_rendezvous_instructions(source: EnvSource) -> Instructions:
    advice = [
        "A key gives you a push, and you glide on. Let go a little before you arrive.",
        "Your partner may know only one landmark. Watch where it heads, or see whether it follows you.",
        "You have met if both of you are inside one landmark's ring after the last step.",
    ]
    return Instructions(
        title="Rendezvous",
        goal="Meet your partner at one of the four landmarks, and stay there.",
        horizon=rendezvous.HORIZON,
        actions={"wait": 0, "left": 1, "right": 2, "down": 3, "up": 4},
        key_captions={"arrows": "push", "wait": "glide for a step"},
        seat_names=("blue point", "orange point"),
        seat_advice=(advice, advice),
        scoring=(
            "Each step pays 1, less half the distance between you, less the distance from your midpoint to "
            "the nearest landmark."
        ),
        failure_text="Did not meet",
        success_template="Met at landmark {}",
        partner_template="With a copy of itself, this partner goes to landmark {}.",
    )


def _create_overcooked_ai_instructions(source: EnvSource) -> Instructions:
    env: Any = make_batched(source.name, 1, **source.options)
    kitchen = env.kitchen
    if env.options.dynamics == "2019":
        cooking_advice = "Put three ingredients into a pot. It then starts to cook by itself."
    else:
        cooking_advice = "Put an order's ingredients into a pot. Start it with Space, with empty hands."
    advice = [
        cooking_advice,
        "When the soup is ready, fetch it with a dish, and take it to the serving cell.",
        "You can pass things over a counter. Your partner may expect you to keep to one task or one route.",
    ]
    is_penalized = env.options.rules == "zsc-eval"
    scoring = "Each order can be served again and again. Any other soup " + (
        f"costs {-ZSC_EVAL_WRONG_DELIVERY_REWARD:g}." if is_penalized else "pays nothing."
    )
    if env.options.shaping_weight:
        scoring += " Filling a pot, and fetching a dish or a soup, also change the score."
    orders = {
        f"{_describe_recipe(recipe)}: {kitchen.get_order_value(recipe):g}": draw_legend_icon(f"soup:{recipe}")
        for recipe in kitchen.orders
    }
    tiles = {
        name: draw_legend_icon(symbol)
        for symbol, name in KITCHEN_TILE_NAMES.items()
        if symbol in kitchen.grid
    }
    return Instructions(
        title="Overcooked-AI",
        goal="Cook and serve as many of the orders as you can, together.",
        horizon=env.horizon,
        actions={
            "wait": overcooked_ai_rules.STAY,
            "left": overcooked_ai_rules.WEST,
            "right": overcooked_ai_rules.EAST,
            "down": overcooked_ai_rules.SOUTH,
            "up": overcooked_ai_rules.NORTH,
            "use": overcooked_ai_rules.INTERACT,
        },
        key_captions={
            "arrows": "move and turn",
            "use": "take, put down or use what you face",
            "wait": "wait a step",
        },
        seat_names=("blue cook", "orange cook"),
        seat_advice=(advice, advice),
        scoring=scoring,
        failure_text="Time is up",
        legends={"Orders, and what they pay": orders, "In the kitchen": tiles},
    )


def _describe_recipe(recipe: str) -> str:
    """Return `2 onion+1 tomato` for the recipe `oot`."""
    counts = {"onion": recipe.count("o"), "tomato": recipe.count("t")}
    return "+".join(f"{count} {ingredient}" for ingredient, count in counts.items() if count)


def _create_foraging_instructions(source: EnvSource) -> Instructions:
    env: Any = make_batched(source.name, 1, **source.options)
    advice = [
        "Stand beside a food, not diagonally, and press Space to load it.",
        "The numbers are levels. A food is collected when the levels of those who load it in the same step "
        "add up to at least its own."
        + (" Here that always takes both of you." if env.options.force_cooperation else ""),
        "Your partner may keep to one order of collection. Watch which food it heads for.",
    ]
    if env.options.sight_radius is not None:
        advice.append(
            f"Your partner sees only food within {env.options.sight_radius} rows and columns of it."
        )
    return Instructions(
        title="Level-Based Foraging",
        goal="Collect all of the food together.",
        horizon=env.horizon,
        actions={
            "wait": foraging.NO_ACTION,
            "left": foraging.WEST,
            "right": foraging.EAST,
            "down": foraging.SOUTH,
            "up": foraging.NORTH,
            "use": foraging.LOAD,
        },
        key_captions={"arrows": "move", "use": "load the food beside you", "wait": "wait a step"},
        seat_names=("blue player", "orange player"),
        seat_advice=(advice, advice),
        scoring="Each food pays in proportion to its level. All of it pays 0.5.",
        failure_text="Out of time" if env.possible_outcomes else "The episode is over",
        success_template="Collected all of the food",
        partner_template=(
            "With a copy of itself, this partner collects in the order {}. "
            "The food is counted from 0, in reading order."
        ),
    )


_FACTORIES: dict[str, Callable[[EnvSource], Instructions]] = {
    "overcooked": _create_overcooked_instructions,
    "overcooked-ai": _create_overcooked_ai_instructions,
    "foraging": _create_foraging_instructions,
    "pmr-circle": _create_rendezvous_instructions,
    "pmr-line": _create_rendezvous_instructions,
}
PLAYABLE_ENVS = tuple(_FACTORIES)
