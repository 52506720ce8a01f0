"""How the training environments are divided among members, and among self-play, rivals and probes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lipo_rllib.config.settings import Settings
from lipo_rllib.rollout.env_stepper import NO_POLICY


class EnvLocations(NamedTuple):
    members: np.ndarray  # the member that learns from each environment
    offsets: np.ndarray  # the environment's index among that member's
    seats: np.ndarray  # that member's seat, in cross-play


@dataclass(frozen=True)
class EnvAllocation:
    """Each member has the same environments: first for self-play, then for rivals, then for probes.

    In the last two kinds the member takes one seat, and its partner the rest. They come in *pairings* of one
    environment for each seat, which share a partner. Probes only refresh the return statistics.
    """

    members: int
    seat_count: int
    self_play_env_count: int
    rival_pairing_count: int
    probe_pairing_count: int
    #: How many of the following seats' observations a seat's critics read.
    critic_observed_seat_count: int = 0
    #: In this many rival pairings, the first, the member takes over the partner's seats in mid-episode.
    takeover_pairing_count: int = 0
    #: This many members, the first, come from a trained population. They play, and are not trained.
    pretrained_member_count: int = 0
    #: Partners that do not learn. They are numbered after the members, and have no environments of their own.
    frozen_partner_count: int = 0
    #: Likewise, but they are the method's own: `Method.actors` returns their weights after the members'.
    archived_policy_count: int = 0

    @classmethod
    def from_settings(cls, settings: Settings, seat_count: int, cross_play: bool = True) -> "EnvAllocation":
        """Without `cross_play` a member has as many environments, all for self-play but one probe pairing."""
        requested_rivals = -(-settings.cross_play_games // seat_count)
        requested_probes = -(-settings.probe_games // seat_count)
        if settings.population_size == 1:
            rival_count, probe_count = 0, 0
        elif cross_play:
            rival_count, probe_count = requested_rivals, requested_probes
        else:
            rival_count, probe_count = 0, 1
        spare_env_count = (requested_rivals + requested_probes - rival_count - probe_count) * seat_count
        return cls(
            settings.population_size,
            seat_count,
            settings.self_play_games + spare_env_count,
            rival_count,
            probe_count,
            critic_observed_seat_count=min(seat_count - 1, settings.critics_see),
        )

    @property
    def policy_count(self) -> int:
        return self.members + self.frozen_partner_count + self.archived_policy_count

    @property
    def trained_envs_per_member(self) -> int:
        return self.self_play_env_count + self.rival_pairing_count * self.seat_count

    @property
    def envs_per_member(self) -> int:
        return self.trained_envs_per_member + self.probe_pairing_count * self.seat_count

    @property
    def env_count(self) -> int:
        return self.members * self.envs_per_member

    @property
    def rows_per_member(self) -> int:
        """The seats that a member learns from, each of which is a row of a sample."""
        return (self.self_play_env_count + self.rival_pairing_count) * self.seat_count

    def build_policy_mapping(self, rivals: np.ndarray, probes: np.ndarray) -> np.ndarray:
        """Return the `[env, seat]` policy mapping, from the partner in each `[member, pairing]`."""
        members = np.arange(self.members)[:, None, None]
        partners = np.concatenate([rivals, probes], axis=1)
        is_member_seat = np.eye(self.seat_count, dtype=bool)
        cross_play = np.where(is_member_seat, members[..., None], partners[..., None, None])
        cross_play = cross_play.reshape(self.members, -1, self.seat_count)
        self_play = np.broadcast_to(members, (self.members, self.self_play_env_count, self.seat_count))
        return np.concatenate([self_play, cross_play], axis=1).reshape(-1, self.seat_count)

    def get_trained_seat_mask(self) -> np.ndarray:
        """Return whether the environment's member learns from each `[env, seat]`."""
        is_trained = np.zeros((self.envs_per_member, self.seat_count), bool)
        is_trained[: self.self_play_env_count] = True
        rival_envs = slice(self.self_play_env_count, self.trained_envs_per_member)
        is_trained[rival_envs] = np.tile(np.eye(self.seat_count), (self.rival_pairing_count, 1))
        return np.tile(is_trained, (self.members, 1))

    def get_takeover_members(self, env_indices: np.ndarray) -> np.ndarray:
        """Return the member that takes over all seats of each environment in mid-episode, or NO_POLICY."""
        locations = self.locate_envs(env_indices)
        cross_play_offsets = locations.offsets - self.self_play_env_count
        takeover_env_count = self.takeover_pairing_count * self.seat_count
        has_takeover = (cross_play_offsets >= 0) & (cross_play_offsets < takeover_env_count)
        return np.where(has_takeover, locations.members, NO_POLICY)

    def locate_envs(self, env_indices: np.ndarray) -> EnvLocations:
        members, offsets = np.divmod(env_indices, self.envs_per_member)
        return EnvLocations(members, offsets, (offsets - self.self_play_env_count) % self.seat_count)
