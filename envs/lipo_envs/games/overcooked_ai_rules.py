"""Overcooked-AI's dynamics and observations, as compiled per-environment functions.

A cell is the index `x * height + y`. A recipe is the index `onion_count + RECIPE_BASE * tomato_count`, and a
soup is the item `SOUP + recipe`. The functions share one file because Numba's cache does not notice a change
to a callee in another file.
"""

from typing import NamedTuple

import numpy as np

from lipo_envs.core.compiled_env import compile_env_function

NORTH, SOUTH, EAST, WEST, STAY, INTERACT = range(6)

# The first six are in the order of their channels in the lossless observation.
POT, COUNTER, ONION_DISPENSER, TOMATO_DISPENSER, DISH_DISPENSER, SERVING_CELL, FLOOR = range(7)

# The first three are in the order of their channels in the lossless observation.
NO_ITEM, DISH, ONION, TOMATO = range(4)
POT_CAPACITY = 3
RECIPE_BASE = POT_CAPACITY + 1
RECIPE_COUNT = RECIPE_BASE**2
SOUP = TOMATO + 1
IDLE_TICK = -1  # the tick of a pot that is empty or has not started cooking
NO_POT = -1

# Indices into the last axis of `cooks`, into `integer_options` and into `shaping_options`.
CELL, DIRECTION, HELD_ITEM = range(3)
HORIZON_OPTION, AUTO_START_OPTION, LOSSLESS_OPTION = range(3)
PLACEMENT_REWARD, DISH_PICKUP_REWARD, SOUP_PICKUP_REWARD, SHAPING_WEIGHT = range(4)

# The first channel of each field of the lossless observation.
COOK_CHANNELS = 0  # self, partner
DIRECTION_CHANNELS = 2  # four for self, four for the partner
TILE_CHANNELS = 10
IDLE_SOUP_CHANNELS = 16  # onion count, tomato count
STARTED_SOUP_CHANNELS = 18  # onion count, tomato count
REMAINING_TIME_CHANNEL = 20
READY_CHANNEL = 21
ITEM_CHANNELS = 22  # dish, onion, tomato
URGENCY_CHANNEL = 25
CHANNEL_COUNT = 26
URGENCY_STEPS = 40

# The first column of each field in one cook's block of the `features` observation.
DIRECTION_FEATURES = 0
HOLDS_ONION, HOLDS_SOUP, HOLDS_DISH, HOLDS_TOMATO = range(4, 8)
ONION_OFFSET, TOMATO_OFFSET, DISH_OFFSET = 8, 10, 12
HELD_SOUP_COUNTS = 16
SERVING_OFFSET = 18
POT_FEATURES = 22
WALL_FEATURES = 42
BLOCK_SIZE = 46
FEATURE_COUNT = 2 * BLOCK_SIZE + 4
# The columns within one pot's features.
POT_EXISTS, POT_IS_EMPTY, POT_IS_FULL, POT_IS_COOKING, POT_IS_READY = range(5)
POT_COUNTS, POT_REMAINING_TIME, POT_OFFSET = 5, 7, 8
POT_FEATURE_COUNT = 10
OBSERVED_POT_COUNT = 2


class OvercookedAIArrays(NamedTuple):
    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    outcomes: np.ndarray
    shaped_rewards: np.ndarray
    cooks: np.ndarray  # [env, seat, field]: CELL, DIRECTION and HELD_ITEM
    items: np.ndarray  # [env, cell]: the item on a counter or in a pot
    ticks: np.ndarray  # [env, cell]: the tick of a pot
    times: np.ndarray  # [env]
    tiles: np.ndarray  # [cell]
    coordinates: np.ndarray  # [cell, axis]
    strides: np.ndarray  # [direction]: the index offset to the adjacent cell
    start_cells: np.ndarray  # [seat]
    pot_cells: np.ndarray  # [pot]
    cook_times: np.ndarray  # [recipe]
    delivery_rewards: np.ndarray  # [recipe]
    is_viable: np.ndarray  # [recipe]: a placement that makes this false earns no shaped reward
    integer_options: np.ndarray
    shaping_options: np.ndarray
    static_channels: np.ndarray  # [cell * CHANNEL_COUNT]: the lossless observation of the tiles alone
    static_features: np.ndarray  # [cell, direction, BLOCK_SIZE]: the features that depend only on the pose
    nearest_pots: np.ndarray  # [cell, direction, OBSERVED_POT_COUNT]: cells, or NO_POT


@compile_env_function
def count_ingredients(soup: int) -> tuple[int, int]:
    """Return the onion count and the tomato count of the item `soup`."""
    return (soup - SOUP) % RECIPE_BASE, (soup - SOUP) // RECIPE_BASE


@compile_env_function
def _is_at_capacity(soup: int) -> bool:
    onion_count, tomato_count = count_ingredients(soup)
    return onion_count + tomato_count == POT_CAPACITY


@compile_env_function
def _write_item_channels(channels: np.ndarray, item: int, tick: int, cook_time: int) -> None:
    """Write an item into the channels of its cell. For a soup that is not in a pot, `tick == cook_time`."""
    if item < SOUP:
        channels[ITEM_CHANNELS + item - DISH] = 1
        return
    first_channel = IDLE_SOUP_CHANNELS if tick == IDLE_TICK else STARTED_SOUP_CHANNELS
    channels[first_channel], channels[first_channel + 1] = count_ingredients(item)
    if tick != IDLE_TICK:
        channels[REMAINING_TIME_CHANNEL] = cook_time - tick
        channels[READY_CHANNEL] = tick == cook_time


@compile_env_function
def write_lossless_observation(
    arrays: OvercookedAIArrays, env_index: int, seat: int, observation: np.ndarray
) -> None:
    """Write the lossless observation of `seat` into the flat array `observation`."""
    for column in range(len(arrays.static_channels)):
        observation[column] = arrays.static_channels[column]
    if arrays.integer_options[HORIZON_OPTION] - arrays.times[env_index] < URGENCY_STEPS:
        for cell in range(len(arrays.tiles)):
            observation[cell * CHANNEL_COUNT + URGENCY_CHANNEL] = 1
    for cell in range(len(arrays.tiles)):
        item = arrays.items[env_index, cell]
        if item != NO_ITEM:
            channels = observation[cell * CHANNEL_COUNT :]
            if arrays.tiles[cell] == POT:
                _write_item_channels(
                    channels, item, arrays.ticks[env_index, cell], arrays.cook_times[item - SOUP]
                )
            else:
                _write_item_channels(channels, item, 0, 0)
    for role in range(2):  # self, then the partner
        cook = arrays.cooks[env_index, seat ^ role]
        channels = observation[cook[CELL] * CHANNEL_COUNT :]
        channels[COOK_CHANNELS + role] = 1
        channels[DIRECTION_CHANNELS + 4 * role + cook[DIRECTION]] = 1
        if cook[HELD_ITEM] != NO_ITEM:
            _write_item_channels(channels, cook[HELD_ITEM], 0, 0)


@compile_env_function
def _write_pot_features(arrays: OvercookedAIArrays, env_index: int, cell: int, features: np.ndarray) -> None:
    soup = arrays.items[env_index, cell]
    tick = arrays.ticks[env_index, cell]
    if soup == NO_ITEM:
        features[POT_IS_EMPTY] = 1
        return
    features[POT_COUNTS], features[POT_COUNTS + 1] = count_ingredients(soup)
    features[POT_IS_FULL] = tick != IDLE_TICK or _is_at_capacity(soup)
    if tick != IDLE_TICK:
        remaining_time = arrays.cook_times[soup - SOUP] - tick
        features[POT_IS_COOKING] = remaining_time > 0
        features[POT_IS_READY] = remaining_time == 0
        features[POT_REMAINING_TIME] = remaining_time


@compile_env_function
def _write_feature_block(arrays: OvercookedAIArrays, env_index: int, seat: int, block: np.ndarray) -> None:
    cook = arrays.cooks[env_index, seat]
    static_features = arrays.static_features[cook[CELL], cook[DIRECTION]]
    for column in range(len(static_features)):
        block[column] = static_features[column]

    item = cook[HELD_ITEM]
    if item == ONION:
        block[HOLDS_ONION] = 1
        block[ONION_OFFSET] = block[ONION_OFFSET + 1] = 0
    elif item == TOMATO:
        block[HOLDS_TOMATO] = 1
        block[TOMATO_OFFSET] = block[TOMATO_OFFSET + 1] = 0
    elif item == DISH:
        block[HOLDS_DISH] = 1
        block[DISH_OFFSET] = block[DISH_OFFSET + 1] = 0
    elif item >= SOUP:
        block[HOLDS_SOUP] = 1
        block[HELD_SOUP_COUNTS], block[HELD_SOUP_COUNTS + 1] = count_ingredients(item)

    for rank in range(OBSERVED_POT_COUNT):
        pot_cell = arrays.nearest_pots[cook[CELL], cook[DIRECTION], rank]
        if pot_cell != NO_POT:
            _write_pot_features(arrays, env_index, pot_cell, block[POT_FEATURES + rank * POT_FEATURE_COUNT :])


@compile_env_function
def write_observations(arrays: OvercookedAIArrays, env_index: int) -> None:
    """Write both seats' observations of the environment `env_index`, in the configured encoding."""
    observations = arrays.observations[env_index]
    for seat in range(2):
        if arrays.integer_options[LOSSLESS_OPTION]:
            write_lossless_observation(arrays, env_index, seat, observations[seat])
            continue
        _write_feature_block(arrays, env_index, seat, observations[seat])
        for column in range(BLOCK_SIZE):
            observations[1 - seat, BLOCK_SIZE + column] = observations[seat, column]
        for axis in range(2):
            position = arrays.coordinates[arrays.cooks[env_index, seat, CELL], axis]
            partner_position = arrays.coordinates[arrays.cooks[env_index, 1 - seat, CELL], axis]
            observations[seat, 2 * BLOCK_SIZE + axis] = partner_position - position
            observations[seat, 2 * BLOCK_SIZE + 2 + axis] = position


@compile_env_function
def _count_active_pots(arrays: OvercookedAIArrays, env_index: int) -> int:
    """Count the pots that are cooking, ready or partly filled. A full, idle pot is not active."""
    active_count = 0
    for cell in arrays.pot_cells:
        soup = arrays.items[env_index, cell]
        if soup != NO_ITEM and (arrays.ticks[env_index, cell] != IDLE_TICK or not _is_at_capacity(soup)):
            active_count += 1
    return active_count


@compile_env_function
def _is_dish_useful(arrays: OvercookedAIArrays, env_index: int, active_pot_count: int) -> bool:
    for cell in range(len(arrays.tiles)):
        if arrays.items[env_index, cell] == DISH:
            return False
    held_dish_count = 0
    for seat in range(2):
        held_dish_count += arrays.cooks[env_index, seat, HELD_ITEM] == DISH
    return held_dish_count < active_pot_count


@compile_env_function
def _interact_with_pot(arrays: OvercookedAIArrays, env_index: int, seat: int, cell: int) -> None:
    cook = arrays.cooks[env_index, seat]
    held_item = cook[HELD_ITEM]
    soup = max(arrays.items[env_index, cell], SOUP)  # an empty pot holds the empty recipe
    tick = arrays.ticks[env_index, cell]
    if held_item == NO_ITEM:
        if soup != SOUP and tick == IDLE_TICK and not arrays.integer_options[AUTO_START_OPTION]:
            arrays.ticks[env_index, cell] = 0
    elif held_item == DISH:
        if tick == arrays.cook_times[soup - SOUP]:
            cook[HELD_ITEM] = soup
            arrays.items[env_index, cell] = NO_ITEM
            arrays.ticks[env_index, cell] = IDLE_TICK
            arrays.shaped_rewards[env_index, seat] = arrays.shaping_options[SOUP_PICKUP_REWARD]
    elif held_item < SOUP and tick == IDLE_TICK and not _is_at_capacity(soup):
        new_soup = soup + (1 if held_item == ONION else RECIPE_BASE)
        arrays.items[env_index, cell] = new_soup
        cook[HELD_ITEM] = NO_ITEM
        if arrays.is_viable[new_soup - SOUP] or not arrays.is_viable[soup - SOUP]:
            arrays.shaped_rewards[env_index, seat] = arrays.shaping_options[PLACEMENT_REWARD]


@compile_env_function
def _apply_interaction(arrays: OvercookedAIArrays, env_index: int, seat: int, active_pot_count: int) -> None:
    """Let `seat` interact with the cell that it faces, and add to the step's rewards."""
    cook = arrays.cooks[env_index, seat]
    held_item = cook[HELD_ITEM]
    cell = cook[CELL] + arrays.strides[cook[DIRECTION]]
    tile = arrays.tiles[cell]
    if tile == POT:
        _interact_with_pot(arrays, env_index, seat, cell)
    elif tile == COUNTER:
        counter_item = arrays.items[env_index, cell]
        if held_item == NO_ITEM or counter_item == NO_ITEM:
            cook[HELD_ITEM] = counter_item
            arrays.items[env_index, cell] = held_item
    elif held_item == NO_ITEM:
        if tile == ONION_DISPENSER:
            cook[HELD_ITEM] = ONION
        elif tile == TOMATO_DISPENSER:
            cook[HELD_ITEM] = TOMATO
        elif tile == DISH_DISPENSER:
            if _is_dish_useful(arrays, env_index, active_pot_count):
                arrays.shaped_rewards[env_index, seat] = arrays.shaping_options[DISH_PICKUP_REWARD]
            cook[HELD_ITEM] = DISH
    elif tile == SERVING_CELL and held_item >= SOUP:
        cook[HELD_ITEM] = NO_ITEM
        arrays.rewards[env_index] += arrays.delivery_rewards[held_item - SOUP]


@compile_env_function
def _turn_cook(arrays: OvercookedAIArrays, env_index: int, seat: int, action: int) -> int:
    """Turn the cook if `action` is a direction, and return the cell that it tries to occupy."""
    cook = arrays.cooks[env_index, seat]
    if action >= STAY:
        return cook[CELL]
    cook[DIRECTION] = action
    adjacent_cell = cook[CELL] + arrays.strides[action]
    return adjacent_cell if arrays.tiles[adjacent_cell] == FLOOR else cook[CELL]


@compile_env_function
def _advance_pots(arrays: OvercookedAIArrays, env_index: int) -> None:
    for cell in arrays.pot_cells:
        soup = arrays.items[env_index, cell]
        if soup == NO_ITEM:
            continue
        tick = arrays.ticks[env_index, cell]
        if tick == IDLE_TICK and arrays.integer_options[AUTO_START_OPTION] and _is_at_capacity(soup):
            tick = 0
        if IDLE_TICK < tick < arrays.cook_times[soup - SOUP]:
            arrays.ticks[env_index, cell] = tick + 1


@compile_env_function
def reset_env(arrays: OvercookedAIArrays, env_index: int, seed: int) -> None:
    """Start an episode. The start is fixed, so `seed` is unused."""
    for seat in range(2):
        arrays.cooks[env_index, seat, CELL] = arrays.start_cells[seat]
        arrays.cooks[env_index, seat, DIRECTION] = NORTH
        arrays.cooks[env_index, seat, HELD_ITEM] = NO_ITEM
    for cell in range(len(arrays.tiles)):
        arrays.items[env_index, cell] = NO_ITEM
        arrays.ticks[env_index, cell] = IDLE_TICK
    arrays.times[env_index] = 0
    write_observations(arrays, env_index)


@compile_env_function
def step_env(arrays: OvercookedAIArrays, env_index: int, actions: np.ndarray) -> None:
    """Resolve the interactions in seat order, then both moves at once, then the cooking."""
    arrays.rewards[env_index] = 0
    active_pot_count = _count_active_pots(arrays, env_index)
    for seat in range(2):
        arrays.shaped_rewards[env_index, seat] = 0
        if actions[env_index, seat, 0] == INTERACT:
            _apply_interaction(arrays, env_index, seat, active_pot_count)
            shaped_reward = arrays.shaped_rewards[env_index, seat]
            arrays.rewards[env_index] += arrays.shaping_options[SHAPING_WEIGHT] * shaped_reward

    cooks = arrays.cooks[env_index]
    first_target = _turn_cook(arrays, env_index, 0, actions[env_index, 0, 0])
    second_target = _turn_cook(arrays, env_index, 1, actions[env_index, 1, 0])
    is_swap = first_target == cooks[1, CELL] and second_target == cooks[0, CELL]
    if first_target != second_target and not is_swap:
        cooks[0, CELL] = first_target
        cooks[1, CELL] = second_target

    _advance_pots(arrays, env_index)
    arrays.times[env_index] += 1
    arrays.truncated[env_index] = arrays.times[env_index] >= arrays.integer_options[HORIZON_OPTION]
    write_observations(arrays, env_index)
