"""Checks the label-free `behaviour_difference` against `separation`, over the pairs of each population.

python benchmarks/suite_agreement.py [POPULATION ...]

By default they are scripted members of the suite's four tasks, and the pretrained `overcooked` ones.
"""

import sys
from contextlib import closing

import numpy as np
import torch
from common import print_table
from scipy.stats import mannwhitneyu
from suite_policies import create_scripted_members

from lipo_envs.source import EnvSource
from lipo_rllib import Population
from lipo_rllib.evaluation.behaviour_metrics import compare_members
from lipo_rllib.evaluation.episode_scheduler import EvaluationConfig, run_episodes
from lipo_rllib.models.policy import Policy
from lipo_rllib.populations.policy_pool import PolicyPool

TASKS = ("goals", "orders", "roles", "signals")
PRETRAINED_METHODS = (
    "lipo",
    "multi-sp",
    "trajedi",
    "lipo-paper",
    "multi-sp-mi",
    "multi-maven",
    "specialists",
)
#: A pair has the same solution below the first separation, and different ones above the second.
SAME_SEPARATION = 0.25
DIFFERENT_SEPARATION = 0.75
#: Separation counts failures, and behaviour does not, so members that fail more often are left out.
MIN_SUCCESS_RATE = 0.9


def measure_agreement(members: PolicyPool, source: EnvSource) -> list[str]:
    """Return the table's cells for the pairs of `members`."""
    with closing(source.make(1)) as env:
        policy = Policy(env.layout, [1], num_latents=1)
    pool = PolicyPool([members, Population(policy, torch.zeros(1, sum(policy.actor.sizes)), source, 0)])
    config = EvaluationConfig(source, episodes=200, max_env_count=2048, seed=0, max_episode_steps=10_000)
    indices = np.arange(len(pool))
    statistics = run_episodes(pool, indices[:, None].repeat(env.layout.num_seats, axis=1), config)
    comparison = compare_members(pool, config, statistics, indices)
    is_successful = statistics.success_counts[:-1] >= MIN_SUCCESS_RATE * config.episodes
    is_counted = np.triu(np.outer(is_successful, is_successful), 1)
    separations = comparison.separations[is_counted]
    differences = comparison.behaviour_differences[is_counted]
    same = differences[separations < SAME_SEPARATION]
    different = differences[separations > DIFFERENT_SEPARATION]
    ranked_pair_count = len(same) * len(different)
    return [
        str(len(differences)),
        *(f"{values.mean():.2f} ({len(values)})" if len(values) else "" for values in (same, different)),
        f"{mannwhitneyu(different, same).statistic / ranked_pair_count:.2f}" if ranked_pair_count else "",
        f"{abs(differences - separations).mean():.2f}" if len(differences) else "",
    ]


def main() -> None:
    rows = []
    for task in () if sys.argv[1:] else TASKS:
        members = PolicyPool(create_scripted_members(task))
        rows.append([f"{task}, scripted", *measure_agreement(members, EnvSource(f"suite_envs:{task}"))])
    for name in sys.argv[1:] or [f"overcooked/{method}" for method in PRETRAINED_METHODS]:
        population = Population.load(name)
        rows.append([name, *measure_agreement(PolicyPool(population), population.source)])
    header = [
        "population",
        "pairs",
        "same solution (pairs)",
        "different (pairs)",
        "AUC",
        "mean absolute error",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    main()
