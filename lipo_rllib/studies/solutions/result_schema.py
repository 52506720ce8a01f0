"""The rows of the study that counts solutions. Imports neither torch nor Ray."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from lipo_envs import NAMES
from lipo_rllib.config.settings import METHODS
from lipo_rllib.studies.result_rows import ResultRow
from lipo_rllib.studies.step_budgets import StepBudget
from lipo_rllib.studies.study_config import TrainingKey, redact_grid_point


class SolutionRow(ResultRow):
    """The counts of solutions and `success` are None in an environment without outcomes."""

    game: str
    method: str
    population_size: int = Field(ge=1)
    tuned: Annotated[str, AfterValidator(redact_grid_point)] = ""
    seed: int
    solutions: int | None = None
    competent_solutions: int | None = None
    possible_solutions: int | None = None
    conventions: int
    competent_members: int
    self_play_return: float
    least_self_play_return: float
    success: float | None = None
    env_steps_per_member: int
    seconds: float

    @property
    def key(self) -> TrainingKey:
        return TrainingKey(self.game, self.method, self.population_size, self.tuned, self.seed)

    def get_budget(self) -> StepBudget:
        return StepBudget(self.game, self.population_size, self.method, self.env_steps_per_member)

    def get_sort_key(self) -> tuple[Any, ...]:
        return _rank_name(self.game, NAMES), _rank_name(self.method, METHODS), self.key


def _rank_name(name: str, built_in_names: Iterable[str]) -> tuple[int, str]:
    """Built-in names come first, in their own order, and then the others alphabetically."""
    return [*built_in_names, name].index(name), name
