"""Many `PartnerEnv`s as one Gymnasium vector environment, whose partners act in batches."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from lipo_envs import BatchedEnv, EnvError, InputError
from lipo_envs.adapters.from_pettingzoo import OUTCOME_KEY, PettingZooBatch
from lipo_envs.core.space_layout import MASK_KEY
from lipo_envs.source import EnvSource
from lipo_rllib.populations.batched_spaces import (
    flatten_action_batch,
    read_observation_batch,
    replace_illegal_actions,
)
from lipo_rllib.populations.partner_env import (
    DEFAULT_MAX_EPISODE_STEPS,
    MAX_RESET_ATTEMPTS,
    METADATA,
    PartnerSampler,
    load_partners,
)
from lipo_rllib.populations.pausable_env import PausableEnv
from lipo_rllib.populations.policy_pool import PolicySpec
from lipo_rllib.rollout.env_stepper import EnvStepper

MAX_ENV_COUNT = 100_000
AUTORESET_MODES = (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP)


class PartnerVectorEnv(VectorEnv):
    """`num_envs` copies of `PartnerEnv`, which documents the other arguments. See docs/generalist.md.

    Args:
        autoreset_mode: Gymnasium's `AutoresetMode.NEXT_STEP` or `AutoresetMode.SAME_STEP`.
    """

    def __init__(
        self,
        partners: PolicySpec | Iterable[PolicySpec],
        env: EnvSource | str | None = None,
        *,
        num_envs: int = 1,
        seat: int | None = None,
        partner: int | None = None,
        render_mode: str | None = None,
        max_episode_steps: int = DEFAULT_MAX_EPISODE_STEPS,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        self.closed = True  # Gymnasium's finalizer calls `close`, also if this constructor raises
        if not (isinstance(num_envs, int | np.integer) and 1 <= num_envs <= MAX_ENV_COUNT):
            raise InputError(f"num_envs must be an integer from 1 to {MAX_ENV_COUNT:,}, not {num_envs!r}")
        mode_names = [mode.value for mode in AUTORESET_MODES]
        if autoreset_mode not in (*AUTORESET_MODES, *mode_names):
            raise InputError(f"autoreset_mode must be one of {mode_names}, not {autoreset_mode!r}")
        pool = load_partners(partners, render_mode)
        source = pool.resolve_env_source(env)
        with closing(source.make(1)) as probe_env:
            choices = {"seat": seat, "partner": partner}
            self._sampler = PartnerSampler(pool, probe_env, source.display_name, choices)

        self.num_envs = num_envs = int(num_envs)
        self.partner_names = pool.names
        self.render_mode = render_mode
        self.metadata = METADATA | {"autoreset_mode": AutoresetMode(autoreset_mode)}
        self.single_observation_space, self.single_action_space = self._sampler.copy_spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

        is_pettingzoo = isinstance(probe_env, PettingZooBatch)
        self._env: BatchedEnv = PausableEnv(source, num_envs) if is_pettingzoo else source.make(num_envs)
        self.closed = False
        self._env.show_endings = True
        rows_per_partner = num_envs * (self._env.layout.num_seats - 1) // len(pool)
        controllers = pool.create_controllers(num_envs, rows_per_partner)
        # The stepper would count paused steps too, so `_step_active_envs` enforces max_episode_steps.
        self._stepper = EnvStepper(self._env, source.display_name, controllers, 0, np.iinfo(np.int64).max)
        self._max_episode_steps = max_episode_steps
        self._env_indices = np.arange(num_envs)
        self._has_started = False
        # The rest is `[env]`.
        self._seats = np.zeros(num_envs, np.int64)
        self._episode_lengths = np.zeros(num_envs, np.int64)
        self._reported_returns = np.zeros(num_envs)
        self._needs_reset = np.zeros(num_envs, bool)
        #: Whether the stepper's next policy mapping has already served an episode.
        self._is_mapping_used = np.zeros(num_envs, bool)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        """Start new episodes. `options` can fix their `seat` and their `partner`, until the next `reset`."""
        super().reset(seed=seed)
        self._sampler.set_options(options)
        policy_mapping = self._sampler.sample_policy_mapping(self.np_random, self.num_envs)
        self._stepper.start_episodes(policy_mapping, int(self.np_random.integers(2**62)))
        self._env.terminated[:] = self._env.truncated[:] = self._needs_reset[:] = False
        self._seats = policy_mapping.argmax(axis=1)
        self._has_started = True
        self._prepare_episodes(np.ones(self.num_envs, bool))
        return self._observe()

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Step every environment to the ego agent's next turn. Illegal actions become random legal ones."""
        if not self._has_started:
            raise InputError("no episode is in progress. Call reset() first")
        env = self._env
        is_active = ~self._needs_reset
        was_illegal = self._write_actions(actions, is_active)
        self._step_active_envs(is_active)
        is_done = self._step_until_ego_turn(is_active)
        terminated = env.terminated & is_done
        truncated = env.truncated & is_done
        rewards = np.where(is_active, self._stepper.returns - self._reported_returns, 0.0)
        self._reported_returns[:] = self._stepper.returns
        step_info = self._create_info({"illegal_action": was_illegal}, is_active)
        if env.possible_outcomes is not None and is_done.any():
            names = np.array([*env.possible_outcomes, None], object)  # NO_OUTCOME is -1
            step_info |= self._create_info({OUTCOME_KEY: names[np.where(is_done, env.outcomes, -1)]}, is_done)

        if self.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP:
            observations, info = self._reset_from_previous_step(is_done)
        else:
            observations, info = self._reset_in_same_step(is_done, step_info)
        return observations, rewards, terminated, truncated, info | step_info

    def render(self) -> Any:
        """Return a frame of each environment."""
        return None if self.render_mode is None else tuple(map(self._env.render, range(self.num_envs)))

    def close_extras(self, **kwargs: Any) -> None:
        self._env.close()

    def _reset_from_previous_step(self, is_done: np.ndarray) -> tuple[Any, dict[str, Any]]:
        self._start_episodes(self._needs_reset)
        self._needs_reset = is_done.copy()
        return self._observe()

    def _reset_in_same_step(
        self, is_done: np.ndarray, step_info: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        if not is_done.any():
            return self._observe()
        observations, info = self._observe()
        final_observations = np.full(self.num_envs, None, object)
        for index, observation in enumerate(iterate(self.observation_space, observations)):
            if is_done[index]:
                final_observations[index] = observation
        final_values = {key: value for key, value in (info | step_info).items() if not key.startswith("_")}
        final_info = {"final_obs": final_observations, "final_info": self._create_info(final_values, is_done)}
        self._start_episodes(is_done)
        observations, info = self._observe()
        return observations, info | self._create_info(final_info, is_done)

    def _write_actions(self, actions: Any, is_active: np.ndarray) -> np.ndarray:
        """Pass the ego agent's actions to the stepper, and return which of them were illegal."""
        env = self._env
        layout = env.layout
        seat = self._sampler.space_seat
        rows = np.zeros((self.num_envs, layout.action_size), layout.action_dtype)
        rows[:, layout.seat_actions[seat].columns] = flatten_action_batch(
            layout, seat, actions, self.num_envs
        )
        if self._needs_reset.any() and not isinstance(env, PausableEnv):
            # A batch steps all its copies, so these take one step of an episode that is then discarded.
            self._reset_envs(self._needs_reset)
        was_illegal = np.zeros(self.num_envs, bool)
        if env.action_masks is not None:
            is_acting = env.acting[self._env_indices, self._seats]
            masks = env.action_masks[self._env_indices, self._seats] | ~is_acting[:, None]
            was_illegal = replace_illegal_actions(layout, seat, rows, masks, self.np_random) & is_active
        self._stepper.actions[self._env_indices, self._seats] = rows
        return was_illegal

    def _step_active_envs(self, is_active: np.ndarray) -> None:
        env = self._env
        if isinstance(env, PausableEnv):
            env.set_paused(~is_active)
            self._stepper.step_envs()
            env.set_paused(env.terminated | env.truncated)
        else:
            self._stepper.step_envs()
        self._episode_lengths += is_active
        is_running = is_active & ~(env.terminated | env.truncated)
        if self._episode_lengths.max(where=is_running, initial=0) >= self._max_episode_steps:
            raise EnvError(
                f"{self._stepper.env_name}: an episode has not ended after {self._max_episode_steps:,} "
                "steps. Make the environment truncate it, or raise max_episode_steps"
            )

    def _step_until_ego_turn(self, is_selected: np.ndarray) -> np.ndarray:
        """Let the partners act in the selected environments, and return which of those are done."""
        env = self._env
        while True:
            is_done = is_selected & (env.terminated | env.truncated)
            is_waiting = is_selected & ~is_done & ~env.acting[self._env_indices, self._seats]
            if not is_waiting.any():
                return is_done
            if not isinstance(env, PausableEnv):
                raise EnvError(
                    f"{self._stepper.env_name} is a turn-based BatchedEnv, whose copies cannot be stepped "
                    "separately. Use PartnerEnv in a gymnasium.vector.SyncVectorEnv"
                )
            self._step_active_envs(is_waiting)

    def _start_episodes(self, is_selected: np.ndarray) -> None:
        if is_selected.any():
            self._reset_with_new_partners(is_selected)
            self._prepare_episodes(is_selected)

    def _prepare_episodes(self, is_new: np.ndarray) -> None:
        """Bring the episodes that were just reset to the ego agent's first turn."""
        for _ in range(MAX_RESET_ATTEMPTS):
            self._is_mapping_used |= is_new
            self._episode_lengths[is_new] = self._reported_returns[is_new] = 0
            is_new = self._step_until_ego_turn(is_new)
            if not is_new.any():
                return
            self._reset_with_new_partners(is_new)
        raise EnvError(
            f"{self._stepper.env_name}: the ego agent had no turn in {MAX_RESET_ATTEMPTS} episodes"
        )

    def _reset_with_new_partners(self, is_selected: np.ndarray) -> None:
        stepper = self._stepper
        # Setting a mapping regroups the partners' weights, so all used ones are sampled again at once.
        if (self._is_mapping_used & is_selected).any():
            policy_mapping = stepper.next_policy_mapping.copy()
            policy_mapping[self._is_mapping_used] = self._sampler.sample_policy_mapping(
                self.np_random, int(self._is_mapping_used.sum())
            )
            stepper.set_policy_mapping(policy_mapping)
            self._is_mapping_used[:] = False
        self._reset_envs(is_selected)

    def _reset_envs(self, is_selected: np.ndarray) -> None:
        """Reset exactly the selected environments, through the done flags that the stepper reads."""
        env = self._env
        terminated = env.terminated & ~is_selected
        truncated = env.truncated & ~is_selected
        env.terminated[:] = False
        env.truncated[:] = is_selected
        self._stepper.reset_finished_envs()
        env.terminated[:] = terminated
        env.truncated[:] = truncated
        self._seats = self._stepper.policy_mapping.argmax(axis=1)

    def _observe(self) -> tuple[Any, dict[str, Any]]:
        env = self._env
        seat = self._sampler.space_seat
        rows = env.observations[self._env_indices, self._seats]
        values = {"seat": self._seats.copy(), "partner": self._stepper.policy_mapping.min(axis=1)}
        part = env.layout.seat_actions[seat]
        if env.action_masks is not None and part.choices:
            values[MASK_KEY] = env.action_masks[self._env_indices, self._seats, part.mask_columns].astype(
                np.int8
            )
        return read_observation_batch(env.layout, seat, rows), self._create_info(
            values, np.ones(self.num_envs, bool)
        )

    @staticmethod
    def _create_info(values: dict[str, Any], is_present: np.ndarray) -> dict[str, Any]:
        """Return `values` with the `_key` masks by which Gymnasium says which environments have each."""
        return values | {f"_{key}": is_present.copy() for key in values}
