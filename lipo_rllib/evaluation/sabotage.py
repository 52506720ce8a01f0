"""Measures whether a member's reaction to other members lowers the return. See docs/evaluation.md.

A member that is merely incompatible loses nothing by reacting to its partner. So a pair plays one initial
state four times, with each of the two either reacting or replaying its self-play actions from that state.

A replay also breaks the deadlock of two members that each wait to go on with their own solution, which is no
sabotage. So harm counts only with a partner that has the same solution, or if it outlasts the partner.
"""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from lipo_envs.core.space_layout import Layout
from lipo_rllib.evaluation.episode_scheduler import (
    EPISODE_NUMBERS_PER_BATCH,
    SEED_LIMIT,
    EvaluationConfig,
    create_batch_controllers,
    schedule_episodes,
)
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.rollout.controllers import NetworkController
from lipo_rllib.rollout.env_stepper import NO_POLICY, EnvStepper

MIN_HARM_FRACTION = 0.05  # of the best member's return above random play
SIGNIFICANCE_LEVEL = 0.002  # of each test
MIN_ROUND_COUNT = 16  # with fewer, a standard error is unreliable
SHORT_EPISODE_STEPS = 4  # in episodes this short a reaction changes little, and more rounds are cheap
MAX_RECORDED_VALUES = 2**24

#: For each step: the `[env, seat, value]` actions, and the `[env, seat]` mask of those to replay.
ActionRecording = list[tuple[np.ndarray, np.ndarray]]
#: For the first and the second member of each matchup: `[env, value]` changes that its reacting causes.
Effects = list[np.ndarray]


class OpenLoopController:
    """Runs after the other controllers, and overwrites their actions with the legal ones in `recordings`."""

    def __init__(self) -> None:
        self.recordings: list[ActionRecording] = []
        self._step_index = 0

    def prepare_inference(self, stepper: EnvStepper) -> None:
        self._step_index = 0

    def reset_episode_state(self, stepper: EnvStepper, env_indices: np.ndarray) -> None:
        """Only each environment's first episode is measured."""

    def compute_actions(self, stepper: EnvStepper) -> None:
        action_masks = stepper.env.action_masks
        for recording in self.recordings:
            if self._step_index >= len(recording):
                continue
            actions, is_replayed = recording[self._step_index]
            if action_masks is not None:
                is_legal = (action_masks >= _encode_choices(stepper.env.layout, actions)).all(axis=2)
                is_replayed = is_replayed & is_legal
            np.copyto(stepper.actions, actions, where=is_replayed[..., None])
        self._step_index += 1


def measure_sabotage(
    pool: PolicyPool,
    member_count: int,
    seat_count: int,
    config: EvaluationConfig,
    best_gain: float,
    max_episode_length: int,
    is_similar: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each member's harm as a fraction of `best_gain`, and whether it is flagged as a saboteur.

    Args:
        pool: One population, whose first `member_count` policies are measured.
        best_gain: The best self-play return minus that of random play.
        max_episode_length: The longest episode seen so far.
        is_similar: `[member, member]`: whether two members have much the same solution in self-play.
    """
    if member_count == 1 or max_episode_length == 1 or best_gain <= 0:
        return np.zeros(member_count), np.zeros(member_count, bool)
    round_count = config.episodes if max_episode_length <= SHORT_EPISODE_STEPS else config.episodes // 4
    round_count = max(MIN_ROUND_COUNT, round_count)
    pairs, is_first_seat = sample_matchups(
        member_count, seat_count, round_count, np.random.default_rng(config.seed)
    )

    def find_harm(means: np.ndarray, errors: np.ndarray) -> np.ndarray:
        return -means > np.maximum(MIN_HARM_FRACTION * best_gain, -ndtri(SIGNIFICANCE_LEVEL) * errors)

    def measure_effects(batch: _MatchupBatch) -> Effects:
        """Prepend a column: the change in return if the two are similar, and 0 otherwise."""
        is_similar_pair = is_similar[batch.pairs[:, 0], batch.pairs[:, 1]]
        return [
            np.column_stack([effect[:, 0] * is_similar_pair, effect]) for effect in batch.measure_effects()
        ]

    means, errors = _estimate_effects(pool, config, member_count, pairs, is_first_seat, measure_effects)
    harms_similar_partners, is_harmful = find_harm(means[:, :2], errors[:, :2]).T
    # A replay carries what the member was told in self-play, so misreading another member's signal lowers the
    # return too. But that only swaps one of its usual episodes for another, and shifts no feature's mean.
    shifts = abs(means[:, 2:])
    has_shift = (shifts > -ndtri(SIGNIFICANCE_LEVEL / 2 / shifts.shape[1]) * errors[:, 2:]).any(axis=1)
    is_saboteur = is_harmful & has_shift
    has_suspect = (is_saboteur & ~harms_similar_partners)[pairs].any(axis=1)
    if has_suspect.any():
        matchups = pairs[has_suspect], is_first_seat[has_suspect]
        lasting = _estimate_effects(
            pool, config, member_count, *matchups, _MatchupBatch.measure_lasting_effects
        )
        is_saboteur &= harms_similar_partners | find_harm(*lasting).any(axis=1)
    return (0.0 - means[:, 1]) / best_gain, is_saboteur


def sample_matchups(
    member_count: int, seat_count: int, round_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `[matchup, 2]` members, and the `[matchup, seat]` mask of the first one's seat.

    In each round, every member is first once and second once.
    """
    members = np.arange(member_count).repeat(round_count)
    offsets = np.tile(np.resize(1 + rng.permutation(member_count - 1), round_count), member_count)
    first_seats = rng.integers(1 if seat_count == 2 else seat_count, size=len(members))
    pairs = np.stack([members, (members + offsets) % member_count], axis=1)
    return pairs, first_seats[:, None] == np.arange(seat_count)


@dataclass(frozen=True)
class _Takeover:
    """After `[env]` numbers of steps, the `[env]` members take every seat, and all replays end."""

    members: np.ndarray
    step_counts: np.ndarray


@dataclass(frozen=True)
class _MatchupBatch:
    """One matchup in each environment. All its episodes have the same initial state and random numbers."""

    stepper: EnvStepper
    open_loop: OpenLoopController
    pairs: np.ndarray
    is_first_seat: np.ndarray
    episode_number: int

    def measure_effects(self) -> Effects:
        """Return how each member's reacting changes the result of `_run_episodes`. They sum to the total."""
        results = self._play_all_modes()
        return [np.subtract(*_split_by_mode(results, role)) for role in range(2)]

    def measure_lasting_effects(self) -> Effects:
        """Return `[env, 2]` for each member: its return if it reacts and its copy then takes over, less its
        return if it replays, with and without that takeover.

        The takeover is at the step by which the member had earned its rewards in self-play.
        """
        plain_returns = self._play_all_modes()[..., 0]
        effects = []
        for role, (_, rewarded_step_counts) in enumerate(self._self_play):
            returns = self._play_all_modes(_Takeover(self.pairs[:, role], rewarded_step_counts))[..., 0]
            reacting, replaying = _split_by_mode(returns, role)
            _, plain_replaying = _split_by_mode(plain_returns, role)
            effects.append(np.column_stack([reacting - replaying, reacting - plain_replaying]))
        return effects

    @cached_property
    def _self_play(self) -> list[tuple[ActionRecording, np.ndarray]]:
        """For each member: its own seats' actions, and the `[env]` steps up to its last rewarded one."""
        self.open_loop.recordings = []
        results = []
        for members, is_own_seat in zip(self.pairs.T, (self.is_first_seat, ~self.is_first_seat), strict=True):
            recording: ActionRecording = []
            step_rewards: list[np.ndarray] = []
            self._run_episodes(
                np.broadcast_to(members[:, None], is_own_seat.shape), (recording, step_rewards)
            )
            own_actions = [(actions, is_acting & is_own_seat) for actions, is_acting in recording]
            results.append((own_actions, count_steps_to_last_reward(np.array(step_rewards))))
        return results

    def _play_all_modes(self, takeover: _Takeover | None = None) -> np.ndarray:
        """Return `[whether the first reacts, whether the second reacts, env, value]`."""
        first, second = (recording for recording, _ in self._self_play)
        if takeover is not None:
            first, second = (
                [
                    (actions, is_replayed & (step_index < takeover.step_counts)[:, None])
                    for step_index, (actions, is_replayed) in enumerate(recording)
                ]
                for recording in (first, second)
            )
        policy_mapping = np.where(self.is_first_seat, self.pairs[:, :1], self.pairs[:, 1:])
        results = []
        for recordings in ([first, second], [first], [second], []):
            self.open_loop.recordings = recordings
            results.append(self._run_episodes(policy_mapping, takeover=takeover))
        return np.reshape(results, (2, 2, *results[0].shape))

    def _run_episodes(
        self,
        policy_mapping: np.ndarray,
        logs: tuple[ActionRecording, list[np.ndarray]] | None = None,
        takeover: _Takeover | None = None,
    ) -> np.ndarray:
        """Run an episode in each environment. Return `[env, value]`: its return, then mean step features.

        Args:
            logs: Each step appends its actions, and its `[env]` rewards with NaN after an episode's end.
        """
        stepper = self.stepper
        env = stepper.env
        controller = stepper.controllers[0]
        assert isinstance(controller, NetworkController)
        stepper.takeover_members[:] = NO_POLICY if takeover is None else takeover.members
        stepper.start_episodes(policy_mapping, self.episode_number)
        is_running = np.ones(env.num_games, bool)
        returns = np.zeros(env.num_games)
        lengths = np.zeros(env.num_games)
        feature_sums = np.zeros((env.num_games, _count_step_features(env.layout)))
        while is_running.any():
            if takeover is not None:
                controller.switch_partner(stepper, np.flatnonzero(lengths == takeover.step_counts))
            is_acting = env.acting & is_running[:, None]
            stepper.step_envs()
            if logs is not None and len(logs[0]) * stepper.actions.size < MAX_RECORDED_VALUES:
                logs[0].append((stepper.actions.copy(), is_acting))
                logs[1].append(np.where(is_running, env.rewards, np.nan))
            returns += env.rewards * is_running
            lengths += is_running
            features = _get_step_features(stepper, is_acting)
            np.add(feature_sums, features, out=feature_sums, where=is_running[:, None])
            is_running &= ~(env.terminated | env.truncated)
            stepper.reset_finished_envs()
        return np.column_stack([returns, feature_sums / lengths[:, None]])


def count_steps_to_last_reward(rewards: np.ndarray) -> np.ndarray:
    """Return each episode's step count up to the last reward above its lowest, or else its length.

    Args:
        rewards: `[step, env]`, with NaN after an episode's end.
    """
    step_counts = ((rewards > np.nanmin(rewards, axis=0)) * np.arange(1, len(rewards) + 1)[:, None]).max(
        axis=0
    )
    return np.where(step_counts > 0, step_counts, np.isfinite(rewards).sum(axis=0))


def _split_by_mode(results: np.ndarray, role: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `_play_all_modes`' results where member `role` reacts and replays, over its partner's modes."""
    replaying, reacting = results.mean(axis=1 - role)
    return reacting, replaying


def _estimate_effects(
    pool: PolicyPool,
    config: EvaluationConfig,
    member_count: int,
    pairs: np.ndarray,
    is_first_seat: np.ndarray,
    measure_effects: Callable[[_MatchupBatch], Effects],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `[member, value]` means of `measure_effects` over the matchups, and standard errors."""
    batches, quotas = schedule_episodes(len(pairs), 1, config.max_env_count)
    source = config.source
    moments = None
    with closing(source.make(batches.shape[1])) as env:
        open_loop = OpenLoopController()
        controllers = [*create_batch_controllers(pool, pairs[batches[0]]), open_loop]
        stepper = EnvStepper(
            env, source.display_name, controllers, 2 * SEED_LIMIT + config.seed, config.max_episode_steps
        )
        for batch_index, matchups in enumerate(batches):
            is_counted = quotas[batch_index] > 0
            episode_number = batch_index * EPISODE_NUMBERS_PER_BATCH
            effects = measure_effects(
                _MatchupBatch(stepper, open_loop, pairs[matchups], is_first_seat[matchups], episode_number)
            )
            if moments is None:
                moments = np.zeros((2, member_count, effects[0].shape[1]))
            for members, effect in zip(pairs[matchups].T, effects, strict=True):
                np.add.at(moments[0], members[is_counted], effect[is_counted])
                np.add.at(moments[1], members[is_counted], effect[is_counted] ** 2)
    assert moments is not None
    sample_counts = np.bincount(pairs.ravel(), minlength=member_count).clip(min=2)[:, None]
    means, mean_squares = moments / sample_counts
    return means, np.sqrt((mean_squares - means**2).clip(min=0) / (sample_counts - 1))


def _get_step_features(stepper: EnvStepper, is_acting: np.ndarray) -> np.ndarray:
    """Return `[env, value]`: each seat's action and next observation, which may not show a final action."""
    actions = encode_actions(stepper, is_acting)
    return np.concatenate([actions, stepper.env.observations], axis=2).reshape(len(actions), -1)


def encode_actions(stepper: EnvStepper, is_acting: np.ndarray) -> np.ndarray:
    """Return `[env, seat, value]`: the last actions and then their one-hots, or 0 where not `is_acting`."""
    choices = _encode_choices(stepper.env.layout, stepper.actions)
    return np.concatenate([stepper.actions, choices], axis=2, dtype=np.float32) * is_acting[..., None]


def _count_step_features(layout: Layout) -> int:
    return layout.num_seats * (layout.action_size + layout.mask_size + layout.observation_size)


def _encode_choices(layout: Layout, actions: np.ndarray) -> np.ndarray:
    """Return the discrete choices in `[env, seat, value]` actions as one-hots, laid out like action masks."""
    one_hots = np.zeros((*actions.shape[:2], layout.mask_size), bool)
    for seat, part in enumerate(layout.seat_actions):
        np.put_along_axis(one_hots[:, seat], part.get_mask_indices(actions[:, seat]), True, axis=1)
    return one_hots
