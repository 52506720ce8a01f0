"""Scripted members of the suite's four tasks. Each keeps to one solution, in one of two styles.

A style changes what is irrelevant to the solution: the route, or the actions that have no effect.
"""

from itertools import combinations, permutations
from typing import Any

import numpy as np
from suite_envs import COORDINATES, CORNER_CELLS, EDGE_CELLS, GRID_SIZE, MOVES

STYLES = (0, 1)
CELL_WIDTH = 2 / (GRID_SIZE - 1)


class Walker:
    """Walks to the first of its seat's `targets` that is not completed, around the other targets.

    Style 0 moves vertically first, and style 1 horizontally.
    """

    def __init__(self, cells: np.ndarray, targets: list[Any], style: int, noise: float) -> None:
        self.points = COORDINATES[cells]
        self.targets = np.array(targets)  # [seat, rank]
        self.style = style
        self.noise = noise
        self.rng = np.random.default_rng([style, *self.targets.flat])

    def act_batch(self, observations: np.ndarray, seat: int, info: Any) -> np.ndarray:
        targets = self.targets[seat]
        ranks = observations[:, 4 + targets].argmin(axis=1) if len(targets) > 1 else 0
        next_points = observations[:, None, :2] + MOVES * CELL_WIDTH  # [env, action, axis]
        distances = abs(next_points - self.points[targets[ranks]].reshape(-1, 1, 2)).sum(axis=2)
        is_other_target = (next_points[:, :, None] == self.points).all(axis=3).any(axis=2) & (distances > 0)
        actions = (distances + 10 * is_other_target - 0.1 * abs(MOVES[:, self.style])).argmin(axis=1)
        is_random = self.rng.random(len(actions)) < self.noise
        return np.where(is_random, self.rng.integers(len(MOVES), size=len(actions)), actions)


class Signaller:
    """Speaks and understands `code`. Out of turn, its action is `style`."""

    def __init__(self, code: tuple[int, ...], style: int) -> None:
        self.responses = np.array([code, np.argsort(code)])  # [seat, observed symbol]
        self.style = style

    def act_batch(self, observations: np.ndarray, seat: int, info: Any) -> np.ndarray:
        responses = self.responses[seat, observations[:, :3].argmax(axis=1)]
        return np.where(observations[:, 3] == seat, responses, self.style)


def create_scripted_members(task: str) -> list[Any]:
    """Return two members for each solution of `task`. Walkers of style 1 take 10% random actions."""
    if task == "signals":
        return [Signaller(code, style) for code in permutations(range(3)) for style in STYLES]
    solutions = {
        "goals": [[[goal]] * 2 for goal in range(4)],
        "orders": [[order] * 2 for order in permutations(range(3))],
        "roles": [[jobs, sorted({0, 1, 2, 3} - set(jobs))] for jobs in combinations(range(4), 2)],
    }[task]
    cells = CORNER_CELLS if task == "goals" else EDGE_CELLS
    return [Walker(cells, targets, style, 0.1 * style) for targets in solutions for style in STYLES]
