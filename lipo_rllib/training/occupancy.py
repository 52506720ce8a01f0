"""Finds members that are incompatible only by a handshake: in self-play they visit the same states."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.observation_sketch import ObservationSketch
from lipo_rllib.training.postprocessing import SamplePostprocessor, TrainingContext
from lipo_rllib.training.return_statistics import ReturnStatistics
from lipo_rllib.training.sample import Sample

#: The key of an iteration's moments among a sample's summaries.
MOMENTS_KEY = "occupancy_moments"
MOMENT_RATE = 0.2
FRAME_STRIDE = 4
#: Unless some pair is this many standard deviations apart, conventions do not show in mean observations.
MIN_LARGEST_DISTANCE = 0.7
SIMILAR_DISTANCE_SHARE = 0.2  # of the largest distance


class OccupancyMoments(SamplePostprocessor):
    """Updates the statistics' `occupancy_moments`, and changes nothing in the sample."""

    column_names = ("observations", "rewards")

    def __init__(self, allocation: EnvAllocation, observation_size: int) -> None:
        self.sketch = ObservationSketch(allocation, observation_size)

    def summarize_shard(self, sample: Sample) -> Sample:
        observations = sample.frames["observations"][: len(sample.steps["rewards"]) : FRAME_STRIDE]
        moments = []
        for _, rows in self.sketch.iterate_members(sample):
            vectors = self.sketch.compute_vectors(observations, rows).flatten(0, 1)
            means = vectors.mean(0)
            moments.append(torch.stack([means, (vectors - means).square().mean(0)]))
        return replace(sample, frames={}, steps={}, summaries={MOMENTS_KEY: torch.stack(moments).numpy()})

    def process_sample(self, sample: Sample, context: TrainingContext) -> Sample:
        moments = sample.summaries[MOMENTS_KEY].astype(float)
        statistics = context.statistics
        previous_moments = statistics.occupancy_moments if statistics.occupancy_moments.size else moments
        statistics.occupancy_moments = previous_moments + MOMENT_RATE * (moments - previous_moments)
        return sample


def standardize_states(vectors: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return `[row, value]` sketches in standard deviations from the mean of all members. Constants are 0."""
    means, variances = moments.swapaxes(0, 1)
    scales = np.sqrt(variances.mean(axis=0) + means.var(axis=0))
    return (vectors - means.mean(axis=0)) / np.where(scales > 1e-5 * abs(means).max(axis=0), scales, np.inf)


def compute_occupancy_distances(moments: np.ndarray) -> np.ndarray:
    """Return the `[member, member]` root-mean-square differences of the standardised means that vary."""
    means = torch.from_numpy(standardize_states(moments[:, 0], moments))
    return torch.cdist(means, means).numpy() / np.sqrt(max(1, int(means.any(0).sum())))


def drop_similar_members(members: Sequence[int], statistics: ReturnStatistics) -> list[int]:
    """Return those of `members` whose self-play states are unlike those of any pretrained or better one."""
    if not statistics.occupancy_moments.size or len(members) < 2:
        return list(members)
    distances = compute_occupancy_distances(statistics.occupancy_moments)
    largest_distance = distances[np.ix_(members, members)].max(initial=0)
    if largest_distance < MIN_LARGEST_DISTANCE:
        return list(members)
    returns = statistics.get_member_returns()
    pretrained_member_count = statistics.allocation.pretrained_member_count
    selected: list[int] = []
    for member in sorted(members, key=lambda index: (index >= pretrained_member_count, -returns[index])):
        if (distances[member, selected] > SIMILAR_DISTANCE_SHARE * largest_distance).all():
            selected.append(member)
    return selected
