"""Runs that decide their own length, through the commands."""

import json

from harness import hash_files, read_results

from lipo_rllib import Population
from lipo_rllib.experiments.search_space import expand_sweep
from lipo_rllib.experiments.sweep_directory import SweepDirectory, SweepResultStore

COMMAND = ("train", "cmg-toy", "hidden_sizes=[8]", "population_size=2", "lr=0.03", "num_processes=1")


def test_a_run_stops_by_itself_stays_finished_and_can_be_extended(lipo, tmp_path):
    run = tmp_path / "sweep/seed=0"
    output = lipo(*COMMAND, "--out", run)
    results = read_results(run)
    iteration_count = len(results)
    assert 120 <= iteration_count == Population.load(run).iteration < 1000
    assert results[-1]["entropy_coeff"] == 0.003
    assert f"iterations={2 * iteration_count}" in output.out
    assert "iterations: auto" in (run / "config.yaml").read_text()
    assert json.loads(lipo("evaluate", run, "--episodes=20", "--json").out)["solutions"] == 2

    population_files = hash_files(run / "population")
    assert f"has finished its {iteration_count} iterations" in lipo(*COMMAND, "--out", run).err
    assert hash_files(run / "population") == population_files
    settings = {"env": "cmg-toy", "hidden_sizes": [8], "population_size": 2, "lr": 0.03, "iterations": "auto"}
    store = SweepResultStore(SweepDirectory(tmp_path / "sweep"), expand_sweep(settings | {"seeds": 2}))
    assert [status.state for status in store.read_statuses()] == ["finished", "unfinished"]

    lipo(*COMMAND, f"iterations={iteration_count + 2}", "--out", run)
    assert len(read_results(run)) == iteration_count + 2


def test_a_time_budget_that_is_used_up_ends_the_run_until_it_is_raised(lipo, tmp_path):
    run = tmp_path / "run"
    command = (*COMMAND, "iterations=4", "--out", run)
    lipo(*command, "time_budget_s=1e-6")
    assert len(read_results(run)) == 1
    assert "has finished its 1 iterations" in lipo(*command, "time_budget_s=1e-6").err
    lipo(*command, "time_budget_s=1e6")
    assert len(read_results(run)) == 4
