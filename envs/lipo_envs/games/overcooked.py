"""The LIPO paper's multi-recipe kitchen: two cooks, separated by counters, deliver one of six dishes.

`KITCHEN` is the grid: `#` is a counter, `B` the chopping board, `D` the delivery cell and `.` floor. Seat 0
is on the left, and its action takes effect first. The cooks start facing left, on random cells. Each item
starts on a random free counter in rows 1 to 5: the plate in column 3, lettuce and onion in 0 or 3, and
tomato and carrot in 3 or 6. `Overcooked.set_start` sets another start.

A move turns the cook, and advances it if there is floor that way. INTERACT applies to the faced cell:

    to          hold                       and interact with
    chop        nothing                    whole food on the board
    pick up     nothing                    any other item
    put down    anything                   a free counter or delivery cell; for food, also the free board
    plate food  chopped food or the plate  the other one. The plate stays, and must then hold a recipe

A step's reward is the sum of STEP_REWARD, NEW_HOLD_REWARD for each cook that holds an item for the first time
(chopping or plating makes a new item), and DELIVERY_REWARD or else PROGRESS_REWARD if food is chopped or
plated. A plate with food on the delivery cell terminates the episode, and its recipe is the outcome.
Otherwise the episode is truncated at HORIZON.

In an observation, positions and offsets are (x, y) divided by 7, and the rest are flags:

    0-1           the cook's position
    2-17          offsets to the partner, board, delivery cell, plate, lettuce, tomato, onion, carrot
    18-21, 22-25  the cook, then the partner, faces left, right, down, up
    26-29         chopped: lettuce, tomato, onion, carrot
    30-33         blocked to the right, below, to the left, above
    34-38         held: tomato, lettuce, onion, plate, carrot
    39-42         held and chopped: tomato, lettuce, onion, carrot
    43-45         the faced cell is a counter, the board, the delivery cell
    46-49, 52     on the faced cell: tomato, lettuce, onion, plate, and carrot
    50-51         always 0, as in the paper's observation
    53-56         on the faced cell and chopped: tomato, lettuce, onion, carrot

A cell is the index `y * SIDE + x`, and a set of items is a bit mask. A held item is at its cook's cell and
food on the plate is at the plate's cell, so the items' cells also say who holds what.
"""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from lipo_envs.core.batched_env import NO_OUTCOME
from lipo_envs.core.compiled_env import CompiledEnv, compile_env_function
from lipo_envs.core.counter_rng import derive_key
from lipo_envs.core.errors import InputError, format_unknown_name

HORIZON = 200
STEP_REWARD = -0.05
NEW_HOLD_REWARD = 0.5
PROGRESS_REWARD = 1.0
DELIVERY_REWARD = 10.0

KITCHEN = (
    "#######",
    "#..#..#",
    "#..#..#",
    "B..#..D",
    "#..#..#",
    "#..#..#",
    "#######",
)
SIDE = len(KITCHEN)
COUNTER, BOARD, DELIVERY, FLOOR = range(4)
TILES = np.array(["#BD.".index(symbol) for symbol in "".join(KITCHEN)])
CELL_Y, CELL_X = np.divmod(np.arange(SIDE * SIDE), SIDE)
BOARD_CELL = TILES.tolist().index(BOARD)
DELIVERY_CELL = TILES.tolist().index(DELIVERY)

WAIT, LEFT, RIGHT, DOWN, UP, INTERACT = range(6)
STRIDES = np.array([0, -1, 1, SIDE, -SIDE])  # from a cell to its neighbour, by action

ITEMS = ("plate", "lettuce", "tomato", "onion", "carrot")
NUM_ITEMS = len(ITEMS)
PLATE, LETTUCE, TOMATO, ONION, CARROT = (1 << item for item in range(NUM_ITEMS))
RECIPES = {
    "lettuce": LETTUCE,
    "tomato": TOMATO,
    "onion": ONION,
    "carrot": CARROT,
    "tomato+lettuce": TOMATO | LETTUCE,
    "tomato+carrot": TOMATO | CARROT,
}
DISH_OUTCOMES = np.full(1 << NUM_ITEMS, NO_OUTCOME)  # by set of items: the plate, with a recipe on it
DISH_OUTCOMES[[PLATE | foods for foods in RECIPES.values()]] = range(len(RECIPES))

# The first column of each field in an environment's state row.
COOK_CELLS = 0  # per seat
FACING = COOK_CELLS + 2  # per seat, as the action that turns the cook that way
HELD_BEFORE = FACING + 2  # per seat, a bit for each item set that the cook has held
ITEM_CELLS = HELD_BEFORE + 2  # per item
CHOPPED = ITEM_CELLS + NUM_ITEMS  # a set of items
TIME = CHOPPED + 1
STATE_SIZE = TIME + 1

# The first column of each field in an observation.
OWN_POSITION, OFFSETS, FACINGS, IS_CHOPPED, BLOCKED = 0, 2, 18, 26, 30
IN_HAND, IN_HAND_CHOPPED, FRONT_TILE, IN_FRONT, IN_FRONT_CHOPPED = 34, 39, 43, 46, 53
OBSERVATION_SIZE = 57
# The paper's observation orders the items differently from field to field, and has two constant zeros.
_IS_CHOPPED_ORDER = (LETTUCE, TOMATO, ONION, CARROT)
_IN_HAND_ORDER = (TOMATO, LETTUCE, ONION, PLATE, CARROT)
_IN_FRONT_ORDER = (TOMATO, LETTUCE, ONION, PLATE, 0, 0, CARROT)
_FOOD_ORDER = (TOMATO, LETTUCE, ONION, CARROT)
_BLOCKED_ORDER = (RIGHT, DOWN, LEFT, UP)


def _find_cells(tile: int, columns: Sequence[int]) -> list[int]:
    """Return the cells of type `tile` in `columns`, excluding the top and bottom rows."""
    return [y * SIDE + x for x in columns for y in range(1, SIDE - 1) if TILES[y * SIDE + x] == tile]


_FLOOR_CELLS = [_find_cells(FLOOR, (1, 2)), _find_cells(FLOOR, (4, 5))]  # per seat
_REACHABLE_COUNTERS = {
    cell + stride
    for cell in _FLOOR_CELLS[0] + _FLOOR_CELLS[1]
    for stride in STRIDES
    if TILES[cell + stride] == COUNTER
}
# The state columns in the order in which a reset fills them, and the cells that each is sampled from.
_START_COLUMNS = np.array([COOK_CELLS, COOK_CELLS + 1, *range(ITEM_CELLS, ITEM_CELLS + NUM_ITEMS)])
_START_CANDIDATES = [
    *_FLOOR_CELLS,
    *(_find_cells(COUNTER, columns) for columns in [(3,), (0, 3), (3, 6), (0, 3), (3, 6)]),
]
_CANDIDATE_COUNTS = np.array([len(cells) for cells in _START_CANDIDATES])
_PADDED_CANDIDATES = np.array([np.resize(cells, _CANDIDATE_COUNTS.max()) for cells in _START_CANDIDATES])


class OvercookedArrays(NamedTuple):
    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    outcomes: np.ndarray
    state: np.ndarray  # [env, STATE_SIZE]


@compile_env_function
def get_items_at(state: np.ndarray, cell: int) -> int:
    """Return the set of items at `cell`, given one environment's state row."""
    items = 0
    for item in range(NUM_ITEMS):
        items |= (state[ITEM_CELLS + item] == cell) << item
    return items


@compile_env_function
def _move_items(state: np.ndarray, source_cell: int, target_cell: int) -> None:
    for column in range(ITEM_CELLS, ITEM_CELLS + NUM_ITEMS):
        state[column] = target_cell if state[column] == source_cell else state[column]


@compile_env_function
def _apply_interaction(state: np.ndarray, cell: int, front_cell: int) -> bool:
    """Let the cook at `cell` interact with `front_cell`. Return whether a food was chopped or plated."""
    held_items = get_items_at(state, cell)
    front_items = get_items_at(state, front_cell)
    all_items = held_items | front_items
    tile = TILES[front_cell]
    if not held_items:
        if tile == BOARD and front_items & ~state[CHOPPED]:
            state[CHOPPED] |= front_items
            return True
        _move_items(state, front_cell, cell)
    elif not front_items:
        if tile != FLOOR and not (tile == BOARD and held_items & PLATE):
            _move_items(state, cell, front_cell)
    elif DISH_OUTCOMES[all_items] != NO_OUTCOME and all_items & ~state[CHOPPED] == PLATE:
        if held_items & PLATE:
            _move_items(state, front_cell, cell)
        else:
            _move_items(state, cell, front_cell)
        return True
    return False


@compile_env_function
def _write_flags(observation: np.ndarray, first_column: int, items: int, order: tuple[int, ...]) -> None:
    for index in range(len(order)):
        observation[first_column + index] = (items & order[index]) != 0


@compile_env_function
def _write_offset(observation: np.ndarray, first_column: int, origin_cell: int, cell: int) -> None:
    observation[first_column] = (CELL_X[cell] - CELL_X[origin_cell]) / SIDE
    observation[first_column + 1] = (CELL_Y[cell] - CELL_Y[origin_cell]) / SIDE


@compile_env_function
def _write_observations(arrays: OvercookedArrays, env_index: int) -> None:
    state = arrays.state[env_index]
    chopped = state[CHOPPED]
    for seat in range(2):
        observation = arrays.observations[env_index, seat]
        cell = state[COOK_CELLS + seat]
        facing = state[FACING + seat]
        front_cell = cell + STRIDES[facing]
        held_items = get_items_at(state, cell)
        front_items = get_items_at(state, front_cell)

        _write_offset(observation, OWN_POSITION, 0, cell)
        _write_offset(observation, OFFSETS, cell, state[COOK_CELLS + 1 - seat])
        _write_offset(observation, OFFSETS + 2, cell, BOARD_CELL)
        _write_offset(observation, OFFSETS + 4, cell, DELIVERY_CELL)
        for item in range(NUM_ITEMS):
            _write_offset(observation, OFFSETS + 6 + 2 * item, cell, state[ITEM_CELLS + item])
        for index in range(4):
            observation[FACINGS + index] = facing == LEFT + index
            observation[FACINGS + 4 + index] = state[FACING + 1 - seat] == LEFT + index
            observation[BLOCKED + index] = TILES[cell + STRIDES[_BLOCKED_ORDER[index]]] != FLOOR
        for tile in range(FLOOR):
            observation[FRONT_TILE + tile] = TILES[front_cell] == tile
        _write_flags(observation, IS_CHOPPED, chopped, _IS_CHOPPED_ORDER)
        _write_flags(observation, IN_HAND, held_items, _IN_HAND_ORDER)
        _write_flags(observation, IN_HAND_CHOPPED, held_items & chopped, _FOOD_ORDER)
        _write_flags(observation, IN_FRONT, front_items, _IN_FRONT_ORDER)
        _write_flags(observation, IN_FRONT_CHOPPED, front_items & chopped, _FOOD_ORDER)


@compile_env_function
def _reset_env(arrays: OvercookedArrays, env_index: int, seed: int) -> None:
    state = arrays.state[env_index]
    for column in range(STATE_SIZE):
        state[column] = 0
    state[FACING] = state[FACING + 1] = LEFT
    draw_count = 0
    occupied_cells = 0  # a bit mask
    for index in range(len(_START_COLUMNS)):
        # Rejection sampling is uniform over the unoccupied candidates.
        while True:
            candidate = derive_key(seed, draw_count) % np.uint64(_CANDIDATE_COUNTS[index])
            cell = _PADDED_CANDIDATES[index, candidate]
            draw_count += 1
            if not occupied_cells >> cell & 1:
                break
        state[_START_COLUMNS[index]] = cell
        occupied_cells |= 1 << cell
    _write_observations(arrays, env_index)


@compile_env_function
def _step_env(arrays: OvercookedArrays, env_index: int, actions: np.ndarray) -> None:
    state = arrays.state[env_index]
    reward = STEP_REWARD
    has_progressed = False
    for seat in range(2):
        action = actions[env_index, seat, 0]
        cell = state[COOK_CELLS + seat]
        if LEFT <= action <= UP:
            state[FACING + seat] = action
            target_cell = cell + STRIDES[action] if TILES[cell + STRIDES[action]] == FLOOR else cell
            state[COOK_CELLS + seat] = target_cell
            _move_items(state, cell, target_cell)
        elif action == INTERACT:
            has_progressed |= _apply_interaction(state, cell, cell + STRIDES[state[FACING + seat]])
            # Only a cook's own interaction changes what it holds. Chopped food counts as a new item.
            held_items = get_items_at(state, cell)
            held_flag = 1 << (2 * held_items + ((held_items & state[CHOPPED]) != 0))
            if held_items and not state[HELD_BEFORE + seat] & held_flag:
                state[HELD_BEFORE + seat] |= held_flag
                reward += NEW_HOLD_REWARD
    state[TIME] += 1
    outcome = DISH_OUTCOMES[get_items_at(state, DELIVERY_CELL)]
    is_delivered = outcome != NO_OUTCOME
    if is_delivered:
        reward += DELIVERY_REWARD
    elif has_progressed:
        reward += PROGRESS_REWARD
    arrays.rewards[env_index] = reward
    arrays.outcomes[env_index] = outcome
    arrays.terminated[env_index] = is_delivered
    arrays.truncated[env_index] = state[TIME] >= HORIZON and not is_delivered
    _write_observations(arrays, env_index)


class Overcooked(CompiledEnv):
    """The LIPO paper's kitchen. It is not Overcooked-AI, which is in `overcooked_ai`."""

    state_arrays = ("state",)
    outcome_reward = DELIVERY_REWARD
    action_count = INTERACT + 1
    reset_env = staticmethod(_reset_env)
    step_env = staticmethod(_step_env)

    def __init__(self, num_games: int) -> None:
        observation_space = spaces.Box(-1, 1, (OBSERVATION_SIZE,))
        action_space: spaces.Space = spaces.Discrete(INTERACT + 1)
        super().__init__(num_games, [observation_space] * 2, [action_space] * 2, list(RECIPES))
        self.state = np.zeros((num_games, STATE_SIZE), np.int64)
        self.bind_arrays(OvercookedArrays)

    def set_start(self, game: int, start: Mapping[str, Any]) -> None:
        """Rearrange the environment `game`, which was just reset.

        Args:
            start: `{"cooks": [[x, y], [x, y]], "plate": [x, y], ...}`, with a key for each of `ITEMS`.

        Raises:
            InputError: A key is unknown or missing, or a cell is not valid for its cook or item.
        """
        self.state[game, _START_COLUMNS] = _parse_start(start)
        _write_observations(self.arrays, game)

    def render(self, game: int) -> np.ndarray:
        from lipo_envs.games.rendering.overcooked import draw_kitchen

        return draw_kitchen(self.state[game])


def make_env(name: str, num_games: int) -> Overcooked:
    """Build `num_games` kitchens."""
    return Overcooked(num_games)


def _parse_start(start: Any) -> list[int]:
    """Return the cells of the cooks and then of the items."""
    keys = ("cooks", *ITEMS)
    if not isinstance(start, Mapping):
        raise InputError(f"start must be a dict with the keys {', '.join(keys)}, not {reprlib.repr(start)}")
    for key in start:
        if key not in keys:
            raise InputError(format_unknown_name("start key", key, keys))
    if missing_keys := [key for key in keys if key not in start]:
        raise InputError(f"the start lacks {', '.join(missing_keys)}")
    try:
        first_point, second_point = start["cooks"]
    except (TypeError, ValueError):
        raise InputError(
            f"the start's cooks must be [[x, y], [x, y]], not {reprlib.repr(start['cooks'])}"
        ) from None
    cells = [
        _parse_cell("cook 0", first_point, set(_FLOOR_CELLS[0]), "a floor cell on the left"),
        _parse_cell("cook 1", second_point, set(_FLOOR_CELLS[1]), "a floor cell on the right"),
    ]
    for item in ITEMS:
        empty_cells = _REACHABLE_COUNTERS - set(cells)
        cells.append(_parse_cell(item, start[item], empty_cells, "an empty plain counter in a cook's reach"))
    return cells


def _parse_cell(name: str, point: Any, allowed_cells: set[int], description: str) -> int:
    try:
        return {(CELL_X[cell], CELL_Y[cell]): cell for cell in allowed_cells}[tuple(point)]
    except (KeyError, TypeError):
        raise InputError(
            f"the start's {name} must be [x, y] of {description}, not {reprlib.repr(point)}"
        ) from None
