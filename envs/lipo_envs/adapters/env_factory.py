"""Calls a user's class, function or Gymnasium id with `env_config`, in the convention that it expects."""

import inspect
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lipo_envs.core.errors import InputError, format_unknown_name
from lipo_envs.core.introspection import find_rllib_class, get_parameters

_CONFIG_PARAMETER = re.compile(
    r"(\w+_)?(config|configuration|conf|cfg|context|ctx|options|params|settings)|_"
)
_POSITIONAL_KINDS = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class EnvContext(dict[str, Any]):
    """`env_config` with the attributes of RLlib's EnvContext.

    They are constants, so that results do not depend on how environments are divided among workers.
    """

    worker_index = 0
    vector_index = 0
    num_workers = 0
    remote = False
    recreated_worker = False


@dataclass(frozen=True)
class EnvFactory:
    """Calls `target` with the options, as keywords or as RLlib's one `config` dict.

    Attributes:
        target: A class or function that builds an environment.
        is_rllib_creator: Whether RLlib would pass `target` a dict, whatever its parameter is called.
    """

    target: Callable[..., Any]
    is_rllib_creator: bool = False

    def __call__(self, options: dict[str, Any]) -> Any:
        if self._takes_config(options):
            return self.target(EnvContext(options))
        self.validate_keywords(options)
        return self.target(**options)

    def validate_keywords(self, options: Mapping[str, Any]) -> None:
        """Raise InputError if `target` has no parameter for one of `options`."""
        parameters = get_parameters(self.target)
        if unknown_options := _find_unknown_options(parameters, options):
            raise InputError(format_unknown_name("option", unknown_options[0], parameters))

    def _takes_config(self, options: Mapping[str, Any]) -> bool:
        parameters = get_parameters(self.target)
        first = next(iter(parameters.values()), None)
        if first is None or first.kind not in _POSITIONAL_KINDS or first.name in options:
            return False
        is_rllib_env = isinstance(self.target, type) and bool(find_rllib_class(self.target, "MultiAgentEnv"))
        is_required = first.default is first.empty
        if not (is_required or first.default is None or isinstance(first.default, Mapping)):
            return False
        has_config_name = bool(_CONFIG_PARAMETER.fullmatch(first.name))
        if is_rllib_env and has_config_name:
            return True
        if not is_required and not _find_unknown_options(parameters, options):
            return False
        if has_config_name:
            return True
        return (is_rllib_env or self.is_rllib_creator) and not parameters.keys() & options.keys()


def _find_unknown_options(
    parameters: Mapping[str, inspect.Parameter], options: Mapping[str, Any]
) -> list[str]:
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return []
    return [option for option in options if option not in parameters]


def is_gymnasium_id(env_id: str) -> bool:
    """Return whether `env_id` is registered. Imports no Gymnasium: whoever registered it has done so."""
    return "gymnasium" in sys.modules and env_id in sys.modules["gymnasium"].registry


def create_gymnasium_factory(env_id: str) -> EnvFactory:
    """Return the factory for a registered Gymnasium id. Raise InputError if there is none."""
    import gymnasium

    try:
        return EnvFactory(partial(_make_gymnasium_env, gymnasium.spec(env_id)))
    except gymnasium.error.Error as error:
        raise InputError(f"Gymnasium has no id {env_id!r}. {error}") from None


def _make_gymnasium_env(spec: Any, /, **options: Any) -> Any:
    import gymnasium

    # gymnasium.make would keep an option such as max_episode_steps from an environment that takes it.
    own_options = {name: options.pop(name) for name in spec.kwargs if name in options}
    spec = replace(spec, kwargs=spec.kwargs | own_options)
    # The checker warns about a reward for each agent.
    return gymnasium.make(spec, **{"disable_env_checker": True, **options})
