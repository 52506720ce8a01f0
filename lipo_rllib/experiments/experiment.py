"""The life cycle that sweeps and studies share: validate, lock, execute, summarise."""

import os
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from lipo_envs import InputError
from lipo_rllib.experiments.result_store import ResultStore
from lipo_rllib.experiments.task import ResourceOptions, Task
from lipo_rllib.experiments.task_executor import TaskExecutor
from lipo_rllib.utils.signal_handling import InterruptHandler

MAX_LISTED_LINES = 5


@dataclass(frozen=True)
class ExperimentOutcome:
    """`paths` has the files that were written by a label, and `failures` each cause by the task's name."""

    summary: str
    paths: dict[str, str]
    failures: dict[str, str]


class Experiment(ABC):
    """A set of tasks with one output directory. Nothing is written before `run`.

    Attributes:
        config: What the directory's config file is to hold.
        tasks: The tasks that the command selects, done or not.
    """

    #: What messages call the tasks.
    TASK_NOUN: ClassVar[str]

    config: dict[str, Any]
    options: ResourceOptions
    store: ResultStore
    tasks: list[Task]

    def find_pending_tasks(self) -> list[Task]:
        return [task for task in self.tasks if not self.store.is_done(task)]

    def validate(self) -> None:
        """Raise InputError if the directory cannot be continued, or a pending task cannot run."""
        self.load_results()
        self.store.directory.validate_config(self.config)
        if pending_tasks := self.find_pending_tasks():
            self.validate_tasks(pending_tasks)
        if any(task.settings.device == "cuda" for task in pending_tasks):
            self._validate_gpus()

    def run(self, interrupts: InterruptHandler) -> ExperimentOutcome:
        """Execute the pending tasks, and write the summary files. Call `validate` first."""
        directory = self.store.directory
        with directory.acquire_lock(directory.METADATA_FILES):
            self.load_results()  # again, since another process may have held the lock meanwhile
            directory.write_config(self.config)
            self.store.register_envs(self.tasks)
            pending_tasks = self.find_pending_tasks()
            progress = f"{len(pending_tasks)} of {len(self.tasks)} {self.TASK_NOUN}s"
            print(f"Running {progress}, in {directory.display_name}", file=sys.stderr)
            failures = self.execute_tasks(pending_tasks, interrupts)
            return self.write_summary(failures)

    def execute_tasks(self, tasks: list[Task], interrupts: InterruptHandler) -> dict[str, str]:
        return TaskExecutor(self.store, interrupts).execute_graph(tasks, self.options)

    def _validate_gpus(self) -> None:
        from lipo_rllib.training.process_setup import resolve_device

        if self.options.gpus_per_trial == 0:
            raise InputError("device=cuda needs gpus_per_trial above 0")
        if not os.environ.get("RAY_ADDRESS"):  # a cluster's GPUs can be on other nodes
            resolve_device("cuda")

    @abstractmethod
    def load_results(self) -> None:
        """Read the stored results. Raises InputError if the directory holds something else."""

    @abstractmethod
    def validate_tasks(self, tasks: list[Task]) -> None:
        """Raise InputError if the environment or the method of one of `tasks` cannot be built."""

    @abstractmethod
    def write_summary(self, failures: dict[str, str]) -> ExperimentOutcome:
        """Write the files that summarise all stored results."""


def format_list(lines: list[str]) -> str:
    """Return the first MAX_LISTED_LINES of `lines`, each indented on a new line."""
    listed_lines = lines[:MAX_LISTED_LINES]
    if len(lines) > MAX_LISTED_LINES:
        listed_lines.append(f"... and {len(lines) - MAX_LISTED_LINES} more")
    return "".join(f"\n  {line}" for line in listed_lines)
