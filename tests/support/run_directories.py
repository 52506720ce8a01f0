"""Run directories written without training, and an environment whose outcome names need escaping."""

import json
from dataclasses import replace

import numpy as np
from games import Matching

from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.config.yaml_io import format_yaml
from lipo_rllib.storage import trust

UNSAFE_NAMES = ['<img src=x onerror="alert(1)">', "=SUM(A1) $\\frac{$ --> \x07 料理"]


class UnsafeNamesEnv(Matching):
    """Renders if `picture` is given, and raises in `render` if it is "broken"."""

    def __init__(self, picture=None, api_key=None):
        super().__init__(2, 2)
        self.possible_outcomes = UNSAFE_NAMES
        self.picture = picture
        self.api_key = api_key
        self.render_mode = "rgb_array" if picture else None

    def render(self):
        if self.picture == "broken":
            raise RuntimeError(f"no display for {self.api_key}")
        return np.full((8, 8, 3), 200 * self.clock, np.uint8)


def write_run(directory, population, last_metrics=None, **overrides):
    """Writes a run of two iterations that this account has trained, and returns `directory`."""
    source = population.source
    defaults = {"env": source.name, "env_config": source.options, "population_size": len(population)}
    settings = resolve_settings(defaults | {"iterations": 2} | overrides)
    trust.register_env_source(source)
    replace(population, iteration=2).save(directory / "population")
    (directory / "config.yaml").write_text(format_yaml(settings.model_dump()))
    rows = [
        {"training_iteration": 1, "num_env_steps_sampled_lifetime": 100, "self_play_return": None},
        {"training_iteration": 2, "num_env_steps_sampled_lifetime": 200, "self_play_return": 1},
    ]
    rows[-1] |= last_metrics or {}
    (directory / "result.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return directory
