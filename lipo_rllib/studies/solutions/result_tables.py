"""The rows of the study that counts solutions, as a table for each game. Imports neither torch nor Ray."""

from statistics import fmean, stdev

from lipo_rllib.studies.result_rows import group_by
from lipo_rllib.studies.seed_statistics import Comparison
from lipo_rllib.studies.solutions.result_schema import SolutionRow
from lipo_rllib.studies.step_budgets import describe_unequal_budgets, format_step_range
from lipo_rllib.studies.tables import Table
from lipo_rllib.utils.formatting import format_count, format_number


def get_count_metric(rows: list[SolutionRow]) -> str:
    """Return the column that is counted: conventions where the environment names no outcomes."""
    return "conventions" if any(row.solutions is None for row in rows) else "solutions"


def select_best_rows(rows: list[SolutionRow]) -> list[SolutionRow]:
    """Return the rows of the best grid point of each game, method and size."""
    groups = group_by(rows, lambda row: (row.game, row.method, row.population_size))
    return [row for group in groups.values() for row in _rank_grid_points(group)[0]]


def build_tables(rows: list[SolutionRow]) -> list[Table]:
    build_table = _build_tuning_table if any(row.tuned for row in rows) else _build_count_table
    return [build_table(game, game_rows) for game, game_rows in group_by(rows, lambda row: row.game).items()]


def build_comparisons(rows: list[SolutionRow]) -> list[Comparison]:
    """Return each game's counts and self-play returns by seed, with a column for each population size."""
    comparisons = []
    for game, game_rows in group_by(select_best_rows(rows), lambda row: row.game).items():
        columns = {
            size: format_count(size, "member") for size in sorted({row.population_size for row in game_rows})
        }
        for metric, main_column in (
            (get_count_metric(game_rows), columns[max(columns)]),
            ("self_play_return", None),
        ):
            values: dict[str, dict[str, list[float]]] = {}
            for row in game_rows:
                cells = values.setdefault(row.method, {column: [] for column in columns.values()})
                cells[columns[row.population_size]].append(getattr(row, metric))
            comparisons.append(
                Comparison(game, metric.replace("self_play_", "self-play "), values, main_column)
            )
    return comparisons


def _build_count_table(game: str, rows: list[SolutionRow]) -> Table:
    sizes = sorted({row.population_size for row in rows})
    metric = get_count_metric(rows)
    lines = [["members", *map(str, sizes)]]
    for method, method_rows in group_by(rows, lambda row: row.method).items():
        rows_by_size = group_by(method_rows, lambda row: row.population_size)
        lines.append([method, *(_format_entry(rows_by_size.get(size, []), metric, rows) for size in sizes)])
    return Table(game, lines, _format_caption(metric, rows))


def _build_tuning_table(game: str, rows: list[SolutionRow]) -> Table:
    metric = _get_ranking_metric(rows)
    lines = []
    for (method, size), group in group_by(rows, lambda row: (row.method, row.population_size)).items():
        entries = [
            f"{point[0].tuned or 'untuned'}: {_format_entry(point, metric, rows)}"
            for point in _rank_grid_points(group)
        ]
        lines.append([method, str(size), *entries])
    column_count = max(map(len, lines))
    headings = ["method", "members", "best", *map(str, range(2, column_count - 1))]
    padded_lines = [line + ["-"] * (column_count - len(line)) for line in lines]
    caption = _format_caption(metric.replace("competent_solutions", "competent members' solutions"), rows)
    return Table(game, [headings, *padded_lines], caption)


def _get_ranking_metric(rows: list[SolutionRow]) -> str:
    """Conventions count only competent members already."""
    return "conventions" if any(row.competent_solutions is None for row in rows) else "competent_solutions"


def _rank_grid_points(rows: list[SolutionRow]) -> list[list[SolutionRow]]:
    """Return the rows of each grid point, the best first."""
    metrics = (_get_ranking_metric(rows), "self_play_return")
    return sorted(
        group_by(rows, lambda row: row.tuned).values(),
        key=lambda point: [-fmean(getattr(row, metric) for row in point) for metric in metrics],
    )


def _format_entry(rows: list[SolutionRow], metric: str, game_rows: list[SolutionRow]) -> str:
    if not rows:
        return "-"
    counts = [getattr(row, metric) for row in rows]
    parts = [f"{fmean(counts):.1f}"]
    if len(counts) > 1:
        parts.append(f"± {stdev(counts):.1f}")
    return_scale = max(abs(row.self_play_return) for row in game_rows) or 1
    parts.append(f"({format_number(fmean(row.self_play_return for row in rows), return_scale)})")
    if len(rows) < len({row.seed for row in game_rows}):
        parts.append(f"n={len(rows)}")
    return " ".join(parts)


def _format_caption(metric: str, rows: list[SolutionRow]) -> str:
    seed_count = len({row.seed for row in rows})
    statistic = f"mean ± standard deviation over {seed_count} seeds" if seed_count > 1 else "one seed"
    steps = format_step_range([row.env_steps_per_member for row in rows])
    sentences = [f"{metric} (self-play return), {statistic}.", f"{steps} env steps per member."]
    for line in describe_unequal_budgets(row.get_budget() for row in rows):
        sentences.append(f"Unequal budgets in {line}.")
    return " ".join(sentences)
