"""Knows which tasks are done, and whether their stored work is still valid. Imports no Ray."""

from collections.abc import Iterable

from lipo_envs import InputError
from lipo_rllib.experiments.fingerprint import Fingerprinter, describe_components, hash_env_settings
from lipo_rllib.experiments.task import Measurements, Task
from lipo_rllib.storage.output_directory import OutputDirectory
from lipo_rllib.storage.run_directory import FINGERPRINT_FILE, RunDirectory
from lipo_rllib.storage.trust import register_env_source


class ResultStore:
    """The results of the tasks in `directory`. Here, a task's result is its run directory.

    A subclass can keep results elsewhere, so that they outlast the runs.
    """

    def __init__(self, directory: OutputDirectory) -> None:
        self.directory = directory
        self.fingerprinter = Fingerprinter()

    def get_run_directory(self, task: Task) -> RunDirectory:
        """Return the task's directory. In a working copy it holds only the files downloaded so far."""
        if isinstance(self.directory, RunDirectory):
            return self.directory
        return RunDirectory(self.directory.path / task.name, self.directory.get_display_path(task.name))

    def validate_stored_run(self, task: Task) -> None:
        """Raise InputError if the task's directory holds work that was computed from other inputs."""
        run_directory = self.get_run_directory(task)
        run_directory.validate_settings(task.settings)
        if not run_directory.has_saved_state():
            return
        run_directory.validate_iteration_count(run_directory.read_population_iteration(), task.settings)
        if changes := self.fingerprinter.find_changes(run_directory.read_fingerprint(), task.settings):
            raise InputError(
                f"{describe_components(changes)} changed after {run_directory.display_name} was trained. "
                "Choose another --out, or undo the change. If it cannot affect results, delete "
                f"{run_directory.get_display_path(FINGERPRINT_FILE)}"
            )

    def register_envs(self, tasks: Iterable[Task]) -> None:
        """Record that the user trains in these environments, so that later commands may import them."""
        for settings in {hash_env_settings(task.settings): task.settings for task in tasks}.values():
            register_env_source(settings.create_env_source())

    def is_done(self, task: Task) -> bool:
        return self.get_run_directory(task).is_finished(task.settings)

    def prepare_task(self, task: Task) -> Task:
        """Return `task` as it is to be executed, now that its dependencies are done."""
        return task

    def record_result(self, task: Task, measurements: Measurements) -> None:
        """Record that the prepared `task` is done. A run has saved its own results already."""
