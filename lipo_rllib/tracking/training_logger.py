"""Logs a `Trainer` to Weights & Biases, and keeps the W&B run's identity in its checkpoints."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lipo_rllib.training.trainer import Trainer

if TYPE_CHECKING:
    from lipo_rllib.tracking.wandb_logger import WandbLogger


class TrainingLogger:
    """Does nothing, and imports no W&B, unless the setting `wandb_project` is given.

    The W&B run starts with the first result, so a checkpoint loaded earlier names the run to continue.

    Args:
        trainer: Its `metadata["wandb"]` holds the run's `id` and `trial`.
        directory: Where W&B's files go.
        group: The W&B group, unless the setting `wandb_group` is given.
        trial_name: The Tune trial, if any. The checkpoint of another trial, which population-based training
            loads, does not continue that trial's W&B run.
    """

    def __init__(
        self, trainer: Trainer, directory: Path, group: str | None = None, trial_name: str | None = None
    ) -> None:
        self._trainer = trainer
        self._directory = directory
        self._group = trainer.settings.wandb_group or group
        self._trial_name = trial_name
        self._wandb_logger: WandbLogger | None = None

    def log_result(self, result: Mapping[str, Any]) -> None:
        """Log the result of the trainer's last iteration."""
        trainer = self._trainer
        if trainer.settings.wandb_project is None:
            return
        if self._wandb_logger is None:
            from lipo_rllib.tracking.wandb_logger import WandbLogger

            self._wandb_logger = WandbLogger(
                trainer.settings, self._directory, self._get_run_id(), self._group
            )
        trainer.metadata["wandb"] = {"id": self._wandb_logger.id, "trial": self._trial_name}
        self._wandb_logger.log_result(result, trainer.statistics)

    def finish_run(self) -> None:
        """Log the final media and the population. Further calls do nothing."""
        wandb_logger = self._wandb_logger
        self._wandb_logger = None
        if wandb_logger is not None:
            trainer = self._trainer
            wandb_logger.finish_run(trainer.statistics, trainer.method, trainer.get_population())

    def _get_run_id(self) -> str:
        stored_run = self._trainer.metadata.get("wandb")
        if stored_run is not None and stored_run["trial"] == self._trial_name:
            return stored_run["id"]
        return uuid.uuid4().hex[:12]
