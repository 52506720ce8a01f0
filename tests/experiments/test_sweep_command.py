"""`lipo sweep` on Tune."""

import os
import signal
from statistics import mean, stdev

import pytest
from fake_results import read_csv_records
from harness import (
    LONG_GRACE_PERIOD_PROGRAM,
    SMALL_RUN_ARGUMENTS,
    SUPPORT_DIRECTORY,
    UNBOUNDED_ITERATIONS,
    CommandProcess,
    hash_files,
    read_iterations,
    read_results,
    read_saved_iteration,
    wait_until,
)

from lipo_rllib.config.yaml_io import read_settings
from lipo_rllib.experiments.search_space import expand_sweep
from lipo_rllib.experiments.sweep_directory import SweepDirectory
from lipo_rllib.experiments.trial_trainable import TrialSpec, TrialTrainable
from lipo_rllib.experiments.tune_backend import assign_wandb_group

pytest_plugins = ["experiment_fixtures"]
ONE_WORKER = "max_concurrent_trials=1"


def test_each_trial_is_the_run_that_train_makes_and_the_sweep_can_grow(
    local_ray, lipo, run_rejected_command, tmp_path
):
    (tmp_path / "grid.yaml").write_text(
        "env: cmg-toy\niterations: 3\nlr: {grid_search: [0, 0.1]}\nseeds: 2\n"
    )
    words = ("sweep", "grid.yaml", *SMALL_RUN_ARGUMENTS, ONE_WORKER)
    output = lipo(*words)
    sweep = tmp_path / "runs/grid-sweep"

    rows = read_csv_records(sweep / "results.csv")
    for row in rows:
        scores = [
            read_results(sweep / f"lr={float(row['lr']):g},seed={seed}")[-1]["score"] for seed in (0, 1)
        ]
        assert (float(row["score_mean"]), float(row["score_std"])) == pytest.approx(
            (mean(scores), stdev(scores))
        )
    best = float(max(rows, key=lambda row: float(row["score_mean"]))["lr"])
    assert f"Best: lr={best:g}\n" in output.out
    assert read_settings(sweep / "best.yaml")["lr"] == best
    assert [line for line in output.err.strip().splitlines()[1:] if " iterations [" not in line] == []

    lipo("train", "runs/grid-sweep/best.yaml", "seed=1", "--out", "alone")
    assert hash_files(tmp_path / "alone/population") == hash_files(sweep / f"lr={best:g},seed=1/population")

    checksums = hash_files(sweep)
    resume_words = (*words, "--out", sweep)
    assert "Running 0 of 4 trials" in lipo(*resume_words).err
    assert "gamma was" in run_rejected_command(*resume_words, "gamma=0.123")
    assert "lr was {'grid_search': [0, 0.1]} and is now 0.1" in run_rejected_command(*resume_words, "lr=0.1")
    assert "has already run 3 iterations" in run_rejected_command(*resume_words, "iterations=2")
    assert "holds no run" in run_rejected_command("train", "cmg-toy", "--out", sweep)
    assert hash_files(sweep) == checksums


def test_one_worker_with_one_thread_runs_all_trials_and_failures_lose_no_others(
    local_ray, lipo, tmp_path, monkeypatch
):
    monkeypatch.setenv(
        "RAY_ADDRESS", "auto"
    )  # as on a cluster, where trials work in copies of their directories
    faults = "env_config.fault={grid_search: [exits_once, none, raises]}"
    words = (
        "sweep",
        "sweep_envs:FaultyEnv",
        *SMALL_RUN_ARGUMENTS,
        ONE_WORKER,
        "iterations=5",
        "seeds=2",
        faults,
    )
    output = lipo(*words, f"env_config.log_path={tmp_path}/log", "--out", "sweep", status=1)

    assert "2 of 6 trials failed" in output.err and "the step failed" in output.err
    assert "Traceback" not in output.err and "Best: " in output.out
    trials = read_csv_records(tmp_path / "sweep/trials.csv")
    assert [trial["state"] for trial in trials] == ["finished"] * 4 + ["failed"] * 2
    for trial in trials[:4]:
        assert read_iterations(tmp_path / "sweep" / trial["folder"]) == [1, 2, 3, 4, 5]
    assert read_results(tmp_path / "sweep" / trials[0]["folder"])[-1]["iterations_since_restore"] == 3
    workers = {tuple(line.split()) for line in (tmp_path / "log").read_text().splitlines()}
    assert [threads for pid, threads in workers] == [
        "1",
        "1",
    ]  # the one that exited, and one for all the rest


def test_early_stopping_ends_the_worse_trials_and_remembers_across_commands(local_ray, lipo, tmp_path):
    def run_sweep(prizes):
        grid = f"env_config.prize={{grid_search: {prizes}}}"
        stopping = "early_stopping={grace_period: 3}"
        output = lipo(
            "sweep",
            "sweep_envs:make_matching_env",
            *SMALL_RUN_ARGUMENTS,
            ONE_WORKER,
            "iterations=6",
            grid,
            stopping,
            "--out",
            "s",
        )
        trials = read_csv_records(tmp_path / "s/trials.csv")
        return output, [
            (trial["state"], read_saved_iteration(tmp_path / "s" / trial["folder"])) for trial in trials
        ]

    assert run_sweep([100, 1])[1] == [("finished", 6), ("stopped early", 3)]
    output, states = run_sweep([100, 1, 2])
    assert "Running 1 of 3 trials" in output.err and "Best: env_config.prize=100" in output.out
    assert states == [("finished", 6), ("stopped early", 3), ("stopped early", 3)]


def test_a_killed_sweep_skips_its_finished_trials_and_continues_the_others(
    in_process_trials, lipo, run_rejected_command, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(SUPPORT_DIRECTORY), prepend=os.pathsep)
    grid = "iterations={grid_search: [2, 5]}"  # only the second trial reaches the iteration that hangs
    options = ("env_config.fault=hangs", f"env_config.log_path={tmp_path}/log", "--out", "sweep")
    words = ("sweep", "sweep_envs:FaultyEnv", *SMALL_RUN_ARGUMENTS, ONE_WORKER, grid, *options)
    short_run = tmp_path / "sweep/iterations=2,seed=0"
    long_run = tmp_path / "sweep/iterations=5,seed=0"
    with CommandProcess(tmp_path, *words) as command:
        command.wait_until((tmp_path / "log.failed").exists)
        assert run_rejected_command(*words) == "another process is using sweep"
        command.process.kill()
        assert command.wait() == -signal.SIGKILL
        # Ray's two agents take a minute to exit. They touch no run.
        wait_until(
            lambda: not command.find_running_processes(excluded_text="Agent"), command.find_running_processes
        )
    assert "Traceback" not in command.stderr_path.read_text()
    checksums = hash_files(short_run)
    assert read_saved_iteration(long_run) == 2

    assert "Running 1 of 2 trials" in lipo(*words).err
    assert hash_files(short_run) == checksums
    assert read_iterations(long_run) == [1, 2, 3, 4, 5]
    assert read_results(long_run)[-1]["iterations_since_restore"] == 3


def test_an_interrupted_sweep_saves_its_running_trial_and_leaves_no_process(tmp_path):
    words = ("sweep", "cmg-toy", *SMALL_RUN_ARGUMENTS, UNBOUNDED_ITERATIONS, "seeds=1", "--out", "sweep")
    run = tmp_path / "sweep/seed=0"
    with CommandProcess(tmp_path, *words, program=LONG_GRACE_PERIOD_PROGRAM) as command:
        command.wait_until(lambda: len(read_results(run)) > 2)
        command.process.send_signal(signal.SIGINT)
        assert command.wait() == 130
        wait_until(lambda: not command.find_running_processes(), command.find_running_processes)
    assert "Traceback" not in command.stderr_path.read_text()
    assert read_iterations(run) == list(range(1, read_saved_iteration(run) + 1))


def test_a_trial_asks_for_its_cpus_and_those_of_its_runners():
    [trial] = expand_sweep({"env": "cmg-toy", "num_env_runners": 2}).trials
    request = TrialTrainable.default_resource_request({"spec": TrialSpec(trial, "", None, cpu_count=3)})
    assert request.bundles == [{"CPU": 3}, {"CPU": 1}, {"CPU": 1}]


@pytest.mark.parametrize(("given_group", "group"), [(None, "my-sweep"), ("mine", "mine")])
def test_the_wandb_group_is_the_sweeps_directory_unless_named(tmp_path, given_group, group):
    [trial] = expand_sweep({"env": "cmg-toy", "wandb_project": "project", "wandb_group": given_group}).trials
    assert assign_wandb_group(trial, SweepDirectory(tmp_path / "my#sweep")).settings.wandb_group == group
