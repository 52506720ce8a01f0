"""Assembles the report of a run or a population."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lipo_envs.source import EnvSource
from lipo_rllib import figures
from lipo_rllib.config.yaml_io import parse_yaml
from lipo_rllib.populations import pretrained, resolver
from lipo_rllib.populations.references import parse_references
from lipo_rllib.report.generalist_report import build_generalist_content, is_generalist
from lipo_rllib.report.html_report import CaptionedFigure, Report, Section, get_short_name
from lipo_rllib.report.member_status import Result
from lipo_rllib.report.population_report import LATENTS_CAPTION, build_population_content
from lipo_rllib.report.report_subject import ReportOptions, Subject, load_subject
from lipo_rllib.storage.run_directory import CONFIG, RunDirectory
from lipo_rllib.utils.formatting import format_count, format_value
from lipo_rllib.utils.secrets import redact_secrets, redact_text

#: Where the report goes if the members have no writable directory of their own.
REPORTS_DIRECTORY = "reports"
MAX_DIRECTORY_NAME_LENGTH = 200


def build_run_report(
    location: RunDirectory | str, options: ReportOptions, result: Result | None = None
) -> Report:
    """Return the report of a run or population.

    Args:
        location: Its directory, or a reference such as `RUN@64[0:4]`.
        options: The options of `lipo report`.
        result: The members' cross-play evaluation, if it has been made already.

    Raises:
        InputError: If the members cannot be loaded, or cannot play in the environment.
    """
    subject = load_subject(location, options)
    compared_figures = [create_latents_comparison([location, *options.beside])] if options.beside else []
    if options.partners or is_generalist(subject):
        content = build_generalist_content(subject, options)
    else:
        content = build_population_content(subject, options, result)

    sections = content.sections
    if compared_figures:
        sections.append(Section("Runs compared", figures=compared_figures))
    if subject.history:
        sections.append(Section("Learning", figures=[_create_learning_curves(subject)]))
    sections += _build_settings_sections(subject)
    report = Report(subject.directory, _list_facts(subject, content.sample_size), content.verdict, sections)
    if name := _get_standalone_name(location, subject.directory):
        directory_name = re.sub(r"[^\w.,=@+/-]+", "-", name).strip("-")[:MAX_DIRECTORY_NAME_LENGTH]
        return replace(
            report, directory=RunDirectory.from_uri(f"{REPORTS_DIRECTORY}/{directory_name}"), title=name
        )
    return report


def create_latents_comparison(locations: Sequence[RunDirectory | str]) -> CaptionedFigure:
    """Return the paths by latent of several rendezvous runs, titled by `lambda_mi` if that differs."""
    subjects = [load_subject(location, ReportOptions()) for location in locations]
    names = [get_short_name(subject.directory) for subject in subjects]
    titles = [
        f"lambda_mi={format_value(subject.settings.lambda_mi)}" if subject.settings else name
        for subject, name in zip(subjects, names, strict=True)
    ]
    if len(set(titles)) < len(titles):
        titles = [f"{number}. {name}" for number, name in enumerate(names, start=1)]
    figure = figures.latent_paths(
        {title: subject.population for title, subject in zip(titles, subjects, strict=True)}
    )
    return CaptionedFigure("latents-compared", figure, "Paths by latent, side by side", LATENTS_CAPTION)


def _get_standalone_name(location: RunDirectory | str, directory: RunDirectory) -> str | None:
    """Return a name for members that are pretrained, or are not exactly those of `directory`."""
    is_pretrained = pretrained.ROOT in directory.path.parents
    name = (
        directory.path.relative_to(pretrained.ROOT).as_posix() if is_pretrained else get_short_name(directory)
    )
    if isinstance(location, str) and not resolver.is_plain_location(location):
        # The suffix is what follows the first location: its snapshot and selection, and any merged terms.
        suffix = location.removeprefix(parse_references(location)[0].location)
        return name + redact_text(suffix).replace("/", "-")
    return name if is_pretrained else None


def _list_facts(subject: Subject, sample_size: str) -> list[str]:
    population = subject.population
    facts = [population.source.name]
    if method := subject.settings.method if subject.settings else population.provenance.method:
        facts.append(method)
    facts.append(format_count(len(population), "member"))
    planned_iterations = population.provenance.planned_iterations or 0
    if population.iteration < planned_iterations:
        facts.append(f"unfinished, at iteration {population.iteration:,} of {planned_iterations:,}")
    else:
        facts.append(format_count(population.iteration, "iteration"))
    if not subject.is_in_training_env:
        facts.append("not in the environment configuration of training")
    if sample_size:
        facts.append(f"evaluated on {sample_size}")
    return facts


def _create_learning_curves(subject: Subject) -> CaptionedFigure:
    return CaptionedFigure(
        "learning-curves",
        figures.learning_curves(subject.history, side_by_side=True),
        "Learning curves",
        "Estimates from training's own episodes, so they can differ from the evaluation above.",
        narrow_figure=figures.learning_curves(subject.history),
    )


def _build_settings_sections(subject: Subject) -> list[Section]:
    """Return the settings that the page's numbers come from, and then those of training."""
    evaluation_settings = _get_env_settings(subject.population.source) | {
        "epsilon": subject.epsilon,
        "max_episode_steps": subject.max_episode_steps,
    }
    if subject.settings:
        training_settings = parse_yaml((subject.directory.path / CONFIG).read_bytes(), CONFIG)
        training_settings |= training_settings.pop("versions", {})
    else:
        policy = subject.population.policy
        training_settings = _get_env_settings(subject.training_source) | {
            "hidden_sizes": policy.hidden_sizes,
            "num_latents": policy.num_latents,
            "memory_size": policy.memory_size,
        }
    text = "Every number on this page comes from these, apart from the learning curves."
    return [
        Section("Evaluation settings", text, settings=_format_settings(evaluation_settings)),
        Section("Training settings", settings=_format_settings(training_settings)),
    ]


def _get_env_settings(source: EnvSource) -> dict[str, Any]:
    return {"env": source.name, "env_config": source.options, "wrappers": source.wrappers}


def _format_settings(settings: dict[str, Any]) -> list[tuple[str, str]]:
    return [(str(name), format_value(value)) for name, value in redact_secrets(settings).items()]
