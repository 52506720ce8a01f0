"""Settings small enough for a test, whatever the presets say."""

import numpy as np

import lipo_rllib

SMALL_SETTINGS = {
    "population_size": 4,
    "hidden_sizes": [16],
    "memory_size": 0,
    "num_latents": 2,
    "self_play_games": 3,
    "cross_play_games": 2,
    "probe_games": 2,
    "rollout_fragment_length": 20,
    "num_epochs": 1,
    "num_minibatches": 2,
    "lr": 0.01,
    "lambda_xp": 0.5,
    "lambda_mi": 0.1,
    "restart_at": [],
}


def create_small_config(env="pmr-line", **settings):
    return lipo_rllib.LIPOConfig().environment(env).training(**SMALL_SETTINGS | settings)


def train_iterations(algorithm, iterations):
    """Return the last result."""
    return [algorithm.train() for _ in range(iterations)][-1]


def get_model_arrays(algorithm):
    """Return every weight and optimiser moment."""
    return {name: array for name, array in algorithm.get_arrays().items() if name.startswith("learner/")}


def assert_arrays_equal(first, second, atol=0):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], rtol=atol, atol=atol, err_msg=name)
