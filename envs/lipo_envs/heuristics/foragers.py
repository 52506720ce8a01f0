"""Heuristic partners for `foraging`, after those in JaxAHT's evaluation.

They assume the default `sight_radius`, which covers the grid. With less, they choose among the food that they
see, in coordinates that shift as they move, and walk at random when they see none.
"""

from abc import ABC, abstractmethod
from collections import deque
from random import Random
from typing import Any, NamedTuple

import numpy as np

from lipo_envs.core.errors import InputError
from lipo_envs.games.foraging import COLUMN_OFFSETS, EAST, LOAD, NO_ACTION, NORTH, ROW_OFFSETS, SOUTH, WEST

MOVES = (NORTH, SOUTH, WEST, EAST)
#: The probability of waiting when both players' cells repeat, which breaks a symmetric deadlock.
BACKOFF_PROBABILITY = 0.5

Cell = tuple[int, int]  # a row and a column


class ForagingState(NamedTuple):
    """The state that one observation encodes."""

    cell: Cell
    partner_cell: Cell | None  # None if the partner is out of sight
    food_levels: dict[Cell, int]  # in row-major order


def _get_distance(first: Cell, second: Cell) -> int:
    return abs(first[0] - second[0]) + abs(first[1] - second[1])


def _get_neighbours(cell: Cell) -> dict[int, Cell]:
    """Return the cell to which each move leads."""
    return {move: (cell[0] + ROW_OFFSETS[move], cell[1] + COLUMN_OFFSETS[move]) for move in MOVES}


def _find_first_move(state: ForagingState, goal_cells: set[Cell]) -> int:
    """Return the first move of a shortest path to one of `goal_cells`, or NO_ACTION if there is none."""
    # The observation lacks the grid's size, but food is never on the border.
    max_index = max(*state.cell, *(state.partner_cell or ()), *(max(cell) + 1 for cell in state.food_levels))
    first_moves = {state.cell: NO_ACTION}
    queue = deque(first_moves)
    while queue:
        cell = queue.popleft()
        if cell in goal_cells:
            return first_moves[cell]
        for move, neighbour in _get_neighbours(cell).items():
            is_free = neighbour not in state.food_levels and neighbour != state.partner_cell
            if (
                is_free
                and neighbour not in first_moves
                and 0 <= min(neighbour) <= max(neighbour) <= max_index
            ):
                first_moves[neighbour] = move if cell == state.cell else first_moves[cell]
                queue.append(neighbour)
    return NO_ACTION


class HeuristicForager(ABC):
    """A player that walks to one of the cells that `choose_goal_cells` returns, and loads there.

    Args:
        seat: Unused: the observation identifies the player.
        seed: Seeds its random choices.
    """

    def __init__(self, seat: int, seed: int | None = None) -> None:
        self._rng = Random(None if seed is None else int(seed))
        self.reset()

    def reset(self) -> None:
        """Start an episode."""
        self._start_cell: Cell | None = None
        self._visited_cells: set[tuple[Cell, Cell | None]] = set()  # of both players, since the last load

    def act(self, observation: np.ndarray, reward: float = 0.0, info: dict[str, Any] | None = None) -> int:
        """Return the action for `observation`. Raises InputError if it is not from `foraging`."""
        state = self._decode_observation(np.asarray(observation))
        if self._start_cell is None:
            self._start_cell = state.cell
        if not state.food_levels:
            return self._rng.choice(MOVES)
        goal_cells = self.choose_goal_cells(state)
        if state.cell in goal_cells:
            self._visited_cells.clear()
            return LOAD
        cells = (state.cell, state.partner_cell)
        if not goal_cells or (cells in self._visited_cells and self._rng.random() < BACKOFF_PROBABILITY):
            return NO_ACTION
        self._visited_cells.add(cells)
        return _find_first_move(state, goal_cells)

    @abstractmethod
    def choose_goal_cells(self, state: ForagingState) -> set[Cell]:
        """Return the cells from which to load, given a state with visible food. An empty set means wait."""

    def _decode_observation(self, observation: np.ndarray) -> ForagingState:
        is_valid = observation.ndim == 1 and len(observation) >= 9 and len(observation) % 3 == 0
        # The fourth value from the end is the player's own level.
        if not (
            is_valid and observation[-4] >= 1 and observation.min() >= -1 and not (observation % 1).any()
        ):
            raise InputError(
                f"{type(self).__name__} supports only foraging, and got an observation of shape "
                f"{observation.shape} that is not (row, column, level) triples"
            )
        *food, player, partner = observation.astype(int).reshape(-1, 3).tolist()
        return ForagingState(
            cell=(player[0], player[1]),
            partner_cell=(partner[0], partner[1]) if partner[2] else None,
            food_levels={(row, column): level for row, column, level in food if level},
        )


class RankingForager(HeuristicForager):
    """Goes to the food that comes first by `get_sort_key`, or last if `is_reversed`."""

    is_reversed = False

    def choose_goal_cells(self, state: ForagingState) -> set[Cell]:
        ranking = sorted(state.food_levels, key=lambda cell: self.get_sort_key(state, cell))
        return set(_get_neighbours(ranking[-1 if self.is_reversed else 0]).values())

    @abstractmethod
    def get_sort_key(self, state: ForagingState, food_cell: Cell) -> Any:
        """Return the key by which the food at `food_cell` is ranked. Ties keep row-major order."""


class RowMajorForager(RankingForager):
    """Collects the food from top to bottom, and then from left to right."""

    def get_sort_key(self, state: ForagingState, food_cell: Cell) -> Cell:
        return food_cell


class ColumnMajorForager(RankingForager):
    """Collects the food from left to right, and then from top to bottom."""

    def get_sort_key(self, state: ForagingState, food_cell: Cell) -> Cell:
        return food_cell[1], food_cell[0]


class NearestFirstForager(RankingForager):
    """Collects the food in order of its Manhattan distance from the player's start."""

    def get_sort_key(self, state: ForagingState, food_cell: Cell) -> int:
        return _get_distance(self._start_cell or state.cell, food_cell)


class LowestLevelForager(RankingForager):
    """Collects the food in order of its level."""

    def get_sort_key(self, state: ForagingState, food_cell: Cell) -> int:
        return state.food_levels[food_cell]


class GreedyForager(RankingForager):
    """Goes to the food that is currently nearest to its partner."""

    def get_sort_key(self, state: ForagingState, food_cell: Cell) -> int:
        return _get_distance(state.partner_cell or state.cell, food_cell)


class ReverseRowMajorForager(RowMajorForager):
    is_reversed = True


class ReverseColumnMajorForager(ColumnMajorForager):
    is_reversed = True


class FarthestFirstForager(NearestFirstForager):
    is_reversed = True


class HighestLevelForager(LowestLevelForager):
    is_reversed = True


class EntitledForager(HeuristicForager):
    """Draws an axis per item, waits until its partner is adjacent on it, then takes the opposite side."""

    def reset(self) -> None:
        super().reset()
        self._axes: dict[Cell, int] = {}

    def choose_goal_cells(self, state: ForagingState) -> set[Cell]:
        partner_cell = state.partner_cell
        for food_cell in state.food_levels:
            axis = self._axes.setdefault(food_cell, self._rng.randrange(2))
            if (
                partner_cell
                and _get_distance(food_cell, partner_cell) == 1
                and food_cell[axis] != partner_cell[axis]
            ):
                return {(2 * food_cell[0] - partner_cell[0], 2 * food_cell[1] - partner_cell[1])}
        return set()
