"""Measures how members differ in self-play, with and without outcome labels. See docs/evaluation.md.

Both measures are the share of starts from which two members' episodes differ, less that share for one
member's two episodes. For `separation` episodes differ in their outcome, and for `behaviour_difference` in
what the seats observe.
"""

from dataclasses import dataclass

import numpy as np

from lipo_envs import NO_OUTCOME
from lipo_rllib.evaluation.episode_scheduler import EpisodeStatistics, EvaluationConfig
from lipo_rllib.evaluation.matched_episodes import play_matched_episodes
from lipo_rllib.evaluation.trajectory_features import REWARD_CHANNELS, TIME_CHANNELS
from lipo_rllib.populations.policy_pool import PolicyPool

#: The weight of each part of a summary in a squared distance. Rewarded steps say most about the solution.
CHANNEL_WEIGHTS = ((REWARD_CHANNELS, 2 / 3), (TIME_CHANNELS, 1 / 3))
#: Two episodes count as half different at this squared distance, in the phase where it is largest. The unit
#: is a phase's mean squared distance from random play's mean, so unrelated departures from it are 2 apart.
HALF_DIFFERENCE_DISTANCE = 1.1
STEEPNESS = 4
#: The unit is no less than this share of the squared distance from single episodes of random play.
MIN_UNIT_SHARE = 0.01
#: A smaller squared distance between whitened summaries is rounding error.
NEGLIGIBLE_DISTANCE = 1e-6

#: Two members are duplicates below the first behavioural difference, and are not above the second.
DUPLICATE_DIFFERENCE = 0.1
DISTINCT_DIFFERENCE = 0.75
#: Two members have much the same solution if both measures are below this.
SIMILAR_DIFFERENCE = 0.5
#: Where a member's own episodes differ more often than this, a low difference shows nothing.
MAX_INCONSISTENCY = 0.5


@dataclass(frozen=True)
class MemberComparison:
    """How members differ from each other. The matrices are `[member, member]`, from 0 to 1.

    Attributes:
        separations: By outcome labels. All 0 if there are none.
        behaviour_differences: Without labels.
        inconsistencies: `[member]`: the share of starts from which its two episodes differ in behaviour.
        compares_actions: Whether actions were compared, because they never changed an observation.
    """

    separations: np.ndarray
    behaviour_differences: np.ndarray
    inconsistencies: np.ndarray
    compares_actions: bool = False

    def find_similar_pairs(self) -> np.ndarray:
        """Return which members play alike from most starts."""
        return np.maximum(self.separations, self.behaviour_differences) < SIMILAR_DIFFERENCE

    def find_equivalent_pairs(self, is_compatible: np.ndarray) -> np.ndarray:
        """Return which members repeat each other: by behaviour where that is clear, or else `is_compatible`.

        Different actions can have the same effect, so a comparison of actions is never clear.
        """
        if self.compares_actions:
            return is_compatible
        is_consistent = self.inconsistencies < MAX_INCONSISTENCY
        is_alike = (
            (self.behaviour_differences < DUPLICATE_DIFFERENCE) & is_consistent & is_consistent[:, None]
        )
        return is_alike | (is_compatible & (self.behaviour_differences <= DISTINCT_DIFFERENCE))


def compare_members(
    pool: PolicyPool, config: EvaluationConfig, statistics: EpisodeStatistics, self_play_indices: np.ndarray
) -> MemberComparison:
    """Play matched episodes, and compare the members. The arguments are those of `play_matched_episodes`."""
    if len(pool) == 2:  # one member, and random play
        return MemberComparison(np.zeros((1, 1)), np.zeros((1, 1)), np.zeros(1))
    episodes = play_matched_episodes(pool, config, statistics, self_play_indices)
    compares_actions = bool(_compute_random_play_distances(episodes.summaries)[0] < NEGLIGIBLE_DISTANCE)
    if compares_actions:
        episodes = play_matched_episodes(pool, config, statistics, self_play_indices, records_actions=True)
    differences, inconsistencies = compute_behaviour_differences(episodes.summaries)
    separations = compute_separations(episodes.outcomes[:-1])
    return MemberComparison(separations, differences, inconsistencies, compares_actions)


def compute_separations(outcomes: np.ndarray) -> np.ndarray:
    """Return the `[member, member]` separations.

    A failed episode differs from the member's own other episode, and from no other member's. So turning any
    episode into a failure never raises a separation.

    Args:
        outcomes: `[member, 2, start]` integers, with NO_OUTCOME for a failure.
    """
    member_count, _, start_count = outcomes.shape
    difference_counts = np.zeros((2 * member_count, 2 * member_count))
    for row in outcomes.reshape(-1, start_count).T:
        difference_counts += (row[:, None] != row) & np.outer(row != NO_OUTCOME, row != NO_OUTCOME)
    inconsistencies = ((outcomes[:, 0] != outcomes[:, 1]) | (outcomes[:, 0] == NO_OUTCOME)).mean(axis=1)
    return _subtract_inconsistencies(difference_counts / start_count, inconsistencies)


def compute_behaviour_differences(summaries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `[member, member]` behavioural differences, and each member's inconsistency.

    Args:
        summaries: `[policy, 2, start, channel, phase, component]`. The last policy is random play.
    """
    policy_count, _, start_count, channel_count, phase_count, component_count = summaries.shape
    channel_scales = np.zeros((channel_count, 1, 1))
    for channels, weight in CHANNEL_WEIGHTS:
        distance, noise = _compute_random_play_distances(summaries[:, :, :, channels])
        unit = max(distance - noise / 2, MIN_UNIT_SHARE * distance, NEGLIGIBLE_DISTANCE)
        channel_scales[channels] = np.sqrt(weight * phase_count / unit)
    row_count = 2 * (policy_count - 1)
    difference_shares = np.zeros((row_count, row_count))
    for start in range(start_count):
        rows = np.moveaxis(summaries[:-1, :, start] * channel_scales, 3, 0)
        rows = rows.reshape(phase_count, row_count, channel_count * component_count)
        norms = np.square(rows).sum(axis=2)
        distances = (norms[:, :, None] + norms[:, None] - 2 * rows @ rows.swapaxes(1, 2)).max(axis=0)
        difference_shares += (1 - 0.5 ** ((distances / HALF_DIFFERENCE_DISTANCE) ** STEEPNESS)) / start_count
    inconsistencies = difference_shares[::2, 1::2].diagonal()
    return _subtract_inconsistencies(difference_shares, inconsistencies), inconsistencies


def compute_pair_mean(matrix: np.ndarray) -> float | None:
    """Return the mean of a square matrix without its diagonal, or None if it has one row."""
    return float(matrix[~np.eye(len(matrix), dtype=bool)].mean()) if len(matrix) > 1 else None


def _compute_random_play_distances(summaries: np.ndarray) -> tuple[float, float]:
    """Return the mean squared distance of members' episodes from random play's, and between random play's."""
    first, second = summaries[-1]
    start_count = len(first)
    squared_sums = [
        np.square(member - random).sum() for member in summaries[:-1] for random in (first, second)
    ]
    return float(np.mean(squared_sums)) / (2 * start_count), float(
        np.square(first - second).sum()
    ) / start_count


def _subtract_inconsistencies(difference_shares: np.ndarray, inconsistencies: np.ndarray) -> np.ndarray:
    """`difference_shares` is square, with a row for each member and repeat."""
    member_count = len(inconsistencies)
    between = difference_shares.reshape(member_count, 2, member_count, 2).mean(axis=(1, 3))
    result = ((between + between.T - inconsistencies[:, None] - inconsistencies) / 2).round(12).clip(0, 1)
    np.fill_diagonal(result, 0)
    return result + 0.0  # never -0.0
