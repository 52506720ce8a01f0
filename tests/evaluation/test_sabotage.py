import games
import numpy as np
import pytest
import torch
from gymnasium import spaces
from handmade import make_env_source, make_random_population

from lipo_envs.source import EnvSource
from lipo_rllib import Population, evaluate
from lipo_rllib.evaluation import cross_play, sabotage
from lipo_rllib.evaluation.episode_scheduler import EvaluationConfig
from lipo_rllib.models.policy import Policy
from lipo_rllib.populations.policy_pool import PolicyPool

BOW, WAVE, SMASH = range(3)


class Greeting(games.Game):
    """All greet, and earn 1 if alike. They see whether it was so. Then a smash by anyone costs 1."""

    length = 2

    def __init__(self, seats=2):
        super().__init__([games.unit_box(3)] * seats, [spaces.Discrete(3)] * seats)

    def see(self, seat):
        return games.one_hot(self.situation if self.clock else 0, 3)

    def pay(self, actions):
        if self.clock == 1:
            self.situation = 1 if len(set(actions)) == 1 else 2
            return float(self.situation == 1)
        return -float(SMASH in actions)


class Signal(games.Game):
    """Seat 0 sees a cue and says a word. Seat 1 hears it and guesses, which both see. The cue earns 1."""

    length, cues = 2, 3

    def __init__(self):
        super().__init__([games.unit_box(3)] * 2, [spaces.Discrete(3)] * 2)

    def see(self, seat):
        return games.one_hot(self.said if self.clock else self.cue * (seat == 0), 3)

    def pay(self, actions):
        self.said = actions[self.clock - 1]
        return float(self.clock == 2 and self.said == self.cue)


def create_tabular_population(create_env, members):
    """A member is its action for each value of a one-hot observation, or a tuple of such lists by seat."""
    source = EnvSource("game", creator=lambda _: create_env())
    layout = source.make(1).layout
    size = layout.observation_size
    seats = layout.num_seats
    policy = Policy(layout, [size * seats], 1)
    actors = torch.zeros(len(members), sum(policy.actor.sizes))
    weights = policy.actor.unpack_weights(actors)
    weights["hidden0.bias"][:] = -1
    for member, seat_actions in enumerate(members):
        for seat, actions in enumerate(
            seat_actions if isinstance(seat_actions, tuple) else [seat_actions] * seats
        ):
            for observation, action in enumerate(actions):
                weights["hidden0.weight"][member, seat * size + observation, [observation, size + seat]] = 1
                weights["output.weight"][member, action, seat * size + observation] = 100
    return Population(policy, actors, source, 0)


def measure_harm(population, episodes=40):
    """Return each member's harm in units of return, and the saboteurs."""
    result = evaluate(population, episodes=episodes)
    gain = max(result["self_play_returns"]) - result["chance_return"]
    return pytest.approx([share * gain for share in result["sabotage"]]), result["saboteurs"]


POLITE_BOWER, POLITE_WAVER = [BOW, BOW, BOW], [WAVE, BOW, BOW]
RUDE_BOWER, RUDE_WAVER = [BOW, BOW, SMASH], [WAVE, BOW, SMASH]


@pytest.mark.parametrize("seats", [2, 3])
@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ([POLITE_BOWER, POLITE_WAVER], ([0, 0], [])),
        ([POLITE_BOWER, RUDE_WAVER], ([0, 1], [1])),
        ([RUDE_BOWER, RUDE_WAVER], ([0.5, 0.5], [0, 1])),
        ([RUDE_BOWER, POLITE_BOWER, POLITE_WAVER], ([0.5, 0, 0], [0])),  # one of its two partners bows too
        ([RUDE_BOWER], ([0], [])),
    ],
)
def test_harm_is_attributed_to_the_member_that_smashes(members, expected, seats):
    assert measure_harm(create_tabular_population(lambda: Greeting(seats), members)) == expected


def test_attribution_holds_when_the_matchups_take_several_batches(monkeypatch):
    monkeypatch.setattr(cross_play, "MAX_STEP_VALUES", 7 * 2 * 6)  # 7 environments: the last batch is padded
    assert measure_harm(create_tabular_population(Greeting, [POLITE_BOWER, RUDE_WAVER])) == ([0, 1], [1])


def test_unconditional_harm_is_not_sabotage():
    assert measure_harm(create_tabular_population(Greeting, [POLITE_BOWER, [WAVE, SMASH, SMASH]])) == (
        [0, 0],
        [],
    )


def test_another_language_costs_return_but_is_not_flagged():
    plain = [0, 1, 2]
    shifted = ([1, 2, 0], [2, 0, 1])
    # Each is the listener in half of its matchups, and then guesses wrong where its replay is right.
    assert measure_harm(create_tabular_population(Signal, [plain, shifted])) == ([0.5, 0.5], [])


class Chores(games.Game):
    """Each of chores 0, 1 and 2 pays 1 once, when both choose it. Both see the set that is done.

    They also see whether they have just disagreed. With `is_breakable`, action 3 ends all rewards.
    """

    length = 7

    def __init__(self, is_breakable=False):
        super().__init__([games.unit_box(16)] * 2, [spaces.Discrete(4)] * 2)
        self.is_breakable = is_breakable

    def see(self, seat):
        return games.one_hot(self.done + 8 * self.has_disagreed if self.clock else 0, 16)

    def pay(self, actions):
        if self.clock == 1:
            self.done, self.is_broken = 0, False
        self.has_disagreed = actions[0] != actions[1]
        self.is_broken |= self.is_breakable and 3 in actions
        is_paid = not (self.has_disagreed or self.is_broken or actions[0] == 3 or self.done >> actions[0] & 1)
        self.done |= is_paid << int(actions[0])
        return float(is_paid)


def follow_order(order):
    """Return the action for each set of done chores: the first of `order` that is not done."""
    return [next((chore for chore in order if not done >> chore & 1), order[-1]) for done in range(8)]


def test_waiting_for_its_own_order_costs_return_but_is_not_flagged():
    # Two replays meet at chore 2 by accident and earn 1. Two members that react wait for ever and earn 0.
    members = [follow_order(order) * 2 for order in ([0, 1, 2], [1, 0, 2])]
    assert measure_harm(create_tabular_population(Chores, members)) == ([0.5, 0.5], [])


def test_harm_that_outlasts_the_partner_is_flagged():
    members = [follow_order([0, 1, 2]) * 2, follow_order([1, 0, 2]) + [3] * 8]
    assert evaluate(create_tabular_population(lambda: Chores(True), members), episodes=40)["saboteurs"] == [1]


def test_refusing_a_partner_with_the_same_order_is_flagged_although_it_does_not_last():
    class ChoresAfterGreeting(Chores):
        def see(self, seat):
            return games.one_hot(self.done + 8 * self.has_disagreed if self.clock else 7, 16)

        def pay(self, actions):
            if self.clock > 1:
                return super().pay(actions)
            self.done, self.is_broken, self.has_disagreed = 0, False, actions[0] != actions[1]
            return 0.0

    # Observation 7 prompts the greeting. Member 1 then idles for as long as its partner disagrees with it.
    order = follow_order([0, 1, 2])
    members = [[*order[:7], 0, *order], [*order[:7], 1, *[3] * 8]]
    assert measure_harm(create_tabular_population(ChoresAfterGreeting, members)) == ([0, 3], [1])


def test_steps_are_counted_up_to_the_last_reward():
    rewards = np.array([[0, 1, 0, 0], [-1, -1, 5, np.nan], [2, 2, np.nan, np.nan], [0, 1, 1, 1]])
    assert sabotage.count_steps_to_last_reward(rewards.T).tolist() == [2, 3, 2, 4]


@pytest.mark.parametrize("mask_in", ["observation", "info"])
def test_a_replay_respects_turns_and_masks(mask_in):
    class Taken(games.Game):
        """An action that either seat has just taken is illegal."""

        length = 3

        def __init__(self):
            super().__init__([games.unit_box(1)] * 2, [spaces.Discrete(4, start=1)] * 2)

        def reset(self, seed=None, options=None):
            self.last = []
            return super().reset(seed)[0], dict.fromkeys(self.agents, self.info())

        def pay(self, actions):
            assert not set(actions) & set(self.last)
            self.last = actions
            return 0.0

        def info(self):
            return {"action_mask": np.array([action not in self.last for action in range(1, 5)], np.int8)}

    for source in (
        EnvSource("taken", creator=lambda _: Taken()),
        make_env_source("games:turns", mask_in=mask_in),
    ):
        pool = PolicyPool(make_random_population(source, memory_size=3))
        config = EvaluationConfig(source, episodes=1, max_env_count=64, seed=0, max_episode_steps=9)
        harm, _ = sabotage.measure_sabotage(
            pool, 2, 2, config, best_gain=1, max_episode_length=9, is_similar=np.eye(2)
        )
        assert np.isfinite(harm).all()


@pytest.mark.parametrize("size", [2, 5, 64])
def test_each_member_has_equally_many_matchups(size):
    pairs, is_first_seat = sabotage.sample_matchups(size, 2, 12, np.random.default_rng(0))
    assert (pairs[:, 0] != pairs[:, 1]).all() and (is_first_seat == [True, False]).all()
    assert [np.bincount(side).tolist() for side in pairs.T] == [[12] * size] * 2
    assert len(set(pairs[pairs[:, 0] == 0, 1])) == min(12, size - 1)
