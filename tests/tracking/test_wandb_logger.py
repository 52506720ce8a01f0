"""Logging through W&B's real client, offline or to a fake server on loopback."""

import json
import shutil
import socket
import sys
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
import torch
import wandb
from harness import TIMEOUT_SECONDS, wait_until
from PIL import Image
from small_runs import create_small_config, train_iterations
from wandb_files import count_history_records, read_logged_runs

from lipo_rllib import LIPO, Population
from lipo_rllib.tracking import wandb_client

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")

API_KEY = "0123456789abcdef" * 2 + "01234567"


def find_files_with_api_key(directory):
    return [path for path in directory.rglob("*") if path.is_file() and API_KEY.encode() in path.read_bytes()]


@pytest.fixture(autouse=True)
def unresponsive_server(monkeypatch, tmp_path):
    """Isolate W&B from the user's key and settings. Its server accepts connections and never responds."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
            monkeypatch.delenv(name, raising=False)
        for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            monkeypatch.setenv(name, str(tmp_path / name))
        monkeypatch.setenv("WANDB_MODE", "offline")
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        yield
        wandb.teardown()


@pytest.fixture
def build_algorithm(ray_session):
    """Like the shared `build`, but without starting Ray, which these algorithms do not need."""
    with ExitStack() as stack:

        def build_algorithm(env="pmr-line", **settings):
            algorithm = create_small_config(env, **settings).build_algo()
            stack.callback(algorithm.stop)
            return algorithm

        yield build_algorithm


def test_run_has_config_metrics_media_and_population(build_algorithm, tmp_path):
    algorithm = build_algorithm(
        "cmg-toy", wandb_project="demo", wandb_group="a group", run_folder=str(tmp_path), lr={0: 0.1, 2: 0.3}
    )
    results = [algorithm.train() for _ in range(3)]
    algorithm.stop()

    (run,) = read_logged_runs(tmp_path)
    assert (run.project, run.group, run.steps, run.finished) == ("demo", "a group", [1, 2, 3], True)
    assert (run.config["env"], run.config["lr"]) == ("cmg-toy", {"0": 0.1, "2": 0.3})
    assert run.x_axes["*"] == "num_env_steps_sampled_lifetime"
    for key in ("num_env_steps_sampled_lifetime", "self_play_return", "score", "solutions", "lr"):
        assert [row[key] for row in run.rows] == [result[key] for result in results]

    last_row = run.rows[-1]
    assert Image.open(run.files / last_row["cross_play.path"]).format == "PNG"
    table = json.loads((run.files / run.summary["outcomes"]["path"]).read_text())
    assert table["columns"] == ["member", "outcome", "share"]
    assert sum(share for _, _, share in table["data"]) / 4 == pytest.approx(results[-1]["self_play_success"])
    assert Image.open(run.files / last_row["episodes/member_0.path"]).n_frames == 2
    (artifact,) = (artifact for artifact in run.artifacts if artifact.type == "population")
    (population_directory,) = {Path(entry.local_path).parent for entry in artifact.manifest.contents}
    assert torch.equal(Population.load(population_directory).actors, algorithm.get_population().actors)


def test_moved_and_resumed_run_repeats_no_step(build_algorithm, tmp_path):
    first = build_algorithm("games:matching", wandb_project="demo", run_folder=str(tmp_path / "old"))
    train_iterations(first, 2)
    arrays = first.get_arrays()
    train_iterations(first, 2)
    first.stop()
    shutil.move(tmp_path / "old", tmp_path / "new")

    second = build_algorithm("games:matching", wandb_project="demo", run_folder=str(tmp_path / "new"))
    second.set_arrays(arrays)
    train_iterations(second, 4)
    second.stop()
    before, after = read_logged_runs(tmp_path / "new")
    assert (before.steps, after.steps, after.id) == ([1, 2, 3, 4], [5, 6], before.id)
    assert not any(key.startswith("episodes/") for key in after.rows[-1])  # the environment does not render


def test_progress_file_without_a_format_version_is_continued(build_algorithm, tmp_path):
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/progress.json").write_text('{"id": "abc123", "step": 1}')
    algorithm = build_algorithm("games:matching", wandb_project="demo", run_folder=str(tmp_path))
    train_iterations(algorithm, 2)
    algorithm.stop()
    assert [(run.id, run.steps) for run in read_logged_runs(tmp_path)] == [("abc123", [2])]


@pytest.mark.parametrize("has_secret", [True, False])
def test_no_secret_reaches_wandb(build_algorithm, tmp_path, monkeypatch, has_secret):
    (tmp_path / "env_with_options.py").write_text("from games import matching\nmake = lambda **_: matching()")
    monkeypatch.syspath_prepend(tmp_path)
    options = {"num_keys": 2}
    run_directory = tmp_path / "seed=0"
    if has_secret:
        options |= {"api_key": "SECRET123", "server": "db://user:SECRET123@host"}
        run_directory = tmp_path / "api_key=SECRET123,server=db-user-SECRET123-host,seed=0"
    arguments = [f"env_config.{name}={value}" for name, value in options.items()]
    monkeypatch.setattr(sys, "argv", ["lipo", *arguments])
    algorithm = build_algorithm(
        "env_with_options:make", env_config=options, wandb_project="demo", run_folder=str(run_directory)
    )
    algorithm.train()
    algorithm.stop()

    (run,) = read_logged_runs(run_directory)
    assert run.config["env_config"]["num_keys"] == 2
    if not has_secret:  # the control: W&B records the command line
        assert "env_config.num_keys=2" in str(run.records["environment"])
        return
    assert run.name == "api_key=<redacted>,server=<redacted>,seed=0"
    entries = [entry for artifact in run.artifacts for entry in artifact.manifest.contents]
    artifact_paths = [Path(entry.local_path) for entry in entries]
    assert "population.json" in [path.name for path in artifact_paths]
    for entry in entries:
        entry.ClearField("local_path")  # where the client reads the file, which it does not upload
    assert "SECRET123" not in str(run.records)
    uploaded_paths = artifact_paths + [path for path in run.files.rglob("*") if path.is_file()]
    assert [path for path in uploaded_paths if b"SECRET123" in path.read_bytes()] == []


def test_killed_service_process_stops_neither_training_nor_the_exit(build_algorithm, tmp_path, caplog):
    algorithm = build_algorithm("games:matching", wandb_project="demo", run_folder=str(tmp_path))
    algorithm.train()
    service_process = wandb_client._get_service_process()
    service_process.kill()
    service_process.wait()
    assert train_iterations(algorithm, 2)["training_iteration"] == 3
    algorithm.stop()
    assert "W&B could not" in caplog.text
    wandb.teardown()  # which raises, as the client's exit hook does, if the dead service is still registered


def test_checkpoint_continues_the_run_in_a_new_directory(build_algorithm, tmp_path):
    first = build_algorithm("games:matching", wandb_project="demo")
    first.train()
    first.save(str(tmp_path / "checkpoint"))
    first.stop()
    second = LIPO.from_checkpoint(str(tmp_path / "checkpoint"))
    second.train()
    second.stop()
    (before,) = read_logged_runs(Path(first.logdir))
    (after,) = read_logged_runs(Path(second.logdir))
    assert (before.steps, after.steps, after.id) == ([1], [2], before.id)


@pytest.mark.parametrize(("key", "message"), [(None, "has no API key"), (API_KEY, "cannot be reached")])
def test_missing_key_or_unreachable_server_falls_back_to_offline(
    build_algorithm, tmp_path, monkeypatch, caplog, capfd, key, message
):
    def init_run(settings, init=wandb.init, **options):
        if settings.mode == "offline":  # only the online attempt may exceed the shortened timeout
            settings.init_timeout = TIMEOUT_SECONDS
        return init(settings=settings, **options)

    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.setattr(wandb_client, "CONNECT_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(wandb, "init", init_run)
    if key:
        monkeypatch.setenv("WANDB_API_KEY", key)
    algorithm = build_algorithm("games:matching", wandb_project="demo", run_folder=str(tmp_path))
    train_iterations(algorithm, 2)
    algorithm.save(str(tmp_path / "checkpoint"))
    algorithm.stop()
    wandb.teardown()

    assert message in caplog.text and "wandb sync" in caplog.text
    assert [run.steps for run in read_logged_runs(tmp_path)] == [[1, 2]]
    assert API_KEY not in caplog.text + "".join(capfd.readouterr())
    assert find_files_with_api_key(tmp_path) == []


class FailingUploadHandler(BaseHTTPRequestHandler):
    """Resumes a run that has logged steps 0 to 2, and answers every upload with status 503."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        variables = json.loads(body).get("variables") or {} if self.path == "/graphql" else {}
        run = {
            "id": "1",
            "name": variables.get("name"),
            "project": {"name": "demo", "entity": {"name": "team"}},
        }
        history = {
            "historyLineCount": 3,
            "historyTail": json.dumps(['{"_step": 2}']),
            "wandbConfig": '{"t": 1}',
        }
        resumed = history | {"eventsLineCount": 0, "logLineCount": 0, "eventsTail": "[]", "config": "{}"}
        data = {}
        if b"RunResumeStatus" in body:
            data = {"model": {"bucket": run | resumed | {"summaryMetrics": "{}"}}}
        elif b"UpsertBucket" in body:
            data = {"upsertBucket": {"bucket": run}}
        elif b"iewer" in body:
            data = {"viewer": {"id": "1", "entity": "team", "username": "user"}}
        self.send_response(200 if data else 503)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def log_message(self, *arguments):
        pass


def test_online_run_resumes_after_the_last_server_step_and_times_out_a_blocked_upload(
    build_algorithm, tmp_path, monkeypatch, caplog
):
    def get_service_after_flush(get_service_process=wandb_client._get_service_process):
        """Delay the kill after the shortened timeout until the service has written both steps."""
        wait_until(lambda: sum(map(count_history_records, tmp_path.glob("wandb/run-*/*.wandb"))) == 2)
        return get_service_process()

    with ThreadingHTTPServer(("127.0.0.1", 0), FailingUploadHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_MODE", "online")
        monkeypatch.setenv("WANDB_API_KEY", API_KEY)
        monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "1")
        monkeypatch.setattr(wandb_client, "FINISH_MARGIN_SECONDS", 1)
        monkeypatch.setattr(wandb.Api, "_HTTP_TIMEOUT", 1)
        algorithm = build_algorithm("games:matching", wandb_project="demo", run_folder=str(tmp_path))
        train_iterations(algorithm, 4)
        with monkeypatch.context() as patch:
            patch.setattr(wandb_client, "_get_service_process", get_service_after_flush)
            algorithm.stop()
        wandb.teardown()
        server.shutdown()
    wait_until(lambda: "could not finish its upload. `wandb sync" in caplog.text, lambda: caplog.text)
    assert [run.steps for run in read_logged_runs(tmp_path, "run")] == [[3, 4]]
    assert find_files_with_api_key(tmp_path) == []

    monkeypatch.setenv("WANDB_MODE", "offline")  # the next trial in this process is unaffected
    algorithm = build_algorithm("games:matching", wandb_project="demo", run_folder=str(tmp_path))
    train_iterations(algorithm, 5)
    algorithm.stop()
    assert [run.steps for run in read_logged_runs(tmp_path)] == [[5]]


def test_unwritable_log_directory_does_not_stop_training(build_algorithm, tmp_path, caplog):
    (tmp_path / "wandb").write_text("a file")
    algorithm = build_algorithm("games:matching", wandb_project="demo", run_folder=str(tmp_path))
    assert train_iterations(algorithm, 2)["training_iteration"] == 2
    assert caplog.text.count("W&B could not start a run") == 1


def test_wandb_is_not_imported_without_wandb_project(build_algorithm, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        for module in ("wandb", "lipo_rllib.tracking.wandb_logger"):
            patch.setitem(sys.modules, module, None)  # so that importing it raises
        algorithm = build_algorithm(run_folder=str(tmp_path))
        algorithm.train()
        algorithm.stop()
    assert list(tmp_path.iterdir()) == []
