import os
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import SUPPORT_DIRECTORY

from lipo_rllib.cli.main import main


@pytest.fixture(scope="session", autouse=True)
def isolate_user_state(tmp_path_factory):
    """Keeps the list of trusted environments out of the home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def use_normal_ray_priority():
    """At Ray's default niceness of 15, a worker gets almost no CPU while other tests use every core."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_worker_niceness", "0")
        yield


@pytest.fixture(autouse=True)
def use_one_process(monkeypatch):
    """Under `num_processes=auto`, a test's trainer starts no processes and no threads."""
    if "torch" in sys.modules:
        monkeypatch.setattr("lipo_rllib.training.trainer.get_available_cpu_count", lambda: 1)


@pytest.fixture(scope="session")
def ray_session(tmp_path_factory):
    """Shuts down the tests' Ray, and keeps Tune's results out of the home directory."""
    import ray

    results = str(tmp_path_factory.mktemp("ray_results"))
    with pytest.MonkeyPatch.context() as patch:
        for module in (
            "ray.train.constants",
            "ray.tune.trainable.trainable",
            "ray.tune.experiment.experiment",
        ):
            patch.setattr(f"{module}.DEFAULT_STORAGE_PATH", results)
        yield
    ray.shutdown()


@pytest.fixture(scope="module")
def local_ray(ray_session):
    """One Ray for all in-process tests, whose workers can import `games`. Its 4 CPUs are nominal."""
    from lipo_rllib.rllib.ray_runtime import start_ray

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(SUPPORT_DIRECTORY), prepend=os.pathsep)
        patch.setenv("WANDB_MODE", "offline")
        patch.delenv("RAY_ADDRESS", raising=False)
        start_ray(4)


@pytest.fixture
def lipo(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(*words, status=0):
        capsys.readouterr()
        returned = main(list(map(str, words)))
        out, err = capsys.readouterr()
        assert returned == status, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def run_rejected_command(lipo, monkeypatch):
    """Runs a command that must fail with status 2 before Ray is asked for, and returns its one message."""

    def run(*words):
        with monkeypatch.context() as patch:
            patch.setattr(
                "lipo_rllib.rllib.ray_runtime.start_ray", lambda cpus: pytest.fail("Ray was started")
            )
            ended = lipo(*words, status=2)
        assert ended.out == ""
        assert ended.err.count("lipo: ") == 1
        return ended.err.partition("lipo: ")[2].removesuffix("\n")

    return run


@pytest.fixture
def build_algorithm(ray_session):
    """Builds a config, or `small(...)` of its arguments, and stops the algorithm after the test."""
    from small_runs import create_small_config

    algorithms = []

    def build_algorithm(config="pmr-line", **settings):
        if isinstance(config, str):
            config = create_small_config(config, **settings)
        algorithms.append(config.build_algo())
        return algorithms[-1]

    yield build_algorithm
    for algorithm in algorithms:
        algorithm.stop()


@pytest.fixture
def released_outputs(tmp_path):
    """A writable copy of the runs, checkpoint, sweep, studies and episodes that release d5febf9 wrote."""
    with tarfile.open(Path(__file__).with_name("data") / "d5febf9-outputs.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"
