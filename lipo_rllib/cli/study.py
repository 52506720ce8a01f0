"""`lipo study`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from lipo_envs import InputError
from lipo_rllib.cli.shared_arguments import add_training_arguments
from lipo_rllib.cli.sweep import run_experiment_command
from lipo_rllib.config.yaml_io import parse_assignment, read_settings
from lipo_rllib.studies.generalists.design import DESIGN_KEY
from lipo_rllib.studies.generalists.experiment import GeneralistStudy
from lipo_rllib.studies.solutions.experiment import SolutionStudy
from lipo_rllib.studies.study_config import SELECTION_KEYS
from lipo_rllib.studies.study_directory import StudyDirectory
from lipo_rllib.studies.study_experiment import StudyExperiment
from lipo_rllib.utils.signal_handling import InterruptHandler


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "config", metavar="FILE", help="like solutions.yaml or generalists.yaml in tune_configs/"
    )
    add_training_arguments(parser)
    parser.epilog = f"To run a subset, give lists of: {', '.join(SELECTION_KEYS)}. {parser.epilog}"
    parser.add_argument(
        "--csv", metavar="CSV", type=Path, help="also read and write the rows here, with the figure beside it"
    )
    parser.add_argument(
        "--check", action="store_true", help="validate the tasks and count those left. Run and write nothing"
    )


def run(arguments: Namespace, interrupts: InterruptHandler) -> str:
    file_config = read_settings(Path(arguments.config).expanduser())
    assignments = list(map(parse_assignment, arguments.settings))
    csv_path = _parse_csv_path(arguments.csv) if arguments.csv else None
    directory = StudyDirectory.from_argument(arguments.out, f"{Path(arguments.config).stem}-study")
    study: StudyExperiment
    if DESIGN_KEY not in file_config:
        study = SolutionStudy(file_config, assignments, directory, csv_path)
    elif csv_path:
        raise InputError("a study of generalists needs more than its CSV. Drop --csv, and keep its --out")
    else:
        study = GeneralistStudy(file_config, assignments, directory)
    if arguments.check:
        study.validate()
        return study.describe_pending_tasks()
    return run_experiment_command(study, directory, arguments, interrupts)


def _parse_csv_path(path: Path) -> Path:
    if path.suffix.lower() != ".csv":
        raise InputError(f"--csv {path} should end in .csv")
    if not path.expanduser().parent.is_dir():
        raise InputError(f"--csv {path}: the directory {path.parent} does not exist")
    return path.expanduser()
