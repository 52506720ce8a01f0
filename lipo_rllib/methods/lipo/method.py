"""LIPO, with this project's mixed play, crowding and `grow_from`. docs/method.md gives the reasons."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from lipo_envs import BatchedEnv
from lipo_envs.core.space_layout import Layout
from lipo_rllib.config.settings import Settings
from lipo_rllib.methods.lipo import crowding, mixed_play
from lipo_rllib.methods.lipo.penalty_budget import apply_penalty_budget
from lipo_rllib.methods.lipo.warm_start import load_parent_population
from lipo_rllib.models.policy import Policy
from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training.collector import RolloutSpec
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.matchmaking import Matchmaker
from lipo_rllib.training.method import Method
from lipo_rllib.training.objective import Coefficients, Objective, Tensors
from lipo_rllib.training.occupancy import drop_similar_members
from lipo_rllib.training.postprocessing import SamplePostprocessor
from lipo_rllib.training.ppo_objective import PPOObjective
from lipo_rllib.training.progress import Progress
from lipo_rllib.training.return_statistics import ReturnStatistics

MIN_CROWDED_SHARE_FOR_RESTARTS = 0.5


class LipoMatchmaker(Matchmaker):
    """Adds takeovers and pretrained members, and defers to crowding where rewards are sparse."""

    def __init__(self, settings: Settings, pretrained_member_count: int) -> None:
        super().__init__(settings, cross_play=True)
        self.pretrained_member_count = pretrained_member_count

    def allocate_envs(self, seat_count: int) -> EnvAllocation:
        allocation = super().allocate_envs(seat_count)
        takeover_share = self.settings.mixed_play if self.settings.uses_cross_play_penalty else 0
        return replace(
            allocation,
            takeover_pairing_count=int(takeover_share * allocation.rival_pairing_count),
            pretrained_member_count=self.pretrained_member_count,
        )

    def compute_penalties(
        self, statistics: ReturnStatistics, progress: Progress, state: Arrays
    ) -> np.ndarray:
        """Until a round of the search has ended with two distinct members, each penalty has a budget."""
        penalties = super().compute_penalties(statistics, progress, state)
        if self.settings.restart_at == "auto" and progress.most_survivors < 2:
            return apply_penalty_budget(penalties, statistics.ages, state)
        return penalties

    def get_penalty_scale(self, state: Arrays) -> float:
        """Where crowding separates the members, a penalty would only teach them to obstruct each other."""
        return 1 - crowding.get_crowded_share(state)

    def select_self_playing_members(self, lambda_xp: float | np.ndarray, state: Arrays) -> Sequence[int]:
        """Those without a recent penalty. Until then, mixed play removes any sabotage that it has taught."""
        if self.settings.restart_at == "auto" and self.settings.uses_cross_play_penalty:
            mixed_play.record_penalties(np.broadcast_to(lambda_xp, self.settings.population_size), state)
        return mixed_play.find_unpenalized_members(state).tolist()

    def select_distinct_members(
        self, statistics: ReturnStatistics, state: Arrays, candidates: Sequence[int]
    ) -> Sequence[int]:
        if crowding.get_crowded_share(state) > MIN_CROWDED_SHARE_FOR_RESTARTS:
            return crowding.select_distinct_members(state, candidates, self.pretrained_member_count)
        survivors = super().select_distinct_members(statistics, state, candidates)
        return drop_similar_members([x for x in survivors if x in candidates], statistics)


class LipoObjective(PPOObjective):
    """The paper's objective, except that a member maximises its return after a takeover."""

    #: The `[member, parameter]` actors of the first members, under `grow_from`.
    pretrained_actors: Sequence[Tensor] | Tensor = ()

    def initialize_model(self, model_index: int, iteration: int = 0) -> Tensors:
        weights = super().initialize_model(model_index, iteration)
        if model_index < len(self.pretrained_actors):
            weights["actor"] = self.pretrained_actors[model_index]
        return weights

    def compute_advantage_weights(self, coefficients: Coefficients, steps: Tensors) -> Tensor:
        advantage_weights = super().compute_advantage_weights(coefficients, steps)
        if "takeover_weights" not in steps:
            return advantage_weights
        return mixed_play.apply_takeover_weights(advantage_weights, steps)

    def prepare_batch(self, weights: Tensors, inputs: Tensors, coefficients: Coefficients) -> Tensors:
        batch = super().prepare_batch(weights, inputs, coefficients)
        if (scales := inputs.get("extras/cross_play_scales")) is not None:
            batch["loss_weights"][:, :, self.critics.sequence_counts[0] :] *= scales
        return batch


class Lipo(Method):
    cross_play = True

    def __init__(self, settings: Settings, env: BatchedEnv) -> None:
        self.parent = None if settings.grow_from is None else load_parent_population(settings, env.layout)
        if self.parent:  # whose members must keep the inputs that they were trained on
            self.normalizer_iterations = 0
        super().__init__(settings, env)

    def create_matchmaker(self) -> Matchmaker:
        return LipoMatchmaker(self.settings, len(self.parent or ()))

    def make_policy(self, layout: Layout) -> Policy:
        return self.parent.policy if self.parent else super().make_policy(layout)

    def create_objective(self, env: BatchedEnv) -> Objective:
        objective = LipoObjective(self.policy, self.plan, self.settings)
        if self.parent:
            objective.pretrained_actors = self.parent.actors
        return objective

    def create_postprocessors(self, env: BatchedEnv) -> list[SamplePostprocessor]:
        postprocessors: list[SamplePostprocessor] = []
        if self.settings.uses_cross_play_penalty:
            postprocessors.append(mixed_play.TakeoverWeights(self.plan))
        if self.settings.uses_crowding and self.compares_observations:
            observation_size = self.policy.recorded_observation_size
            postprocessors.append(crowding.Crowding(self.settings, self.plan, observation_size))
        return postprocessors

    def create_rollout_spec(self) -> RolloutSpec:
        return RolloutSpec(records_terminal_observations=self.settings.uses_crowding)
