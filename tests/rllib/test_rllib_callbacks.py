import re
from pathlib import Path

import games
import numpy as np
import pytest
import torch
from gymnasium import spaces
from ray.rllib.callbacks.callbacks import RLlibCallback
from small_runs import assert_arrays_equal, create_small_config, get_model_arrays, train_iterations

from lipo_rllib import InputError


class StopLearning(RLlibCallback):
    def on_train_result(self, *, algorithm, result, **kwargs):
        algorithm.plan.lr = 0.0
        result["rivals"] = algorithm.plan.rivals.tolist()

    def on_sample_end(self, *, samples, metrics_logger, **kwargs):
        metrics_logger.log_value("episodes", len(samples.episodes.returns), reduce="sum")


def test_a_users_callback_runs_after_the_planners(build_algorithm):
    config = create_small_config("games:matching", population_size=2, rollout_fragment_length=3)
    algorithm = build_algorithm(config.callbacks(StopLearning))
    first_result = algorithm.train()
    actors = algorithm.get_population().actors
    second_result = algorithm.train()
    assert (first_result["lr"], second_result["lr"], second_result["rivals"]) == (0.01, 0, [[1], [0]])
    assert torch.equal(algorithm.get_population().actors, actors)
    assert first_result["env_runners"]["episodes"] == second_result["env_runners"]["episodes"] == 3 * 2 * 7


def test_a_member_cannot_be_made_its_own_rival(build_algorithm):
    algorithm = build_algorithm()
    algorithm.plan.rivals[:] = 0
    with pytest.raises(InputError, match=r"plan\.rivals"):
        algorithm.train()


def test_the_callback_in_the_manual(build_algorithm):
    page = (Path(__file__).parents[2] / "docs/rllib.md").read_text()
    (code,) = [code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "RLlibCallback" in code]
    scope = {}
    exec(code, scope)
    algorithm = build_algorithm(
        create_small_config("games:matching", rollout_fragment_length=1).callbacks(scope["WarmUp"])
    )
    results = [algorithm.train() for _ in range(3)]
    assert [result["lambda_xp"] for result in results] == pytest.approx([0, 0.025, 0.05])
    assert results[-1]["env_runners"]["longest_episode"] == 1


def build_recording_algorithm(build_algorithm, env, **settings):
    """Return an algorithm, the episodes that it passes to `on_episode_end`, and its samples' episodes."""
    episodes = []
    summaries = []
    config = create_small_config(env, population_size=2, **settings).callbacks(
        on_episode_end=lambda episode, **kwargs: episodes.append(episode),
        on_sample_end=lambda samples, **kwargs: summaries.append(samples.episodes),
    )
    return build_algorithm(config), episodes, summaries


@pytest.mark.parametrize("env", ["pmr-line", "games:turns", "games:leaver", "games:mixed_seats"])
def test_episode_callbacks_see_whole_episodes_and_change_nothing(build_algorithm, env):
    settings = {"rollout_fragment_length": 17 if env == "pmr-line" else 3}
    algorithm, episodes, summaries = build_recording_algorithm(build_algorithm, env, **settings)
    reference = build_algorithm(env, population_size=2, **settings)
    train_iterations(algorithm, 3)
    train_iterations(reference, 3)
    assert_arrays_equal(get_model_arrays(algorithm), get_model_arrays(reference))
    assert len(episodes) >= 2 * 7
    assert [len(episode) for episode in episodes] == np.concatenate([x.lengths for x in summaries]).tolist()
    expected_returns = np.concatenate([summary.returns for summary in summaries])
    np.testing.assert_allclose([episode.get_return() for episode in episodes], expected_returns)


def test_an_episode_holds_its_members_actions_and_outcome(build_algorithm):
    algorithm, episodes, summaries = build_recording_algorithm(
        build_algorithm, "cmg-toy", rollout_fragment_length=4
    )
    algorithm.train()
    (summary,) = summaries
    assert len(episodes) == 4 * 2 * 7
    for episode, members, outcome in zip(episodes, summary.policy_mappings, summary.outcomes, strict=True):
        assert episode.module_for("player_1") == f"member_{members[1]}"
        assert episode.get_infos(-1)["player_0"]["outcome"] == [*summary.outcome_names, None][outcome]

    algorithm, episodes, _ = build_recording_algorithm(
        build_algorithm, "games:matching", rollout_fragment_length=4
    )
    algorithm.train()
    match_flags = [len(set(episode.get_actions(-1).values())) == 1 for episode in episodes]
    assert match_flags == [episode.get_return() == 1 for episode in episodes]
    assert 0 < sum(match_flags) < len(episodes)


def test_episode_hooks_share_custom_data_and_log_metrics(build_algorithm):
    class CountSteps(RLlibCallback):
        def on_episode_start(self, *, episode, **kwargs):
            episode.custom_data["step_count"] = 0

        def on_episode_step(self, *, episode, **kwargs):
            episode.custom_data["step_count"] += 1

        def on_episode_end(self, *, episode, metrics_logger, **kwargs):
            metrics_logger.log_value("step_count", episode.custom_data["step_count"], reduce="mean")

    algorithm = build_algorithm(
        create_small_config("games:memory", rollout_fragment_length=2).callbacks(CountSteps)
    )
    assert train_iterations(algorithm, 2)["env_runners"]["step_count"] == 3


def test_an_episode_that_began_before_a_restore_is_not_reported(build_algorithm):
    algorithm, episodes, _ = build_recording_algorithm(
        build_algorithm, "pmr-line", rollout_fragment_length=20
    )
    algorithm.train()
    arrays = algorithm.get_arrays()
    algorithm.train()
    algorithm.set_arrays(arrays)
    train_iterations(algorithm, 2)  # to step 60. Episodes last 50
    assert episodes == []
    train_iterations(algorithm, 2)
    assert [len(episode) for episode in episodes] == [50] * 2 * 7


class Clock(games.Game):
    length = 3

    def __init__(self, config):
        super().__init__([games.unit_box(4)] * 2, [spaces.Discrete(2)] * 2)

    def see(self, seat):
        return games.one_hot(self.clock, 4)

    def info(self):
        return {"clock": self.clock}


def test_an_episode_ends_with_the_final_observations_and_infos(build_algorithm):
    algorithm, episodes, _ = build_recording_algorithm(
        build_algorithm, Clock, crowding=0, rollout_fragment_length=3
    )
    algorithm.train()
    assert list(episodes[0].get_infos(-1).values()) == [{"clock": 3}] * 2
    assert [observation.argmax() for observation in episodes[0].get_observations(-1).values()] == [3, 3]


def test_train_does_nothing_once_a_paced_run_is_done(build_algorithm):
    algorithm = build_algorithm(create_small_config(time_budget_s=1e-6).callbacks(StopLearning))
    assert algorithm.train()["done"]
    arrays = algorithm.get_arrays()
    result = algorithm.train()
    assert (result["done"], "rivals" in result, algorithm.is_finished) == (True, False, True)
    assert_arrays_equal(algorithm.get_arrays(), arrays)
