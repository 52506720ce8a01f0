"""`lipo sweep`."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from lipo_rllib.cli.report import write_closing_report
from lipo_rllib.cli.shared_arguments import (
    IncompleteError,
    add_training_arguments,
    format_resume_command,
    read_config,
)
from lipo_rllib.config.yaml_io import parse_assignment
from lipo_rllib.experiments.experiment import Experiment, format_list
from lipo_rllib.experiments.search_space import expand_sweep
from lipo_rllib.experiments.sweep_directory import SweepDirectory
from lipo_rllib.experiments.sweep_experiment import SweepExperiment
from lipo_rllib.studies.study_directory import StudyDirectory
from lipo_rllib.utils.signal_handling import InterruptHandler


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", metavar="FILE", help="like those in tune_configs/")
    add_training_arguments(parser)


def run(arguments: Namespace, interrupts: InterruptHandler) -> str:
    sweep = expand_sweep(read_config(arguments.config), map(parse_assignment, arguments.settings))
    directory = SweepDirectory.from_argument(arguments.out, f"{Path(arguments.config).stem}-sweep")
    return run_experiment_command(SweepExperiment(sweep, directory), directory, arguments, interrupts)


def run_experiment_command(
    experiment: Experiment,
    directory: SweepDirectory | StudyDirectory,
    arguments: Namespace,
    interrupts: InterruptHandler,
) -> str:
    """Run a sweep or a study in its `directory`, and return its summary.

    Raises:
        IncompleteError: If a task failed.
    """
    experiment.validate()
    directory.create_directory()
    resume_command = format_resume_command(arguments, directory.display_name)
    if vars(arguments).get("csv"):
        resume_command += f" --csv {shlex.quote(str(arguments.csv))}"
    interrupts.message = f"interrupted. To continue: {resume_command}"
    outcome = experiment.run(interrupts)

    paths = dict(outcome.paths)
    if paths and (report_path := write_closing_report(directory)):
        paths["the report"] = report_path
    output = "\n".join([outcome.summary, "", *(f"  {label:14} {path}" for label, path in paths.items())])
    if outcome.failures:
        causes = format_list([f"{name}: {cause}" for name, cause in sorted(outcome.failures.items())])
        counts = f"{len(outcome.failures)} of {len(experiment.tasks)} {experiment.TASK_NOUN}s"
        raise IncompleteError(f"{counts} failed. To try them again: {resume_command}{causes}", output)
    return output
