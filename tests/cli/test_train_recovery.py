"""Kills, interrupts, full disks and corrupt files. A resumed run must equal an uninterrupted one."""

import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from harness import (
    LONG_GRACE_PERIOD_PROGRAM,
    SMALL_RUN_ARGUMENTS,
    UNBOUNDED_ITERATIONS,
    CommandProcess,
    find_descendants,
    hash_files,
    read_iterations,
    read_manifest,
    read_results,
    read_saved_iteration,
    wait_until,
)

from lipo_rllib import Population
from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.experiments.training_run import TrainingRun
from lipo_rllib.storage.run_directory import RunDirectory

TRAIN = ("train", "pmr-line", *SMALL_RUN_ARGUMENTS)  # its episodes run on from one iteration into the next
KILLED_WHILE_SAVING = """
import os, pathlib, signal
from lipo_rllib.cli.main import main

def replace(path, target, replace=pathlib.Path.replace):
    if path.name.startswith("00000004"):
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(path, target)

pathlib.Path.replace = replace
main()
"""


@pytest.fixture(autouse=True)
def skip_closing_report(monkeypatch):
    """It takes longer than these runs, and test_train_command.py tests it."""
    monkeypatch.setattr("lipo_rllib.cli.train.write_closing_report", lambda *_: None)


def assert_same_run(run, uninterrupted):
    def read_metrics(directory):
        return [
            (row["training_iteration"], row["total_loss"], row["score"]) for row in read_results(directory)
        ]

    assert read_metrics(run) == read_metrics(uninterrupted)
    assert hash_files(run / "population") == hash_files(uninterrupted / "population")


def test_a_run_killed_while_saving_continues_exactly_in_another_directory(lipo, tmp_path):
    words = (*TRAIN, "iterations=6", "--out")
    with CommandProcess(tmp_path, *words, "run", program=("-c", KILLED_WHILE_SAVING)) as command:
        assert command.wait() == -signal.SIGKILL, command.stderr_path.read_text()
    assert read_iterations(tmp_path / "run") == [1, 2, 3, 4]
    assert Population.load(tmp_path / "run").iteration == 2

    (tmp_path / "run").rename(tmp_path / "moved é")
    assert "Continuing from iteration 2" in lipo(*words, "moved é").err
    lipo(*words, "uninterrupted")
    assert_same_run(tmp_path / "moved é", tmp_path / "uninterrupted")
    assert [path.name[:8] for path in sorted(tmp_path.glob("moved é/checkpoints/*"))] == [
        "00000004",
        "00000006",
    ]


def test_a_run_continues_exactly_from_before_each_file_that_it_replaces(lipo, tmp_path, monkeypatch):
    words = (*TRAIN, "iterations=3", "--out")
    copies = []
    replace = Path.replace

    def copy_then_replace(path, target):
        copies.append(shutil.copytree(tmp_path / "uninterrupted", tmp_path / f"copy-{len(copies)}"))
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_then_replace)
        lipo(*words, "uninterrupted")
    # The config, the fingerprint, and thrice a checkpoint, the weights and their manifest.
    assert len(copies) == 11
    for copy in copies:
        if (copy / "result.json").exists():
            with (copy / "result.json").open("a") as file:
                file.write('{"training_iter')
        lipo(*words, copy)
        assert_same_run(copy, tmp_path / "uninterrupted")


def test_a_finished_run_is_extended_and_not_otherwise_changed(lipo, run_rejected_command, tmp_path):
    lipo(*TRAIN, "iterations=3", "--out", "run")
    checksums = hash_files(tmp_path / "run")
    assert "has finished its 3 iterations" in lipo(*TRAIN, "iterations=3", "--out", "run").err
    assert "seed was 0 and is now 1" in run_rejected_command(*TRAIN, "iterations=9", "seed=1", "--out", "run")
    assert "env was 'pmr-line' and is now 'cmg-s'" in run_rejected_command("train", "cmg-s", "--out", "run")
    assert "has already run 3 iterations" in run_rejected_command(*TRAIN, "iterations=2", "--out", "run")
    assert "holds no sweep" in run_rejected_command("sweep", "cmg-toy", "--out", "run")
    assert hash_files(tmp_path / "run") == checksums

    lipo("train", "run/config.yaml", "iterations=9", "--out", "run")
    lipo(*TRAIN, "iterations=9", "--out", "uninterrupted")
    assert_same_run(tmp_path / "run", tmp_path / "uninterrupted")
    assert [file["iteration"] for file in read_manifest(tmp_path / "run")["snapshots"]] == [1, 2, 4, 8]


def test_a_truncated_checkpoint_is_skipped(lipo, run_rejected_command, tmp_path):
    words = (*TRAIN, "iterations=6", "--out")
    lipo(*words, "uninterrupted")
    run = shutil.copytree(tmp_path / "uninterrupted", tmp_path / "run")
    latest = max(run.glob("checkpoints/*"))
    latest.write_bytes(latest.read_bytes()[:-1])
    stderr = lipo(*words, "run").err
    assert f"{latest.name} is corrupt" in stderr and "Continuing from iteration 4" in stderr
    assert_same_run(run, tmp_path / "uninterrupted")

    for path in run.glob("checkpoints/*"):
        path.write_bytes(b"")
    checksums = hash_files(run)
    assert "no valid checkpoint" in run_rejected_command(*words, "run")
    assert hash_files(run) == checksums


def test_a_full_disk_stops_the_run_at_its_last_checkpoint(lipo, tmp_path):
    words = (*TRAIN, "iterations=6", "--out")
    lipo(*words, "uninterrupted")
    lipo(*TRAIN, "iterations=3", "--out", "run")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    size_limit = max(tmp_path.glob("run/checkpoints/*")).stat().st_size // 2
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
    try:
        message = lipo(*words, "run", status=2).err.splitlines()[-1]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert message.startswith("lipo: cannot use run/checkpoints/00000004")
    assert "File too large. The checkpoint of iteration 3 is in run" in message
    assert Population.load(tmp_path / "run").iteration == 3
    assert not list(tmp_path.rglob("*.partial"))
    lipo(*words, "run")
    assert_same_run(tmp_path / "run", tmp_path / "uninterrupted")


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_members(lipo, tmp_path, monkeypatch):
    def corrupt_adam_then_iterate(run, run_iteration=TrainingRun.run_iteration):
        if run.iteration == 5:
            arrays = run.trainer.get_arrays()
            run.trainer.set_arrays(
                arrays | {name: array * np.nan for name, array in arrays.items() if "exp_avg" in name}
            )
        return run_iteration(run)

    monkeypatch.setattr(TrainingRun, "run_iteration", corrupt_adam_then_iterate)
    message = lipo(*TRAIN, "iterations=9", "--out", "run", status=1).err
    assert "loss is not finite in iteration 6" in message
    assert "The population of iteration 5 is in run" in message
    assert read_iterations(tmp_path / "run") == [1, 2, 3, 4, 5]
    population = Population.load(tmp_path / "run")
    assert population.iteration == 5 and population.actors.isfinite().all()


def test_ctrl_c_saves_and_leaves_no_process_and_a_second_run_is_refused(lipo, run_rejected_command, tmp_path):
    words = (*TRAIN, UNBOUNDED_ITERATIONS, "--out", "run")
    run = tmp_path / "run"
    with CommandProcess(tmp_path, *words, program=LONG_GRACE_PERIOD_PROGRAM) as command:
        command.wait_until(lambda: len(read_results(run)) > 4)
        assert run_rejected_command(*words) == "another process is using run"
        assert command.interrupt() == 130
        wait_until(lambda: not command.find_running_processes(), command.find_running_processes)
    stderr = command.stderr_path.read_text()
    assert "Traceback" not in stderr and stderr.endswith(f"{UNBOUNDED_ITERATIONS} --out run\n")
    saved_count = read_saved_iteration(run)
    assert read_iterations(run) == list(range(1, saved_count + 1))
    assert (
        f"Continuing from iteration {saved_count}"
        in lipo(*TRAIN, f"iterations={saved_count + 1}", "--out", "run").err
    )


@pytest.mark.parametrize("phase", ["importing", "starting Ray"])
def test_ctrl_c_during_start_up_leaves_no_process(lipo, tmp_path, phase):
    with CommandProcess(tmp_path, *TRAIN, "num_env_runners=1", "--out", "run") as command:
        pid = command.process.pid
        if phase == "importing":
            command.wait_until(lambda: "libtorch" in Path(f"/proc/{pid}/maps").read_text())
        else:
            command.wait_until(lambda: len(find_descendants(pid)) > 1)
        assert command.interrupt() == 130
        wait_until(lambda: not command.find_running_processes(), command.find_running_processes)
    assert command.stderr_path.read_text().splitlines()[-1].startswith("lipo: interrupted")
    assert "Traceback" not in command.stderr_path.read_text()
    assert "Training 2 members" in lipo(*TRAIN, "iterations=1", "--out", "run").err


def test_a_checkpoint_keeps_arrays_of_any_layout(tmp_path):
    directory = RunDirectory(tmp_path)
    matrix = np.arange(6).reshape(2, 3)
    directory.save_checkpoint(
        1, {"counters/iteration": np.array(1), "transposed": matrix.T, "strided": matrix[:, ::2]}
    )
    arrays = directory.load_latest_checkpoint(resolve_settings({"env": "cmg-toy"}))
    assert arrays["transposed"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert arrays["strided"].tolist() == [[0, 2], [3, 5]]


def test_a_grown_run_continues_exactly(lipo, tmp_path):
    lipo("train", "cmg-toy", "population_size=2", "iterations=2", "--out", "two")
    words = ("train", "cmg-toy", "grow_from=two", "population_size=4")
    lipo(*words, "iterations=2", "--out", "resumed")
    assert "new members" in lipo(*words, "iterations=4", "--out", "resumed").out
    lipo(*words, "iterations=4", "--out", "uninterrupted")
    assert_same_run(tmp_path / "resumed", tmp_path / "uninterrupted")
