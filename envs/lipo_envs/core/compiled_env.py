"""A batched environment whose rules are per-environment functions, compiled for the CPU or for CUDA."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any, ClassVar

import numpy as np

from lipo_envs.core.batched_env import BatchedEnv
from lipo_envs.core.errors import InputError
from lipo_envs.core.jit import compile_kernel


def compile_env_function(function: Callable[..., Any]) -> Any:
    """Compile a function of one environment's rules with Numba. It may not allocate arrays.

    Reference counting is off and calls are inlined: either would cost more than the rules themselves when a
    tuple of arrays is passed.
    """
    return compile_kernel(function, _nrt=False, forceinline=True, error_model="numpy")


class CompiledEnv(BatchedEnv):
    """A BatchedEnv with discrete actions, defined by two functions that each handle one environment.

    The CPU loops over the environments, and a GPU gives each a thread. The functions may therefore use only
    what Numba's CUDA target supports: scalar loops, indexing, `math`, tuples of scalars, constant arrays and
    other such functions. They may not allocate, raise, or use array expressions.

    Attributes:
        arrays: A NamedTuple of every array that the functions use, built by `bind_arrays`. Each field is the
            attribute of the same name: an output such as `observations`, a state array or a constant table.
        reset_env: Static, `(arrays, env_index, seed)`. Starts an episode and writes its observations.
        step_env: Static, `(arrays, env_index, actions)`, where `actions` is the whole `[env, seat, value]`
            int64 array. Advances one environment and writes its outputs.
        action_count: If set, `step` rejects action values outside `range(action_count)`. Compiled code does
            not check array bounds.
    """

    arrays: Any
    reset_env: ClassVar[Any]
    step_env: ClassVar[Any]
    action_count: int | None = None

    def bind_arrays(self, arrays_class: Any) -> None:
        """Set `arrays` to the NamedTuple `arrays_class`, filled with the attributes that its fields name."""
        self.arrays = arrays_class(*(getattr(self, name) for name in arrays_class._fields))

    def reset(self, games: np.ndarray, seeds: np.ndarray) -> None:
        if len(games) != len(seeds):
            raise InputError(f"reset() needs a seed for each of {len(games)} games, and got {len(seeds)}")
        if not _compile_loop(_reset_envs, self.reset_env)(self.arrays, games, seeds):
            raise InputError(f"games={games} has an index outside 0 to {self.num_games - 1}")

    def step(self, actions: np.ndarray) -> None:
        expected_shape = (self.num_games, self.layout.num_seats, self.layout.action_size)
        if actions.shape != expected_shape:
            raise InputError(f"actions has shape {actions.shape}, expected {expected_shape}")
        if not _compile_loop(_step_envs, self.step_env)(self.arrays, actions, self.action_count):
            raise InputError(
                f"actions has values from {actions.min()} to {actions.max()}, "
                f"outside range({self.action_count})"
            )


#: A placeholder. Each copy of a loop that `_compile_loop` makes has its own.
_env_function: Any = None


def _reset_envs(arrays: Any, env_indices: np.ndarray, seeds: np.ndarray) -> bool:
    """Reset the environments `env_indices`. Return False, and change nothing, if one is out of range."""
    for env_index in env_indices:
        if not 0 <= env_index < len(arrays.rewards):
            return False
    for index in range(len(env_indices)):
        _env_function(arrays, env_indices[index], seeds[index])
    return True


def _step_envs(arrays: Any, actions: np.ndarray, action_count: int | None) -> bool:
    """Step every environment. Return False, and change nothing, if an action is out of range."""
    if action_count is not None:
        is_valid = True
        for action in actions.flat:
            is_valid &= (action >= 0) & (action < action_count)
        if not is_valid:
            return False
    for env_index in range(len(actions)):
        _env_function(arrays, env_index, actions)
    return True


@cache
def _compile_loop(loop: Any, env_function: Any) -> Any:
    """Compile a copy of `loop` in which `_env_function` is `env_function`.

    Numba cannot cache a function that takes another as an argument or a closure variable, and it invalidates
    a cache entry only when the function's own source file changes. The copy therefore calls a global, and is
    attributed to the file that defines `env_function`.
    """
    source = env_function.py_func
    if source.__closure__:
        # Closures with different values would share one cache entry.
        raise InputError(f"{source.__qualname__} is a closure. Pass its options in `arrays` instead")
    code = loop.__code__.replace(
        co_filename=source.__code__.co_filename, co_qualname=f"{source.__qualname__}{loop.__name__}"
    )
    return compile_env_function(
        FunctionType(code, {"__name__": source.__module__, "_env_function": env_function})
    )
