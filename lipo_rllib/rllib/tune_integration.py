"""What an algorithm needs as a Tune trial. Tune's private attributes are used here and nowhere else."""

import uuid
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow.fs
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from ray.train import constants
from ray.tune.registry import ENV_CREATOR, _global_registry
from ray.tune.trainable import Trainable

from lipo_envs.source import Creator
from lipo_rllib.populations.population import Population
from lipo_rllib.storage.file_stores import ArrowFileStore
from lipo_rllib.storage.output_directory import OutputDirectory
from lipo_rllib.tracking.training_logger import TrainingLogger
from lipo_rllib.training.trainer import Trainer
from lipo_rllib.utils.secrets import redact_secrets


def get_registered_env_creator(env: Any) -> Creator | None:
    """Return the function that `tune.register_env` has under the name `env`, if any."""
    if isinstance(env, str) and _global_registry.contains(ENV_CREATOR, env):
        return _global_registry.get(ENV_CREATOR, env)
    return None


def upload_population(population: Population, filesystem: pyarrow.fs.FileSystem, parent_path: str) -> None:
    """Write `population` to `parent_path`/population, in place of an earlier state of it."""
    path = f"{parent_path}/population"
    filesystem.create_dir(path)
    with closing(OutputDirectory.create_working_copy(ArrowFileStore(path, filesystem), path)) as directory:
        directory.download_files(["members-*"])  # earlier weights, so that they are deleted there too
        population.write_files(directory.path)
        directory.upload_changes()


class TrialAlgorithm(Algorithm):
    """The base of LIPO: its directories, its counters and the reuse of its actor.

    Outside Tune, `_storage` is None.
    """

    trainer: Trainer

    @property
    def logdir(self) -> str:
        Path(self._logdir).mkdir(parents=True, exist_ok=True)
        return self._logdir

    def create_training_logger(self) -> TrainingLogger:
        """W&B's files go to `run_folder`, or the trial's directory, or its local one if that is remote."""
        storage = self._storage
        directory = Path(self._logdir)
        if self.config.run_folder is not None:
            directory = Path(self.config.run_folder).expanduser().absolute()
        elif storage and storage.storage_filesystem.type_name == "local":
            directory = Path(storage.trial_fs_path)
        if not storage:
            return TrainingLogger(self.trainer, directory)
        return TrainingLogger(self.trainer, directory, storage.experiment_dir_name, storage.trial_dir_name)

    def save_trial_population(self) -> None:
        """Write the members to the trial's directory. A caller that gives `run_folder` saves them itself."""
        storage = self._storage
        if storage and self.trainer.iteration and self.config.run_folder is None:
            upload_population(
                self.trainer.get_population(), storage.storage_filesystem, storage.trial_fs_path
            )

    def copy_trainer_counters(self) -> None:
        self._iteration = self.trainer.iteration
        self._time_total = self.trainer.elapsed_seconds

    def reset(self, new_config: dict[str, Any], storage: Any = None) -> bool:
        self.cleanup()  # while the config and the storage are still the last trial's
        return super().reset(new_config, storage)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Start another trial in this process, which keeps its imports and compiled code."""
        config = self.get_default_config().update_from_dict(new_config)
        config.validate()
        config.freeze()
        self.config = config
        self.__dict__.pop("_logged_config", None)
        self._env_id, self.env_creator = self._get_env_id_and_creator(config.env, config)
        self.metrics = MetricsLogger(root=True, stats_cls_lookup=config.stats_cls_lookup)
        self._iteration = 0
        self.setup(config)
        return True

    def get_auto_filled_metrics(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        # RLlib would copy the whole config for each result, which takes as long as a small iteration.
        metrics = Trainable.get_auto_filled_metrics(self, *args, **kwargs)
        return metrics | {"config": self._logged_config} if "config" in metrics else metrics

    @cached_property
    def _logged_config(self) -> dict[str, Any]:
        return redact_secrets(self.config.to_dict())

    def _setup_logdir(self) -> None:
        if self._storage:
            super()._setup_logdir()
        else:  # Tune would create this directory at once, and most runs would leave it empty
            self._logdir = f"{constants.DEFAULT_STORAGE_PATH}/LIPO_{uuid.uuid4().hex[:8]}"

    @staticmethod
    def _get_env_id_and_creator(env: Any, config: Any) -> tuple[Any, Creator | None]:
        return env, get_registered_env_creator(env)
