"""Commands replace only the files that they wrote, keep secrets out of them, and retry storage errors."""

import errno
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from harness import SMALL_RUN_ARGUMENTS, hash_files
from sweep_envs import EDITABLE_SOURCE

from lipo_envs import InputError
from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.experiments.redaction import redact_message
from lipo_rllib.experiments.search_space import expand_sweep, format_trial_name
from lipo_rllib.experiments.sweep_directory import SweepDirectory, SweepResultStore
from lipo_rllib.experiments.tune_backend import ResumableASHAScheduler
from lipo_rllib.storage import retrying_store, run_directory
from lipo_rllib.storage.output_directory import OutputDirectory
from lipo_rllib.storage.retrying_store import TransientStorageError
from lipo_rllib.storage.run_directory import RunDirectory

pytest_plugins = ["experiment_fixtures"]
SWEEP_FILE = "# My notes.\nenv: cmg-toy\niterations: 1\nseeds: 1\n"
STUDY_FILE = "# My notes.\nmethods: [lipo]\ngames: {cmg-toy: {sizes: [2]}}\nseeds: [0]\niterations: 2\n"


class MemoryStore:
    """Each write first raises the next of `errors`."""

    def __init__(self, *errors):
        self.files = {}
        self.errors = list(errors)

    def list_names(self, prefix):
        return [name for name in self.files if name.startswith(prefix)]

    def read(self, name):
        if name not in self.files:
            raise FileNotFoundError(name)
        return self.files[name]

    def write(self, name, content):
        if self.errors:
            raise self.errors.pop(0)
        self.files[name] = content


@pytest.fixture(autouse=True)
def no_retry_delays(monkeypatch):
    monkeypatch.setattr(retrying_store, "RETRY_DELAYS_SECONDS", (0, 0))


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("sweep", {"sweep.yaml": SWEEP_FILE, "results.csv": "a,b\n1,2\n", "best.yaml": "env: cmg-s\n"}),
        ("sweep", {"sweep.yaml": SWEEP_FILE}),
        ("study", {"study.yaml": STUDY_FILE, "report.html": "<p>Mine", "study.pdf": "%PDF"}),
        ("study", {"study.yaml": STUDY_FILE, "study.csv": "name,age\n"}),
        ("train", {"config.yaml": "env: cmg-toy\n", "result.json": '{"mine": 1}\n'}),
    ],
)
def test_a_directory_with_the_users_files_is_refused(run_rejected_command, tmp_path, command, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    checksums = hash_files(tmp_path)
    message = run_rejected_command(command, next(iter(files)), "--out", ".")
    assert f"holds no {command.replace('train', 'run')}" in message or "columns of a study" in message
    assert hash_files(tmp_path) == checksums


@pytest.mark.usefixtures("in_process_trials")
def test_an_unrelated_figure_beside_the_csv_is_kept(lipo, tmp_path, caplog):
    (tmp_path / "my.yaml").write_text(STUDY_FILE)
    (tmp_path / "paper.pdf").write_text("mine")
    lipo("study", "my.yaml", "--csv", "paper.csv", "--out", "study")
    assert (tmp_path / "paper.pdf").read_text() == "mine"
    assert "paper.pdf was not written by lipo" in caplog.text
    assert (tmp_path / "paper.png").read_bytes() == (tmp_path / "study/study.png").read_bytes()
    assert (tmp_path / "study/study.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_generated_file_is_replaced_until_it_is_edited(tmp_path, is_remote):
    store = MemoryStore()
    directory = (
        OutputDirectory.create_working_copy(store, "remote") if is_remote else OutputDirectory(tmp_path)
    )
    write = store.write if is_remote else lambda name, content: (tmp_path / name).write_bytes(content)
    directory.write_file("figures/a.pdf", b"first\n")
    write("figures/a.pdf", b"\xef\xbb\xbffirst\r\n")  # as git on Windows would convert it
    directory.write_file("figures/a.pdf", b"second")
    write("figures/a.pdf", b"edited")
    with pytest.raises(InputError, match=r"figures/a\.pdf was edited after lipo wrote it"):
        directory.write_file("figures/a.pdf", b"third")
    assert (
        store.read("figures/a.pdf") if is_remote else (tmp_path / "figures/a.pdf").read_bytes()
    ) == b"edited"


def test_edits_in_a_sweeps_directory_are_kept(in_process_trials, lipo, run_rejected_command, tmp_path):
    lipo("sweep", "cmg-toy", *SMALL_RUN_ARGUMENTS, "iterations=1", "--out", "out")
    sweep_file = tmp_path / "out/sweep.yaml"
    edited_text = sweep_file.read_text() + "seeds: 2  # one more\n"
    sweep_file.write_text(edited_text)
    assert "Running 1 of 2 trials" in lipo("sweep", sweep_file, "--out", "out").err
    assert "sweep.yaml was edited" in run_rejected_command("sweep", sweep_file, "seeds=3", "--out", "out")
    assert sweep_file.read_text() == edited_text
    (tmp_path / "out/best.yaml").write_text("env: cmg-toy  # mine")
    assert "best.yaml was edited" in run_rejected_command("sweep", sweep_file, "--out", "out")


def test_a_run_keeps_the_users_comments_and_checkpoints(in_process_trials, lipo, tmp_path):
    lipo("train", "cmg-toy", *SMALL_RUN_ARGUMENTS, "iterations=1", "--out", "run")
    config_path = tmp_path / "run/config.yaml"
    config_path.write_text("# My notes.\n" + config_path.read_text())
    (tmp_path / "run/checkpoints/mine.safetensors").write_text("mine")
    lipo("train", config_path, "iterations=2", "--out", "run")
    assert config_path.read_text().startswith("# My notes.\n")
    assert RunDirectory(tmp_path / "run").read_settings().iterations == 2
    assert (tmp_path / "run/checkpoints/mine.safetensors").read_text() == "mine"


def test_a_checkpoint_is_refused_without_being_loaded(tmp_path, monkeypatch):
    directory = RunDirectory(tmp_path)
    settings = resolve_settings({"env": "cmg-toy", "iterations": 5})
    monkeypatch.setattr(safetensors.numpy, "load_file", None)
    directory.save_checkpoint(6, {"weights": np.zeros(3)})
    with pytest.raises(InputError, match="has already run 6 iterations"):
        directory.load_latest_checkpoint(settings)
    with monkeypatch.context() as patch:
        patch.setattr(run_directory, "CHECKPOINT_FORMAT_VERSION", 99)
        directory.save_checkpoint(4, {"weights": np.zeros(3)})
    with pytest.raises(InputError, match="has format version 99"):
        directory.load_latest_checkpoint(settings)
    [path] = directory.checkpoints_path.iterdir()
    with path.open("wb") as file:
        file.truncate(8 * 2**30)  # sparse
    monkeypatch.setattr("hashlib.file_digest", None)
    with pytest.raises(InputError, match="no valid checkpoint"):
        directory.load_latest_checkpoint(settings)


@pytest.mark.parametrize("name", [".lipo-files.json", "fingerprint.json"])
def test_a_newer_format_is_refused(run_rejected_command, released_outputs, name):
    path = released_outputs / "sweep" / ("lambda_xp=0,seed=0" if name == "fingerprint.json" else "") / name
    path.write_text('{"format_version": 99}')
    message = run_rejected_command(
        "sweep", released_outputs / "sweep.yaml", "--out", released_outputs / "sweep"
    )
    assert f"{name} has format version 99" in message


def test_files_are_uploaded_after_those_that_they_refer_to():
    names = ["config.yaml", "fingerprint.json", "result.json", "checkpoints/1.safetensors"]
    names += ["population/members-1.safetensors", "population/population.json", "a.html"]
    store = MemoryStore()
    directory = RunDirectory.create_working_copy(store, "remote")
    for name in sorted(names):
        (directory.path / name).parent.mkdir(parents=True, exist_ok=True)
        (directory.path / name).touch()
    directory.upload_changes()
    assert list(store.files) == names


@pytest.mark.parametrize(
    ("errors", "expected_error_class"),
    [
        ([OSError("AWS Error SLOW_DOWN (HTTP status 503)"), OSError(errno.ETIMEDOUT, "timed out")], None),
        ([OSError("AWS Error NETWORK_CONNECTION")] * 3, TransientStorageError),
        ([OSError("AWS Error ACCESS_DENIED")], OSError),
        ([OSError(errno.ENOSPC, "No space left on device")], OSError),
    ],
)
def test_only_transient_storage_errors_are_retried(errors, expected_error_class):
    store = MemoryStore(*errors)
    error_class = None
    try:
        OutputDirectory.create_working_copy(store, "remote").replace_file("name", b"content")
    except OSError as error:
        error_class = type(error)
    assert error_class is expected_error_class
    assert store.files == ({} if error_class else {"name": b"content"})


def test_a_storage_error_does_not_reach_tunes_scheduler():
    sweep = expand_sweep({"env": "cmg-toy", "seeds": 2, "early_stopping": {"grace_period": 150}})
    file_store = MemoryStore(*[OSError("HTTP status 503")] * 3)
    store = SweepResultStore(SweepDirectory.create_working_copy(file_store, "remote"), sweep)
    scheduler = ResumableASHAScheduler(sweep.options.early_stopping, store)
    decisions = []
    for task, score in zip(sweep.trials, (2, 1), strict=True):
        trial = SimpleNamespace(trial_id=task.name, config={"spec": SimpleNamespace(task=task)})
        decisions.append(scheduler.on_trial_result(None, trial, {"rung": 150, "score": score}))
    assert (decisions, file_store.files) == (["CONTINUE", "STOP"], {})
    store.save_stopped_names()
    assert b"seed=1" in file_store.files["stopped-early.json"]


def test_a_secret_is_only_in_the_files_that_configure_training(
    in_process_trials, write_module, lipo, run_rejected_command, tmp_path
):
    write_module("edited", EDITABLE_SOURCE)
    grid = "env_config.api_key={grid_search: [SECRET123, SECRET456]}"
    sweep_words = ("sweep", "edited:Env", *SMALL_RUN_ARGUMENTS, "iterations=1", "--out", "out/sweep")
    messages = lipo(*sweep_words, grid).out + run_rejected_command(
        *sweep_words, "env_config.api_key=SECRET789"
    )
    (tmp_path / "my.yaml").write_text(
        "methods: [lipo]\ngames: {mine: {env: 'edited:Env', sizes: [2]}}\nseeds: 1\nepisodes: 2\n"
        + grid.replace("=", ": ")
    )
    study_words = ("study", "my.yaml", *SMALL_RUN_ARGUMENTS[1:], "iterations=1", "--out", "out/study")
    messages += lipo(*study_words).out
    assert "0 of 2 tasks are left" in lipo(*study_words, "--check").out
    for name in ("sweep", "study"):
        lipo("report", f"out/{name}", "--episodes=2", "--animations=0")
    paths = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert "SECRET" not in messages + "".join(map(str, paths))
    assert {path.name for path in paths if b"SECRET" in path.read_bytes()} == {
        "config.yaml",
        "sweep.yaml",
        "best.yaml",
    }


def test_a_format_1_trial_with_a_secret_in_its_name_is_found(tmp_path):
    sweep = expand_sweep({"env": "mine:Env", "env_config": {"api_key": {"grid_search": ["SECRET123"]}}})
    name = format_trial_name({"env_config.api_key": "SECRET123"}, 0)
    (tmp_path / name).mkdir()
    (tmp_path / name / "config.yaml").touch()
    [trial] = SweepResultStore(SweepDirectory(tmp_path), sweep).sweep.trials
    assert trial.name == name and "SECRET" not in trial.key


def test_a_failure_that_quotes_a_secret_is_redacted():
    settings = resolve_settings(
        {"env": "mine:Env", "env_config": {"server": {"password": "hunter2", "port": 80}}}
    )
    assert redact_message("port 80 rejected hunter2", settings) == "port 80 rejected <redacted>"
