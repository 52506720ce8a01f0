"""Builds a BatchedEnv from the settings `env`, `env_config` and `wrappers`.

Gymnasium, PettingZoo and SuperSuit are imported only by `EnvSource.make`, so that settings load quickly.
"""

import re
from collections.abc import Callable
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from lipo_envs.adapters.env_factory import EnvContext, EnvFactory, create_gymnasium_factory, is_gymnasium_id
from lipo_envs.adapters.supersuit_wrappers import Wrapper, apply_wrappers, parse_wrappers
from lipo_envs.core.errors import EnvError, InputError, format_unknown_name, wrap_user_errors
from lipo_envs.registry import NAMES, make, make_batched

if TYPE_CHECKING:
    from lipo_envs.core.batched_env import BatchedEnv

Creator = Callable[[dict[str, Any]], Any]

_GYMNASIUM_ID = re.compile(r"[\w./-]+")


@dataclass(frozen=True)
class EnvSource:
    """Describes how to build an environment.

    Attributes:
        name: A built-in name, `package.module:callable` or `package:GymnasiumId`. With a `creator`, a label.
        options: The setting `env_config`.
        wrappers: The setting `wrappers`.
        creator: Builds one environment from `options`, like a function given to `tune.register_env`.
    """

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    wrappers: list[Any] = field(default_factory=list)
    creator: Creator | None = None

    @property
    def is_built_in(self) -> bool:
        return self.creator is None and self.name in NAMES

    @property
    def display_name(self) -> str:
        """How messages name the environment."""
        return f"environment {self.name!r}"

    def make(self, num_games: int) -> "BatchedEnv":
        """Build a batch of `num_games` copies. Every failure is an InputError that names the environment."""
        if self.creator is None and not self.is_built_in and ":" not in self.name:
            hint = "Name your own as package.module:callable, or a Gymnasium id as package:EnvId."
            raise InputError(f"{format_unknown_name('environment', self.name, NAMES)} {hint}")
        with wrap_user_errors(self.display_name):
            wrappers = parse_wrappers(self.wrappers)
            if self.is_built_in and wrappers:
                return self._adapt_envs(self._make_built_in_env, num_games, wrappers)
            if self.is_built_in:
                return make_batched(self.name, num_games, **deepcopy(self.options))
            creator = self._resolve_creator()
            if not _builds_batched_env(creator):
                return self._adapt_envs(creator, num_games, wrappers)
            if wrappers:
                raise InputError("wrappers do not apply to a BatchedEnv")
            assert isinstance(creator, EnvFactory)
            creator.validate_keywords(self.options)
            batch = creator.target(num_games, **deepcopy(self.options))
            if getattr(batch, "num_games", None) != num_games:
                raise EnvError("its constructor must pass its first argument, num_games, on to BatchedEnv's")
            return batch

    def has_persistent_state(self) -> bool:
        """Return whether an episode depends on earlier ones, and not only on its seed and actions.

        Copies of such an environment do not sample its episodes evenly: each starts at the first level, say.
        The check steps one copy at most 200 times. A BatchedEnv's contract excludes such state.
        """
        if self.is_built_in:
            return False
        from lipo_envs.adapters.from_pettingzoo import PettingZooBatch
        from lipo_envs.adapters.persistent_state import detect_persistent_state

        with closing(self.make(1)) as batch, wrap_user_errors(self.display_name):
            return isinstance(batch, PettingZooBatch) and detect_persistent_state(batch)

    def _resolve_creator(self) -> Creator:
        if self.creator is not None:
            return self.creator
        module_name, _, name = self.name.partition(":")
        if _is_dotted_name(module_name) and _GYMNASIUM_ID.fullmatch(name):
            module = _resolve_path(f"{module_name}:")
            if not _is_dotted_name(name) or (is_gymnasium_id(name) and not hasattr(module, name)):
                return create_gymnasium_factory(name)
        target = import_object(self.name)
        if not callable(target):
            raise InputError(f"it names a {type(target).__name__}, not a function or class")
        return EnvFactory(target)

    def _make_built_in_env(self, options: dict[str, Any]) -> Any:
        return make(self.name, **{"render_mode": "rgb_array", **options})

    def _adapt_envs(self, creator: Creator, num_games: int, wrappers: list[Wrapper]) -> "BatchedEnv":
        from lipo_envs.adapters.conversion import convert_to_parallel_env
        from lipo_envs.adapters.from_pettingzoo import PettingZooBatch

        with ExitStack() as on_failure:
            envs = []
            for _ in range(num_games):
                env = creator(EnvContext(deepcopy(self.options)))
                if hasattr(env, "close"):
                    on_failure.callback(env.close)
                envs.append(apply_wrappers(convert_to_parallel_env(env), wrappers))
            batch = PettingZooBatch(envs)
            on_failure.pop_all()
        return batch


def create_env_source(
    env: str | Callable[..., Any], options: dict[str, Any] | None = None, wrappers: list[Any] | None = None
) -> EnvSource:
    """Return the source for what `LIPOConfig.environment` takes as `env`.

    Args:
        env: A name as in EnvSource, a Gymnasium id that this process has registered, a BatchedEnv subclass,
            or a class or function that takes `options` as keywords or as one `config` dict.
        options: The setting `env_config`.
        wrappers: The setting `wrappers`.

    Returns:
        A source whose `name`, for a class or function, is `module:qualified_name`.

    Raises:
        InputError: `env` is neither a string nor callable.
    """
    options = {} if options is None else options
    wrappers = [] if wrappers is None else wrappers
    if isinstance(env, str):
        is_registered = env not in NAMES and is_gymnasium_id(env)
        return EnvSource(env, options, wrappers, create_gymnasium_factory(env) if is_registered else None)
    if not callable(env):
        raise InputError(
            f"env must be a name, a class or a function, not an instance of {type(env).__name__}"
        )
    # An object such as a functools.partial cannot be imported by name, so its label is not an import path.
    name = (
        f"{env.__module__}:{env.__qualname__}" if hasattr(env, "__qualname__") else f"<{type(env).__name__}>"
    )
    return EnvSource(name, options, wrappers, EnvFactory(env, is_rllib_creator=True))


def import_object(path: str) -> Any:
    """Return the object at `package.module:name`, where `name` may be dotted. Raise InputError on failure."""
    module_name, _, name = path.partition(":")
    if not (_is_dotted_name(module_name) and _is_dotted_name(name)):
        raise InputError(f"{path!r} does not have the form package.module:name")
    return _resolve_path(path)


def _resolve_path(path: str) -> Any:
    with wrap_user_errors(f"cannot import {path.removesuffix(':')!r}"):
        try:
            return resolve_name(path)
        except (ImportError, AttributeError, SyntaxError) as error:
            raise InputError(error) from error


def _is_dotted_name(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def _builds_batched_env(creator: Creator) -> bool:
    from lipo_envs.core.batched_env import BatchedEnv

    target = creator.target if isinstance(creator, EnvFactory) else None
    return isinstance(target, type) and issubclass(target, BatchedEnv)
