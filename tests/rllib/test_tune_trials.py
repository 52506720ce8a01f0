from collections import defaultdict
from pathlib import Path

import pytest
import ray
import torch
from pyarrow import fs
from ray import tune
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining
from small_runs import SMALL_SETTINGS, create_small_config, train_iterations
from wandb_files import read_logged_runs

from lipo_rllib import LIPO, InputError, Population
from lipo_rllib.rllib import resources
from lipo_rllib.rllib.tune_integration import upload_population

pytestmark = pytest.mark.usefixtures("local_ray")


def test_trials_in_one_reused_actor_match_local_runs(build_algorithm, tmp_path):
    class ReportResources(RLlibCallback):
        def on_train_result(self, *, algorithm, result, **kwargs):
            result["cpu_count"] = resources.get_assigned_cpu_count()
            result["device"] = resources.select_update_device(algorithm.config)

    settings = {"lr": {0: 0.02, 2: 0.01}, "rollout_fragment_length": 2}
    space = {"env": "cmg-toy", "population_size": tune.grid_search([2, 3]), "wandb_project": "demo"}
    analysis = tune.run(
        LIPO,
        config=SMALL_SETTINGS
        | settings
        | space
        | {"callbacks": ReportResources, "num_cpus_for_main_process": 2},
        scheduler=ASHAScheduler(max_t=3, grace_period=3),
        metric="score",
        mode="max",
        name="grid",
        storage_path=str(tmp_path),
        reuse_actors=True,
        max_concurrent_trials=1,
        verbose=0,
    )
    assert len({trial.last_result["pid"] for trial in analysis.trials}) == 1
    ids = set()
    for trial, size in zip(analysis.trials, (2, 3), strict=True):
        local_run = build_algorithm("cmg-toy", **settings, population_size=size)
        assert trial.last_result["score"] == pytest.approx(train_iterations(local_run, 3)["score"])
        assert (trial.last_result["lr"], trial.last_result["cpu_count"]) == (0.01, 2)
        assert trial.last_result["device"] == "cpu"  # and not "auto", which would take any GPU
        torch.testing.assert_close(Population.load(trial.path).actors, local_run.get_population().actors)
        (run,) = read_logged_runs(Path(trial.path))
        assert (run.group, run.steps, run.config["population_size"]) == ("grid", [1, 2, 3], size)
        assert run.finished
        ids.add(run.id)
    assert len(ids) == 2


def test_population_based_training_changes_the_very_next_update(tmp_path):
    # Every episode's return is `offset`, so the trial with 1 always loses to the one with 9.
    options = tune.grid_search([{"scale": 0, "offset": 1}, {"scale": 0, "offset": 9}])
    config = create_small_config("games:matching", rollout_fragment_length=1).to_dict() | {
        "env_config": options,
        # With every CPU, the trials alternate in one actor.
        "num_cpus_for_main_process": int(ray.cluster_resources()["CPU"]),
    }
    scheduler = PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=2,
        quantile_fraction=0.5,
        synch=True,
        custom_explore_fn=lambda config: config | {"lr": 0.125, "lambda_xp": {0: 2.0, 4: 4.0}},
    )
    # The logs that Tune copies to storage can lag behind the results.
    histories = defaultdict(lambda: defaultdict(list))

    class RecordResults(tune.Callback):
        def on_trial_result(self, *, trial, result, **info):
            for name in ("lr", "lambda_xp", "self_play_return"):
                histories[trial.trial_id][name].append(result[name])

    results = tune.Tuner(
        "LIPO",
        param_space=config,
        tune_config=tune.TuneConfig(metric="score", mode="max", scheduler=scheduler, reuse_actors=True),
        run_config=tune.RunConfig(
            stop={"training_iteration": 3}, storage_path=str(tmp_path), verbose=0, callbacks=[RecordResults()]
        ),
    ).fit()
    assert not results.errors
    loser, winner = (histories[result.metrics["trial_id"]] for result in results)
    assert (loser["lr"], loser["lambda_xp"]) == ([0.01, 0.01, 0.125], [0.5, 0.5, 3])
    assert loser["self_play_return"] == pytest.approx([1, 1, 9])
    assert winner["lr"] == [0.01] * 3
    assert [Population.load(result.path).iteration for result in results] == [3, 3]
    assert Population.load(results[1].checkpoint.path).iteration == 3


@pytest.mark.parametrize(
    ("settings", "cpu_counts"),
    [
        ({}, [1]),
        ({"num_cpus_for_main_process": 3}, [3]),
        ({"num_env_runners": 2, "num_cpus_per_env_runner": 2, "num_learners": 2}, [1, 2, 2, 1, 1]),
    ],
)
def test_a_trial_asks_for_what_it_uses(settings, cpu_counts):
    request = LIPO.default_resource_request({"env": "pmr-line"} | settings)
    assert request.bundles == [{"CPU": count} for count in cpu_counts]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"lamda_xp": 1}, "Did you mean 'lambda_xp'"),
        ({"lambda_xp": tune.grid_search([-1, 1])}, "lambda_xp=-1 is not valid"),
        ({"env": "cmg-tyo"}, "Did you mean 'cmg-toy'"),
        ({"num_gpus_per_learner": 99}, "ask for 99 GPU"),
    ],
)
def test_a_mistake_fails_on_the_driver(tmp_path, mistake, message):
    with pytest.raises(InputError, match=message):
        tune.run(LIPO, config={"env": "cmg-toy"} | mistake, storage_path=str(tmp_path), verbose=0)


def test_a_population_in_remote_storage_replaces_the_earlier_one(build_algorithm, tmp_path):
    algorithm = build_algorithm()
    bucket = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    for _ in range(2):
        algorithm.train()
        upload_population(algorithm.get_population(), bucket, "trial")
    assert Population.load(tmp_path / "trial").iteration == 2
    assert sorted(path.suffix for path in tmp_path.glob("trial/*/*")) == [".json", ".safetensors"]
