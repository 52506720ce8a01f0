"""LIPO in one process, which needs no running Ray."""

from pathlib import Path

import games
import numpy as np
import pytest
import ray
import torch
from ray import tune
from ray.train import constants
from small_runs import (
    SMALL_SETTINGS,
    assert_arrays_equal,
    create_small_config,
    get_model_arrays,
    train_iterations,
)

from lipo_rllib import InputError, Trainer
from lipo_rllib.rllib.env_runner import LIPOEnvRunner
from lipo_rllib.rllib.learner import LIPOLearner


def test_lipo_trains_exactly_as_trainer_does(build_algorithm):
    settings = {"restart_at": [3], "epsilon": 1.0, "lr": {0: 0.02, 4: 0.001}}
    algorithm = build_algorithm("pmr-circle", **settings)
    with Trainer(SMALL_SETTINGS | settings | {"env": "pmr-circle"}) as trainer:
        for _ in range(4):
            expected = trainer.run_iteration()
            result = algorithm.train()
            assert (result["total_loss"], result["lr"]) == (expected["total_loss"], expected["lr"])
        assert expected.keys() <= result.keys()
        assert trainer.statistics.ages.min() == 1
        assert_arrays_equal(get_model_arrays(algorithm), get_model_arrays(trainer))


def test_a_seed_fixes_the_weights_and_zero_is_a_seed(build_algorithm):
    runs = [build_algorithm(create_small_config().debugging(seed=seed)) for seed in (0, 0, 2**32 - 1)]
    for run in runs:
        train_iterations(run, 3)
    assert_arrays_equal(get_model_arrays(runs[0]), get_model_arrays(runs[1]))
    assert not np.allclose(
        get_model_arrays(runs[0])["learner/actor"], get_model_arrays(runs[2])["learner/actor"]
    )


def test_a_local_run_prints_nothing_writes_nothing_and_does_not_start_ray(build_algorithm, capfd):
    was_initialized = ray.is_initialized()
    paths = set(Path(constants.DEFAULT_STORAGE_PATH).iterdir())
    capfd.readouterr()
    algorithm = build_algorithm()
    result = train_iterations(algorithm, 2)
    assert algorithm.last_sample.steps["rewards"].shape == (20, 4 * (3 * 2 + 2))
    algorithm.stop()
    assert capfd.readouterr() == ("", "")
    assert ray.is_initialized() == was_initialized
    assert set(Path(constants.DEFAULT_STORAGE_PATH).iterdir()) == paths
    assert result["num_env_steps_sampled_lifetime"] == 2 * 20 * 4 * (3 + 2 + 2)
    assert (result["num_nodes_sampled"], result["num_remote_shards"]) == (1, 0)
    assert Path(algorithm.logdir).is_dir()


def test_results_have_the_keys_that_rllib_dashboards_read(build_algorithm):
    result = build_algorithm("games:memory", population_size=2).train()
    assert result["env_runners"]["episode_len_mean"] == 3
    assert result["env_runners"]["module_episode_returns_mean"].keys() == {"member_0", "member_1"}
    losses = [result["learners"][f"member_{member}"]["total_loss"] for member in range(2)]
    assert np.mean(losses) == pytest.approx(result["total_loss"])


def test_a_registered_environment_gets_its_options_and_is_learned(build_algorithm):
    tune.register_env("scaled", lambda options: games.matching(**options))
    algorithm = build_algorithm("scaled", env_config={"scale": 10}, population_size=1, lambda_mi=0, lr=0.03)
    assert train_iterations(algorithm, 20)["self_play_return"] > 9  # a random policy gets 10 / 3


class ConstantReward(games.Matching):
    def __init__(self, config):
        super().__init__(2, 2, scale=0, offset=config["offset"])


@pytest.mark.parametrize("env", [ConstantReward, lambda config: ConstantReward(config)])
def test_env_can_be_a_class_or_a_function(build_algorithm, env):
    algorithm = build_algorithm(create_small_config(env, env_config={"offset": 7}, rollout_fragment_length=1))
    assert algorithm.train()["self_play_return"] == pytest.approx(7)


def test_the_logged_config_holds_no_secret(build_algorithm):
    def create_env(config):
        assert config["api_key"] == "SECRET123"
        return games.matching()

    result = build_algorithm(
        create_small_config(create_env, env_config={"api_key": "SECRET123", "level": 2})
    ).train()
    assert result["config"]["env_config"]["level"] == 2
    assert "SECRET123" not in repr(result)


def test_evaluation_reaches_the_result_and_the_callbacks(build_algorithm):
    def add_metric(*, evaluation_metrics, **kwargs):
        evaluation_metrics["doubled"] = 2 * evaluation_metrics["episodes"]

    config = create_small_config(
        "games:matching", env_config={"scale": 0, "offset": 7}, rollout_fragment_length=1
    )
    config.evaluation(evaluation_interval=2, evaluation_duration=5).callbacks(on_evaluate_end=add_metric)
    algorithm = build_algorithm(config)
    assert "evaluation" not in algorithm.train()
    evaluation = algorithm.train()["evaluation"]
    assert evaluation["returns"] == [[7] * 4] * 4
    assert (evaluation["env_runners"]["episode_return_mean"], evaluation["doubled"]) == (7, 10)


def force_action(module, action):
    """Make a member choose `action`: the actor ends with the output biases."""
    actor = np.zeros_like(module.get_state()["actor"])
    actor[action - module.action_space.n] = 100
    module.set_state({"actor": actor})


def test_a_generalist_is_evaluated_with_its_partners(build_algorithm, tmp_path):
    partners = build_algorithm("games:matching", population_size=4)
    for member, action in enumerate([0, 1, 1, 2]):
        force_action(partners.get_module(f"member_{member}"), action)
    partners.get_population().save(tmp_path)
    config = create_small_config(
        "games:matching", method="generalist", population_size=1, partners=[str(tmp_path)]
    )
    generalist = build_algorithm(config.evaluation(evaluation_duration=4))
    force_action(generalist.get_module("member_0"), 0)
    # It always matches itself, and one of its 4 partners.
    assert generalist.evaluate()["env_runners"]["episode_return_mean"] == 0.25


def test_weights_that_are_set_on_a_module_are_trained_on(build_algorithm):
    algorithm = build_algorithm("games:matching", population_size=2, lr=1e-4)
    force_action(algorithm.get_module("member_1"), 2)
    result = algorithm.train()
    assert result["env_runners"]["module_episode_returns_mean"]["member_1"] == 1
    assert algorithm.get_population().actors[1, -1] == pytest.approx(100, abs=0.01)


def test_set_weights_sets_all_of_them_or_none(build_algorithm):
    algorithm = build_algorithm(population_size=2)
    initial_weights = algorithm.get_weights()
    algorithm.train()
    algorithm.set_weights({"member_0": initial_weights["member_1"]})
    expected = get_model_arrays(algorithm)
    np.testing.assert_array_equal(expected["learner/actor"][0], initial_weights["member_1"]["actor"])
    assert algorithm.get_weights(["member_1"]).keys() == {"member_1"}
    for invalid_weights, message in [
        ({"member_2": initial_weights["member_0"]}, "member_2"),
        ({"member_1": {"actor": np.zeros(1, np.float32)}}, r"shape \(1,\)"),
        ({"member_1": {"actor": initial_weights["member_0"]["actor"] * np.nan}}, "not finite"),
    ]:
        with pytest.raises(InputError, match=message):
            algorithm.set_weights({"member_0": initial_weights["member_0"]} | invalid_weights)
        assert_arrays_equal(get_model_arrays(algorithm), expected)


@pytest.mark.parametrize("selection", [["member_1"], lambda member_id, batch: member_id == "member_1"])
def test_policies_to_train_freezes_the_other_members(build_algorithm, selection):
    algorithm = build_algorithm(
        create_small_config(population_size=3, restart_at=[1]).multi_agent(policies_to_train=selection)
    )
    initial_actors = algorithm.get_population().actors
    train_iterations(algorithm, 2)
    assert (algorithm.get_population().actors == initial_actors).all(dim=1).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policies_to_train": ["member_4"]}, "policies_to_train.*member_4"),
        ({"policies_to_train": ["member_0"], "method": "multi-sp-mi"}, "all or none"),
    ],
)
def test_impossible_policies_to_train_are_rejected(build_algorithm, settings, message):
    with pytest.raises(InputError, match=message):
        build_algorithm(**settings)


def test_subclasses_collect_and_update(build_algorithm):
    class DoublingRunner(LIPOEnvRunner):
        def sample(self, **arguments):
            sample = super().sample(**arguments)
            return sample.with_steps(rewards=2 * sample.steps["rewards"])

    class ReportingLearner(LIPOLearner):
        def build(self):
            self.offset = self.config.learner_config_dict["offset"]

        def update(self, *, sample, **arguments):
            state, metrics = super().update(sample=sample, **arguments)
            reward = self.offset + sample.steps["rewards"].mean()
            return state, metrics | {"reward": np.full(len(metrics["total_loss"]), reward)}

    config = create_small_config(
        "games:matching", env_config={"scale": 0, "offset": 3}, learner_class=ReportingLearner
    )
    config.env_runners(env_runner_cls=DoublingRunner).training(learner_config_dict={"offset": 100})
    assert build_algorithm(config).train()["reward"] == 106


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("settings", [{"device": "cuda"}, {"num_gpus_per_learner": 1}])
def test_a_missing_gpu_is_reported_at_once(build_algorithm, settings):
    with pytest.raises(InputError, match="device=cuda is not possible"):
        build_algorithm(**settings)
