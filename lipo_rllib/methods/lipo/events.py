"""Finds the events of self-play, and describes them in a way that a linear map of the observations keeps.

An *event* is a step whose reward is an outlier. Its features are the part of the observations' change that
goes with rewards, and its *context* is the sum of the features of the episode's earlier events.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training.observation_sketch import ObservationSketch
from lipo_rllib.training.occupancy import standardize_states
from lipo_rllib.training.sample import Sample

OUTLIER_THRESHOLD = 6  # median absolute deviations above the median, so a dense reward makes no events
MIN_EVENT_SHARE = 0.25  # of the deviations from the median reward
MIN_EXCLUSIVITY = 0.8
STATISTICS_DECAY = 0.9
RIDGE = 0.1  # in squared largest changes, so that a change seen once counts for less than a regular one
ROUNDING_RIDGE = 1e-7  # of the summed squared changes, which are single precision
# The checkpoint keys of the state.
REWARD_TOTALS_KEY = "event_reward_totals"
MOMENTS_KEY = "change_moments"
SCALES_KEY = "change_scales"
EXCLUSIVITY_KEY = "event_exclusivity"
CONTEXTS_KEY = "event_contexts"


class Events(NamedTuple):
    """One iteration's events, ordered by environment and then by time."""

    members: np.ndarray
    rows: np.ndarray  # of seat 0, in the sample
    times: np.ndarray
    rewards: np.ndarray  # above the member's median
    features: Tensor  # [event, value]
    contexts: Tensor  # [event, value]


def summarize_events(sample: Sample, sketch: ObservationSketch) -> Arrays:
    """Return the events of a shard, and each member's sums over all its self-play steps."""
    parts = []
    length = len(sample.steps["rewards"])
    for member, rows in sketch.iterate_members(sample):
        deviations = sample.steps["rewards"][:, rows] - np.median(sample.steps["rewards"][:, rows])
        outlier_rewards = deviations * (deviations > OUTLIER_THRESHOLD * np.median(abs(deviations)))
        envs, times = np.nonzero(outlier_rewards.T)
        next_vectors = changes = torch.zeros(length, deviations.shape[1], sketch.size)
        # Where a few outliers are the tail of a dense reward, crowding has nothing to act on.
        if outlier_rewards.sum() > MIN_EVENT_SHARE * abs(deviations).sum():
            vectors = sketch.compute_vectors(sample.frames["observations"], rows)
            next_frame_indices = torch.tensor(sample.steps["next_frame_indices"][:, rows])
            next_vectors = vectors[next_frame_indices, torch.arange(vectors.shape[1])]
            changes = next_vectors - vectors[:length]
        else:
            envs, times = envs[:0], times[:0]
        flat_changes = changes.flatten(0, 1) if envs.size else changes[0, :1]
        is_first_step = ~sample.frames["continues"][:length, rows]
        episode_counts = is_first_step.cumsum(axis=0)
        parts.append(
            {
                "event_envs": member * deviations.shape[1] + envs,
                "event_times": times,
                "event_episodes": episode_counts[times, envs],
                "event_rewards": outlier_rewards[times, envs],
                "event_changes": changes.numpy()[times, envs],
                "event_states": next_vectors.numpy()[times, envs],
                "episode_counts": episode_counts[-1],
                "reward_totals": np.array(
                    [[outlier_rewards[times, envs].sum(), abs(deviations).sum(), deviations.size]]
                ),
                "change_moments": (flat_changes.T @ flat_changes).numpy()[None],
                "change_scales": flat_changes.abs().amax(0).numpy()[None],
            }
        )
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def describe_events(
    summaries: Arrays, sketch: ObservationSketch, occupancy_moments: np.ndarray, state: Arrays
) -> Events | None:
    """Return the events in all shards' `summaries`, or None if there is none, and update `state`."""
    allocation = sketch.allocation
    state[REWARD_TOTALS_KEY] = summaries["reward_totals"].sum(axis=0) + STATISTICS_DECAY * state.get(
        REWARD_TOTALS_KEY, 0
    )
    rewards = summaries["event_rewards"]
    if not len(rewards) and CONTEXTS_KEY not in state:
        return None
    changes = torch.tensor(summaries["event_changes"])
    contexts = torch.from_numpy(_accumulate_contexts(summaries, state))
    if not len(rewards):
        return None
    event_moments = [(changes.T * weights) @ changes for weights in (1, torch.tensor(rewards).float())]
    moments = np.stack([summaries["change_moments"].sum(axis=0, dtype=float), *event_moments])
    state[MOMENTS_KEY] = moments + STATISTICS_DECAY * state.get(MOMENTS_KEY, 0)
    state[SCALES_KEY] = np.maximum(
        summaries["change_scales"].max(axis=0), state.get(SCALES_KEY, np.float32(0))
    )
    mean_reward = state[REWARD_TOTALS_KEY][0] / state[REWARD_TOTALS_KEY][2]
    reward_filter, exclusivity = compute_reward_filter(state[MOMENTS_KEY], state[SCALES_KEY], mean_reward)
    members, offsets = np.divmod(summaries["event_envs"], allocation.self_play_env_count)
    rows = members * allocation.rows_per_member + offsets * allocation.seat_count
    previous_exclusivity = state.get(EXCLUSIVITY_KEY, exclusivity)
    state[EXCLUSIVITY_KEY] = np.array(exclusivity + STATISTICS_DECAY * (previous_exclusivity - exclusivity))
    if has_exclusive_changes(state):
        features, contexts = changes @ reward_filter, contexts @ reward_filter
    else:
        features = torch.from_numpy(standardize_states(summaries["event_states"], occupancy_moments)).float()
        contexts = torch.zeros_like(features)
    return Events(members, rows, summaries["event_times"], rewards, features, contexts)


def has_exclusive_changes(state: Arrays) -> bool:
    """Return whether some kind of change happens mostly at events, which mere movement does not."""
    return bool(state.get(EXCLUSIVITY_KEY, 0) > MIN_EXCLUSIVITY)


def compute_reward_filter(
    moments: np.ndarray, scales: np.ndarray, mean_reward: float
) -> tuple[Tensor, float]:
    """Return the matrix that takes changes to features, and the largest share that events have of any change.

    The matrix multiplies each independent kind of change by its mean reward above `mean_reward`.

    Args:
        moments: For changes x, the sums of x xᵀ over all steps, and of x xᵀ and r x xᵀ over the events.
        scales: Each value's largest change, which is the unit of its feature.
        mean_reward: The events' rewards r, divided by the number of all steps.
    """
    columns = np.flatnonzero(scales)
    reward_filter = torch.zeros(len(scales), len(scales))
    if not columns.size:
        return reward_filter, 0.0
    units = torch.from_numpy(scales[columns]).double()
    scaled_moments = torch.from_numpy(moments[:, columns][:, :, columns]) / units / units[:, None]
    ridge = RIDGE + ROUNDING_RIDGE * scaled_moments[0].trace()
    factor = torch.linalg.cholesky(scaled_moments[0] + ridge * torch.eye(len(columns)))
    whitening = torch.linalg.inv(factor)
    event_moments, reward_moments = whitening @ scaled_moments[1:] @ whitening.T
    rewards, directions = torch.linalg.eigh(reward_moments)
    weights = (rewards - mean_reward).clamp(min=0) / (rewards.max() + 1e-300)
    matrix = whitening.T @ (directions * weights) @ directions.T @ factor.T / units[:, None]
    reward_filter[columns[:, None], columns] = matrix.float()
    return reward_filter, float(torch.linalg.eigvalsh(event_moments)[-1])


def get_event_reward_share(state: Arrays) -> float:
    """Return how much of the rewards' recent deviation lies in events: near 1 if sparse, and 0 if dense."""
    event_reward_sum, deviation_sum, _ = state.get(REWARD_TOTALS_KEY, (0, 0, 0))
    return float(event_reward_sum / (deviation_sum + 1e-300))


def _accumulate_contexts(summaries: Arrays, state: Arrays) -> np.ndarray:
    """Return the summed changes of each event's predecessors, and carry those of unfinished episodes."""
    envs = summaries["event_envs"]
    episodes = summaries["event_episodes"]  # 0 is the episode that the last iteration left unfinished
    changes = summaries["event_changes"]
    episode_counts = summaries["episode_counts"]
    carried = state.get(CONTEXTS_KEY, np.zeros((len(episode_counts), changes.shape[1]), np.float32))
    is_first = np.ones(len(envs), bool)
    is_first[1:] = (envs[1:] != envs[:-1]) | (episodes[1:] != episodes[:-1])
    ranks = np.arange(len(envs)) - np.flatnonzero(is_first)[is_first.cumsum() - 1]
    contexts = carried[envs] * (episodes == 0)[:, None]
    for rank in range(1, ranks.max(initial=0) + 1):
        indices = np.flatnonzero(ranks == rank)
        contexts[indices] = contexts[indices - 1] + changes[indices - 1]
    carried = carried * (episode_counts == 0)[:, None]
    is_carried = np.append(is_first[1:], True)[: len(envs)] & (episodes == episode_counts[envs])
    carried[envs[is_carried]] = contexts[is_carried] + changes[is_carried]
    state[CONTEXTS_KEY] = carried
    return contexts
