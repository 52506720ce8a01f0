"""Overcooked-AI's layouts: the named ones, and the validation of a user's own.

The named layouts are data from HumanCompatibleAI/overcooked_ai (MIT licence, copyright 2019 Center for
Human-Compatible AI). Those that end in `_m` are from sjtu-marl/ZSC-Eval (MIT licence, copyright 2023
xihuai18).
"""

import reprlib
from collections.abc import Mapping
from itertools import combinations_with_replacement
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from lipo_envs.core.errors import InputError, format_unknown_name
from lipo_envs.games.options import OptionsModel, Reward, normalize_name, parse_model
from lipo_envs.games.overcooked_ai_rules import POT_CAPACITY

MAX_GRID_SIDE = 32
MAX_FLOOR_CELLS = 256  # the `features` encoding searches routes from every pose, in quadratic time
MAX_COOK_TIME = 10_000
DEFAULT_RECIPE_VALUE = 20.0
DEFAULT_COOK_TIME = 20
TILE_SYMBOLS = "PXOTDS "  # in the order of the tile constants
START_SYMBOLS = "12"
INGREDIENTS = {"o": "onion", "t": "tomato"}

#: Every recipe, as its ingredients' sorted initials.
RECIPES = tuple(
    "".join(initials)
    for size in range(1, POT_CAPACITY + 1)
    for initials in combinations_with_replacement(INGREDIENTS, size)
)

_CookTime = Annotated[int, Field(ge=1, le=MAX_COOK_TIME)]
_Ingredient = Annotated[Literal["onion", "tomato"], BeforeValidator(normalize_name)]


class _Order(OptionsModel):
    ingredients: list[_Ingredient] = Field(min_length=1, max_length=POT_CAPACITY)

    @property
    def recipe(self) -> str:
        return "".join(sorted(ingredient[0] for ingredient in self.ingredients))


class _ShapingRewards(OptionsModel):
    PLACEMENT_IN_POT_REW: Reward = 3
    DISH_PICKUP_REWARD: Reward = 3
    SOUP_PICKUP_REWARD: Reward = 5


class KitchenLayout(OptionsModel):
    """A kitchen, with the keys of Overcooked-AI's layout files. Only `grid` is required.

    Attributes:
        grid: Rows joined by newlines: `X` is a counter, `P` a pot, `S` a serving cell, `O`, `T` and `D` the
            onion, tomato and dish dispensers, a space floor, and `1` and `2` the starts. It has at most
            MAX_GRID_SIDE rows and columns and MAX_FLOOR_CELLS floor cells, none of them on the border.
        start_all_orders: The orders, each as `{"ingredients": ["onion", "tomato"]}`. By default, all RECIPES.
        start_bonus_orders: The orders whose value is multiplied by `order_bonus`.
        delivery_reward: The value of every recipe. Without it, `recipe_values` gives one for each order, or
            else `onion_value` and `tomato_value` are summed over the ingredients. The default is 20.
        cook_time: The steps for which every recipe cooks. Without it, `recipe_times` applies, or else
            `onion_time` and `tomato_time`, in the same way. The default is 20.
        rew_shaping_params: The shaped rewards.
    """

    grid: str
    start_all_orders: list[_Order] = Field(default_factory=list)
    start_bonus_orders: list[_Order] = Field(default_factory=list)
    order_bonus: Reward = 2
    delivery_reward: Reward | None = None
    recipe_values: list[Reward] | None = None
    onion_value: Reward | None = None
    tomato_value: Reward | None = None
    cook_time: _CookTime | None = None
    recipe_times: list[_CookTime] | None = None
    onion_time: _CookTime | None = None
    tomato_time: _CookTime | None = None
    rew_shaping_params: _ShapingRewards = _ShapingRewards()

    @property
    def rows(self) -> list[str]:
        return self.grid.split("\n")

    @property
    def orders(self) -> list[str]:
        """The recipes that are rewarded."""
        return [order.recipe for order in self.start_all_orders] or list(RECIPES)

    def get_order_value(self, recipe: str) -> float:
        """Return the reward for serving `recipe`, which is one of `orders`, including any bonus."""
        value = self._get_recipe_property(
            recipe, self.delivery_reward, self.recipe_values, self.onion_value, self.tomato_value
        )
        is_bonus = any(order.recipe == recipe for order in self.start_bonus_orders)
        return (DEFAULT_RECIPE_VALUE if value is None else value) * (self.order_bonus if is_bonus else 1)

    def get_cook_time(self, recipe: str) -> int:
        """Return the number of steps for which `recipe` cooks."""
        cook_time = self._get_recipe_property(
            recipe, self.cook_time, self.recipe_times, self.onion_time, self.tomato_time
        )
        return DEFAULT_COOK_TIME if cook_time is None else cook_time

    def _get_recipe_property(
        self, recipe: str, for_all: Any, per_order: list[Any] | None, per_onion: Any, per_tomato: Any
    ) -> Any:
        """Return the first of the three specifications that applies to `recipe`, or None."""
        if for_all is not None:
            return for_all
        if per_order is not None and recipe in self.orders:
            return per_order[self.orders.index(recipe)]
        if per_onion is not None:
            return recipe.count("o") * per_onion + recipe.count("t") * per_tomato
        return None

    @field_validator("grid")
    @classmethod
    def _normalize_grid(cls, grid: str) -> str:
        # Layout files indent their rows. No valid row begins or ends with floor.
        rows = [row.strip() for row in grid.removeprefix("\ufeff").strip().upper().splitlines()]
        if len(rows) > MAX_GRID_SIDE or any(len(row) > MAX_GRID_SIDE for row in rows):
            raise ValueError(f"A grid may have at most {MAX_GRID_SIDE} rows and {MAX_GRID_SIDE} columns")
        symbols = "".join(rows)
        if unknown_symbols := set(symbols) - set(TILE_SYMBOLS + START_SYMBOLS):
            raise ValueError(
                f"The symbol {min(unknown_symbols)!r} is not one of X, P, O, T, D, S, 1, 2 or space"
            )
        if len({len(row) for row in rows}) > 1:
            raise ValueError(
                "Its rows must have equal lengths, and begin and end with a cell that is not floor"
            )
        for symbol in START_SYMBOLS:
            if symbols.count(symbol) != 1:
                raise ValueError(f"It must contain the start cell {symbol} exactly once")
        floor_symbols = set(" " + START_SYMBOLS)
        if floor_symbols & set(rows[0] + rows[-1] + "".join(row[0] + row[-1] for row in rows)):
            raise ValueError("Its border must contain no floor")
        for required_symbols in ("P", "D", "S", "OT"):
            if not set(required_symbols) & set(symbols):
                raise ValueError(f"It must contain at least one {' or '.join(required_symbols)}")
        if sum(symbol in floor_symbols for symbol in symbols) > MAX_FLOOR_CELLS:
            raise ValueError(f"It may have at most {MAX_FLOOR_CELLS} floor cells")
        return "\n".join(rows)

    @model_validator(mode="after")
    def _validate_recipes(self) -> Self:
        if len(set(self.orders)) < len(self.orders):
            raise ValueError("start_all_orders lists a recipe twice")
        for order in self.start_bonus_orders:
            if order.recipe not in self.orders:
                raise ValueError(f"start_bonus_orders has {order.ingredients}, which start_all_orders lacks")
        for key, values in (("recipe_values", self.recipe_values), ("recipe_times", self.recipe_times)):
            if values is not None and (not values or len(values) != len(self.start_all_orders)):
                raise ValueError(
                    f"{key} has {len(values)} entries, and start_all_orders has {len(self.start_all_orders)}"
                )
        if (self.onion_value is None) != (self.tomato_value is None):
            raise ValueError("onion_value and tomato_value must be given together")
        if (self.onion_time is None) != (self.tomato_time is None):
            raise ValueError("onion_time and tomato_time must be given together")
        return self


def _define_layout(grid: str, orders: str = "ooo", bonus_orders: str = "", **keys: Any) -> dict[str, Any]:
    """Expand a grid whose rows are separated by slashes, and orders that are written as initials."""

    def expand_orders(recipes: str) -> list[dict[str, list[str]]]:
        return [{"ingredients": [INGREDIENTS[initial] for initial in recipe]} for recipe in recipes.split()]

    return {
        "grid": grid.replace("/", "\n"),
        "start_all_orders": expand_orders(orders),
        "start_bonus_orders": expand_orders(bonus_orders),
        **keys,
    }


CLASSIC_LAYOUTS = {
    "cramped_room": _define_layout("XXPXX/O  2O/X1  X/XDXSX"),
    "asymmetric_advantages": _define_layout("XXXXXXXXX/O XSXOX S/X   P 1 X/X2  P   X/XXXDXDXXX"),
    "coordination_ring": _define_layout("XXXPX/X 1 P/D2X X/O   X/XOSXX"),
    "forced_coordination": _define_layout("XXXPX/O X1P/O2X X/D X X/XXXSX"),
    "counter_circuit_o_1order": _define_layout("XXXPPXXX/X  2   X/D XXXX S/X  1   X/XXXOOXXX"),
}
ZSC_EVAL_LAYOUTS = {
    name: _define_layout(
        grid, "ooo oot ott oo ot", recipe_values=[20, 20, 20, 10, 10], recipe_times=[20, 20, 20, 10, 10]
    )
    for name, grid in {
        "random0_m": "XXXPX/O X1P/O2X X/D T X/XXXSX",
        "random1_m": "XXXPX/X 1 P/D2X X/O   X/XTSXX",
        "random3_m": "XXXPPXXX/X  2   X/D XXXX S/X  1   X/XOOXXTTX",
    }.items()
}
LAYOUTS = {
    **CLASSIC_LAYOUTS,
    "counter_circuit": _define_layout(
        "XXXPDPXXX/X   2   X/X XXXXX X/X   1   X/XXXOSTXXX",
        orders="ott oot ot",
        bonus_orders="ot",
        onion_value=21,
        tomato_value=13,
        onion_time=15,
        tomato_time=7,
    ),
    "cramped_room_tomato": _define_layout(
        "XXPXX/O  2T/X1  X/XDXSX",
        orders="ooo ttt ot",
        bonus_orders="ot",
        onion_value=15,
        tomato_value=10,
        onion_time=10,
        tomato_time=10,
    ),
    **ZSC_EVAL_LAYOUTS,
}
# The classic layouts' names in older code. The nearest spelling would suggest a different kitchen.
_FORMER_NAMES = dict(
    zip(("simple", "unident_s", "random1", "random0", "random3"), CLASSIC_LAYOUTS, strict=True)
)


def parse_layout(layout: Any) -> KitchenLayout:
    """Validate `layout`: a key of `LAYOUTS`, or a mapping of `KitchenLayout`'s fields.

    Raises:
        InputError: The name is unknown, or the mapping does not describe a valid kitchen.
    """
    if isinstance(layout, str):
        if layout in _FORMER_NAMES:
            raise InputError(f"the layout {layout!r} of older sources is named {_FORMER_NAMES[layout]!r}")
        if layout not in LAYOUTS:
            raise InputError(format_unknown_name("layout", layout, LAYOUTS))
        layout = LAYOUTS[layout]
    if not isinstance(layout, Mapping):
        raise InputError(
            f"layout must be a name or a mapping with the key 'grid', not {reprlib.repr(layout)}"
        )
    return parse_model(KitchenLayout, layout, "layout")
