"""The figures that reports, W&B and notebooks share. See docs/report.md."""

from lipo_rllib.figures.env_plots import game_figures
from lipo_rllib.figures.learning_curve_plots import learning_curves
from lipo_rllib.figures.outcome_plots import outcome_shares
from lipo_rllib.figures.path_plots import latent_paths
from lipo_rllib.figures.population_plots import compatible_order, cross_play_heatmap
from lipo_rllib.figures.style import encode_figure
from lipo_rllib.figures.sweep_plots import plot_settings_heatmap, plot_settings_ranking

__all__ = [
    "compatible_order",
    "cross_play_heatmap",
    "encode_figure",
    "game_figures",
    "latent_paths",
    "learning_curves",
    "outcome_shares",
    "plot_settings_heatmap",
    "plot_settings_ranking",
]
