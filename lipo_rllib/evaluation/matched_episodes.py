"""Plays the episodes by which members are compared: each plays the same initial states twice with itself."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from lipo_envs import NO_OUTCOME
from lipo_envs.core.batched_env import Outcome
from lipo_rllib.evaluation.episode_scheduler import (
    SEED_LIMIT,
    EpisodeBatch,
    EpisodeStatistics,
    EvaluationConfig,
    iterate_batches,
)
from lipo_rllib.evaluation.sabotage import encode_actions
from lipo_rllib.evaluation.trajectory_features import FeatureMoments, TrajectoryRecorder, compute_whitening
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.rollout.env_stepper import EnvStepper
from lipo_rllib.utils.seeding import EpisodeStream

REPEAT_COUNT = 2
MIN_START_COUNT = 16
#: There is one initial state for this many of a pair's cross-play episodes.
EPISODES_PER_START = 4
#: These bound the memory of the summaries (18 kB each) and of the episodes in progress (200 kB each).
MAX_EPISODE_COUNT = 2**14
MAX_ENV_COUNT = 512
#: Added to the evaluation's seed, so that these episodes are neither cross-play's nor the sabotage test's.
SEED_OFFSET = 2 * SEED_LIMIT


@dataclass(frozen=True)
class MatchedEpisodes:
    """Self-play episodes, of which the last policy's are random play.

    Attributes:
        outcomes: `[policy, repeat, start]`: equal integers for equal outcomes, and NO_OUTCOME for a failure.
        summaries: `[policy, repeat, start, channel, phase, component]` whitened means of the step features.
    """

    outcomes: np.ndarray
    summaries: np.ndarray


class _MatchedStepper(EnvStepper):
    """Takes its environments' seeds from `get_env_seeds`. Latents and actions stay independent."""

    get_env_seeds: Callable[[np.ndarray], np.ndarray]

    def sample_integers(self, env_indices: np.ndarray, stream: EpisodeStream) -> np.ndarray:
        if stream == EpisodeStream.ENV_SEED:
            return self.get_env_seeds(env_indices)[:, None]
        return super().sample_integers(env_indices, stream)


def play_matched_episodes(
    pool: PolicyPool,
    config: EvaluationConfig,
    statistics: EpisodeStatistics,
    self_play_indices: np.ndarray,
    records_actions: bool = False,
) -> MatchedEpisodes:
    """Let each policy of `pool` play the same initial states twice.

    Args:
        pool: The members, and then a policy that acts at random.
        config: That of the cross-play, whose `episodes` sets the number of initial states.
        statistics: The cross-play's results, which give episode lengths and random play's reward.
        self_play_indices: For each policy of `pool`, the index of its self-play in `statistics`.
        records_actions: Whether the step features are all seats' actions, or else their observations.
    """
    start_count = min(
        max(MIN_START_COUNT, config.episodes // EPISODES_PER_START),
        max(2, MAX_EPISODE_COUNT // (REPEAT_COUNT * len(pool))),
    )
    config = replace(
        config,
        episodes=start_count,
        max_env_count=min(config.max_env_count, MAX_ENV_COUNT),
        seed=SEED_OFFSET + config.seed,
    )
    collector = _EpisodeCollector(config, statistics, self_play_indices, records_actions)
    policy_mappings = statistics.policy_mappings[self_play_indices].repeat(REPEAT_COUNT, axis=0)
    with closing(iterate_batches(pool, policy_mappings, config, _MatchedStepper)) as batches:
        for batch in batches:
            collector.collect_batch(batch)
    return collector.get_episodes()


class _EpisodeCollector:
    """Gathers the episodes of all batches, which are numbered in `[policy, repeat, start]` order."""

    def __init__(
        self,
        config: EvaluationConfig,
        statistics: EpisodeStatistics,
        self_play_indices: np.ndarray,
        records_actions: bool,
    ) -> None:
        self._records_actions = records_actions
        self._start_seeds = np.random.default_rng(config.seed).integers(2**31, size=config.episodes)
        self._mean_lengths = statistics.get_mean_lengths()[self_play_indices]
        self._max_episode_length = statistics.max_episode_length
        random_return = statistics.get_mean_returns()[self_play_indices[-1]]
        self._reward_baseline = float(random_return / self._mean_lengths[-1])
        self._outcomes = np.full((len(self_play_indices), REPEAT_COUNT, config.episodes), NO_OUTCOME)
        self._outcome_numbers: dict[Outcome, int] = {}
        self._summaries: dict[int, np.ndarray] = {}
        #: Of the members' steps, and of random play's.
        self._moments: list[FeatureMoments] = []

    def collect_batch(self, batch: EpisodeBatch) -> None:
        stepper = batch.stepper
        assert isinstance(stepper, _MatchedStepper)
        env = stepper.env
        env.show_endings = True
        stepper.get_env_seeds = lambda env_indices: self._start_seeds[
            batch.get_episode_indices(env_indices) % len(self._start_seeds)
        ]
        layout = env.layout
        seat_size = (
            layout.action_size + layout.mask_size if self._records_actions else layout.observation_size
        )
        recorder = TrajectoryRecorder(
            env.num_games, layout.num_seats * seat_size, self._max_episode_length, self._reward_baseline
        )
        self._moments = self._moments or [FeatureMoments(recorder.feature_count) for _ in range(2)]
        for episodes in batch.run_episodes(lambda: self._record_step(batch, recorder)):
            episode_indices = batch.get_episode_indices(episodes.env_indices) - 1
            summaries = recorder.pop_summaries(episodes.env_indices)
            self._summaries.update(zip(episode_indices.tolist(), summaries, strict=True))
            # An environment that does not declare its outcomes lists them as they occur.
            names = episodes.outcome_names or ()
            numbers = [self._outcome_numbers.setdefault(name, len(self._outcome_numbers)) for name in names]
            self._outcomes.flat[episode_indices] = np.array([*numbers, NO_OUTCOME])[episodes.outcomes]

    def get_episodes(self) -> MatchedEpisodes:
        mean, whitening = compute_whitening(self._moments)
        summaries = np.stack(
            [
                ((self._summaries.pop(index) - mean) @ whitening).astype(np.float32)
                for index in range(self._outcomes.size)
            ]
        )
        return MatchedEpisodes(self._outcomes, summaries.reshape(self._outcomes.shape + summaries.shape[1:]))

    def _record_step(self, batch: EpisodeBatch, recorder: TrajectoryRecorder) -> None:
        """Step every environment, and record those that have episodes left to play."""
        stepper = batch.stepper
        env = stepper.env
        env_indices = np.flatnonzero(batch.remaining_counts)
        step_indices = stepper.step_counts[env_indices]
        if self._records_actions:
            is_acting = env.acting.copy()
            stepper.step_envs()
            before = after = recorder.compute_features(encode_actions(stepper, is_acting)[env_indices])
        else:
            before = recorder.compute_features(env.observations[env_indices])
            stepper.step_envs()
            after = recorder.compute_features(env.observations[env_indices])
        policy_indices = batch.mapping_indices[env_indices] // REPEAT_COUNT
        transition = (before, env.rewards[env_indices], after)
        recorder.add_step(env_indices, step_indices, self._mean_lengths[policy_indices], transition)
        is_random = policy_indices == len(self._mean_lengths) - 1
        for moments, is_included in zip(self._moments, (~is_random, is_random), strict=True):
            moments.add_rows(after[is_included])
