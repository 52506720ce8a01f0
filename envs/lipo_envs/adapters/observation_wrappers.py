"""The wrappers that transform each agent's observations, with SuperSuit's arithmetic."""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from pettingzoo.utils import BaseParallelWrapper
from supersuit.utils import agent_indicator, basic_transforms, frame_stack
from supersuit.utils.action_transforms import homogenize_ops

from lipo_envs.adapters.env_adapter import ByAgent, StepResult
from lipo_envs.core.errors import InputError
from lipo_envs.core.space_layout import MASK_KEY, validate_observation_size


class Transform:
    """Maps one agent's observations to `space` with `function`."""

    def __init__(self, space: Space, function: Callable[[Any], Any]) -> None:
        self.space = space
        self._function = function

    def reset(self) -> None:
        """Start an episode."""

    def apply(self, observation: Any) -> Any:
        return self._function(observation)


class HistoryTransform(Transform):
    """A Transform whose `function` takes the episode's last `length` observations, oldest first."""

    def __init__(self, space: Space, function: Callable[[Any], Any], length: int) -> None:
        super().__init__(space, function)
        self._history: deque[Any] = deque(maxlen=length)

    def reset(self) -> None:
        self._history.clear()

    def apply(self, observation: Any) -> Any:
        # An environment may overwrite the arrays that it returned.
        self._history.append(observation.copy() if type(observation) is np.ndarray else deepcopy(observation))
        return self._function(self._history)


#: Takes an agent and every agent's space, then the wrapper's arguments.
TransformFactory = Callable[..., Transform]


class ObservationWrapper(BaseParallelWrapper):
    """Applies the transform `name` to each agent's observations.

    In a Dict of `action_mask` and one other entry, that entry is transformed, and the mask stays current.
    """

    def __init__(self, env: Any, name: str, arguments: dict[str, Any]) -> None:
        super().__init__(env)
        outer_spaces = {agent: env.observation_space(agent) for agent in env.possible_agents}
        self._keys = {agent: _find_observation_key(space) for agent, space in outer_spaces.items()}
        inner_spaces = {
            agent: space if self._keys[agent] is None else space[self._keys[agent]]
            for agent, space in outer_spaces.items()
        }
        self._transforms = {
            agent: TRANSFORMS[name](agent, inner_spaces, **arguments) for agent in inner_spaces
        }
        self._spaces = {}
        for agent, transform in self._transforms.items():
            key = self._keys[agent]
            if key is None:
                self._spaces[agent] = transform.space
            else:
                entries = {**outer_spaces[agent].spaces, key: transform.space}
                self._spaces[agent] = spaces.Dict(list(entries.items()))

    def observation_space(self, agent: Any) -> Space:
        return self._spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = self.env.reset(seed=seed, options=options)
        for transform in self._transforms.values():
            transform.reset()
        return self._transform_observations(observations), infos

    def step(self, actions: ByAgent) -> StepResult:
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        return self._transform_observations(observations), rewards, terminations, truncations, infos

    def _transform_observations(self, observations: ByAgent) -> ByAgent:
        transformed = dict(observations)
        for agent, transform in self._transforms.items():
            observation = observations.get(agent)
            if observation is None:
                continue
            key = self._keys[agent]
            if key is None:
                transformed[agent] = transform.apply(observation)
            else:
                transformed[agent] = {**observation, key: transform.apply(observation[key])}
        return transformed


def _find_observation_key(space: Space) -> Any:
    if isinstance(space, spaces.Dict) and len(space) == 2 and MASK_KEY in space.spaces:
        return next(key for key in space.spaces if key != MASK_KEY)
    return None


def _require_space(space: Any, *space_types: type) -> None:
    if not isinstance(space, space_types):
        names = " or ".join(space_type.__name__ for space_type in space_types)
        raise InputError(f"it needs a {names} observation space, not {space}")


def _create_basic_transform(module: Any, space: Any, parameter: Any) -> Transform:
    """Return the transform that `module`, one of SuperSuit's `basic_transforms`, defines."""
    _require_space(space, spaces.Box)
    module.check_param(space, parameter)
    return Transform(
        module.change_obs_space(space, parameter),
        lambda observation: module.change_observation(np.asarray(observation), space, parameter),
    )


def reduce_color(agent: Any, agent_spaces: ByAgent, mode: str = "full") -> Transform:
    space = agent_spaces[agent]
    transform = _create_basic_transform(basic_transforms.color_reduction, space, mode)
    if mode == "full" and space.dtype.kind == "f" and space.high.max() <= 1:
        raise InputError("mode='full' rounds to integers, which would erase an image with values up to 1")
    return transform


def resize_image(
    agent: Any, agent_spaces: ByAgent, x_size: int, y_size: int, linear_interp: bool = True
) -> Transform:
    parameter = (x_size, y_size, linear_interp)
    return _create_basic_transform(basic_transforms.resize, agent_spaces[agent], parameter)


def convert_dtype(agent: Any, agent_spaces: ByAgent, dtype: str) -> Transform:
    return _create_basic_transform(basic_transforms.dtype, agent_spaces[agent], dtype)


def flatten_array(agent: Any, agent_spaces: ByAgent) -> Transform:
    return _create_basic_transform(basic_transforms.flatten, agent_spaces[agent], True)


def reshape_array(agent: Any, agent_spaces: ByAgent, shape: tuple[int, ...]) -> Transform:
    return _create_basic_transform(basic_transforms.reshape, agent_spaces[agent], shape)


def normalize_range(
    agent: Any, agent_spaces: ByAgent, env_min: float = 0.0, env_max: float = 1.0
) -> Transform:
    space = agent_spaces[agent]
    _require_space(space, spaces.Box)
    # A constant value maps to env_min, not to 0 / 0.
    high = np.where(space.high > space.low, space.high, space.low + 1 + abs(space.low))
    space = spaces.Box(space.low, high, dtype=space.dtype)
    return _create_basic_transform(basic_transforms.normalize_obs, space, (env_min, env_max))


def pad_observations(agent: Any, agent_spaces: ByAgent) -> Transform:
    space = agent_spaces[agent]
    homogenize_ops.check_homogenize_spaces(list(agent_spaces.values()))
    padded_space = homogenize_ops.homogenize_spaces(list(agent_spaces.values()))
    if isinstance(space, spaces.Discrete):
        return Transform(padded_space, lambda observation: observation - space.start)
    return Transform(
        padded_space,
        lambda observation: homogenize_ops.pad_to(np.asarray(observation), padded_space.shape, 0),
    )


def append_agent_indicator(agent: Any, agent_spaces: ByAgent, type_only: bool = False) -> Transform:
    space = agent_spaces[agent]
    agent_indicator.check_params(agent_spaces.values())
    indices = agent_indicator.get_indicator_map(list(agent_spaces), type_only)
    indicator = (indices[agent], len(set(indices.values())))

    def append_indicator(observation: Any) -> Any:
        if isinstance(space, spaces.Discrete):
            observation = observation - space.start
        return agent_indicator.change_observation(observation, space, indicator)

    return Transform(agent_indicator.change_obs_space(space, indicator[1]), append_indicator)


def stack_frames(
    agent: Any, agent_spaces: ByAgent, stack_size: int = 4, stack_dim: int = -1, *, repeat_first: bool
) -> Transform:
    """Stack the last frames. Those before the episode are zero, or with `repeat_first` its first frame."""
    space = agent_spaces[agent]
    _require_space(space, spaces.Box, spaces.Discrete)
    if stack_dim not in (0, -1):
        raise InputError(f"stack_dim must be 0 or -1, not {stack_dim!r}")
    # Stacks multiply, so the size is checked before the space allocates its bounds.
    is_discrete = isinstance(space, spaces.Discrete)
    validate_observation_size(int(space.n) ** stack_size if is_discrete else space.low.size * stack_size)
    blank_frame = space.start if is_discrete else np.zeros(space.shape, space.dtype)

    def stack_history(history: deque[Any]) -> Any:
        padding = [history[0] if repeat_first else blank_frame] * (stack_size - len(history))
        frames = [*padding, *history]
        if is_discrete:
            code = 0
            for frame in frames:
                code = code * int(space.n) + int(frame - space.start)
            return code
        join_frames = np.stack if len(space.shape) == 2 else np.concatenate
        return join_frames(frames, axis=stack_dim, dtype=space.dtype, casting="unsafe")

    return HistoryTransform(
        frame_stack.stack_obs_space(space, stack_size, stack_dim), stack_history, stack_size
    )


def take_maximum(agent: Any, agent_spaces: ByAgent, memory: int) -> Transform:
    space = agent_spaces[agent]
    _require_space(space, spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    return HistoryTransform(space, lambda history: np.max(list(history), axis=0), memory)


def delay_observations(agent: Any, agent_spaces: ByAgent, delay: int) -> Transform:
    """Return the observation from `delay` steps earlier. Before that, zeros, or the first discrete values."""
    space = agent_spaces[agent]
    blank_observation = _create_blank_observation(space)
    return HistoryTransform(
        space, lambda history: history[0] if len(history) > delay else blank_observation, delay + 1
    )


def _create_blank_observation(space: Any) -> Any:
    match space:
        case spaces.Dict() if MASK_KEY in space.spaces:
            raise InputError(f"it would delay {MASK_KEY}, which must be in a Dict with one other entry")
        case spaces.Dict():
            return {key: _create_blank_observation(subspace) for key, subspace in space.items()}
        case spaces.Tuple():
            return tuple(map(_create_blank_observation, space))
        case spaces.Discrete() | spaces.MultiDiscrete():
            return space.start
    return np.zeros(space.shape, space.dtype)


TRANSFORMS: dict[str, TransformFactory] = {
    "agent_indicator_v0": append_agent_indicator,
    "color_reduction_v0": reduce_color,
    "delay_observations_v0": delay_observations,
    "dtype_v0": convert_dtype,
    "flatten_v0": flatten_array,
    "frame_stack_v1": partial(stack_frames, repeat_first=False),
    "frame_stack_v2": partial(stack_frames, repeat_first=True),
    "max_observation_v0": take_maximum,
    "normalize_obs_v0": normalize_range,
    "pad_observations_v0": pad_observations,
    "reshape_v0": reshape_array,
    "resize_v1": resize_image,
}
