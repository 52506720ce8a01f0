"""The runs, the sweep and the studies that release d5febf9 wrote open whole, and continue."""

import pytest
from fake_results import read_csv_records
from harness import hash_files, read_iterations, read_results

from lipo_rllib import Population, report

pytest_plugins = ["experiment_fixtures"]
pytestmark = pytest.mark.usefixtures("in_process_trials")


@pytest.fixture(autouse=True)
def released_working_directory(lipo, released_outputs, monkeypatch):
    monkeypatch.chdir(released_outputs)


def test_an_unfinished_run_continues(lipo, released_outputs):
    run = released_outputs / "unfinished-run"
    stored_results = read_results(run)
    assert "Continuing from iteration 4" in lipo("train", run / "config.yaml", "--out", run).err
    assert read_results(run)[:4] == stored_results and read_iterations(run) == list(range(1, 9))
    # Only restored running statistics give the estimate of the release's own uninterrupted run.
    expected = read_results(released_outputs / "run-continued")[4]
    for metric in ("self_play_return", "rival_cross_play_return", "num_env_steps_sampled_lifetime"):
        assert read_results(run)[4][metric] == pytest.approx(expected[metric], rel=0.01)
    assert Population.load(run).snapshots == (1, 2, 4)


def test_a_generalist_run_continues_and_its_report_is_replaced(lipo, released_outputs):
    run = released_outputs / "generalist"
    stored_results = read_results(run)
    assert (
        "Continuing from iteration 3" in lipo("train", run / "config.yaml", "iterations=4", "--out", run).err
    )
    assert read_results(run)[:3] == stored_results and Population.load(run).iteration == 4
    lipo("report", run, "--episodes=2", "--animations=0")
    assert "4 iterations" in (run / "report.html").read_text()


def test_a_sweep_keeps_its_trials_and_grows(lipo, released_outputs):
    sweep = released_outputs / "sweep"
    checksums = hash_files(sweep / "lambda_xp=0,seed=0")
    stored_records = [read_csv_records(sweep / name) for name in ("results.csv", "trials.csv")]
    assert "Running 0 of 2 trials" in lipo("sweep", "sweep.yaml", "--out", sweep).err
    assert [read_csv_records(sweep / name) for name in ("results.csv", "trials.csv")] == stored_records
    assert "Running 2 of 4 trials" in lipo("sweep", "sweep.yaml", "seeds=2", "--out", sweep).err
    assert hash_files(sweep / "lambda_xp=0,seed=0") == checksums
    assert [record["finished"] for record in read_csv_records(sweep / "results.csv")] == ["2", "2"]


@pytest.mark.parametrize(
    ("name", "seeds", "stored_count", "added_count"),
    [("study", "[5,6]", 2, 2), ("generalist-study", "[3,5,6]", 8, 7)],
)
def test_a_study_keeps_its_rows_and_grows(lipo, released_outputs, name, seeds, stored_count, added_count):
    words = ("study", f"{name}.yaml", "--out", name)
    csv_path = released_outputs / name / "study.csv"
    stored_content = csv_path.read_bytes()
    stored_records = read_csv_records(csv_path)
    assert f"Running 0 of {stored_count} tasks" in lipo(*words).err
    assert csv_path.read_bytes() == stored_content
    assert (
        f"Running {added_count} of {stored_count + added_count} tasks" in lipo(*words, f"seeds={seeds}").err
    )
    records = [
        {column: record[column] for column in stored_records[0]} for record in read_csv_records(csv_path)
    ]
    assert len(records) == stored_count + added_count and all(record in records for record in stored_records)
    assert report.load(name).save() == f"{name}/report.html"


@pytest.mark.parametrize("name", ["study", "generalist-study"])
def test_a_study_finds_its_run_directories(lipo, released_outputs, name):
    directory = released_outputs / name
    stored_results = {path: path.read_bytes() for path in directory.rglob("result.json")}
    (directory / "study.csv").unlink()
    lipo("study", f"{name}.yaml", "--out", name)
    assert {path: path.read_bytes() for path in directory.rglob("result.json")} == stored_results
