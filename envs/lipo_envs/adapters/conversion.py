"""Chooses the adapter that gives a user's environment PettingZoo's Parallel API."""

from itertools import pairwise
from typing import Any

import gymnasium
from pettingzoo import AECEnv, ParallelEnv

from lipo_envs.adapters.env_adapter import iterate_layers
from lipo_envs.adapters.from_aec import AECAdapter
from lipo_envs.adapters.from_gymnasium import GymnasiumAdapter
from lipo_envs.adapters.from_rllib import RLlibAdapter
from lipo_envs.core.errors import EnvError
from lipo_envs.core.introspection import find_rllib_class

#: The attribute in which each of RLlib's PettingZoo wrappers keeps its environment.
_RLLIB_WRAPPERS = {"ParallelPettingZooEnv": "par_env", "PettingZooEnv": "env"}


def convert_to_parallel_env(env: Any) -> Any:
    """Return `env` with the Parallel API.

    Args:
        env: A PettingZoo ParallelEnv or AECEnv, an RLlib MultiAgentEnv, or a Gymnasium environment with a
            Tuple entry for each agent.

    Raises:
        EnvError: `env` is none of these.
    """
    env = _remove_black_death(_remove_rllib_wrapper(env))
    if isinstance(env, ParallelEnv):
        return env
    if isinstance(env, AECEnv):
        return AECAdapter(env)
    if find_rllib_class(type(env), "MultiAgentEnv"):
        return RLlibAdapter(env)
    if isinstance(env, gymnasium.Env):
        return GymnasiumAdapter(env)
    raise EnvError(
        f"it returned a {type(env).__name__}, not a PettingZoo ParallelEnv or AECEnv, an RLlib MultiAgentEnv "
        "or a Gymnasium Env"
    )


def _remove_rllib_wrapper(env: Any) -> Any:
    """Return the PettingZoo environment inside RLlib's wrapper, unless a subclass changes its behaviour."""
    for class_name, attribute in _RLLIB_WRAPPERS.items():
        base = find_rllib_class(type(env), class_name)
        if base and all(getattr(type(env), name) is getattr(base, name) for name in ("reset", "step")):
            return getattr(env, attribute)
    return env


def _remove_black_death(env: Any) -> Any:
    """Remove SuperSuit's black_death_v3, if only SuperSuit's and PettingZoo's wrappers are outside it.

    It pays dead agents 0, which changes the team reward, and it steps environments whose episode has ended.
    Agents that leave early need no wrapper here.
    """
    if _is_black_death(env):
        env = env.env
    for outer, inner in pairwise(iterate_layers(env)):
        if not type(outer).__module__.startswith(("supersuit.", "pettingzoo.utils.")):
            break
        if _is_black_death(inner):
            outer.env = inner.env
    return env


def _is_black_death(env: Any) -> bool:
    return type(env).__module__.startswith("supersuit.") and type(env).__name__ == "black_death_par"
