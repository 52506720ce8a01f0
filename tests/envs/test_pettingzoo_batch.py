"""PettingZoo environments, Parallel and AEC, as a BatchedEnv."""

from importlib import import_module

import games
import numpy as np
import pytest
import supersuit
from env_apis import AlternatingEnv, ScriptedEnv, get_status, run_episode, start_batch, step_batch
from gymnasium.spaces import Dict, Discrete, MultiBinary, Tuple
from pettingzoo.utils import BaseParallelWrapper, parallel_to_aec

from lipo_envs import NO_OUTCOME, EnvError


def make_outcome_env(*outcomes):
    infos = {agent: {"outcome": name} for agent, name in zip("ab", outcomes, strict=True)}
    return ScriptedEnv({"terminate": "ab", "infos": infos})


def test_each_copy_gets_its_own_actions_reward_and_outcome():
    batch = start_batch(*(games.matching(scale=10, offset=-1) for _ in range(3)))
    batch.step(np.array([[[2], [2]], [[0], [1]], [[0], [0]]]))
    assert batch.rewards.tolist() == [9, -1, 9]
    assert batch.outcomes.tolist() == [2, NO_OUTCOME, 0]
    assert batch.possible_outcomes == ["choice_0", "choice_1", "choice_2"]
    assert batch.terminated.all() and not batch.truncated.any()


def test_reset_depends_on_its_seed_and_changes_no_other_copy():
    batch = start_batch(*(games.memory() for _ in range(9)))
    cues = batch.observations[:8].copy()
    assert len(np.unique(cues, axis=0)) == 2
    step_batch(batch, 0, 0)
    batch.reset(np.arange(8), np.arange(8)[::-1])
    assert np.array_equal(batch.observations[:8], cues[::-1])
    assert not batch.observations[8].any()


def test_memory_env_shows_its_cue_once_and_rewards_the_last_step():
    batch = start_batch(games.memory())
    cue = batch.observations[0, 0].argmax()
    history = [(step_batch(batch, cue, cue), batch.observations[0, 0, :2].any()) for _ in range(3)]
    assert history == [(0, False), (0, False), (1, False)]


@pytest.mark.parametrize("action", games.ACTIONS)
@pytest.mark.parametrize("observation", games.OBSERVATIONS)
def test_every_space_type_passes_observations_and_actions(observation, action):
    envs = [games.spaces_game(observation, action) for _ in range(8)]
    batch, cues = start_batch(*envs), np.array([env.cue for env in envs])
    rows = batch.observations[:, 1]
    assert np.array_equal((rows[:, None] == rows).all(axis=2), cues[:, None] == cues)
    answers = {"discrete": [cues], "multi_discrete": [cues, cues % 2], "box": [(cues - 1) / 2]}[action]
    batch.step(np.stack([np.transpose(answers)] * 2, axis=1).astype(batch.layout.action_dtype))
    assert batch.rewards.tolist() == [1] * 8
    assert (batch.action_masks is None) == (action == "box")


def test_seats_with_different_spaces_use_their_own_columns():
    env = games.mixed_seats()
    batch = start_batch(env)
    assert env.cue == 1
    assert batch.observations[0].tolist() == [[0, 1, 0, 0, 0, 0], [0, 0, 0, 0, 1, 0]]
    batch.step(np.float32([[[1, 9], [9, 0.25]]]))
    assert batch.rewards[0] == (1 + 0.5) / 2


def test_all_three_agents_actions_reach_the_env():
    assert [step_batch(start_batch(games.three_players()), 1, 1, last) for last in (0, 1)] == [0, 1]


def test_departing_agent_counts_in_its_last_step_and_then_stops_acting():
    batch = start_batch(games.leaver())
    assert step_batch(batch, 2, 0) == 0  # the mean of -1 and 1
    assert (step_batch(batch, 0, 0), get_status(batch)) == (0, "running")
    assert batch.acting[0].tolist() == [False, True]
    assert batch.observations[0].argmax(axis=1).tolist() == [0, 2]
    assert (step_batch(batch, 0, 1), get_status(batch)) == (1, "terminated")  # the mean over one agent
    batch.reset(np.array([0]), np.array([0]))
    assert batch.acting.all()


def test_late_agent_has_zero_observation_and_counts_from_its_first_action():
    rewards = {"a": 2, "b": 4}
    batch = start_batch(
        ScriptedEnv(
            {"join": "b", "rewards": rewards}, {"rewards": rewards, "truncate": "ab"}, initial_agents="a"
        )
    )
    for _ in range(2):
        assert (batch.acting[0].tolist(), batch.observations[0].tolist()) == ([True, False], [[1], [0]])
        assert batch.observe(0, 1) == (None, {})
        assert step_batch(batch, 0, 0) == 2
        assert batch.acting.all()
        assert step_batch(batch, 0, 0) == 3
        batch.reset(np.array([0]), np.array([0]))


@pytest.mark.parametrize("convert", [lambda env: env, parallel_to_aec], ids=["parallel", "aec"])
@pytest.mark.parametrize(
    ("steps", "expected", "final"),
    [
        ([{"truncate": "ab"}], "truncated", [2, 2]),
        ([{"terminate": "ab", "truncate": "ab"}], "terminated", None),
        ([{"terminate": "a", "truncate": "b"}], "truncated", [1, 2]),
        ([{"terminate": "a"}, {"truncate": "b"}], "truncated", [1, 3]),
        ([{"truncate": "a"}, {"terminate": "b"}], "terminated", None),
    ],
)
def test_the_last_agents_decide_how_an_episode_ends(convert, steps, expected, final):
    env = ScriptedEnv(*steps)
    batch = start_batch(convert(env))
    run_episode(batch, 0, 0)
    assert (get_status(batch), len(env.received)) == (expected, len(steps))
    assert final is None or batch.observations[0, :, 0].tolist() == final


def test_turn_rewards_are_neither_lost_nor_repeated_by_dead_steps():
    first = {"rewards": {"a": 3, "b": 6, "c": 0}, "terminate": "b"}
    last = {"rewards": {"a": 1, "c": 9}, "terminate": "ac", "infos": {"c": {"outcome": 7}}}
    batch = start_batch(parallel_to_aec(ScriptedEnv(first, last, initial_agents="abc", agents="abc")))
    history = [(np.flatnonzero(batch.acting[0]).tolist(), step_batch(batch, 0, 0, 0)) for _ in range(5)]
    assert history == [([0], 0), ([1], 0), ([2], 3), ([0], 0), ([2], 5)]
    assert (get_status(batch), batch.possible_outcomes, batch.outcomes[0]) == ("terminated", [7], 0)


@pytest.mark.parametrize("mask_in", ["observation", "info"])
def test_only_the_selected_agent_acts_and_no_mask_row_is_empty(mask_in):
    env = games.turns(mask_in)
    batch = start_batch(env)
    assert not batch.observations[0, 1].any()
    for acting_seat in (0, 1, 0, 1):
        assert (get_status(batch), np.flatnonzero(batch.acting[0]).tolist()) == ("running", [acting_seat])
        observation, info = batch.observe(0, acting_seat)
        mask = (info if mask_in == "info" else observation)["action_mask"]
        assert batch.action_masks[0, acting_seat].tolist() == mask.tolist() and mask.sum() == 3
        assert batch.action_masks.any(axis=2).all()
        assert step_batch(batch, *np.where(batch.acting[0], env.cue, -1)) == 0.25
    assert get_status(batch) == "terminated"


def test_mask_lasts_one_step_and_is_not_read_at_the_end():
    empty_masks = {"a": {"action_mask": [0, 0]}}
    batch = start_batch(
        ScriptedEnv({"infos": {"a": {"action_mask": [0, 1]}}}, {}, {"truncate": "ab", "infos": empty_masks})
    )
    masks = [(step_batch(batch, 1, 1), batch.action_masks[0, 0].tolist())[1] for _ in range(3)]
    assert masks == [[False, True], [True, True], [True, True]]


def test_frame_stack_is_current_when_an_aec_env_truncates():
    batch = start_batch(supersuit.frame_stack_v1(parallel_to_aec(ScriptedEnv({"truncate": "ab"})), 2))
    step_batch(batch, 0, 0)
    step_batch(batch, 0, 0)
    assert batch.observations[0].tolist() == [[1, 2], [1, 2]]


def test_outcomes_are_collected_as_they_appear():
    without_outcomes, failed = (
        start_batch(ScriptedEnv({"terminate": "ab"})),
        start_batch(make_outcome_env(None, None)),
    )
    batch = start_batch(
        make_outcome_env("x", "x"), make_outcome_env(np.int8(4), 4), make_outcome_env(None, np.str_("x"))
    )
    assert batch.possible_outcomes is None
    for current_batch in (without_outcomes, failed, batch):
        step_batch(current_batch, 0, 0)
    assert (without_outcomes.possible_outcomes, failed.possible_outcomes) == (None, [])
    assert (batch.possible_outcomes, batch.outcomes.tolist()) == (["x", 4], [0, 1, 0])
    assert [type(name) for name in batch.possible_outcomes] == [str, int]


def test_declared_outcomes_are_found_in_a_middle_wrapper():
    inner = BaseParallelWrapper(ScriptedEnv())
    inner.possible_outcomes = np.arange(2)
    assert start_batch(supersuit.flatten_v0(inner)).possible_outcomes == [0, 1]


class GymResetEnv(ScriptedEnv):
    def reset(self, seed=None, options=None):
        return super().reset()[0]


class GymStepEnv(ScriptedEnv):
    def step(self, actions):
        return super().step(actions)[:4]


class DeadAgentStaysEnv(AlternatingEnv):
    def _was_dead_step(self, action):
        pass


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (games.broken("wrong_shape", step=1), r"seat 0's observation .* shape \(2,\), not \(1,\)"),
        (ScriptedEnv({"terminate": "ab"}, reset_event={"observations": {}}), "no agent acted"),
        (ScriptedEnv({"rewards": {"a": 1}}), "agent 'b' is present, but got no reward"),
        (ScriptedEnv({"rewards": {"a": 1, "b": "2"}}), "rewards must be a finite number"),
        (ScriptedEnv({"rewards": {"a": 1, "b": None}}), "rewards must be a finite number"),
        (ScriptedEnv({"rewards": 1.0}), "rewards must be a finite number"),
        (ScriptedEnv({"infos": {"b": {"action_mask": [1]}}}), "seat 1's action mask has 1 entries"),
        (ScriptedEnv(initial_agents=""), "no agents after reset"),
        (ScriptedEnv(initial_agents="az"), "'z' is not among its possible_agents"),
        (GymResetEnv(), r"reset must return \(observations, infos\)"),
        (GymStepEnv({}), "step must return five dicts"),
        (DeadAgentStaysEnv(), r"step\(None\) does not remove it"),
        (make_outcome_env(0.5, 0.5), "a string, an integer or None, not 0.5"),
        (make_outcome_env(False, False), "a string, an integer or None, not False"),
        (make_outcome_env("x", "y"), "an episode has one outcome"),
    ],
)
def test_contract_violation_raises_an_error_with_its_cause(env, cause):
    with pytest.raises(EnvError, match=cause):
        run_episode(start_batch(env), 0, 0)


def test_non_finite_values_are_written_for_the_caller_to_check():
    batch = start_batch(games.broken("nan_reward", step=1), games.broken("nan_observation", step=1))
    step_batch(batch, 0, 0)
    assert np.isnan(batch.rewards).tolist() == [True, False]
    assert np.isnan(batch.observations).any(axis=(1, 2)).tolist() == [False, True]


@pytest.mark.parametrize("continuous", [False, True], ids=["discrete", "continuous"])
@pytest.mark.parametrize("constructor", ["parallel_env", "env"])
@pytest.mark.parametrize("name", ["simple_spread_v4", "simple_reference_v3", "simple_speaker_listener_v4"])
def test_mpe_matches_the_unadapted_env(name, constructor, continuous):
    module, options = import_module(f"mpe2.{name}"), {"max_cycles": 4, "continuous_actions": continuous}
    reference, batch = module.parallel_env(**options), start_batch(getattr(module, constructor)(**options))
    layout, agents = batch.layout, reference.possible_agents
    observations, _ = reference.reset(seed=0)
    for seat, agent in enumerate(agents):
        reference.action_space(agent).seed(seat)

    def assert_observations_match(seats):
        for seat in seats:
            observation = layout.read_observation(seat, batch.observations[0, seat])
            assert np.array_equal(observation, observations[agents[seat]])

    while reference.agents:
        actions = {agent: reference.action_space(agent).sample() for agent in agents}
        rows = np.zeros((1, len(agents), layout.action_size), layout.action_dtype)
        for seat, agent in enumerate(agents):
            layout.write_action(seat, actions[agent], rows[0, seat])
        reward = 0
        for _ in range(len(agents) if constructor == "env" else 1):
            assert get_status(batch) == "running"
            assert_observations_match(np.flatnonzero(batch.acting[0]))
            batch.step(rows)
            reward += batch.rewards[0]
        observations, rewards, *_ = reference.step(actions)
        assert reward == pytest.approx(np.mean(list(rewards.values())))
    assert get_status(batch) == "truncated"
    assert_observations_match(range(len(agents)))


def test_env_is_rendered_only_in_rgb_array_mode():
    make = import_module("mpe2.simple_reference_v3").parallel_env
    assert start_batch(make()).render(0) is None
    assert start_batch(make(render_mode="rgb_array")).render(0).shape == (700, 700, 3)


@pytest.mark.parametrize(
    ("bookkeeping", "expected"),
    [
        ("standard", [0, 1, 0, 2, 0, 3]),
        ("never_accumulated", [0, 1, 0, 2, 0, 3]),
        ("sum_never_reset", [0, 1, 0, 2, 0, 3]),
        # Each agent's half of the team reward arrives when last() reports it.
        ("cleared_early", [0, 0.5, 0.5, 1, 1, 3]),
        # The stale reward of turns 3 and 5 is withdrawn at each agent's next turn.
        ("stale", [0, 1, 0.5, 1.5, 1, 2]),
    ],
)
def test_aec_return_is_right_however_rewards_are_recorded(bookkeeping, expected):
    batch = start_batch(AlternatingEnv(bookkeeping))
    for _ in range(2):
        assert run_episode(batch, 0, 0) == expected
        batch.reset(np.array([0]), np.array([0]))


@pytest.mark.parametrize(
    ("event", "expected_actions"),
    [
        ({"observations": {"b": [1]}}, {"b": 1}),
        ({"observations": {"a": None, "b": [1]}}, {"a": 0, "b": 1}),
        ({"infos": {"a": {"action_mask": [0, 0]}}}, {"a": 0, "b": 1}),
    ],
    ids=["no_observation", "none_observation", "empty_mask"],
)
def test_parallel_env_can_make_an_agent_wait(event, expected_actions):
    env = ScriptedEnv({**event, "rewards": {"b": 4}}, {"rewards": {"b": 2}}, {"terminate": "ab"})
    batch = start_batch(env)
    assert step_batch(batch, 1, 1) == 2  # the mean of 0 and 4
    assert batch.acting[0].tolist() == [False, True]
    assert batch.action_masks.all()
    assert step_batch(batch, 1, 1) == 1
    assert env.received[1] == expected_actions
    assert batch.acting.all()


def test_waiting_seat_keeps_nothing_from_the_previous_episode():
    batch = start_batch(ScriptedEnv({}, {"terminate": "ab"}, reset_event={"observations": {"a": [1]}}))
    run_episode(batch, 0, 0)
    batch.reset(np.array([0]), np.array([0]))
    assert batch.observations[0].tolist() == [[1], [0]]
    assert batch.acting[0].tolist() == [True, False]


def test_nested_actions_and_masks_pass_through_the_batch():
    space = Dict(move=Tuple([Discrete(2, start=5), Discrete(3)]), switches=MultiBinary(2))
    mask = {"move": (None, np.int8([0, 1, 1])), "switches": np.int8([2, 1])}
    env = ScriptedEnv({}, reset_event={"infos": {"a": {"action_mask": mask}}}, action_space=space)
    batch = start_batch(env)
    assert batch.action_masks[0, 0].tolist() == [1, 1, 0, 1, 1, 1, 1, 0, 1]
    step_batch(batch, [6, 2, 0, 1], [5, 0, 0, 0])
    action = env.received[0]["a"]
    assert space.contains(action)
    assert (action["move"], action["switches"].tolist()) == ((6, 2), [0, 1])


def test_reward_may_be_an_array_of_one_number():
    rewards = {"a": np.float32([1]), "b": np.array([[2]])}
    assert step_batch(start_batch(ScriptedEnv({"rewards": rewards})), 0, 0) == 1.5
