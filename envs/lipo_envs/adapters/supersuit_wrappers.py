"""Parses the setting `wrappers`, which has SuperSuit's names and arguments, and applies it.

SuperSuit's own classes convert between the Parallel and AEC APIs, ignore action masks, and keep environments
in unbounded caches. `observation_wrappers` and `step_wrappers` therefore define a wrapper for each name.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from lipo_envs.core.errors import InputError, format_unknown_name, wrap_user_errors

#: The wrappers that a setting may name, and their arguments. The setting can come from an untrusted
#: population, so SuperSuit's vector environments and the wrappers that take a function are excluded.
WRAPPERS: dict[str, tuple[str, ...]] = {
    "agent_indicator_v0": ("type_only",),
    "black_death_v3": (),
    "clip_actions_v0": (),
    "clip_reward_v0": ("lower_bound", "upper_bound"),
    "color_reduction_v0": ("mode",),
    "delay_observations_v0": ("delay",),
    "dtype_v0": ("dtype",),
    "flatten_v0": (),
    "frame_skip_v0": ("num_frames", "default_action"),
    "frame_stack_v1": ("stack_size", "stack_dim"),
    "frame_stack_v2": ("stack_size", "stack_dim"),
    "max_observation_v0": ("memory",),
    "nan_noop_v0": ("no_op_action",),
    "nan_random_v0": (),
    "nan_zeros_v0": (),
    "normalize_obs_v0": ("env_min", "env_max"),
    "pad_action_space_v0": (),
    "pad_observations_v0": (),
    "reshape_v0": ("shape",),
    "resize_v1": ("x_size", "y_size", "linear_interp"),
    "scale_actions_v0": ("scale",),
    "sticky_actions_v0": ("repeat_action_probability",),
}

#: Time or memory grows with these arguments.
_ARGUMENT_RANGES = {
    "delay": range(257),
    "memory": range(1, 257),
    "num_frames": range(1, 257),
    "stack_size": range(1, 257),
    "x_size": range(1, 1025),
    "y_size": range(1, 1025),
}
_DTYPES = ("bool", "uint8", "uint16", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
_EXAMPLE = "[pad_observations_v0, {frame_stack_v1: {stack_size: 3}}]"

Wrapper = tuple[str, dict[str, Any]]


def parse_wrappers(setting: Any) -> list[Wrapper]:
    """Return the name and arguments of each entry of the setting `wrappers`. Raise InputError if invalid."""
    if not isinstance(setting, list | tuple):
        raise InputError(f"wrappers must be a list such as {_EXAMPLE}, not {setting!r}")
    return [_parse_entry(entry) for entry in setting]


def apply_wrappers(env: Any, wrappers: Sequence[Wrapper]) -> Any:
    """Return the ParallelEnv `env` inside `wrappers`, of which the first is the innermost.

    Raises:
        EnvError: A wrapper does not apply to the environment, or lacks an argument.
    """
    if not wrappers:
        return env
    # These are slow to import, and parsing the setting needs neither.
    from lipo_envs.adapters import observation_wrappers, step_wrappers

    for name, arguments in wrappers:
        with wrap_user_errors(f"wrapper {name}"):
            if name in observation_wrappers.TRANSFORMS:
                env = observation_wrappers.ObservationWrapper(env, name, arguments)
            else:
                env = step_wrappers.WRAPPER_FACTORIES[name](env, **arguments)
    return env


def _parse_entry(entry: Any) -> Wrapper:
    name = entry
    arguments = None
    if isinstance(entry, Mapping) and len(entry) == 1:
        [(name, arguments)] = entry.items()
    if not isinstance(name, str) or not isinstance(arguments, Mapping | None):
        raise InputError(f"a wrapper is a name, or a name with keywords, as in {_EXAMPLE}. Got {entry!r}")
    if name not in WRAPPERS:
        raise InputError(format_unknown_name("wrapper", name, WRAPPERS))
    return name, {key: _parse_argument(name, key, value) for key, value in (arguments or {}).items()}


def _parse_argument(name: str, key: str, value: Any) -> Any:
    if key not in WRAPPERS[name]:
        raise InputError(format_unknown_name(f"{name} argument", key, WRAPPERS[name]))
    is_list = isinstance(value, list | tuple)
    for item in value if is_list else [value]:
        if not isinstance(item, str | int | float | None):
            raise InputError(f"{name}'s {key} must be a number, a string or a list of them, not {value!r}")
        if key in _ARGUMENT_RANGES and (type(item) is not int or item not in _ARGUMENT_RANGES[key]):
            low, high = _ARGUMENT_RANGES[key][0], _ARGUMENT_RANGES[key][-1]
            raise InputError(f"{name}'s {key} must be an integer from {low} to {high}, not {value!r}")
    if key == "dtype" and value not in _DTYPES:
        raise InputError(format_unknown_name(f"{name} dtype", value, _DTYPES))
    # SuperSuit requires tuples, which YAML and JSON do not have.
    return tuple(value) if is_list else value
