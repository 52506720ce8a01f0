"""A sweep as an experiment: independent trials, ranked by their score."""

import shlex

from lipo_rllib.config.yaml_io import format_yaml
from lipo_rllib.experiments import sweep_results
from lipo_rllib.experiments.experiment import Experiment, ExperimentOutcome
from lipo_rllib.experiments.search_space import Sweep, expand_sweep
from lipo_rllib.experiments.sweep_directory import (
    BEST_FILE,
    SETTINGS_CSV,
    TRIALS_CSV,
    SweepDirectory,
    SweepResultStore,
)
from lipo_rllib.experiments.task import Task, validate_env_options
from lipo_rllib.utils.formatting import format_value


class SweepExperiment(Experiment):
    TASK_NOUN = "trial"

    store: SweepResultStore

    def __init__(self, sweep: Sweep, directory: SweepDirectory) -> None:
        self.config = sweep.config
        self.options = sweep.options
        self.store = SweepResultStore(directory, sweep)
        self.tasks = self.store.sweep.trials

    def load_results(self) -> None:
        self.store.validate_stored_sweep()
        self.store.load_stopped_names()
        stored_config = self.store.directory.read_config()
        if stored_config and expand_sweep(stored_config).config == self.config:
            self.config = stored_config  # the same sweep, which the user may have written in other words

    def validate_tasks(self, tasks: list[Task]) -> None:
        validate_env_options(tasks[0].settings)

        from lipo_rllib.training.method_factory import build_method

        # Seeds and coefficients change neither the environment nor the size of a run.
        distinct_settings = {}
        for task in tasks:
            values = [
                value for name, value in task.settings if name != "seed" and not isinstance(value, float)
            ]
            distinct_settings[repr(values)] = task.settings
        for settings in distinct_settings.values():
            build_method(settings.create_env_source(), settings)

    def write_summary(self, failures: dict[str, str]) -> ExperimentOutcome:
        directory = self.store.directory
        self.store.save_stopped_names()
        directory.download_files(directory.METADATA_FILES)
        statuses = self.store.read_statuses(failures)
        groups = sweep_results.rank_settings(statuses)
        summary = sweep_results.format_table(groups)
        paths = {
            "each setting": directory.write_file(SETTINGS_CSV, sweep_results.format_settings_csv(groups)),
            "each trial": directory.write_file(
                TRIALS_CSV, sweep_results.format_trials_csv(statuses, failures)
            ),
        }
        if best_trials := [status.task for status in groups[0].statuses if status.state == "finished"]:
            best_config = format_yaml(best_trials[0].settings.model_dump(exclude={"seed"}))
            paths["best settings"] = directory.write_file(BEST_FILE, best_config.encode())
            paths["a run of them"] = directory.get_display_path(best_trials[0].name)
            if assignments := [
                f"{key}={format_value(value)}" for key, value in groups[0].varied_settings.items()
            ]:
                summary += f"\n\nBest: {shlex.join(assignments)}"
        return ExperimentOutcome(summary, paths, failures)
