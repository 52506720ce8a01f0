"""A sweep's directory, and the status of each trial in it. Imports no Ray."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal

from lipo_envs import InputError
from lipo_rllib.experiments.result_store import ResultStore
from lipo_rllib.experiments.search_space import Sweep, expand_sweep, format_trial_name
from lipo_rllib.experiments.task import Task
from lipo_rllib.storage.output_directory import OutputDirectory
from lipo_rllib.storage.run_directory import RunDirectory, describe_changes
from lipo_rllib.utils.csv_io import parse_csv

STOPPED_FILE = "stopped-early.json"
SETTINGS_CSV = "results.csv"
TRIALS_CSV = "trials.csv"
BEST_FILE = "best.yaml"

type TrialState = Literal["finished", "stopped early", "failed", "unfinished"]


@dataclass(frozen=True)
class TrialStatus:
    """`results` has the metrics of each iteration up to the trial's latest save."""

    task: Task
    state: TrialState
    results: list[dict[str, Any]]


class SweepDirectory(OutputDirectory):
    """Holds sweep.yaml, a run directory for each trial, and the tables of results."""

    KIND = "sweep"
    CONFIG_FILE = "sweep.yaml"
    METADATA_FILES = (CONFIG_FILE, STOPPED_FILE, TRIALS_CSV, *RunDirectory.METADATA_FILES)


class SweepResultStore(ResultStore):
    """The trials of `sweep` in `directory`. A trial that early stopping ended also counts as done."""

    def __init__(self, directory: SweepDirectory, sweep: Sweep) -> None:
        super().__init__(directory)
        self.sweep = replace(
            sweep, trials=[self._inherit_stored_defaults(self._locate_trial(task)) for task in sweep.trials]
        )
        self.stopped_names: set[str] = set()
        self.load_stopped_names()

    def validate_stored_sweep(self) -> None:
        """Raise InputError unless the directory is unused, or holds only valid trials of this sweep."""
        directory = self.directory
        if not directory.is_tracked(directory.CONFIG_FILE):
            directory.validate_unused()
            return
        if stored_config := directory.read_config():
            stored_sweep = expand_sweep(stored_config)
            if {trial.key for trial in stored_sweep.trials} - {trial.key for trial in self.sweep.trials}:
                changes = describe_changes(stored_sweep.config, self.sweep.config)
                raise InputError(
                    f"{directory.display_name} holds a sweep with other trials: {changes}. "
                    "A sweep can only grow. Choose another --out"
                )
        for trial in self.sweep.trials:
            self.validate_stored_run(trial)
        directory.validate_replaceable([SETTINGS_CSV, TRIALS_CSV, BEST_FILE])

    def is_done(self, task: Task) -> bool:
        return self._get_state(task, self.get_run_directory(task).read_population_iteration()) != "unfinished"

    def read_statuses(self, failed_names: Collection[str] = ()) -> list[TrialStatus]:
        """Return the status of each trial. One in `failed_names` has failed, unless it has ended since."""
        statuses = []
        for task in self.sweep.trials:
            run_directory = self.get_run_directory(task)
            iteration = run_directory.read_population_iteration()
            state = self._get_state(task, iteration)
            if state == "unfinished" and task.name in failed_names:
                state = "failed"
            statuses.append(TrialStatus(task, state, run_directory.read_results()[:iteration]))
        return statuses

    def read_failed_names(self) -> set[str]:
        """Return the trials that had failed when the sweep last ended."""
        path = self.directory.path / TRIALS_CSV
        records = parse_csv(
            path.read_bytes() if path.exists() else b"", self.directory.get_display_path(TRIALS_CSV)
        )
        return {record.get("folder", "") for _, record in records if record.get("state") == "failed"}

    def load_stopped_names(self) -> None:
        path = self.directory.path / STOPPED_FILE
        try:
            self.stopped_names.update(json.loads(path.read_bytes()) if path.exists() else ())
        except ValueError, TypeError:
            display_path = self.directory.get_display_path(STOPPED_FILE)
            raise InputError(f"{display_path} should hold a JSON list of trial names") from None

    def save_stopped_names(self) -> None:
        if self.stopped_names:
            content = json.dumps(sorted(self.stopped_names), indent=1).encode()
            self.directory.replace_file(STOPPED_FILE, content)

    def _get_state(self, task: Task, iteration: int) -> TrialState:
        if iteration >= task.settings.iterations or self.get_run_directory(task).is_finished(task.settings):
            return "finished"
        if iteration and self.sweep.options.early_stopping and task.name in self.stopped_names:
            return "stopped early"
        return "unfinished"

    def _inherit_stored_defaults(self, task: Task) -> Task:
        return replace(task, settings=self.get_run_directory(task).inherit_stored_defaults(task.settings))

    def _locate_trial(self, task: Task) -> Task:
        """In directory format 1, a trial that varies a secret has the secret in its name."""
        unredacted_name = format_trial_name(task.varied_settings, task.settings.seed)
        if unredacted_name != task.name and self.directory.list_files(unredacted_name):
            return replace(task, name=unredacted_name)
        return task
