"""What the adapters from other APIs to PettingZoo's Parallel API have in common."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from pettingzoo import AECEnv, ParallelEnv

from lipo_envs.core.errors import EnvError
from lipo_envs.core.introspection import get_parameters

ByAgent = dict[Any, Any]
StepResult = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]

_ENV_TYPES = (AECEnv, ParallelEnv, gymnasium.Env)
_SCALAR_TYPES = (float, int, np.floating, np.integer)


class EnvAdapter(ParallelEnv):
    """Gives `env` the Parallel API, as far as ParallelStepper uses it.

    The result dicts may omit agents: one without an observation is waiting, and a missing flag is false.
    """

    def __init__(self, env: Any) -> None:
        self.env = env
        self.agents: list[Any] = []

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def observation_space(self, agent: Any) -> gymnasium.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: Any) -> gymnasium.Space:
        return self.action_spaces[agent]

    def render(self) -> Any:
        # Environments ported from Gym, such as rware, still open a window unless `mode` is passed.
        if "mode" in get_parameters(self.unwrapped.render):
            return self.unwrapped.render(mode="rgb_array")
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def iterate_layers(env: Any) -> Iterator[Any]:
    """Yield `env` and the environments that it wraps, from the outermost to the innermost."""
    while isinstance(env, _ENV_TYPES):
        yield env
        # Wrappers forward unknown attributes, so getattr could skip a layer.
        attributes = vars(env)
        env = attributes.get("aec_env", attributes.get("par_env", attributes.get("env")))


def convert_reward(reward: Any) -> float:
    """Return `reward`, a number or an array of one number, as a float. Raise EnvError otherwise."""
    if isinstance(reward, _SCALAR_TYPES):
        return float(reward)
    array = np.asarray(reward)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise EnvError(f"rewards must be a finite number for each agent, not {reward!r:.200}")
    return float(array.item())


def unpack_step_result(result: Any) -> tuple[Any, Any, Any, Any, Any]:
    """Return what a Gymnasium or RLlib `step` returned. Raise EnvError unless it has five entries."""
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise EnvError(
            "step must return (observations, rewards, terminated, truncated, info), as in Gymnasium. "
            f"It returned {result!r:.200}"
        )
    return tuple(result)


def unpack_reset_result(result: Any) -> tuple[Any, Any]:
    """Return what a Gymnasium or RLlib `reset` returned. Raise EnvError unless it has two entries."""
    if not isinstance(result, tuple) or len(result) != 2:
        raise EnvError(f"reset must return (observations, info), as in Gymnasium, not {result!r:.80}")
    return result
