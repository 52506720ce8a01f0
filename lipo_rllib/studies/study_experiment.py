"""What both kinds of study do as an experiment."""

import sys
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from lipo_envs import InputError
from lipo_rllib.experiments.experiment import Experiment, ExperimentOutcome, format_list
from lipo_rllib.experiments.task import Task, validate_env_options
from lipo_rllib.studies.csv_result_store import CsvResultStore
from lipo_rllib.studies.step_budgets import StepBudget, describe_unequal_budgets
from lipo_rllib.studies.study_config import StudyConfig
from lipo_rllib.studies.study_directory import RESULTS_CSV
from lipo_rllib.utils.secrets import redact_secrets
from lipo_rllib.utils.signal_handling import InterruptHandler

if TYPE_CHECKING:
    from lipo_rllib.studies.summary import Summary

FIGURE_SUFFIXES = ("png", "pdf")
STATISTICS_SUFFIXES = ("csv", "md", "tex")


class StudyExperiment(Experiment):
    """Subclasses say which tasks there are, what their budgets are, and how their rows are summarised."""

    TASK_NOUN = "task"
    #: What a step budget is counted for.
    BUDGET_UNIT: ClassVar[str]

    options: StudyConfig
    store: CsvResultStore[Any]

    def __init__(self, file_config: dict[str, Any], options: StudyConfig, store: CsvResultStore[Any]) -> None:
        self.config = redact_secrets(file_config)  # study.yaml is shared with the results
        self.options = options
        self.store = store

    def load_results(self) -> None:
        directory = self.store.directory
        if not (RESULTS_CSV in directory.list_files() or directory.is_tracked(directory.CONFIG_FILE)):
            directory.validate_unused()
        if redact_secrets(stored_config := directory.read_config()) == self.config:
            self.config = stored_config
        self.load_tasks()
        directory.validate_replaceable(f"summary.{suffix}" for suffix in STATISTICS_SUFFIXES)
        self.store.validate_figures(FIGURE_SUFFIXES)

    def validate_tasks(self, tasks: list[Task]) -> None:
        for settings in {task.key.game: task.settings for task in tasks}.values():
            validate_env_options(settings)
        # The seed changes no budget.
        budgets = list(self.plan_budgets({task.key._replace(seed=0): task for task in tasks}.values()))
        comparisons = {(budget.game, budget.size) for budget in budgets}
        budgets += [
            budget for budget in self.get_spent_budgets() if (budget.game, budget.size) in comparisons
        ]
        self.validate_budgets(budgets, f"the methods' env steps per {self.BUDGET_UNIT} differ")

    def validate_budgets(self, budgets: Iterable[StepBudget], message: str) -> None:
        """If `budgets` differ, raise InputError with `message`, or print it without `equal_budgets`."""
        if lines := describe_unequal_budgets(budgets, self.BUDGET_UNIT):
            if self.options.equal_budgets:
                raise InputError(
                    f"{message}. Make them equal, or give equal_budgets=false{format_list(lines)}"
                )
            print(f"Note: {message}{format_list(lines)}", file=sys.stderr)

    def execute_tasks(self, tasks: list[Task], interrupts: InterruptHandler) -> dict[str, str]:
        self.store.save_rows()  # marks the outdated rows, so that no report mixes them with new ones
        return super().execute_tasks(tasks, interrupts)

    def write_summary(self, failures: dict[str, str]) -> ExperimentOutcome:
        from lipo_rllib.figures.style import encode_figure

        self.store.save_rows()
        directory = self.store.directory
        summary = self.create_summary()
        notes = self._describe_other_rows()
        if summary is None:
            return ExperimentOutcome("\n\n".join(["No result is complete yet.", *notes]), {}, failures)
        paths = {"each task": directory.get_display_path(RESULTS_CSV)}
        for suffix in FIGURE_SUFFIXES:
            self.store.save_figure(suffix, encode_figure(summary.figure, suffix))
            paths[f"figure, {suffix}"] = directory.get_display_path(f"study.{suffix}")
        for suffix in STATISTICS_SUFFIXES:
            content = summary.format_statistics(suffix).encode()
            paths[f"intervals, {suffix}"] = directory.write_file(f"summary.{suffix}", content)
        return ExperimentOutcome("\n\n".join([summary.markdown(), *notes]), paths, failures)

    def describe_pending_tasks(self) -> str:
        pending_tasks = self.find_pending_tasks()
        counts = Counter(self.describe_kind(task.key) for task in pending_tasks)
        lines = [f"  {kind}: {count}" for kind, count in counts.items()]
        return "\n".join([f"{len(pending_tasks)} of {len(self.tasks)} tasks are left to run", *lines])

    @abstractmethod
    def load_tasks(self) -> None:
        """Load the rows into `store`, and set `tasks`."""

    @abstractmethod
    def plan_budgets(self, tasks: Iterable[Task]) -> Iterable[StepBudget]:
        """Return the budgets of those of `tasks` that the study compares."""

    @abstractmethod
    def get_spent_budgets(self) -> Iterable[StepBudget]:
        """Return the same for the tasks that are done."""

    @abstractmethod
    def create_summary(self) -> Summary | None:
        """Summarise the store's rows. Return None if there is nothing to show."""

    @abstractmethod
    def describe_kind(self, key: Any) -> str:
        """Return the label under which messages count the task with this key."""

    def _describe_other_rows(self) -> list[str]:
        """Return a note for each kind of stored row that is not current."""
        counts_by_note: dict[str, Counter[str]] = {}
        for key, row in self.store.rows.items():
            if row.outdated:
                note = "Left out are rows from another version of the environment, the code or the defaults"
            elif key not in self.store.tasks:
                note = "Included above are rows of tasks that the study does not name"
            elif not self.store.is_current(row):
                note = "Included above are rows that have other settings than this command gives"
            else:
                continue
            counts_by_note.setdefault(note, Counter())[f"{self.describe_kind(key)} in {key.game}"] += 1
        return [
            f"{note}: {', '.join(f'{label} ({count})' for label, count in counts.items())}."
            for note, counts in counts_by_note.items()
        ]
