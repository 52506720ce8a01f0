"""Helpers for replaying recorded episodes through a PettingZoo environment."""

import gzip
import json
from pathlib import Path


def load_traces(name):
    return json.loads(gzip.decompress((Path(__file__).parents[1] / "data" / f"{name}.json.gz").read_bytes()))


def step_seats(env, actions):
    """Step `env` with one action for each seat, in seat order."""
    return env.step(dict(zip(env.agents, actions, strict=True)))
