"""Specialists: self-play models that are each rewarded for one of the environment's outcomes."""

from typing import Any

import numpy as np

from lipo_envs import NO_OUTCOME, BatchedEnv, InputError
from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training.method import Method
from lipo_rllib.training.postprocessing import SamplePostprocessor, TrainingContext
from lipo_rllib.training.return_statistics import ReturnStatistics
from lipo_rllib.training.sample import Sample
from lipo_rllib.utils.seeding import IterationStream, create_iteration_rng

EXPLORATION_ITERATIONS = 2
EXPLORATION_WEIGHT = 2


class OutcomeBonus(SamplePostprocessor):
    """Rewards each member for its target outcome, and a restarted member for exploring."""

    column_names = ("observations", "rewards", "done")

    def __init__(self, method: Method, env: BatchedEnv) -> None:
        names = env.possible_outcomes
        if not names:
            raise InputError(
                f"method=specialists needs the environment's possible_outcomes, "
                f"and {method.settings.env} lists none"
            )
        self.settings = method.settings
        self.allocation = method.plan
        self.policy = method.policy
        self.target_outcomes = [names[member % len(names)] for member in range(method.plan.members)]
        self.outcome_reward = env.outcome_reward

    def process_sample(self, sample: Sample, context: TrainingContext) -> Sample:
        done, signs = self._compute_outcome_signs(sample)
        weight = self.settings.specialist_bonus
        if self.outcome_reward is not None:
            bonus = min(1, weight) * self.outcome_reward * signs.clip(max=0)
        else:
            if self.settings.restart_iterations:
                # A cost would teach a member to stop just short of another's outcome.
                signs = signs.clip(min=0)
            # Centred, so that it neither rewards ending episodes nor adds noise once a member has learnt.
            mean_signs = signs.sum((0, 2), keepdims=True) / done.sum((0, 2), keepdims=True).clip(min=1)
            return_range = _update_return_range(context.state, sample.episodes.returns)
            bonus = weight * return_range * (signs - mean_signs * done)
        bonus = bonus + self._compute_exploration_bonus(sample, context)
        row_bonus = bonus.repeat(self.allocation.seat_count, axis=2).reshape(len(bonus), -1)
        return sample.with_steps(rewards=sample.steps["rewards"] + row_bonus)

    def get_target_shares(self, statistics: ReturnStatistics) -> np.ndarray:
        """Return the share of each member's recent self-play episodes that ended in its target outcome."""
        names = statistics.outcome_names or []
        target_indices = [names.index(outcome) for outcome in self.target_outcomes]
        return statistics.get_outcome_shares()[range(len(target_indices)), target_indices]

    def _compute_outcome_signs(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """Return `[time, member, env]`: whether an episode ended, and 1 for the target or -1 for another."""
        allocation = self.allocation
        names = sample.episodes.outcome_names or []
        episodes = sample.episodes.sort_by_env()
        locations = allocation.locate_envs(episodes.env_indices)
        target_indices = np.array([names.index(name) for name in self.target_outcomes])
        is_target = episodes.outcomes == target_indices[locations.members]
        episode_signs = np.where(is_target, 1, np.where(episodes.outcomes == NO_OUTCOME, 0, -1))
        done = sample.steps["done"][:, :: allocation.seat_count]
        signs = np.zeros(done.shape)
        signs.T[done.T] = episode_signs[locations.offsets < allocation.self_play_env_count]
        shape = (len(done), allocation.members, allocation.self_play_env_count)
        return done.reshape(shape), signs.reshape(shape)

    def _compute_exploration_bonus(self, sample: Sample, context: TrainingContext) -> np.ndarray | float:
        """Return `[time, member, env]` rewards for moving a restarted member's observations at random.

        Dense rewards would lead it to the nearest outcome again, and it would never see a far one's bonus.
        """
        is_restarted = context.statistics.ages <= min(EXPLORATION_ITERATIONS, context.iteration)
        if not is_restarted.any():
            return 0.0
        allocation = self.allocation
        rewards = sample.steps["rewards"]
        observations = self.policy.select_vector(sample.frames["observations"][: len(rewards)])
        shape = (len(rewards), allocation.members, allocation.self_play_env_count, allocation.seat_count)
        observations = observations.reshape(*shape, observations.shape[2]).mean(axis=3)
        # Restarts come in pairs, of which the second takes the opposite direction.
        restart_count = sum(iteration <= context.iteration for iteration in self.settings.restart_iterations)
        pair_index, is_second = divmod(restart_count - 1, 2)
        rng = create_iteration_rng(self.settings.seed, pair_index + 1, IterationStream.EXPLORATION_BONUS)
        directions = (-1) ** is_second * rng.standard_normal((allocation.members, observations.shape[3]))
        progress = (_standardize_values(observations, (0, 1, 2)) * directions[:, None]).sum(axis=3)
        return (
            EXPLORATION_WEIGHT * rewards.std() * is_restarted[:, None] * _standardize_values(progress, (0, 2))
        )


class Specialists(Method):
    def create_postprocessors(self, env: BatchedEnv) -> list[SamplePostprocessor]:
        self.outcome_bonus = OutcomeBonus(self, env)
        return [self.outcome_bonus]

    def survivors(self, estimates: ReturnStatistics, iteration: int) -> list[int]:
        """Keep the members that ever reach their target outcome."""
        if self.settings.specialist_bonus == 0:
            return list(range(self.plan.members))
        return np.flatnonzero(self.outcome_bonus.get_target_shares(estimates) > 0).tolist()

    def figures(self, estimates: ReturnStatistics) -> dict[str, Any]:
        shares = self.outcome_bonus.get_target_shares(estimates)
        return {"own_outcome_share": float(shares.mean()), "own_outcome_share_min": float(shares.min())}


def _update_return_range(state: Arrays, new_returns: np.ndarray) -> float:
    """Return the range of all returns so far, or 1 while they are all equal."""
    returns = np.concatenate([state.get("extremes", []), new_returns])
    if not returns.size:
        return 1.0
    state["extremes"] = np.array([returns.min(), returns.max()])
    return float(np.ptp(returns)) or 1.0


def _standardize_values(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    centered = values - values.mean(axes, np.float64, keepdims=True)
    return centered / (centered.std(axes, keepdims=True) + 1e-6)
