"""`lipo report`, and the report that ends a run, a sweep or a study."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lipo_envs import InputError
from lipo_rllib.cli.shared_arguments import add_env_argument, choose_env
from lipo_rllib.experiments.sweep_directory import SweepDirectory
from lipo_rllib.populations import pretrained, resolver
from lipo_rllib.storage.run_directory import RunDirectory
from lipo_rllib.studies.study_directory import StudyDirectory
from lipo_rllib.utils.atomic_write import format_error
from lipo_rllib.utils.signal_handling import InterruptHandler


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "location",
        metavar="RUN_OR_SWEEP",
        help="a run, population, sweep or study directory or its URI, or a selection such as 'RUN[0:4]'",
    )
    parser.add_argument("--figures", action="store_true", help="also save each figure as PDF and PNG")
    parser.add_argument(
        "--with",
        dest="partners",
        metavar="OTHER",
        action="append",
        default=[],
        help="report on play with these partners, instead of cross-play. Repeat it for more",
    )
    parser.add_argument(
        "--beside",
        metavar="OTHER",
        action="append",
        default=[],
        help="another rendezvous run, whose paths by latent are shown side by side with these",
    )
    add_env_argument(parser)
    parser.add_argument(
        "--episodes",
        metavar="N",
        type=int,
        help="for each pair (default: 200, or fewer if that would be slow)",
    )
    parser.add_argument(
        "--animations", metavar="N", type=int, default=8, help="members to animate (default: %(default)s)"
    )
    parser.add_argument("--seed", metavar="S", type=int, default=0)


def run(arguments: Namespace, interrupts: InterruptHandler) -> str:
    for location in (arguments.location, *arguments.beside):
        if "://" not in location and not resolver.is_existing_reference(location):
            pretrained.resolve_path(Path(location))  # lists the pretrained names if it resembles one
            raise InputError(f"{location} does not exist")
    env, env_file_settings = choose_env(arguments.env, None)
    limits = (
        env_file_settings.model_dump(include={"epsilon", "max_episode_steps"}) if env_file_settings else {}
    )

    if resolver.is_plain_location(arguments.location):  # before the evaluation, which can take minutes
        resolver.open_population_directory(arguments.location).validate_replaceable(["report.html"])

    from lipo_rllib.report import load

    report = load(
        arguments.location,
        env=env,
        episodes=arguments.episodes,
        seed=arguments.seed,
        animations=arguments.animations,
        beside=arguments.beside,
        partners=arguments.partners,
        **limits,
    )
    paths = [report.save()]
    if arguments.figures:
        paths += report.save_figures()
    return "\n".join([report.verdict.headline, *report.verdict.findings, "", *paths])


def write_closing_report(
    directory: RunDirectory | SweepDirectory | StudyDirectory, result: Mapping[str, Any] | None = None
) -> str | None:
    """Save the report and return its path. On any failure, warn and return None: the run has succeeded.

    Args:
        directory: The finished run, sweep or study.
        result: A run's cross-play evaluation, if it has been made already.
    """
    try:
        from lipo_rllib.report.report_subject import ReportOptions
        from lipo_rllib.report.run_report import build_run_report
        from lipo_rllib.report.study_report import build_study_report
        from lipo_rllib.report.sweep_report import build_sweep_report

        if isinstance(directory, StudyDirectory):
            return build_study_report(directory).save()
        if isinstance(directory, SweepDirectory):
            return build_sweep_report(directory, ReportOptions()).save()
        return build_run_report(directory, ReportOptions(), result).save()
    except Exception as error:
        cause = f"{type(error).__name__}: {format_error(error)}"
        print(f"No report was written ({cause}). `lipo report` tries again.", file=sys.stderr)
        return None
