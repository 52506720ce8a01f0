"""Level-Based Foraging, by the rules of `lbforaging` 2.0.0: two players load food that matches their levels.

Players start on random cells, and food off the border, MIN_FOOD_DISTANCE apart. `Foraging.set_start` sets
another start. An item is collected if its adjacent loaders' levels sum to at least its own. The reward is
half its share of all food levels. The episode terminates when no food remains.

An observation is the (row, column, level) of the visible food in row-major order, of the player and of the
partner, relative to the top left of the player's view. (-1, -1, 0) marks what is absent.

Food items are numbered in row-major order of their cells. The outcome is the order of their collection, if
all are collected. The lower number comes first in a tie.
"""

from itertools import combinations, permutations
from typing import Annotated, Any, NamedTuple

import numpy as np
from gymnasium import spaces
from pydantic import Field

from lipo_envs.core.batched_env import NO_OUTCOME
from lipo_envs.core.compiled_env import CompiledEnv, compile_env_function
from lipo_envs.core.counter_rng import derive_key
from lipo_envs.core.errors import InputError
from lipo_envs.games.options import Horizon, OptionsModel, parse_model

NO_ACTION, NORTH, SOUTH, WEST, EAST, LOAD = range(6)
ROW_OFFSETS = (0, -1, 1, 0, 0, 0)  # by action
COLUMN_OFFSETS = (0, 0, 0, -1, 1, 0)

MAX_PLAYER_LEVEL = 2
MAX_FOOD_LEVEL = 2 * MAX_PLAYER_LEVEL
MIN_FOOD_DISTANCE = 3  # Manhattan, so that a player is never adjacent to two items
MAX_PLACEMENT_ATTEMPTS = 1000
MIN_GRID_SIZE = 4  # the smallest whose interior the players cannot fill
MAX_GRID_SIZE = 64
MAX_FOOD_COUNT = 32
MAX_FOOD_COUNT_WITH_OUTCOMES = 6  # 720 orders

#: The action that moves a player in each direction.
DIRECTIONS = {"north": NORTH, "south": SOUTH, "west": WEST, "east": EAST}
#: Collecting the item that lies furthest in a direction while others remain, or from that side of the item.
PREFERENCE_EVENTS = tuple(
    pattern.format(direction) for pattern in ("collect_{}most", "collect_from_{}") for direction in DIRECTIONS
)

# Indices into the last axis of `players` and `food`, and into `integer_options`.
ROW, COLUMN, LEVEL = range(3)
GRID_SIZE_OPTION, SIGHT_RADIUS_OPTION, COOPERATION_OPTION, HORIZON_OPTION = range(4)


class ForagingArrays(NamedTuple):
    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    outcomes: np.ndarray
    players: np.ndarray  # [env, seat, field]: ROW, COLUMN and LEVEL
    food: np.ndarray  # [env, item, field]. The level is 0 if the item was collected or could not be placed
    total_food_levels: np.ndarray  # [env]: the sum at the start
    collection_order: np.ndarray  # [env, item]: a permutation that begins with the collected items
    collected_counts: np.ndarray  # [env]
    times: np.ndarray  # [env]
    integer_options: np.ndarray


@compile_env_function
def _get_distance(entity: np.ndarray, row: int, column: int) -> int:
    """Return the Manhattan distance from a player or a food item to a cell."""
    return abs(entity[ROW] - row) + abs(entity[COLUMN] - column)


@compile_env_function
def _write_triple(array: np.ndarray, first_index: int, row: int, column: int, level: int) -> None:
    array[first_index + ROW] = row
    array[first_index + COLUMN] = column
    array[first_index + LEVEL] = level


@compile_env_function
def _write_observations(arrays: ForagingArrays, env_index: int) -> None:
    food = arrays.food[env_index]
    radius = arrays.integer_options[SIGHT_RADIUS_OPTION]
    for seat in range(2):
        observation = arrays.observations[env_index, seat]
        player = arrays.players[env_index, seat]
        top = max(0, player[ROW] - radius)
        left = max(0, player[COLUMN] - radius)
        visible_count = 0
        for item in range(len(food)):
            row, column, level = food[item, ROW], food[item, COLUMN], food[item, LEVEL]
            if level and max(abs(row - player[ROW]), abs(column - player[COLUMN])) <= radius:
                _write_triple(observation, 3 * visible_count, row - top, column - left, level)
                visible_count += 1
        for slot in range(visible_count, len(food)):
            _write_triple(observation, 3 * slot, -1, -1, 0)
        _write_triple(observation, 3 * len(food), player[ROW] - top, player[COLUMN] - left, player[LEVEL])

        partner = arrays.players[env_index, 1 - seat]
        row, column = partner[ROW] - top, partner[COLUMN] - left
        # As in lbforaging, a player near the top or left edge sees its partner beyond the radius.
        if min(row, column) >= 0 and max(row, column) <= 2 * radius:
            _write_triple(observation, 3 * len(food) + 3, row, column, partner[LEVEL])
        else:
            _write_triple(observation, 3 * len(food) + 3, -1, -1, 0)


@compile_env_function
def _start_episode(arrays: ForagingArrays, env_index: int) -> None:
    """Initialise the rest of the state, once `players` and `food` are set."""
    arrays.total_food_levels[env_index] = 0
    for item in range(arrays.food.shape[1]):
        arrays.total_food_levels[env_index] += arrays.food[env_index, item, LEVEL]
        arrays.collection_order[env_index, item] = item
    arrays.collected_counts[env_index] = 0
    arrays.times[env_index] = 0
    _write_observations(arrays, env_index)


@compile_env_function
def _sample_integer(seed: int, counter: int, bound: int) -> int:
    return np.int64(derive_key(seed, counter) % np.uint64(bound))  # type: ignore[return-value]


@compile_env_function
def _insert_food(food: np.ndarray, placed_count: int, row: int, column: int, level: int) -> None:
    """Insert an item among the first `placed_count`, keeping them in row-major order."""
    slot = placed_count
    while slot > 0 and (food[slot - 1, ROW] - row) * MAX_GRID_SIZE + food[slot - 1, COLUMN] - column > 0:
        _write_triple(food[slot], 0, food[slot - 1, ROW], food[slot - 1, COLUMN], food[slot - 1, LEVEL])
        slot -= 1
    _write_triple(food[slot], 0, row, column, level)


@compile_env_function
def _reset_env(arrays: ForagingArrays, env_index: int, seed: int) -> None:
    players = arrays.players[env_index]
    food = arrays.food[env_index]
    size = arrays.integer_options[GRID_SIZE_OPTION]
    # Counters 0 to 3 of the random stream go to the players, and then two to each attempt to place food.
    first_cell = _sample_integer(seed, 0, size * size)
    second_cell = (first_cell + 1 + _sample_integer(seed, 1, size * size - 1)) % (size * size)
    for seat in range(2):
        cell = second_cell if seat else first_cell
        level = 1 + _sample_integer(seed, 2 + seat, MAX_PLAYER_LEVEL)
        _write_triple(players[seat], 0, cell // size, cell % size, level)
    team_level = players[0, LEVEL] + players[1, LEVEL]

    placed_count = 0
    for attempt in range(MAX_PLACEMENT_ATTEMPTS):
        interior_cell = _sample_integer(seed, 4 + 2 * attempt, (size - 2) * (size - 2))
        row = 1 + interior_cell // (size - 2)
        column = 1 + interior_cell % (size - 2)
        is_free = _get_distance(players[0], row, column) > 0 and _get_distance(players[1], row, column) > 0
        for item in range(placed_count):
            is_free &= _get_distance(food[item], row, column) >= MIN_FOOD_DISTANCE
        if is_free:
            level = team_level
            if not arrays.integer_options[COOPERATION_OPTION]:
                level = 1 + _sample_integer(seed, 5 + 2 * attempt, team_level)
            _insert_food(food, placed_count, row, column, level)
            placed_count += 1
            if placed_count == len(food):
                break
    for item in range(placed_count, len(food)):
        _write_triple(food[item], 0, -1, -1, 0)
    _start_episode(arrays, env_index)


@compile_env_function
def _get_target_cell(arrays: ForagingArrays, env_index: int, seat: int, action: int) -> tuple[int, int]:
    """Return the (row, column) that the player tries to occupy."""
    player = arrays.players[env_index, seat]
    food = arrays.food[env_index]
    row = player[ROW] + ROW_OFFSETS[action]
    column = player[COLUMN] + COLUMN_OFFSETS[action]
    is_free = min(row, column) >= 0 and max(row, column) < arrays.integer_options[GRID_SIZE_OPTION]
    for item in range(len(food)):
        is_free &= food[item, LEVEL] == 0 or _get_distance(food[item], row, column) > 0
    if is_free:
        return row, column
    return player[ROW], player[COLUMN]


@compile_env_function
def _collect_food(arrays: ForagingArrays, env_index: int, item: int) -> None:
    # The loaders share level / total level between them, and the team's reward is the players' mean.
    arrays.rewards[env_index] += arrays.food[env_index, item, LEVEL] / arrays.total_food_levels[env_index] / 2
    arrays.food[env_index, item, LEVEL] = 0
    order = arrays.collection_order[env_index]
    collected_count = arrays.collected_counts[env_index]
    for index in range(collected_count, len(order)):
        if order[index] == item:
            order[index] = order[collected_count]
    order[collected_count] = item
    arrays.collected_counts[env_index] += 1


@compile_env_function
def _rank_permutation(permutation: np.ndarray) -> int:
    """Return the index of `permutation` in lexicographic order, from its Lehmer code."""
    rank = 0
    for index in range(len(permutation)):
        rank *= len(permutation) - index
        for later_index in range(index + 1, len(permutation)):
            rank += permutation[later_index] < permutation[index]
    return rank


@compile_env_function
def _step_env(arrays: ForagingArrays, env_index: int, actions: np.ndarray) -> None:
    players = arrays.players[env_index]
    food = arrays.food[env_index]
    first_row, first_column = _get_target_cell(arrays, env_index, 0, actions[env_index, 0, 0])
    second_row, second_column = _get_target_cell(arrays, env_index, 1, actions[env_index, 1, 0])
    if first_row != second_row or first_column != second_column:
        _write_triple(players[0], 0, first_row, first_column, players[0, LEVEL])
        _write_triple(players[1], 0, second_row, second_column, players[1, LEVEL])

    arrays.rewards[env_index] = 0
    is_cleared = True
    for item in range(len(food)):
        if food[item, LEVEL] == 0:
            continue
        loader_level = 0
        for seat in range(2):
            is_adjacent = _get_distance(players[seat], food[item, ROW], food[item, COLUMN]) == 1
            if is_adjacent and actions[env_index, seat, 0] == LOAD:
                loader_level += players[seat, LEVEL]
        if loader_level >= food[item, LEVEL]:
            _collect_food(arrays, env_index, item)
        else:
            is_cleared = False

    arrays.times[env_index] += 1
    is_at_horizon = arrays.times[env_index] >= arrays.integer_options[HORIZON_OPTION]
    arrays.terminated[env_index] = is_cleared
    arrays.truncated[env_index] = is_at_horizon and not is_cleared
    arrays.outcomes[env_index] = NO_OUTCOME
    if is_cleared and len(food) <= MAX_FOOD_COUNT_WITH_OUTCOMES:
        arrays.outcomes[env_index] = _rank_permutation(arrays.collection_order[env_index])
    _write_observations(arrays, env_index)


def _detect_events(
    arrays: ForagingArrays, was_present: np.ndarray, actions: np.ndarray
) -> dict[str, np.ndarray]:
    """Return whether each `[env, seat]` caused each event in the last step.

    Args:
        arrays: The state after the step.
        was_present: `[env, item]`, before the step.
        actions: `[env, seat]`.
    """
    food_cells = arrays.food[:, None, :, :LEVEL]
    offsets = arrays.players[:, :, None, :LEVEL] - food_cells  # [env, seat, item, axis]
    is_loading = actions == LOAD
    is_collected = was_present & (arrays.food[..., LEVEL] == 0)
    has_collected = is_loading[..., None] & is_collected[:, None] & (abs(offsets).sum(axis=3) == 1)
    had_choice = was_present.sum(axis=1, keepdims=True) > 1
    events = {"collect": has_collected.any(axis=2), "stay": actions == NO_ACTION}
    events["failed_load"] = is_loading & ~events["collect"]
    for direction, action in DIRECTIONS.items():
        unit_vector = np.array([ROW_OFFSETS[action], COLUMN_OFFSETS[action]])
        extents = np.where(was_present[:, None], food_cells @ unit_vector, -MAX_GRID_SIZE)
        is_furthest = extents == extents.max(axis=2, keepdims=True)
        events[f"collect_{direction}most"] = (has_collected & is_furthest).any(axis=2) & had_choice
        events[f"collect_from_{direction}"] = (has_collected & (offsets @ unit_vector == 1)).any(axis=2)
    return events


class ForagingOptions(OptionsModel):
    """The options of `foraging`. `sight_radius` defaults to `grid_size`."""

    grid_size: int = Field(7, ge=MIN_GRID_SIZE, le=MAX_GRID_SIZE)
    food_count: int = Field(3, ge=1, le=MAX_FOOD_COUNT)
    sight_radius: int | None = Field(None, ge=1, le=MAX_GRID_SIZE)
    force_cooperation: bool = True
    horizon: Horizon = 50


class _Start(OptionsModel):
    players: Annotated[
        list[tuple[int, int, Annotated[int, Field(ge=1, le=MAX_PLAYER_LEVEL)]]],
        Field(min_length=2, max_length=2),
    ]
    food: Annotated[
        list[tuple[int, int, Annotated[int, Field(ge=1, le=MAX_FOOD_LEVEL)]]], Field(min_length=1)
    ]


class Foraging(CompiledEnv):
    """Level-Based Foraging. An outcome such as "2-0-1" lists the food items in their order of collection.

    Attributes:
        options: The options.
        horizon: The maximum length of an episode.
    """

    state_arrays = ("players", "food", "total_food_levels", "collection_order", "collected_counts", "times")
    action_count = LOAD + 1
    reset_env = staticmethod(_reset_env)
    step_env = staticmethod(_step_env)
    event_names = ("collect", "failed_load", "stay", *PREFERENCE_EVENTS)
    event_counts: np.ndarray

    def __init__(self, num_games: int, options: ForagingOptions) -> None:
        food_count = options.food_count
        observation_space = spaces.Box(
            -1, max(options.grid_size - 1, MAX_FOOD_LEVEL), (3 * (food_count + 2),)
        )
        action_space: spaces.Space = spaces.Discrete(LOAD + 1)
        possible_outcomes = None
        if food_count <= MAX_FOOD_COUNT_WITH_OUTCOMES:
            possible_outcomes = ["-".join(map(str, order)) for order in permutations(range(food_count))]
        super().__init__(num_games, [observation_space] * 2, [action_space] * 2, possible_outcomes)
        self.options = options
        self.horizon = options.horizon
        self.sight_radius = options.sight_radius or options.grid_size
        self.players = np.zeros((num_games, 2, 3), np.int64)
        self.food = np.zeros((num_games, food_count, 3), np.int64)
        self.total_food_levels = np.zeros(num_games, np.int64)
        self.collection_order = np.zeros((num_games, food_count), np.int64)
        self.collected_counts = np.zeros(num_games, np.int64)
        self.times = np.zeros(num_games, np.int64)
        self.integer_options = np.array(
            [options.grid_size, self.sight_radius, options.force_cooperation, options.horizon]
        )
        self.bind_arrays(ForagingArrays)
        self.event_counts = np.zeros((num_games, 2, len(self.event_names)), np.uint8)

    def step(self, actions: np.ndarray) -> None:
        was_present = self.food[..., LEVEL] > 0 if self.counts_events else None
        super().step(actions)
        if was_present is not None:
            has_happened = _detect_events(self.arrays, was_present, actions[..., 0])
            np.stack([has_happened[name] for name in self.event_names], axis=2, out=self.event_counts)

    def get_event_weights(self) -> dict[str, list[float]]:
        """A preference is worth as much as an item, so that a detour for it pays."""
        item_reward = 0.5 / self.options.food_count
        preferences = {name: [0.0, item_reward] for name in PREFERENCE_EVENTS}
        return preferences | {"stay": [-item_reward / 100, 0.0, item_reward / 100]}

    def set_start(self, game: int, start: Any) -> None:
        """Replace the state of the environment `game`.

        Args:
            start: `{"players": [[row, column, level], ...], "food": [[row, column, level], ...]}`.

        Raises:
            InputError: `start` is not a possible state of this environment. Nothing is changed.
        """
        parsed = parse_model(_Start, start, "start")
        size = self.options.grid_size
        food_count = self.options.food_count
        if len(parsed.food) > food_count:
            raise InputError(f"start food has {len(parsed.food)} items, and food_count is {food_count}")
        cells = [(row, column) for row, column, _ in parsed.players + parsed.food]
        for cell in cells:
            if min(cell) < 0 or max(cell) >= size:
                raise InputError(f"start has the cell {cell}, outside the grid of grid_size={size}")
            if cells.count(cell) > 1:
                raise InputError(f"start has the cell {cell} twice")
        for first, second in combinations(cells[2:], 2):
            if abs(first[ROW] - second[ROW]) + abs(first[COLUMN] - second[COLUMN]) < MIN_FOOD_DISTANCE:
                raise InputError(
                    f"start food at {first} and {second} must be at least {MIN_FOOD_DISTANCE} moves apart"
                )
        self.players[game] = parsed.players
        self.food[game] = (-1, -1, 0)
        self.food[game, : len(parsed.food)] = sorted(parsed.food)
        _start_episode(self.arrays, game)

    def render(self, game: int) -> np.ndarray:
        from lipo_envs.games.rendering.foraging import draw_foraging

        return draw_foraging(
            self.options.grid_size, self.sight_radius, self.players[game], self.food[game], self.times[game]
        )


def make_env(name: str, num_games: int, **raw_options: Any) -> Foraging:
    """Build `num_games` environments. Raises InputError if an option of `ForagingOptions` is invalid."""
    return Foraging(num_games, parse_model(ForagingOptions, raw_options, "option"))
