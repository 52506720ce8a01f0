"""Checks that the methods in a study train for the same number of env steps."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from lipo_envs import InputError
from lipo_rllib.experiments.task import Task

RELATIVE_TOLERANCE = 0.01


class StepBudget(NamedTuple):
    """The env steps of one run, for each of its `size` members or networks."""

    game: str
    size: int
    method: str
    step_count: int


def count_planned_steps(task: Task) -> int:
    """Return the env steps that `task` will sample. Raises InputError if its method cannot be built."""
    from lipo_rllib.training.method_factory import build_method

    settings = task.settings
    try:
        env_count = build_method(settings.create_env_source(), settings).plan.env_count
    except InputError as error:
        raise InputError(f"{task.key.method} in {task.key.game}: {error}") from None
    return env_count * settings.rollout_fragment_length * settings.iterations


def describe_unequal_budgets(budgets: Iterable[StepBudget], unit: str = "member") -> list[str]:
    """Return a line for each game and size whose budgets differ by more than RELATIVE_TOLERANCE."""
    comparisons: dict[tuple[str, int], dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for budget in budgets:
        comparisons[budget.game, budget.size][budget.step_count].add(budget.method)
    lines = []
    for (game, size), methods_by_count in comparisons.items():
        if max(methods_by_count) > (1 + RELATIVE_TOLERANCE) * min(methods_by_count):
            clauses = [
                f"{step_count:,} for {', '.join(sorted(methods))}"
                for step_count, methods in sorted(methods_by_count.items())
            ]
            lines.append(f"{game} with {size} {unit}s: {'; '.join(clauses)}")
    return lines


def format_step_range(step_counts: list[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(step_counts), max(step_counts)}))
