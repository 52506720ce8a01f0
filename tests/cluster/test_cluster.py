"""The files in cluster/, and jobs on a real head and a real worker node."""

import configparser
import csv
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import jsonschema
import psutil
import pytest
import ray
from harness import (
    ROOT,
    SMALL_RUN_ARGUMENTS,
    SUPPORT_DIRECTORY,
    TIMEOUT_SECONDS,
    UNBOUNDED_ITERATIONS,
    filter_running_processes,
    find_descendants,
    read_iterations,
    read_results,
    read_saved_iteration,
    wait_until,
)

from lipo_rllib import Population
from lipo_rllib.config.yaml_io import parse_yaml
from lipo_rllib.utils.process_environment import get_openmp_environment


def load_cluster_file(name):
    return parse_yaml((ROOT / "cluster" / name).read_bytes(), name)


def test_launcher_file_passes_the_ray_schema_and_gives_every_node_a_profile():
    schema = json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    config = load_cluster_file("launcher.yaml")
    jsonschema.validate(config, schema)
    assert config["head_node_type"] in config["available_node_types"]
    assert config["auth_mode"] == "token"
    for node_type in config["available_node_types"].values():
        assert "IamInstanceProfile" in node_type["node_config"]


def test_ray_job_and_image_match_the_package():
    job = load_cluster_file("rayjob.yaml")["spec"]
    dockerfile = (ROOT / "cluster/Dockerfile").read_text()
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    version = job["rayClusterSpec"]["rayVersion"]
    assert f"~={version}" in setup["options"]["install_requires"]
    assert f"FROM python:{(ROOT / '.python-version').read_text().strip()}-" in dockerfile
    copied_names = " ".join(re.findall(r"^COPY (?:--\S+ )?(.*) \S+$", dockerfile, re.MULTILINE)).split()
    assert "lipo_rllib" in copied_names
    assert [name for name in copied_names if not (ROOT / name).exists()] == []
    assert (ROOT / shlex.split(job["entrypoint"])[4].removeprefix("/home/ray/")).is_file()


def test_jobs_set_the_openmp_variables_of_a_local_command(monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    ray_job_env = parse_yaml(load_cluster_file("rayjob.yaml")["spec"]["runtimeEnvYAML"], "runtimeEnvYAML")
    for runtime_env in (load_cluster_file("runtime_env.yaml"), ray_job_env):
        assert get_openmp_environment().items() <= runtime_env["env_vars"].items()


def test_job_uploads_only_code(tmp_path):
    from ray._private.runtime_env.packaging import _dir_travel, _get_excludes

    included = ["lipo_rllib/cli/main.py", "lipo_rllib/config/presets/cmg-s.yaml", "my_env.py"]
    excluded = [
        "runs/a/result.json",
        "a/wandb/x",
        "job.log",
        ".venv/bin/python",
        "conda/lib/site-packages/x.py",
    ]
    for name in included + excluded:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    runtime_env = load_cluster_file("runtime_env.yaml")
    found = []
    _dir_travel(tmp_path, [_get_excludes(tmp_path, runtime_env["excludes"])], found.append, False)
    assert {str(path.relative_to(tmp_path)) for path in found if path.is_file()} == set(included)
    assert not {"pip", "uv", "conda"} & set(runtime_env)


def find_free_ports():
    """Yield ports above those of Ray's workers and below the ephemeral range, so that they stay free."""
    for port in range(20000, 32768):
        with suppress(OSError):
            socket.create_server(("127.0.0.1", port)).close()
            yield str(port)


class Cluster:
    def __init__(self, directory):
        self.directory = directory
        self.results_directory = directory / "ray_results"
        ports = find_free_ports()
        self.env = os.environ | {
            "HOME": str(directory),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(SUPPORT_DIRECTORY),
            "OMP_NUM_THREADS": "1",
            # A node is lost after 5 failed checks. Each keeps its timeout of 10 s, so a slow node is not.
            "RAY_health_check_period_ms": "200",
            "LIPO_CLUSTER_DIR": str(directory),
            "LIPO_CLUSTER_CPUS": "1",
            "LIPO_CLUSTER_PORT": next(ports),
            "LIPO_CLUSTER_DASHBOARD_PORT": next(ports),
        }

    def run_command(self, *arguments):
        process = subprocess.run(
            arguments, cwd=ROOT, env=self.env, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def start(self):
        unset_line, export_line = self.run_command("cluster/local.sh", "start").splitlines()
        self.env.pop(unset_line.removeprefix("unset "), None)
        self.env |= dict(assignment.split("=", 1) for assignment in shlex.split(export_line)[1:])

    def get_processes(self, node):
        pid = int((self.directory / f"{node}.pid").read_text())
        return [psutil.Process(pid), *find_descendants(pid)]

    def submit_job(self, name, *arguments):
        options = ["--no-wait", "--submission-id", name, "--runtime-env", "cluster/runtime_env.yaml"]
        self.run_command("ray", "job", "submit", *options, "--", "python", "-m", "lipo_rllib", *arguments)

    def get_json(self, path, use_token=True):
        headers = {"Authorization": f"Bearer {(self.directory / 'token').read_text()}"} if use_token else {}
        with urlopen(Request(self.env["RAY_API_SERVER_ADDRESS"] + path, headers=headers)) as response:
            return json.load(response)

    def get_job_status(self, job):
        return self.get_json(f"/api/jobs/{job}")["status"]

    def get_job_logs(self, job):
        return self.get_json(f"/api/jobs/{job}/logs")["logs"]

    def wait_until(self, job, condition):
        wait_until(
            lambda: condition() or self.get_job_status(job) in ("FAILED", "SUCCEEDED"),
            lambda: self.get_job_logs(job),
            interval_seconds=0.5,  # each request costs CPU time in three of Ray's processes
        )
        assert self.get_job_status(job) != "FAILED", self.get_job_logs(job)


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster(Path(tempfile.mkdtemp(dir="/tmp")))  # pytest's paths are too long for Ray's sockets
    processes = []
    try:
        cluster.start()
        yield cluster
        processes = cluster.get_processes("head") + cluster.get_processes("worker")
    finally:
        cluster.run_command("cluster/local.sh", "stop")
        wait_until(
            lambda: not filter_running_processes(processes), lambda: filter_running_processes(processes)
        )
        shutil.rmtree(cluster.directory, ignore_errors=True)


def test_local_cluster_requires_its_token_and_listens_on_loopback_only(cluster):
    with pytest.raises(HTTPError, match="401"):
        cluster.get_json("/api/jobs/", use_token=False)
    assert isinstance(cluster.get_json("/api/jobs/"), list)
    assert (cluster.directory / "token").stat().st_mode & 0o777 == 0o600
    pids = {process.pid for node in ("head", "worker") for process in cluster.get_processes(node)}
    listeners = [
        entry for entry in psutil.net_connections() if entry.pid in pids and entry.status == "LISTEN"
    ]
    assert {listener.laddr.ip.removeprefix("::ffff:") for listener in listeners} == {"127.0.0.1"}


def test_job_samples_on_both_nodes_survives_node_loss_and_saves_when_stopped(cluster):
    run = cluster.results_directory / "runs/toy"
    cluster.submit_job(
        "train",
        "train",
        "cmg-toy",
        *SMALL_RUN_ARGUMENTS,
        UNBOUNDED_ITERATIONS,
        "num_env_runners=2",
        "--out",
        "runs/toy",
    )

    def has_remote_shards(shard_count):
        return lambda: (rows := read_results(run)) and rows[-1]["num_remote_shards"] == shard_count

    cluster.wait_until("train", has_remote_shards(2))
    assert read_results(run)[-1]["num_nodes_sampled"] == 2

    os.killpg(cluster.get_processes("worker")[0].pid, signal.SIGKILL)
    cluster.wait_until("train", has_remote_shards(1))
    assert read_results(run)[-1]["num_nodes_sampled"] == 1

    cluster.start()
    cluster.wait_until("train", has_remote_shards(2))
    assert read_results(run)[-1]["num_nodes_sampled"] == 2

    cluster.run_command("ray", "job", "stop", "train")
    assert cluster.get_job_status("train") == "STOPPED"
    assert "interrupted. To continue: lipo train" in cluster.get_job_logs("train")
    assert read_iterations(run) == list(range(1, read_saved_iteration(run) + 1))
    assert len(Population.load(run)) == 2


def test_sweep_uses_both_nodes_and_stores_runs_on_the_driver_node(cluster, tmp_path):
    settings = [setting for setting in SMALL_RUN_ARGUMENTS if "[" not in setting]
    settings += ["iterations=3", "lambda_mi=0", "env=sweep_envs:make_barrier_env"]
    settings += [f"env_config.directory={tmp_path}", "env_config.node_count=2"]
    cluster.submit_job("sweep", "sweep", "tune_configs/cmg-toy.yaml", *settings)
    cluster.wait_until("sweep", lambda: False)

    sweep = cluster.results_directory / "runs/cmg-toy-sweep"
    trials = list(csv.DictReader((sweep / "trials.csv").read_text("utf-8-sig").splitlines()))
    assert [trial["state"] for trial in trials] == ["finished"] * 6
    for trial in trials:
        assert read_iterations(sweep / trial["folder"]) == [1, 2, 3]
        assert Population.load(sweep / trial["folder"]).iteration == 3
    assert len(list(tmp_path.iterdir())) == 2  # a file for each node that ran a trial
