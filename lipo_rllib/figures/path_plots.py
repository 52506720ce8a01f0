"""Figures of the paths that members take in the rendezvous environments."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from lipo_envs import InputError
from lipo_envs.games.rendering.canvas import GREY, PALE_GREY, SEAT_COLOURS, TEXT_COLOUR
from lipo_envs.games.rendezvous import HORIZON, OUTCOME_RADIUS, Rendezvous
from lipo_rllib.evaluation.episode_recorder import start_episodes
from lipo_rllib.figures.outcome_plots import LIGHT_GREY
from lipo_rllib.figures.style import (
    COLOURS,
    COLUMN_WIDTH,
    add_line_legend,
    apply_style,
    create_figure,
    create_panel_grid,
)
from lipo_rllib.populations.population import Population

MAX_PATH_PANELS = 64
MAX_LATENT_PANELS = 16
SHARED_PANEL_EPISODES = 12
OWN_PANEL_EPISODES = 3
LATENT_EPISODES = 128
MAX_THIN_PATHS = 24


@dataclass(frozen=True)
class Trajectories:
    """Self-play episodes in a rendezvous environment."""

    paths: np.ndarray  # [member, episode, seat, time, axis]
    latents: np.ndarray  # [member, episode, seat]
    landmarks: np.ndarray  # [landmark, axis]


def collect_trajectories(population: Population, max_members: int, episode_count: int) -> Trajectories:
    """Play `episode_count` self-play episodes with each of the first `max_members` members.

    Raises:
        InputError: If the population's environment is not a rendezvous one without wrappers.
    """
    source = population.source
    member_count = min(max_members, len(population))
    error = InputError(f"paths need a rendezvous environment without wrappers, not {source.display_name}")
    if not source.is_built_in or source.wrappers:
        raise error
    with closing(source.make(member_count * episode_count)) as env:
        if not isinstance(env, Rendezvous):
            raise error
        policy_mapping = np.arange(member_count).repeat(2 * episode_count).reshape(-1, 2)
        stepper, controller = start_episodes(population, env, policy_mapping)
        positions = [env.positions.copy()]
        for _ in range(HORIZON):
            stepper.step_envs()
            positions.append(env.positions.copy())
    shape = (member_count, episode_count, 2)
    paths = np.stack(positions, axis=2).reshape(*shape, -1, 2)
    return Trajectories(paths, controller.latents.reshape(shape), env.landmarks)


@apply_style()
def plot_member_paths(population: Population) -> Figure:
    """Return one panel coloured by member, or for over 8 members a panel each, coloured by seat."""
    if len(population) <= len(COLOURS):
        return _plot_shared_panel(collect_trajectories(population, len(COLOURS), SHARED_PANEL_EPISODES))
    trajectories = collect_trajectories(population, MAX_PATH_PANELS, OWN_PANEL_EPISODES)
    figure, panels = create_panel_grid(
        [f"member {member}" for member in range(len(trajectories.paths))],
        {f"seat {seat}": color for seat, color in enumerate(SEAT_COLOURS)},
    )
    for axes, member_paths in zip(panels, trajectories.paths, strict=True):
        _draw_landmarks(axes, trajectories.landmarks)
        for seat, color in enumerate(SEAT_COLOURS):
            _draw_paths(axes, member_paths[:, seat], color, width=0.6, alpha=0.8)
    return figure


def _plot_shared_panel(trajectories: Trajectories) -> Figure:
    member_count = len(trajectories.paths)
    figure = create_figure(COLUMN_WIDTH, 3.7)
    axes = figure.subplots()
    _draw_landmarks(axes, trajectories.landmarks)
    for index, (x, y) in enumerate(trajectories.landmarks):
        position = (x, y + np.sign(y) * 1.4 * OUTCOME_RADIUS) if x else (x + 2.4 * OUTCOME_RADIUS, y)
        axes.text(*position, f"landmark {index}", color=GREY, ha="center", va="center", size=7)
    for member_paths, color in zip(trajectories.paths, COLOURS, strict=False):
        _draw_paths(axes, np.concatenate(list(member_paths)), color, width=0.7, alpha=0.55)
    axes.plot(*trajectories.paths[0, 0, :, 0].T, "o", ms=4, mfc="white", mec=TEXT_COLOUR)
    colors = {str(member): COLOURS[member] for member in range(member_count)}
    add_line_legend(
        figure,
        colors,
        title="member",
        loc="outside lower center",
        ncols=8,
        handlelength=0.9,
        columnspacing=0.9,
    )
    return figure


@apply_style()
def latent_paths(populations: Population | Mapping[str, Population]) -> Figure:
    """Return seat 0's paths, coloured by its latent.

    Args:
        populations: A population, which gets a panel for each member, or several by title, which get a panel
            each. At most 16 members of each are drawn.

    Raises:
        InputError: If an environment is not a rendezvous one without wrappers.
    """
    if isinstance(populations, Population):
        return _plot_latents_by_member(populations)
    colors = _get_latent_colors(max(population.policy.num_latents for population in populations.values()))
    figure, panels = create_panel_grid(list(populations), colors)
    for axes, population in zip(panels, populations.values(), strict=True):
        trajectories = collect_trajectories(population, MAX_LATENT_PANELS, LATENT_EPISODES)
        _draw_landmarks(axes, trajectories.landmarks)
        for member in range(len(trajectories.paths)):
            _draw_latent_paths(axes, trajectories, member, colors)
    return figure


def _plot_latents_by_member(population: Population) -> Figure:
    trajectories = collect_trajectories(population, MAX_LATENT_PANELS, LATENT_EPISODES)
    colors = _get_latent_colors(population.policy.num_latents)
    titles = [f"member {member}" for member in range(len(trajectories.paths))]
    figure, panels = create_panel_grid(titles, colors)
    for member, axes in enumerate(panels):
        _draw_landmarks(axes, trajectories.landmarks)
        # One member's paths cover only a corner of the plane, so the panel zooms in.
        low, high = np.quantile(trajectories.paths[member, :, 0].reshape(-1, 2), (0.002, 0.998), axis=0)
        x, y = (low + high) / 2
        radius = (high - low).max() / 2 + OUTCOME_RADIUS
        axes.set(xlim=(x - radius, x + radius), ylim=(y - radius, y + radius))
        _draw_latent_paths(axes, trajectories, member, colors)
    return figure


def _get_latent_colors(latent_count: int) -> dict[str, str]:
    return {f"z = {latent}": color for latent, color in enumerate(COLOURS[:latent_count])}


def _draw_latent_paths(
    axes: Axes, trajectories: Trajectories, member: int, colors: Mapping[str, str]
) -> None:
    for latent, color in enumerate(colors.values()):
        paths = trajectories.paths[member, trajectories.latents[member, :, 0] == latent, 0]
        if len(paths):
            _draw_paths(axes, paths[: MAX_THIN_PATHS // len(colors)], color, width=0.4, alpha=0.35)
            _draw_paths(axes, paths.mean(axis=0, keepdims=True), color, width=1.2, alpha=1, zorder=3)


def _draw_landmarks(axes: Axes, landmarks: np.ndarray) -> None:
    radius = abs(landmarks).max() + 2 * OUTCOME_RADIUS
    axes.set(xlim=(-radius, radius), ylim=(-radius, radius), aspect="equal", xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=LIGHT_GREY)
    axes.add_collection(
        PatchCollection([Circle(centre, OUTCOME_RADIUS) for centre in landmarks], fc=PALE_GREY)
    )


def _draw_paths(
    axes: Axes, paths: np.ndarray, color: str, width: float, alpha: float, zorder: int = 2
) -> None:
    lines = LineCollection(list(paths), colors=color, lw=width, alpha=alpha, zorder=zorder, capstyle="round")
    axes.add_collection(lines, autolim=False)
