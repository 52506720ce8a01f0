"""Figures of where members go in Overcooked-AI's kitchens and in Level-Based Foraging."""

from contextlib import closing

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from lipo_envs.games.foraging import COLUMN, LEVEL, ROW, Foraging
from lipo_envs.games.overcooked_ai import OvercookedAI
from lipo_envs.games.overcooked_ai_layouts import START_SYMBOLS
from lipo_envs.games.overcooked_ai_rules import CELL
from lipo_envs.games.rendering.canvas import GREEN, PALE_GREY, SEAT_COLOURS, TEXT_COLOUR
from lipo_rllib.evaluation.episode_recorder import start_episodes
from lipo_rllib.figures.outcome_plots import LIGHT_GREY
from lipo_rllib.figures.style import MIN_FONT_SIZE, apply_style, create_panel_grid
from lipo_rllib.populations.population import Population

MAX_GRID_PANELS = 16
OCCUPANCY_EPISODES = 8
MAX_OCCUPANCY_STEPS = 400
MAX_ROUTE_STEPS = 200
SEAT_LEGEND = {f"seat {seat}": color for seat, color in enumerate(SEAT_COLOURS)}


def measure_occupancy(population: Population) -> np.ndarray:
    """Return `[member, seat, cell]` shares of self-play steps in an Overcooked-AI kitchen."""
    policy_mapping = np.arange(len(population)).repeat(2 * OCCUPANCY_EPISODES).reshape(-1, 2)
    with closing(population.source.make(len(policy_mapping))) as env:
        assert isinstance(env, OvercookedAI)
        stepper, _ = start_episodes(population, env, policy_mapping)
        counts = np.zeros((len(population), 2, len(env.coordinates)))
        for _ in range(min(env.horizon, MAX_OCCUPANCY_STEPS)):
            stepper.step_envs()
            np.add.at(counts, (policy_mapping, np.arange(2), env.cooks[..., CELL]), 1)
    return counts / counts.sum(axis=2, keepdims=True)


@apply_style()
def plot_occupancy(population: Population, env: OvercookedAI) -> Figure:
    """Return a kitchen for each of the first 16 members, with each floor cell shaded by seat."""
    occupancy = measure_occupancy(population[:MAX_GRID_PANELS])
    titles = [f"member {member}" for member in range(len(occupancy))]
    figure, panels = create_panel_grid(titles, SEAT_LEGEND, aspect_ratio=env.height / env.width)
    for axes, member_occupancy in zip(panels, occupancy, strict=True):
        _draw_kitchen(axes, env)
        for seat, (shares, color) in enumerate(zip(member_occupancy, SEAT_COLOURS, strict=True)):
            cells = np.flatnonzero(shares)
            halves = [Rectangle((x - 0.5 + seat / 2, y - 0.5), 0.5, 1) for x, y in env.coordinates[cells]]
            colors = [(*to_rgb(color), opacity) for opacity in np.sqrt(shares[cells] / shares.max())]
            axes.add_collection(PatchCollection(halves, fc=colors))
    return figure


def _draw_kitchen(axes: Axes, env: OvercookedAI) -> None:
    cell_points = 72 * axes.get_position().width * axes.figure.bbox.width / axes.figure.dpi / env.width
    counters = []
    for x, y in env.coordinates.tolist():
        symbol = env.kitchen.rows[y][x]
        if symbol == " " or symbol in START_SYMBOLS:
            continue
        counters.append(Rectangle((x - 0.5, y - 0.5), 1, 1))
        if symbol != "X" and cell_points >= MIN_FONT_SIZE:
            font_size = float(np.clip(0.6 * cell_points, MIN_FONT_SIZE, 9))
            axes.text(x, y, symbol, ha="center", va="center_baseline", size=font_size)
    axes.add_collection(PatchCollection(counters, fc=PALE_GREY))
    axes.set(xlim=(-0.5, env.width - 0.5), ylim=(env.height - 0.5, -0.5), frame_on=False)


def collect_route(population: Population, member: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Play one self-play episode of Level-Based Foraging, from an initial state that all members share.

    Returns:
        The players' `[time, seat, (x, y)]` cells, the food's `[item, (x, y)]` cells, and the indices of the
        collected items in order.
    """
    with closing(population.source.make(1)) as env:
        assert isinstance(env, Foraging)
        stepper, _ = start_episodes(population, env, np.full((1, 2), member))
        is_placed = env.food[0, :, LEVEL] > 0
        food_cells = env.food[0, is_placed][:, [COLUMN, ROW]]
        positions = [env.players[0][:, [COLUMN, ROW]]]
        while len(positions) <= MAX_ROUTE_STEPS and not (env.terminated[0] or env.truncated[0]):
            stepper.step_envs()
            positions.append(env.players[0][:, [COLUMN, ROW]])
        return np.array(positions), food_cells, env.collection_order[0, : env.collected_counts[0]].tolist()


@apply_style()
def plot_routes(population: Population, env: Foraging) -> Figure:
    """Return one episode of each of the first 16 members, with the food numbered in order of collection."""
    titles = [f"member {member}" for member in range(min(len(population), MAX_GRID_PANELS))]
    figure, panels = create_panel_grid(titles, SEAT_LEGEND)
    for member, axes in enumerate(panels):
        positions, food_cells, collected_items = collect_route(population, member)
        for seat, color in enumerate(SEAT_COLOURS):
            path = positions[:, seat] + (0.2 * seat - 0.1)  # offset, so that shared cells show both
            axes.plot(*path.T, "o-", c=color, lw=1, ms=3.5, markevery=[0])
        for item, (x, y) in enumerate(food_cells):
            is_collected = item in collected_items
            axes.plot(x, y, "o", ms=8.5, c=GREEN, mfc="#bfe8d9" if is_collected else "white", mew=0.7)
            if is_collected:
                rank = str(collected_items.index(item) + 1)
                axes.text(x, y, rank, c=TEXT_COLOUR, ha="center", va="center_baseline", size=MIN_FONT_SIZE)
        limit = env.options.grid_size - 0.5
        axes.set(xlim=(-0.5, limit), ylim=(limit, -0.5))
        axes.spines[:].set(visible=True, color=LIGHT_GREY)
    return figure
