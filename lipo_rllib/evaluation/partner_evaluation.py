"""Evaluates ego agents with partners, in every seat. See docs/generalist.md."""

from dataclasses import replace

import numpy as np

from lipo_envs import InputError
from lipo_envs.core.space_layout import Layout
from lipo_rllib.evaluation import diversity_metrics
from lipo_rllib.evaluation.episode_scheduler import (
    EpisodeStatistics,
    EvaluationConfig,
    create_ego_policy_mappings,
    run_episodes,
)
from lipo_rllib.evaluation.partner_metrics import PartnerReturns, ScoreInputs, compute_score_intervals
from lipo_rllib.evaluation.results import EvaluationResult
from lipo_rllib.populations.custom_policies import is_agent_instance
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.populations.population import create_random_population


def evaluate_with_partners(
    agents: PolicyPool,
    partners: PolicyPool,
    best_responses: PolicyPool,
    layout: Layout,
    config: EvaluationConfig,
    *,
    is_paired: bool,
) -> EvaluationResult:
    """Return each agent's returns and scores. With `is_paired`, agent j plays only with partner j."""
    partner_count = len(partners)
    seat_count = layout.num_seats
    if is_paired and len(agents) != partner_count:
        raise InputError(
            f"there are {len(agents)} paired agents for {partner_count} partners. Each needs one"
        )
    pool = PolicyPool([partners, create_random_population(layout, config.source), agents, best_responses])
    if any(is_agent_instance(group.custom_policy) for group in pool.groups):
        config = replace(config, max_env_count=1)  # an instance holds the state of one episode

    # The first mappings are the self-play of each partner and of the random policy, in the pool's order.
    partner_indices = np.arange(partner_count)
    random_index = partner_count
    agent_indices = random_index + 1 + np.arange(len(agents))
    egos = agent_indices[None] if is_paired else agent_indices[:, None].repeat(partner_count, axis=1)
    agent_count = len(egos)
    if best_responses:
        egos = np.vstack([egos, agent_indices[-1] + 1 + match_best_responses(best_responses, partners)])
    policy_mappings = np.vstack(
        [
            np.arange(random_index + 1)[:, None].repeat(seat_count, axis=1),
            create_ego_policy_mappings(egos, partner_indices, seat_count).reshape(-1, seat_count),
        ]
    )
    statistics = run_episodes(pool, policy_mappings, config)

    ego_indices = np.arange(random_index + 1, len(policy_mappings)).reshape(-1, partner_count, seat_count)
    self_play = _select_returns(statistics, partner_indices)
    random_play = _select_returns(statistics, np.array(random_index))
    if self_play.success is None:
        is_competent = statistics.is_significantly_higher(partner_indices, random_index)
    else:
        is_competent = self_play.success > diversity_metrics.MIN_SUCCESS_RATE + diversity_metrics.TOLERANCE

    best_response_returns = best_known = None
    is_weak_response = np.zeros((partner_count, seat_count), bool)
    if best_responses:
        best_response_returns = statistics.get_mean_returns()[ego_indices[-1]].tolist()
        # A copy of the partner is a response to it too, so its self-play bounds the best return from below.
        is_weak_response = statistics.is_significantly_higher(partner_indices[:, None], ego_indices[-1])
        best_indices = np.where(is_weak_response, partner_indices[:, None], ego_indices[-1])
        best_known = _select_returns(statistics, best_indices)
    group_indices = np.repeat(np.arange(len(partners.groups)), [len(group) for group in partners.groups])
    baseline = min(0.0, float(random_play.returns))
    scores = [
        compute_score_intervals(
            ScoreInputs(
                _select_returns(statistics, indices), best_known, group_indices, is_competent, baseline
            ),
            config.seed,
        )
        for indices in ego_indices[:agent_count]
    ]

    by_seat = _select_returns(statistics, ego_indices[:agent_count])
    return {
        "returns": by_seat.returns.mean(axis=2).tolist(),
        "standard_errors": (np.linalg.norm(by_seat.standard_errors, axis=2) / seat_count).tolist(),
        "success": None if by_seat.success is None else by_seat.success.mean(axis=2).tolist(),
        "seat_returns": by_seat.returns.tolist(),
        "seat_success": None if by_seat.success is None else by_seat.success.tolist(),
        "others": [group.display_name for group in partners.groups],
        "partners": partners.names,
        "partner_self_play_returns": self_play.returns.tolist(),
        "partner_self_play_success": None if self_play.success is None else self_play.success.tolist(),
        "left_out": np.flatnonzero(~is_competent).tolist(),
        "best_response_returns": best_response_returns,
        "weak_best_responses": np.flatnonzero(is_weak_response.any(axis=1)).tolist(),
        "scores": scores,
        "chance_return": float(random_play.returns),
        "chance_standard_error": float(random_play.standard_errors),
        "episodes": int(config.episodes),
        "seats": seat_count,
    }


def match_best_responses(best_responses: PolicyPool, partners: PolicyPool) -> np.ndarray:
    """Return, for each partner, the index of its best response.

    A member that was trained with one partner is found by that partner's fingerprint. Any other is matched
    by position.

    Raises:
        InputError: A partner has no best response, or the one at its position was trained for others.
    """
    training_partners = _get_training_partners(best_responses)
    index_by_fingerprint = {
        fingerprints[0]: index
        for index, fingerprints in enumerate(training_partners)
        if len(fingerprints) == 1
    }
    has_equal_counts = len(best_responses) == len(partners)
    indices = []
    for index, fingerprint in enumerate(partners.compute_member_fingerprints()):
        if has_equal_counts and (not training_partners[index] or fingerprint in training_partners[index]):
            indices.append(index)
        elif fingerprint in index_by_fingerprint:
            indices.append(index_by_fingerprint[fingerprint])
        elif has_equal_counts or all(training_partners):
            raise InputError(
                f"the best responses were trained for other partners: none is for {partners.names[index]}. "
                "Train them with `lipo generalist PARTNERS partner_sampling=own`"
            )
        else:
            raise InputError(
                f"there are {len(best_responses)} best responses for {len(partners)} partners. Each needs one"
            )
    return np.array(indices)


def _get_training_partners(pool: PolicyPool) -> list[tuple[str, ...]]:
    """Return, for each policy, the fingerprints of the frozen partners that it is known to have had."""
    training_partners: list[tuple[str, ...]] = []
    for group in pool.groups:
        if group.population is None:
            training_partners.append(())
            continue
        provenance = group.population.provenance
        fingerprints = provenance.partner_fingerprints
        for index in range(len(group)):
            training_partners.append(
                fingerprints[index : index + 1] if provenance.is_paired else fingerprints
            )
    return training_partners


def _select_returns(statistics: EpisodeStatistics, indices: np.ndarray) -> PartnerReturns:
    success = None
    if statistics.outcome_names is not None:
        success = statistics.success_counts[indices] / statistics.episodes
    return PartnerReturns(
        statistics.get_mean_returns()[indices],
        statistics.get_standard_errors()[indices],
        success,
        statistics.episodes,
    )
