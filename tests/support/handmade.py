"""Populations whose weights are set by hand, or sampled from a seed."""

import numpy as np
import torch

from lipo_envs.core.space_layout import Layout
from lipo_envs.source import EnvSource
from lipo_rllib import Population
from lipo_rllib.models.policy import Policy


def make_env_source(env, **options):
    return EnvSource(env, options)


def make_fixed_population(env, members, num_latents=1, spare_units=0, **options):
    """Return members that ignore their observations.

    Each of `members` is a strategy, or a tuple of one for each seat. A strategy is the one action that is
    always taken, or `{action: probability}`.
    """
    source = make_env_source(env, **options)
    layout = source.make(1).layout
    policy = Policy(layout, [layout.num_seats + spare_units], num_latents)
    actors = torch.zeros(len(members), sum(policy.actor.sizes))
    weights = policy.actor.unpack_weights(actors)
    for member, strategies in enumerate(members):
        for seat, strategy in enumerate(
            strategies if isinstance(strategies, tuple) else [strategies] * layout.num_seats
        ):
            # Hidden unit `seat` is 1 in that seat, so its outgoing weights are the seat's logits.
            weights["hidden0.weight"][member, seat, policy.observation_vector_size + seat] = 1
            weights["output.weight"][member, :, seat] = -100
            for action, probability in (strategy if isinstance(strategy, dict) else {strategy: 1}).items():
                weights["output.weight"][member, action, seat] = np.log(probability)
    return Population(policy, actors, source, 0)


def make_random_population(game, size=2, memory_size=0, num_latents=2, normalize=False, seed=0):
    """Return members with large random weights, so that all inputs matter. `game` is a source or a layout."""
    source = make_env_source("unknown:game") if isinstance(game, Layout) else game
    layout = game if isinstance(game, Layout) else source.make(1).layout
    rng = np.random.default_rng(seed)
    normalizer = rng.uniform(1, 2, (2, layout.observation_size)).astype(np.float32) if normalize else None
    policy = Policy(layout, [6, 5], num_latents, memory_size, normalizer)
    actors = rng.normal(0, 0.6, (size, sum(policy.actor.sizes))).astype(np.float32)
    return Population(policy, torch.from_numpy(actors), source, 7)
