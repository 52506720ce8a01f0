"""A task as a Tune trial. One worker runs many in turn, so that it imports and compiles only once."""

import os
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ray import tune

from lipo_envs import InputError
from lipo_rllib.experiments.fingerprint import (
    Fingerprint,
    Fingerprinter,
    describe_components,
    find_differences,
)
from lipo_rllib.experiments.task import Task
from lipo_rllib.experiments.training_run import TrainingRun
from lipo_rllib.storage.file_stores import FileStore
from lipo_rllib.storage.retrying_store import TransientStorageError
from lipo_rllib.storage.run_directory import RunDirectory
from lipo_rllib.utils.atomic_write import format_error

#: A round trip to Tune takes as long as an iteration, so a trial reports only this often.
REPORT_INTERVAL_SECONDS = 1


@dataclass(frozen=True)
class TrialSpec:
    """What a worker needs to train `task`.

    Attributes:
        location: The run directory's display name. Without a `store`, it is a path on the driver's disk.
        fingerprint: That of the task, as the driver computed it.
        rungs: The iterations at which early stopping can end the trial.
        gpu_share: The fraction of a GPU that the trial reserves.
    """

    task: Task
    location: str
    store: FileStore | None
    cpu_count: int
    fingerprint: Fingerprint = field(default_factory=dict)
    rungs: list[int] = field(default_factory=list)
    gpu_share: float = 0

    def __repr__(self) -> str:
        return self.task.name


class TrialTrainable(tune.Trainable):
    """The run directory is the trial's only state: after any failure it resumes from there."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        spec = config["spec"]
        settings = spec.task.settings
        main_bundle = {"CPU": spec.cpu_count, "GPU": spec.gpu_share}
        if not (settings.num_env_runners or settings.num_learners):
            return tune.PlacementGroupFactory([main_bundle])

        from lipo_rllib import LIPO

        request = LIPO.default_resource_request(settings.model_dump())
        actor_bundles = request.bundles[1:]
        if any("GPU" in bundle for bundle in actor_bundles):  # the learners have whole GPUs
            del main_bundle["GPU"]
        return tune.PlacementGroupFactory([main_bundle, *actor_bundles], request.strategy)

    def setup(self, config: dict[str, Any]) -> None:
        # Tune has changed to a temporary directory, where relative paths in env_config would break.
        os.chdir(os.environ["TUNE_ORIG_WORKING_DIR"])
        self._reports = run_trial(config["spec"])

    def step(self) -> dict[str, Any]:
        try:
            return next(self._reports)
        except TransientStorageError:
            raise  # so that Tune restarts the trial
        except (InputError, OSError, FloatingPointError) as error:  # a retry would fail in the same way
            return {"done": True, "failure": format_error(error)}

    def cleanup(self) -> None:
        self._reports.close()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True


def run_trial(spec: TrialSpec) -> Generator[dict[str, Any]]:
    task = spec.task
    if changes := find_differences(
        spec.fingerprint, Fingerprinter().compute_static_fingerprint(task.settings)
    ):
        raise InputError(f"{describe_components(changes)} changed after the command started")
    if spec.store is None:
        directory = RunDirectory(Path(spec.location))
    else:
        directory = RunDirectory.create_working_copy(spec.store, spec.location, task.name + "/")
    with closing(directory):
        is_finished = yield from _train(spec, directory)
        if is_finished:
            measurements = task.measure_run(directory) if task.measure_run else {}
            yield {"done": True, "iterations": task.settings.iterations, "measurements": measurements}


def _train(spec: TrialSpec, directory: RunDirectory) -> Generator[dict[str, Any], None, bool]:
    """Yield progress reports, and return whether the run finished."""
    settings = spec.task.settings
    with (
        TrainingRun(settings, directory, spec.fingerprint) as run,
        run.start_training(cpu_count=spec.cpu_count),
    ):
        last_report_time = time.monotonic()
        while not run.trainer.is_finished:
            report = {"score": run.run_iteration()["score"], "iterations": run.iteration}
            if run.iteration in spec.rungs:
                run.save_state()  # since the scheduler may stop the trial here
                report["rung"] = run.iteration
            elif time.monotonic() - last_report_time < REPORT_INTERVAL_SECONDS:
                continue
            try:
                yield report
            except GeneratorExit:  # Tune stopped the trial, which is no error, so the run is saved
                return False
            last_report_time = time.monotonic()
    return True
