"""Builds the report that fits what a location holds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lipo_envs import InputError
from lipo_envs.source import EnvSource
from lipo_rllib.experiments.sweep_directory import SweepDirectory
from lipo_rllib.populations import resolver
from lipo_rllib.report.html_report import Report
from lipo_rllib.report.report_subject import DEFAULT_ANIMATION_COUNT, ReportOptions
from lipo_rllib.report.run_report import build_run_report
from lipo_rllib.report.study_report import build_study_report
from lipo_rllib.report.sweep_report import build_sweep_report
from lipo_rllib.studies.study_directory import StudyDirectory


def load(
    location: str | Path,
    *,
    env: EnvSource | str | None = None,
    episodes: int | None = None,
    seed: int = 0,
    animations: int = DEFAULT_ANIMATION_COUNT,
    beside: Sequence[str | Path] = (),
    partners: Sequence[str | Path] = (),
    epsilon: float | None = None,
    max_episode_steps: int | None = None,
) -> Report:
    """Return the report of a run, population, sweep or study. It writes nothing, and does not import Ray.

    Args:
        location: A path, a URI or any other name of a population.
        env, episodes, seed, animations, beside: The options of `lipo report`. In a sweep they apply to the
            best trial.
        partners: The option `--with`.
        epsilon, max_episode_steps: As for `evaluate`. By default they are the run's.

    Raises:
        InputError: If `location` holds none of those, or an option is not valid for it.
    """
    if animations < 0:
        raise InputError(f"animations must be 0 or more, not {animations}")
    options = ReportOptions(
        env, episodes, seed, animations, _to_names(beside), _to_names(partners), epsilon, max_episode_steps
    )
    location = str(location)
    if not resolver.is_plain_location(location):
        return build_run_report(location, options)
    directory = resolver.open_population_directory(location)
    directory.download_files([SweepDirectory.CONFIG_FILE, *StudyDirectory.METADATA_FILES])
    study = StudyDirectory(directory.path, directory.display_name, directory.store)
    if study.holds_study():
        return replace(build_study_report(study), directory=directory)  # which keeps a working copy alive
    if (directory.path / SweepDirectory.CONFIG_FILE).is_file():
        sweep = SweepDirectory.from_uri(location) if directory.store else SweepDirectory(directory.path)
        return build_sweep_report(sweep, options)
    return build_run_report(directory, options)


def _to_names(locations: Sequence[str | Path]) -> tuple[str, ...]:
    return (str(locations),) if isinstance(locations, str | Path) else tuple(map(str, locations))
