"""Sizes the evaluations that the user has not sized: the one that ends training, and a report's."""

import math
from dataclasses import dataclass

from lipo_envs.source import EnvSource
from lipo_rllib.evaluation.episode_recorder import run_episode
from lipo_rllib.populations.population import Population

MIN_EPISODES = 10
MAX_EPISODES = 200
#: The budget is this fraction of training's env steps, but no less than the constant for the environment.
TRAINING_STEP_FRACTION = 0.1
MIN_BUILT_IN_STEPS = 4_000_000
MIN_EXTERNAL_STEPS = 50_000
#: Members are left out only where MIN_EPISODES for all of them would cost this many budgets.
MAX_OVERRUN = 4
MIN_MEMBER_COUNT = 8


@dataclass(frozen=True)
class EvaluationBudget:
    """Evaluate the first `member_count` of `population_size` members, on `episodes` episodes a pair."""

    episodes: int
    member_count: int
    population_size: int

    def describe_selection(self) -> str:
        """Return a sentence about the members that are left out, or "" if there are none."""
        if self.member_count == self.population_size:
            return ""
        return (
            f"Only the first {self.member_count:,} of the {self.population_size:,} members were evaluated, "
            "to keep the cost in proportion. `lipo evaluate` takes all of them, or any selection."
        )


def plan_evaluation(
    population: Population,
    source: EnvSource,
    *,
    max_episode_steps: int,
    training_steps: float = 0,
    partner_count: int = 0,
    is_paired: bool = False,
) -> EvaluationBudget:
    """Measure the episode length, and return an evaluation whose cost is in proportion to training's.

    Args:
        source: The environment to evaluate in. It is created, so it must be trusted.
        training_steps: The env steps that training sampled, or 0 if that is unknown.
        partner_count: The number of frozen partners that the members also play with.
        is_paired: Whether member i plays only with partner i. Then no member is left out.
    """
    seat_count = population.policy.layout.num_seats
    member_count = len(population)
    episode_length = max(
        run_episode(population, [0] + [partner] * (seat_count - 1), 0, max_episode_steps, source=source).steps
        for partner in {0, member_count - 1}
    )
    is_compiled = source.is_built_in and not source.wrappers
    min_steps = MIN_BUILT_IN_STEPS if is_compiled else MIN_EXTERNAL_STEPS
    episode_budget = max(min_steps, TRAINING_STEP_FRACTION * training_steps) / episode_length

    def count_mappings(count: int) -> int:
        partner_mappings = partner_count * (1 + seat_count * (1 if is_paired else count))
        member_mappings = count**2 * (1 if seat_count == 2 else seat_count)
        return partner_mappings if is_paired else partner_mappings + member_mappings

    while (
        not is_paired
        and member_count > MIN_MEMBER_COUNT
        and MIN_EPISODES * count_mappings(member_count) > MAX_OVERRUN * episode_budget
    ):
        member_count -= 1
    episodes = math.floor(episode_budget / max(1, count_mappings(member_count)))
    return EvaluationBudget(min(MAX_EPISODES, max(MIN_EPISODES, episodes)), member_count, len(population))
