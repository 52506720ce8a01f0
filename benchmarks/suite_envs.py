"""The suite's environments, named as a user's own (`suite_envs:NAME`) so that no preset applies.

Four small tasks have known solutions, which differ in the goal, the order of subtasks, the roles or the
signals. An episode that succeeds returns 1, and its outcome names the solution.
"""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import combinations, permutations
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box, Discrete

from lipo_envs import NO_OUTCOME, BatchedEnv, make_batched

GRID_SIZE = 5
CELL_COUNT = GRID_SIZE**2
MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])  # [action, (row, column)]
_POINTS = np.stack(np.divmod(np.arange(CELL_COUNT), GRID_SIZE), axis=1)
#: `[cell, action]`: the cell after the move. A move off the grid has no effect.
NEXT_CELLS = (_POINTS[:, None] + MOVES).clip(0, GRID_SIZE - 1) @ (GRID_SIZE, 1)
#: `[cell, (row, column)]`, from -1 to 1.
COORDINATES = (_POINTS / (GRID_SIZE - 1) * 2 - 1).astype(np.float32)
CORNER_CELLS = np.array([0, 4, 20, 24])
#: The middle of each edge. Any two are 4 moves apart, so every route through them has the same length.
EDGE_CELLS = np.array([2, 10, 14, 22])


class GridTask(BatchedEnv):
    """Two agents on a 5 x 5 grid, who may share a cell. Each starts at random, at no target.

    An agent observes its own coordinates, its partner's, and `flag_count` flags of the task.
    """

    state_arrays = ("cells", "times", "progress")
    target_cells: ClassVar[np.ndarray]
    #: An agent is at a target within this many moves of its cell.
    target_radius = 0
    horizon: ClassVar[int]

    def __init__(self, num_games: int, possible_outcomes: Sequence[str], flag_count: int) -> None:
        observation_space = Box(-1, 1, (4 + flag_count,), np.float32)
        super().__init__(num_games, [observation_space] * 2, [Discrete(len(MOVES))] * 2, possible_outcomes)
        self.cells = np.zeros((num_games, 2), np.int64)
        self.times = np.zeros(num_games, np.int64)
        #: `[env, target]`: 0 until the target is completed. A subclass defines the other values.
        self.progress = np.zeros((num_games, len(self.target_cells)), np.int64)
        distances = abs(_POINTS[:, None] - _POINTS[self.target_cells]).sum(axis=2)
        self._is_at_target = distances <= self.target_radius  # [cell, target]
        self._start_cells = np.flatnonzero(~self._is_at_target.any(axis=1))

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> None:
        start_count = len(self._start_cells)
        self.cells[games] = self._start_cells[np.stack([seeds, seeds // start_count], axis=1) % start_count]
        self.times[games] = 0
        self.progress[games] = 0
        self._write_observations()

    def step(self, actions: np.ndarray) -> None:
        self.cells[:] = NEXT_CELLS[self.cells, actions[:, :, 0]]
        self.times += 1
        self._apply_rules(self._is_at_target[self.cells])
        self.terminated[:] = self.outcomes != NO_OUTCOME
        self.truncated[:] = (self.times >= self.horizon) & ~self.terminated
        self._write_observations()

    @abstractmethod
    def _apply_rules(self, is_at_target: np.ndarray) -> None:
        """Write `progress`, `rewards` and `outcomes`, given `[env, seat, target]` flags."""

    def _write_observations(self) -> None:
        coordinates = COORDINATES[self.cells]
        self.observations[:, :, :2] = coordinates
        self.observations[:, :, 2:4] = coordinates[:, ::-1]


def _build_outcome_table(rows: Sequence[Sequence[int]], value_count: int) -> np.ndarray:
    """Return an array that holds each row's index at the position `row`, and NO_OUTCOME elsewhere."""
    table = np.full((value_count,) * len(rows[0]), NO_OUTCOME)
    table[tuple(np.transpose(rows))] = np.arange(len(rows))
    return table


class Goals(GridTask):
    """The only reward is for both agents being in the same corner at once. 4 solutions."""

    target_cells = CORNER_CELLS
    horizon = 20
    outcome_reward = 1.0

    def __init__(self, num_games: int) -> None:
        super().__init__(num_games, ["top left", "top right", "bottom left", "bottom right"], flag_count=0)

    def _apply_rules(self, is_at_target: np.ndarray) -> None:
        is_reached = is_at_target[:, 0] & is_at_target[:, 1]
        self.rewards[:] = is_reached.any(axis=1)
        self.outcomes[:] = np.where(self.rewards, is_reached.argmax(axis=1), NO_OUTCOME)


class Orders(GridTask):
    """Items A, B and C each pay 1/3 once, when both agents are within a move of it. 6 solutions: the orders.

    The flags say which items have been collected. `progress` holds each item's rank in the order, from 1.
    """

    target_cells = EDGE_CELLS[:3]
    target_radius = 1
    horizon = 30

    def __init__(self, num_games: int) -> None:
        orders = ["".join(order) for order in permutations("ABC")]
        super().__init__(num_games, orders, flag_count=3)
        ranks = [[order.index(item) + 1 for item in "ABC"] for order in orders]
        self._outcome_table = _build_outcome_table(ranks, value_count=4)

    def _apply_rules(self, is_at_target: np.ndarray) -> None:
        is_collected = is_at_target[:, 0] & is_at_target[:, 1] & (self.progress == 0)
        self.progress += is_collected * (self.progress.max(axis=1, keepdims=True) + 1)
        self.rewards[:] = is_collected.any(axis=1) / 3
        self.outcomes[:] = self._outcome_table[tuple(self.progress.T)]

    def _write_observations(self) -> None:
        super()._write_observations()
        self.observations[:, :, 4:] = self.progress[:, None] > 0


class Roles(GridTask):
    """Jobs A to D each pay 1/4 once, and each agent can do two. 6 solutions: the divisions of the jobs.

    An agent does a job by entering its cell, and seat 0 wins a tie. The flags say which jobs are done, and
    what share of its two jobs the agent has done. `progress` holds 1 + the seat that did each job.
    """

    target_cells = EDGE_CELLS
    horizon = 16
    JOBS_PER_SEAT = 2

    def __init__(self, num_games: int) -> None:
        divisions = ["".join(jobs) for jobs in combinations("ABCD", self.JOBS_PER_SEAT)]
        super().__init__(num_games, [f"seat 0 does {jobs}" for jobs in divisions], flag_count=5)
        workers = [[1 if job in jobs else 2 for job in "ABCD"] for jobs in divisions]
        self._outcome_table = _build_outcome_table(workers, value_count=3)

    def _apply_rules(self, is_at_target: np.ndarray) -> None:
        self.rewards[:] = 0
        for seat in range(2):
            has_capacity = (self.progress == seat + 1).sum(axis=1, keepdims=True) < self.JOBS_PER_SEAT
            is_completed = is_at_target[:, seat] & (self.progress == 0) & has_capacity
            self.progress[is_completed] = seat + 1
            self.rewards += is_completed.any(axis=1) / 4
        self.outcomes[:] = self._outcome_table[tuple(self.progress.T)]

    def _write_observations(self) -> None:
        super()._write_observations()
        self.observations[:, :, 4:8] = self.progress[:, None] > 0
        for seat in range(2):
            self.observations[:, seat, 8] = (self.progress == seat + 1).sum(axis=1) / self.JOBS_PER_SEAT


class Signals(BatchedEnv):
    """A signalling game with 3 cues and 3 messages. 6 solutions: the codes.

    An episode has a round for each cue, in random order. In a round's first step the speaker (seat 0)
    observes the cue and sends a message. In its second the listener observes the message, and earns 1/3 by
    naming the cue. The other seat's action has no effect. Both also observe which step of the round it is.

    If all three answers are right and the messages differ, the outcome is the whole code: "code 201" means
    that cues 0, 1 and 2 were sent as messages 2, 0 and 1.
    """

    state_arrays = ("cues", "code", "times", "correct_counts")
    PERMUTATIONS = np.array(list(permutations(range(3))))

    def __init__(self, num_games: int) -> None:
        codes = [f"code {''.join(map(str, code))}" for code in self.PERMUTATIONS]
        super().__init__(num_games, [Box(0, 1, (4,), np.float32)] * 2, [Discrete(3)] * 2, codes)
        self.cues = np.zeros((num_games, 3), np.int64)  # [env, round]
        self.code = np.zeros((num_games, 3), np.int64)  # [env, cue]: the message that was sent
        self.times = np.zeros(num_games, np.int64)
        self.correct_counts = np.zeros(num_games, np.int64)
        self._outcome_table = _build_outcome_table(self.PERMUTATIONS.tolist(), value_count=3)
        self._env_indices = np.arange(num_games)

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> None:
        self.cues[games] = self.PERMUTATIONS[seeds % len(self.PERMUTATIONS)]
        self.code[games] = 0
        self.times[games] = 0
        self.correct_counts[games] = 0
        self._write_observations()

    def step(self, actions: np.ndarray) -> None:
        cues = self._get_current_cues()
        is_speaking = self.times % 2 == 0
        self.code[is_speaking, cues[is_speaking]] = actions[is_speaking, 0, 0]
        is_correct = ~is_speaking & (actions[:, 1, 0] == cues)
        self.correct_counts += is_correct
        self.rewards[:] = is_correct / 3
        self.times += 1
        self.terminated[:] = self.times >= 6
        codes = self._outcome_table[tuple(self.code.T)]
        self.outcomes[:] = np.where(self.correct_counts == 3, codes, NO_OUTCOME)
        self._write_observations()

    def _get_current_cues(self) -> np.ndarray:
        return self.cues[self._env_indices, np.minimum(self.times // 2, 2)]

    def _write_observations(self) -> None:
        cues = self._get_current_cues()
        is_answering = self.times % 2
        self.observations[:] = 0
        self.observations[self._env_indices, 0, cues] = 1
        self.observations[self._env_indices, 1, self.code[self._env_indices, cues]] = is_answering
        self.observations[:, :, 3] = is_answering[:, None]


class MappedOvercooked(BatchedEnv):
    """`overcooked` with every observation, terminal ones included, multiplied by one fixed random matrix.

    The matrix has independent Gaussian entries. With `orthogonal` it is a rotation instead.
    """

    state_arrays = ("state",)

    def __init__(self, num_games: int, orthogonal: bool = False, matrix_seed: int = 0) -> None:
        self._env: Any = make_batched("overcooked", num_games)
        size = self._env.layout.observation_size
        observation_space = Box(-np.inf, np.inf, (size,), np.float32)
        action_space: Discrete = Discrete(self._env.action_count)
        super().__init__(num_games, [observation_space] * 2, [action_space] * 2, self._env.possible_outcomes)
        for name in ("state", "rewards", "terminated", "truncated", "outcomes", "outcome_reward"):
            setattr(self, name, getattr(self._env, name))
        # RandomState's stream, unlike Generator's, is the same in every version of NumPy.
        matrix = np.random.RandomState(matrix_seed).standard_normal((size, size)) / size**0.5
        self.matrix = (np.linalg.qr(matrix).Q if orthogonal else matrix).astype(np.float32)

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> None:
        self._env.reset(games, seeds)
        self.observations[games] = self._env.observations[games] @ self.matrix

    def step(self, actions: np.ndarray) -> None:
        self._env.step(actions)
        np.matmul(self._env.observations, self.matrix, out=self.observations)

    def render(self, game: int) -> np.ndarray | None:
        return self._env.render(game)


def _define_alias(name: str) -> type[BatchedEnv]:
    """Return a BatchedEnv subclass whose constructor returns the built-in environment `name` itself."""

    def create_env(cls: type, num_games: int, **options: Any) -> BatchedEnv:
        return make_batched(name, num_games, **options)

    return type(name.replace("-", "_"), (BatchedEnv,), {"__new__": create_env, "__module__": __name__})


goals = Goals
orders = Orders
roles = Roles
signals = Signals
overcooked_mapped = MappedOvercooked
overcooked = _define_alias("overcooked")
overcooked_ai = _define_alias("overcooked-ai")
foraging = _define_alias("foraging")
pmr_circle = _define_alias("pmr-circle")
pmr_line = _define_alias("pmr-line")
balance_beam = _define_alias("balance-beam")
cmg_toy = _define_alias("cmg-toy")
cmg_s = _define_alias("cmg-s")
cmg_h = _define_alias("cmg-h")
