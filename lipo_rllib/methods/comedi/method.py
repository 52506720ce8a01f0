"""Members are trained one at a time, and then frozen. The learner maximises

    J_SP - α · J_XP(its most compatible predecessor) + β · J_MP

One model has all the population's environments, and is reinitialised for each member.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lipo_envs import BatchedEnv, InputError
from lipo_rllib.config.schedules import evaluate_schedule
from lipo_rllib.config.settings import Settings
from lipo_rllib.evaluation import diversity_metrics
from lipo_rllib.methods.comedi.mixed_play import LEARNER, MixedPlayCritics, MixingController
from lipo_rllib.rollout.env_stepper import Arrays, Controller
from lipo_rllib.training.collector import RolloutSpec
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.matchmaking import Matchmaker
from lipo_rllib.training.method import Method
from lipo_rllib.training.objective import Coefficients, Tensors
from lipo_rllib.training.postprocessing import SamplePostprocessor, TrainingContext
from lipo_rllib.training.ppo_objective import PPOObjective
from lipo_rllib.training.return_statistics import ReturnStatistics
from lipo_rllib.training.sample import Sample

SCHEDULE_NAMES = ("lr", "entropy_coeff", "lambda_xp", "reward_shaping")


class SequentialMatchmaker(Matchmaker):
    """Gives the learner the environments of all members, and restarts it at each of `start_iterations`."""

    def __init__(self, settings: Settings, start_iterations: range) -> None:
        super().__init__(settings, cross_play=True)
        self.start_iterations = start_iterations

    def allocate_envs(self, seat_count: int) -> EnvAllocation:
        allocation = super().allocate_envs(seat_count)
        member_count = allocation.members
        rival_count = member_count * allocation.rival_pairing_count
        return replace(
            allocation,
            members=1,
            self_play_env_count=member_count * allocation.self_play_env_count,
            rival_pairing_count=rival_count,
            probe_pairing_count=member_count * allocation.probe_pairing_count,
            takeover_pairing_count=rival_count // 2 if self.settings.comedi_beta else 0,
            archived_policy_count=member_count - 1,
        )

    def is_restart_due(self, iteration: int) -> bool:
        return iteration in self.start_iterations[1:]

    def select_survivors(self, statistics: ReturnStatistics, iteration: int, state: Arrays) -> Sequence[int]:
        return []


class ComediObjective(PPOObjective):
    critics_class = MixedPlayCritics

    def compute_advantage_weights(self, coefficients: Coefficients, steps: Tensors) -> Tensor:
        """Return 1 in self-play, β in mixed play after the takeover and 0 before it, and -α in cross-play.

        The first member has no predecessor, and learns from self-play alone.
        """
        allocation = self.allocation
        pairings = torch.arange(allocation.rows_per_member, device=steps["rewards"].device)
        pairings = pairings // allocation.seat_count - allocation.self_play_env_count
        is_mixed_play = (pairings >= 0) & (pairings < allocation.takeover_pairing_count)
        advantage_weights = torch.where(
            is_mixed_play,
            self.settings.comedi_beta * (steps["partners"] == LEARNER),
            super().compute_advantage_weights(coefficients, steps),
        )
        return advantage_weights * ((pairings < 0) | steps["has_predecessor"])


class MemberArchiver(SamplePostprocessor):
    """Records the learner's statistics, and adds it to the `predecessors` in its last iteration."""

    def __init__(self, matchmaker: Matchmaker) -> None:
        self.matchmaker = matchmaker

    def process_sample(self, sample: Sample, context: TrainingContext) -> Sample:
        state = context.state
        statistics = context.statistics
        member = len(state["predecessors"])
        returns = np.append(get_predecessor_returns(statistics, member), statistics.returns()[LEARNER])
        state["returns"][member, : member + 1] = state["returns"][: member + 1, member] = returns
        shares = statistics.get_outcome_shares()[LEARNER]
        # An environment that does not declare its outcomes lists them as they occur.
        new_outcome_count = len(shares) - state["outcome_shares"].shape[1]
        state["outcome_shares"] = np.pad(state["outcome_shares"], [(0, 0), (0, new_outcome_count)])
        state["outcome_shares"][member] = shares
        if self.matchmaker.is_restart_due(context.iteration + 1):
            state["predecessors"] = np.vstack([state["predecessors"], context.actors[LEARNER].numpy()])
        return sample.with_extras(has_predecessor=np.full((1, 1, 1), member > 0))


class Comedi(Method):
    """Raises InputError if there are fewer `iterations` than members."""

    supports_adaptive_penalty = False
    supports_pacing = False
    objective_class = ComediObjective

    def __init__(self, settings: Settings, env: BatchedEnv) -> None:
        member_count = settings.population_size
        if settings.iterations < member_count:
            raise InputError(
                f"method=comedi trains one member at a time, so iterations={settings.iterations} "
                f"is too few for population_size={member_count}"
            )
        member_iterations = settings.iterations // member_count
        self.start_iterations = range(0, member_count * member_iterations, member_iterations)
        self.normalizer_iterations = member_iterations  # predecessors must keep the inputs of their training
        # Each member gets the schedules and the gradient steps that it would get from a parallel method.
        member_settings: dict[str, Any] = {
            name: repeat_schedule(schedule, self.start_iterations)
            for name in SCHEDULE_NAMES
            if isinstance(schedule := getattr(settings, name), dict)
        }
        member_settings["num_minibatches"] = member_count * settings.num_minibatches
        super().__init__(settings.model_copy(update=member_settings), env)
        self.state = {
            "member_iterations": np.array(member_iterations),
            "predecessors": np.zeros((0, self.policy.actor.parameter_count), np.float32),
            "returns": np.full((member_count, member_count), np.nan),
            "outcome_shares": np.zeros((member_count, 0)),
        }

    def create_matchmaker(self) -> Matchmaker:
        return SequentialMatchmaker(self.settings, self.start_iterations)

    def create_postprocessors(self, env: BatchedEnv) -> list[SamplePostprocessor]:
        return [MemberArchiver(self.matchmaker)]

    def create_rollout_spec(self) -> RolloutSpec:
        if not self.plan.takeover_pairing_count:
            return RolloutSpec()
        return RolloutSpec(create_partner_controllers=self._create_mixing_controllers)

    def set_state(self, state: Arrays) -> None:
        stored_count = int(state["member_iterations"])
        if stored_count != self.start_iterations.step:
            raise InputError(
                f"method=comedi divides iterations among its members, and this run began with {stored_count} "
                f"for each, not {self.start_iterations.step}. Keep its iterations, or start a new run"
            )
        self.state = state

    def partner_weights(self, estimates: ReturnStatistics) -> np.ndarray:
        """The rival is the predecessor of the highest return. One that has not played counts as that."""
        predecessor_count = max(1, len(self.state["predecessors"]))
        returns = np.nan_to_num(get_predecessor_returns(estimates, predecessor_count), nan=np.inf)
        return np.append(0.0, returns == returns.max())[None]

    def actors(self, weights: Tensors) -> Tensor:
        """Return the learner, its predecessors, and a copy of it for each member that is yet to come."""
        actors = weights["actor"].detach().repeat(self.settings.population_size, 1)
        predecessors = torch.tensor(self.state["predecessors"], device=actors.device)
        actors[1 : 1 + len(predecessors)] = predecessors
        return actors

    def final_members(self, actors: Tensor) -> Tensor:
        return actors.roll(-1, 0)

    def figures(self, estimates: ReturnStatistics) -> dict[str, Any]:
        """Replace the learner's metrics with those of all members so far."""
        returns = self.state["returns"]
        random_return = estimates.random_policy_return
        conventions = diversity_metrics.assign_conventions(returns, self.settings.epsilon, random_return)
        metrics = {
            "conventions": int(conventions.max() + 1),
            "score": diversity_metrics.compute_score(returns, conventions, random_return),
        }
        if estimates.outcome_names is not None:
            metrics["solutions"] = diversity_metrics.count_solutions(self.state["outcome_shares"])
        return metrics

    def _create_mixing_controllers(self, env_count: int) -> list[Controller]:
        return [MixingController(self.policy, self.plan, env_count)]


def get_predecessor_returns(statistics: ReturnStatistics, predecessor_count: int) -> np.ndarray:
    """Return the learner's mean return with each predecessor, which is NaN until it has had every seat."""
    return statistics.get_frozen_partner_returns()[LEARNER, :predecessor_count]


def repeat_schedule(schedule: dict[int, float], start_iterations: range) -> dict[int, float]:
    """Return a schedule that runs through `schedule` from each of N `start_iterations`, N times as fast."""
    speed = len(start_iterations)
    offsets = {0, start_iterations.step - 1}
    offsets |= {round_value(key / speed) for key in schedule for round_value in (math.floor, math.ceil)}
    return {
        start + offset: evaluate_schedule(schedule, offset * speed)
        for start in start_iterations
        for offset in sorted(offsets)
        if offset < start_iterations.step or start == start_iterations[-1]
    }
