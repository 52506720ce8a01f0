import games
import numpy as np
import pytest
from handmade import make_fixed_population

from lipo_envs import EnvError
from lipo_envs.source import EnvSource
from lipo_rllib import Population, evaluate
from lipo_rllib.evaluation import cross_play, episode_scheduler
from lipo_rllib.evaluation.episode_scheduler import EvaluationConfig, schedule_episodes
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.rollout.controllers import NetworkController
from lipo_rllib.rollout.env_stepper import NO_POLICY, EnvStepper


@pytest.mark.parametrize("mapping_count", [1, 5, 17, 64, 65, 1025])
@pytest.mark.parametrize("episodes", [1, 7, 199, 200])
@pytest.mark.parametrize("max_env_count", [64, 1000])
def test_each_mapping_gets_exactly_its_episodes_with_few_idle_envs(mapping_count, episodes, max_env_count):
    mapping_indices, quotas = schedule_episodes(mapping_count, episodes, max_env_count)
    env_count = mapping_indices.shape[1]
    assert env_count <= max_env_count
    assert (np.bincount(mapping_indices.ravel(), quotas.ravel()) == episodes).all()
    assert quotas.max(axis=1).sum() * env_count <= 1.3 * mapping_count * episodes


def test_deactivating_envs_saves_inference_and_changes_no_return(monkeypatch):
    population = Population.load("overcooked/lipo")
    row_counts = []
    compute_actions = NetworkController.compute_actions

    def count_rows(controller, stepper):
        row_counts[-1] += (stepper.policy_mapping != NO_POLICY).sum()
        compute_actions(controller, stepper)

    def compute_returns():
        row_counts.append(0)
        config = EvaluationConfig(population.source, 128, max_env_count=256, seed=0, max_episode_steps=1000)
        policy_mappings = np.array([[0, 0], [0, 1], [2, 2], [3, 2]])
        statistics = episode_scheduler.run_episodes(PolicyPool(population), policy_mappings, config)
        return statistics.return_sums.tolist()

    monkeypatch.setattr(NetworkController, "compute_actions", count_rows)
    returns = compute_returns()
    monkeypatch.setattr(episode_scheduler, "DEACTIVATION_THRESHOLD", 0)
    assert returns == compute_returns()
    assert row_counts[0] < 0.7 * row_counts[1]


@pytest.mark.parametrize("deactivated", [[0], [0, 1]])
def test_only_an_active_env_can_exceed_max_episode_steps(deactivated):
    stepper = EnvStepper(EnvSource("overcooked").make(2), "overcooked", [], 0, 1)
    stepper.start_episodes(np.zeros((2, 2), np.int64))
    stepper.deactivate_envs(np.array(deactivated))
    stepper.step_envs()
    if len(deactivated) == 2:
        assert stepper.reset_finished_envs() is None
    else:
        with pytest.raises(EnvError, match="has not ended after 1 steps"):
            stepper.reset_finished_envs()


class Curriculum(games.Matching):
    """Each reset moves to the next of 10 levels, whose number is the reward."""

    def __init__(self):
        super().__init__(2, 3)
        self.level = -1

    def reset(self, seed=None, options=None):
        self.level = (self.level + 1) % 10
        self.offset, self.scale = float(self.level), 0.0
        return super().reset(seed, options)


def test_with_persistent_state_every_pair_plays_the_whole_sequence_of_episodes(monkeypatch):
    monkeypatch.setattr(cross_play, "MAX_STEP_VALUES", 2 * 2 * 4)  # two environments, so several batches
    source = EnvSource("curriculum", creator=lambda _: Curriculum())
    result = evaluate(make_fixed_population("games:matching", [0, 1]), env=source, episodes=7)
    assert result["returns"] == [[3, 3], [3, 3]]  # the mean of 0 to 6
