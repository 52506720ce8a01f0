"""From a sweep's config to its trials, and from their results to its tables."""

import csv
import io
from statistics import median

import pytest
from harness import ROOT

from lipo_envs import NAMES
from lipo_rllib.config.settings import get_fixed_length_settings, resolve_settings
from lipo_rllib.config.yaml_io import read_settings
from lipo_rllib.experiments import sweep_results
from lipo_rllib.experiments.search_space import EarlyStopping, expand_sweep
from lipo_rllib.experiments.sweep_directory import TrialStatus

SWEEP_PATHS = [
    path for path in sorted(ROOT.glob("tune_configs/*.yaml")) if "methods" not in read_settings(path)
]


def list_names(sweep):
    return [trial.name for trial in sweep.trials]


@pytest.mark.parametrize("path", SWEEP_PATHS, ids=lambda path: path.name)
def test_every_bundled_sweep_loads(path):
    assert len(expand_sweep(read_settings(path)).trials) > 1


@pytest.mark.parametrize("env", NAMES)
def test_each_env_has_a_sweep_of_both_weights_on_its_preset(env):
    trials = expand_sweep(read_settings(ROOT / "tune_configs" / f"{env}.yaml")).trials
    assert trials[0].varied_settings == {"lambda_xp": 0, "lambda_mi": 0}
    fixed_length = {"env": env, "iterations": get_fixed_length_settings(env)["iterations"]}
    assert trials[0].settings == resolve_settings(fixed_length | {"lambda_xp": 0, "lambda_mi": 0})


def test_grids_and_seeds_multiply_and_the_command_line_wins():
    config = {"env": "cmg-toy", "lr": {"grid_search": [0.1, 1, 1.0]}, "seeds": [4, 7]}
    assert list_names(expand_sweep(config)) == [
        "lr=0.1,seed=4",
        "lr=0.1,seed=7",
        "lr=1,seed=4",
        "lr=1,seed=7",
    ]
    assert list_names(expand_sweep(config, [("lr", 0.5), ("SEEDS", 2)])) == ["seed=0", "seed=1"]
    sweep = expand_sweep(
        config, [("lr", {0: 1, 5: 0}), ("seed", 9), ("env_config.Size", {"grid_search": [2, 3]})]
    )
    assert list_names(sweep)[0].startswith("Size=2")
    assert [trial.settings.env_config for trial in sweep.trials] == [{"Size": 2}, {"Size": 3}]
    assert {(trial.settings.seed, trial.settings.lr[5]) for trial in sweep.trials} == {(9, 0)}


def test_random_search_follows_its_distributions_and_can_grow():
    config = {
        "env": "cmg-toy",
        "lr": {"loguniform": [1e-5, 1e-1]},
        "gamma": {"uniform": [0.5, 1]},
        "num_epochs": {"randint": [1, 4]},
        "hidden_sizes": {"choice": [[8], [4, 4]]},
        "num_samples": 400,
    }
    sweep = expand_sweep(config)
    samples = {
        key: [trial.varied_settings[key] for trial in sweep.trials] for key in sweep.trials[0].varied_settings
    }
    assert 5e-4 < median(samples["lr"]) < 2e-3
    assert median(samples["gamma"]) == pytest.approx(0.75, abs=0.04)
    assert set(samples["num_epochs"]) == {1, 2, 3}
    assert set(map(tuple, samples["hidden_sizes"])) == {(8,), (4, 4)}
    assert list_names(expand_sweep(config | {"num_samples": 3})) == list_names(sweep)[:3]
    assert not set(list_names(expand_sweep(config | {"search_seed": 1}))) & set(list_names(sweep))


def test_the_order_of_a_files_lines_changes_no_trial():
    config = {"env": "cmg-toy", "lr": {"uniform": [0, 1]}, "hidden_sizes": {"grid_search": [[1], [2]]}}
    assert list_names(expand_sweep(config)) == list_names(expand_sweep(dict(reversed(config.items()))))


def test_a_file_saved_on_windows_has_the_same_trials(tmp_path):
    text = "env: cmg-toy\nlr: {loguniform: [1e-5, 3e-4]}\nenv_config.size:\n  grid_search: [3e-4]\n"
    (tmp_path / "sweep.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    plain = {"lr": {"loguniform": [0.00001, 0.0003]}, "env_config": {"size": {"grid_search": [0.0003]}}}
    assert expand_sweep(read_settings(tmp_path / "sweep.yaml")) == expand_sweep({"env": "cmg-toy"} | plain)


def test_any_text_gives_a_distinct_directory_name():
    texts = ["../up", "..\\up", "a", "A", "x" * 300, "x" * 301, "é", 1, "1", True, "true"]
    names = list_names(expand_sweep({"env": "games:matching", "env_config": {"tag": {"grid_search": texts}}}))
    assert len({name.lower() for name in names}) == len(texts)
    assert all(len(name) <= 100 and not set(name) & set("/\\") for name in names)


def test_rungs_end_before_the_last_iteration():
    assert EarlyStopping(grace_period=10, reduction_factor=3).list_rungs(90) == [10, 30]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["gamma={grid_search: [0.5, 2]}"], "gamma=2 is not valid"),
        (["gamma=[0.5, 0.9]"], "write gamma: {grid_search: [0.5, 0.9]}"),
        (["lr={gridsearch: [1]}"], "Did you mean 'grid_search'?"),
        (["lr={grid_search: []}"], "grid_search needs a list"),
        (["lr={loguniform: [0, 1]}"], "two positive numbers"),
        (["lr={uniform: [0, .inf]}"], "two finite numbers"),
        (["num_sample=3"], "Did you mean 'num_samples'?"),
        (["num_samples=3"], "nothing here is random"),
        (["seeds=0"], "seeds=0 is not valid"),
        (["seeds=[1, -1]"], "seed=-1 is not valid"),
        (["seeds=10000", "lr={grid_search: [1, 2]}"], "20,000 trials"),
        (["early_stopping=true"], "should be like {grace_period"),
        (["early_stopping={grace_period: 9}", "iterations=9"], "less than iterations"),
        (["env={grid_search: [cmg-toy, chess]}"], "unknown environment 'chess'"),
        (["population_size=1024", "self_play_games={grid_search: [1, 100000]}"], "environments at once"),
    ],
)
def test_a_mistake_in_any_trial_is_refused_at_once(run_rejected_command, tmp_path, words, cause):
    assert cause in run_rejected_command("sweep", "cmg-toy", *words)
    assert list(tmp_path.iterdir()) == []


def make_statuses(values, states_and_scores):
    trials = expand_sweep(
        {"env": "games:matching", "env_config": {"tag": {"grid_search": values}}, "seeds": 2}
    ).trials
    return [
        TrialStatus(trial, state, [{"score": score}])
        for trial, (state, score) in zip(trials, states_and_scores, strict=True)
    ]


def test_settings_are_ranked_by_their_mean_over_seeds():
    states_and_scores = [("stopped early", 50), ("stopped early", 50), ("finished", 9), ("failed", 99)]
    states_and_scores += [("finished", 1), ("finished", 3), ("finished", 2), ("stopped early", 6)]
    rows = sweep_results.rank_settings(make_statuses(["stopped", "failed", "low", "high"], states_and_scores))
    assert [line.split() for line in sweep_results.format_table(rows).splitlines()[2:]] == [
        ["env_config.tag", "finished", "score"],
        ["high", "1/2", "4.00", "±", "2.83"],
        ["low", "2/2", "2.00", "±", "1.41"],
        ["failed", "1/2", "9.00"],
        ["stopped", "0/2", "50.0", "±", "0.0"],
    ]


def test_text_in_a_csv_stays_text():
    values = ["=1+1", " @a", "-b", 'é, "c"\nd', -1.5]
    statuses = make_statuses(values, [("finished", 1)] * 10)
    for content in (
        sweep_results.format_settings_csv(sweep_results.rank_settings(statuses)),
        sweep_results.format_trials_csv(statuses[::2], {}),
    ):
        rows = csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""))
        assert [row["env_config.tag"] for row in rows] == ["'=1+1", "' @a", "'-b", 'é, "c"\nd', "-1.5"]


@pytest.mark.parametrize(
    ("options", "device", "gpu_count", "expected_share"),
    [
        ({}, "auto", 2, 0),
        ({}, "cuda", 0, 1),
        ({}, "cpu", 2, 0),
        ({}, "cuda", 2, 0.25),  # 8 CPUs run 8 trials, 4 on each GPU
        ({"max_concurrent_trials": 3}, "cuda", 1, 0.3333),
        ({"cpus_per_trial": 8}, "cuda", 2, 1),
        ({"gpus_per_trial": 0.5}, "cuda", 2, 0.5),
    ],
)
def test_concurrent_trials_share_the_gpus(options, device, gpu_count, expected_share):
    sweep = expand_sweep({"env": "cmg-toy"} | options)
    assert sweep.options.compute_gpu_share(device, 100, {"CPU": 8, "GPU": gpu_count}) == expected_share


def test_one_option_of_an_encoder_can_vary():
    config = {
        "env": "cmg-toy",
        "encoder": "nets:Mlp",
        "encoder_config": {"depth": 1, "width": {"grid_search": [2, 3]}},
    }
    trials = expand_sweep(config).trials
    assert [trial.settings.encoder_config for trial in trials] == [
        {"depth": 1, "width": 2},
        {"depth": 1, "width": 3},
    ]
