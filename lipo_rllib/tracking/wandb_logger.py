"""Logs one run to Weights & Biases. Imported only when `wandb_project` is set. See docs/wandb.md."""

import json
import math
import time
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from lipo_rllib.config.settings import Settings
from lipo_rllib.populations.population import Population
from lipo_rllib.tracking import wandb_client, wandb_media
from lipo_rllib.tracking.wandb_client import log_and_suppress_errors
from lipo_rllib.training.method import Method
from lipo_rllib.training.return_statistics import ReturnStatistics
from lipo_rllib.utils.atomic_write import write_atomically

STEP_METRIC = "num_env_steps_sampled_lifetime"
EXCLUDED_RESULT_KEYS = ("config", "pid", "timestamp", "done")
HEATMAP_INTERVAL_SECONDS = 60
PROGRESS_FORMAT_VERSION = 1  # also the version of a file without the key


class WandbLogger:
    """Logs a row for each iteration, which is W&B's step. An error in logging is a warning.

    Each row is held until the next one arrives, so that the last row can take the final media.

    Args:
        settings: The run's settings.
        run_directory: Holds W&B's files. Its `wandb/progress.json` records the run's id and last step, so
            that a resumed run continues the W&B run and repeats no step.
        run_id: The W&B run id, unless `progress.json` has one.
        group: The W&B group.

    Attributes:
        id: The W&B run id in use.
    """

    def __init__(self, settings: Settings, run_directory: Path, run_id: str, group: str | None) -> None:
        self.settings = settings
        self.id = run_id
        self._progress_path = run_directory / "wandb" / "progress.json"
        self._run: Any = None
        self._pending_row: dict[str, Any] = {}
        self._last_step = 0
        self._last_heatmap_time = -math.inf
        with log_and_suppress_errors("start a run"):
            self._read_progress()
            self._progress_path.parent.mkdir(parents=True, exist_ok=True)
            self._write_progress()
            run = wandb_client.start_run(settings, run_directory, self.id, group)
            run.define_metric("*", step_metric=STEP_METRIC)
            self._last_step = max(self._last_step, run.step - 1)
            self._run = run

    def log_result(self, result: Mapping[str, Any], statistics: ReturnStatistics) -> None:
        """Log the finite numbers in an iteration's nested `result`, and periodically a cross-play heatmap."""
        if self._run is None:
            return
        with log_and_suppress_errors("log an iteration"):
            self._send_pending_row()
            if result["training_iteration"] <= self._last_step:
                return
            metrics = {key: value for key, value in result.items() if key not in EXCLUDED_RESULT_KEYS}
            self._pending_row = _flatten_metrics(metrics)
            if time.monotonic() - self._last_heatmap_time > HEATMAP_INTERVAL_SECONDS:
                self._last_heatmap_time = time.monotonic()
                self._pending_row["cross_play"] = wandb_media.create_heatmap(statistics, self.settings)

    def finish_run(self, statistics: ReturnStatistics, method: Method, population: Population) -> None:
        """Log the final media and `population`, and wait a bounded time for the upload."""
        if self._run is None:
            return
        outcome_shares = wandb_media.get_outcome_shares(statistics, method)
        if self._pending_row:
            with log_and_suppress_errors("create the final figures"):
                self._pending_row["cross_play"] = wandb_media.create_heatmap(statistics, self.settings)
                self._pending_row |= wandb_media.create_figures(outcome_shares, population)
                self._pending_row |= wandb_media.create_animations(population)
        wandb_client.finish_run(self._run, lambda: self._log_final_records(outcome_shares, population))
        self._run = None

    def _log_final_records(
        self, outcome_shares: wandb_media.OutcomeShares | None, population: Population
    ) -> None:
        """This can block: an online client queries the server before it accepts an artifact or a table."""
        if not self._pending_row:
            return
        self._send_pending_row()
        directory = wandb_client.get_sync_directory(self._run) / "population"
        self._run.log_artifact(wandb_media.create_population_artifact(population, directory, self.id))
        if outcome_shares is not None:
            self._run.summary["outcomes"] = wandb_media.create_outcome_table(outcome_shares)

    def _send_pending_row(self) -> None:
        row = self._pending_row
        self._pending_row = {}
        if row:
            self._last_step = row["training_iteration"]
            self._write_progress()  # first, so that a crash in between omits a step and does not repeat one
            self._run.log(row, step=self._last_step, commit=True)

    def _read_progress(self) -> None:
        if self._progress_path.exists():
            progress = json.loads(self._progress_path.read_bytes())
            self.id = progress["id"]
            self._last_step = progress["step"]

    def _write_progress(self) -> None:
        progress = {"format_version": PROGRESS_FORMAT_VERSION, "id": self.id, "step": self._last_step}
        write_atomically(self._progress_path, json.dumps(progress).encode())


def _flatten_metrics(result: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the finite numbers in the nested `result`, under keys such as `timers/training_step`."""
    metrics: dict[str, Any] = {}
    for key, value in result.items():
        if isinstance(value, Mapping):
            metrics |= _flatten_metrics(value, f"{prefix}{key}/")
        elif isinstance(value, Real) and math.isfinite(value):
            metrics[f"{prefix}{key}"] = value
    return metrics
