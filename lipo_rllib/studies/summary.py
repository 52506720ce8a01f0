"""The figure and the tables of a study, from its CSV. Imports no Ray."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from lipo_envs import InputError
from lipo_rllib.studies.generalists.design import DESIGN_KEY, parse_design
from lipo_rllib.studies.generalists.layout_tables import compute_layout_scores
from lipo_rllib.studies.generalists.plots import plot_generalist_scores
from lipo_rllib.studies.generalists.result_schema import GeneralistRow
from lipo_rllib.studies.generalists.result_tables import compute_scores
from lipo_rllib.studies.result_rows import merge_rows, read_rows
from lipo_rllib.studies.seed_statistics import STATISTIC_NAMES, Comparison
from lipo_rllib.studies.solutions.plots import plot_solution_counts
from lipo_rllib.studies.solutions.result_schema import SolutionRow
from lipo_rllib.studies.solutions.result_tables import build_comparisons, build_tables
from lipo_rllib.studies.study_config import parse_study_config
from lipo_rllib.studies.study_directory import RESULTS_CSV, StudyDirectory
from lipo_rllib.studies.tables import Table
from lipo_rllib.utils.csv_io import format_csv


@dataclass(frozen=True)
class Summary:
    """`caption` describes `figure`. `comparisons` hold the value of each seed behind `tables`.

    `narrow_figure` is the figure in one column, if it has more.
    """

    figure: Figure
    caption: str
    tables: list[Table]
    comparisons: list[Comparison]
    run_count: int
    narrow_figure: Figure | None = None

    def markdown(self) -> str:
        """Return `tables` as Markdown."""
        return "\n\n".join(table.format_markdown() for table in self.tables)

    def format_statistics(self, file_format: str) -> str:
        """Return the means and interquartile means over seeds, with 95% bootstrap intervals.

        Args:
            file_format: `csv`, `md` or `tex`.

        Raises:
            InputError: If `file_format` is none of those.
        """
        if file_format == "csv":
            records = [record for comparison in self.comparisons for record in comparison.list_records()]
            return format_csv(records).decode()
        if file_format not in ("md", "tex"):
            raise InputError(f"file_format must be csv, md or tex, not {file_format!r}")
        format_table = Table.format_markdown if file_format == "md" else Table.format_latex
        tables = [comparison.build_table(name) for name in STATISTIC_NAMES for comparison in self.comparisons]
        return "\n\n".join(map(format_table, tables)) + "\n"


def summarise(study: StudyDirectory | str | Path) -> Summary:
    """Summarise a study's directory, at a path or a URI, or its CSV. Nothing is written.

    Raises:
        InputError: If there is no result to show, or a file is invalid.
    """
    directory = study if isinstance(study, StudyDirectory) else StudyDirectory.from_uri(str(study))
    location = (directory.path / RESULTS_CSV, directory.get_display_path(RESULTS_CSV))
    if directory.path.is_file():
        location = (directory.path, directory.display_name)
    if DESIGN_KEY in (file_config := directory.read_config()):
        summary = summarise_generalists(read_rows(GeneralistRow, *location), file_config)
    else:
        summary = summarise_solutions(read_rows(SolutionRow, *location))
    if summary is None:
        raise InputError(
            f"{directory.display_name} holds no result of a study, which {RESULTS_CSV} would list"
        )
    return summary


def summarise_solutions(stored_rows: Iterable[SolutionRow]) -> Summary | None:
    rows = merge_rows(row for row in stored_rows if not row.outdated)
    if not rows:
        return None
    caption = "A marker is the mean over seeds, and its bar spans the minimum to the maximum."
    has_several_games = len({row.game for row in rows}) > 1
    return Summary(
        plot_solution_counts(rows),
        caption,
        build_tables(rows),
        build_comparisons(rows),
        len(rows),
        plot_solution_counts(rows, max_column_count=1) if has_several_games else None,
    )


def summarise_generalists(
    stored_rows: Iterable[GeneralistRow], file_config: dict[str, Any]
) -> Summary | None:
    rows = merge_rows(row for row in stored_rows if not row.outdated)
    design = parse_design(file_config)
    study = parse_study_config(file_config)
    scores = [*compute_scores(rows, design, study.methods), *compute_layout_scores(rows, design, study)]
    if not scores:
        return None
    return Summary(
        plot_generalist_scores(scores),
        "Each entry is the mean over a method's generalists, with their standard deviation.",
        [score.build_table() for score in scores],
        [score.comparison for score in scores],
        sum(row.key.is_training for row in rows),
    )
