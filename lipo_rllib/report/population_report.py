"""The verdict and sections for a population whose members play with each other."""

from dataclasses import dataclass, replace

import numpy as np

from lipo_rllib import figures
from lipo_rllib.evaluation.behaviour_profiles import measure_behaviour
from lipo_rllib.evaluation.budget import EvaluationBudget
from lipo_rllib.evaluation.cross_play import evaluate
from lipo_rllib.figures.grid_plots import MAX_GRID_PANELS
from lipo_rllib.figures.path_plots import MAX_LATENT_PANELS, MAX_PATH_PANELS
from lipo_rllib.figures.style import format_tick, shorten_labels
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.populations.population import Population
from lipo_rllib.report.animations import Matchup, build_animation_section
from lipo_rllib.report.behaviour_section import build_behaviour_section, describe_most_different_pair
from lipo_rllib.report.diagnostics import compute_return_scale, diagnose_population, find_rivals
from lipo_rllib.report.html_report import CaptionedFigure, Diagnosis, Section
from lipo_rllib.report.member_status import Result, list_frequent_outcomes, list_member_faults
from lipo_rllib.report.report_subject import ReportOptions, Subject
from lipo_rllib.utils.formatting import format_count

MIN_BEHAVIOUR_EPISODES = 16
MAX_BEHAVIOUR_EPISODES = 64
MAX_SHOWN_OUTCOMES = 3
MIN_SHOWN_SHARE = 0.01
MAX_OUTCOME_LENGTH = 80
LATENTS_CAPTION = (
    "Seat 0 in self-play, coloured by its latent z. Thick lines are means, which diverge where z matters."
)
#: The title and caption of each figure of `game_figures`.
ENV_FIGURE_TEXTS = {
    "paths": ("Paths in self-play", "Each line is one seat's path in one episode."),
    "latents": ("Paths by latent", LATENTS_CAPTION),
    "blocks": (
        "Blocks chosen",
        "Top: a pair is rewarded when both actions lie in one block. Below: the members that play each block "
        "in most of their self-play. A block is solved at 90%.",
    ),
    "recipes": ("Preferred recipes", "What each member delivers in self-play. Dark blue is more than half."),
    "occupancy": (
        "Where the cooks stand",
        "A floor cell's left half is seat 0 and its right half seat 1: darker is more self-play steps. "
        "P is a pot, O onions, T tomatoes, D dishes and S the serving cell.",
    ),
    "routes": (
        "Routes from one start",
        "One self-play episode each. The food is numbered in the order of its collection. An outcome names "
        "that order, with the food counted from 0 in reading order.",
    ),
}
MAX_MEMBERS_BY_FIGURE = {
    "paths": MAX_PATH_PANELS,
    "latents": MAX_LATENT_PANELS,
    "occupancy": MAX_GRID_PANELS,
    "routes": MAX_GRID_PANELS,
}


@dataclass(frozen=True)
class EvaluationContent:
    """The parts of a report that come from an evaluation. `sample_size` is a phrase for the page's header."""

    verdict: Diagnosis
    sections: list[Section]
    sample_size: str


def build_population_content(
    subject: Subject, options: ReportOptions, result: Result | None
) -> EvaluationContent:
    """Evaluate the members in cross-play, unless `result` is given. It can cover only the first members."""
    if result is None:
        budget = subject.plan_budget(options.episodes)
        result = evaluate(
            subject.population[: budget.member_count],
            episodes=budget.episodes,
            seed=options.seed,
            epsilon=subject.epsilon,
            max_episode_steps=subject.max_episode_steps,
            progress=True,
        )
    population = subject.population[: len(result["groups"])]
    is_as_trained = bool(subject.history) and subject.is_in_training_env
    verdict = diagnose_population(
        result,
        subject.possible_outcomes,
        subject.history,
        subject.settings if is_as_trained else None,
        subject.epsilon,
    )
    if selection := EvaluationBudget(
        result["episodes"], len(population), len(subject.population)
    ).describe_selection():
        verdict.findings.insert(0, selection.replace("`", ""))

    overview_figures = _create_env_figures(population, result)
    sections = [Section("Members", table=_create_member_table(result))]
    if len(population) > 1:
        order = figures.compatible_order(
            np.array(result["returns"]), subject.epsilon, result["chance_return"]
        )
        overview_figures.insert(0, _create_cross_play_figure(result, order))
        profiles = measure_behaviour(
            population,
            episodes=min(max(result["episodes"], MIN_BEHAVIOUR_EPISODES), MAX_BEHAVIOUR_EPISODES),
            seed=options.seed,
            max_episode_steps=subject.max_episode_steps,
        )
        sections.append(build_behaviour_section(result, profiles, order))
        if not result["outcomes"]:
            verdict.findings.append(describe_most_different_pair(result, profiles))
    if overview_figures:
        sections.insert(0, Section("Overview", figures=overview_figures))
    if options.animations:
        sections.append(_build_episode_section(population, result, options))
    return EvaluationContent(verdict, sections, f"{format_count(result['episodes'], 'episode')} a pair")


def _create_env_figures(population: Population, result: Result) -> list[CaptionedFigure]:
    env_figures = figures.game_figures(population, result["outcomes"])
    captioned_figures = []
    for name, figure in env_figures.items():
        captioned = CaptionedFigure(name, figure, *ENV_FIGURE_TEXTS[name])
        max_members = MAX_MEMBERS_BY_FIGURE.get(name, len(population))
        if len(population) > max_members:
            captioned = replace(captioned, title=f"{captioned.title}, for the first {max_members} members")
        captioned_figures.append(captioned)
    if result["outcomes"] and not {"recipes", "blocks"} & env_figures.keys():
        figure = figures.outcome_shares(result["outcomes"])
        captioned_figures.append(
            CaptionedFigure("outcomes", figure, "Outcomes", "How each member's self-play episodes end.")
        )
    return captioned_figures


def _create_cross_play_figure(result: Result, order: np.ndarray) -> CaptionedFigure:
    groups = result["groups"]
    axis_labels = {}
    if result["seats"] > 2:
        axis_labels = {"rows": "member in one seat", "columns": "member in the others"}
    figure = figures.cross_play_heatmap(
        np.array(result["returns"]), order=order, groups=groups, **axis_labels
    )
    caption = "The diagonal is self-play. Compatible members are adjacent."
    if result["conventions"] < len(groups) - groups.count(None):
        caption += " An outline marks members that share a convention."
    return CaptionedFigure("cross-play", figure, "Cross-play", caption)


def _create_member_table(result: Result) -> list[list[str]]:
    groups = result["groups"]
    scale = compute_return_scale(result)
    columns = {
        "member": [str(member) for member in range(len(groups))],
        "self-play return": [
            f"{format_tick(mean, scale)} ± {format_tick(standard_error, scale)}"
            for mean, standard_error in zip(
                result["self_play_returns"], result["self_play_standard_errors"], strict=True
            )
        ],
    }
    if len(groups) > 1:
        rivals, rival_returns = find_rivals(result)
        columns["convention"] = ["none" if group is None else str(group) for group in groups]
        columns["rival"] = [str(rival) for rival in rivals]
        columns["return with rival"] = [format_tick(value, scale) for value in rival_returns]
    if result["outcomes"]:
        columns["outcomes in self-play"] = _format_outcome_cells(result["outcomes"])
    columns["status"] = ["; ".join(phrases) or "competent" for phrases in list_member_faults(result)]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _format_outcome_cells(outcomes: list[dict[str, float]]) -> list[str]:
    frequent = [list_frequent_outcomes(shares, MAX_SHOWN_OUTCOMES, MIN_SHOWN_SHARE) for shares in outcomes]
    names = [name for member_outcomes in frequent for name, _ in member_outcomes]
    labels = dict(zip(names, shorten_labels(names, MAX_OUTCOME_LENGTH), strict=True))
    return [
        ", ".join(f"{labels[name]} ({share:.0%})" for name, share in member_outcomes) or "none"
        for member_outcomes in frequent
    ]


def _build_episode_section(population: Population, result: Result, options: ReportOptions) -> Section:
    groups = result["groups"]
    rivals, _ = find_rivals(result)
    # One member of each convention is selected first, and weak members last.
    ranked_members = sorted(
        range(len(groups)), key=lambda member: (groups[member] is None, groups[:member].count(groups[member]))
    )
    matchup_groups = []
    for member in sorted(ranked_members[: options.animations]):
        matchups = [Matchup(f"Member {member} with itself", [member] * result["seats"])]
        if len(groups) > 1:
            rival = int(rivals[member])
            policy_indices = [member] + [rival] * (result["seats"] - 1)
            title = f"Member {member} with its rival, {rival}"
            matchups.append(Matchup(title, policy_indices, f"member {member} is blue"))
        matchup_groups.append(matchups)
    text = "One sampled episode each. A member's rival is the other member that it does best with."
    if len(matchup_groups) < len(groups):
        text += f" {len(matchup_groups)} of the {len(groups)} members are selected."
    return build_animation_section(
        PolicyPool(population),
        population.source,
        matchup_groups,
        text=text,
        seed=options.seed,
        return_scale=compute_return_scale(result),
    )
