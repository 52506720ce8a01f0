"""Trains a batch of independent tasks as Tune trials."""

import logging
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from tqdm import tqdm

from lipo_envs import InputError
from lipo_rllib.experiments.result_store import ResultStore
from lipo_rllib.experiments.search_space import EarlyStopping
from lipo_rllib.experiments.sweep_directory import SweepResultStore
from lipo_rllib.experiments.task import ResourceOptions, Task
from lipo_rllib.experiments.trial_trainable import TrialSpec, TrialTrainable
from lipo_rllib.storage.file_stores import ArrowFileStore
from lipo_rllib.storage.output_directory import OutputDirectory
from lipo_rllib.utils.atomic_write import format_error
from lipo_rllib.utils.process_environment import override_environment
from lipo_rllib.utils.progress_bar import create_progress_bar
from lipo_rllib.utils.signal_handling import InterruptHandler

MAX_TRIAL_RESTARTS = 3
TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even with verbose=0
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # each trial writes its own result.json
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a trial's last report has no score
}


def run_trials(
    tasks: list[Task], options: ResourceOptions, store: ResultStore, interrupts: InterruptHandler
) -> dict[str, str]:
    """Start `tasks` in order, and record each one's result in `store` as it finishes. Ray must be running.

    Returns:
        The cause of each failure, by the task's name.
    """
    directory = store.directory
    early_stopping = scheduler = None
    if isinstance(store, SweepResultStore) and (early_stopping := store.sweep.options.early_stopping):
        scheduler = ResumableASHAScheduler(early_stopping, store)
    file_store = directory.store or (DriverFileStore(directory) if os.environ.get("RAY_ADDRESS") else None)
    cluster_resources = ray.cluster_resources()
    specs = []
    for task in tasks:
        gpu_share = options.compute_gpu_share(task.settings.device, len(tasks), cluster_resources)
        if gpu_share == 0:  # `auto` would use a GPU that the trial has not reserved
            task = replace(task, settings=task.settings.model_copy(update={"device": "cpu"}))
        local_path = str(directory.path.absolute() / task.name)
        spec = TrialSpec(
            assign_wandb_group(task, directory),
            directory.get_display_path(task.name) if directory.store else local_path,
            file_store,
            options.cpus_per_trial,
            store.fingerprinter.compute_fingerprint(task.settings),
            early_stopping.list_rungs(task.settings.iterations) if early_stopping else [],
            gpu_share,
        )
        specs.append(spec)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # This logger explains why nothing starts when the cluster has too few resources for a trial.
    logging.getLogger("ray.tune.execution.insufficient_resources_manager").setLevel(logging.WARNING)
    iteration_counts = {task.name: len(store.get_run_directory(task).read_results()) for task in tasks}
    total_count = sum(task.settings.iterations for task in tasks)
    with (
        override_environment(TUNE_ENVIRONMENT),
        tempfile.TemporaryDirectory(prefix="lipo-", ignore_cleanup_errors=True) as tune_storage_path,
        create_progress_bar(total_count, sum(iteration_counts.values())) as progress_bar,
        interrupts.defer_interrupts() as is_stop_requested,
    ):
        callback = ProgressCallback(progress_bar, iteration_counts, store)
        tune.run(
            TrialTrainable,
            config={"spec": tune.grid_search(specs)},
            scheduler=scheduler,
            stop=InterruptStopper(is_stop_requested),
            callbacks=[callback],
            reuse_actors=True,
            max_failures=MAX_TRIAL_RESTARTS,
            max_concurrent_trials=options.max_concurrent_trials,
            raise_on_failed_trial=False,
            storage_path=tune_storage_path,
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
        )
    return callback.failures


def assign_wandb_group(task: Task, directory: OutputDirectory) -> Task:
    """Return `task` with the directory's name as its W&B group, unless the user names one."""
    if task.settings.wandb_project is None or task.settings.wandb_group is not None:
        return task
    group = re.sub(r"[\\#?%:]", "-", directory.path.resolve().name)[:128]
    return replace(task, settings=task.settings.model_copy(update={"wandb_group": group}))


class ProgressCallback(tune.Callback):
    """Updates the progress bar, records results, and collects the failures."""

    def __init__(self, progress_bar: tqdm, iteration_counts: dict[str, int], store: ResultStore) -> None:
        self.failures: dict[str, str] = {}
        self._progress_bar = progress_bar
        self._iteration_counts = iteration_counts
        self._store = store
        self._ended_names: set[str] = set()

    def on_trial_result(self, *, trial: Any, result: dict[str, Any], **info: Any) -> None:
        task = trial.config["spec"].task
        if "failure" in result:
            self.failures[task.name] = result["failure"]
        elif "measurements" in result:
            try:
                self._store.record_result(task, result["measurements"])
            except (InputError, OSError) as error:  # the run is finished, so a retry only measures it
                self.failures[task.name] = format_error(error)
        self._update_progress(task, result.get("iterations", 0), has_ended=result["done"])

    def on_trial_error(self, *, trial: Any, **info: Any) -> None:
        task = trial.config["spec"].task
        error = trial.get_error()
        cause = getattr(error, "cause", error)
        self.failures[task.name] = f"{type(cause).__name__}: {cause}".splitlines()[0]
        self._update_progress(task, 0, has_ended=True)

    def _update_progress(self, task: Task, iteration_count: int, has_ended: bool) -> None:
        if has_ended:
            self._ended_names.add(task.name)
            iteration_count = task.settings.iterations
        increment = max(0, iteration_count - self._iteration_counts[task.name])
        self._iteration_counts[task.name] += increment
        status = f"{len(self._ended_names)} of {len(self._iteration_counts)} trials ended"
        if self.failures:
            status += f", {len(self.failures)} failed"
        self._progress_bar.set_postfix_str(status, refresh=False)
        self._progress_bar.update(increment)


class InterruptStopper(tune.Stopper):
    """Stops all trials when the user interrupts the command."""

    def __init__(self, is_stop_requested: Callable[[], bool]) -> None:
        self._is_stop_requested = is_stop_requested

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._is_stop_requested()

    def __reduce__(self) -> tuple[type, tuple[Callable[[], bool]]]:
        return InterruptStopper, (bool,)  # Tune pickles it with its own state, which is never read back


class ResumableASHAScheduler(ASHAScheduler):
    """ASHA that starts with the scores of earlier commands, and records the trials that it stops."""

    def __init__(self, early_stopping: EarlyStopping, store: SweepResultStore) -> None:
        statuses = store.read_statuses()
        max_iterations = max(status.task.settings.iterations for status in statuses)
        super().__init__(
            time_attr="rung", metric="score", mode="max", max_t=max_iterations, **early_stopping.model_dump()
        )
        self._store = store
        for status in statuses:
            earlier_trial = SimpleNamespace(trial_id=status.task.name)
            self.on_trial_add(None, earlier_trial)
            for rung in early_stopping.list_rungs(
                min(len(status.results) + 1, status.task.settings.iterations)
            ):
                if (score := status.results[rung - 1]["score"]) is not None:
                    super().on_trial_result(None, earlier_trial, {"rung": rung, "score": score})

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        if decision == self.STOP:
            self._store.stopped_names.add(trial.config["spec"].task.name)
            # An error here would abort every trial. The sweep saves the names again when it ends.
            with suppress(InputError, OSError):
                self._store.save_stopped_names()
        return decision


class DriverFileStore:
    """A directory on the driver's disk, as a `FileStore` that every node can reach."""

    def __init__(self, directory: OutputDirectory) -> None:
        driver_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor_class = ray.remote(num_cpus=0, scheduling_strategy=driver_node)(ArrowFileStore)
        self._store_actor = actor_class.remote(directory.path.absolute().as_uri())

    def list_names(self, prefix: str) -> list[str]:
        return self._call_actor("list_names", prefix)

    def get_size(self, name: str) -> int:
        return self._call_actor("get_size", name)

    def read(self, name: str) -> bytes:
        return self._call_actor("read", name)

    def write(self, name: str, content: bytes) -> None:
        self._call_actor("write", name, content)

    def delete(self, name: str) -> None:
        self._call_actor("delete", name)

    def _call_actor(self, method_name: str, *arguments: Any) -> Any:
        try:
            return ray.get(getattr(self._store_actor, method_name).remote(*arguments))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
