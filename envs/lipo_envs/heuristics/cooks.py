"""Heuristic partners for `overcooked-ai`, after those in JaxAHT's evaluation. They cook only three onions.

They take the nearest source, counters included, and pass items over shared counters if no pot is in reach.
"""

from collections import defaultdict
from functools import lru_cache
from random import Random
from typing import Any

import numpy as np

from lipo_envs.core.errors import InputError
from lipo_envs.games import overcooked_ai_rules as rules
from lipo_envs.games.grid_routes import Route, find_routes
from lipo_envs.games.overcooked_ai import LOSSLESS_INFO_KEY, get_strides
from lipo_envs.games.overcooked_ai_rules import DISH, INTERACT, NO_ITEM, ONION, SOUP, STAY, TOMATO

MOVES = (rules.NORTH, rules.SOUTH, rules.EAST, rules.WEST)
#: The probability of a random move when the cook is in a deadlock or in its partner's way.
RANDOM_MOVE_PROBABILITY = 0.5
_TILE_CHANNELS = slice(rules.TILE_CHANNELS, rules.TILE_CHANNELS + rules.FLOOR)
_DISPENSERS = {ONION: rules.ONION_DISPENSER, DISH: rules.DISH_DISPENSER}

Pose = tuple[int, int]  # a cell and a direction


@lru_cache(maxsize=4096)
def _find_cached_routes(floor_cells: frozenset[int], height: int, pose: Pose) -> dict[int, Route]:
    return find_routes(floor_cells, get_strides(height), *pose, INTERACT)


@lru_cache(maxsize=16)
def _decode_tiles(flags: bytes) -> tuple[list[set[int]], frozenset[int]]:
    """Return the cells of each tile, which must not be changed, and the floor, from `[cell, tile]` flags."""
    is_tile = np.frombuffer(flags, bool).reshape(-1, rules.FLOOR)
    tile_cells = [set(np.flatnonzero(column).tolist()) for column in is_tile.T]
    return tile_cells, frozenset(range(len(is_tile))).difference(*tile_cells)


class _KitchenState:
    """The state that one lossless observation encodes. Every soup is the item SOUP, whatever its recipe."""

    def __init__(self, observation: np.ndarray) -> None:
        self.height = observation.shape[1]
        values = observation.reshape(-1, rules.CHANNEL_COUNT)
        self.tile_cells, self.floor_cells = _decode_tiles(values[:, _TILE_CHANNELS].astype(bool).tobytes())
        cells_by_channel: dict[int, set[int]] = defaultdict(set)
        is_set = values != 0
        is_set[:, _TILE_CHANNELS] = False
        for index in is_set.ravel().nonzero()[0].tolist():
            cells_by_channel[index % rules.CHANNEL_COUNT].add(index // rules.CHANNEL_COUNT)
        self.pose, self.partner_pose = (
            (cell, direction)
            for role in range(2)
            for direction in MOVES
            for cell in cells_by_channel[rules.DIRECTION_CHANNELS + 4 * role + direction]
        )
        self.routes = _find_cached_routes(self.floor_cells, self.height, self.pose)

        self.pots = self.tile_cells[rules.POT]
        self.ready_pots = self.pots & cells_by_channel[rules.READY_CHANNEL]
        self.cooking_pots = cells_by_channel[rules.REMAINING_TIME_CHANNEL]
        #: For each idle pot, the number of ingredients that it lacks.
        self.pot_vacancies = {
            pot: rules.POT_CAPACITY
            - int(sum(values[pot, rules.IDLE_SOUP_CHANNELS : rules.STARTED_SOUP_CHANNELS].tolist()))
            for pot in self.pots - self.ready_pots - self.cooking_pots
        }
        #: The items that are held or on counters, by cell.
        self.items = dict.fromkeys(cells_by_channel[rules.READY_CHANNEL] - self.pots, SOUP)
        for item in (DISH, ONION, TOMATO):
            self.items.update(dict.fromkeys(cells_by_channel[rules.ITEM_CHANNELS + item - DISH], item))
        self.held_item = self.items.get(self.pose[0], NO_ITEM)

    def filter_reachable(self, cells: set[int]) -> set[int]:
        return cells & self.routes.keys()

    def find_item_cells(self, item: int) -> set[int]:
        return {cell for cell, cell_item in self.items.items() if cell_item == item}

    def get_partner_routes(self) -> dict[int, Route]:
        return _find_cached_routes(self.floor_cells, self.height, self.partner_pose)

    def find_free_counters(self) -> set[int]:
        """Return the reachable empty counters. If any counters are shared, return only shared ones."""
        counters = self.filter_reachable(self.tile_cells[rules.COUNTER])
        shared_counters = counters & self.get_partner_routes().keys()
        return (shared_counters or counters) - self.items.keys()

    def find_sources(self, item: int, demand: int) -> set[int]:
        """Return the cells from which to fetch an onion or a dish, of which the pots need `demand`."""
        dispensers = self.filter_reachable(self.tile_cells[_DISPENSERS[item]])
        item_cells = self.find_item_cells(item)
        if self.filter_reachable(self.pots):
            return dispensers | self.filter_reachable(item_cells) if demand else set()
        # The cook can only pass items on. A surplus would block the shared counters for good.
        supply = len(item_cells & {self.partner_pose[0], *self.get_partner_routes()})
        return dispensers if demand > supply else set()


class HeuristicCook:
    """A cook that goes to the nearest target of its current subtask. Subclasses choose its subtasks.

    Args:
        seat: Unused: the observation identifies the cook.
        seed: Seeds the random drops and moves.

    Attributes:
        fills_pots: It carries onions to pots, and starts a full pot that does not start by itself.
        serves_soup: It fetches dishes and serves soup.
        drop_probability: The probability, at each step, that a held onion or dish is routed to a counter.
    """

    fills_pots = False
    serves_soup = False
    drop_probability = 0.0

    def __init__(self, seat: int, seed: int | None = None) -> None:
        self._rng = Random(None if seed is None else int(seed))
        self.reset()

    def reset(self) -> None:
        """Start an episode."""
        self._previous_held_item = NO_ITEM
        self._visited_poses: set[tuple[Pose, Pose]] = set()  # of both cooks, since the held item changed

    def act(self, observation: np.ndarray, reward: float = 0.0, info: dict[str, Any] | None = None) -> int:
        """Return the action for a `lossless` observation, or for a `features` observation and its info.

        Raises:
            InputError: The observation is not from `overcooked-ai`.
        """
        channels = np.asarray((info or {}).get(LOSSLESS_INFO_KEY, observation))
        if channels.ndim != 3 or channels.shape[2] != rules.CHANNEL_COUNT:
            raise InputError(
                f"{type(self).__name__} supports only overcooked-ai, and got an observation of shape "
                f"{channels.shape} without info[{LOSSLESS_INFO_KEY!r}]"
            )
        kitchen = _KitchenState(channels)
        if kitchen.held_item != self._previous_held_item:
            self._previous_held_item = kitchen.held_item
            self._visited_poses.clear()
        if kitchen.held_item == NO_ITEM:
            return self._choose_action(kitchen, self._choose_sources(kitchen))
        return self._choose_action(kitchen, self._choose_destinations(kitchen))

    def _choose_sources(self, kitchen: _KitchenState) -> set[int]:
        """Return the cells with which a cook with empty hands should interact."""
        full_pots = {pot for pot, vacancy in kitchen.pot_vacancies.items() if vacancy == 0}
        if self.fills_pots and (cells := kitchen.filter_reachable(full_pots)):
            return cells
        if self.serves_soup:
            can_serve = kitchen.filter_reachable(kitchen.tile_cells[rules.SERVING_CELL])
            if can_serve and (cells := kitchen.filter_reachable(kitchen.find_item_cells(SOUP))):
                return cells
            # A cook that only serves fetches its dish before any soup is ready.
            if cells := kitchen.find_sources(DISH, len(kitchen.ready_pots) if self.fills_pots else 1):
                return cells
        if self.fills_pots:
            return kitchen.find_sources(ONION, sum(kitchen.pot_vacancies.values()))
        return set()

    def _choose_destinations(self, kitchen: _KitchenState) -> set[int]:
        """Return the cells to which the held item should go. The set is empty if the cook should wait."""
        if kitchen.held_item == SOUP:
            serving_cells = kitchen.filter_reachable(kitchen.tile_cells[rules.SERVING_CELL])
            return serving_cells or kitchen.find_free_counters()
        if self._rng.random() < self.drop_probability or not kitchen.filter_reachable(kitchen.pots):
            return kitchen.find_free_counters()
        if kitchen.held_item == ONION and self.fills_pots:
            open_pots = {pot for pot, vacancy in kitchen.pot_vacancies.items() if vacancy}
            if (cells := kitchen.filter_reachable(open_pots)) or not self.serves_soup:
                return cells
        if kitchen.held_item == DISH and self.serves_soup:
            if cells := kitchen.filter_reachable(kitchen.ready_pots):
                return cells
            if not self.fills_pots:
                return kitchen.filter_reachable(kitchen.cooking_pots)
        return kitchen.find_free_counters()

    def _choose_action(self, kitchen: _KitchenState, targets: set[int]) -> int:
        """Return the next action toward the nearest of `targets`, going around the partner where possible."""
        partner_cell, partner_direction = kitchen.partner_pose
        detours = _find_cached_routes(kitchen.floor_cells - {partner_cell}, kitchen.height, kitchen.pose)
        routes = [detours[cell] for cell in targets if cell in detours]
        route = min(routes or [kitchen.routes[cell] for cell in targets], default=Route(0, STAY))
        if route.step_count:
            poses = (kitchen.pose, kitchen.partner_pose)
            is_obstructed = poses in self._visited_poses
            self._visited_poses.add(poses)
        else:
            is_waiting = targets <= kitchen.cooking_pots
            partner_front_cell = partner_cell + get_strides(kitchen.height)[partner_direction]
            is_obstructed = is_waiting and partner_front_cell == kitchen.pose[0]
        if is_obstructed and self._rng.random() < RANDOM_MOVE_PROBABILITY:
            return self._rng.choice(MOVES)
        return route.next_action


class OnionCook(HeuristicCook):
    """Only fills pots."""

    fills_pots = True


class PlateCook(HeuristicCook):
    """Fetches a dish, waits for a soup and serves it."""

    serves_soup = True


class IndependentCook(HeuristicCook):
    """Serves if a soup is ready, otherwise fills pots, otherwise waits. Puts surplus items on counters."""

    fills_pots = True
    serves_soup = True


class OnionCook10(OnionCook):
    drop_probability = 0.1


class OnionCook90(OnionCook):
    drop_probability = 0.9


class PlateCook10(PlateCook):
    drop_probability = 0.1


class PlateCook90(PlateCook):
    drop_probability = 0.9


class IndependentCook40(IndependentCook):
    drop_probability = 0.4


class IndependentCook60(IndependentCook):
    drop_probability = 0.6
