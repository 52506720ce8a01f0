"""`evaluate`, and the cross-play of a population's members. See docs/evaluation.md."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch

from lipo_envs import InputError
from lipo_envs.source import EnvSource
from lipo_rllib.config.settings import get_default_settings
from lipo_rllib.evaluation import diversity_metrics
from lipo_rllib.evaluation.behaviour_metrics import compare_members, compute_pair_mean
from lipo_rllib.evaluation.episode_scheduler import (
    SEED_LIMIT,
    EpisodeStatistics,
    EvaluationConfig,
    create_ego_policy_mappings,
    run_episodes,
)
from lipo_rllib.evaluation.partner_evaluation import evaluate_with_partners
from lipo_rllib.evaluation.results import EvaluationResult
from lipo_rllib.evaluation.sabotage import measure_sabotage
from lipo_rllib.models.distributions import ActionCodec
from lipo_rllib.populations.policy_pool import PolicyPool, PolicySpec
from lipo_rllib.populations.population import Population

PolicySpecs = PolicySpec | PolicyPool | Iterable[PolicySpec]
MAX_STEP_VALUES = 2**21  # observations and network outputs of one step: more would not fit the CPU's cache


def evaluate(
    population: PolicySpec | PolicyPool,
    other: PolicySpecs | None = None,
    *,
    best_responses: PolicySpecs = (),
    paired: bool = False,
    env: EnvSource | str | None = None,
    episodes: int = 200,
    seed: int = 0,
    epsilon: float = get_default_settings(None)["epsilon"],
    max_episode_steps: int = get_default_settings(None)["max_episode_steps"],
    progress: bool = False,
) -> EvaluationResult:
    """Return the metrics that `lipo evaluate --json` prints.

    Args:
        population: A population or its name. With `other`, it can be a custom policy too.
        other: The partners: populations, custom policies or their names. `returns` and `success` are then
            those of playing with them, and the result gains `scores`.
        best_responses: A best response to each partner, for the score `br_prox`.
        paired: Whether member j plays only with partner j. The members are then scored as one agent.
        env: The environment. By default it is the first population's.
        episodes: For each pair and seat order.
        seed: It determines every episode.
        epsilon: The fraction of their self-play return that compatible members may lose together.
        max_episode_steps: A longer episode is an error.
        progress: Whether to show a progress bar on a terminal.

    Raises:
        InputError: An argument is invalid, a policy does not fit the environment, or either raises.
    """
    if not 0 <= seed < SEED_LIMIT:
        raise InputError(f"the seed must be from 0 to {SEED_LIMIT - 1}, not {seed}")
    if not 0 <= epsilon <= 1:
        raise InputError(f"epsilon must be from 0 to 1, not {epsilon}")
    agents = PolicyPool(population)
    partners = PolicyPool(() if other is None else other)
    responses = PolicyPool(best_responses)
    members = agents.groups[0].population if len(agents.groups) == 1 and not paired else None
    if not partners and (responses or members is None):
        raise InputError("this evaluation needs partners. Name them with --with (from Python: other=)")

    all_policies = PolicyPool([agents, partners, responses])
    source = all_policies.resolve_env_source(env)
    with closing(source.make(1)) as probe_env:
        layout = probe_env.layout
    all_policies.validate_spaces(layout, source.display_name)
    values_per_env = layout.num_seats * (layout.observation_size + ActionCodec(layout).output_size)
    max_env_count = min(probe_env.evaluation_games, max(1, MAX_STEP_VALUES // values_per_env))
    config = EvaluationConfig(
        source, episodes, max_env_count, seed, max_episode_steps, progress, source.has_persistent_state()
    )

    result: EvaluationResult = {}
    if partners:
        result = evaluate_with_partners(agents, partners, responses, layout, config, is_paired=paired)
    if members is not None:
        result = evaluate_cross_play(members, config, epsilon) | result
    return result


def evaluate_cross_play(population: Population, config: EvaluationConfig, epsilon: float) -> EvaluationResult:
    """Return the metrics of the members' episodes with each other."""
    member_count = len(population)
    seat_count = population.policy.layout.num_seats
    # The last policy has zero weights, so it acts at random.
    actors = torch.cat([population.actors, torch.zeros_like(population.actors[:1])])
    pool = PolicyPool(replace(population, actors=actors))
    policy_mappings, pair_indices, random_index = _create_policy_mappings(member_count, seat_count)
    statistics = run_episodes(pool, policy_mappings, config)

    mean_returns = statistics.get_mean_returns()
    returns = mean_returns[pair_indices].mean(axis=2)
    random_return = float(mean_returns[random_index])
    self_play_indices = pair_indices[..., 0].diagonal()
    self_play_returns = mean_returns[self_play_indices]
    # Competence is relative to the best member, which must therefore beat random play.
    groups = np.full(member_count, -1)
    if statistics.is_significantly_higher(self_play_indices[self_play_returns.argmax()], random_index):
        groups = diversity_metrics.assign_conventions(returns, epsilon, random_return)
    best_gain = self_play_returns.max() - random_return if groups.max() >= 0 else 0.0
    comparison = compare_members(pool, config, statistics, np.append(self_play_indices, random_index))
    sabotage, is_saboteur = measure_sabotage(
        pool,
        member_count,
        seat_count,
        config,
        best_gain,
        statistics.max_episode_length,
        comparison.find_similar_pairs(),
    )
    has_outcomes = statistics.outcome_names is not None
    is_equivalent = groups[:, None] == groups
    if not has_outcomes:
        is_equivalent = comparison.find_equivalent_pairs(is_equivalent)
    is_competent_pair = np.outer(groups >= 0, groups >= 0)

    mapping_errors = statistics.get_standard_errors()
    standard_errors = np.linalg.norm(mapping_errors[pair_indices], axis=2) / pair_indices.shape[2]
    np.fill_diagonal(standard_errors, mapping_errors[self_play_indices])
    outcome_shares = statistics.outcome_counts[:member_count] / config.episodes
    result: EvaluationResult = {
        "returns": returns.tolist(),
        "standard_errors": standard_errors.tolist(),
        "conventions": int(groups.max() + 1),
        "groups": [None if group < 0 else group for group in groups.tolist()],
        "duplicates": diversity_metrics.find_duplicates(groups, outcome_shares, is_equivalent),
        "separation": compute_pair_mean(comparison.separations) if has_outcomes else None,
        "pair_separations": comparison.separations.tolist() if has_outcomes else None,
        "behaviour_difference": compute_pair_mean(comparison.behaviour_differences * is_competent_pair),
        "pair_behaviour_differences": comparison.behaviour_differences.tolist(),
        "sabotage": sabotage.tolist(),
        "saboteurs": np.flatnonzero(is_saboteur).tolist(),
        "self_play_returns": self_play_returns.tolist(),
        "self_play_standard_errors": mapping_errors[self_play_indices].tolist(),
        "chance_return": random_return,
        "chance_standard_error": float(mapping_errors[random_index]),
        "episodes": int(config.episodes),
        "seats": seat_count,
    }
    return result | _compute_outcome_metrics(statistics, pair_indices, outcome_shares)


def _create_policy_mappings(member_count: int, seat_count: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the distinct `[mapping, seat]` mappings, and the indices of the pairs' and of random play's.

    The pairs' indices are `[member, partner, ego seat]`. The random policy's index is `member_count`.
    """
    members = np.arange(member_count)
    # With two seats, a pair's other seat order is the matrix's transpose.
    ego_seat_count = 1 if seat_count == 2 else seat_count
    pair_mappings = create_ego_policy_mappings(members[:, None], members, seat_count)[:, :, :ego_seat_count]
    all_mappings = np.vstack([pair_mappings.reshape(-1, seat_count), [member_count] * seat_count])
    distinct_mappings, indices = np.unique(all_mappings, axis=0, return_inverse=True)
    indices = indices.ravel()
    return distinct_mappings, indices[:-1].reshape(pair_mappings.shape[:3]), int(indices[-1])


def _compute_outcome_metrics(
    statistics: EpisodeStatistics, pair_indices: np.ndarray, outcome_shares: np.ndarray
) -> EvaluationResult:
    names = statistics.outcome_names
    if names is None:
        return {
            "success": None,
            "outcomes": None,
            "solutions": None,
            "diversity": None,
            "specialisation": None,
        }
    diversity, specialisation = diversity_metrics.compute_diversity_and_specialisation(outcome_shares)
    return {
        "success": (statistics.success_counts[pair_indices].mean(axis=2) / statistics.episodes).tolist(),
        "outcomes": [
            {str(name): share for name, share in zip(names, member_shares, strict=True) if share}
            for member_shares in outcome_shares.tolist()
        ],
        "solutions": diversity_metrics.count_solutions(outcome_shares),
        "diversity": diversity,
        "specialisation": specialisation,
    }
