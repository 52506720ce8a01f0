"""The stepping loop that training and evaluation share.

A *policy mapping* is `[env, seat]`: the index of the policy in each seat. Every random number in an episode
derives from the seed, the environment's index and the episode's number, so an environment behaves the same in
any batch and any process.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from lipo_envs import NO_OUTCOME, BatchedEnv, EnvError
from lipo_envs.core.errors import wrap_user_errors
from lipo_rllib.rollout.episode_rng import derive_integers, derive_keys, derive_uniforms
from lipo_rllib.rollout.episodes import Episodes
from lipo_rllib.utils.seeding import EpisodeStream

Arrays = dict[str, np.ndarray]
NO_POLICY = -1


class Controller(Protocol):
    """Chooses the actions of some of the policies that a policy mapping names."""

    def prepare_inference(self, stepper: "EnvStepper") -> None:
        """Prepare for the stepper's `policy_mapping` and `next_policy_mapping`."""

    def reset_episode_state(self, stepper: "EnvStepper", env_indices: np.ndarray) -> None:
        """Start new episodes in `env_indices`."""

    def compute_actions(self, stepper: "EnvStepper") -> None:
        """Write the actions of its policies into `stepper.actions`."""


class EnvStepper:
    """Steps a batch of environments, and starts a new episode wherever one ends.

    Args:
        env: The batch.
        env_name: How error messages name it.
        controllers: They act in this order.
        seed: The seed of all episodes.
        max_episode_steps: A longer episode raises EnvError.
        first_env_index: The index of the batch's first environment among all of a run's.
    """

    def __init__(
        self,
        env: BatchedEnv,
        env_name: str,
        controllers: Sequence[Controller],
        seed: int,
        max_episode_steps: int,
        first_env_index: int = 0,
    ) -> None:
        self.env = env
        self.env_name = env_name
        self.controllers = controllers
        self.max_episode_steps = max_episode_steps
        self.first_env_index = first_env_index
        env_count = env.num_games
        seat_count = env.layout.num_seats
        self.env_keys = derive_keys(
            np.full(env_count, seed, np.uint64), first_env_index + np.arange(env_count)
        )
        self.episode_numbers = np.zeros(env_count, np.int64)
        self.episode_keys = np.zeros(env_count, np.uint64)
        self.step_counts = np.zeros(env_count, np.int64)
        self.returns = np.zeros(env_count)
        #: [env, seat]: the team's reward since the seat last acted.
        self.rewards_since_last_action = np.zeros((env_count, seat_count))
        self.policy_mapping = np.zeros((env_count, seat_count), np.int64)
        self.next_policy_mapping = self.policy_mapping.copy()
        #: [env]: the policy that takes every seat when a controller's `switch_partner` is called, if any.
        self.takeover_members = np.full(env_count, NO_POLICY)
        self.actions = np.zeros((env_count, seat_count, env.layout.action_size), env.layout.action_dtype)

    def start_episodes(self, policy_mapping: np.ndarray, first_episode: int = 0) -> None:
        """Discard the episodes in progress, and start the one after `first_episode` in every environment."""
        self.step_counts[:] = 0
        self.episode_numbers[:] = first_episode
        self.set_policy_mapping(policy_mapping)
        self._reset_envs(np.arange(len(self.step_counts)))

    def set_policy_mapping(self, policy_mapping: np.ndarray) -> None:
        """Set the policies of each environment's next episode. Episodes in progress keep theirs."""
        self.next_policy_mapping[:] = policy_mapping
        np.copyto(self.policy_mapping, policy_mapping, where=(self.step_counts == 0)[:, None])
        for controller in self.controllers:
            controller.prepare_inference(self)

    def deactivate_envs(self, env_indices: np.ndarray) -> None:
        """Stop inference in `env_indices` until `start_episodes`.

        Their last actions repeat, so the environment must have no action masks.
        """
        self.policy_mapping[env_indices] = NO_POLICY
        self.next_policy_mapping[env_indices] = NO_POLICY
        self.set_policy_mapping(self.next_policy_mapping)

    def step_envs(self) -> None:
        """Take one step in every environment. Call `reset_finished_envs` before the next.

        Raises:
            EnvError: The environment raised, or a reward or an observation is not finite.
        """
        for controller in self.controllers:
            controller.compute_actions(self)
        self.rewards_since_last_action[self.env.acting] = 0
        with wrap_user_errors(self.env_name):
            self.env.step(self.actions)
            self.rewards_since_last_action += self.env.rewards[:, None]
            self.returns += self.env.rewards
            if not np.isfinite(self.returns).all():
                raise EnvError(f"a reward is {self.env.rewards[~np.isfinite(self.returns)][0]}")
            _validate_observations(self.env.observations)
        self.step_counts += 1

    def reset_finished_envs(self) -> Episodes | None:
        """Start new episodes where they have ended, and return the finished ones, or None if there are none.

        Raises:
            EnvError: An episode has reached `max_episode_steps` without ending.
        """
        env_indices = np.flatnonzero(self.env.terminated | self.env.truncated)
        episodes = None
        if len(env_indices):
            episodes = self.get_episodes(env_indices)
            self._reset_envs(env_indices)
        is_active = self.policy_mapping[:, 0] != NO_POLICY
        self.validate_episode_length(int(self.step_counts.max(where=is_active, initial=0)))
        return episodes

    def validate_episode_length(self, step_count: int) -> None:
        """Raise EnvError if an unfinished episode of `step_count` steps has reached `max_episode_steps`."""
        if step_count >= self.max_episode_steps:
            raise EnvError(
                f"{self.env_name}: an episode has not ended after {self.max_episode_steps:,} steps. "
                "Make the environment truncate it, or raise max_episode_steps"
            )

    def get_episodes(self, env_indices: np.ndarray) -> Episodes:
        """Return the episodes of `env_indices` as they are now."""
        outcomes = self.env.outcomes[env_indices]
        names = self.env.possible_outcomes
        outcome_count = len(names or ())
        is_invalid = (outcomes < NO_OUTCOME) | (outcomes >= outcome_count)
        if is_invalid.any():
            raise EnvError(
                f"{self.env_name}: outcomes[{env_indices[is_invalid][0]}]={outcomes[is_invalid][0]} is "
                f"out of range for {outcome_count} possible_outcomes"
            )
        return Episodes(
            self.first_env_index + env_indices,
            self.policy_mapping[env_indices],
            self.returns[env_indices],
            self.step_counts[env_indices],
            outcomes,
            names,
        )

    def get_state_arrays(self) -> Arrays:
        """Return the arrays, not copies, that hold the episodes in progress, by their checkpoint keys.

        The environment must declare its `state_arrays`.
        """
        env = self.env
        assert env.state_arrays is not None
        arrays = {
            "episode_numbers": self.episode_numbers,
            "keys": self.episode_keys,
            "times": self.step_counts,
            "returns": self.returns,
            "earned": self.rewards_since_last_action,
            "seating": self.policy_mapping,
            "env.observations": env.observations,
            "env.acting": env.acting,
        }
        if env.action_masks is not None:
            arrays["env.action_masks"] = env.action_masks
        return arrays | {f"env.{name}": getattr(env, name) for name in env.state_arrays}

    def sample_integers(self, env_indices: np.ndarray, stream: EpisodeStream) -> np.ndarray:
        """Return `[env, seat]` integers below 2**31, which are fixed for each episode and stream."""
        return derive_integers(self.episode_keys[env_indices], int(stream), self.policy_mapping.shape[1])

    def sample_uniforms(self) -> np.ndarray:
        """Return this step's numbers strictly between 0 and 1, in the shape of `actions`."""
        uniforms = derive_uniforms(self.episode_keys, self.step_counts, self.actions[0].size)
        return uniforms.reshape(self.actions.shape)

    def _reset_envs(self, env_indices: np.ndarray) -> None:
        self.episode_numbers[env_indices] += 1
        self.episode_keys[env_indices] = derive_keys(
            self.env_keys[env_indices], self.episode_numbers[env_indices]
        )
        self.step_counts[env_indices] = 0
        self.returns[env_indices] = 0
        self.rewards_since_last_action[env_indices] = 0
        self.policy_mapping[env_indices] = self.next_policy_mapping[env_indices]
        with wrap_user_errors(self.env_name):
            self.env.reset(env_indices, self.sample_integers(env_indices, EpisodeStream.ENV_SEED)[:, 0])
            _validate_observations(self.env.observations[env_indices])
        for controller in self.controllers:
            controller.reset_episode_state(self, env_indices)


def _validate_observations(observations: np.ndarray) -> None:
    if observations.dtype.kind == "f" and not np.isfinite(observations).all():
        raise EnvError(f"an observation holds {observations[~np.isfinite(observations)][0]}")
