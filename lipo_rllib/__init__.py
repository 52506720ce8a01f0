"""Diverse partners for cooperative agents. Ray is imported only for the names that need it."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from lipo_envs import InputError

if TYPE_CHECKING:
    from lipo_rllib.evaluation import evaluate
    from lipo_rllib.partner_env import PartnerEnv
    from lipo_rllib.population import Population
    from lipo_rllib.rllib.algorithm import LIPO
    from lipo_rllib.rllib.config import LIPOConfig

# torch's threads would spin for milliseconds between operations, which on a shared machine starves the very
# thread that they wait for. This is read when torch is imported, here or in a worker that Ray starts later.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")

__all__ = ["LIPO", "InputError", "LIPOConfig", "PartnerEnv", "Population", "evaluate"]
_HOMES = {
    "LIPO": "rllib.algorithm",
    "LIPOConfig": "rllib.config",
    "PartnerEnv": "partner_env",
    "Population": "population",
    "evaluate": "evaluation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
