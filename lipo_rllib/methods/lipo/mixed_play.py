"""Mixed play: a copy of the member replaces the rival in mid-episode, and the return is then maximised.

A member therefore cannot lower its cross-play return by sabotage that its own copy would also suffer from.
"""

import numpy as np
from torch import Tensor

from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training.adaptive_penalty import get_warmup_fractions
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.objective import Tensors
from lipo_rllib.training.postprocessing import SamplePostprocessor, TrainingContext
from lipo_rllib.training.sample import Sample

#: The checkpoint key of each member's recent peak of λ_XP.
PEAK_PENALTIES_KEY = "peak_penalties"
PEAK_PENALTY_DECAY = 0.97
MAX_IDLE_PENALTY = 0.01


class TakeoverWeights(SamplePostprocessor):
    """Adds two extras for each member's rival environments.

    `takeover_weights` weighs the advantages where the member is its own partner. `cross_play_scales` weighs
    the loss, so that where those environments are all self-play, a step counts as any other.
    """

    def __init__(self, allocation: EnvAllocation) -> None:
        self.allocation = allocation

    def process_sample(self, sample: Sample, context: TrainingContext) -> Sample:
        # Making the best of a rival's opening draws a member to its convention, so the warm-up is exempt.
        weights = 1 - get_warmup_fractions(context.statistics)[:, None, None]
        scales = np.ones(weights.shape, np.float32)
        self_playing_members = find_unpenalized_members(context.state)
        weights[self_playing_members] = 1
        scales[self_playing_members] = (
            self.allocation.rival_pairing_count / self.allocation.self_play_env_count
        )
        return sample.with_extras(takeover_weights=weights, cross_play_scales=scales)


def record_penalties(penalties: np.ndarray, state: Arrays) -> None:
    """Update each member's recent peak of λ_XP in `state`."""
    peaks = state.get(PEAK_PENALTIES_KEY, np.full(len(penalties), 2 * MAX_IDLE_PENALTY))
    state[PEAK_PENALTIES_KEY] = np.maximum(penalties, PEAK_PENALTY_DECAY * peaks)


def find_unpenalized_members(state: Arrays) -> np.ndarray:
    """Return the members that have had no penalty of note for some time."""
    return np.flatnonzero(state.get(PEAK_PENALTIES_KEY, np.zeros(0)) < MAX_IDLE_PENALTY)


def apply_takeover_weights(advantage_weights: Tensor, steps: Tensors) -> Tensor:
    """Return the `[model, time, sequence]` weights, with those after a takeover replaced."""
    is_before_takeover = steps["partners"] != steps["member_indices"]
    return advantage_weights.where(is_before_takeover | (advantage_weights > 0), steps["takeover_weights"])
