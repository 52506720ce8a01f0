"""The observation normaliser's statistics, and learning from observations of any offset and scale."""

import games
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from trainers import create_method

from lipo_envs import NAMES
from lipo_envs.core.space_layout import Layout
from lipo_rllib import Trainer
from lipo_rllib.training.observation_statistics import ObservationStatistics


def compute_normalizer(observations, acting=None, spaces=None, shard_count=1):
    """Return the means and scales of `[time, seat, value]` observations."""
    observations = np.array(observations, np.float32)
    acting = np.ones(observations.shape[:2], bool) if acting is None else np.array(acting)
    spaces = spaces or [Box(-1e7, 1e7, observations.shape[2:])] * 2
    statistics = ObservationStatistics(Layout(spaces, [Discrete(2)] * 2), slice(None))
    statistics.add_moments(
        [
            statistics.compute_moments(observations[:, seats].copy(), acting[:, seats].copy(), seats)
            for seats in np.array_split(np.arange(2), shard_count)
        ]
    )
    return statistics.compute_normalizer()


@pytest.mark.parametrize("shard_count", [1, 2])
def test_means_and_scales(shard_count):
    # The values are 10001 ± 1, 0.002 ± 0.001, always -50, and always 0.
    observations = [[[10000, 0.001, -50, 0], [10002, 0.003, -50, 0]]]
    expected = [[10001, 0.002, -50, 0], [1, 0.001, 50, 1]]
    np.testing.assert_allclose(compute_normalizer(observations, shard_count=shard_count), expected, rtol=1e-6)


def test_a_rare_value_is_normalised_to_four():
    observations = np.zeros((50, 2, 1))
    observations[0, 0] = 100  # the mean is 1, and the standard deviation 9.95
    assert compute_normalizer(observations).tolist() == [[1], [99 / 4]]


def test_waiting_seats_and_the_columns_of_other_seats_are_not_counted():
    observations = [[[2, 0], [0, 10]], [[6, 0], [0, 999]], [[999, 0], [0, 20]]]
    acting = [[True, True], [True, False], [False, True]]
    spaces = [Box(0, 999, (1,)), Box(0, 1000, (1,))]
    assert compute_normalizer(observations, acting, spaces).tolist() == [[4, 15], [2, 5]]


def train_on_cue(env_config, is_normalized=True):
    """Return the mean reward of the last sample, as a share of the best possible."""
    settings = {"env": "cue_env:CueEnv", "env_config": env_config, "method": "multi-sp", "population_size": 1}
    settings |= {"self_play_games": 48, "rollout_fragment_length": 10, "lr": 0.005, "num_latents": 1}
    with Trainer(settings | {"num_epochs": 2, "gamma": 0.5, "hidden_sizes": [32, 32]}) as trainer:
        if not is_normalized:
            trainer.method.observation_statistics = None
            trainer.method.set_observation_normalizer(None)
        for _ in range(20):
            trainer.run_iteration()
        return trainer.get_last_sample().steps["rewards"].mean() * env_config.get("horizon", 5)


@pytest.mark.parametrize(
    "env_config",
    # In the last, the random steps before training see one episode, and so one cue.
    [{"offset": 10000}, {"scale": 0.001}, {"scale": -5000, "offset": 10000, "horizon": 400}],
    ids=str,
)
def test_learning_does_not_depend_on_the_units_of_observations(env_config):
    assert train_on_cue(env_config) > 0.85


def test_without_normalisation_an_offset_prevents_learning():
    assert train_on_cue({"offset": 10000}, is_normalized=False) < 0.55


@pytest.mark.parametrize("env", NAMES)
def test_presets_are_valid_and_need_no_normalizer(env):
    assert create_method(env).policy.observation_normalizer is None


def test_the_scale_is_the_std_or_the_magnitude_of_a_constant():
    # 0 ± 3; 200 ± 100; constant at -1000; constant at 10; 0 ± 0.1.
    frames = np.array([[3, 100, -1000, 10, 0.1], [-3, 300, -1000, 10, -0.1], [0] * 5], np.float32)
    env_class = games.create_scripted_env_class(Box(-np.inf, np.inf, (5,)), frames.__getitem__)
    normalizer = create_method("mine", env_class).policy.observation_normalizer
    np.testing.assert_allclose(normalizer, [[0, 200, -1000, 10, 0], [3, 100, 1000, 10, 0.1]], atol=1e-6)
