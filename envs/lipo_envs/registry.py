"""The built-in environments, by name. An environment's module is imported only when it is built."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from lipo_envs.core.errors import InputError, format_unknown_name

if TYPE_CHECKING:
    from lipo_envs.adapters.to_pettingzoo import ParallelGame
    from lipo_envs.core.batched_env import BatchedEnv


class _EnvSpec(NamedTuple):
    module_name: str  # in `lipo_envs.games`; it defines make_env(name, num_games, **options)
    version: int  # incremented by any change to dynamics, observations or rewards
    option_names: tuple[str, ...] = ()


_MATRIX_OPTIONS = ("num_blocks", "block_sizes", "payoffs")
_ENV_SPECS = {
    "cmg-toy": _EnvSpec("matrix", 0, _MATRIX_OPTIONS),
    "cmg-s": _EnvSpec("matrix", 0, _MATRIX_OPTIONS),
    "cmg-h": _EnvSpec("matrix", 0, _MATRIX_OPTIONS),
    "pmr-circle": _EnvSpec("rendezvous", 0),
    "pmr-line": _EnvSpec("rendezvous", 0),
    "overcooked": _EnvSpec("overcooked", 0),
    "balance-beam": _EnvSpec("balance_beam", 0, ("name_falls",)),
    "overcooked-ai": _EnvSpec(
        "overcooked_ai",
        0,
        ("layout", "dynamics", "rules", "observation_encoding", "shaping_weight", "horizon"),
    ),
    "foraging": _EnvSpec(
        "foraging", 0, ("grid_size", "food_count", "sight_radius", "force_cooperation", "horizon")
    ),
}
NAMES = tuple(_ENV_SPECS)


def make_batched(name: str, num_games: int, **options: Any) -> "BatchedEnv":
    """Build `num_games` copies of the built-in environment `name`.

    Raises:
        InputError: The name is unknown, or an option is unknown or invalid.
    """
    if name not in NAMES:
        raise InputError(format_unknown_name("environment", name, NAMES))
    spec = _ENV_SPECS[name]
    try:
        for option_name in options:
            if option_name not in spec.option_names:
                raise InputError(format_unknown_name("option", option_name, spec.option_names))
        return import_module(f"lipo_envs.games.{spec.module_name}").make_env(name, num_games, **options)
    except InputError as error:
        raise InputError(f"environment {name!r}: {error}") from None


def make(name: str, *, render_mode: str | None = None, **options: Any) -> "ParallelGame":
    """Build the built-in environment `name` as a PettingZoo ParallelEnv.

    Raises:
        InputError: The name or `render_mode` is unknown, or an option is unknown or invalid.
    """
    from lipo_envs.adapters.to_pettingzoo import ParallelGame

    batch = make_batched(name, 1, **options)
    return ParallelGame(batch, f"{name}-v{_ENV_SPECS[name].version}", render_mode)
