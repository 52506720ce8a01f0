"""Tables of a study of generalists that have a column for each layout: each game of one environment."""

from collections.abc import Iterable, Sequence
from itertools import product
from statistics import fmean

from lipo_rllib.studies.generalists.design import OWN_PARTNERS, Design
from lipo_rllib.studies.generalists.result_schema import GeneralistRow, select_consistent_rows
from lipo_rllib.studies.generalists.result_tables import GeneralistScores, describe_budgets, sort_methods
from lipo_rllib.studies.result_rows import group_by
from lipo_rllib.studies.seed_statistics import Comparison
from lipo_rllib.studies.study_config import StudyConfig
from lipo_rllib.utils.formatting import format_count

MEAN_HEADING = "mean over layouts"
#: The cell of a row that holds each metric.
METRIC_CELLS = {"return": "mean_return", "BR-Prox": "br_prox"}


def compute_layout_scores(
    stored_rows: Iterable[GeneralistRow], design: Design, study: StudyConfig
) -> list[GeneralistScores]:
    """Return a table for each environment, size, kind of partners and metric that has a result.

    It leaves out what `compute_scores` shows for an environment with one game.
    """
    rows = list(select_consistent_rows(stored_rows).values())
    game_sizes = [
        (game, size) for game, config in study.games.items() for size in dict.fromkeys(config.sizes)
    ]
    tables = []
    for (env, size), pairs in group_by(game_sizes, lambda pair: (study.get_env(pair[0]), pair[1])).items():
        games = [game for game, _ in pairs]
        games_by_partners = {
            name: [game for game in games if name in design.test_partners.get(game, {})]
            for name in design.partner_set_names
        }
        if not design.columns:
            games_by_partners[OWN_PARTNERS] = games
        elif len(games) > 1:
            games_by_partners |= dict.fromkeys(design.all_columns, games)
        for (partners, layouts), metric in product(games_by_partners.items(), METRIC_CELLS):
            layout_rows = [row for row in rows if row.size == size and row.game in layouts]
            if scores := _score_agents(layout_rows, partners, METRIC_CELLS[metric]):
                headings = [*layouts, MEAN_HEADING] if len(layouts) > 1 else layouts
                comparison = Comparison(
                    f"{env}, size {size}, {metric} with {partners}",
                    metric,
                    _collect_values(scores, layouts, study.methods),
                    None if partners == OWN_PARTNERS else headings[-1],
                )
                seed_count = len({seed for _, seed in scores})
                caption = (
                    f"{metric} over all partners and seats, mean ± standard deviation over "
                    f"{format_count(seed_count, 'seed')}. {describe_budgets(layout_rows)}"
                )
                tables.append(
                    GeneralistScores(comparison, headings, layouts, {}, seed_count, caption, "layout")
                )
    return tables


def _score_agents(
    rows: list[GeneralistRow], partners: str, cell: str
) -> dict[tuple[str, int], dict[str, float]]:
    """Return each `(method, seed)`'s score with `partners` by game: a mean, if they are of several seeds."""
    scored_rows = [
        row
        for row in rows
        if getattr(row, cell) is not None
        and partners == (OWN_PARTNERS if row.partner_seed == row.seed else row.partner_method)
    ]
    return {
        agent: {
            game: fmean(getattr(row, cell) for row in game_rows)
            for game, game_rows in group_by(agent_rows, lambda row: row.game).items()
        }
        for agent, agent_rows in group_by(scored_rows, lambda row: (row.method, row.seed)).items()
    }


def _collect_values(
    scores: dict[tuple[str, int], dict[str, float]], layouts: list[str], method_order: Sequence[str]
) -> dict[str, dict[str, list[float]]]:
    """Return the seeds' values by method and heading. A seed has a mean only if it has every layout."""
    values = {}
    for method in sort_methods({method for method, _ in scores}, method_order):
        seed_scores = [scores[agent] for agent in sorted(scores) if agent[0] == method]
        row = {game: [score[game] for score in seed_scores if game in score] for game in layouts}
        if len(layouts) > 1:
            row[MEAN_HEADING] = [fmean(score.values()) for score in seed_scores if len(score) == len(layouts)]
        values[method] = row
    return values
