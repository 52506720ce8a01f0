"""`lipo study`, for the study that counts solutions."""

import json
from pathlib import Path
from statistics import fmean

import pytest
from sweep_envs import EDITABLE_SOURCE

from lipo_rllib.config import settings
from lipo_rllib.studies.csv_result_store import CsvResultStore
from lipo_rllib.studies.result_rows import format_rows, read_rows
from lipo_rllib.studies.solutions.result_schema import SolutionRow
from lipo_rllib.studies.summary import summarise

pytest_plugins = ["experiment_fixtures"]
STUDY_FILE = """
methods: [lipo, multi-sp]
games: {own: {env: "games:matching", sizes: [2]}}
seeds: [5]
episodes: 20
max_concurrent_trials: 1
iterations: 2
hidden_sizes: [8]
self_play_games: 4
cross_play_games: 2
probe_games: 2
rollout_fragment_length: 3
num_epochs: 1
"""
EDITED_STUDY = ("env=edited:Env", "--out", "out")


@pytest.fixture
def run_study(lipo):
    Path("study.yaml").write_text(STUDY_FILE)

    def run(*words, status=0):
        output = lipo("study", "study.yaml", *words, status=status)
        return output.out + output.err

    return run


def read_solution_rows(path):
    return read_rows(SolutionRow, Path(path))


def test_the_csv_alone_resumes_and_a_changed_task_is_replaced(local_ray, run_study, lipo, monkeypatch):
    row_counts = []

    def record_and_count(store, *arguments, record_result=CsvResultStore.record_result):
        record_result(store, *arguments)
        row_counts.append(len(read_solution_rows("all.csv")))

    monkeypatch.setattr(CsvResultStore, "record_result", record_and_count)
    run_study("--out", "first", "--csv", "all.csv")
    lipo_row, control_row = read_solution_rows("all.csv")
    assert row_counts == [1, 2]
    assert (lipo_row.env_steps_per_member, lipo_row.possible_solutions) == (2 * 8 * 3, 3)
    [run] = Path("first").glob("own,lipo,*")
    evaluation = json.loads(lipo("evaluate", run, "--json", "--episodes=20", "--seed=5").out)
    assert lipo_row.self_play_return == pytest.approx(fmean(evaluation["self_play_returns"]))
    assert Path("all.pdf").read_bytes().startswith(b"%PDF") and Path("first/study.png").exists()
    assert Path("first/summary.tex").read_text() == summarise("all.csv").format_statistics("tex")

    words = ("--out", "second", "--csv", "all.csv", "keep_runs=false")
    assert "0 of 2 tasks are left" in run_study(*words, "--check")
    output = run_study(*words, "method_settings={lipo: {any: {iterations: 3}}}", status=2)
    assert "48 for multi-sp; 72 for lipo" in output
    output = run_study(*words, "methods=lipo", "iterations=3")
    assert "Running 1 of 1 tasks" in output and "this command gives: multi-sp in own (1)" in output
    longer_row, unchanged_row = read_solution_rows("all.csv")
    assert (longer_row.env_steps_per_member, unchanged_row) == (72, control_row)
    assert not list(Path("second").glob("own,*"))


def test_a_changed_env_is_recomputed_and_never_shown_beside_the_old_one(
    in_process_trials, write_module, run_study
):
    write_module("edited", EDITABLE_SOURCE)
    run_study(*EDITED_STUDY)
    old_rows = read_solution_rows("out/study.csv")
    write_module("edited", EDITABLE_SOURCE + "# A comment.")
    assert "0 of 2 tasks are left" in run_study(*EDITED_STUDY, "--check")

    write_module("edited", EDITABLE_SOURCE.replace("PRIZE = 1", "PRIZE = 10"))
    output = run_study(*EDITED_STUDY, "methods=lipo")
    assert "Running 1 of 1 tasks" in output and "Left out are rows from another version" in output
    assert [line[0] for line in summarise("out").tables[0].lines] == ["members", "lipo"]
    new_row, outdated_row = read_solution_rows("out/study.csv")
    assert new_row.self_play_return > 1 >= outdated_row.self_play_return == old_rows[1].self_play_return
    assert len(list(Path("out").glob("own,lipo,*"))) == 2

    write_module("edited", EDITABLE_SOURCE)
    assert "Running 1 of 2 tasks" in run_study(*EDITED_STUDY)
    assert read_solution_rows("out/study.csv") == old_rows


def test_format_1_rows_are_invalidated_with_the_rows_that_were_added_to_them(
    in_process_trials, write_module, run_study
):
    write_module("edited", EDITABLE_SOURCE)
    run_study(*EDITED_STUDY, "methods=lipo")
    [row] = read_solution_rows("out/study.csv")
    Path("out/study.csv").write_bytes(
        format_rows([row.model_copy(update={"fingerprint": None, "format_version": None})])
    )
    next(Path("out").glob("*/fingerprint.json")).unlink()
    assert "Running 1 of 2 tasks" in run_study(*EDITED_STUDY)
    write_module("edited", EDITABLE_SOURCE.replace("PRIZE = 1", "PRIZE = 10"))
    assert "Running 2 of 2 tasks" in run_study(*EDITED_STUDY)
    assert len(list(Path("out").glob("own,lipo,*"))) == 2


def test_a_changed_default_is_recomputed(in_process_trials, run_study, monkeypatch):
    run_study("--out", "out", "methods=lipo")
    monkeypatch.setattr(settings.Settings.model_fields["gamma"], "default", 0.5)
    assert "1 of 1 tasks are left" in run_study("--out", "out", "methods=lipo", "--check")


def test_a_mistake_is_refused_before_anything_is_written(run_study, run_rejected_command):
    Path("mine.csv").write_text("name,age\nAda,36\n")
    assert "mine.csv, line 2 is no row of a study" in run_rejected_command(
        "study", "study.yaml", "--csv", "mine.csv"
    )
    assert "is not empty and holds no study" in run_rejected_command("study", "study.yaml", "--out", "..")
    assert "colour" in run_rejected_command("study", "study.yaml", "env_config.colour=red")
    assert sorted(path.name for path in Path().iterdir()) == ["mine.csv", "study.yaml"]
