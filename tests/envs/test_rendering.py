import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL.ImageColor import getrgb

from lipo_envs import NAMES, InputError, make, make_batched
from lipo_envs.games import overcooked
from lipo_envs.games.rendering.canvas import SEAT_COLOURS


def find_pixels(colour, frame):
    """Return the rows and columns of the pixels that have `colour`."""
    return np.nonzero((frame == getrgb(colour)).all(axis=2))


def assert_pairwise_distinct(images):
    for index, image in enumerate(images):
        assert all((np.abs(image - other) > 30).sum() > 30 for other in images[:index])


@pytest.mark.parametrize("name", NAMES)
def test_frame_depends_on_the_state(name):
    env = make(name, render_mode="rgb_array")
    env.reset(seed=0)
    first = env.render()
    assert first.shape == (448, 448, 3) and first.dtype == np.uint8
    env.step({"player_0": 2, "player_1": 3})
    assert (env.render() != first).any()
    env.reset(seed=0)
    assert_array_equal(env.render(), first)


@pytest.mark.parametrize(
    "name", ["cmg-toy", "pmr-line", "overcooked", "balance-beam", "overcooked-ai", "foraging"]
)
def test_batch_renders_the_requested_env(name):
    batch, single_env = make_batched(name, 2), make_batched(name, 1)
    batch.reset(np.array([0, 1]), np.array([3, 4]))
    single_env.reset(np.array([0]), np.array([4]))
    actions = np.array([[[1], [1]], [[2], [3]]])
    batch.step(actions)
    single_env.step(actions[1:])
    assert_array_equal(batch.render(1), single_env.render(0))


def test_render_needs_a_mode_and_an_episode():
    assert make("cmg-toy").render() is None
    with pytest.raises(InputError, match="reset"):
        make("overcooked", render_mode="rgb_array").render()


@pytest.mark.parametrize("options", [{"num_blocks": 1}, {"num_blocks": 256}, {"payoffs": [-1e6, 0, 1e6]}])
def test_extreme_matrices_are_drawn(options):
    env = make("cmg-h", render_mode="rgb_array", **options)
    env.reset()
    env.step({"player_0": 0, "player_1": 0})
    assert env.render().shape == (448, 448, 3)


def test_distant_agents_stay_in_view():
    env = make("pmr-line", render_mode="rgb_array")
    env.reset()
    while env.agents:
        env.step({"player_0": 2, "player_1": 3})  # +x and -y
    frame = env.render()
    assert find_pixels(SEAT_COLOURS[0], frame)[1].max() > 400
    assert find_pixels(SEAT_COLOURS[1], frame)[0].max() > 380


def test_overlapping_agents_are_both_visible():
    batch = make_batched("pmr-circle", 1)
    batch.positions[:] = 0
    middle = batch.render(0)[200:248, 200:248]
    assert all(len(find_pixels(colour, middle)[0]) > 50 for colour in SEAT_COLOURS)


def test_overcooked_held_items_differ_in_greyscale():
    batch = make_batched("overcooked", 1)
    foods = [overcooked.LETTUCE, overcooked.TOMATO, overcooked.ONION, overcooked.CARROT]
    held_item_sets = [(0, 0), (overcooked.PLATE, 0)]
    held_item_sets += [(food, chopped) for food in foods for chopped in (0, food)]
    held_item_sets += [(overcooked.PLATE | recipe, recipe) for recipe in overcooked.RECIPES.values()]
    images = []
    for items, chopped in held_item_sets:
        batch.reset(np.array([0]), np.array([0]))
        state = batch.state[0]
        cell = state[overcooked.COOK_CELLS]
        state[overcooked.CHOPPED] = chopped
        state[[overcooked.ITEM_CELLS + item for item in range(5) if items >> item & 1]] = cell
        y, x = divmod(cell, 7)
        images.append(batch.render(0)[64 * y : 64 * y + 64, 64 * x : 64 * x + 64].mean(axis=2))
    assert_pairwise_distinct(images)


def test_overcooked_ai_items_and_pot_states_differ_in_greyscale():
    batch = make_batched("overcooked-ai", 1)
    cooks = [[1, 2, 0, None], [3, 2, 0, None]]

    def render_cell(x, item, *tick):
        batch.set_start(0, {"cooks": cooks, "items": [[x, 0, item, *tick]]})
        return batch.render(0)[72:162, 90 * x : 90 * x + 90].mean(axis=2)

    items = ("onion", "tomato", "dish", "soup:oo", "soup:ooo", "soup:oot")
    assert_pairwise_distinct([render_cell(0, item) for item in items])
    assert_pairwise_distinct([render_cell(2, "soup:ooo", tick) for tick in (-1, 1, 15, 20)])


def test_foraging_players_are_drawn_at_their_row_and_column():
    batch = make_batched("foraging", 1, grid_size=4)
    batch.set_start(0, {"players": [[0, 3, 1], [3, 0, 1]], "food": [[1, 1, 2]]})
    frame = batch.render(0)
    centres = [np.mean(find_pixels(colour, frame), axis=1) for colour in SEAT_COLOURS]
    # A cell is 101 pixels wide, and the grid's top left corner is at row 36 and column 22.
    assert np.floor((np.array(centres) - (36, 22)) / 101).tolist() == [[0, 3], [3, 0]]
