"""The candidates' hidden rewards, which are weighted sums of their own events and the team's reward."""

import math
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from lipo_envs import InputError
from lipo_envs.core.errors import format_unknown_name
from lipo_rllib.methods.pairs.seat_merging import SEAT_COUNT
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.postprocessing import SamplePostprocessor, TrainingContext
from lipo_rllib.training.sample import Sample

#: The name of the team's reward among the *features*, where it follows the events.
TASK = "task"
MAX_NONZERO_WEIGHTS = 3
MAX_COMBINATIONS = 100_000


def enumerate_hidden_rewards(
    options: Mapping[str, Sequence[float]], event_names: Sequence[str]
) -> np.ndarray:
    """Return every `[combination, feature]` of weights with at most MAX_NONZERO_WEIGHTS varied ones not 0.

    Args:
        options: The weights to try for each feature. An omitted event has 0, and an omitted `task` has 1.
        event_names: The environment's.

    Raises:
        InputError: `options` name an unknown event, or give no combination or too many.
    """
    choices: dict[str, Sequence[float]] = {name: [0.0] for name in event_names}
    choices[TASK] = [1.0]
    for name, weights in options.items():
        if name not in choices:
            raise InputError(f"event_weights: {format_unknown_name('event', name, choices)}")
        choices[name] = sorted(set(weights))
    counts = np.array([len(weights) for weights in choices.values()])
    if (combination_count := math.prod(counts.tolist())) > MAX_COMBINATIONS:
        raise InputError(
            f"event_weights has {combination_count:,} combinations, and the limit is {MAX_COMBINATIONS:,}"
        )
    combinations = np.array(list(product(*choices.values())), float)
    is_sparse = np.count_nonzero(combinations[:, counts > 1], axis=1) <= MAX_NONZERO_WEIGHTS
    if not is_sparse.any():
        raise InputError(
            f"event_weights has more than {MAX_NONZERO_WEIGHTS} lists of several weights that lack 0, "
            f"and a candidate has at most {MAX_NONZERO_WEIGHTS} varied weights that are not 0"
        )
    return combinations[is_sparse]


class HiddenRewards(SamplePostprocessor):
    """Replaces the candidates' rewards, and keeps the responses' `mean_features` for each episode.

    Member 2c has candidate c in seat 0, and member 2c + 1 has it in seat 1.

    Args:
        weights: `[candidate, feature]`.
        allocation: The run's.
        decay: The factor by which an episode's weight in the means falls each iteration.
    """

    column_names = ("event_counts", "env_rewards", "rewards", "done", "continues")

    def __init__(self, weights: np.ndarray, allocation: EnvAllocation, decay: float) -> None:
        self.weights = weights
        self.decay = decay
        #: [candidate, the candidate's seat, env]
        self.env_shape = (len(weights), SEAT_COUNT, allocation.self_play_env_count)
        members, rows = np.divmod(
            np.arange(allocation.members * allocation.rows_per_member), allocation.rows_per_member
        )
        self.is_candidate_row = (members + rows) % SEAT_COUNT == 0

    def create_state(self) -> dict[str, np.ndarray]:
        feature_count = self.weights.shape[1]
        return {
            "running_features": np.zeros((*self.env_shape, feature_count)),
            "mean_features": np.zeros((*self.env_shape[:2], feature_count)),
            "episode_weights": np.zeros((*self.env_shape[:2], 1)),
        }

    def process_sample(self, sample: Sample, context: TrainingContext) -> Sample:
        steps = sample.steps
        features = np.concatenate([steps["event_counts"], steps["env_rewards"][..., None]], axis=2)
        row_weights = self.weights[sample.member_indices // SEAT_COUNT]
        rewards = np.where(self.is_candidate_row, (features * row_weights).sum(axis=2), steps["rewards"])
        self._update_mean_features(sample, features, context.state)
        return sample.with_steps(rewards=rewards)

    def _update_mean_features(
        self, sample: Sample, features: np.ndarray, state: dict[str, np.ndarray]
    ) -> None:
        def select_responses(column: np.ndarray) -> np.ndarray:
            return column[:, ~self.is_candidate_row].reshape(len(column), *self.env_shape, -1)

        continues = select_responses(sample.frames["continues"])
        done = select_responses(sample.steps["done"])
        sums = np.zeros_like(state["mean_features"])
        for time, step_features in enumerate(select_responses(features)):
            state["running_features"] = state["running_features"] * continues[time] + step_features
            sums += (state["running_features"] * done[time]).sum(axis=2)
        counts = done.sum(axis=(0, 3))
        state["episode_weights"] = self.decay * state["episode_weights"] + counts
        errors = sums - counts * state["mean_features"]
        state["mean_features"] = state["mean_features"] + errors / state["episode_weights"].clip(min=1)
