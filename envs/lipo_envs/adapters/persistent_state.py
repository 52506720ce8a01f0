"""Detects environments whose episodes depend on earlier ones, such as those that cycle through levels."""

from typing import Any

import numpy as np

from lipo_envs.adapters.env_adapter import iterate_layers
from lipo_envs.adapters.from_pettingzoo import PettingZooBatch

PROBE_EPISODE_COUNT = 4
MAX_PROBE_EPISODE_STEPS = 50
#: Attributes are compared on the environment and on the objects that it holds directly.
MAX_ATTRIBUTE_DEPTH = 2


def detect_persistent_state(batch: PettingZooBatch) -> bool:
    """Return whether repeating an episode, with equal seeds and actions, gives different results.

    Scalar attributes are compared too, because a level counter may not affect a few random steps.

    Args:
        batch: One environment that has not been stepped yet.
    """
    trajectories = []
    attribute_snapshots = []
    for _ in range(PROBE_EPISODE_COUNT):
        batch.reset(np.zeros(1, np.int64), np.zeros(1, np.int64))
        layers = iterate_layers(batch.envs[0])
        attribute_snapshots.append([_collect_scalars(layer, MAX_ATTRIBUTE_DEPTH) for layer in layers])
        trajectories.append(_record_trajectory(batch))
    # Attributes that only `step` sets are missing in the first episode.
    _, *later_snapshots = attribute_snapshots
    return len(set(trajectories)) > 1 or any(snapshot != later_snapshots[0] for snapshot in later_snapshots)


def _record_trajectory(batch: PettingZooBatch) -> int:
    """Take a fixed sequence of legal actions, and return a hash of the observations and rewards."""
    layout = batch.layout
    rng = np.random.default_rng(0)
    actions = np.zeros((1, layout.num_seats, layout.action_size), layout.action_dtype)
    hashes = [hash(batch.observations.tobytes())]
    for _ in range(MAX_PROBE_EPISODE_STEPS):
        if batch.action_masks is not None:
            # Seats share the priorities, since cooperative rewards often need equal actions.
            priorities = (1 + rng.random(layout.mask_size)) * batch.action_masks[0]
            for seat, part in enumerate(layout.seat_actions):
                by_value = np.split(priorities[seat, part.mask_columns], np.cumsum(part.choices))[:-1]
                actions[0, seat, part.choice_columns] = part.starts + [values.argmax() for values in by_value]
        batch.step(actions)
        hashes.append(hash((batch.observations.tobytes(), batch.rewards.tobytes())))
        if batch.terminated[0] or batch.truncated[0]:
            break
    return hash(tuple(hashes))


def _collect_scalars(instance: Any, depth: int) -> dict[str, Any]:
    scalars: dict[str, Any] = {}
    for name, value in getattr(instance, "__dict__", {}).items():
        if isinstance(value, int | float | str | np.generic):
            scalars[name] = repr(value)  # NaN is not equal to itself
        elif depth > 1:
            scalars[name] = _collect_scalars(value, depth - 1)
    return scalars
