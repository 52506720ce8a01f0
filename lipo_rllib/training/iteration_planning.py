"""The planners, which write the next iteration's coefficients and partners into `trainer.plan`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lipo_envs import InputError
from lipo_rllib.config.schedules import evaluate_schedule
from lipo_rllib.training.adaptive_penalty import WARMUP_ITERATIONS, find_collapsed_members
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.matchmaking import allocate_partners, select_probe_partners
from lipo_rllib.training.objective import Coefficients
from lipo_rllib.training.paced_run import PacedRun
from lipo_rllib.training.pacing import plan_progress
from lipo_rllib.training.time_budget import get_budget_fraction, has_time_to_restart
from lipo_rllib.utils.seeding import IterationStream, create_iteration_rng

COEFFICIENT_NAMES = ("lr", "entropy_coeff", "lambda_xp", "lambda_mi")
#: The values of `auto` in the search, and at the end of the annealing.
AUTO_COEFFICIENTS = {"lr": (3e-3, 2e-4), "entropy_coeff": (0.03, 0.003), "reward_shaping": (1.0, 0.0)}


@dataclass
class IterationPlan(Coefficients):
    """The objective's weights, and the partner in each `[member, pairing]`."""

    rivals: np.ndarray
    probes: np.ndarray

    @classmethod
    def create_empty(cls, allocation: EnvAllocation) -> "IterationPlan":
        rivals = np.zeros((allocation.members, allocation.rival_pairing_count), np.int64)
        probes = np.zeros((allocation.members, allocation.probe_pairing_count), np.int64)
        return cls(0, 0, 0, 0, rivals, probes)

    def build_policy_mapping(
        self, allocation: EnvAllocation, self_playing_members: Sequence[int] = ()
    ) -> np.ndarray:
        """Return the `[env, seat]` mapping, in which `self_playing_members` replace their rivals.

        Raises InputError if a user's callback wrote invalid partners.
        """
        rivals = _validate_partners("rivals", self.rivals, allocation, allocation.rival_pairing_count)
        probes = _validate_partners("probes", self.probes, allocation, allocation.probe_pairing_count)
        members = np.arange(allocation.members)[:, None]
        return allocation.build_policy_mapping(
            np.where(np.isin(members, self_playing_members), members, rivals), probes
        )


class PlannedRun(PacedRun, Protocol):
    """What planners use of a `Trainer`."""

    plan: IterationPlan


def compute_coefficient(run: PlannedRun, name: str) -> float | np.ndarray:
    """Return a coefficient's next value. A restarted member begins the schedule of λ_XP again."""
    schedule = getattr(run.settings, name)
    if schedule == "auto" and name == "lambda_xp":
        return run.method.matchmaker.compute_penalties(run.statistics, run.progress, run.method.state)
    if schedule == "auto":
        # In a game of one step, the bonus and the penalty together would hold a member at a uniform policy.
        is_bonus_harmful = name == "entropy_coeff" and run.settings.rollout_fragment_length == 1
        fraction = 1 if is_bonus_harmful else run.progress.anneal_fraction
        return float(np.interp(fraction, (0, 1), AUTO_COEFFICIENTS[name]))
    if not isinstance(schedule, dict):
        return schedule
    if name == "lambda_xp" and run.settings.restart_at:
        return np.array([evaluate_schedule(schedule, age) for age in run.statistics.ages.tolist()])
    # If the time budget cuts the run short, the schedule still reaches its last value.
    value = evaluate_schedule(schedule, run.iteration)
    return value + get_budget_fraction(run) * (schedule[max(schedule)] - value)


def plan_restarts(run: PlannedRun) -> None:
    """Reinitialise the members that add nothing.

    A duplicate that has converged has no gradient left, but the penalty steers a new member away from all.
    """
    allocation = run.method.plan
    if not has_time_to_restart(run):
        return
    if run.method.matchmaker.is_restart_due(run.iteration):
        survivors = run.method.survivors(run.statistics, run.iteration)
        trainable_members = np.arange(allocation.pretrained_member_count, allocation.members)
        run.restart_members(np.setdiff1d(trainable_members, survivors))
    elif run.settings.lambda_xp == "auto":
        collapsed_members = find_collapsed_members(run.statistics, run.iteration)
        if collapsed_members.size:
            run.restart_members(collapsed_members)
            run.statistics.ages[collapsed_members] = WARMUP_ITERATIONS  # which skips the strong penalty


def plan_coefficients(run: PlannedRun) -> None:
    for name in COEFFICIENT_NAMES:
        setattr(run.plan, name, compute_coefficient(run, name))


def plan_rivals(run: PlannedRun) -> None:
    """Divide each member's rival pairings among its partners, by their weights in the aggregator."""
    if pairing_count := run.method.plan.rival_pairing_count:
        rng = create_iteration_rng(run.settings.seed, run.iteration, IterationStream.RIVALS)
        run.plan.rivals = allocate_partners(run.method.partner_weights(run.statistics), pairing_count, rng)


def plan_probes(run: PlannedRun) -> None:
    """Pair each member with those with whom its return is the least certain."""
    if pairing_count := run.method.plan.probe_pairing_count:
        rng = create_iteration_rng(run.settings.seed, run.iteration, IterationStream.PROBES)
        run.plan.probes = select_probe_partners(
            run.statistics.episode_weights.sum(axis=2), pairing_count, rng
        )


Planner = Callable[[PlannedRun], None]
PLANNERS: tuple[Planner, ...] = (plan_progress, plan_restarts, plan_coefficients, plan_rivals, plan_probes)


def _validate_partners(
    name: str, values: np.ndarray, allocation: EnvAllocation, pairing_count: int
) -> np.ndarray:
    partners = np.asarray(values)
    expected_shape = (allocation.members, pairing_count)
    if partners.shape == expected_shape and partners.dtype.kind in "iu":
        is_in_range = (partners >= 0) & (partners < allocation.policy_count)
        if (is_in_range & (partners != np.arange(allocation.members)[:, None])).all():
            return partners
    raise InputError(f"plan.{name} must have shape {expected_shape}, and name other members")
