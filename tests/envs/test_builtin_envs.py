"""Properties of every built-in environment, and of the PettingZoo adapter."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from env_traces import step_seats
from gymnasium import spaces
from numpy.testing import assert_array_equal
from pettingzoo.test import parallel_api_test, parallel_seed_test

from lipo_envs import NAMES, BatchedEnv, InputError, ParallelGame, make, make_batched

parametrize_env_names = pytest.mark.parametrize("name", NAMES)
ZERO_ACTIONS = {"player_0": 0, "player_1": 0}


def sample_actions(batch, step_count, seed=0):
    action_count = batch.layout.action_spaces[0].n
    return np.random.default_rng(seed).integers(action_count, size=(step_count, batch.num_games, 2, 1))


def make_reset_batch(name, seeds):
    batch = make_batched(name, len(seeds))
    batch.reset(np.arange(len(seeds)), np.array(seeds))
    return batch


def record_rollout(batch, actions):
    """Return all of the batch's outputs, as `[time, env, value]`. Finished episodes are reset."""
    record = []
    for time, joint_action in enumerate(actions):
        batch.step(joint_action)
        outputs = (batch.observations, batch.rewards, batch.terminated, batch.truncated, batch.outcomes)
        record.append(np.hstack([array.reshape(batch.num_games, -1) for array in outputs]))
        done_indices = np.flatnonzero(batch.terminated | batch.truncated)
        batch.reset(done_indices, np.full(len(done_indices), time))
    return np.array(record)


@parametrize_env_names
@pytest.mark.filterwarnings("error::UserWarning")
def test_passes_pettingzoo_api_and_seed_tests(name):
    parallel_api_test(make(name), num_cycles=250)
    parallel_seed_test(lambda: make(name), num_cycles=250)


@parametrize_env_names
def test_episode_conforms_to_spaces_and_reports_outcome_at_the_end(name):
    env = make(name)
    assert env.metadata["name"] == f"{name}-v0"
    observations, infos = env.reset(seed=0)
    assert env.agents == ["player_0", "player_1"]
    for joint_action in sample_actions(env.batch, 400)[:, 0, :, 0]:
        assert infos == {"player_0": {}, "player_1": {}}
        observations, rewards, terminated, truncated, infos = step_seats(env, joint_action)
        for agent, observation in observations.items():
            assert env.observation_space(agent).contains(observation)
            assert np.isfinite(observation).all() and np.isfinite(rewards[agent])
        assert rewards["player_0"] == rewards["player_1"]
        if not env.agents:
            break
    assert not env.agents
    assert terminated["player_0"] is not truncated["player_0"]
    assert infos["player_0"] == infos["player_1"]
    if env.possible_outcomes is None:
        assert infos["player_0"] == {}
    else:
        assert infos["player_0"]["outcome"] in [None, *env.possible_outcomes]


@parametrize_env_names
def test_envs_in_a_batch_are_independent(name):
    seeds = [0, 7, 2**31 - 1]
    batch = make_reset_batch(name, seeds)
    actions = sample_actions(batch, 220)
    batch_outputs = record_rollout(batch, actions)
    for env_index, seed in enumerate(seeds):
        assert_array_equal(
            record_rollout(make_reset_batch(name, [seed]), actions[:, [env_index]]),
            batch_outputs[:, [env_index]],
        )


@parametrize_env_names
def test_state_arrays_hold_the_whole_state(name):
    original, restored = make_reset_batch(name, range(16)), make_reset_batch(name, range(16, 32))
    record_rollout(original, sample_actions(original, 37, seed=1))
    for attribute in original.state_arrays:
        getattr(restored, attribute)[:] = getattr(original, attribute)
    actions = sample_actions(original, 220)
    assert_array_equal(record_rollout(restored, actions), record_rollout(original, actions))


@parametrize_env_names
def test_reset_clears_only_the_given_envs(name):
    batch, untouched, fresh = (
        make_reset_batch(name, [1, 2]),
        make_reset_batch(name, [1, 2]),
        make_reset_batch(name, [1, 5]),
    )
    for stepped_batch in (batch, untouched):
        record_rollout(stepped_batch, sample_actions(batch, 37))
    batch.reset(np.array([1]), np.array([5]))
    for attribute in ("observations", *batch.state_arrays):
        assert_array_equal(getattr(batch, attribute)[0], getattr(untouched, attribute)[0])
        assert_array_equal(getattr(batch, attribute)[1], getattr(fresh, attribute)[1])


@parametrize_env_names
def test_arrays_hold_the_attributes_themselves(name):
    batch = make_batched(name, 2)
    assert {"observations", "rewards", "terminated", "truncated", *batch.state_arrays} <= set(
        batch.arrays._fields
    )
    for field, array in batch.arrays._asdict().items():
        assert array is getattr(batch, field) and array.flags.c_contiguous


@parametrize_env_names
@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda batch: batch.step(np.array([[[0], [0]], [[0], [-1]]])), "values from -1 to 0"),
        (lambda batch: batch.step(np.full((2, 2, 1), batch.action_count)), "outside range"),
        (lambda batch: batch.step(np.zeros((3, 2, 1), int)), r"expected \(2, 2, 1\)"),
        (lambda batch: batch.reset(np.array([0, 2]), np.array([5, 5])), "outside 0 to 1"),
        (lambda batch: batch.reset(np.array([0, 1]), np.array([5])), "a seed for each of 2"),
    ],
)
def test_batch_rejects_invalid_arguments_without_changing_state(name, misuse, message):
    batch = make_reset_batch(name, [0, 1])
    expected = [array.copy() for array in batch.arrays]
    with pytest.raises(InputError, match=message):
        misuse(batch)
    for array, expected_array in zip(batch.arrays, expected, strict=True):
        assert_array_equal(array, expected_array)


def test_seed_determines_all_later_episodes():
    def sample_starts(seed):
        env = make("overcooked")
        return [tuple(env.reset(seed=reset_seed)[0]["player_0"]) for reset_seed in (seed, None, None)]

    assert sample_starts(0) == sample_starts(0) != sample_starts(1)
    assert len(set(sample_starts(0))) == 3


def test_step_does_not_mutate_an_earlier_observation():
    env = make("pmr-line")
    observations, _ = env.reset()
    env.step({"player_0": 1, "player_1": 1})
    assert observations["player_0"][:4].tolist() == [0, 0, 1, 0]


def test_unpickled_env_continues_the_episode():
    env = make("overcooked")
    env.reset(seed=0)
    unpickled = pickle.loads(pickle.dumps(env))
    assert_array_equal(unpickled.step(ZERO_ACTIONS)[0]["player_0"], env.step(ZERO_ACTIONS)[0]["player_0"])


@pytest.mark.parametrize("action", [-1, 5, 2**70, 1.5, "left", None, [1, 2], float("nan")])
def test_action_outside_the_space_is_rejected(action):
    env = make("pmr-line")
    env.reset()
    with pytest.raises(InputError, match=r"pmr-line.*seat 1's action .* is not in Discrete\(5\)"):
        env.step({"player_0": 0, "player_1": action})


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda env: env.step({"player_0": 0}), "no action was given for player_1"),
        (lambda env: env.step({**ZERO_ACTIONS, "player_2": 0}), "unknown agent 'player_2'"),
        (lambda env: env.step([0, 0]), "takes a dict"),
        (lambda env: [env.step(ZERO_ACTIONS), env.step(ZERO_ACTIONS)], r"Call reset\(\) first"),
        (lambda env: env.reset(seed=-1), "a seed is a whole number"),
        (lambda env: env.reset(options={"start": {}}), "start cannot be set"),
    ],
)
def test_invalid_call_is_rejected(misuse, message):
    env = make("cmg-toy")
    env.reset()
    with pytest.raises(InputError, match=message):
        misuse(env)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: make("overcoked"), "Did you mean 'overcooked'"),
        (lambda: make("cmg-s", payoff=[1]), "cmg-s.*Did you mean 'payoffs'"),
        (lambda: make_batched("pmr-line", 4, size=3), "pmr-line.*unknown option 'size'"),
        (lambda: make("cmg-s", render_mode="human"), "rgb_array"),
        (lambda: ParallelGame(make_batched("cmg-s", 2)), "a batch of one game"),
    ],
)
def test_invalid_name_or_option_is_rejected(build, message):
    with pytest.raises(InputError, match=message):
        build()


class TurnBasedEnv(BatchedEnv):
    """Three seats each pick a number from 1 to 3 in turn, and none may be picked twice."""

    def __init__(self):
        super().__init__(1, [spaces.Box(0, 1, (1,))] * 3, [spaces.Discrete(3, start=1)] * 3, masked=True)

    def reset(self, games, seeds):
        self.acting[0] = True, False, False
        self.action_masks[:] = True

    def step(self, actions):
        self.rewards[0] = number = actions[0, self.acting[0].argmax(), 0]
        self.action_masks[0, :, number - 1] = False
        self.terminated[0] = self.acting[0, -1]
        self.acting[0] = np.roll(self.acting[0], 1)


def test_adapter_supports_turns_and_action_masks():
    env = ParallelGame(TurnBasedEnv())
    env.reset()
    _, rewards, _, _, infos = env.step({"player_0": 2})
    assert rewards == {"player_0": 2, "player_1": 2, "player_2": 2}
    assert infos["player_1"]["action_mask"].tolist() == [1, 0, 1]
    with pytest.raises(InputError, match="ruled out by its action mask"):
        env.step({"player_1": 2})
    env.step({"player_0": 2, "player_1": 3})
    *_, infos = env.step({"player_2": 1})
    assert not env.agents and "outcome" not in infos["player_0"]


def test_large_dependencies_are_imported_lazily():
    script = """
import sys, lipo_envs
assert not {"numba", "pettingzoo", "PIL", "pydantic", "gymnasium"} & set(sys.modules)
for name in lipo_envs.NAMES:
    env = lipo_envs.make(name, render_mode="rgb_array")
    env.reset()
    env.render()
import lipo_envs.cook, lipo_envs.heuristics.cooks, lipo_envs.heuristics.foragers
assert not {"torch", "ray"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
