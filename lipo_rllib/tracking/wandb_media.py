"""Converts a run's statistics and population into W&B images, videos, tables and artifacts."""

import time
from io import BytesIO
from pathlib import Path

import wandb
from matplotlib.figure import Figure
from PIL import Image

from lipo_rllib import figures
from lipo_rllib.config.settings import Settings
from lipo_rllib.evaluation.episode_recorder import record_episode
from lipo_rllib.populations.population import Population
from lipo_rllib.training.method import Method
from lipo_rllib.training.return_statistics import ReturnStatistics

IMAGE_DPI = 220
MAX_ANIMATION_COUNT = 8
ANIMATION_BUDGET_SECONDS = 3

OutcomeShares = list[dict[str, float]]


def create_heatmap(statistics: ReturnStatistics, settings: Settings) -> wandb.Image:
    """Return the `[member, partner]` mean returns of recent training episodes as a heatmap."""
    if statistics.allocation.frozen_partner_count:
        returns = statistics.get_frozen_partner_returns()
        order = None
    else:
        returns = statistics.returns()
        order = figures.compatible_order(returns, settings.epsilon, float(statistics.random_policy_return))
    title = f"Cross-play in {settings.env}"
    return _to_image(
        figures.cross_play_heatmap(returns, title, order=order, rows="member", columns="partner")
    )


def create_figures(outcome_shares: OutcomeShares | None, population: Population) -> dict[str, wandb.Image]:
    """Return the report's outcome and environment figures, under the keys `figures/NAME`."""
    named_figures = {} if outcome_shares is None else {"outcomes": figures.outcome_shares(outcome_shares)}
    named_figures |= figures.game_figures(population, outcome_shares)
    return {f"figures/{name}": _to_image(figure) for name, figure in named_figures.items()}


def create_animations(population: Population) -> dict[str, wandb.Video]:
    """Return a self-play episode of each of the first members that `ANIMATION_BUDGET_SECONDS` allows."""
    videos = {}
    deadline = time.monotonic() + ANIMATION_BUDGET_SECONDS
    for member in range(min(len(population), MAX_ANIMATION_COUNT)):
        animation = record_episode(population, [member] * population.policy.layout.num_seats)
        if not animation:  # the environment does not render
            break
        videos[f"episodes/member_{member}"] = wandb.Video(BytesIO(animation.encode_gif()), format="gif")
        if time.monotonic() > deadline:
            break
    return videos


def create_outcome_table(outcome_shares: OutcomeShares) -> wandb.Table:
    rows = [
        [member, outcome, share]
        for member, member_shares in enumerate(outcome_shares)
        for outcome, share in member_shares.items()
    ]
    return wandb.Table(columns=["member", "outcome", "share"], data=rows)


def create_population_artifact(population: Population, directory: Path, run_id: str) -> wandb.Artifact:
    """Save `population` in `directory`, and return an artifact that refers to those files uncached."""
    population.save(directory)
    artifact = wandb.Artifact(
        f"population-{run_id}", "population", metadata={"iteration": population.iteration}
    )
    artifact.add_dir(str(directory), skip_cache=True, policy="immutable")
    return artifact


def get_outcome_shares(statistics: ReturnStatistics, method: Method) -> OutcomeShares | None:
    """Return each member's outcomes in recent self-play, or None if training has not measured them.

    It has not where `final_members` makes the population from other weights than those that last played.
    """
    names = statistics.outcome_names
    if names is None or not method.plan.self_play_env_count or method.overrides_hook("final_members"):
        return None
    return [
        {str(name): share for name, share in zip(names, member_shares, strict=True) if share}
        for member_shares in statistics.get_outcome_shares().tolist()
    ]


def _to_image(figure: Figure) -> wandb.Image:
    return wandb.Image(Image.open(BytesIO(figures.encode_figure(figure, "png", dpi=IMAGE_DPI))))
