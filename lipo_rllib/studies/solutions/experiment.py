"""The study that counts solutions, as an experiment of independent training tasks."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lipo_rllib.experiments.task import Task
from lipo_rllib.studies.csv_result_store import CsvResultStore
from lipo_rllib.studies.solutions.metrics import measure_solutions
from lipo_rllib.studies.solutions.result_schema import SolutionRow
from lipo_rllib.studies.step_budgets import StepBudget, count_planned_steps
from lipo_rllib.studies.study_config import Assignments, TrainingKey, normalize_method_name, plan_study
from lipo_rllib.studies.study_directory import StudyDirectory
from lipo_rllib.studies.study_experiment import StudyExperiment

if TYPE_CHECKING:
    from lipo_rllib.studies.summary import Summary


class SolutionStudy(StudyExperiment):
    BUDGET_UNIT = "member"

    def __init__(
        self,
        file_config: dict[str, Any],
        assignments: Assignments,
        directory: StudyDirectory,
        external_csv_path: Path | None = None,
    ) -> None:
        self._plan = plan_study(file_config, assignments)
        options = self._plan.selection
        store = CsvResultStore(directory, SolutionRow, options.games, options.keep_runs, external_csv_path)
        super().__init__(file_config, options, store)
        self.tasks = [
            replace(task, measure_run=partial(measure_solutions, task.settings, options.episodes))
            for task in self._plan.create_selected_tasks()
        ]

    def load_tasks(self) -> None:
        stored_methods = {row.method for row in self.store.read_stored_rows()}
        methods = stored_methods.intersection(map(normalize_method_name, self._plan.full_config.methods))
        self.store.load_rows([*self._plan.create_all_tasks(methods), *self.tasks])

    def plan_budgets(self, tasks: Iterable[Task]) -> Iterator[StepBudget]:
        for task in tasks:
            size = task.key.population_size
            yield StepBudget(task.key.game, size, task.key.method, count_planned_steps(task) // size)

    def get_spent_budgets(self) -> Iterator[StepBudget]:
        return (row.get_budget() for row in self.store.rows.values() if self.store.is_current(row))

    def create_summary(self) -> Summary | None:
        from lipo_rllib.studies.summary import summarise_solutions

        return summarise_solutions(self.store.rows.values())

    def describe_kind(self, key: TrainingKey) -> str:
        return key.method
