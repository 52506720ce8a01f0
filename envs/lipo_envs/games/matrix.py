"""Cooperative matrix games: one step, which is rewarded if both actions lie in the same block.

The observation is the constant `[1]`.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from gymnasium import spaces
from pydantic import Field

from lipo_envs.core.batched_env import NO_OUTCOME
from lipo_envs.core.compiled_env import CompiledEnv, compile_env_function
from lipo_envs.core.errors import InputError
from lipo_envs.core.space_layout import MAX_ACTION_CHOICES
from lipo_envs.games.options import OptionsModel, Reward, parse_model

MAX_BLOCKS = 4096
NO_ACTION = -1


class MatrixGameArrays(NamedTuple):
    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    outcomes: np.ndarray
    last_actions: np.ndarray  # [env, seat], used only for rendering
    blocks: np.ndarray  # [action]: the index of its block
    payoffs: np.ndarray  # [block]


@compile_env_function
def _reset_env(arrays: MatrixGameArrays, env_index: int, seed: int) -> None:
    for seat in range(2):
        arrays.last_actions[env_index, seat] = NO_ACTION
        arrays.observations[env_index, seat, 0] = 1


@compile_env_function
def _step_env(arrays: MatrixGameArrays, env_index: int, actions: np.ndarray) -> None:
    for seat in range(2):
        arrays.last_actions[env_index, seat] = actions[env_index, seat, 0]
    block = arrays.blocks[actions[env_index, 0, 0]]
    is_same_block = block == arrays.blocks[actions[env_index, 1, 0]]
    arrays.rewards[env_index] = arrays.payoffs[block] if is_same_block else 0.0
    arrays.outcomes[env_index] = block if is_same_block else NO_OUTCOME
    arrays.terminated[env_index] = True


class MatrixGame(CompiledEnv):
    """A matrix game whose actions form consecutive blocks of `block_sizes`, each with its payoff."""

    state_arrays = ("last_actions",)
    reset_env = staticmethod(_reset_env)
    step_env = staticmethod(_step_env)

    def __init__(self, num_games: int, block_sizes: Sequence[int], payoffs: Sequence[float]) -> None:
        self.action_count = sum(block_sizes)
        # A constant observation lets a trainer share one forward pass between environments.
        observation_space = spaces.Box(1, 1, (1,))
        action_space: spaces.Space = spaces.Discrete(self.action_count)
        super().__init__(num_games, [observation_space] * 2, [action_space] * 2, range(len(block_sizes)))
        self.block_sizes = np.array(block_sizes, np.int64)
        self.blocks = np.repeat(np.arange(len(block_sizes)), block_sizes)
        self.payoffs = np.array(payoffs, np.float64)
        self.last_actions = np.full((num_games, 2), NO_ACTION)
        self.observations[:] = 1
        self.bind_arrays(MatrixGameArrays)

    def render(self, game: int) -> np.ndarray:
        from lipo_envs.games.rendering.matrix import draw_matrix

        row, column = self.last_actions[game]
        last_step = None if row == NO_ACTION else (row, column, self.rewards[game])
        return draw_matrix(self.block_sizes, self.payoffs, last_step)


class _GameFamily(NamedTuple):
    """A named game's default block count, and its block sizes and payoffs for any block count."""

    default_block_count: int
    get_block_sizes: Callable[[int], Sequence[int]]
    get_payoffs: Callable[[int], Sequence[float]]


_FAMILIES = {
    "cmg-toy": _GameFamily(3, lambda count: range(1, count + 1), lambda count: range(1, count + 1)),
    "cmg-s": _GameFamily(32, lambda count: [8] * count, lambda count: np.linspace(1, 0.5, count).tolist()),
    "cmg-h": _GameFamily(32, lambda count: range(count, 0, -1), lambda count: [1] * count),
}
_BlockSize = Annotated[int, Field(ge=1, le=MAX_ACTION_CHOICES)]


class _Options(OptionsModel):
    num_blocks: int | None = Field(None, ge=1, le=MAX_BLOCKS)
    block_sizes: list[_BlockSize] | None = Field(None, min_length=1, max_length=MAX_BLOCKS)
    payoffs: list[Reward] | None = Field(None, min_length=1, max_length=MAX_BLOCKS)


def make_env(name: str, num_games: int, **raw_options: Any) -> MatrixGame:
    """Build `num_games` copies of the matrix game `name`.

    Any of the options `num_blocks`, `block_sizes` and `payoffs` sets the number of blocks. Omitted options
    follow the named game's pattern.

    Raises:
        InputError: An option is out of range, or two options imply different numbers of blocks.
    """
    options = parse_model(_Options, raw_options, "option")
    block_counts = {
        key: value if isinstance(value, int) else len(value) for key, value in options if value is not None
    }
    if len(set(block_counts.values())) > 1:
        details = ", ".join(f"{key} gives {count}" for key, count in block_counts.items())
        raise InputError(f"the options disagree on the number of blocks: {details}")
    family = _FAMILIES[name]
    block_count = next(iter(block_counts.values()), family.default_block_count)
    block_sizes = options.block_sizes or family.get_block_sizes(block_count)
    if sum(block_sizes) > MAX_ACTION_CHOICES:
        raise InputError(
            f"block_sizes add up to {sum(block_sizes):,} actions, and the limit is {MAX_ACTION_CHOICES:,}"
        )
    return MatrixGame(num_games, block_sizes, options.payoffs or family.get_payoffs(block_count))
