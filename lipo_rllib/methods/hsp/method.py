"""Candidates with hidden rewards each train with a response. The population is a diverse selection."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lipo_envs import BatchedEnv, InputError
from lipo_rllib.config.settings import Settings
from lipo_rllib.methods.hsp.hidden_rewards import HiddenRewards, enumerate_hidden_rewards
from lipo_rllib.methods.hsp.selection import select_candidates
from lipo_rllib.methods.pairs.objective import PairObjective
from lipo_rllib.methods.pairs.seat_merging import SEAT_COUNT
from lipo_rllib.models.policy import Policy
from lipo_rllib.training.collector import RolloutSpec
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.matchmaking import Matchmaker
from lipo_rllib.training.method import Method
from lipo_rllib.training.objective import Objective
from lipo_rllib.training.postprocessing import SamplePostprocessor
from lipo_rllib.training.return_statistics import ReturnStatistics
from lipo_rllib.utils.seeding import IterationStream, create_iteration_rng

MAX_CANDIDATES = 256


class CandidateMatchmaker(Matchmaker):
    """Divides the population's environments among the candidates' two seatings, which are the members."""

    def allocate_envs(self, seat_count: int) -> EnvAllocation:
        allocation = super().allocate_envs(seat_count)
        seating_count = SEAT_COUNT * self.settings.candidates_per_member
        return EnvAllocation(
            allocation.members * seating_count,
            seat_count,
            self_play_env_count=max(1, allocation.envs_per_member // seating_count),
            rival_pairing_count=0,
            probe_pairing_count=0,
            critic_observed_seat_count=allocation.critic_observed_seat_count,
        )


class Hsp(Method):
    """Raises InputError if the environment has no events, or the hidden rewards or sizes are invalid."""

    matchmaker_class = CandidateMatchmaker
    compares_observations = False  # its `score` counts no conventions
    objective: PairObjective

    def __init__(self, settings: Settings, env: BatchedEnv) -> None:
        if not env.event_names:
            raise InputError(
                f"method=hsp needs the environment's event counts, and {settings.env} has none. "
                "overcooked-ai and foraging have them without wrappers, and a BatchedEnv can declare them"
            )
        expected_shape = (env.num_games, env.layout.num_seats, len(env.event_names))
        if env.event_counts is None or env.event_counts.shape != expected_shape:
            raise InputError(f"{settings.env}: event_counts must be an array of shape {expected_shape}")
        candidate_count = settings.population_size * settings.candidates_per_member
        if candidate_count > MAX_CANDIDATES:
            raise InputError(
                f"method=hsp trains at most {MAX_CANDIDATES} candidates, not {candidate_count:,}. "
                "Lower population_size or candidates_per_member"
            )
        options = env.get_event_weights() | settings.event_weights
        if not options:
            raise InputError(f"method=hsp needs event_weights for some of {', '.join(env.event_names)}")
        combinations = enumerate_hidden_rewards(options, env.event_names)
        rng = create_iteration_rng(settings.seed, 0, IterationStream.HIDDEN_REWARDS)
        #: [candidate, feature]. No combination is repeated before all are used.
        self.reward_weights = combinations[np.resize(rng.permutation(len(combinations)), candidate_count)]
        super().__init__(settings, env)

    def create_objective(self, env: BatchedEnv) -> Objective:
        return PairObjective(self.policy, self.plan, self.settings, members_per_model=SEAT_COUNT)

    def create_postprocessors(self, env: BatchedEnv) -> list[SamplePostprocessor]:
        hidden_rewards = HiddenRewards(self.reward_weights, self.plan, self.settings.estimate_decay)
        self.state = hidden_rewards.create_state()
        return [hidden_rewards]

    def create_rollout_spec(self) -> RolloutSpec:
        return RolloutSpec(records_events=True)

    def get_saved_policy(self) -> Policy:
        return self.policy

    def final_members(self, actors: Tensor) -> Tensor:
        return self._extract_candidates(self._select_seatings(actors))

    def export_responses(self, actors: Tensor) -> Tensor:
        return self._extract_candidates(self._select_seatings(actors).flip(1))

    def figures(self, estimates: ReturnStatistics) -> dict[str, Any]:
        """Pairs never meet, so their conventions are unknown. The score is the best pairs' total return."""
        returns = self.state["mean_features"][..., -1].mean(axis=1)
        return {
            "eligible_candidates": int((returns > self.settings.min_candidate_return).sum()),
            "conventions": np.nan,
            "score": float(np.sort(returns)[-self.settings.population_size :].sum()),
        }

    def _select_seatings(self, actors: Tensor) -> Tensor:
        """Return the merged `[selected candidate, its seat, parameter]` actors."""
        settings = self.settings
        candidates = select_candidates(
            self.state["mean_features"],
            settings.population_size,
            settings.candidate_selection,
            settings.min_candidate_return,
            create_iteration_rng(settings.seed, 0, IterationStream.CANDIDATE_SELECTION),
        )
        return actors.unflatten(0, (-1, SEAT_COUNT))[candidates]

    def _extract_candidates(self, seatings: Tensor) -> Tensor:
        """Return the actor that has seat 0 in the first of the `[pair, seating]` and seat 1 in the second."""
        # Merging copies each parameter somewhere, and its own constants are at most 1. Numbers from 2 up
        # therefore show where each parameter went.
        parameter_count = self.policy.actor.parameter_count
        numbered_roles = torch.zeros(1, SEAT_COUNT, parameter_count, dtype=torch.float64)
        numbered_roles[0, 0] = 2 + torch.arange(parameter_count)
        numbers = self.objective.merge_roles(numbered_roles).flatten().long()
        is_parameter = numbers >= 2
        actors = seatings.new_zeros(len(seatings), parameter_count)
        actors[:, numbers[is_parameter] - 2] = seatings.flatten(1)[:, is_parameter]
        return actors
