"""The checks of an environment and of a run's size, which precede training."""

from pathlib import Path

import games
import numpy as np
import pytest
from gymnasium import spaces
from trainers import create_method

from lipo_envs import InputError
from lipo_rllib.config.yaml_io import read_settings
from lipo_rllib.training import size_limits

EXAMPLE_PATHS = sorted(Path(__file__).parents[2].glob("examples/*.yaml"))
#: It raises at its first step, so any other error comes before one.
RAISING_ENV = {"env": "games:broken", "env_config": {"fault": "raises", "step": 0}}


@pytest.fixture
def set_available_memory(monkeypatch):
    return lambda byte_count: monkeypatch.setattr(size_limits, "get_available_memory", lambda: byte_count)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("wrong_shape", r"shape \(2,\), not \(1,\)"),
        ("nan_reward", "reward is nan"),
        ("nan_observation", "observation holds nan"),
        ("raises", "RuntimeError: the game fell over"),
        ("unsupported_space", "Text.* is not supported"),
    ],
)
@pytest.mark.parametrize("step", [0, 150])
def test_a_faulty_env_is_named_with_its_fault(fault, cause, step):
    with pytest.raises(InputError, match=f"(?s)^environment 'games:broken'.*{cause}"):
        create_method("games:broken", env_config={"fault": fault, "step": step})


def test_an_env_that_never_ends_is_rejected():
    with pytest.raises(InputError, match="'games:endless': an episode has not ended after 300 steps"):
        create_method("games:endless", max_episode_steps=300)


def test_a_space_that_cannot_be_saved_is_rejected_before_training():
    env_class = games.create_scripted_env_class(
        spaces.Dict({(0, 1): spaces.Discrete(2)}), lambda _: {(0, 1): 0}
    )
    with pytest.raises(InputError, match=r"'mine'.*keys must be strings or integers"):
        create_method("mine", env_class)


@pytest.mark.parametrize("path", EXAMPLE_PATHS, ids=lambda path: path.stem)
def test_examples_fit_their_environments(path, set_available_memory):
    set_available_memory(4e9)
    policy = create_method(**read_settings(path)).policy
    assert policy.layout.num_seats == (3 if path.stem == "spread" else 2)
    assert bool(policy.images) == (path.stem == "pong")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"self_play_games": 100_000}, "400,032 environments at once, and the limit is 20,000"),
        ({"hidden_sizes": [4096] * 16}, "parameters.*Lower population_size, hidden_sizes"),
        (
            {"rollout_fragment_length": 100_000, "population_size": 100},
            "GB of memory.*Lower rollout_fragment_length",
        ),
    ],
)
def test_an_oversized_run_is_rejected_before_any_step(overrides, message, set_available_memory):
    set_available_memory(16e9)
    env_counts = {"self_play_games": 16, "cross_play_games": 6, "probe_games": 2, "population_size": 4}
    with pytest.raises(InputError, match=message):
        create_method(**RAISING_ENV | env_counts | overrides)


@pytest.mark.parametrize(
    ("overrides", "setting_name"),
    [
        ({"self_play_games": 100_000}, "rollout_fragment_length, population_size, self_play_games"),
        ({"hidden_sizes": [4096] * 2}, "population_size, hidden_sizes"),
        ({"method": "maven", "replay_batch_size": 100_000}, "replay_batch_size"),
    ],
)
def test_the_size_limit_follows_the_available_memory(overrides, setting_name, set_available_memory):
    set_available_memory(3.5e9)
    with pytest.raises(InputError, match=rf"and 3\.5 GB is available\. Lower {setting_name}"):
        create_method("pmr-circle", **overrides)
    set_available_memory(1e12)
    assert create_method("pmr-circle", **overrides).plan.members == 4


def test_large_realistic_runs_are_accepted(set_available_memory):
    set_available_memory(32e9)
    assert create_method("cmg-s", population_size=256, env_config={"num_blocks": 256}).plan.members == 256
    frame = np.full((210, 160, 3), 255, np.uint8)
    env_class = games.create_scripted_env_class(spaces.Box(0, 255, frame.shape, np.uint8), lambda _: frame)
    assert (
        create_method("pixels", env_class, population_size=12, rollout_fragment_length=128).plan.members == 12
    )
