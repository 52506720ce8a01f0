"""The study of generalists, as an experiment: populations, then generalists, then evaluations."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lipo_rllib.experiments.task import Task
from lipo_rllib.studies.generalists.fixed_partners import size_best_responses, validate_partner_set
from lipo_rllib.studies.generalists.result_schema import BEST_RESPONSE, SELF_PLAY, StageKey
from lipo_rllib.studies.generalists.result_store import RUNS_DIRECTORY, GeneralistResultStore
from lipo_rllib.studies.generalists.tasks import AGENT_METHOD, build_task_graph, count_models
from lipo_rllib.studies.step_budgets import StepBudget, count_planned_steps
from lipo_rllib.studies.study_config import Assignments
from lipo_rllib.studies.study_directory import StudyDirectory
from lipo_rllib.studies.study_experiment import StudyExperiment
from lipo_rllib.utils.signal_handling import InterruptHandler

if TYPE_CHECKING:
    from lipo_rllib.studies.summary import Summary

#: With this, adding the directory to git adds just what is needed to continue the study.
GITIGNORE = f"/{RUNS_DIRECTORY}/\n/report.html\n/figures/\n.lock\n*.partial\n"
WEIGHTS_DIRECTORIES = ("populations", "best-responses", "generalists")
GITIGNORE_WITH_WEIGHTS = GITIGNORE + "".join(f"/{name}/\n" for name in WEIGHTS_DIRECTORIES)
#: Stands for partners that are not trained yet. Any callable is a custom policy, and validation calls none.
PLACEHOLDER_PARTNER = "builtins:object"


class GeneralistStudy(StudyExperiment):
    BUDGET_UNIT = "network"

    store: GeneralistResultStore

    def __init__(
        self, file_config: dict[str, Any], assignments: Assignments, directory: StudyDirectory
    ) -> None:
        self._graph = graph = build_task_graph(file_config, assignments)
        self._planned_step_counts: dict[StageKey, int] = {}
        super().__init__(
            file_config, graph.options, GeneralistResultStore(directory, graph.options, graph.design)
        )

    def load_tasks(self) -> None:
        self.store.directory.download_files([".gitignore", *(f"{name}/*/*" for name in WEIGHTS_DIRECTORIES)])
        self.store.load_rows(self._graph.tasks.values())
        self.tasks = self._graph.select_tasks(self.store.done_rows)

    def validate_tasks(self, tasks: list[Task]) -> None:
        super().validate_tasks(tasks)
        tests = {(task.key.game, task.key.partner_method): task for task in tasks if task.key.stage == "test"}
        for (game, name), task in tests.items():
            validate_partner_set(task, self._graph.design.test_partners[game][name])
        training_keys = {task.key for task in tasks if task.key.is_training}
        for key in sorted(training_keys):
            self._count_steps(key)  # builds the method, so that no later stage fails on its settings
        self.validate_budgets(
            self._list_row_budgets(training_keys),
            f"the env steps of {SELF_PLAY} differ from those of a population and its generalist together",
        )

    def execute_tasks(self, tasks: list[Task], interrupts: InterruptHandler) -> dict[str, str]:
        self._write_gitignore(may_create=bool(tasks))
        return super().execute_tasks(tasks, interrupts)

    def plan_budgets(self, tasks: Iterable[Task]) -> Iterator[StepBudget]:
        for task in tasks:
            if task.key.stage == "population":
                step_count = self._count_steps(task.key) // count_models(task)
                yield StepBudget(task.key.game, task.key.size, task.key.method, step_count)

    def get_spent_budgets(self) -> Iterator[StepBudget]:
        for row in self.store.done_rows.values():
            if row.stage == "population":
                yield StepBudget(row.game, row.size, row.method, row.env_steps_per_network or 0)

    def create_summary(self) -> Summary | None:
        from lipo_rllib.studies.summary import summarise_generalists

        return summarise_generalists(self.store.rows.values(), self.config)

    def describe_kind(self, key: StageKey) -> str:
        return f"{key.stage}s of {key.method}"

    def _write_gitignore(self, may_create: bool) -> None:
        """Write the file that `weights_in_git` selects, unless the user has written or edited one."""
        directory = self.store.directory
        path = directory.path / ".gitignore"
        content = GITIGNORE if self._graph.design.weights_in_git else GITIGNORE_WITH_WEIGHTS
        replaceable_contents = {
            text.encode() for text in (GITIGNORE, GITIGNORE_WITH_WEIGHTS) if text != content
        }
        if not path.exists():
            if may_create:
                directory.write_file(path.name, content.encode())
        elif path.read_bytes().replace(b"\r\n", b"\n") in replaceable_contents:
            directory.replace_file(path.name, content.encode())

    def _count_steps(self, key: StageKey) -> int:
        """Return the env steps that a training task has taken if it is done, or else will take."""
        task = self._graph.tasks[key]
        if row := self.store.done_rows.get(key):
            return (row.env_steps_per_network or 0) * count_models(task)
        # Neither the seed nor a generalist's partners change the count.
        cache_key = key._replace(seed=0, method=AGENT_METHOD if task.dependencies else key.method)
        if cache_key not in self._planned_step_counts:
            if key.stage == BEST_RESPONSE:
                task = size_best_responses(task)
            elif task.dependencies:
                task = replace(
                    task, settings=task.settings.model_copy(update={"partners": [PLACEHOLDER_PARTNER]})
                )
            self._planned_step_counts[cache_key] = count_planned_steps(replace(task, key=cache_key))
        return self._planned_step_counts[cache_key]

    def _list_row_budgets(self, pending_keys: set[StageKey]) -> Iterator[StepBudget]:
        """Yield the total of each row that shares a game and size with a pending task and a self-play row."""
        tasks = self._graph.tasks
        comparisons = {(key.game, key.size) for key in pending_keys} & {
            (key.game, key.size) for key in tasks if (key.stage, key.method) == ("generalist", SELF_PLAY)
        }
        for key, task in tasks.items():
            is_compared = key in pending_keys or key in self.store.done_rows or key.method == SELF_PLAY
            if key.stage == "generalist" and (key.game, key.size) in comparisons and is_compared:
                step_count = sum(map(self._count_steps, [key, *task.dependencies]))
                yield StepBudget(key.game, key.size, key.method, step_count)
