"""The random number streams of a run. Changing a value changes every seeded result."""

from enum import IntEnum

import numpy as np


class EpisodeStream(IntEnum):
    """The counters from which an episode's key derives its sub-keys."""

    PARTNER_REPLACEMENT = -14
    NOISE_RUNS = -13
    NOISE_STEPS = -12
    NOISE_PROBABILITIES = -11
    POLICY_MIXING = -2
    PARTNER_SWITCH = -1
    ENV_SEED = 0
    LATENT = 1
    CUSTOM_POLICY_SEED = 2
    FIRST_STEP = 3  # step t uses FIRST_STEP + t


class IterationStream(IntEnum):
    """The generators that a run creates for each iteration. None is 0: NumPy pads a seed with zeros, so
    that would repeat the stream of `create_model_rng`.
    """

    RIVALS = 1
    PROBES = 2
    CROWDING = 3
    MINIBATCHES = 4
    RIVAL_TIES = 17
    EXPLORATION_BONUS = 18
    HIDDEN_REWARDS = 31
    CANDIDATE_SELECTION = 32


def create_iteration_rng(seed: int, iteration: int, stream: IterationStream) -> np.random.Generator:
    """Return a generator that depends on its three arguments alone."""
    return np.random.default_rng([seed, iteration, 0, stream])


def create_model_rng(seed: int, model_index: int, iteration: int) -> np.random.Generator:
    """Return the generator of a model's weights when it is initialised at `iteration`."""
    return np.random.default_rng([seed, model_index, iteration])
