"""Running means of how members do with themselves and each other, from the training episodes."""

import numpy as np

from lipo_envs import NO_OUTCOME, InputError
from lipo_envs.core.batched_env import Outcome
from lipo_rllib.rollout.env_stepper import NO_POLICY, Arrays
from lipo_rllib.rollout.episodes import Episodes
from lipo_rllib.training.env_allocation import EnvAllocation, EnvLocations

OUTCOME_WINDOW_EPISODES = 50  # about how many of a member's latest episodes its outcome shares cover
MIN_WEIGHT = 1e-9
#: The attribute that each checkpoint key holds. The keys are a stored format.
STATE_ATTRIBUTES = {
    "means": "mean_returns",
    "weights": "episode_weights",
    "successes": "partner_success_rates",
    "ages": "ages",
    "rival_returns": "rival_returns",
    "first_returns": "first_returns",
    "episode_length": "episode_length",
    "outcome_counts": "outcome_counts",
    "occupancy_moments": "occupancy_moments",
}


class ReturnStatistics:
    """Means of whole episodes' returns, in which an episode's weight falls by `decay` each iteration."""

    def __init__(self, allocation: EnvAllocation, decay: float) -> None:
        self.allocation = allocation
        self.decay = decay
        member_count = allocation.members
        shape = (member_count, allocation.policy_count, allocation.seat_count)
        #: [member, partner, the member's seat]. The partner has the other seats.
        self.mean_returns = np.zeros(shape)
        self.episode_weights = np.zeros(shape)
        #: [member, frozen partner, seat]: the share of episodes with an outcome. It never affects training.
        self.partner_success_rates = np.zeros((member_count, allocation.frozen_partner_count, shape[2]))
        #: The iterations that each member has played since it was initialised.
        self.ages = np.zeros(member_count, np.int64)
        #: Each member's latest mean return with its rivals.
        self.rival_returns = np.full(member_count, np.nan)
        #: Each environment's first return, which nearly untrained members earned.
        self.first_returns = np.full(allocation.env_count, np.nan)
        #: The mean episode length in the latest iteration in which any ended.
        self.episode_length = np.full((), np.nan)
        #: [member, outcome]: recent self-play episodes. The last column counts those without an outcome.
        self.outcome_counts = np.zeros((member_count, 1))
        self.outcome_names: list[Outcome] | None = None
        #: [member, (mean, variance), value]: running moments of self-play observations. Empty if unknown.
        self.occupancy_moments = np.zeros(0)

    @property
    def random_policy_return(self) -> float:
        """The mean of each environment's first return. The earliest episodes to end would be biased."""
        known_returns = self.first_returns[~np.isnan(self.first_returns)]
        return float(known_returns.mean()) if known_returns.size else np.nan

    def returns(self) -> np.ndarray:
        """Return `[member, partner]` means over all seat orders, which are NaN until each has been played."""
        means = self._get_known_means()[:, : self.allocation.members].mean(axis=2)
        if self.allocation.seat_count == 2:
            return means
        both_roles = np.stack([means, means.T])
        return np.where(np.isnan(both_roles), both_roles[::-1], both_roles).mean(axis=0)

    def get_member_returns(self) -> np.ndarray:
        """Return each member's self-play return or, with frozen partners, its mean return with those."""
        if not self.allocation.frozen_partner_count:
            return self.returns().diagonal()
        return np.ma.masked_invalid(self.get_frozen_partner_returns()).mean(axis=1).filled(np.nan)

    def get_frozen_partner_returns(self) -> np.ndarray:
        """Return `[member, frozen partner]` means over the seats, NaN until each has been played."""
        return self._get_known_means()[:, self.allocation.members :].mean(axis=2)

    def get_frozen_partner_success(self) -> np.ndarray:
        """Likewise for success. Pooling would overweight the seat whose episodes end sooner."""
        is_known = self.episode_weights[:, self.allocation.members :] > 0
        return np.where(is_known, self.partner_success_rates, np.nan).mean(axis=2)

    def get_outcome_shares(self) -> np.ndarray:
        """Return the `[member, outcome]` shares of recent self-play episodes."""
        return self.outcome_counts[:, :-1] / self.outcome_counts.sum(axis=1, keepdims=True).clip(min=1)

    def record_episodes(self, episodes: Episodes) -> None:
        """Add one iteration's episodes, and age the members by one."""
        allocation = self.allocation
        self.ages += 1
        # An episode with a takeover belongs to no single pair.
        episodes = episodes.select_rows(allocation.get_takeover_members(episodes.env_indices) == NO_POLICY)
        episodes = Episodes.concatenate([episodes.sort_by_env()], self.outcome_names)
        locations = allocation.locate_envs(episodes.env_indices)
        partner_seats = (locations.seats + 1) % allocation.seat_count
        partners = episodes.policy_mappings[np.arange(len(partner_seats)), partner_seats]
        self._update_pair_means(episodes, locations, partners)
        self._update_rival_returns(episodes, locations, partners)
        self._update_first_returns(episodes)
        self._update_outcome_counts(episodes, locations)
        if len(episodes.lengths):
            self.episode_length = np.array(episodes.lengths.mean())

    def reset_members(self, members: np.ndarray) -> None:
        """Discard the statistics of `members`, which have been reinitialised."""
        self.episode_weights[members] = 0
        self.episode_weights[:, members] = 0
        self.outcome_counts[members] = 0
        self.ages[members] = 0

    def get_state(self) -> Arrays:
        """Return the arrays by their checkpoint keys. `outcome_names` is saved beside them."""
        return {key: getattr(self, attribute) for key, attribute in STATE_ATTRIBUTES.items()}

    def set_state(self, state: Arrays, outcome_names: list[Outcome] | None) -> None:
        """Restore the result of `get_state`. Raises InputError if a key is missing or unknown."""
        if mismatched_keys := state.keys() ^ STATE_ATTRIBUTES.keys():
            raise InputError(
                f"the checkpoint's statistics have missing or unknown keys: {sorted(mismatched_keys)}"
            )
        for key, attribute in STATE_ATTRIBUTES.items():
            setattr(self, attribute, state[key])
        self.outcome_names = outcome_names

    def _get_known_means(self) -> np.ndarray:
        return np.where(self.episode_weights > 0, self.mean_returns, np.nan)

    def _update_pair_means(self, episodes: Episodes, locations: EnvLocations, partners: np.ndarray) -> None:
        member_count = self.allocation.members
        shape = self.mean_returns.shape
        cells = np.ravel_multi_index((locations.members, partners, locations.seats), shape)

        def sum_by_cell(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(cells, values, self.mean_returns.size).reshape(shape).astype(float)

        counts = sum_by_cell(None)
        return_sums = sum_by_cell(episodes.returns)
        diagonal = np.arange(member_count)
        for totals in (counts[:, :member_count], return_sums[:, :member_count]):
            self_play_totals = totals[diagonal, diagonal].sum(axis=1, keepdims=True)
            if self.allocation.seat_count == 2:  # i with j in one seat is j with i in the other
                totals += totals.transpose(1, 0, 2)[..., ::-1].copy()
            totals[diagonal, diagonal] = self_play_totals
        decayed_weights = (self.decay * self.episode_weights).clip(min=MIN_WEIGHT)
        self.episode_weights = np.where(self.episode_weights > 0, decayed_weights, 0) + counts
        weights = self.episode_weights.clip(min=MIN_WEIGHT)
        self.mean_returns += (return_sums - counts * self.mean_returns) / weights
        if self.allocation.frozen_partner_count:
            success_counts = sum_by_cell(episodes.outcomes != NO_OUTCOME)[:, member_count:]
            expected_counts = counts[:, member_count:] * self.partner_success_rates
            self.partner_success_rates += (success_counts - expected_counts) / weights[:, member_count:]

    def _update_rival_returns(
        self, episodes: Episodes, locations: EnvLocations, partners: np.ndarray
    ) -> None:
        allocation = self.allocation
        is_cross_play = locations.offsets >= allocation.self_play_env_count
        is_rival = is_cross_play & (locations.offsets < allocation.trained_envs_per_member)
        # A member whose rival environments are spent on self-play meets the others only in probes.
        self_playing_members = locations.members[is_rival & (partners == locations.members)]
        is_rival = np.where(np.isin(locations.members, self_playing_members), is_cross_play, is_rival)
        is_rival &= partners != locations.members
        members = locations.members[is_rival]
        counts = np.bincount(members, minlength=allocation.members)
        return_sums = np.bincount(members, episodes.returns[is_rival], allocation.members)
        np.divide(return_sums, counts, out=self.rival_returns, where=counts > 0)

    def _update_first_returns(self, episodes: Episodes) -> None:
        has_no_pretrained = (episodes.policy_mappings >= self.allocation.pretrained_member_count).all(axis=1)
        is_candidate = np.isnan(self.first_returns[episodes.env_indices]) & has_no_pretrained
        env_indices, first_rows = np.unique(episodes.env_indices[is_candidate], return_index=True)
        self.first_returns[env_indices] = episodes.returns[is_candidate][first_rows]

    def _update_outcome_counts(self, episodes: Episodes, locations: EnvLocations) -> None:
        self.outcome_names = episodes.outcome_names
        old_counts = self.outcome_counts
        if new_name_count := len(self.outcome_names or ()) + 1 - old_counts.shape[1]:
            old_counts = np.insert(old_counts, [NO_OUTCOME] * new_name_count, 0, axis=1)
        new_counts = np.zeros_like(old_counts)
        is_self_play = locations.offsets < self.allocation.self_play_env_count
        np.add.at(new_counts, (locations.members[is_self_play], episodes.outcomes[is_self_play]), 1)
        free_capacity = (OUTCOME_WINDOW_EPISODES - new_counts.sum(axis=1, keepdims=True)).clip(min=0)
        kept_share = (free_capacity / old_counts.sum(axis=1, keepdims=True).clip(min=1)).clip(max=1)
        self.outcome_counts = new_counts + old_counts * kept_share
