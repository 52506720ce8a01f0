"""A scripted partner for `overcooked` that helps with any dish. Cells and item sets are as in that module.

Food never comes off the plate, so the cook offers before it commits: it lays food on the shared counters, and
fills the plate or delivers half a salad only after its partner has had time to do otherwise.
"""

from collections.abc import Iterable
from enum import Enum, auto
from random import Random
from typing import Any, NamedTuple

import numpy as np

from lipo_envs.core.errors import InputError, format_unknown_name
from lipo_envs.games import overcooked
from lipo_envs.games.grid_routes import find_routes
from lipo_envs.games.overcooked import BOARD_CELL, DELIVERY_CELL, INTERACT, PLATE, RECIPES, SIDE, WAIT

IDLE_TIMEOUT_STEPS = 10  # slightly more than the longest route to fetch or carry an item
DELIVERY_DEADLINE_STEP = overcooked.HORIZON - 30  # from this step on, any dish is delivered
FOODS = (overcooked.LETTUCE, overcooked.TOMATO, overcooked.ONION, overcooked.CARROT)
ALL_FOODS = sum(FOODS)
MOVES = (overcooked.LEFT, overcooked.RIGHT, overcooked.DOWN, overcooked.UP)
STRIDES = {move: int(overcooked.STRIDES[move]) for move in MOVES}
FLOOR_CELLS = np.flatnonzero(overcooked.TILES == overcooked.FLOOR).tolist()
SHARED_COUNTERS = [y * SIDE + SIDE // 2 for y in range(1, SIDE - 1)]
#: For each cell and facing, the route to each reachable cell.
ROUTES = {
    (cell, facing): find_routes(FLOOR_CELLS, STRIDES, cell, facing, INTERACT)
    for cell in FLOOR_CELLS
    for facing in MOVES
}
#: For each set of foods on the plate, the foods that can still be added.
ADDABLE_FOODS = {
    foods: sum(food for food in FOODS if not food & foods and food | foods in RECIPES.values())
    for foods in (0, *RECIPES.values())
}


class Subtask(Enum):
    """What the cook does with the item that it has fetched."""

    CHOP = auto()
    PLATE = auto()
    PASS = auto()
    STORE = auto()
    DELIVER = auto()


class Task(NamedTuple):
    item: int
    subtask: Subtask


class KitchenState:
    """The state that one observation encodes. `item_cells` is keyed by item, and `cell_items` by cell."""

    def __init__(self, observation: np.ndarray) -> None:
        values = observation[: overcooked.BLOCKED].tolist()
        own_cell, partner_offset, _, _, *item_offsets = (
            round(SIDE * (values[index] + SIDE * values[index + 1]))
            for index in range(0, overcooked.FACINGS, 2)
        )
        partner_cell = own_cell + partner_offset
        self.item_cells = {
            item: own_cell + offset for item, offset in zip((PLATE, *FOODS), item_offsets, strict=True)
        }
        self.cell_items: dict[int, int] = {}
        for item, cell in self.item_cells.items():
            self.cell_items[cell] = self.cell_items.get(cell, 0) | item
        chopped_flags = values[overcooked.IS_CHOPPED :]
        self.chopped_foods = sum(food for food, flag in zip(FOODS, chopped_flags, strict=True) if flag)
        self.plated_foods = self.cell_items[self.item_cells[PLATE]] - PLATE
        facing = MOVES[values[overcooked.FACINGS :].index(1)]
        partner_facing = MOVES[values[overcooked.FACINGS + len(MOVES) :].index(1)]
        self.routes = ROUTES[own_cell, facing]
        self.partner_routes = ROUTES[partner_cell, partner_facing]
        self.held_items = self.cell_items.get(own_cell, 0)
        self.partner_items = self.cell_items.get(partner_cell, 0)
        self.partner_front_cell = partner_cell + STRIDES[partner_facing]
        # Trained partners wait by picking an item up and putting it back. Treating the item as if it stayed
        # on the counter keeps the cook from oscillating between tasks.
        if self.partner_items and self.partner_front_cell in self.filter_free_counters(SHARED_COUNTERS):
            self.item_cells[self.partner_items & PLATE or self.partner_items] = self.partner_front_cell

    def find_reachable_items(self, items: int) -> list[int]:
        """Return those of `items` that the cook can fetch, nearest first."""
        reachable = [item for item, cell in self.item_cells.items() if item & items and cell in self.routes]
        return sorted(reachable, key=lambda item: self.routes[self.item_cells[item]])

    def find_unshared_items(self, items: int) -> list[int]:
        """Return those of `items` that only this cook can fetch, nearest first."""
        return [
            item for item in self.find_reachable_items(items) if self.item_cells[item] not in SHARED_COUNTERS
        ]

    def filter_free_counters(self, cells: Iterable[int]) -> list[int]:
        return [
            cell
            for cell in cells
            if cell not in self.cell_items and overcooked.TILES[cell] == overcooked.COUNTER
        ]

    def get_standby_action(self) -> int:
        """Return the action that goes to the central counter, or waits there."""
        route = self.routes[SHARED_COUNTERS[len(SHARED_COUNTERS) // 2]]
        return route.next_action if route.step_count else WAIT


class ObligingCook:
    """Helps with the dish that its partner starts, and otherwise offers items in turn.

    In seat 0 it chops the food that the partner last held, and lays it on a shared counter. If there is none,
    it starts on lettuce or onion, and offers the next food after IDLE_TIMEOUT_STEPS without progress. If all
    are ignored, it plates the likeliest. In seat 1 it plates any chopped food that fits, passes tomato and
    carrot over if the partner starts nothing or they could complete a salad, and delivers once the dish
    cannot grow, or after the timeout. In both seats it clears cells that block the partner.

    It has to guess the dish of a partner that accepts only a filled plate, or only the first food offered.

    Args:
        seat: 0 or 1.
        seed: Seeds the random moves that it makes when it has no task.
        dish: One of the environment's outcomes. If given, the cook makes that recipe and no other.

    Raises:
        InputError: `seat` or `dish` is invalid, or `act` gets another environment's observation.
    """

    def __init__(self, seat: int, seed: int | None = None, dish: str | None = None) -> None:
        if seat not in (0, 1):
            raise InputError(f"seat must be 0 or 1, not {seat!r}")
        if dish is not None and dish not in RECIPES:
            raise InputError(format_unknown_name("dish", dish, RECIPES))
        self.seat = seat
        self._fixed_recipe = RECIPES[dish] if dish else 0
        self._rng = Random(None if seed is None else int(seed))
        self.reset()

    def reset(self) -> None:
        """Start an episode."""
        self._step_count = 0
        self._idle_step_count = 0  # since the partner did something new, or was last offered an item
        self._seen_events: set[tuple[int, ...]] = set()
        self._partner_hold_steps = dict.fromkeys(FOODS, 0)  # the last step at which it held each food, or 0
        self._partner_facing_counts = dict.fromkeys(FOODS, 0)  # the number of steps that it faced each food
        self._subtask = Subtask.PASS
        self._source_cell = 0
        self._target_counter = 0
        self._previous_held_items = 0
        self._put_down_count = 0

    def act(self, observation: np.ndarray, reward: float = 0.0, info: dict[str, Any] | None = None) -> int:
        """Return the action for `observation`, which has shape `[57]`."""
        if np.shape(observation) != (overcooked.OBSERVATION_SIZE,):
            raise InputError(
                f"ObligingCook supports only overcooked, not observations of shape {np.shape(observation)}"
            )
        kitchen = KitchenState(np.asarray(observation))
        self._update_history(kitchen)
        needed_foods = ADDABLE_FOODS[kitchen.plated_foods] & (self._fixed_recipe or ALL_FOODS)
        if kitchen.held_items == PLATE and self._should_show_plate(kitchen, needed_foods):
            return kitchen.get_standby_action()
        if kitchen.held_items:
            return kitchen.routes[self._choose_destination(kitchen, needed_foods)].next_action

        self._target_counter = 0
        choose_task = self._choose_serving_task if self.seat else self._choose_chopping_task
        if task := choose_task(kitchen, needed_foods) or self._resolve_deadlock(kitchen):
            self._source_cell = kitchen.item_cells[task.item]
            self._subtask = task.subtask
            return kitchen.routes[self._source_cell].next_action
        if self._idle_step_count > IDLE_TIMEOUT_STEPS:
            return self._rng.choice(MOVES)
        return kitchen.get_standby_action()

    def _update_history(self, kitchen: KitchenState) -> None:
        self._step_count += 1
        self._idle_step_count += 1
        partner_items = kitchen.partner_items
        has_put_down = bool(self._previous_held_items and not kitchen.held_items)
        # Only a new event restarts the timeout. Otherwise a partner that repeats one would block it forever.
        events = (
            (partner_items, partner_items & kitchen.chopped_foods),
            (kitchen.chopped_foods, kitchen.plated_foods, 0),
        )
        if has_put_down or not self._seen_events.issuperset(events):
            self._seen_events.update(events)
            self._idle_step_count = 0
        if has_put_down:
            self._put_down_count += 1
        self._previous_held_items = kitchen.held_items
        if partner_items in FOODS:
            is_guessing = not (self._fixed_recipe or any(self._partner_hold_steps.values()))
            if self._subtask is Subtask.CHOP and is_guessing:
                self._subtask = Subtask.STORE  # the partner's first choice overrides the cook's guess
            self._partner_hold_steps[partner_items] = self._step_count
        if (faced_item := kitchen.cell_items.get(kitchen.partner_front_cell)) in FOODS:
            self._partner_facing_counts[faced_item] += 1

    def _choose_chopping_task(self, kitchen: KitchenState, needed_foods: int) -> Task | None:
        """Return the next task of seat 0."""
        if food := kitchen.cell_items.get(BOARD_CELL):
            return Task(food, Subtask.PLATE if self._fixed_recipe else Subtask.PASS)
        if unshared_items := kitchen.find_unshared_items(PLATE | (needed_foods & kitchen.chopped_foods)):
            return Task(unshared_items[0], Subtask.PASS)
        has_started = kitchen.chopped_foods or any(self._partner_hold_steps.values())
        may_guess = self._idle_step_count >= IDLE_TIMEOUT_STEPS or not has_started
        whole_foods = [
            food
            for food in kitchen.find_reachable_items(needed_foods & ~kitchen.chopped_foods)
            if self._fixed_recipe or may_guess or self._partner_hold_steps[food]
        ]
        if whole_foods:
            return Task(max(whole_foods, key=self._get_food_priority), Subtask.CHOP)
        ready_foods = kitchen.find_reachable_items(needed_foods & kitchen.chopped_foods)
        may_plate = self._fixed_recipe or self._idle_step_count >= 2 * IDLE_TIMEOUT_STEPS
        if ready_foods and kitchen.find_reachable_items(PLATE) and may_plate:
            return Task(max(ready_foods, key=self._get_food_priority), Subtask.PLATE)
        return None

    def _choose_serving_task(self, kitchen: KitchenState, needed_foods: int) -> Task | None:
        """Return the next task of seat 1."""
        if (blocking_item := kitchen.cell_items.get(DELIVERY_CELL)) in FOODS:
            return Task(blocking_item, Subtask.STORE)
        can_reach_plate = bool(kitchen.find_reachable_items(PLATE))
        ready_foods = kitchen.find_reachable_items(needed_foods & kitchen.chopped_foods)
        if can_reach_plate and ready_foods:
            return Task(ready_foods[0], Subtask.PLATE)
        unshared_foods = kitchen.find_unshared_items(needed_foods)
        if (
            can_reach_plate
            and kitchen.plated_foods
            and self._is_dish_final(kitchen, needed_foods, unshared_foods)
        ):
            return Task(PLATE, Subtask.DELIVER)
        has_timed_out = self._idle_step_count >= IDLE_TIMEOUT_STEPS
        if unshared_foods and (self._fixed_recipe or has_timed_out or kitchen.plated_foods):
            return Task(unshared_foods[0], Subtask.PASS)
        if kitchen.find_unshared_items(PLATE) or (
            can_reach_plate and self._should_show_plate(kitchen, needed_foods)
        ):
            return Task(PLATE, Subtask.PASS)
        return None

    def _should_show_plate(self, kitchen: KitchenState, needed_foods: int) -> bool:
        """Return whether to hold the plate. Some partners withhold their chopped food until they see that."""
        ready_foods = needed_foods & kitchen.chopped_foods
        if (
            self.seat == 0
            or not ready_foods
            or kitchen.plated_foods
            or kitchen.find_reachable_items(ready_foods)
        ):
            return False
        return IDLE_TIMEOUT_STEPS <= self._idle_step_count < 3 * IDLE_TIMEOUT_STEPS

    def _is_dish_final(self, kitchen: KitchenState, needed_foods: int, unshared_foods: list[int]) -> bool:
        if self._fixed_recipe:
            return kitchen.plated_foods == self._fixed_recipe
        if not needed_foods or self._step_count >= DELIVERY_DEADLINE_STEP:
            return True
        started_foods = kitchen.partner_items | kitchen.cell_items.get(BOARD_CELL, 0) | kitchen.chopped_foods
        timeout = IDLE_TIMEOUT_STEPS * (3 if needed_foods & started_foods else 1)
        return not unshared_foods and self._idle_step_count >= timeout

    def _resolve_deadlock(self, kitchen: KitchenState) -> Task | None:
        """After a double timeout, clear the counter that the partner faces, or move an offered item."""
        if self._idle_step_count < 2 * IDLE_TIMEOUT_STEPS:
            return None
        front_cell = kitchen.partner_front_cell
        blocking_item = kitchen.cell_items.get(front_cell)
        if kitchen.partner_items and front_cell in SHARED_COUNTERS and blocking_item in FOODS:
            return Task(blocking_item, Subtask.STORE)
        offered_foods = 0 if kitchen.plated_foods else self._fixed_recipe or ALL_FOODS
        offered_items = sorted(kitchen.find_reachable_items(PLATE | offered_foods))
        if not offered_items:
            return None
        return Task(offered_items[self._put_down_count % len(offered_items)], Subtask.PASS)

    def _get_food_priority(self, food: int) -> tuple[int, bool, int]:
        """Return a sort key. A partner that passes nothing probably needs a food from the other side."""
        starts_on_own_side = food in (overcooked.LETTUCE, overcooked.ONION)
        return self._partner_hold_steps[food], starts_on_own_side, self._partner_facing_counts[food]

    def _choose_destination(self, kitchen: KitchenState, needed_foods: int) -> int:
        """Return the cell for the held item. The partner may have made the subtask obsolete."""
        held_items = kitchen.held_items
        routes = kitchen.routes
        if self._subtask is Subtask.DELIVER and DELIVERY_CELL not in kitchen.cell_items:
            return DELIVERY_CELL
        if (
            self._subtask is Subtask.CHOP
            and held_items & needed_foods
            and BOARD_CELL not in kitchen.cell_items
        ):
            return BOARD_CELL
        if (
            self._subtask is Subtask.PLATE
            and held_items & needed_foods
            and kitchen.item_cells[PLATE] in routes
        ):
            return kitchen.item_cells[PLATE]
        if self._subtask is Subtask.STORE or not held_items & (needed_foods | PLATE):
            return next(cell for cell in kitchen.filter_free_counters(routes) if cell not in SHARED_COUNTERS)
        free_counters = kitchen.filter_free_counters(SHARED_COUNTERS)  # never empty: there is one per item
        if self._target_counter not in free_counters:
            costs = {
                cell: routes[cell].step_count + kitchen.partner_routes[cell].step_count / 2
                for cell in free_counters
            }
            self._target_counter = min(
                free_counters, key=lambda cell: (cell == self._source_cell, costs[cell])
            )
        return self._target_counter
