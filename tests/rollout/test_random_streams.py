"""No two uses of a run's seed share random numbers."""

from itertools import product

import numpy as np

from lipo_rllib.rollout.episode_rng import derive_integers, derive_keys, derive_uniforms
from lipo_rllib.utils.seeding import EpisodeStream, IterationStream, create_iteration_rng, create_model_rng

EPISODE_KEYS = derive_keys(np.zeros(1000, np.uint64), np.arange(1000))


def test_model_and_iteration_generators_all_differ():
    """NumPy pads a seed with zeros, so `[seed, k]` and `[seed, k, 0]` would give the same generator."""
    indices = range(20)
    generators = [create_model_rng(*arguments) for arguments in product([0, 1], indices, indices)]
    generators += [
        create_iteration_rng(*arguments) for arguments in product([0, 1], indices, IterationStream)
    ]
    assert len({generator.integers(2**63) for generator in generators}) == len(generators)


def test_no_stream_is_an_alias_of_another():
    for streams in (EpisodeStream, IterationStream):
        assert len(streams.__members__) == len(streams)


def test_episode_streams_and_seats_are_uncorrelated():
    integers = np.hstack([derive_integers(EPISODE_KEYS, int(stream), 2) for stream in EpisodeStream])
    assert integers.min() >= 0 and integers.max() < 2**31
    correlations = np.corrcoef(integers.T) - np.eye(integers.shape[1])
    assert abs(correlations).max() < 0.13  # four standard errors


def test_step_numbers_are_uniform_and_depend_only_on_the_episode_and_the_step():
    uniforms = derive_uniforms(EPISODE_KEYS, np.zeros(1000, np.int64), 4)
    assert uniforms.min() > 0 and uniforms.max() < 1
    assert abs(np.histogram(uniforms, bins=4, range=(0, 1))[0] - 1000).max() < 110  # four standard errors
    subset = derive_uniforms(EPISODE_KEYS[7:9], np.array([0, 1]), 4)
    assert (subset[0] == uniforms[7]).all()
    assert (subset[1] != uniforms[8]).all()
