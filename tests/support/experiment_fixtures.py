"""Fixtures for the tests of runs, sweeps and studies."""

import importlib
import sys
from contextlib import nullcontext

import pytest

from lipo_rllib.experiments.task_executor import TaskExecutor


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Writes a module, which the next command imports anew, as a new process would."""
    directory = tmp_path / "modules"
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def unload_modules():
        for name in list(sys.modules):
            if name.partition(".")[0] in names:
                del sys.modules[name]

    def write(name, source):
        path = directory / f"{name.replace('.', '/')}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source, encoding="utf-8", newline="")
        names.add(name.partition(".")[0])
        unload_modules()
        importlib.invalidate_caches()

    yield write
    unload_modules()


@pytest.fixture
def in_process_trials(monkeypatch):
    """Runs each trial's code in this process, without Ray, and skips the report."""

    def train_tasks(executor, tasks, options):
        from lipo_rllib.experiments.trial_trainable import TrialSpec, run_trial

        store = executor.store
        for task in tasks:
            fingerprint = store.fingerprinter.compute_fingerprint(task.settings)
            *_, report = run_trial(
                TrialSpec(task, str(store.directory.path / task.name), None, 1, fingerprint)
            )
            store.record_result(task, report["measurements"])
        return {}

    monkeypatch.setattr(TaskExecutor, "_train_on_tune", train_tasks)
    monkeypatch.setattr("lipo_rllib.experiments.task_executor.manage_ray_runtime", nullcontext)
    for command in ("train", "sweep"):
        monkeypatch.setattr(f"lipo_rllib.cli.{command}.write_closing_report", lambda *_: None)
