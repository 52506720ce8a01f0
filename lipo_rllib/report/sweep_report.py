"""The report of a sweep: its settings compared, and then its best trial."""

import glob
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from lipo_envs import InputError
from lipo_rllib import figures
from lipo_rllib.experiments.search_space import expand_sweep
from lipo_rllib.experiments.sweep_directory import BEST_FILE, SweepDirectory, SweepResultStore
from lipo_rllib.experiments.sweep_results import TrialGroup, build_table, rank_settings
from lipo_rllib.experiments.task import Task
from lipo_rllib.report.html_report import CaptionedFigure, Diagnosis, Report, Section
from lipo_rllib.report.report_subject import ReportOptions
from lipo_rllib.report.run_report import build_run_report, create_latents_comparison
from lipo_rllib.storage.run_directory import RunDirectory
from lipo_rllib.utils.formatting import format_count, format_value
from lipo_rllib.utils.secrets import redact_secrets

MAX_HEATMAP_VALUES = 12
MAX_RANKED_SETTINGS = 20
MAX_COMPARED_LATENTS = 4
MIN_RELIABLE_SEEDS = 3
SCORE_CAPTION = (
    "The score is the sum, over a trial's conventions, of the best self-play return above the baseline."
)


def build_sweep_report(directory: SweepDirectory, options: ReportOptions) -> Report:
    """Return the report of a finished or a running sweep. `options` apply to its best trial."""
    store = SweepResultStore(directory, expand_sweep(directory.read_config()))
    statuses = store.read_statuses(store.read_failed_names())
    groups = rank_settings(statuses)
    scored_groups = [group for group in groups if group.get_values("score")]
    plots = [*_plot_heatmap(scored_groups), *_plot_ranking(scored_groups)]
    trial_sections = []
    if best_trial := _find_best_trial(groups[0]):
        try:
            trial_report = build_run_report(_download_trial(store, best_trial), options)
        except InputError as error:
            if options != ReportOptions():  # then an option may be the cause
                raise
            trial_sections = [Section("Best trial", f"{best_trial.key} could not be evaluated: {error}")]
        else:
            trial_sections = _nest_trial_report(best_trial, trial_report)
            if "latents" in trial_report.figures and not options.beside:
                plots += _plot_latents(store, groups)
    config = [(key, format_value(value)) for key, value in redact_secrets(store.sweep.config).items()]
    sections = [
        Section("Comparison", figures=plots, table=build_table(groups)),
        *trial_sections,
        Section("The sweep's file", settings=config),
    ]
    facts = ["sweep", format_count(len(groups), "setting"), format_count(len(statuses), "trial")]
    return Report(directory, facts, _diagnose_sweep(groups, BEST_FILE in directory.list_files()), sections)


def _diagnose_sweep(groups: list[TrialGroup], has_best_file: bool) -> Diagnosis:
    """`groups` are ranked, the best first."""
    scored_groups = [group for group in groups if group.get_values("score")]
    resume_advice = (
        "If the sweep is not running, give the same `lipo sweep` command and `--out` to finish it."
    )
    if not scored_groups:
        return Diagnosis("No trial has finished yet.", advice=[resume_advice])
    trial_count = sum(len(group.statuses) for group in groups)
    unfinished_count = sum(group.count_trials("unfinished") for group in groups)
    failed_count = sum(group.count_trials("failed") for group in groups)
    stopped_count = sum(group.count_trials("stopped early") for group in groups)
    best, *others = scored_groups
    if len(groups) == 1:
        headline = "The sweep has one setting."
    elif unfinished_count:
        progress = f"{trial_count - unfinished_count - failed_count} of {trial_count} trials"
        headline = f"After {progress}, the best setting so far is {_format_settings(best)}."
    else:
        headline = f"The best setting is {_format_settings(best)}."

    best_scores = best.get_values("score")
    count_metric = _get_count_metric(best)
    findings = [
        f"On {format_count(len(best_scores), 'seed')} it scores {best.format_metric('score')}, "
        f"with {best.format_metric(count_metric)} {count_metric}."
    ]
    demoted = [group for group in others if fmean(group.get_values("score")) > fmean(best_scores)]
    runners_up = [group for group in others if fmean(group.get_values("score")) <= fmean(best_scores)]
    overlapping = [group for group in runners_up if max(group.get_values("score")) >= min(best_scores)]
    if demoted:
        cause = "a seed failed" if demoted[0].count_trials("failed") else "no seed has run to the end"
        findings.append(
            f"{_format_settings(demoted[0])} scores more, {demoted[0].format_metric('score')}, "
            f"but ranks lower because {cause}."
        )
    if overlapping:
        findings.append(
            f"{format_count(len(overlapping), 'other setting')} did as well as it on some seed, "
            f"such as {_format_settings(overlapping[0])}."
        )
    elif runners_up:
        second = runners_up[0]
        findings.append(
            f"The next is {_format_settings(second)}, which scores {second.format_metric('score')}."
        )
    if stopped_count:
        findings.append(
            f"{format_count(stopped_count, 'trial')} stopped early, with that iteration's metrics."
        )
    for count, state in ((failed_count, "failed"), (unfinished_count, "unfinished")):
        if count:
            findings.append(f"Left out: {format_count(count, f'{state} trial')}.")

    advice = [resume_advice] if unfinished_count or failed_count else []
    if not unfinished_count:
        if len(groups) > 1 and (len(best_scores) < MIN_RELIABLE_SEEDS or overlapping):
            advice.append("Raise `seeds` before you trust the order. The sweep keeps the trials that it has.")
        if has_best_file:
            advice.append("Train with the best settings: `lipo train SWEEP/best.yaml`.")
    return Diagnosis(headline, findings, advice)


def _nest_trial_report(trial: Task, report: Report) -> list[Section]:
    """Return the sections of a trial's report, as they appear in its sweep's."""
    sections = list(report.sections)
    overview_plots = sections.pop(0).figures if sections[0].title == "Overview" else ()
    heading = Section("Best trial", " · ".join([trial.key, *report.facts]), report.verdict, overview_plots)
    return [heading, *(replace(section, title=f"Its {section.title.lower()}") for section in sections)]


def _plot_ranking(groups: list[TrialGroup]) -> list[CaptionedFigure]:
    if not groups:
        return []
    scores = [(_format_settings(group), group.get_values("score")) for group in groups[:MAX_RANKED_SETTINGS]]
    caption = SCORE_CAPTION
    if len(groups) > MAX_RANKED_SETTINGS:
        caption = f"The best {MAX_RANKED_SETTINGS} of {len(groups)}. {caption}"
    return [
        CaptionedFigure(
            "ranking", figures.plot_settings_ranking(scores, "score"), "Settings by score", caption
        )
    ]


def _plot_heatmap(groups: list[TrialGroup]) -> list[CaptionedFigure]:
    """Plot over λ_MI and λ_XP, or else over two other settings with few values. `groups` are ranked."""
    varied_keys = groups[0].varied_settings if groups else ()
    labels = {key: _sort_labels([group.varied_settings[key] for group in groups]) for key in varied_keys}
    keys = [key for key in labels if 1 < len(labels[key]) <= MAX_HEATMAP_VALUES]
    if len(keys) < 2:
        return []
    axis_keys = sorted(keys, key=lambda key: key not in ("lambda_xp", "lambda_mi"))[:2]
    row_key, column_key = sorted(axis_keys, key=lambda key: key == "lambda_xp")
    panels = {}
    for metric in ("score", _get_count_metric(groups[0])):
        cells = np.full((2, len(labels[row_key]), len(labels[column_key])), np.nan)
        for group in reversed(groups):  # so that the best group of a cell is written last
            row, column = (
                labels[key].index(format_value(group.varied_settings[key])) for key in (row_key, column_key)
            )
            cells[:, row, column] = np.array(group.compute_mean_and_std(metric), float)
        panels[metric.capitalize()] = (cells[0], cells[1])
    figure = figures.plot_settings_heatmap(
        panels, (row_key, labels[row_key]), (column_key, labels[column_key])
    )
    caption = "Mean ± standard deviation over seeds, at each trial's last iteration."
    if len(labels) > 2:
        caption += " Each cell shows the best of the other varied settings."
    return [CaptionedFigure("sweep", figure, f"{column_key} × {row_key}", caption)]


def _plot_latents(store: SweepResultStore, groups: list[TrialGroup]) -> list[CaptionedFigure]:
    """Compare the trials that differ from the best setting only in λ_MI."""
    ignored = {"lambda_mi": None}
    similar_groups = [
        group for group in groups if group.varied_settings | ignored == groups[0].varied_settings | ignored
    ]
    trials = [trial for trial in map(_find_best_trial, similar_groups) if trial][:MAX_COMPARED_LATENTS]
    if len(trials) < 2:
        return []
    return [create_latents_comparison([_download_trial(store, trial) for trial in trials])]


def _download_trial(store: SweepResultStore, trial: Task) -> RunDirectory:
    store.directory.download_files([f"{glob.escape(trial.name)}/population/members-*"])
    return store.get_run_directory(trial)


def _find_best_trial(group: TrialGroup) -> Task | None:
    finished = [status for status in group.statuses if status.state == "finished" and status.results]
    return max(finished, key=lambda status: status.results[-1].get("score") or 0).task if finished else None


def _get_count_metric(group: TrialGroup) -> str:
    return "solutions" if group.get_values("solutions") else "conventions"


def _format_settings(group: TrialGroup) -> str:
    assignments = [f"{key}={format_value(value)}" for key, value in group.varied_settings.items()]
    return ", ".join(assignments) or "the only setting"


def _sort_labels(values: Sequence[Any]) -> list[str]:
    """Return each distinct value as text: the numbers in ascending order, and then the rest."""
    numbers = sorted(value for value in values if isinstance(value, int | float))
    return list(dict.fromkeys([*map(format_value, numbers), *sorted(map(format_value, values))]))
