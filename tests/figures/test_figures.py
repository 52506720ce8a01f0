from io import BytesIO
from itertools import combinations

import matplotlib
import numpy as np
import pytest
from handmade import make_env_source, make_fixed_population, make_random_population
from hypothesis import given, settings, strategies
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.text import Text
from PIL import Image

from lipo_rllib import InputError, figures
from lipo_rllib.evaluation import episode_recorder
from lipo_rllib.figures import grid_plots
from lipo_rllib.figures.style import COLUMN_WIDTH, MIN_FONT_SIZE, format_tick, shorten_labels

STAY, LEFT, RIGHT = 0, 1, 2


def get_texts_by_position(axes):
    return {tuple(np.round(text.get_position(), 2)): text.get_text() for text in axes.texts}


def test_compatible_members_are_adjacent_and_weak_ones_last():
    # 0 is weak. 1 and 4 are one convention, 5 is partly compatible with them, and 2 and 3 with nobody.
    returns = np.diag([0.1, 1, 1, 1, 1, 1])
    returns[[1, 4], [4, 1]] = 0.9
    returns[[1, 5], [5, 1]] = 0.6
    order = figures.compatible_order(returns, epsilon=0.2, chance=0)
    assert order.tolist() == [1, 4, 5, 2, 3, 0]

    axes = figures.cross_play_heatmap(returns, order=order, groups=[None, 0, 1, 2, 0, 3]).axes[0]
    assert [tick.get_text() for tick in axes.get_yticklabels()] == list("145230")
    assert axes.images[0].get_array()[0].tolist() == [1, 0.9, 0.6, 0, 0, 0]
    assert {patch.get_bbox().bounds for patch in axes.patches} == {(-0.5, -0.5, 2, 2)}


def test_a_heatmap_labels_known_cells_keeps_its_title_as_text_and_leaves_no_state():
    title = r"costs $5 or $\nonsense{"
    figure = figures.cross_play_heatmap(np.array([[1, 0.25], [np.nan, -0.5]]), title)
    assert get_texts_by_position(figure.axes[0]) == {(0, 0): "1.00", (1, 0): "0.25", (1, 1): "−0.50"}
    assert figure.axes[0].get_title() == title
    assert Image.open(BytesIO(figure._repr_png_())).width in (494, 495)
    figure.savefig(pdf := BytesIO(), format="pdf")
    assert b"/CIDFontType2" in pdf.getvalue() and b"/Type3" not in pdf.getvalue()
    assert matplotlib.rcParams["font.size"] == 10


def test_outcomes_have_a_column_each_and_one_for_none():
    axes = figures.outcome_shares([{"10": 0.75}, {"9": 0.6, "10": 0.4}]).axes[0]
    assert [tick.get_text() for tick in axes.get_xticklabels()] == ["9", "10", "none"]
    cells = {(round(x), y): text for (x, y), text in get_texts_by_position(axes).items()}
    assert cells == {(1, 0): "75%", (2, 0): "25%", (0, 1): "60%", (1, 1): "40%"}


def test_many_members_are_sorted_by_outcome():
    axes = figures.outcome_shares([{"ab"[member % 2]: 1.0} for member in range(256)]).axes[0]
    assert axes.images[0].get_array()[0].tolist() == [1] * 128 + [0] * 128
    assert [tick.get_text() for tick in axes.get_xticklabels()[:3]] == ["0", "18", "36"]


def test_paths_are_the_members_own():
    env_figures = figures.game_figures(make_fixed_population("pmr-line", [(LEFT, STAY), (STAY, RIGHT)]), None)
    assert list(env_figures) == ["paths"]  # one latent has no figure
    lines = [
        item.get_segments()
        for item in env_figures["paths"].axes[0].collections
        if isinstance(item, LineCollection)
    ]
    # From x = ±1. The speed rises as 2 (1 - 0.75^t), so 50 steps of 0.1 cover 10 - 0.6.
    ends = [[path[-1] for path in member[:2]] for member in lines]
    np.testing.assert_allclose(ends, [[(-8.4, 0), (-1, 0)], [(1, 0), (8.4, 0)]], atol=1e-4)


def test_paths_are_coloured_by_the_latent_that_made_them():
    population = make_fixed_population("pmr-line", [STAY], num_latents=2, spare_units=1)
    weights = population.policy.actor.unpack_weights(population.actors)
    weights["hidden0.weight"][0, 2, -1] = 1
    weights["output.weight"][0, RIGHT, 2] = 300  # z = 1 goes right
    control = make_fixed_population("pmr-line", [STAY], num_latents=2)
    figure = figures.latent_paths({"reads z": population, "ignores z": control})
    ends = {
        axes.get_title(): [
            round(item.get_segments()[0][-1, 0], 1) for item in axes.collections if item.zorder == 3
        ]
        for axes in figure.axes
    }
    assert ends == {"reads z": [1, 10.4], "ignores z": [1, 1]}
    with pytest.raises(InputError, match="rendezvous"):
        figures.latent_paths(make_fixed_population("cmg-toy", [0]))


def test_blocks_name_the_members_that_chose_them():
    figure = figures.game_figures(make_fixed_population("cmg-toy", [0]), [{"2": 1}, {"0": 0.6}, {"2": 0.95}])[
        "blocks"
    ]
    assert get_texts_by_position(figure.axes[1]) == {
        (0, 0.5): "member 1",
        (2, 0.5): "member 0",
        (2, 1.5): "member 2",
    }
    legend = [text.get_text() for text in figure.legends[0].get_texts()]
    assert legend == ["solved", "chosen in under 90%", "not chosen"]


def test_every_recipe_is_shown_with_its_dish():
    axes = figures.game_figures(make_fixed_population("overcooked", [0]), [{"onion": 1.0}])["recipes"].axes[0]
    assert get_texts_by_position(axes) == {(1.58, 0): "100%"}
    assert axes.get_xticklabels()[2].get_text() == "onion"
    assert len(axes.artists) == 6


def test_curves_keep_the_last_iteration_and_skip_what_was_not_logged():
    rows = [{"num_env_steps_sampled_lifetime": 10 * i, "self_play_return": i} for i in range(1, 1002)]
    (axes,) = figures.learning_curves(rows).axes
    (line,) = axes.lines
    assert line.get_xydata()[[0, -1]].tolist() == [[10, 1], [10010, 1001]]


def test_a_recording_is_one_seeded_episode_subsampled_to_its_frames():
    population = make_random_population(make_env_source("pmr-circle"))
    recording = episode_recorder.record_episode(population, [0, 1], seed=3, max_frames=13)
    assert (recording.episode.steps, recording.episode.ended, recording.stride, len(recording.frames)) == (
        50,
        True,
        4,
        14,
    )
    start = episode_recorder.record_episode(population, [0, 1], seed=3, max_steps=4)
    assert not start.episode.ended
    np.testing.assert_array_equal(start.frames[::4], recording.frames[:2])
    assert Image.open(BytesIO(recording.encode_gif())).n_frames == 14


def test_occupancy_is_where_each_seat_stands():
    # In cramped_room seat 0 starts at (1, 2) and steps north, and seat 1 stays at (3, 1). A cell is 4 x + y.
    population = make_fixed_population("overcooked-ai", [(0, 4), (4, 4)], horizon=5)
    assert np.argwhere(grid_plots.measure_occupancy(population) == 1).tolist() == [
        [0, 0, 5],
        [0, 1, 13],
        [1, 0, 6],
        [1, 1, 13],
    ]
    axes = figures.game_figures(population, None)["occupancy"].axes[0]
    assert get_texts_by_position(axes)[2, 0] == "P"


def test_routes_share_their_start_and_follow_the_actions():
    population = make_fixed_population("foraging", [0, 1], horizon=4)
    (waiting, food, collected), (northward, other_food, _) = (
        grid_plots.collect_route(population, member) for member in range(2)
    )
    assert (waiting == northward[0]).all()
    assert (food == other_food).all()
    assert collected == []
    assert (northward[-1, :, 0] == northward[0, :, 0]).all()
    assert northward[-1, :, 1].sum() < northward[0, :, 1].sum()
    assert list(figures.game_figures(population, None)) == ["routes"]


def test_rounding_error_is_formatted_as_zero():
    assert [format_tick(-3.2e-16), format_tick(-3.2e-16, 12), format_tick(-0.0123)] == [
        "0.00",
        "0.0",
        "−0.012",
    ]


def test_shortened_labels_show_where_names_differ():
    names = [f"deliver the soup through the {side} corridor of the kitchen" for side in ("north", "south")]
    assert shorten_labels([*names, "short"]) == [
        "deliver t…h the north corri…",
        "deliver t…h the south corri…",
        "short",
    ]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(strategies.lists(strategies.text("ab", max_size=14), max_size=8), strategies.integers(9, 28))
def test_different_names_get_different_labels(suffixes, max_length):
    labels = shorten_labels(["x" * 20 + suffix for suffix in suffixes], max_length)
    assert len(set(labels)) == len(set(suffixes))
    assert all(len(label) <= max_length for label in labels)


def plot_recipes(member_count):
    recipes = ["onion", "tomato+carrot", "tomato+lettuce"]
    outcomes = [{recipes[member % 3]: 0.95, "carrot": 0.05} for member in range(member_count)]
    return figures.game_figures(make_fixed_population("overcooked", [0]), outcomes)["recipes"]


LONG_NAMES = [
    f"env_config.layout=a_very_long_name_of_a_layout_{index}, lambda_xp=0.25" for index in range(12)
]
FIGURE_FACTORIES = {
    "cross-play-8": lambda: figures.cross_play_heatmap(np.eye(8) * 20 - 9),
    "cross-play-24": lambda: figures.cross_play_heatmap(np.eye(24)),
    "cross-play-200": lambda: figures.cross_play_heatmap(np.eye(200)),
    "recipes-32": lambda: plot_recipes(32),
    "long-outcomes": lambda: figures.outcome_shares([{name: 1.0} for name in LONG_NAMES[:6]]),
    "many-outcomes": lambda: figures.outcome_shares([{name: 1.0} for name in LONG_NAMES * 2]),
    "ranking": lambda: figures.plot_settings_ranking([(name, [1, 2]) for name in LONG_NAMES], "score"),
    "sweep": lambda: figures.plot_settings_heatmap(
        {"Score": (np.eye(4) * 100, np.ones((4, 4)))}, ("lambda_mi", list("0123")), ("layout", LONG_NAMES[:4])
    ),
}


@pytest.mark.parametrize("name", FIGURE_FACTORIES)
def test_text_is_legible_at_column_width(name):
    figure = FIGURE_FACTORIES[name]()
    canvas = FigureCanvasAgg(figure)
    drawn_texts = {}
    draw_text = Text.draw

    def record_text(text, renderer):
        if text.get_visible() and text.get_text():
            # A line's box includes space above and below its glyphs.
            drawn_texts[text] = text.get_window_extent(renderer).padded(-1)
        draw_text(text, renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record_text)
        canvas.draw()
    assert figure.get_figwidth() == COLUMN_WIDTH
    assert min(text.get_fontsize() for text in drawn_texts) >= MIN_FONT_SIZE
    for text, box in drawn_texts.items():
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), text
    assert [
        pair for pair in combinations(drawn_texts, 2) if drawn_texts[pair[0]].overlaps(drawn_texts[pair[1]])
    ] == []
