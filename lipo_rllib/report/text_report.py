"""Formats an evaluation for a terminal. Imports no torch."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from tabulate import DataRow, TableFormat, tabulate

from lipo_rllib.report.member_status import (
    Result,
    is_competence_undecided,
    list_duplicates,
    list_frequent_outcomes,
    list_member_faults,
)
from lipo_rllib.utils.formatting import format_count, format_number

MAX_NUMERIC_COLUMNS = 12
MAX_SHADED_COLUMNS = 64
MAX_PARTNER_ROWS = 40
SHADES = ".:+*#"
MAX_SHOWN_OUTCOMES = 2
MIN_SHOWN_SHARE = 0.05
METRIC_FORMATS = {"solutions": "d", "conventions": "d", "diversity": "z.2f", "specialisation": "z.2f"}
DIFFERENCE_NAMES = {"separation": "separation", "behaviour_difference": "behavioural difference"}
SCORE_HEADINGS = {
    "return": "return",
    "success": "success",
    "harmonic_mean": "harmonic mean",
    "robustness": "robustness",
    "overfitness": "overfitness",
    "br_prox": "BR-Prox",
}

#: A heading, then a cell for each row.
Column = list[str]
NumberFormatter = Callable[[float], str]


def format_evaluation(result: Result, partners: str | None = None) -> str:
    """Return the cross-play matrix and the population's metrics.

    Args:
        result: The result of `evaluate` for a population.
        partners: The name of the other population or policy, if the matrix is about playing with one.
    """
    returns = result["returns"]
    self_play_returns = result["self_play_returns"]
    format_return = _create_return_formatter([*returns, self_play_returns])
    matrix_columns, legend_lines = _format_matrix(returns, format_return, has_diagonal=not partners)
    columns = [["member", *map(str, range(len(returns)))], *matrix_columns]
    if partners or len(returns[0]) > MAX_NUMERIC_COLUMNS:
        columns.append(["self-play", *map(format_return, self_play_returns)])
    alignments = ["right"] * len(columns)
    if any(notes := _format_member_notes(result)):
        columns.append(["in self-play", *notes])
        alignments.append("left")

    metrics = [
        f"{name}: {result[name]:{spec}}" for name, spec in METRIC_FORMATS.items() if result[name] is not None
    ]
    metrics.append(f"random play: {format_return(result['chance_return'])}")
    differences = [
        f"{name}: {_format_share(result[key])}"
        for key, name in DIFFERENCE_NAMES.items()
        if result[key] is not None
    ]
    episodes = format_count(result["episodes"], "episode")
    lines = [
        f"Mean return over {episodes}. {_describe_axes(result['seats'], partners)}",
        *legend_lines,
        "",
        _format_table(columns, alignments, separator="  "),
        "",
        *("   ".join(line) for line in (metrics, differences) if line),
        *_format_remarks(result),
    ]
    return "\n".join(lines)


def format_partner_evaluation(result: Result) -> str:
    """Return the scores of agents with partners. A single agent also gets a row for each partner."""
    scores = result["scores"]
    left_out = result["left_out"]
    partner_count = len(result["partners"])
    format_return = _create_return_formatter(result["returns"])
    metric = "return" if result["success"] is None else "success"

    def format_interval(score: dict[str, Any], name: str, other_index: int | None = None) -> str:
        values = [score[name][key] for key in ("value", "low", "high")]
        if other_index is not None:
            values = [value[other_index] for value in values]
        return "{} [{}, {}]".format(*map(format_return if "return" in name else _format_share, values))

    headings = {name: heading for name, heading in SCORE_HEADINGS.items() if name in scores[0]}
    if len(result["others"]) == 1:
        headings.pop("harmonic_mean", None)  # it equals the one population's success
    if left_out and f"competent_{metric}" in scores[0]:
        headings[f"competent_{metric}"] = f"{metric} with the rest"

    tables = []
    if len(scores) > 1:
        score_columns = [
            [heading, *(format_interval(score, name) for score in scores)]
            for name, heading in headings.items()
        ]
        tables.append([["member", *map(str, range(len(scores)))], *score_columns])
    else:
        if partner_count <= MAX_PARTNER_ROWS:
            tables.append(_format_partner_columns(result, format_return))
        other_indices = range(len(result["others"]))
        if 1 < len(other_indices) < partner_count:
            score_columns = [
                [name, *(format_interval(scores[0], f"{name}_by_other", index) for index in other_indices)]
                for name in dict.fromkeys(("return", metric))
            ]
            tables.append([["partners", *result["others"]], *score_columns])
        tables.append([list(headings.values()), [format_interval(scores[0], name) for name in headings]])

    reason = (
        "fail with themselves" if metric == "success" else "do not clearly beat random play by themselves"
    )
    remark = f"Partners left out because they {reason}: {len(left_out)} of {partner_count}."
    if left_out:
        remark += f" They count in the plain {metric}."
    paragraphs = [
        f"{result['episodes']:,} episodes for each partner and seat. 95% intervals are in brackets.",
        *(_format_table(table, ["left"] + ["right"] * (len(table) - 1), separator="   ") for table in tables),
        remark,
    ]
    return "\n\n".join(paragraphs)


def _format_partner_columns(result: Result, format_return: NumberFormatter) -> list[Column]:
    columns = [["partner", *result["partners"]]]
    for name, key, format_value in (
        ("return", "returns", format_return),
        ("success", "success", _format_share),
    ):
        if result[key] is not None:
            seat_cells = [
                " ".join(map(format_value, seat_values)) for seat_values in result[f"seat_{key}"][0]
            ]
            columns.append([f"{name} by seat", *seat_cells])
            columns.append(["with itself", *map(format_value, result[f"partner_self_play_{key}"])])
    notes = ["left out" if index in result["left_out"] else "" for index in range(len(result["partners"]))]
    return [*columns, ["", *notes]]


def _format_table(columns: Sequence[Column], alignments: Sequence[str], separator: str) -> str:
    # The headings are an ordinary row, since tabulate pads a header by two more spaces.
    row_format = DataRow("", separator, "")
    table_format = TableFormat(
        None, None, None, None, row_format, row_format, padding=0, with_header_hide=None
    )
    rows = zip(*columns, strict=True)
    return tabulate(
        rows, tablefmt=table_format, colalign=alignments, disable_numparse=True, preserve_whitespace=True
    )


def _format_share(value: float) -> str:
    return f"{value:z.2f}"


def _create_return_formatter(rows: Iterable[Sequence[float]]) -> NumberFormatter:
    scale = max(abs(value) for row in rows for value in row)
    return partial(format_number, scale=scale or 1)


def _describe_axes(seat_count: int, partners: str | None) -> str:
    if partners:
        return f"Rows: members, in each seat in turn. Columns: {partners}."
    if seat_count == 2:
        return "Rows: seat 0. Columns: seat 1. Diagonal: self-play."
    return "Rows: each seat in turn. Columns: the other seats. Diagonal: self-play."


def _format_matrix(
    returns: list[list[float]], format_return: NumberFormatter, has_diagonal: bool
) -> tuple[list[Column], list[str]]:
    """Return the matrix's columns in as much detail as fits, and the lines of their legend."""
    width = len(returns[0])
    if width <= MAX_NUMERIC_COLUMNS:
        return [[str(index), *(format_return(row[index]) for row in returns)] for index in range(width)], []
    partner_returns = returns
    if has_diagonal:
        partner_returns = [row[:member] + row[member + 1 :] for member, row in enumerate(returns)]
    best_column = ["best partner", *(format_return(max(row)) for row in partner_returns)]
    if width > MAX_SHADED_COLUMNS:
        mean_column = ["mean partner", *(format_return(sum(row) / len(row)) for row in partner_returns)]
        return [mean_column, best_column], [f"Its {width} columns are too many to show. --json gives them."]
    low = min(map(min, returns))
    high = max(map(max, returns))
    shades_per_unit = (len(SHADES) - 1) / (high - low or 1)
    ruler = "".join(str(index).ljust(5) for index in range(0, width - 1, 5)).ljust(width)[:width]
    shaded_rows = [
        "".join(SHADES[round((value - low) * shades_per_unit)] for value in row) for row in returns
    ]
    legend = (
        f"Shades {' '.join(SHADES)} run from {format_return(low)} to {format_return(high)}. "
        "--json gives the numbers."
    )
    return [[ruler, *shaded_rows], best_column], [legend]


def _format_member_notes(result: Result) -> list[str]:
    notes = []
    for member, phrases in enumerate(list_member_faults(result)):
        if result["outcomes"] is not None:
            outcomes = list_frequent_outcomes(result["outcomes"][member], MAX_SHOWN_OUTCOMES, MIN_SHOWN_SHARE)
            texts = [
                f"{name if name.isprintable() else repr(name)} ({share:.0%})" for name, share in outcomes
            ]
            phrases.insert(0, f"outcome {', '.join(texts)}" if texts else "no steady outcome")
        notes.append("; ".join(phrases))
    return notes


def _format_remarks(result: Result) -> list[str]:
    member_count = len(result["groups"])
    remarks = []
    if is_competence_undecided(result):
        remarks.append(
            "The sample is too small to tell whether any member beats random play, so no convention is "
            "counted. Evaluate with more --episodes."
        )
    if duplicates := list_duplicates(result):
        remarks.append(
            f"duplicates: {len(duplicates)} of {member_count}. "
            "Each is competent, and repeats an earlier member."
        )
    if result["saboteurs"]:
        remarks.append(
            f"likely saboteurs: {len(result['saboteurs'])} of {member_count}. By reacting to unseen "
            "partners, each loses the share shown of the best gain over random play."
        )
    return remarks
