"""The results of a study of generalists: its CSV, and a population directory for each training task."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from lipo_rllib.experiments.fingerprint import hash_values
from lipo_rllib.experiments.task import Measurements, Task
from lipo_rllib.storage.run_directory import RunDirectory
from lipo_rllib.studies.csv_result_store import CsvResultStore
from lipo_rllib.studies.generalists.design import Design
from lipo_rllib.studies.generalists.fixed_partners import size_best_responses
from lipo_rllib.studies.generalists.result_schema import (
    BEST_RESPONSE,
    GeneralistRow,
    StageKey,
    format_inputs,
    select_consistent_rows,
)
from lipo_rllib.studies.generalists.tasks import count_models
from lipo_rllib.studies.study_config import StudyConfig
from lipo_rllib.studies.study_directory import StudyDirectory

RUNS_DIRECTORY = "runs"
MANIFEST_FILE = "population.json"
WEIGHTS_NAME = re.compile(r"members-\d{6,}-(?P<checksum>[0-9a-f]{8})\.safetensors")
#: The score of `evaluate` that fills each column.
SCORE_NAMES = {
    "success": "success",
    "mean_return": "return",
    "competent_success": "competent_success",
    "competent_return": "competent_return",
    "br_prox": "br_prox",
}


class GeneralistResultStore(CsvResultStore[GeneralistRow]):
    """A task is done if its row is current, its population exists, and its inputs have not been replaced."""

    def __init__(self, directory: StudyDirectory, options: StudyConfig, design: Design) -> None:
        super().__init__(directory, GeneralistRow, options.games, options.keep_runs)
        self._episodes = options.episodes
        self._design = design
        self.done_rows: dict[StageKey, GeneralistRow] = {}

    def is_done(self, task: Task) -> bool:
        return task.key in self.done_rows

    def prepare_task(self, task: Task) -> Task:
        paths = [dependency.get_population_path() for dependency in task.dependencies]
        if not task.key.is_training:
            return self._prepare_evaluation(task, paths)
        partners = list(map(self.directory.get_display_path, paths))
        if task.key.stage == BEST_RESPONSE:
            task = size_best_responses(task)
            partners = task.settings.partners
        # A run resumes only with the same partners and settings. `task.name` covers the other settings.
        inputs = format_inputs(task.dependencies, self.done_rows)
        suffix = hash_values(task.name, task.digest, partners, inputs)[:8]
        return super().prepare_task(
            replace(
                task,
                name=f"{RUNS_DIRECTORY}/{task.key.get_population_path()},{suffix}",
                settings=task.settings.model_copy(update={"partners": partners}),
                measure_run=partial(_export_population, task),
            )
        )

    def record_result(self, task: Task, measurements: Measurements) -> None:
        """Write the weights, their manifest and the row, in that order, and then delete earlier weights."""
        cells: Measurements = measurements | {"inputs": format_inputs(task.dependencies, self.done_rows)}
        if not task.key.is_training:
            super().record_result(task, cells)
            return
        files = cells.pop("files")
        population_path = task.key.get_population_path()
        for name in (cells["weights"], MANIFEST_FILE):
            self.directory.replace_file(f"{population_path}/{name}", files[name])
        super().record_result(task, cells)
        for path in list((self.directory.path / population_path).iterdir()):
            if WEIGHTS_NAME.fullmatch(path.name) and path.name not in files:
                path.unlink()
        self.directory.upload_changes()

    def _prepare_evaluation(self, task: Task, dependency_paths: list[str]) -> Task:
        agent_path, *other_paths = (self.directory.path / path for path in dependency_paths)
        partners: Sequence[str | Path] = other_paths
        responses: Sequence[str | Path] = ()
        partner_name = dependency_paths[-1]
        if task.key.stage == "test":
            partner_name = task.key.partner_method
            partner_set = self._design.test_partners[task.key.game][partner_name]
            partners = partner_set.partners
            responses = other_paths or partner_set.best_response_names
        compute = partial(_evaluate_agent, task, agent_path, partners, responses, self._episodes)
        return replace(task, name=f"{dependency_paths[0]} with {partner_name}", compute=compute)

    def _set_rows(self, rows: list[GeneralistRow]) -> None:
        super()._set_rows(rows)
        self.done_rows = select_consistent_rows(
            row for row in self.rows.values() if self.is_current(row) and self._has_population(row)
        )

    def _has_population(self, row: GeneralistRow) -> bool:
        if not row.key.is_training:
            return True
        path = self.directory.path / row.key.get_population_path()
        name = WEIGHTS_NAME.fullmatch(row.weights)
        if not (name and (path / row.weights).is_file() and (path / MANIFEST_FILE).is_file()):
            return False
        return name["checksum"].encode() in (path / MANIFEST_FILE).read_bytes()


def _export_population(task: Task, run_directory: RunDirectory) -> Measurements:
    """Return a training task's cells, and its population's files, since the worker may have another disk."""
    from lipo_rllib.populations.population import Population

    with TemporaryDirectory() as temporary_path:
        Population.load(run_directory.path).save(temporary_path)
        files = {path.name: path.read_bytes() for path in Path(temporary_path).iterdir()}
    [weights_name] = filter(WEIGHTS_NAME.fullmatch, files)
    last_result = run_directory.read_results()[-1]
    return {
        "files": files,
        "weights": weights_name,
        "members": task.settings.population_size,
        "env_steps_per_network": last_result["num_env_steps_sampled_lifetime"] // count_models(task),
        "seconds": round(last_result["time_total_s"], 1),
    }


def _evaluate_agent(
    task: Task,
    agent_path: Path,
    partners: Sequence[str | Path],
    responses: Sequence[str | Path],
    episodes: int,
) -> Measurements:
    from lipo_rllib.evaluation.cross_play import evaluate

    options = task.settings.model_dump(include={"seed", "max_episode_steps"})
    source = task.settings.create_env_source()
    evaluation = evaluate(
        agent_path, partners, best_responses=responses, env=source, episodes=episodes, **options
    )
    [scores] = evaluation["scores"]
    cells = {
        column: float(f"{scores[name]['value']:.6g}")
        for column, name in SCORE_NAMES.items()
        if name in scores
    }
    return cells | {"members": len(evaluation["partners"]), "left_out": len(evaluation["left_out"])}
