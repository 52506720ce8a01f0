"""The settings, as an RLlib AlgorithmConfig."""

from collections.abc import Mapping
from copy import deepcopy
from difflib import get_close_matches
from typing import Any, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.registry import ALGORITHMS
from ray.tune.result import STDERR_FILE, STDOUT_FILE, TRIAL_INFO

import lipo_rllib
from lipo_envs import InputError
from lipo_envs.core.errors import format_unknown_name
from lipo_envs.source import EnvSource, create_env_source
from lipo_rllib.config.settings import (
    Settings,
    get_default_settings,
    get_fixed_length_settings,
    resolve_settings,
)
from lipo_rllib.config.yaml_io import OPTION_SETTINGS, apply_overrides
from lipo_rllib.rllib.env_runner import LIPOEnvRunner
from lipo_rllib.rllib.learner import LIPOLearner
from lipo_rllib.rllib.option_validation import ACCEPTED_OPTIONS, validate_options
from lipo_rllib.rllib.tune_integration import get_registered_env_creator

#: An unknown key this similar to a known one is rejected at once. Any other may belong to a later `method`.
MIN_TYPO_SIMILARITY = 0.9

# Tune looks here for a name that it does not know, as in `Tuner("LIPO")`, also after Ray has restarted.
ALGORITHMS["LIPO"] = lambda: (lipo_rllib.LIPO, LIPOConfig())


class LIPOConfig(AlgorithmConfig):
    """Every setting is an attribute, and a keyword of `training`. So are those of a user's method.

    A setting that the user has not given follows `env`, `method` and `iterations` to their presets, in any
    order of calls.
    """

    env_config: dict[str, Any]

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class or lipo_rllib.LIPO)
        self.env_runner_cls = LIPOEnvRunner
        self.evaluation_duration = 100
        self.log_sys_usage = False
        self.sample_timeout_s: float | str | None = "auto"
        #: Where W&B's files go. By default, the trial's directory, which then gets the population too.
        self.run_folder: str | None = None
        #: The settings that still have their defaults, with those values. Stored configs have this key.
        self._inherited = {
            name: value for name, value in get_default_settings(None).items() if name != "env_config"
        }
        self.__dict__.update(deepcopy(self._inherited))

    def __setattr__(self, key: str, value: Any) -> None:
        super().__setattr__(key, value)
        if "_inherited" not in vars(self) or key not in Settings.model_fields:
            return
        self._inherited = {name: default for name, default in self._inherited.items() if name != key}
        if key in ("env", "method", "iterations", "population_size"):
            is_default = self._inherited.get("iterations") == self.iterations
            iterations = None if is_default else self.iterations
            is_default_size = self._inherited.get("population_size") == self.population_size
            size = None if is_default_size else self.population_size
            defaults = get_default_settings(self.env, self.method, iterations, size)
            unchanged_names = [
                name for name, default in self._inherited.items() if getattr(self, name) == default
            ]
            self._inherited = {name: defaults[name] for name in unchanged_names}
            self.__dict__.update(deepcopy(self._inherited))

    def __setitem__(self, key: str, value: Any) -> None:
        self.update_from_dict({key: value})

    def training(self, **settings: Any) -> Self:
        """Set any settings by name."""
        return self.update_from_dict(settings)

    def update_from_dict(self, config_dict: Mapping[str, Any]) -> Self:
        """Set settings and RLlib's options by name. Raises InputError for a misspelt one."""
        values = config_dict.to_dict() if isinstance(config_dict, AlgorithmConfig) else dict(config_dict)
        # A dict from `to_dict` says which of its values are only defaults: they must still follow `env`.
        defaults = values.pop("_inherited", {})
        rllib_options = {}
        for key, value in values.items():
            name = self._translate_special_keys(key, warn_deprecated=False)
            setting, dot, _ = name.partition(".")
            if dot and setting in OPTION_SETTINGS:
                overridden = apply_overrides({setting: getattr(self, setting)}, [(name, value)])
                setattr(self, setting, overridden[setting])
            elif name == "env_config" and isinstance(value, Mapping):
                self.env_config = self.env_config | deepcopy(dict(value))
            elif name in Settings.model_fields:
                if name not in defaults or defaults[name] != value:
                    setattr(self, name, value)
            elif name in ("model", "optimizer"):  # RLlib would pass these to `training`, and so back here
                setattr(self, name, value)
            elif name in vars(self) or name in (TRIAL_INFO, STDOUT_FILE, STDERR_FILE):
                rllib_options[key] = value
            elif f"_{name}" in vars(self):  # as RLlib stores the keywords `learner_class` and others
                rllib_options[f"_{name}"] = value
            else:
                self._validate_extra_name(name, values.get("method", self.method))
                setattr(self, name, value)
        return super().update_from_dict(rllib_options)

    def to_dict(self) -> dict[str, Any]:
        config_dict = super().to_dict()
        # Tune's searchers flatten nested dicts, and fail on a key that is not a string.
        for values in (config_dict, config_dict["_inherited"]):
            for name in Settings.model_fields.keys() & values.keys() - {"env_config"}:
                if isinstance(values[name], dict):
                    values[name] = {str(key): value for key, value in values[name].items()}
        return config_dict

    def get_state(self) -> dict[str, Any]:
        # RLlib drops every value of -1, its mark for a deprecated option, and a default would then hide it.
        return super().get_state() | self._get_setting_values()

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        config = super().from_state(state)
        del vars(config)["class"]
        # Checkpoint format 1 has this placeholder, and RLlib's default timeout, which had no effect there.
        if vars(config).get("objective", ...) is None:
            del config.objective
            if config.sample_timeout_s == AlgorithmConfig().sample_timeout_s:
                config.sample_timeout_s = "auto"
        return config

    def settings(self) -> Settings:
        """Return the validated settings. Raises InputError."""
        values = self._get_setting_values()
        if callable(self.env):
            values["env"] = create_env_source(self.env).name
        return resolve_settings(values)

    def find_fixed_length_defaults(self) -> dict[str, Any]:
        """Return the defaults that a run of fixed length has in place of this config's."""
        defaults = get_fixed_length_settings(self.env, self.method)
        return {
            name: defaults[name]
            for name, value in self._inherited.items()
            if getattr(self, name) == value != defaults[name]
        }

    def create_env_source(self) -> EnvSource:
        """Return the source of `env`, which can also be a class, a function or a registered name."""
        settings = self.settings()
        if creator := get_registered_env_creator(self.env):
            return settings.create_env_source(creator)
        env = self.env if callable(self.env) else settings.env
        return create_env_source(env, settings.env_config, settings.wrappers)

    def validate(self) -> None:
        self.settings()
        validate_options(self, LIPOConfig())
        self._validate_evaluation_settings()

    def get_default_learner_class(self) -> type[LIPOLearner]:
        return LIPOLearner

    def _get_setting_values(self) -> dict[str, Any]:
        """Return the settings, and any attribute that a new config lacks, as a user's method's setting."""
        option_names = vars(type(self)()).keys() - Settings.model_fields.keys()
        return {
            name: value
            for name, value in vars(self).items()
            if name not in option_names and not name.startswith("_")
        }

    def _validate_extra_name(self, name: str, method: Any) -> None:
        known_names = [*Settings.model_fields, *sorted(ACCEPTED_OPTIONS)]
        is_typo = ":" not in str(method) and get_close_matches(name, known_names, 1, MIN_TYPO_SIMILARITY)
        if is_typo or name.startswith("_") or hasattr(type(self), name):
            raise InputError(format_unknown_name("setting", name, known_names))
