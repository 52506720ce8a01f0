"""Collects a rollout fragment from a range of the training environments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from lipo_envs import InputError
from lipo_envs.source import EnvSource
from lipo_rllib.config.schedules import evaluate_schedule
from lipo_rllib.config.settings import Settings
from lipo_rllib.models.policy import Policy
from lipo_rllib.rollout.controllers import NetworkController, get_block_size
from lipo_rllib.rollout.env_stepper import NO_POLICY, Arrays, Controller, EnvStepper
from lipo_rllib.rollout.episodes import Episodes
from lipo_rllib.training.env_allocation import EnvAllocation
from lipo_rllib.training.sample import Sample, pad_first_axis
from lipo_rllib.utils.seeding import EpisodeStream

EPISODES_PER_ITERATION = 2**24  # spaces out episode numbers, so that a fresh start repeats no earlier seed


@dataclass(frozen=True)
class RolloutSpec:
    """What a method needs of collection beyond the defaults."""

    #: Whether frames hold the observations after terminal steps, and not only after truncations.
    records_terminal_observations: bool = False
    #: Whether frames hold action masks, for methods that maximise over the next actions.
    records_frame_masks: bool = False
    #: Whether steps hold each seat's `event_counts`, and the team's `env_rewards` without shaping.
    records_events: bool = False
    #: The schedule of a greedy policy's probability of a random action.
    exploration: float | dict[int, float] = 0.0
    #: Returns the controllers of the frozen partners, for a number of environments.
    create_partner_controllers: Callable[[int], Sequence[Controller]] | None = None
    #: Stateless controllers that act last, and can overwrite the actions of frozen partners.
    partner_action_overrides: Sequence[Controller] = ()
    #: Changes the frozen partners of the episodes in progress, before each fragment.
    switch_partners: Callable[[EnvStepper], None] | None = None
    #: Returns further `[env, seat, ...]` columns of a step, from the controllers, of which members' is first.
    get_step_columns: Callable[[Sequence[Controller]], Arrays] | None = None


class RolloutCollector:
    """Steps the environments in `env_range`. Episodes continue from one iteration into the next."""

    def __init__(
        self,
        source: EnvSource,
        policy: Policy,
        allocation: EnvAllocation,
        settings: Settings,
        spec: RolloutSpec,
        env_range: range,
    ) -> None:
        self.settings = settings
        self.spec = spec
        #: The weight of the environment's shaped rewards in the next rollout.
        self.shaping_weight = 1.0
        self.fragment_length = settings.rollout_fragment_length
        env_count = len(env_range)
        seat_count = allocation.seat_count
        block_size = get_block_size(allocation.envs_per_member * seat_count)
        self.controller = NetworkController(policy, torch.empty(0), env_count, block_size)
        partners = spec.create_partner_controllers(env_count) if spec.create_partner_controllers else []
        self._network_partners = [partner for partner in partners if isinstance(partner, NetworkController)]
        env = source.make(env_count)
        env.show_endings = spec.records_terminal_observations
        env.counts_events = spec.records_events
        self.stepper = EnvStepper(
            env,
            source.display_name,
            [self.controller, *partners, *spec.partner_action_overrides],
            settings.seed,
            settings.max_episode_steps,
            env_range.start,
        )
        #: Whether episodes in progress can be saved. The internal state of a custom policy cannot.
        self.can_save_state = env.state_arrays is not None and len(self._network_partners) == len(partners)

        #: Each sample row's index into the flattened `[env, seat]`.
        self.rows = np.flatnonzero(allocation.get_trained_seat_mask()[env_range.start : env_range.stop])
        self.row_envs, seats = np.divmod(self.rows, seat_count)
        self.member_indices = (env_range.start + self.row_envs) // allocation.envs_per_member
        self.partner_rows = self.row_envs * seat_count + (seats + 1) % seat_count
        observed_seats = (seats[:, None] + 1 + np.arange(allocation.critic_observed_seat_count)) % seat_count
        self.observed_rows = self.row_envs[:, None] * seat_count + observed_seats

        self.stepper.takeover_members = allocation.get_takeover_members(np.array(env_range))
        self._takeover_envs = np.flatnonzero(self.stepper.takeover_members != NO_POLICY)
        #: A takeover happens at a step that is uniform over the length of the environment's last episode.
        self.last_episode_lengths = np.zeros(env_count, np.int64)

    def start_episodes(self, actors: np.ndarray, policy_mapping: np.ndarray, iteration: int) -> None:
        """Discard the episodes in progress, and start those that belong to `iteration`."""
        self.controller.weights = torch.from_numpy(actors)
        self.stepper.start_episodes(policy_mapping, iteration * EPISODES_PER_ITERATION)

    def get_state(self) -> Arrays | None:
        """Return a copy of the episodes in progress, `[env, ...]`, or None if they cannot be saved."""
        if not self.can_save_state:
            return None
        return {key: array.copy() for key, array in self.get_state_arrays().items()}

    def set_state(self, state: Arrays) -> None:
        """Continue the episodes of `get_state`. Raises InputError if a key is missing or unknown."""
        arrays = self.get_state_arrays()
        if mismatched_keys := state.keys() ^ arrays.keys():
            raise InputError(
                f"the checkpoint's episodes have missing or unknown keys: {sorted(mismatched_keys)}"
            )
        for key, array in arrays.items():
            array[:] = state[key]

    def get_state_arrays(self) -> Arrays:
        """Return the arrays, not copies, that `get_state` saves, by their checkpoint keys."""
        arrays = self.stepper.get_state_arrays() | self.controller.get_state_arrays()
        arrays["lengths"] = self.last_episode_lengths
        for index, partner in enumerate(self._network_partners):
            arrays |= {f"frozen{index}.{key}": array for key, array in partner.get_state_arrays().items()}
        return arrays

    def collect_rollout(self, actors: np.ndarray, policy_mapping: np.ndarray, iteration: int) -> Sample:
        """Take `rollout_fragment_length` steps with the `[member, parameter]` actors.

        `policy_mapping` holds for episodes that have not taken their first step.
        """
        stepper = self.stepper
        env = stepper.env
        self.controller.weights = torch.from_numpy(actors)
        self.controller.exploration = min(1.0, evaluate_schedule(self.spec.exploration, iteration))
        if self.spec.switch_partners is not None:
            self.spec.switch_partners(stepper)
        stepper.set_policy_mapping(policy_mapping)

        frames = RolloutBuffer(self.fragment_length + 2)
        steps = RolloutBuffer(self.fragment_length)
        final_frame_counts = np.zeros(len(self.rows), np.int64)
        finished_episodes = [stepper.get_episodes(np.zeros(0, np.int64))]
        for time in range(self.fragment_length):
            frames.write_time_step(time, self._get_frame())
            masks = {} if env.action_masks is None else {"masks": self._select_rows(env.action_masks)}
            stepper.step_envs()

            # To the critics, a takeover truncates the cross-play episode.
            is_switching = self._get_switch_mask()
            terminated = env.terminated[self.row_envs]
            done = (env.terminated | env.truncated | is_switching)[self.row_envs]
            next_frame_indices = np.full(len(self.rows), time + 1)
            final_rows = np.flatnonzero(done & (env.show_endings | ~terminated))
            if final_rows.size:
                final_frame_counts[final_rows] += 1
                next_frame_indices[final_rows] = self.fragment_length + final_frame_counts[final_rows]
                frames.write_rows(next_frame_indices[final_rows], final_rows, self._get_frame())

            rewards = env.rewards[self.row_envs]
            if env.shaped_rewards is not None:
                rewards += self.shaping_weight * env.shaped_rewards.sum(axis=1)[self.row_envs]
            transition = {
                "rewards": rewards,
                "terminated": terminated,
                "done": done,
                "next_frame_indices": next_frame_indices,
            }
            if self.spec.records_events and env.event_counts is not None:
                transition["event_counts"] = self._select_rows(env.event_counts)
                transition["env_rewards"] = env.rewards[self.row_envs]
            steps.write_time_step(time, self._get_action_columns() | transition | masks)

            if is_switching.any():
                self.controller.switch_partner(stepper, np.flatnonzero(is_switching))
            if episodes := stepper.reset_finished_envs():
                self.last_episode_lengths[episodes.env_indices - stepper.first_env_index] = episodes.lengths
                finished_episodes.append(episodes)
        frames.write_time_step(self.fragment_length, self._get_frame())

        frame_count = self.fragment_length + 1 + final_frame_counts.max(initial=0)
        return Sample(
            {name: array[:frame_count] for name, array in frames.arrays.items()},
            steps.arrays,
            Episodes.concatenate(finished_episodes),
            self.member_indices,
        )

    def close(self) -> None:
        self.stepper.env.close()

    def _get_switch_mask(self) -> np.ndarray:
        """Return whether each environment's takeover member takes over after this step."""
        env_indices = self._takeover_envs
        is_switching = np.zeros(len(self.last_episode_lengths), bool)
        if env_indices.size:
            integers = self.stepper.sample_integers(env_indices, EpisodeStream.PARTNER_SWITCH)[:, 0]
            switch_steps = 1 + integers % (self.last_episode_lengths[env_indices] - 1).clip(min=1)
            is_switching[env_indices] = self.stepper.step_counts[env_indices] == switch_steps
        return is_switching

    def _get_frame(self) -> Arrays:
        stepper = self.stepper
        env = stepper.env
        controller = self.controller
        observations = controller.policy.select_recorded_values(env.observations)
        vectors = controller.policy.select_vector(observations)
        flat_vectors = vectors.reshape(stepper.policy_mapping.size, vectors.shape[2])
        frame = {
            "observations": self._select_rows(observations),
            "other_observations": flat_vectors.take(self.observed_rows, axis=0),
            "acting": self._select_rows(env.acting),
            "latents": self._select_rows(controller.latents),
            "hidden_states": self._select_rows(controller.hidden_states),
            "partners": stepper.policy_mapping.take(self.partner_rows),
            "continues": stepper.step_counts[self.row_envs] > 0,
        }
        if controller.policy.previous_step_size:
            frame["previous_steps"] = self._select_rows(controller.encode_previous_step(stepper))
        if self.spec.records_frame_masks and env.action_masks is not None:
            frame["masks"] = self._select_rows(env.action_masks)
        return frame

    def _get_action_columns(self) -> Arrays:
        columns = {"actions": self.controller.actions, "log_probs": self.controller.log_probs}
        if self.spec.get_step_columns is not None:
            columns |= self.spec.get_step_columns(self.stepper.controllers)
        return {name: self._select_rows(values) for name, values in columns.items()}

    def _select_rows(self, values: np.ndarray) -> np.ndarray:
        """Convert `[env, seat, ...]` to the sample's `[row, ...]`."""
        env_count, seat_count, *value_shape = values.shape
        return values.reshape(env_count * seat_count, *value_shape).take(self.rows, axis=0)


class RolloutBuffer:
    """Named `[time, row, ...]` arrays, which take their shapes and dtypes from the first values written."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.arrays: Arrays = {}

    def write_time_step(self, time: int, columns: Arrays) -> None:
        if not self.arrays:
            self.arrays = {
                name: np.zeros((self.capacity, *values.shape), values.dtype)
                for name, values in columns.items()
            }
        for name, values in columns.items():
            self.arrays[name][time] = values

    def write_rows(self, times: np.ndarray, rows: np.ndarray, columns: Arrays) -> None:
        """Write each of `rows` at its own time, and grow the buffer if that is needed."""
        if times.max() >= self.capacity:
            self.capacity *= 2
            self.arrays = {name: pad_first_axis(array, self.capacity) for name, array in self.arrays.items()}
        for name, values in columns.items():
            self.arrays[name][times, rows] = values[rows]
