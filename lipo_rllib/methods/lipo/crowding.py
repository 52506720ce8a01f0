"""Crowding: members share a reward that they earn in the same way, so that each seeks a way of its own.

Events are compared twice: by their *kind*, and by their kind in its context, which tells orders apart. No
outcome label is read.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from lipo_rllib.config.schedules import evaluate_schedule
from lipo_rllib.config.settings import Settings
from lipo_rllib.methods.lipo.events import (
    Events,
    describe_events,
    get_event_reward_share,
    has_exclusive_changes,
    summarize_events,
)
from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.observation_sketch import ObservationSketch
from lipo_rllib.training.postprocessing import SamplePostprocessor, TrainingContext
from lipo_rllib.training.sample import Sample
from lipo_rllib.utils.seeding import IterationStream, create_iteration_rng

#: The values of `auto` in the search, and from the middle of the annealing.
AUTO_CROWDING = (3.0, 0.5)
AUTO_FOCUS = 2.5
PROTOTYPE_COUNT = 32  # of each member's events, drawn in proportion to their rewards
MAX_COMPARED_MEMBERS = 7  # for each member, which keeps the cost linear
SIMILARITY_EXPONENT = 12  # of the cosine, so that a part of an event does not count as the event
OWN_SHARE_PRIOR = 0.3  # added to an event's share of its member's reward, to compare it with other members'
FREQUENCY_PRIOR = 0.1  # likewise, to compare it with the member's most frequent event
UNIT_SQUARED_SHARE = 0.5
MAX_REWARD_FACTOR = 10
#: Of a member's self-similarity by kind and in context, above which its similarity to another marks a copy.
DUPLICATE_THRESHOLDS = (0.4, 0.75)
VARIETY_RANGE = (0.1, 0.3)  # of dissimilar pairs of events, over which crowding takes over from the penalty
#: Below this, events vary too much within a kind, and crowding would act on that noise.
MIN_SHARPNESS = 0.68
SHARPNESS_EVENT_COUNT = 128
MIN_MEASURABLE_SIMILARITY = 0.01
MEASURE_DECAY = 0.9
# The checkpoint keys of the state.
PROTOTYPES_KEY = "event_prototypes"
VARIETY_KEY = "event_variety"
SHARPNESS_KEY = "event_sharpness"


class Crowding(SamplePostprocessor):
    """Moves each member's rewards from the events that others share to those that are its own."""

    column_names = ("observations", "continues", "rewards", "next_frame_indices")

    def __init__(self, settings: Settings, allocation: EnvAllocation, observation_size: int) -> None:
        self.settings = settings
        self.allocation = allocation
        self.sketch = ObservationSketch(allocation, observation_size)

    def summarize_shard(self, sample: Sample) -> Sample:
        summaries = summarize_events(sample, self.sketch)
        return replace(sample, frames={}, steps={"rewards": sample.steps["rewards"]}, summaries=summaries)

    def process_sample(self, sample: Sample, context: TrainingContext) -> Sample:
        crowding, focus = self._compute_exponents(context)
        events = describe_events(
            sample.summaries, self.sketch, context.statistics.occupancy_moments, context.state
        )
        if not crowding:
            context.state.pop(VARIETY_KEY, None)
        if events is None or not crowding:
            return sample
        rng = create_iteration_rng(self.settings.seed, context.iteration, IterationStream.CROWDING)
        factors = compute_reward_factors(events, self.allocation.members, crowding, focus, context.state, rng)
        factors[np.isin(events.members, context.progress.recovering_members)] = 1
        rewards = sample.steps["rewards"].copy()
        rows = events.rows[:, None] + np.arange(self.allocation.seat_count)
        rewards[events.times[:, None], rows] += (events.rewards * (factors - 1))[:, None]
        return sample.with_steps(rewards=rewards)

    def _compute_exponents(self, context: TrainingContext) -> tuple[float, np.ndarray]:
        """Return the value of `crowding`, and each member's of `focus`."""
        settings = self.settings
        progress = context.progress
        ages = context.statistics.ages
        if settings.crowding == "auto":
            crowding = float(np.interp(progress.anneal_fraction, (0, 0.5), AUTO_CROWDING))
        else:
            crowding = evaluate_schedule(settings.crowding, context.iteration)
        if settings.focus != "auto":
            return crowding, np.array([evaluate_schedule(settings.focus, age) for age in ages.tolist()])
        # A member specialises once it has had the time to find the ways of earning rewards.
        if learning_iterations := progress.learning_iterations or progress.search_end:
            return crowding, np.interp(ages / learning_iterations, (0.3, 0.6), (0, AUTO_FOCUS))
        return crowding, np.zeros(len(ages))


def compute_reward_factors(
    events: Events,
    member_count: int,
    crowding: float,
    focus: np.ndarray,
    state: Arrays,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return what each event's reward is multiplied by. A member's total stays, up to MAX_REWARD_FACTOR.

    Args:
        events: Those of all members.
        member_count: The population's size.
        crowding: The setting's current value.
        focus: The setting's value for each member.
        state: The method's state, which gets the prototypes and the variety of the events.
        rng: Draws prototypes, and the members to compare with.
    """
    vectors = embed_events(events.features, events.contexts)
    own_shares, other_shares, prototypes = compare_events(
        vectors, events.rewards, events.members, member_count, rng
    )
    state[PROTOTYPES_KEY] = prototypes.numpy()
    pooled = vectors[rng.integers(len(vectors), size=2 * PROTOTYPE_COUNT)]
    is_visible = pooled[:, 0].any(1)
    dissimilarities = 1 - compute_similarity_shares(pooled, pooled[None])[0, :, 0]
    variety = float((dissimilarities * is_visible).mean())
    state[VARIETY_KEY] = np.array(variety + MEASURE_DECAY * (state.get(VARIETY_KEY, variety) - variety))

    fractions = np.ones(len(vectors))
    sharpness = compute_sharpness(vectors[:, 0], events.rewards)
    state[SHARPNESS_KEY] = np.array(sharpness + MEASURE_DECAY * (state.get(SHARPNESS_KEY, 1) - sharpness))
    if not _has_distinct_kinds(state):
        return fractions
    for own, other in zip(own_shares, other_shares, strict=True):
        fractions *= compute_kept_fractions(
            own, other, events.rewards, events.members, crowding, focus[events.members]
        )
    totals = np.bincount(events.members, events.rewards)[events.members]
    kept_totals = np.bincount(events.members, events.rewards * fractions)[events.members]
    return (fractions * totals / kept_totals).clip(max=MAX_REWARD_FACTOR)


def embed_events(features: Tensor, contexts: Tensor) -> Tensor:
    """Return `[event, (kind, context), value]` unit vectors. A last value marks an empty context."""
    padded = torch.nn.functional.pad(torch.stack([features, contexts], dim=1), (0, 1))
    padded[:, 1, -1] = 0.01 * features.norm(dim=1)
    return normalize(padded, dim=2)


def get_crowded_share(state: Arrays) -> float:
    """Return the share of the rewards that crowding can tell members apart by.

    It is 0 if rewards are dense, or if events all look the same or fall into no distinct kinds.
    """
    variety_share = float(np.interp(state.get(VARIETY_KEY, 0), VARIETY_RANGE, (0, 1)))
    return (
        get_event_reward_share(state)
        * variety_share
        * has_exclusive_changes(state)
        * _has_distinct_kinds(state)
    )


def compute_sharpness(kinds: Tensor, rewards: np.ndarray) -> float:
    """Return the mean similarity of similar events, which is 1 if any two are either the same or unlike.

    Each pair of the `[event, value]` unit vectors counts by its similarity and by both its rewards.
    """
    stride = -(-len(kinds) // SHARPNESS_EVENT_COUNT)
    similarities = (
        _compute_similarities(kinds[::stride] @ kinds[::stride].T).fill_diagonal_(0).double().numpy()
    )
    weights = similarities * np.outer(rewards[::stride], rewards[::stride])
    is_measurable = similarities.max() > MIN_MEASURABLE_SIMILARITY
    return float((weights * similarities).sum() / weights.sum()) if is_measurable else 1.0


def _has_distinct_kinds(state: Arrays) -> bool:
    return bool(state.get(SHARPNESS_KEY, 1) > MIN_SHARPNESS)


def _compute_similarities(cosines: Tensor) -> Tensor:
    # The lower bound avoids subnormal numbers, which are slow.
    return cosines.clamp_(min=0.05) ** SIMILARITY_EXPONENT


def compute_similarity_shares(vectors: Tensor, prototypes: Tensor) -> Tensor:
    """Return `[(kind, in context), event, member]`: the share of a member's reward from similar events."""
    cosines = vectors.transpose(0, 1) @ prototypes.flatten(0, 1).permute(1, 2, 0)
    similarities = _compute_similarities(cosines)
    similarities[1] *= similarities[0]
    return similarities.unflatten(2, prototypes.shape[:2]).mean(3)


def compare_events(
    vectors: Tensor, rewards: np.ndarray, members: np.ndarray, member_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, Tensor]:
    """Compare the result of `embed_events`, whose `members` are sorted, with each member's prototypes.

    Returns:
        Each event's similarity shares for its own member, its summed squared shares for other members, both
        `[(kind, kind in context), event]`, and the prototypes, which are zero for a member without events.
    """
    present_members, starts = np.unique(members, return_index=True)
    stops = [*starts[1:], len(members)]
    event_slices = {
        member: slice(*bounds) for member, *bounds in zip(present_members, starts, stops, strict=True)
    }
    quantiles = (np.arange(PROTOTYPE_COUNT) + rng.random(PROTOTYPE_COUNT)) / PROTOTYPE_COUNT
    prototypes = vectors.new_zeros(member_count, PROTOTYPE_COUNT, *vectors.shape[1:])
    for member, events in event_slices.items():
        drawn_events = np.searchsorted(rewards[events].cumsum(), quantiles * rewards[events].sum())
        prototypes[member] = vectors[events][drawn_events]
    own_shares, other_shares = np.zeros((2, 2, len(members)))
    for member, events in event_slices.items():
        offsets = np.append(0, 1 + rng.permutation(member_count - 1)[:MAX_COMPARED_MEMBERS])
        shares = compute_similarity_shares(vectors[events], prototypes[(member + offsets) % member_count])
        own_shares[:, events] = shares[..., 0]
        # Squared, so that members who try a little of everything stop nobody from specialising.
        other_shares[:, events] = shares[..., 1:].square().sum(2) / UNIT_SQUARED_SHARE
    return own_shares, other_shares, prototypes


def compute_kept_fractions(
    own_shares: np.ndarray,
    other_shares: np.ndarray,
    rewards: np.ndarray,
    members: np.ndarray,
    crowding: float,
    focus: np.ndarray,
) -> np.ndarray:
    """Return the fraction of each event's reward that its member keeps.

    `crowding` is the exponent of the member's part in all shares of the event. `focus` is the exponent of the
    event's frequency relative to the member's most frequent, and acts in full only on the largest rewards.
    """
    max_shares = np.zeros(members.max() + 1)
    np.maximum.at(max_shares, members, own_shares)
    smoothed_shares = own_shares + OWN_SHARE_PRIOR
    relative_frequencies = (own_shares + FREQUENCY_PRIOR) / (max_shares[members] + FREQUENCY_PRIOR)
    own_parts = smoothed_shares / (smoothed_shares + other_shares)
    return own_parts**crowding * relative_frequencies ** (focus * rewards / rewards.max())


def select_distinct_members(
    state: Arrays, candidates: Sequence[int], pretrained_member_count: int
) -> list[int]:
    """Return the pretrained members, and the `candidates` that differ in their events' kinds.

    If all kinds agree, the events' order decides.
    """
    prototypes = torch.from_numpy(state[PROTOTYPES_KEY])
    pretrained_members = list(range(pretrained_member_count))
    new_members = [member for member in candidates if member >= pretrained_member_count]
    selected = _select_dissimilar_members(prototypes, 0, new_members, pretrained_members)
    if len(selected) <= max(1, pretrained_member_count):
        return _select_dissimilar_members(prototypes, 1, new_members, pretrained_members)
    return selected


def _select_dissimilar_members(
    prototypes: Tensor, comparison: int, candidates: list[int], kept_members: list[int]
) -> list[int]:
    """Return `kept_members`, then by falling self-similarity the `candidates` that copy none selected."""
    self_similarities = {
        member: float(compute_similarity_shares(prototypes[member], prototypes[[member]])[comparison].mean())
        for member in candidates
    }
    selected = list(kept_members)
    for member in sorted(candidates, key=lambda candidate: -self_similarities[candidate]):
        similarities = compute_similarity_shares(prototypes[member], prototypes[selected])[comparison].mean(0)
        threshold = DUPLICATE_THRESHOLDS[comparison] * self_similarities[member]
        if prototypes[member].any() and (similarities < threshold).all():
            selected.append(member)
    return selected
