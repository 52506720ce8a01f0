"""Compares a sweep's settings over their seeds, as a table and as CSV."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from tabulate import tabulate

from lipo_rllib.experiments.redaction import redact_varied_settings
from lipo_rllib.experiments.sweep_directory import TrialState, TrialStatus
from lipo_rllib.utils.csv_io import format_csv
from lipo_rllib.utils.formatting import format_number, format_value

METRICS = ("score", "solutions", "conventions", "self_play_return", "rival_cross_play_return")
HEADINGS = {"self_play_return": "self-play", "rival_cross_play_return": "rival"}
MAX_PRINTED_ROWS = 40


@dataclass(frozen=True)
class TrialGroup:
    """The trials that differ only in their seed."""

    statuses: list[TrialStatus]

    @property
    def varied_settings(self) -> dict[str, Any]:
        """The group's values of the searched settings, with secrets redacted."""
        return redact_varied_settings(self.statuses[0].task.varied_settings)

    def count_trials(self, state: TrialState) -> int:
        return sum(status.state == state for status in self.statuses)

    def get_values(self, metric: str) -> list[float]:
        """Return `metric` at the last iteration of each trial that finished or was stopped early."""
        values = [
            status.results[-1].get(metric)
            for status in self.statuses
            if status.results and status.state in ("finished", "stopped early")
        ]
        return [value for value in values if value is not None]

    def compute_mean_and_std(self, metric: str) -> tuple[float | None, float | None]:
        """Return the mean and the sample standard deviation, each None if there are too few values."""
        values = self.get_values(metric)
        return fmean(values) if values else None, stdev(values) if len(values) > 1 else None

    def format_metric(self, metric: str) -> str:
        mean, std = self.compute_mean_and_std(metric)
        if mean is None:
            return "-"
        if std is None:
            return format_number(mean)
        scale = max(abs(mean), std)
        return f"{format_number(mean, scale)} ± {format_number(std, scale)}"


def rank_settings(statuses: Sequence[TrialStatus]) -> list[TrialGroup]:
    """Group the trials, and sort by descending mean score.

    Groups with no finished trial come last, and before them those with a failed one.
    """
    groups = defaultdict(list)
    for status in statuses:
        groups[repr(status.task.varied_settings)].append(status)

    def get_sort_key(group: TrialGroup) -> tuple[bool, bool, float]:
        scores = group.get_values("score")
        negated_score = -fmean(scores) if scores else math.inf
        return group.count_trials("finished") == 0, group.count_trials("failed") > 0, negated_score

    return sorted(map(TrialGroup, groups.values()), key=get_sort_key)


def build_table(groups: Sequence[TrialGroup]) -> list[list[str]]:
    """Return the headings, and then a row for each group."""
    metrics = [metric for metric in METRICS if any(group.get_values(metric) for group in groups)]
    rows = [[*groups[0].varied_settings, "finished", *(HEADINGS.get(metric, metric) for metric in metrics)]]
    for group in groups:
        values = [
            text if text.isprintable() else repr(text)
            for text in map(format_value, group.varied_settings.values())
        ]
        finished = f"{group.count_trials('finished')}/{len(group.statuses)}"
        rows.append([*values, finished, *map(group.format_metric, metrics)])
    return rows


def format_table(groups: Sequence[TrialGroup]) -> str:
    headings, *rows = build_table(groups)
    table = tabulate(rows[:MAX_PRINTED_ROWS], headings, "plain", stralign="right", disable_numparse=True)
    lines = ["Mean ± standard deviation over seeds, at each trial's last iteration.", "", table]
    if len(rows) > MAX_PRINTED_ROWS:
        lines.append(f"... and {len(rows) - MAX_PRINTED_ROWS} more")
    return "\n".join(lines)


def format_settings_csv(groups: Sequence[TrialGroup]) -> bytes:
    records = []
    for group in groups:
        record = group.varied_settings | {
            "seeds": len(group.statuses),
            "finished": group.count_trials("finished"),
            "stopped_early": group.count_trials("stopped early"),
        }
        for metric in METRICS:
            record[f"{metric}_mean"], record[f"{metric}_std"] = group.compute_mean_and_std(metric)
        records.append(record)
    return format_csv(records)


def format_trials_csv(statuses: Sequence[TrialStatus], failures: Mapping[str, str]) -> bytes:
    records = []
    for status in statuses:
        task = status.task
        last_result = status.results[-1] if status.results else {}
        records.append(
            redact_varied_settings(task.varied_settings)
            | {"seed": task.settings.seed, "folder": task.key, "state": status.state}
            | {name: last_result.get(name) for name in ("training_iteration", *METRICS, "time_total_s")}
            | {"failure": failures.get(task.name)}
        )
    return format_csv(records)
