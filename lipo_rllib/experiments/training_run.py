"""One training run in its directory, resumed from its latest checkpoint."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import TYPE_CHECKING, Any, Self

from lipo_rllib.config.settings import Settings
from lipo_rllib.experiments.fingerprint import Fingerprint
from lipo_rllib.rllib.ray_session import manage_ray_runtime
from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.storage.retrying_store import TransientStorageError
from lipo_rllib.storage.run_directory import RunDirectory, select_by_prefix
from lipo_rllib.tracking.training_logger import TrainingLogger
from lipo_rllib.training.trainer import Trainer
from lipo_rllib.utils.atomic_write import format_error

if TYPE_CHECKING:
    from lipo_rllib.methods import Method
    from lipo_rllib.rllib.algorithm import LIPO

MIN_SAVE_INTERVAL_SECONDS = 15
#: The next save waits at least this many times as long as the last one took.
SAVE_INTERVAL_FACTOR = 20


class TrainingRun:
    """A context manager that locks the directory and loads its checkpoint, and writes nothing until started.

    `lipo train` and every trial of a sweep or a study train through it.
    """

    #: RLlib's algorithm only if the settings ask for Ray actors. Otherwise Ray is not imported.
    trainer: Trainer | LIPO
    _compute_iteration: Callable[[], dict[str, Any]]

    def __init__(self, settings: Settings, directory: RunDirectory, fingerprint: Fingerprint) -> None:
        self.settings = settings
        self.directory = directory
        self.fingerprint = fingerprint
        self.iteration = 0
        self._saved_iteration = 0
        self._checkpoint: Arrays | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(self.directory.acquire_lock())
            self.directory.validate_settings(self.settings)
            self._checkpoint = self.directory.load_latest_checkpoint(self.settings)
            if self._checkpoint is not None:
                self.iteration = self._saved_iteration = int(self._checkpoint["counters/iteration"])
            self._lock = stack.pop_all()
        return self

    def __exit__(self, *exception_info: Any) -> None:
        self._lock.__exit__(*exception_info)

    def is_finished(self) -> bool:
        """Return whether the directory holds the finished run. In training, ask `trainer`."""
        is_saved = self.iteration == self.directory.read_population_iteration()
        return is_saved and self.directory.is_finished(self.settings)

    def get_trainer(self) -> Trainer:
        """Return the Trainer, also where RLlib's algorithm wraps it."""
        return self.trainer if isinstance(self.trainer, Trainer) else self.trainer.trainer

    def validate_checkpoint(self, method: Method) -> None:
        """Raise InputError if `method` cannot continue from the checkpoint. `method` is not changed."""
        if state := select_by_prefix("method/", self._checkpoint or {}):
            copy(method).set_state(state)

    def record_start(self) -> None:
        self.directory.record_start(self.settings, self.fingerprint, self.iteration)

    @contextmanager
    def start_training(
        self, prebuilt_method: Method | None = None, cpu_count: int | None = None
    ) -> Iterator[None]:
        """Build the trainer, and restore the checkpoint. If the block raises nothing, save at its end.

        Args:
            prebuilt_method: The result of `build_method` for the settings, if the caller has it.
            cpu_count: The cores to use, by default all.

        Raises:
            FloatingPointError: If a loss is not finite. The previous iteration's members are saved.
            OSError: If a save fails.
        """
        # A process that is killed between the two saves leaves the population older than the checkpoint.
        is_population_stale = self.directory.read_population_iteration() < self.iteration
        with ExitStack() as self._resources:
            if actor_count := self.settings.num_env_runners + self.settings.num_learners:
                self.trainer = self._build_algorithm(prebuilt_method, actor_count)
            else:
                self.trainer = self._build_trainer(prebuilt_method, cpu_count)
            try:
                if self._checkpoint is not None:
                    self.trainer.set_arrays(self._checkpoint)
                    self._checkpoint = None
                self.record_start()
                # The saved members also say where the run ends, which new limits have moved.
                planned_iterations = self.directory.read_planned_iterations()
                if is_population_stale or (
                    planned_iterations == self.iteration and not self.trainer.is_finished
                ):
                    self._save_population()
                self._start_iteration = self.iteration
                self._next_save_time = time.monotonic() + MIN_SAVE_INTERVAL_SECONDS
                yield
                self.save_state()
                self._stop_training()
            except FloatingPointError as error:
                # The optimiser's state is invalid, but the members that sampled last are valid.
                if self.iteration:
                    self._save_population()
                self._stop_training()
                raise FloatingPointError(
                    f"{error}. {self._describe_save('population', self.iteration)}"
                ) from None
            except OSError as error:
                error_class = TransientStorageError if isinstance(error, TransientStorageError) else OSError
                save = self._describe_save("checkpoint", self._saved_iteration)
                raise error_class(
                    f"{format_error(error)}. {save}. The same command continues the run"
                ) from None

    def run_iteration(self) -> dict[str, Any]:
        """Train for one iteration, save if a save is due, and return the iteration's metrics."""
        result = self._compute_iteration()
        self.iteration = self.trainer.iteration
        self.directory.append_result(
            result | {"iterations_since_restore": self.iteration - self._start_iteration}
        )
        if _is_snapshot(self.iteration) or time.monotonic() > self._next_save_time:
            self.save_state()
        return result

    def save_state(self) -> None:
        """Save the checkpoint and then the population, unless this iteration is saved already."""
        if self._saved_iteration != self.iteration:
            start_time = time.monotonic()
            self.directory.save_checkpoint(self.iteration, self.trainer.get_arrays())
            self._save_population()
            self._saved_iteration = self.iteration
            end_time = time.monotonic()
            interval = max(MIN_SAVE_INTERVAL_SECONDS, SAVE_INTERVAL_FACTOR * (end_time - start_time))
            self._next_save_time = end_time + interval

    def _stop_training(self) -> None:
        self._resources.close()
        self.directory.upload_changes()  # W&B's last files

    def _build_trainer(self, prebuilt_method: Method | None, cpu_count: int | None) -> Trainer:
        trainer = self._resources.enter_context(
            Trainer(self.settings, method=prebuilt_method, cpu_count=cpu_count)
        )
        logger = TrainingLogger(trainer, self.directory.path.absolute())
        self._resources.callback(logger.finish_run)

        def compute_iteration() -> dict[str, Any]:
            result = trainer.run_iteration()
            logger.log_result(result)
            return result

        self._compute_iteration = compute_iteration
        return trainer

    def _build_algorithm(self, prebuilt_method: Method | None, actor_count: int) -> LIPO:
        self._resources.enter_context(manage_ray_runtime(actor_count))

        from lipo_rllib import LIPO, LIPOConfig

        config = LIPOConfig().training(**self.settings.model_dump()).debugging(log_level="ERROR")
        config.run_folder = str(self.directory.path.absolute())
        algorithm = LIPO(config, prebuilt_method=prebuilt_method)
        self._resources.callback(algorithm.stop)
        self._compute_iteration = algorithm.train
        return algorithm

    def _save_population(self) -> None:
        # The population is written last, since its iteration marks the save as complete.
        for path, population in (
            (self.directory.responses_path, self.trainer.get_responses()),
            (self.directory.population_path, self.trainer.get_population()),
        ):
            if population is not None:
                population.write_files(path, _is_snapshot(self.iteration))
        self.directory.upload_changes()

    def _describe_save(self, kind: str, iteration: int) -> str:
        if not iteration:
            return "No population is saved yet"
        return f"The {kind} of iteration {iteration} is in {self.directory.display_name}"


def _is_snapshot(iteration: int) -> bool:
    """Snapshots are at powers of two, which suit a run of any length, however it is extended."""
    return iteration.bit_count() == 1
