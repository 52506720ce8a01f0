"""Results of sweeps and studies, written without training, and their CSV files."""

import csv
import json
from dataclasses import replace

from lipo_rllib.config.yaml_io import format_yaml
from lipo_rllib.experiments.search_space import expand_sweep
from lipo_rllib.studies.solutions.result_schema import SolutionRow


def make_fake_row(method="lipo", size=4, seed=0, solutions=3, self_play_return=0.5, game="cmg-toy", **cells):
    key = {"game": game, "method": method, "population_size": size, "seed": seed, "digest": "d0"}
    counts = {"solutions": solutions, "competent_solutions": solutions, "possible_solutions": 3}
    counts |= {"conventions": 2, "competent_members": size, "env_steps_per_member": 1000, "seconds": 1}
    returns = {"self_play_return": self_play_return, "least_self_play_return": 0}
    return SolutionRow(**key | counts | returns | cells)


def write_fake_sweep(directory, config, create_result):
    """`create_result(settings)` returns a trial's population and last metrics, or None if it has not run."""
    config = config | {"iterations": 1}
    directory.mkdir()
    (directory / "sweep.yaml").write_text(format_yaml(config))
    for trial in expand_sweep(config).trials:
        if result := create_result(trial.settings):
            population, metrics = result
            replace(population, iteration=1).save(directory / trial.name / "population")
            (directory / trial.name / "config.yaml").write_text(format_yaml(trial.settings.model_dump()))
            metrics |= {"training_iteration": 1, "num_env_steps_sampled_lifetime": 100, "self_play_return": 1}
            (directory / trial.name / "result.json").write_text(json.dumps(metrics) + "\n")
    return directory


def read_csv_records(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
