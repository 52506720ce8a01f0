"""Names the actions and observed values in which members differ in self-play, for a report.

An episode's features are its length and, for each seat, the frequency of each discrete action and the mean of
each continuous action and observation value, over the steps at which that seat acts.
"""

from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from lipo_envs.core.space_layout import Layout, Leaf
from lipo_rllib.evaluation.episode_scheduler import SEED_LIMIT
from lipo_rllib.populations.population import Population
from lipo_rllib.rollout.controllers import NetworkController, get_block_size
from lipo_rllib.rollout.env_stepper import EnvStepper

#: Of an observation leaf or an action space with more features than this, a fixed random subset is used.
MAX_FEATURES_PER_SPACE = 2048
MAX_BATCH_VALUES = 2**22
#: The probability that any difference is reported for a population of identical members.
FALSE_POSITIVE_RATE = 0.01


@dataclass(frozen=True)
class Feature:
    """One column of a seat's observation or action, or if `value` is given, whether it has that value."""

    name: str
    seat: int = 0
    column: int = 0
    value: int | None = None
    is_frequency: bool = False


@dataclass(frozen=True)
class Difference:
    """The mean of `feature` for one member, and for the members that it is compared with."""

    feature: Feature
    mean: float
    other_mean: float


@dataclass(frozen=True)
class BehaviourProfiles:
    """The `[member, feature]` means and unbiased variances over `episode_count` episodes of each member."""

    features: list[Feature]
    means: np.ndarray
    variances: np.ndarray
    episode_count: int

    @cached_property
    def _scales(self) -> np.ndarray:
        """Each feature's standard deviation over all episodes, and infinity for a constant feature."""
        scales = np.sqrt(self.variances.mean(axis=0) + self.means.var(axis=0))
        return np.where(scales > 1e-6 * abs(self.means).max(axis=0), scales, np.inf)

    def find_differences(self, member: int, other_members: list[int]) -> list[Difference]:
        """Return the features in which `member` differs from the mean of `other_members`, largest first.

        Each passes a t-test with a Bonferroni correction for all features and members.
        """
        other_means = self.means[other_members].mean(axis=0)
        variances = np.maximum(self.variances[member], self.variances[other_members].mean(axis=0))
        standard_errors = np.sqrt(variances * (1 + 1 / len(other_members)) / self.episode_count)
        threshold = -stdtrit(self.episode_count - 1, FALSE_POSITIVE_RATE / (2 * self.means.size))
        gaps = abs(self.means[member] - other_means)
        effect_sizes = np.where(gaps > threshold * standard_errors, gaps / self._scales, 0)
        ranked_indices = np.argsort(-effect_sizes.round(9), kind="stable")[: np.count_nonzero(effect_sizes)]
        return [
            Difference(self.features[index], float(self.means[member, index]), float(other_means[index]))
            for index in ranked_indices
        ]


def measure_behaviour(
    population: Population, *, episodes: int, seed: int, max_episode_steps: int
) -> BehaviourProfiles:
    """Play `episodes` (at least 2) self-play episodes of each member, in its trusted `source`."""
    layout = population.policy.layout
    action_features = _list_action_features(layout)
    observation_features = _list_observation_features(layout)
    features = [*action_features, *observation_features, Feature("episode length")]
    with closing(population.source.make(1)) as env:
        values_per_env = max(len(features), layout.num_seats * layout.observation_size)
        max_env_count = min(env.evaluation_games, max(1, MAX_BATCH_VALUES // values_per_env))
    episode_members = np.arange(len(population)).repeat(episodes)
    env_count = min(max_env_count, len(episode_members))
    sums = np.zeros((len(population), len(features)))
    squared_sums = np.zeros_like(sums)
    with closing(population.source.make(env_count)) as env:
        block_size = get_block_size(min(episodes, env_count) * layout.num_seats)
        controller = NetworkController(population.policy, population.actors, env_count, block_size)
        env_name = population.source.display_name
        stepper = EnvStepper(env, env_name, [controller], SEED_LIMIT + seed, max_episode_steps)
        for batch_index, start in enumerate(range(0, len(episode_members), env_count)):
            members = episode_members[start : start + env_count]
            policy_mapping = np.resize(members, env_count)[:, None].repeat(layout.num_seats, axis=1)
            stepper.start_episodes(policy_mapping, batch_index * 2**32)
            values = _collect_episode_features(stepper, action_features, observation_features)[: len(members)]
            np.add.at(sums, members, values)
            np.add.at(squared_sums, members, values**2)
    means = sums / episodes
    variances = (squared_sums - sums * means).clip(min=0) / (episodes - 1)
    return BehaviourProfiles(features, means, variances, episodes)


def _collect_episode_features(
    stepper: EnvStepper, action_features: list[Feature], observation_features: list[Feature]
) -> np.ndarray:
    """Step until every environment has finished its current episode, and return `[env, feature]`."""
    env = stepper.env
    is_running = np.ones(env.num_games, bool)
    acting_counts = np.zeros(env.acting.shape)
    lengths = np.zeros(env.num_games)
    action_accumulator = _FeatureAccumulator(action_features, env.num_games)
    observation_accumulator = _FeatureAccumulator(observation_features, env.num_games)
    while is_running.any():
        is_acting = env.acting & is_running[:, None]
        acting_counts += is_acting
        lengths += is_running
        observation_accumulator.add_step(env.observations, is_acting)
        stepper.step_envs()
        action_accumulator.add_step(stepper.actions, is_acting)
        if finished := stepper.reset_finished_envs():
            is_running[finished.env_indices] = False
    action_means = action_accumulator.compute_means(acting_counts)
    return np.column_stack([action_means, observation_accumulator.compute_means(acting_counts), lengths])


class _FeatureAccumulator:
    """Sums features of `[env, seat, column]` arrays over steps."""

    def __init__(self, features: list[Feature], env_count: int) -> None:
        self._seats = np.array([feature.seat for feature in features], int)
        self._columns = np.array([feature.column for feature in features], int)
        self._values = np.array([feature.value for feature in features], float)
        self._sums = np.zeros((env_count, len(features)))

    def add_step(self, array: np.ndarray, is_acting: np.ndarray) -> None:
        selected = array[:, self._seats, self._columns]
        values = np.where(np.isnan(self._values), selected, selected == self._values)
        self._sums += values * is_acting[:, self._seats]

    def compute_means(self, acting_counts: np.ndarray) -> np.ndarray:
        return self._sums / acting_counts[:, self._seats].clip(min=1)


def _list_action_features(layout: Layout) -> list[Feature]:
    features = []
    for seat, part in enumerate(layout.seat_actions):
        columns = range(layout.action_size)[part.columns]
        choice_ranges = {
            column: range(start, start + count)
            for column, start, count in zip(part.choice_columns, part.starts, part.choices, strict=True)
        }
        seat_features = []
        for index, column in enumerate(columns):
            name = f"seat {seat}'s action" if len(columns) == 1 else f"seat {seat}'s action[{index}]"
            if column not in choice_ranges:
                seat_features.append(Feature(name, seat, column))
                continue
            seat_features += [
                Feature(f"{name} = {value}", seat, column, value, is_frequency=True)
                for value in choice_ranges[column]
            ]
        features += [seat_features[index] for index in _select_indices(len(seat_features))]
    return features


def _list_observation_features(layout: Layout) -> list[Feature]:
    features = []
    for seat, leaves in enumerate(layout.seat_leaves):
        for leaf in leaves:
            columns = range(layout.observation_size)[leaf.columns]
            name = f"seat {seat}'s observation" + "".join(f"[{key!r}]" for key in leaf.path)
            one_hot_suffixes = _list_one_hot_suffixes(leaf)
            for index in _select_indices(len(columns)):
                if one_hot_suffixes:
                    suffix = one_hot_suffixes[index]
                else:
                    suffix = str([int(i) for i in np.unravel_index(index, leaf.space.shape or (1,))])
                features.append(Feature(name + suffix, seat, columns[index], None, bool(one_hot_suffixes)))
    return features


def _list_one_hot_suffixes(leaf: Leaf) -> list[str]:
    """Return `[index] = value` for each column of a Discrete or MultiDiscrete leaf, and none for another."""
    return [
        f" = {value}" if len(leaf.one_hots) == 1 else f"[{index}] = {value}"
        for index, columns_by_value in enumerate(leaf.one_hots)
        for value in columns_by_value
    ]


def _select_indices(count: int) -> list[int]:
    indices = np.random.default_rng(0).choice(count, min(count, MAX_FEATURES_PER_SPACE), replace=False)
    return sorted(indices.tolist())
