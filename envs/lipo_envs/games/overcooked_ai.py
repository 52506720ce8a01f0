"""Overcooked-AI (Carroll et al., NeurIPS 2019): two cooks fill pots, and serve the cooked soup on dishes.

Actions 0 to 3 turn the cook north, south, east or west, and advance it if there is floor. Cooks that would
collide or swap cells do not move. Action 4 stays, and 5 interacts with the faced cell, seat 0 first.

The reward is the value of each order served. By default, a cook's shaped reward is 3 for placing an
ingredient in a pot, 3 for taking a useful dish and 5 for collecting a soup. `dynamics="2019"` needs 3
ingredients in every order. `OvercookedAI.set_start` sets the initial state.
"""

from collections import Counter
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium import spaces
from pydantic import BeforeValidator, Field

from lipo_envs.core.compiled_env import CompiledEnv
from lipo_envs.core.errors import InputError
from lipo_envs.games import overcooked_ai_events as events
from lipo_envs.games import overcooked_ai_rules as rules
from lipo_envs.games.grid_routes import find_routes
from lipo_envs.games.options import Horizon, OptionsModel, Reward, normalize_name, parse_model
from lipo_envs.games.overcooked_ai_layouts import (
    CLASSIC_LAYOUTS,
    RECIPES,
    START_SYMBOLS,
    TILE_SYMBOLS,
    ZSC_EVAL_LAYOUTS,
    KitchenLayout,
    parse_layout,
)

#: The info key that holds the lossless observation, if the encoding is `features`.
LOSSLESS_INFO_KEY = "lossless"
ZSC_EVAL_WRONG_DELIVERY_REWARD = -10.0
MAX_EVALUATION_OBSERVATION_VALUES = 2**24  # per seat, over all environments that evaluation steps at once

_RECIPE_INDICES = {recipe: recipe.count("o") + rules.RECIPE_BASE * recipe.count("t") for recipe in RECIPES}
#: Each item, by its name in a start state.
ITEMS: dict[str | None, int] = {
    None: rules.NO_ITEM,
    "onion": rules.ONION,
    "tomato": rules.TOMATO,
    "dish": rules.DISH,
}
ITEMS.update((f"soup:{recipe}", rules.SOUP + index) for recipe, index in _RECIPE_INDICES.items())
_ITEM_NAMES = {item: name for name, item in ITEMS.items()}
_Name = BeforeValidator(normalize_name)


class OvercookedAIOptions(OptionsModel):
    """The options of `overcooked-ai`. `make_env` fills in `dynamics` and `rules` from the layout."""

    layout: Annotated[Any, _Name] = "cramped_room"
    dynamics: Annotated[Literal["2019", "current"] | None, _Name] = None
    rules: Annotated[Literal["overcooked-ai", "zsc-eval"] | None, _Name] = None
    observation_encoding: Annotated[Literal["lossless", "features"], _Name] = "lossless"
    shaping_weight: Reward = 0.0
    horizon: Horizon = 400


class _Start(OptionsModel):
    cooks: Annotated[
        list[tuple[int, int, Annotated[int, Field(ge=0, le=3)], str | None]],
        Field(min_length=2, max_length=2),
    ]
    items: list[tuple[int, int, str] | tuple[int, int, str, int]] = Field(default_factory=list)


class OvercookedAI(CompiledEnv):
    """Overcooked-AI's kitchens. `rewards` is sparse unless the option `shaping_weight` is set.

    Attributes:
        kitchen: The layout, with its `rows` and `orders`.
        options: The options, with the layout's defaults filled in.
        horizon: The length of an episode.
        coordinates: `[cell, axis]`. `coordinates[cooks[..., CELL]]` is each cook's (x, y).
    """

    state_arrays = ("cooks", "items", "ticks", "times")
    action_count = rules.INTERACT + 1
    reset_env = staticmethod(rules.reset_env)
    step_env = staticmethod(rules.step_env)
    event_counts: np.ndarray

    def __init__(self, num_games: int, kitchen: KitchenLayout, options: OvercookedAIOptions) -> None:
        self.kitchen = kitchen
        self.options = options
        self.horizon = options.horizon
        self.width = len(kitchen.rows[0])
        self.height = len(kitchen.rows)
        self._is_lossless = options.observation_encoding == "lossless"
        self._build_recipe_tables()
        self._build_grid_tables()

        max_count = max(rules.POT_CAPACITY, int(self.cook_times.max()))
        if self._is_lossless:
            observation_space = spaces.Box(0, max_count, (self.width, self.height, rules.CHANNEL_COUNT))
        else:
            max_side = max(self.width, self.height)
            observation_space = spaces.Box(-max_side, max(max_side, max_count), (rules.FEATURE_COUNT,))
        action_space: spaces.Space = spaces.Discrete(rules.INTERACT + 1)
        super().__init__(num_games, [observation_space] * 2, [action_space] * 2)
        self.evaluation_games = min(
            self.evaluation_games, MAX_EVALUATION_OBSERVATION_VALUES // self.layout.observation_size
        )

        if self._is_lossless:
            self.layout.informative_columns = self._find_informative_columns()

        self.shaped_rewards = np.zeros((num_games, 2))
        self.cooks = np.zeros((num_games, 2, 3), np.int64)
        # Valid cells from the start, because compiled code does not check bounds.
        self.cooks[..., rules.CELL] = self.start_cells
        self.items = np.full((num_games, len(self.tiles)), rules.NO_ITEM, np.int32)
        self.ticks = np.full((num_games, len(self.tiles)), rules.IDLE_TICK, np.int32)
        self.times = np.zeros(num_games, np.int64)
        self.integer_options = np.array([options.horizon, options.dynamics == "2019", self._is_lossless])
        shaping = kitchen.rew_shaping_params
        self.shaping_options = np.array(
            [
                shaping.PLACEMENT_IN_POT_REW,
                shaping.DISH_PICKUP_REWARD,
                shaping.SOUP_PICKUP_REWARD,
                options.shaping_weight,
            ],
            np.float64,
        )
        self.bind_arrays(rules.OvercookedAIArrays)
        self.event_names = events.get_event_names(kitchen)
        self.event_counts = np.zeros((num_games, 2, len(self.event_names)), np.uint8)

    def step(self, actions: np.ndarray) -> None:
        previous_cooks = self.cooks.copy() if self.counts_events else None
        super().step(actions)
        if previous_cooks is not None:
            has_happened = events.detect_events(self.arrays, previous_cooks, actions[..., 0])
            np.stack([has_happened[name] for name in self.event_names], axis=2, out=self.event_counts)

    def get_event_weights(self) -> dict[str, list[float]]:
        return events.get_event_weights(self.kitchen)

    def observe(self, game: int, seat: int) -> tuple[Any, dict[str, Any]]:
        """Return one seat's observation and info.

        `features` omits the walls and the counters' items, which a scripted policy needs. With that encoding
        the info therefore holds the lossless observation.
        """
        observation, info = super().observe(game, seat)
        if not self._is_lossless:
            channels = np.empty((self.width, self.height, rules.CHANNEL_COUNT), np.float32)
            rules.write_lossless_observation(self.arrays, range(self.num_games)[game], seat, channels.ravel())
            info[LOSSLESS_INFO_KEY] = channels
        return observation, info

    def get_kitchen_state(self, env_index: int) -> dict[str, list[list[Any]]]:
        """Return the state of one environment, in the format that `set_start` takes."""
        cooks = [
            [*self.coordinates[cell].tolist(), direction, _ITEM_NAMES[item]]
            for cell, direction, item in self.cooks[env_index].tolist()
        ]
        items = []
        for cell in np.flatnonzero(self.items[env_index]):
            item = self.items[env_index, cell]
            entry = [*self.coordinates[cell].tolist(), _ITEM_NAMES[item]]
            if self.tiles[cell] == rules.POT:
                entry.append(int(self.ticks[env_index, cell]))
            elif item >= rules.SOUP:
                entry.append(int(self.cook_times[item - rules.SOUP]))
            items.append(entry)
        return {"cooks": cooks, "items": items}

    def set_start(self, game: int, start: Any) -> None:
        """Replace the state of the environment `game`, which was just reset.

        Args:
            start: `{"cooks": [[x, y, direction, item or None], ...], "items": [[x, y, item], ...]}`. A
                direction is a move's action. An item is "onion", "tomato", "dish" or a soup such as
                "soup:oot". A soup in a pot has a fourth entry: the steps it has cooked, or -1 if it is idle.

        Raises:
            InputError: `start` is not a possible state of this kitchen. Nothing is changed.
        """
        parsed = parse_model(_Start, start, "start")
        cooks = [
            (self._parse_cell(f"cooks[{seat}]", x, y, [rules.FLOOR], "floor"), direction, _parse_item(name))
            for seat, (x, y, direction, name) in enumerate(parsed.cooks)
        ]
        if cooks[0][rules.CELL] == cooks[1][rules.CELL]:
            raise InputError("start cooks are on the same cell")
        items = np.full(len(self.tiles), rules.NO_ITEM)
        ticks = np.full(len(self.tiles), rules.IDLE_TICK)
        for index, (x, y, name, *tick) in enumerate(parsed.items):
            field = f"items[{index}]"
            cell = self._parse_cell(field, x, y, [rules.COUNTER, rules.POT], "a counter or a pot")
            if items[cell] != rules.NO_ITEM:
                raise InputError(f"start {field} is at ({x}, {y}), which already holds an item")
            items[cell] = _parse_item(name)
            if self.tiles[cell] == rules.POT:
                if items[cell] < rules.SOUP:
                    raise InputError(f"start {field} is {name!r}, but a pot can hold only a soup")
                cook_time = self.cook_times[items[cell] - rules.SOUP]
                if not tick or not rules.IDLE_TICK <= tick[0] <= cook_time:
                    raise InputError(f"start {field} needs a tick from -1 to {cook_time} as its last entry")
                ticks[cell] = tick[0]
        self.cooks[game] = cooks
        self.items[game] = items
        self.ticks[game] = ticks
        rules.write_observations(self.arrays, game)

    def render(self, game: int) -> np.ndarray:
        from lipo_envs.games.rendering.overcooked_ai import draw_kitchen

        return draw_kitchen(self.kitchen, self.get_kitchen_state(game), self.times[game])

    def _parse_cell(self, field: str, x: int, y: int, allowed_tiles: list[int], description: str) -> int:
        cell = x * self.height + y
        if not (0 <= x < self.width and 0 <= y < self.height and self.tiles[cell] in allowed_tiles):
            raise InputError(f"start {field} is at ({x}, {y}), which is not {description}")
        return cell

    def _find_informative_columns(self) -> tuple[int, ...]:
        """Return the columns of the lossless observation that play can change, with one cell's urgency."""
        is_floor = self.tiles == rules.FLOOR
        is_pot = self.tiles == rules.POT
        can_hold_item = is_floor.copy()
        faced_cells = np.flatnonzero(is_floor)[:, None] + self.strides
        can_hold_item[faced_cells] |= self.tiles[faced_cells] == rules.COUNTER

        is_informative = np.zeros((len(self.tiles), rules.CHANNEL_COUNT), bool)
        is_informative[is_floor, : rules.TILE_CHANNELS] = True
        is_informative[can_hold_item, rules.ITEM_CHANNELS] = True
        is_informative[can_hold_item | is_pot, rules.READY_CHANNEL] = True
        is_informative[is_pot, rules.REMAINING_TIME_CHANNEL] = True
        is_informative[0, rules.URGENCY_CHANNEL] = True
        for offset, dispenser in enumerate((rules.ONION_DISPENSER, rules.TOMATO_DISPENSER)):
            if dispenser in self.tiles:
                is_informative[is_pot, rules.IDLE_SOUP_CHANNELS + offset] = True
                is_informative[can_hold_item | is_pot, rules.STARTED_SOUP_CHANNELS + offset] = True
                is_informative[can_hold_item, rules.ITEM_CHANNELS + 1 + offset] = True
        return tuple(np.flatnonzero(is_informative).tolist())

    def _build_recipe_tables(self) -> None:
        is_zsc_eval = self.options.rules == "zsc-eval"
        orders = self.kitchen.orders
        self.cook_times = np.zeros(rules.RECIPE_COUNT, np.int64)
        self.delivery_rewards = np.full(
            rules.RECIPE_COUNT, ZSC_EVAL_WRONG_DELIVERY_REWARD if is_zsc_eval else 0.0
        )
        self.is_viable = np.ones(rules.RECIPE_COUNT, bool)
        for recipe, index in _RECIPE_INDICES.items():
            self.cook_times[index] = self.kitchen.get_cook_time(recipe)
            if recipe in orders:
                self.delivery_rewards[index] = self.kitchen.get_order_value(recipe)
            if is_zsc_eval:
                self.is_viable[index] = any(Counter(recipe) <= Counter(order) for order in orders)

    def _build_grid_tables(self) -> None:
        symbols = [row[x] for x in range(self.width) for row in self.kitchen.rows]
        self.tiles = np.array(
            [rules.FLOOR if symbol in START_SYMBOLS else TILE_SYMBOLS.index(symbol) for symbol in symbols]
        )
        self.coordinates = np.array(list(np.ndindex(self.width, self.height)))
        self.strides = np.array(list(get_strides(self.height).values()))
        self.start_cells = np.array([symbols.index(symbol) for symbol in START_SYMBOLS])
        self.pot_cells = np.flatnonzero(self.tiles == rules.POT).copy()

        channels = np.zeros((len(self.tiles), rules.CHANNEL_COUNT), np.float32)
        for tile in range(rules.FLOOR):
            channels[:, rules.TILE_CHANNELS + tile] = self.tiles == tile
        self.static_channels = channels.ravel()
        if self._is_lossless:
            # Unused, but of the same types, so that both encodings share one compiled function.
            self.static_features = np.zeros((1, 1, 1), np.float32)
            self.nearest_pots = np.zeros((1, 1, 1), np.int64)
        else:
            self.static_features, self.nearest_pots = _build_pose_tables(
                tuple(self.tiles.tolist()), self.height
            )


def make_env(name: str, num_games: int, **raw_options: Any) -> OvercookedAI:
    """Build `num_games` kitchens. The options are the fields of `OvercookedAIOptions`.

    Raises:
        InputError: An option or the layout is invalid.
    """
    options = parse_model(OvercookedAIOptions, raw_options, "option")
    kitchen = parse_layout(options.layout)
    layout_name = options.layout if isinstance(options.layout, str) else None
    if options.dynamics is None:
        options.dynamics = "2019" if layout_name in CLASSIC_LAYOUTS else "current"
    if options.rules is None:
        options.rules = "zsc-eval" if layout_name in ZSC_EVAL_LAYOUTS else "overcooked-ai"
    if options.dynamics == "2019" and any(len(order) != rules.POT_CAPACITY for order in kitchen.orders):
        raise InputError(
            f"dynamics='2019' cooks only soups of {rules.POT_CAPACITY} ingredients, and the layout has "
            "smaller orders. Use dynamics='current'"
        )
    return OvercookedAI(num_games, kitchen, options)


def get_strides(height: int) -> dict[int, int]:
    """Return the index offset to the adjacent cell in each direction, for a grid of `height` rows."""
    return {rules.NORTH: -1, rules.SOUTH: 1, rules.EAST: height, rules.WEST: -height}


def _parse_item(name: str | None) -> int:
    key = name
    if name is not None:
        kind, separator, initials = name.lower().partition(":")
        key = kind + separator + "".join(sorted(initials))
    if key not in ITEMS:
        raise InputError(
            f"start has the unknown item {name!r:.40}. Use 'onion', 'tomato', 'dish', or a soup of 1 to "
            f"{rules.POT_CAPACITY} ingredients such as 'soup:oot'"
        )
    return ITEMS[key]


@lru_cache(maxsize=16)
def _build_pose_tables(tiles: tuple[int, ...], height: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `static_features` and `nearest_pots`, which `OvercookedAIArrays` describes."""
    static_features = np.zeros((len(tiles), 4, rules.BLOCK_SIZE), np.float32)
    nearest_pots = np.full((len(tiles), 4, rules.OBSERVED_POT_COUNT), rules.NO_POT)
    offset_columns = {
        rules.ONION_DISPENSER: [rules.ONION_OFFSET],
        rules.TOMATO_DISPENSER: [rules.TOMATO_OFFSET],
        rules.DISH_DISPENSER: [rules.DISH_OFFSET],
        rules.SERVING_CELL: [rules.SERVING_OFFSET],
        rules.POT: [
            rules.POT_FEATURES + rank * rules.POT_FEATURE_COUNT + rules.POT_OFFSET
            for rank in range(rules.OBSERVED_POT_COUNT)
        ],
    }
    strides = get_strides(height)
    floor_cells = {cell for cell, tile in enumerate(tiles) if tile == rules.FLOOR}
    for cell in floor_cells:
        for direction in strides:
            features = static_features[cell, direction]
            features[rules.DIRECTION_FEATURES + direction] = 1
            features[rules.WALL_FEATURES :] = [
                cell + stride not in floor_cells for stride in strides.values()
            ]
            routes = find_routes(floor_cells, strides, cell, direction, rules.INTERACT)
            # Ties go to the smallest y, then to the smallest x.
            ranking = sorted((route.step_count, target % height, target) for target, route in routes.items())
            for tile, columns in offset_columns.items():
                targets = [target for *_, target in ranking if tiles[target] == tile]
                for rank, (column, target) in enumerate(zip(columns, targets, strict=False)):
                    features[column : column + 2] = np.subtract(divmod(target, height), divmod(cell, height))
                    if tile == rules.POT:
                        features[column - rules.POT_OFFSET + rules.POT_EXISTS] = 1
                        nearest_pots[cell, direction, rank] = target
    return static_features, nearest_pots
