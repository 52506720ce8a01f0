"""The metrics that each iteration reports. docs/method.md defines them."""

from typing import Any

import numpy as np

from lipo_rllib.evaluation import diversity_metrics
from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training.iteration_planning import COEFFICIENT_NAMES
from lipo_rllib.training.method import Method
from lipo_rllib.training.objective import Coefficients
from lipo_rllib.training.occupancy import drop_similar_members
from lipo_rllib.training.return_statistics import ReturnStatistics

#: Tune's loggers take 0.08 ms for each scalar, so larger populations report only means.
MAX_MEMBERS_WITH_OWN_METRICS = 64


def get_member_id(member: int) -> str:
    """Return a member's name in results, which is also the id of its RLModule."""
    return f"member_{member}"


def compute_iteration_metrics(
    method: Method,
    statistics: ReturnStatistics,
    coefficients: Coefficients,
    model_metrics: dict[range, Arrays],
    env_step_count: int,
) -> dict[str, Any]:
    """Return the result of an iteration, in which NaN marks a value that no episode has yet given.

    Args:
        method: The run's method.
        statistics: Including the iteration's episodes.
        coefficients: Those that the iteration used.
        model_metrics: The `[model]` metrics of the update, for each range of models.
        env_step_count: The steps of all environments in all iterations.
    """
    allocation = method.plan
    returns = statistics.returns()
    random_return = statistics.random_policy_return
    conventions = diversity_metrics.assign_conventions(returns, method.settings.epsilon, random_return)
    shard_metrics = list(model_metrics.values())
    update_metrics = {
        name: float(np.concatenate([shard[name] for shard in shard_metrics]).mean())
        for name in next(iter(shard_metrics), {})
    }
    trained_step_count = env_step_count // allocation.envs_per_member * allocation.trained_envs_per_member
    metrics: dict[str, Any] = {
        "num_env_steps_sampled_lifetime": env_step_count,
        "num_env_steps_trained_lifetime": trained_step_count,
        "self_play_return": _compute_known_mean(returns.diagonal()),
        "rival_cross_play_return": _compute_known_mean(statistics.rival_returns),
        "episode_length": float(statistics.episode_length),
        "score": _compute_score(returns, conventions, statistics),
        "conventions": int(conventions.max() + 1),
        **update_metrics,
        **{name: float(np.mean(getattr(coefficients, name))) for name in COEFFICIENT_NAMES},
    }
    member_returns = statistics.get_member_returns()
    mean_return = metrics["self_play_return"]
    if allocation.frozen_partner_count:
        metrics |= _compute_partner_metrics(statistics)
        mean_return = metrics["partner_return"]
    elif statistics.outcome_names is not None:
        shares = statistics.get_outcome_shares()
        metrics["solutions"] = diversity_metrics.count_solutions(shares)
        metrics["self_play_success"] = float(shares.sum(axis=1).mean())

    metrics["env_runners"] = {
        "episode_return_mean": mean_return,
        "episode_len_mean": metrics["episode_length"],
        "num_env_steps_sampled_lifetime": env_step_count,
    }
    metrics["learners"] = {
        "__all_modules__": update_metrics | {"num_env_steps_trained_lifetime": trained_step_count}
    }
    if allocation.members <= MAX_MEMBERS_WITH_OWN_METRICS:
        returns_by_id = {get_member_id(member): value for member, value in enumerate(member_returns.tolist())}
        metrics["env_runners"]["module_episode_returns_mean"] = returns_by_id
        metrics["learners"] |= _group_metrics_by_member(model_metrics, method.objective.members_per_model)
    return metrics | method.figures(statistics)


def _compute_score(returns: np.ndarray, conventions: np.ndarray, statistics: ReturnStatistics) -> float:
    """Conventions that differ only by a handshake count once."""
    best_members = [
        int(np.where(conventions == convention, returns.diagonal(), -np.inf).argmax())
        for convention in range(conventions.max() + 1)
    ]
    distinct_members = drop_similar_members(best_members, statistics)
    groups = np.full(len(returns), -1)
    groups[distinct_members] = range(len(distinct_members))
    return diversity_metrics.compute_score(returns, groups, statistics.random_policy_return)


def _group_metrics_by_member(model_metrics: dict[range, Arrays], members_per_model: int) -> dict[str, Any]:
    return {
        get_member_id(model * members_per_model + offset): {
            name: float(x[row]) for name, x in metrics.items()
        }
        for models, metrics in model_metrics.items()
        for row, model in enumerate(models)
        for offset in range(members_per_model)
    }


def _compute_partner_metrics(statistics: ReturnStatistics) -> dict[str, float]:
    """Each frozen partner counts equally, however often it is sampled."""
    pair_values = {"return": statistics.get_frozen_partner_returns()}
    if statistics.outcome_names is not None:
        pair_values["success"] = statistics.get_frozen_partner_success()
    metrics = {}
    for name, values in pair_values.items():
        metrics[f"partner_{name}"] = _compute_known_mean(values)
        metrics[f"worst_partner_{name}"] = float(np.fmin.reduce(values, axis=None))
    return metrics | {"score": metrics["partner_return"]}


def _compute_known_mean(values: np.ndarray) -> float:
    known_values = values[~np.isnan(values)]
    return float(known_values.mean()) if known_values.size else np.nan
