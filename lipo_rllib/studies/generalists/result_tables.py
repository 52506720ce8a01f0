"""Aggregates the evaluations of a study of generalists into a table for each game and size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np

from lipo_rllib.evaluation.partner_metrics import compute_harmonic_mean
from lipo_rllib.studies.generalists.design import OWN_PARTNERS, Design
from lipo_rllib.studies.generalists.result_schema import (
    BEST_RESPONSE,
    SELF_PLAY,
    GeneralistRow,
    select_consistent_rows,
)
from lipo_rllib.studies.result_rows import group_by
from lipo_rllib.studies.seed_statistics import Comparison
from lipo_rllib.studies.step_budgets import format_step_range
from lipo_rllib.studies.study_config import normalize_method_name
from lipo_rllib.studies.tables import Table
from lipo_rllib.utils.formatting import format_number


@dataclass(frozen=True)
class GeneralistScores:
    """The scores of one table.

    Attributes:
        comparison: Has a value for each generalist, by its training method and by heading.
        partner_headings: The headings that are partners' methods or layouts. The others are aggregates.
        left_out_counts: For each method, how many training partners fail in self-play, and their total.
            Empty if the table has no such column.
        axis_label: What `partner_headings` are.
    """

    comparison: Comparison
    headings: list[str]
    partner_headings: list[str]
    left_out_counts: dict[str, tuple[int, int]]
    seed_count: int
    caption: str
    axis_label: str = "tested with"

    @property
    def is_fraction(self) -> bool:
        """Whether the metric ranges from 0 to 1."""
        return self.comparison.metric != "return"

    def format_entry(self, method: str, heading: str) -> list[str]:
        """Return the mean, then any standard deviation, then the number of seeds if some are missing."""
        values = self.comparison.values[method][heading]
        if not values:
            return ["-"]
        scale = 1 if self.is_fraction else self.comparison.scale
        parts = [format_number(fmean(values), scale)]
        if len(values) > 1:
            parts.append(f"± {format_number(stdev(values), scale)}")
        if len(values) < self.seed_count:
            parts.append(f"n={len(values)}")
        return parts

    def build_table(self) -> Table:
        lines = [["trained with", *self.headings]]
        for method in self.comparison.values:
            lines.append(
                [method, *(" ".join(self.format_entry(method, heading)) for heading in self.headings)]
            )
        if self.left_out_counts:
            cells = [
                f"{count} of {total}" if total else "-" for count, total in self.left_out_counts.values()
            ]
            lines = [[*line, cell] for line, cell in zip(lines, ["left out", *cells], strict=True)]
        return Table(self.comparison.title, lines, self.caption)


def compute_scores(
    rows: Iterable[GeneralistRow], design: Design, method_order: Sequence[str]
) -> list[GeneralistScores]:
    """Return the scores with `design`'s columns, for each game and size. `method_order` sorts their rows."""
    groups = group_by(select_consistent_rows(rows).values(), lambda row: (row.game, row.size))
    return [
        _compute_group_scores([row for row in group if row.stage != BEST_RESPONSE], design, method_order)
        for group in groups.values()
        if design.columns and any(row.stage == "evaluation" for row in group)
    ]


def sort_methods(methods: Iterable[str], method_order: Sequence[str]) -> list[str]:
    """Return `methods` in `method_order`, and then alphabetically."""
    order = list(map(normalize_method_name, method_order))
    return sorted(methods, key=lambda method: ([*order, method].index(method), method))


def describe_budgets(rows: Sequence[GeneralistRow]) -> str:
    """Return a sentence with the env steps of the populations and the agents in `rows`."""
    agents = [row for row in rows if row.stage == "generalist"]
    rows_by_label = {
        "each of a population's networks": [row for row in rows if row.stage == "population"],
        "a generalist": [row for row in agents if row.method != SELF_PLAY],
        SELF_PLAY: [row for row in agents if row.method == SELF_PLAY],
    }
    clauses = [
        f"{format_step_range([row.env_steps_per_network or 0 for row in group])} for {label}"
        for label, group in rows_by_label.items()
        if group
    ]
    return f"Env steps: {', and '.join(clauses)}."


def _compute_group_scores(
    rows: list[GeneralistRow], design: Design, method_order: Sequence[str]
) -> GeneralistScores:
    evaluations = [row for row in rows if row.stage == "evaluation"]
    uses_success = any(row.success is not None for row in evaluations)
    metric = "success" if uses_success else "return"
    # A harmonic mean of returns would depend on where their zero is.
    mean_heading = "harmonic mean" if uses_success else "mean"
    mean_columns = {mean_heading: design.columns}
    if excluded := design.second_mean_without:
        heading = f"{mean_heading} without {', '.join(excluded)}"
        mean_columns[heading] = [column for column in design.columns if column not in excluded]
    headings = [*design.columns, *mean_columns, *design.extra_columns, OWN_PARTNERS]

    values = {}
    left_out_counts = {}
    rows_by_method = group_by(evaluations, lambda row: row.method)
    for method in sort_methods(rows_by_method, method_order):
        rows_by_seed = group_by(rows_by_method[method], lambda row: row.seed)
        scores = [_score_generalist(group, mean_columns, uses_success) for group in rows_by_seed.values()]
        values[method] = {
            heading: [score[heading] for score in scores if heading in score] for heading in headings
        }
        own_rows = [row for row in rows_by_method[method] if row.partner_seed == row.seed]
        left_out_counts[method] = (
            sum(row.left_out or 0 for row in own_rows),
            sum(row.members for row in own_rows),
        )

    seed_count = len({row.seed for row in rows})
    caption = (
        f"{metric} of a generalist with the populations of other seeds, mean ± standard deviation over "
        f"{seed_count} seeds. Own partners who fail in self-play are left out. {describe_budgets(rows)}"
    )
    done_count = sum(
        row.partner_seed != row.seed and row.partner_method in design.all_columns for row in evaluations
    )
    expected_count = len(rows_by_method) * len(design.all_columns) * seed_count * (seed_count - 1)
    if done_count < expected_count:
        caption += f" Only {done_count} of these rows' {expected_count} evaluations are done."
    comparison = Comparison(f"{rows[0].game}, size {rows[0].size}", metric, values, mean_heading)
    return GeneralistScores(comparison, headings, design.all_columns, left_out_counts, seed_count, caption)


def _score_generalist(
    evaluations: list[GeneralistRow], mean_columns: dict[str, list[str]], uses_success: bool
) -> dict[str, float]:
    """An environment that lists no outcomes reports no success until one occurs, so None counts as 0."""
    unseen_rows = group_by(
        (row for row in evaluations if row.partner_seed != row.seed), lambda row: row.partner_method
    )
    scores = {
        column: fmean((row.success if uses_success else row.mean_return) or 0 for row in rows)
        for column, rows in unseen_rows.items()
    }
    for heading, columns in mean_columns.items():
        if all(column in unseen_rows for column in columns):
            column_scores = np.array([scores[column] for column in columns])
            scores[heading] = float(
                compute_harmonic_mean(column_scores) if uses_success else column_scores.mean()
            )
    for row in evaluations:
        if row.partner_seed == row.seed and row.left_out != row.members:
            scores[OWN_PARTNERS] = (row.competent_success if uses_success else row.competent_return) or 0
    return scores
