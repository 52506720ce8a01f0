"""When a run saves."""

from types import SimpleNamespace

import pytest

from lipo_rllib.config.settings import resolve_settings
from lipo_rllib.experiments import training_run
from lipo_rllib.storage.run_directory import RunDirectory


@pytest.mark.parametrize(
    ("save_seconds", "expected_iterations"),
    [(0, [1, 2, 4, 6, 8, 10, 12, 14]), (1, [1, 2, 4, 7, 8, 11, 14]), (2.5, [1, 2, 4, 8, 14])],
)
def test_slow_saves_are_less_frequent(tmp_path, monkeypatch, save_seconds, expected_iterations):
    clock = SimpleNamespace(seconds=0)
    saved_iterations = []

    def save_checkpoint(self, iteration, arrays):
        clock.seconds += save_seconds
        saved_iterations.append(iteration)

    monkeypatch.setattr(training_run, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(RunDirectory, "save_checkpoint", save_checkpoint)
    settings = resolve_settings({"env": "cmg-toy", "iterations": 14, "num_processes": 1})
    with training_run.TrainingRun(settings, RunDirectory(tmp_path), {}) as run, run.start_training():
        for _ in range(14):
            clock.seconds += 10
            run.run_iteration()
    assert saved_iterations == expected_iterations
