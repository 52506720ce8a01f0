"""Runs exactly the same number of episodes for each of a list of policy mappings."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from lipo_envs import InputError
from lipo_envs.core.batched_env import Outcome
from lipo_envs.source import EnvSource
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.rollout.env_stepper import Controller, EnvStepper, Episodes

#: Training's seeds are below this, so adding it gives episodes that no member has trained on.
SEED_LIMIT = 2**32
EPISODE_NUMBERS_PER_BATCH = 2**32
MAX_TOTAL_EPISODES = 300_000_000
SIGNIFICANT_STANDARD_ERRORS = 4
#: In a large batch inference dominates, and it is faster when few members' weights are read.
LARGE_BATCH_SIZE = 256
MAPPINGS_PER_LARGE_BATCH = 8
#: Once a smaller fraction of the active environments has episodes left, inference skips the others.
DEACTIVATION_THRESHOLD = 0.75


@dataclass(frozen=True)
class EvaluationConfig:
    source: EnvSource
    episodes: int  # for each policy mapping
    max_env_count: int  # stepped at once
    seed: int
    max_episode_steps: int
    show_progress: bool = False
    #: Whether an episode depends on the earlier ones of the same environment instance, as with levels.
    has_persistent_state: bool = False


class EpisodeStatistics:
    """Sums over `episodes` episodes for each row of the `[mapping, seat]` policy mappings.

    Attributes:
        outcome_counts: `[policy, outcome]`, of self-play only.
        outcome_names: None if the environment names no outcomes.
    """

    def __init__(self, policy_mappings: np.ndarray, episodes: int) -> None:
        self.policy_mappings = policy_mappings
        self.episodes = episodes
        self.return_sums = np.zeros(len(policy_mappings))
        self.success_counts = np.zeros(len(policy_mappings))
        self.outcome_counts = np.zeros((policy_mappings.max() + 1, 0))
        self.outcome_names: list[Outcome] | None = None
        self.max_episode_length = 0
        self._length_sums = np.zeros(len(policy_mappings))
        self._squared_return_sums = np.zeros(len(policy_mappings))
        self._is_self_play = (policy_mappings == policy_mappings[:, :1]).all(axis=1)

    def record_episodes(self, mapping_indices: np.ndarray, episodes: Episodes) -> None:
        is_success = episodes.outcomes >= 0
        np.add.at(self.return_sums, mapping_indices, episodes.returns)
        np.add.at(self._squared_return_sums, mapping_indices, episodes.returns**2)
        np.add.at(self._length_sums, mapping_indices, episodes.lengths.astype(float))
        np.add.at(self.success_counts, mapping_indices[is_success], 1.0)
        self.max_episode_length = int(episodes.lengths.max(initial=self.max_episode_length))
        if episodes.outcome_names is None:
            return
        # An environment that does not declare its outcomes lists them as they occur.
        self.outcome_names = list(dict.fromkeys([*(self.outcome_names or ()), *episodes.outcome_names]))
        if new_count := len(self.outcome_names) - self.outcome_counts.shape[1]:
            self.outcome_counts = np.pad(self.outcome_counts, [(0, 0), (0, new_count)])
        column_by_name = {name: column for column, name in enumerate(self.outcome_names)}
        columns = np.array([column_by_name[name] for name in episodes.outcome_names], np.int64)
        is_counted = is_success & self._is_self_play[mapping_indices]
        policy_indices = episodes.policy_mappings[is_counted, 0]
        np.add.at(self.outcome_counts, (policy_indices, columns[episodes.outcomes[is_counted]]), 1.0)

    def get_mean_returns(self) -> np.ndarray:
        return self.return_sums / self.episodes

    def get_mean_lengths(self) -> np.ndarray:
        return self._length_sums / self.episodes

    def get_standard_errors(self) -> np.ndarray:
        variances = self._squared_return_sums / self.episodes - self.get_mean_returns() ** 2
        return np.sqrt(variances.clip(min=0) / self.episodes)

    def is_significantly_higher(self, indices: np.ndarray, other_indices: np.ndarray | int) -> np.ndarray:
        """Return whether the mappings at `indices` have clearly higher returns than those they pair with."""
        means = self.get_mean_returns()
        errors = self.get_standard_errors()
        threshold = SIGNIFICANT_STANDARD_ERRORS * np.hypot(errors[indices], errors[other_indices])
        return means[indices] - means[other_indices] > threshold


def create_ego_policy_mappings(egos: np.ndarray, partners: np.ndarray, seat_count: int) -> np.ndarray:
    """Return `[..., ego seat, seat]` mappings: each ego takes each seat in turn, and its partner the rest."""
    return np.where(np.eye(seat_count, dtype=bool), egos[..., None, None], partners[..., None, None])


def create_batch_controllers(pool: PolicyPool, policy_mapping: np.ndarray) -> list[Controller]:
    """Return `pool`'s controllers, sized for batches like the `[env, seat]` policy mapping."""
    return pool.create_controllers(len(policy_mapping), policy_mapping.size // len(np.unique(policy_mapping)))


def run_episodes(
    pool: PolicyPool, policy_mappings: np.ndarray, config: EvaluationConfig
) -> EpisodeStatistics:
    """Run `config.episodes` episodes for each row of the `[mapping, seat]` indices into `pool`.

    Raises:
        InputError: `config.episodes` is below 1, or the total would exceed MAX_TOTAL_EPISODES.
    """
    mapping_count = len(policy_mappings)
    max_episodes = MAX_TOTAL_EPISODES // mapping_count
    if not 1 <= config.episodes <= max_episodes:
        raise InputError(f"episodes must be from 1 to {max_episodes:,} here, not {config.episodes:,}")
    statistics = EpisodeStatistics(policy_mappings, config.episodes)
    progress_bar = tqdm(
        total=mapping_count * config.episodes,
        desc="evaluating",
        unit=" episodes",
        unit_scale=True,
        disable=None if config.show_progress else True,  # None shows it on a terminal only
        delay=2,
        leave=False,
    )
    with progress_bar, closing(iterate_batches(pool, policy_mappings, config)) as batches:
        for batch in batches:
            for episodes in batch.run_episodes():
                statistics.record_episodes(batch.mapping_indices[episodes.env_indices], episodes)
                progress_bar.update(len(episodes.env_indices))
    return statistics


class EpisodeBatch:
    """Environments that are stepped together until each has played its quota of episodes.

    Attributes:
        mapping_indices: `[env]`: the row of the policy mappings that each environment plays.
        remaining_counts: `[env]`: the episodes that each has yet to finish.
    """

    def __init__(
        self,
        stepper: EnvStepper,
        policy_mappings: np.ndarray,
        schedule: tuple[np.ndarray, np.ndarray],
        batch_index: int,
    ) -> None:
        """Take the row `batch_index` of `schedule`, which has the form of `schedule_episodes`' result."""
        mapping_indices, quotas = schedule
        self.stepper = stepper
        self.mapping_indices = mapping_indices[batch_index]
        self.remaining_counts = quotas[batch_index].copy()
        self._policy_mapping = policy_mappings[self.mapping_indices]
        self._episode_number = batch_index * EPISODE_NUMBERS_PER_BATCH
        self._first_episode_indices = quotas[:batch_index].sum() + quotas[batch_index].cumsum()
        self._first_episode_indices -= quotas[batch_index]

    def get_episode_indices(self, env_indices: np.ndarray) -> np.ndarray:
        """Return the index of each one's current episode among all batches', which are sorted by mapping."""
        finished_counts = self.stepper.episode_numbers[env_indices] - self._episode_number - 1
        return self._first_episode_indices[env_indices] + finished_counts

    def run_episodes(self, step_envs: Callable[[], None] | None = None) -> Iterator[Episodes]:
        """Yield the finished episodes. `step_envs`, if given, is called in place of the stepper's method."""
        stepper = self.stepper
        step_envs = step_envs or stepper.step_envs
        stepper.start_episodes(self._policy_mapping, self._episode_number)
        active_count = len(self.remaining_counts)
        can_deactivate = active_count >= LARGE_BATCH_SIZE and stepper.env.action_masks is None
        while unfinished_count := int(np.count_nonzero(self.remaining_counts)):
            if can_deactivate and unfinished_count < DEACTIVATION_THRESHOLD * active_count:
                stepper.deactivate_envs(np.flatnonzero(self.remaining_counts == 0))
                active_count = unfinished_count
            step_envs()
            if episodes := stepper.reset_finished_envs():
                episodes = episodes.select_rows(self.remaining_counts[episodes.env_indices] > 0)
                self.remaining_counts[episodes.env_indices] -= 1
                yield episodes


def iterate_batches(
    pool: PolicyPool,
    policy_mappings: np.ndarray,
    config: EvaluationConfig,
    stepper_class: type[EnvStepper] = EnvStepper,
) -> Generator[EpisodeBatch, None, None]:
    """Yield batches that together play `config.episodes` episodes for each row of `policy_mappings`.

    Run each batch before taking the next. Closing the generator closes the environments.
    """
    if config.has_persistent_state:
        # Each mapping gets one new environment for all its episodes, so that all see the same sequence.
        mapping_indices, quotas = schedule_episodes(len(policy_mappings), 1, config.max_env_count)
        quotas = quotas * config.episodes
    else:
        mapping_indices, quotas = schedule_episodes(
            len(policy_mappings), config.episodes, config.max_env_count
        )
    controllers = create_batch_controllers(pool, policy_mappings[mapping_indices[0]])
    source = config.source
    with ExitStack() as env_stack:
        for batch_index in range(len(quotas)):
            if batch_index == 0 or config.has_persistent_state:
                env_stack.close()
                env = env_stack.enter_context(closing(source.make(quotas.shape[1])))
                stepper = stepper_class(
                    env, source.display_name, controllers, SEED_LIMIT + config.seed, config.max_episode_steps
                )
            yield EpisodeBatch(stepper, policy_mappings, (mapping_indices, quotas), batch_index)


def schedule_episodes(mapping_count: int, episodes: int, max_env_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two `[batch, env]` arrays: each environment's policy mapping index, and its episode quota.

    The quotas are fixed in advance, since taking the first episodes to finish would favour short ones. They
    are as even as possible, since an environment is stepped until its whole batch is finished.
    """
    mappings_per_batch = mapping_count
    if max_env_count >= LARGE_BATCH_SIZE:
        mappings_per_batch = min(mapping_count, MAPPINGS_PER_LARGE_BATCH)
    envs_per_mapping = _get_even_chunk_size(episodes, max(1, max_env_count // mappings_per_batch))
    mapping_indices = np.repeat(np.arange(mapping_count), envs_per_mapping)
    quotas = np.tile((episodes + np.arange(envs_per_mapping)) // envs_per_mapping, mapping_count)
    batch_size = _get_even_chunk_size(len(mapping_indices), max_env_count)
    padding = (0, -len(mapping_indices) % batch_size)
    return (
        np.pad(mapping_indices, padding).reshape(-1, batch_size),
        np.pad(quotas, padding).reshape(-1, batch_size),
    )


def _get_even_chunk_size(total: int, max_size: int) -> int:
    """Return the smallest size that splits `total` into as few chunks as `max_size` does."""
    chunk_count = math.ceil(total / max_size)
    return math.ceil(total / chunk_count)
