"""The result store of a study, in which a task is done if study.csv has a current row for it."""

import hashlib
import logging
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock

from lipo_envs import InputError
from lipo_rllib.experiments.fingerprint import find_differences, hash_env_settings
from lipo_rllib.experiments.result_store import ResultStore
from lipo_rllib.experiments.task import Measurements, Task
from lipo_rllib.storage.output_directory import OutputDirectory
from lipo_rllib.studies.digests import hash_resolved_settings
from lipo_rllib.studies.result_rows import ROW_FORMAT_VERSION, ResultRow, format_rows, merge_rows, read_rows
from lipo_rllib.studies.study_directory import RESULTS_CSV, StudyDirectory
from lipo_rllib.utils.atomic_write import write_atomically

logger = logging.getLogger(__name__)


class CsvResultStore[Row: ResultRow](ResultStore):
    """A row is current if its digest is its task's, and its fingerprint, if it has one, still matches.

    Args:
        row_class: The schema of the rows.
        selected_games: The games whose fingerprints are checked. Others may not be installed here.
        keep_runs: Whether a task's run directory is kept once its row is written.
        external_csv_path: A second CSV, outside the directory. The two are merged, and kept identical.
    """

    def __init__(
        self,
        directory: StudyDirectory,
        row_class: type[Row],
        selected_games: Collection[str],
        keep_runs: bool,
        external_csv_path: Path | None = None,
    ) -> None:
        super().__init__(directory)
        self.row_class = row_class
        self.selected_games = selected_games
        self.keep_runs = keep_runs
        self.external_csv_path = external_csv_path
        self.tasks: dict[Any, Task] = {}
        self.rows: dict[Any, Row] = {}
        self._fingerprint_changes: dict[tuple[Any, str | None], list[str]] = {}

    def read_stored_rows(self) -> list[Row]:
        """Return all rows of both files, which can be several for one task."""
        directory = self.directory
        rows = read_rows(
            self.row_class, directory.path / RESULTS_CSV, directory.get_display_path(RESULTS_CSV)
        )
        if self.external_csv_path:
            rows += read_rows(self.row_class, self.external_csv_path)
        return rows

    def load_rows(self, tasks: Iterable[Task]) -> None:
        """Read the rows, and compare them from now on with `tasks`: all that the study names."""
        self.tasks = {task.key: task for task in tasks}
        self._set_rows(self.read_stored_rows())

    def is_current(self, row: Row) -> bool:
        task = self.tasks.get(row.key)
        return task is not None and task.digest == row.digest and not self._is_outdated(row)

    def is_done(self, task: Task) -> bool:
        return task.key in self.rows and self.is_current(self.rows[task.key])

    def prepare_task(self, task: Task) -> Task:
        """Return `task` with the first of NAME, NAME-2, NAME-3... that holds no outdated run."""
        row = self.rows.get(task.key)
        is_row_outdated = row is not None and row.digest == task.digest and self._is_outdated(row)
        for number in count(1):
            candidate = task if number == 1 else replace(task, name=f"{task.name}-{number}")
            if fingerprint := self.get_run_directory(candidate).read_fingerprint():
                is_run_outdated = bool(self.fingerprinter.find_changes(fingerprint, task.settings))
            else:
                is_run_outdated = is_row_outdated and bool(self.directory.list_files(candidate.name))
            if not is_run_outdated:
                break
        return candidate

    def record_result(self, task: Task, measurements: Measurements) -> None:
        row = self.row_class(**task.key._asdict(), **measurements, digest=task.digest)
        self.save_rows([self._add_fingerprint(row)])
        if task.compute is None and not self.keep_runs:
            self.directory.delete_subdirectory(task.name)

    def save_rows(self, new_rows: Collection[Row] = ()) -> None:
        """Merge `new_rows` with the stored ones, which another process may have added to, and write them."""
        with self._create_write_lock():
            rows = [*self.read_stored_rows(), *new_rows]
            if new_rows:
                # Format 1 rows now stand beside new ones, so a later change must invalidate both.
                rows = [self._add_fingerprint(row) if self._lacks_fingerprint(row) else row for row in rows]
            self._set_rows(rows)
            if not self.rows:
                return
            content = format_rows(self.rows.values())
            self.directory.replace_file(RESULTS_CSV, content)
            if self.external_csv_path:
                write_atomically(self.external_csv_path, content)

    def validate_figures(self, suffixes: Collection[str]) -> None:
        """Raise InputError if saving the figure would replace a user's file in the study's directory."""
        self.directory.validate_replaceable(f"{Path(RESULTS_CSV).stem}.{suffix}" for suffix in suffixes)

    def save_figure(self, suffix: str, content: bytes) -> None:
        """Save the figure beside each CSV, under its name. A user's file beside the external one is kept."""
        with self._create_write_lock():
            self.directory.write_file(f"{Path(RESULTS_CSV).stem}.{suffix}", content)
            if csv_path := self.external_csv_path:
                try:
                    OutputDirectory(csv_path.parent).write_file(f"{csv_path.stem}.{suffix}", content)
                except InputError as error:
                    logger.warning("The figure is not copied beside %s: %s.", csv_path.name, error)

    def _create_write_lock(self) -> FileLock:
        """The lock file is not beside the CSV, which may be in a repository."""
        path = (self.external_csv_path or self.directory.path).resolve()
        return FileLock(
            Path(tempfile.gettempdir(), f"lipo-{hashlib.sha256(bytes(path)).hexdigest()[:16]}.lock")
        )

    def _set_rows(self, rows: list[Row]) -> None:
        self.rows = {
            row.key: row.model_copy(update={"outdated": self._is_outdated(row) or None})
            for row in merge_rows(rows, self.is_current)
        }

    def _lacks_fingerprint(self, row: Row) -> bool:
        return not row.fingerprint and row.key.game in self.selected_games and self.is_current(row)

    def _add_fingerprint(self, row: Row) -> Row:
        task = self.tasks[row.key]
        fingerprint = _hash_settings(task) | self.fingerprinter.compute_fingerprint(task.settings)
        words = " ".join(f"{name}={value}" for name, value in fingerprint.items())
        return row.model_copy(update={"fingerprint": words, "format_version": ROW_FORMAT_VERSION})

    def _is_outdated(self, row: Row) -> bool:
        """Return whether the row comes from another environment, other code or other defaults."""
        if row.key.game not in self.selected_games:
            return bool(row.outdated)
        task = self.tasks.get(row.key)
        if task is not None and task.digest == row.digest:
            return bool(self._find_changes(row, task))
        # A row with other settings can be shown beside current ones, unless its environment differs.
        peers = [task] if task else [task for task in self.tasks.values() if task.key.game == row.key.game]
        return all(any(name.startswith("env_") for name in self._find_changes(row, peer)) for peer in peers)

    def _find_changes(self, row: Row, task: Task) -> list[str]:
        if not row.fingerprint:
            return []
        cache_key = task.key, row.fingerprint
        if cache_key not in self._fingerprint_changes:
            stored = row.parse_fingerprint()
            changes = find_differences(stored, _hash_settings(task))
            self._fingerprint_changes[cache_key] = changes + self.fingerprinter.find_changes(
                stored, task.settings
            )
        return self._fingerprint_changes[cache_key]


def _hash_settings(task: Task) -> dict[str, str]:
    """Return the components of a row's fingerprint that a run directory has in its config.yaml."""
    return {
        "settings": hash_resolved_settings(task.settings),
        "env_settings": hash_env_settings(task.settings),
    }
