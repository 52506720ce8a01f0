from collections import Counter
from functools import partial

import numpy as np
import pytest

from lipo_envs import InputError, make_batched
from lipo_envs.cook import KitchenState, ObligingCook, Subtask
from lipo_envs.games import overcooked

parametrize_seats = pytest.mark.parametrize("seat", [0, 1])


def count_outcomes(partner, seat, episode_count, cook=ObligingCook, modify_start=None):
    """Count the outcomes of `episode_count` seeded episodes, with `cook` in `seat`."""
    batch = make_batched("overcooked", 1)
    outcome_counts = Counter()
    pair = [(cook if index == seat else partner)(seat=index, seed=index) for index in (0, 1)]
    for seed in range(episode_count):
        batch.reset(np.array([0]), np.array([seed]))
        if modify_start:
            modify_start(batch.state[0])
        batch.step(np.zeros((1, 2, 1), np.int64))
        for agent in pair:
            agent.reset()
        while not (batch.terminated[0] or batch.truncated[0]):
            batch.step(np.array([[[agent.act(batch.observations[0, agent.seat])] for agent in pair]]))
        outcome_counts[batch.possible_outcomes[batch.outcomes[0]] if batch.terminated[0] else None] += 1
    return outcome_counts


def make_fixed_dish_cook(dish, cook_class=ObligingCook):
    return partial(cook_class, dish=dish)


@parametrize_seats
@pytest.mark.parametrize("dish", overcooked.RECIPES)
def test_makes_the_dish_of_a_fixed_dish_partner(dish, seat):
    assert count_outcomes(make_fixed_dish_cook(dish), seat, 100) == {dish: 100}


@parametrize_seats
def test_cooks_with_different_fixed_dishes_deliver_nothing(seat):
    assert count_outcomes(make_fixed_dish_cook("onion"), seat, 5, cook=make_fixed_dish_cook("carrot")) == {
        None: 5
    }


def test_always_delivers_in_self_play():
    assert None not in count_outcomes(ObligingCook, 0, 100)


class PassOnlyCook(ObligingCook):
    """In seat 1, takes only the finished plate."""

    def _choose_serving_task(self, kitchen, needed_foods):
        return super()._choose_serving_task(kitchen, needed_foods & ~kitchen.chopped_foods)

    def _resolve_deadlock(self, kitchen):
        return None


def test_fills_the_plate_for_a_partner_that_only_passes_food():
    def put_carrot_on_the_right(state):
        state[overcooked.ITEM_CELLS + overcooked.ITEMS.index("carrot")] = 5

    partner = make_fixed_dish_cook("carrot", PassOnlyCook)
    assert count_outcomes(partner, 0, 20, modify_start=put_carrot_on_the_right) == {"carrot": 20}


class SwitchingCook(ObligingCook):
    """Starts on carrot, and switches to onion once it has held the carrot."""

    def reset(self):
        super().reset()
        self._fixed_recipe = overcooked.CARROT

    def act(self, observation):
        if KitchenState(observation).held_items == overcooked.CARROT:
            self._fixed_recipe = overcooked.ONION
        return super().act(observation)


@parametrize_seats
def test_follows_a_partner_that_switches_dish(seat):
    def put_carrot_on_partner_side(state):
        state[overcooked.ITEM_CELLS + overcooked.ITEMS.index("carrot")] = 1 if seat else 5

    assert count_outcomes(SwitchingCook, seat, 20, modify_start=put_carrot_on_partner_side) == {"onion": 20}


@pytest.mark.parametrize(("seat", "cell"), [(0, overcooked.BOARD_CELL), (1, overcooked.DELIVERY_CELL)])
def test_clears_a_blocked_board_or_delivery_cell(seat, cell):
    def put_onion_on_cell(state):
        state[overcooked.ITEM_CELLS + overcooked.ITEMS.index("onion")] = cell

    assert count_outcomes(
        make_fixed_dish_cook("tomato+lettuce"), seat, 20, modify_start=put_onion_on_cell
    ) == {"tomato+lettuce": 20}


class PlateTogglingCook(ObligingCook):
    """As trained members do, picks the plate up and puts it back until there is food on it."""

    def act(self, observation):
        kitchen = KitchenState(observation)
        if kitchen.plated_foods:
            self._subtask = Subtask.DELIVER
            return super().act(observation)
        return (
            overcooked.INTERACT
            if kitchen.held_items
            else kitchen.routes.get(kitchen.item_cells[overcooked.PLATE], (0, 0))[1]
        )


def test_delivers_with_a_partner_that_toggles_the_plate():
    assert None not in count_outcomes(PlateTogglingCook, 0, 20)


class WithholdingCook(ObligingCook):
    """Withholds its chopped food until it has seen the plate in its partner's hand."""

    def reset(self):
        super().reset()
        self.has_seen_plate = False

    def act(self, observation):
        kitchen = KitchenState(observation)
        self.has_seen_plate |= kitchen.partner_items == overcooked.PLATE
        return (
            super().act(observation) if self.has_seen_plate or not kitchen.chopped_foods else overcooked.WAIT
        )


def test_shows_the_plate_to_a_withholding_partner():
    assert count_outcomes(make_fixed_dish_cook("onion", WithholdingCook), 1, 20) == {"onion": 20}


@parametrize_seats
def test_has_an_action_in_every_state_that_a_random_partner_reaches(seat):
    class RandomCook(ObligingCook):
        def act(self, observation):
            return self._rng.choice([1, 2, 3, 4, 5, 5, 5])

    assert count_outcomes(RandomCook, seat, 30).total() == 30


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: ObligingCook(2, 0), "seat must be 0 or 1"),
        (lambda: ObligingCook(0, 0, dish="tomatoe"), "Did you mean 'tomato'"),
        (lambda: ObligingCook(0, 0).act(np.zeros(14)), "only overcooked"),
    ],
)
def test_invalid_argument_is_rejected(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse()
