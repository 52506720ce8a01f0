"""Selects the figures that are specific to a built-in environment."""

from contextlib import closing

from matplotlib.figure import Figure

from lipo_envs.games import overcooked
from lipo_envs.games.foraging import Foraging
from lipo_envs.games.matrix import MatrixGame
from lipo_envs.games.overcooked_ai import OvercookedAI
from lipo_envs.games.rendering.overcooked import draw_legend_icon
from lipo_envs.games.rendezvous import Rendezvous
from lipo_rllib.figures.grid_plots import plot_occupancy, plot_routes
from lipo_rllib.figures.outcome_plots import Outcomes, outcome_shares, plot_chosen_blocks
from lipo_rllib.figures.path_plots import latent_paths, plot_member_paths
from lipo_rllib.populations.population import Population


def game_figures(population: Population, outcomes: Outcomes | None) -> dict[str, Figure]:
    """Return the figures of the population's environment by name, or none unless it is built in.

    Args:
        population: The members, which play in their `source`.
        outcomes: The evaluation's `outcomes`.
    """
    if not population.source.is_built_in:
        return {}
    with closing(population.source.make(1)) as env:
        match env:
            case Rendezvous() if population.policy.num_latents > 1:
                return {"paths": plot_member_paths(population), "latents": latent_paths(population)}
            case Rendezvous():
                return {"paths": plot_member_paths(population)}
            case MatrixGame() if outcomes:
                return {"blocks": plot_chosen_blocks(env, outcomes)}
            case overcooked.Overcooked() if outcomes:
                return {"recipes": _plot_recipes(outcomes)}
            case OvercookedAI():
                return {"occupancy": plot_occupancy(population, env)}
            case Foraging():
                return {"routes": plot_routes(population, env)}
    return {}


def _plot_recipes(outcomes: Outcomes) -> Figure:
    icons = {
        name: draw_legend_icon(overcooked.PLATE | foods, foods) for name, foods in overcooked.RECIPES.items()
    }
    return outcome_shares(outcomes, icons)
