"""Executes tasks: one in this process, or a dependency graph of them on Tune."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from lipo_envs import InputError
from lipo_rllib.experiments.process_pool import compute_tasks
from lipo_rllib.experiments.redaction import redact_message
from lipo_rllib.experiments.result_store import ResultStore
from lipo_rllib.experiments.task import ResourceOptions, Task
from lipo_rllib.rllib.ray_session import manage_ray_runtime
from lipo_rllib.utils.formatting import format_count
from lipo_rllib.utils.progress_bar import create_progress_bar
from lipo_rllib.utils.signal_handling import InterruptHandler
from lipo_rllib.utils.system_resources import RAY_JOB_VARIABLE, get_available_cpu_count

if TYPE_CHECKING:
    from lipo_rllib.methods import Method


class TaskExecutor:
    """Executes tasks, and records their results in `store`. An interrupt raises KeyboardInterrupt."""

    def __init__(self, store: ResultStore, interrupts: InterruptHandler) -> None:
        self.store = store
        self.interrupts = interrupts

    def train_in_process(self, task: Task, method: Method, start_time: float) -> None:
        """Train `task` with its prebuilt `method`, under a progress bar. Errors are raised to the caller.

        `time_budget_s` counts from the monotonic `start_time`.
        """
        from lipo_rllib.experiments.training_run import TrainingRun
        from lipo_rllib.training.pacing import estimate_end_iteration

        settings = task.settings
        directory = self.store.get_run_directory(task)
        with TrainingRun(settings, directory, self.store.fingerprinter.compute_fingerprint(settings)) as run:
            run.validate_checkpoint(method)
            if run.is_finished():
                run.record_start()
                print(
                    f"{directory.display_name} has finished its {run.iteration} iterations.", file=sys.stderr
                )
                return
            action = f"Continuing from iteration {run.iteration} with" if run.iteration else "Training"
            members = format_count(settings.population_size, "member")
            print(f"{action} {members} on {settings.env}, in {directory.display_name}", file=sys.stderr)
            with (
                run.start_training(method, _get_job_cpu_count()),
                create_progress_bar(
                    max(1, estimate_end_iteration(run.get_trainer())), run.iteration
                ) as progress_bar,
                self.interrupts.defer_interrupts() as is_stop_requested,
            ):
                trainer = run.get_trainer()
                trainer.clock.start_time = start_time - trainer.elapsed_seconds
                while not trainer.is_finished and not is_stop_requested():
                    progress_bar.set_postfix_str(_format_progress(run.run_iteration()), refresh=False)
                    progress_bar.total = max(run.iteration, estimate_end_iteration(trainer))
                    progress_bar.update()
        self._raise_if_interrupted()

    def execute_graph(self, tasks: Sequence[Task], options: ResourceOptions) -> dict[str, str]:
        """Execute `tasks` in order, each after its dependencies. Those that depend on a failure are skipped.

        Returns:
            The cause of each failure, by the task's name.
        """
        keys = {task.key for task in tasks}
        sorter = TopologicalSorter({task.key: keys.intersection(task.dependencies) for task in tasks})
        sorter.prepare()
        failures: dict[str, str] = {}
        with ExitStack() as ray_runtime:
            is_ray_started = False
            while ready_keys := set(sorter.get_ready()):
                ready_tasks = [task for task in tasks if task.key in ready_keys]
                # A task is done again if a dependency was recomputed with an identical result.
                batch = [
                    self.store.prepare_task(task) for task in ready_tasks if not self.store.is_done(task)
                ]
                if training_tasks := [task for task in batch if task.compute is None]:
                    if not is_ray_started:
                        ray_runtime.enter_context(manage_ray_runtime(options.count_max_cpus(tasks)))
                        is_ray_started = True
                    failures |= self._train_on_tune(training_tasks, options)
                if computed_tasks := [task for task in batch if task.compute is not None]:
                    failures |= self._compute_locally(computed_tasks)
                for task in batch:
                    if task.name in failures:
                        failures[task.name] = redact_message(failures[task.name], task.settings)
                        ready_keys.remove(task.key)
                sorter.done(*ready_keys)
        return failures

    def _train_on_tune(self, tasks: list[Task], options: ResourceOptions) -> dict[str, str]:
        from lipo_rllib.experiments.tune_backend import run_trials

        failures = run_trials(tasks, options, self.store, self.interrupts)
        self._raise_if_interrupted()
        return failures

    def _compute_locally(self, tasks: list[Task]) -> dict[str, str]:
        failures = {}
        with closing(compute_tasks(tasks, get_available_cpu_count())) as results:
            for task, result in tqdm(results, "evaluating", len(tasks), False, unit=" tasks", disable=None):
                if isinstance(result, str):
                    failures[task.name] = result
                    continue
                try:
                    self.store.record_result(task, result)
                except InputError as error:
                    failures[task.name] = str(error)
        return failures

    def _raise_if_interrupted(self) -> None:
        if self.interrupts.requested.is_set():
            raise KeyboardInterrupt


def _get_job_cpu_count() -> int | None:
    """In a Ray job, return its reserved CPUs, which Ray exports as the thread count."""
    if RAY_JOB_VARIABLE not in os.environ:
        return None
    return int(os.environ.get("OMP_NUM_THREADS", 1))


def _format_progress(result: dict[str, Any]) -> str:
    if "partner_return" in result:
        names = ("partner_return", "worst_partner_return", "partner_success")
        return ", ".join(f"{name.replace('_', ' ')} {result[name]:.3g}" for name in names if name in result)
    count_name = "solutions" if "solutions" in result else "conventions"
    return (
        f"self-play {result['self_play_return']:.3g}, rival {result['rival_cross_play_return']:.3g}, "
        f"{count_name} {result[count_name]}"
    )
