"""Measures a finished run for its row. Imports torch only when it is called."""

from contextlib import closing
from statistics import fmean
from typing import Any

import numpy as np

from lipo_rllib.config.settings import Settings
from lipo_rllib.evaluation import diversity_metrics
from lipo_rllib.experiments.task import Measurements
from lipo_rllib.storage.run_directory import RunDirectory


def measure_solutions(settings: Settings, episodes: int, directory: RunDirectory) -> Measurements:
    """Return the metrics of a finished run, from `episodes` new episodes for each pair of members."""
    from lipo_rllib.evaluation.cross_play import evaluate
    from lipo_rllib.populations.population import Population

    source = settings.create_env_source()
    options = settings.model_dump(include={"seed", "epsilon", "max_episode_steps"})
    evaluation = evaluate(Population.load(directory.path), env=source, episodes=episodes, **options)
    with closing(source.make(1)) as env:
        outcome_count = len(env.possible_outcomes or ())
    last_result = directory.read_results()[-1]
    return extract_metrics(evaluation) | {
        "possible_solutions": outcome_count or None,
        "env_steps_per_member": last_result["num_env_steps_sampled_lifetime"] // settings.population_size,
        "seconds": round(last_result["time_total_s"], 1),
    }


def extract_metrics(evaluation: Any) -> Measurements:
    """Return the cells of a row that derive from the result of `evaluate`."""
    is_competent = [group is not None for group in evaluation["groups"]]
    returns = evaluation["self_play_returns"]
    metrics = {
        "conventions": evaluation["conventions"],
        "competent_members": sum(is_competent),
        "self_play_return": float(f"{fmean(returns):.6g}"),
        "least_self_play_return": float(f"{min(returns):.6g}"),
    }
    if evaluation["outcomes"] is None:
        return metrics
    outcome_names = {name for member in evaluation["outcomes"] for name in member}
    shares = np.array([[member.get(name, 0) for name in outcome_names] for member in evaluation["outcomes"]])
    return metrics | {
        "solutions": evaluation["solutions"],
        "competent_solutions": diversity_metrics.count_solutions(shares[is_competent]),
        "success": round(float(np.diagonal(evaluation["success"]).mean()), 6),
    }
