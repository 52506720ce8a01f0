"""The setting `wrappers`."""

import gc
import weakref

import numpy as np
import pytest
import supersuit
from env_apis import (
    AlternatingEnv,
    ScriptedEnv,
    TupleEnv,
    get_status,
    run_episode,
    start_batch,
    start_source,
    start_wrapped_batch,
    step_batch,
)
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from lipo_envs import InputError, ParallelGame, make
from lipo_envs.adapters.supersuit_wrappers import WRAPPERS, apply_wrappers, parse_wrappers
from lipo_envs.example import Doors
from lipo_envs.source import EnvSource


def test_wrappers_apply_in_order():
    wrappers = [{"frame_stack_v1": {"stack_size": 2}}, "agent_indicator_v0"]
    batch = start_source(EnvSource("games:endless", wrappers=wrappers))
    assert batch.observations[0].tolist() == [[0, 1, 1, 0], [0, 1, 0, 1]]


def test_dtypes_and_shapes_can_be_written_in_yaml():
    wrappers = [
        {"dtype_v0": {"dtype": "float32"}},
        {"normalize_obs_v0": None},
        {"reshape_v0": {"shape": [48, 16]}},
    ]
    batch = start_source(EnvSource("games:spaces_game", {"observation": "image"}, wrappers))
    assert batch.layout.observation_spaces[0] == Box(0, 1, (48, 16), np.float32)
    assert batch.observations[0, 0].sum() == 5 * 16 * 3


def test_frame_skip_needs_no_rng_in_the_env():
    batch = start_source(EnvSource("games:endless", wrappers=[{"frame_skip_v0": {"num_frames": 3}}]))
    step_batch(batch)
    assert batch.rewards.tolist() == [3, 3]


ARGUMENTS = {
    "default_action": 0,
    "delay": 1,
    "dtype": "float32",
    "env_max": 1,
    "env_min": -1,
    "linear_interp": False,
    "lower_bound": 0,
    "memory": 2,
    "mode": "R",
    "no_op_action": [0],
    "num_frames": [1, 2],
    "repeat_action_probability": 0.5,
    "scale": 2,
    "shape": [768],
    "stack_dim": -1,
    "stack_size": 2,
    "type_only": True,
    "upper_bound": 1,
    "x_size": 8,
    "y_size": 8,
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_every_listed_wrapper_runs_with_all_its_arguments(name):
    options = {"observation": "box" if name == "normalize_obs_v0" else "image", "action": "box"}
    wrapper = {name: {key: ARGUMENTS[key] for key in WRAPPERS[name]}}
    batch = start_source(EnvSource("games:spaces_game", options, [wrapper]))
    step_batch(batch)
    assert np.isfinite(batch.rewards).all()


STACK = {"frame_stack_v1": {"stack_size": 101}}


@pytest.mark.parametrize(
    ("wrappers", "cause"),
    [
        ("flatten_v0", "wrappers must be a list"),
        (["frame_stack_v0"], "Did you mean 'frame_stack_v"),
        (["concat_vec_envs_v1"], "unknown wrapper"),
        (["observation_lambda_v0"], "unknown wrapper"),
        (["__getattr__"], "unknown wrapper"),
        ([{"frame_stack_v1": 3}], "a name with keywords"),
        ([{"flatten_v0": {}, "black_death_v3": {}}], "a name with keywords"),
        ([{"frame_stack_v1": {"stack": 3}}], "unknown frame_stack_v1 argument 'stack'"),
        ([{"frame_stack_v1": {"stack_size": 10**9}}], "an integer from 1 to 256"),
        ([{"clip_reward_v0": {"lower_bound": print}}], "must be a number, a string or a list"),
        ([{"dtype_v0": {"dtype": "object"}}], "unknown dtype_v0 dtype 'object'"),
        (["resize_v1"], "wrapper resize_v1 raised TypeError.*'x_size'"),
        (["color_reduction_v0"], "wrapper color_reduction_v0 .*must be a 3d image"),
        ([{"scale_actions_v0": {"scale": 2}}], "needs a Box action space"),
        ([STACK] * 9, "wrapper frame_stack_v1: observations have 1,030,301 values"),
    ],
)
def test_invalid_wrapper_is_named(wrappers, cause):
    with pytest.raises(InputError, match=f"^environment 'games:matching': .*{cause}"):
        EnvSource("games:matching", wrappers=wrappers).make(1)


def make_replay_env(space, observations):
    """Return an environment that shows both agents `observations` in turn."""
    events = [{"observations": dict.fromkeys("ab", observation)} for observation in observations]
    return ScriptedEnv(*events[1:], reset_event=events[0], observation_space=space)


def record_observations(env, step_count):
    observations = [np.copy(env.reset(seed=0)[0]["b"])]
    for _ in range(step_count):
        observations.append(np.copy(env.step({"a": 0, "b": 0})[0]["b"]))
    return np.array(observations)


IMAGE = Box(0, 255, (6, 4, 3), np.uint8)
GRID = Box(-1, 3, (2, 3))


@pytest.mark.parametrize(
    ("name", "arguments", "space"),
    [
        ("agent_indicator_v0", {}, GRID),
        ("agent_indicator_v0", {}, Discrete(3)),
        ("color_reduction_v0", {}, IMAGE),
        ("delay_observations_v0", {"delay": 2}, GRID),
        ("dtype_v0", {"dtype": "float32"}, IMAGE),
        ("flatten_v0", {}, GRID),
        ("frame_stack_v1", {}, GRID),
        ("frame_stack_v1", {"stack_size": 2}, Discrete(3)),
        ("frame_stack_v1", {"stack_dim": 0}, IMAGE),
        ("frame_stack_v2", {"stack_size": 3}, IMAGE),
        ("frame_stack_v2", {"stack_size": 3}, Box(0, 1, (2,))),
        ("max_observation_v0", {"memory": 2}, GRID),
        ("normalize_obs_v0", {"env_min": -1}, GRID),
        ("pad_observations_v0", {}, GRID),
        ("reshape_v0", {"shape": (3, 2)}, GRID),
        ("resize_v1", {"x_size": 3, "y_size": 2}, IMAGE),
    ],
)
def test_observations_equal_supersuits(name, arguments, space):
    space.seed(0)
    frames = [space.sample() for _ in range(6)]
    env = apply_wrappers(make_replay_env(space, frames), [(name, arguments)])
    reference = getattr(supersuit, name)(make_replay_env(space, frames), **arguments)
    assert env.observation_space("b") == reference.observation_space("b")
    expected = record_observations(reference, 5)
    for _ in range(2):
        assert np.array_equal(record_observations(env, 5), expected)


@pytest.mark.parametrize(
    ("wrappers", "space", "frames", "expected"),
    [
        (
            [{"frame_stack_v1": {"stack_size": 2, "stack_dim": 0}}],
            Box(0, 9, (1, 1)),
            [[[1]], [[2]]],
            [[[[0]], [[1]]], [[[1]], [[2]]]],
        ),
        ([{"frame_stack_v1": {"stack_size": 2}}], Discrete(3, start=1), [3, 2], [2, 7]),
        (
            [{"frame_stack_v1": {"stack_size": 2}}, {"delay_observations_v0": {"delay": 1}}],
            Box(0, 9, (1,)),
            [[1], [2], [3]],
            [[0, 0], [0, 1], [1, 2]],
        ),
        (["normalize_obs_v0"], Box(np.float32([0, 5]), np.float32([4, 5])), [[1, 5]], [[0.25, 0]]),
        (["pad_observations_v0"], Discrete(3), [2, 1], [2, 1]),
    ],
)
def test_observations_are_right_where_supersuits_are_not(wrappers, space, frames, expected):
    env = apply_wrappers(make_replay_env(space, frames), parse_wrappers(wrappers))
    assert record_observations(env, len(frames) - 1).tolist() == expected


def test_delay_keeps_the_action_mask_current():
    space = Dict(observation=Box(0, 9, (1,)), action_mask=MultiBinary(2))
    frames = [{"observation": [7], "action_mask": [1, 0]}, {"observation": [8], "action_mask": [0, 1]}]
    batch = start_wrapped_batch(make_replay_env(space, frames), {"delay_observations_v0": {"delay": 1}})
    step_batch(batch, 0, 0)
    assert batch.observe(0, 0)[0]["observation"] == [7]
    assert batch.action_masks[0, 0].tolist() == [False, True]


def make_departure_env():
    """The shared reward is 1 at each of 3 steps, and agent a leaves after the first."""
    return ScriptedEnv(
        {"rewards": {"a": 1, "b": 1}, "terminate": "a"},
        {"rewards": {"b": 1}},
        {"rewards": {"b": 1}, "truncate": "b"},
    )


@pytest.mark.parametrize(
    "start",
    [
        lambda env: start_wrapped_batch(env, "black_death_v3"),
        lambda env: start_batch(supersuit.black_death_v3(env)),
        lambda env: start_batch(supersuit.flatten_v0(supersuit.black_death_v3(env))),
    ],
    ids=["setting", "users_own", "users_own_inner"],
)
def test_black_death_changes_neither_the_return_nor_the_end(start):
    batch = start(make_departure_env())
    assert run_episode(batch, 0, 0) == [1, 1, 1]
    assert get_status(batch) == "truncated"


def test_frame_skip_stops_when_an_agent_leaves():
    batch = start_wrapped_batch(make_departure_env(), {"frame_skip_v0": {"num_frames": 3}})
    assert run_episode(batch, 0, 0) == [1, 2]


@pytest.mark.parametrize(
    ("wrapper", "expected"),
    [
        ({"frame_skip_v0": {"num_frames": 4}}, [1, 1, 0, 0]),
        ({"sticky_actions_v0": {"repeat_action_probability": 0.999}}, [1, 1, 0, 0]),
    ],
)
def test_masked_action_is_not_repeated(wrapper, expected):
    env = ScriptedEnv({}, {"infos": {"a": {"action_mask": [1, 0]}}}, {}, {"terminate": "ab"})
    batch = start_wrapped_batch(env, wrapper)
    step_batch(batch, 1, 1)
    run_episode(batch, 0, 0)
    assert [actions["a"] for actions in env.received] == expected


def test_frame_skip_repeats_each_agents_own_turns():
    env = AlternatingEnv("cleared_early")
    batch = start_wrapped_batch(env, {"frame_skip_v0": {"num_frames": 2}})
    rewards = [step_batch(batch, 1, 0), step_batch(batch, 1, 0), *run_episode(batch, 0, 1)]
    assert env.received == [1, 0, 1, 0, 0, 1]
    assert (len(rewards), sum(rewards)) == (4, 6)


def test_random_frame_skip_depends_only_on_the_episode_seed():
    env = ScriptedEnv(*[{"rewards": {"a": 1, "b": 1}}] * 30, {"terminate": "ab"})
    batch = start_wrapped_batch(env, {"frame_skip_v0": {"num_frames": [1, 4]}})
    frame_counts = []
    for seed in (5, 6, 5):
        batch.reset(np.array([0]), np.array([seed]))
        frame_counts.append(run_episode(batch, 0, 0))
    assert frame_counts[0] == frame_counts[2] != frame_counts[1]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("sticky_actions_v0", {"repeat_action_probability": 0.5}), ("frame_skip_v0", {"num_frames": (1, 3)})],
)
def test_episode_recorded_with_supersuit_replays(name, arguments):
    inner = make("pmr-circle")
    inner.np_random = np.random.default_rng(0)
    final_observations = []
    for env in (getattr(supersuit, name)(inner, **arguments), apply_wrappers(inner, [(name, arguments)])):
        env.reset(seed=3, options={"frame_skip_seed": 0})
        for step in range(8):
            observations, *_ = env.step({"player_0": step % 5, "player_1": step % 3})
        final_observations.append(observations["player_0"].tolist())
    assert final_observations[0] == final_observations[1]


def test_clip_reward_clips_once_for_each_parallel_step():
    env = ScriptedEnv({"rewards": {"a": 5, "b": 0}})
    batch = start_wrapped_batch(env, {"clip_reward_v0": {"lower_bound": 1, "upper_bound": 2}})
    assert step_batch(batch, 0, 0) == 1.5


def test_scaled_actions_stay_in_the_inner_space():
    env = ScriptedEnv({}, action_space=Box(-1, 1, (1,)))
    step_batch(start_wrapped_batch(env, {"scale_actions_v0": {"scale": 2}}), 0.25, 2)
    assert env.received == [{"a": [0.5], "b": [1]}]
    with pytest.raises(InputError, match="every action would be clipped"):
        start_wrapped_batch(ScriptedEnv(action_space=Box(1, 2, (1,))), {"scale_actions_v0": {"scale": 3}})


@pytest.mark.parametrize(
    ("wrapper", "expected"), [("nan_zeros_v0", 0), ({"nan_noop_v0": {"no_op_action": [0.5]}}, 0.5)]
)
def test_nan_action_is_replaced(wrapper, expected):
    env = ScriptedEnv({}, action_space=Box(-1, 1, (1,)))
    step_batch(start_wrapped_batch(env, wrapper), np.nan, 1)
    assert env.received == [{"a": [expected], "b": [1]}]


def test_padded_choices_are_masked():
    env = ScriptedEnv({}, reset_event={"infos": {"a": {"action_mask": [0, 1]}}})
    env.action_space = {"a": Discrete(2, start=1), "b": Discrete(4)}.get
    batch = start_wrapped_batch(env, "pad_action_space_v0")
    assert batch.action_masks[0].tolist() == [[0, 1, 0, 0], [1, 1, 1, 1]]
    step_batch(batch, 1, 3)
    assert env.received == [{"a": 2, "b": 3}]


def test_wrappers_apply_to_a_gymnasium_env():
    batch = start_wrapped_batch(TupleEnv((0, False, False, {})), {"frame_stack_v1": {"stack_size": 2}})
    step_batch(batch, 1, 1)
    assert batch.observations[0].tolist() == [[1, 3], [2, 4]]


def test_shaped_rewards_pass_through_wrappers():
    doors = Doors(1)
    doors.shaped_rewards = np.float32([[1, 2]])
    batch = start_wrapped_batch(ParallelGame(doors), {"frame_skip_v0": {"num_frames": 2}})
    for expected in ([2, 4], [1, 2]):  # the episode has 3 frames
        step_batch(batch, 0, 0)
        assert batch.shaped_rewards[0].tolist() == expected


@pytest.mark.parametrize("wrap", [lambda env: env, supersuit.flatten_v0], ids=["setting", "users_own"])
def test_closed_batch_keeps_no_env_alive(wrap):
    env = ScriptedEnv()
    reference = weakref.ref(env)
    start_wrapped_batch(wrap(env), "flatten_v0", "frame_stack_v1").close()
    del env
    gc.collect()
    assert reference() is None
