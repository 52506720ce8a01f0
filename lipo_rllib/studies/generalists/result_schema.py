"""The task keys and the rows of a study of generalists. Imports neither torch nor Ray."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final, Literal, NamedTuple, Self, get_args

from pydantic import Field, model_validator

from lipo_rllib.experiments.fingerprint import hash_values
from lipo_rllib.studies.result_rows import ResultRow
from lipo_rllib.studies.study_config import format_name_prefix

#: An `evaluation` is with a population of the study, and a `test` with fixed partners.
Stage = Literal["population", "best-response", "generalist", "evaluation", "test"]
STAGES: tuple[Stage, ...] = get_args(Stage)
BEST_RESPONSE: Final = "best-response"
#: The row whose agent trains with itself. Its task is in the stage `generalist`, and has no dependency.
SELF_PLAY = "self-play"


class StageKey(NamedTuple):
    """Identifies a task. `method` and `seed` are those of a population, or of a generalist's partners.

    The name of a set of test partners is a test's `partner_method`, and its best responses' `method`.
    """

    stage: Stage
    game: str
    size: int
    method: str
    seed: int
    partner_method: str = ""
    partner_seed: int | None = None

    @property
    def is_training(self) -> bool:
        return self.stage not in ("evaluation", "test")

    def get_dependencies(self, has_trained_responses: bool = False) -> tuple[StageKey, ...]:
        """`has_trained_responses` says whether a test uses best responses that the study trains."""
        if self.is_training:
            has_population = self.stage == "generalist" and self.method != SELF_PLAY
            return (self._replace(stage="population"),) if has_population else ()
        agent = StageKey("generalist", self.game, self.size, self.method, self.seed)
        if self.stage == "test":
            responses = get_best_response_key(self.game, self.partner_method)
            return (agent, responses) if has_trained_responses else (agent,)
        assert self.partner_seed is not None
        return agent, StageKey("population", self.game, self.size, self.partner_method, self.partner_seed)

    def get_population_path(self) -> str:
        """Return where the task's members are kept, relative to the study's directory."""
        prefix = format_name_prefix(self.game, self.method)
        if prefix != (original := f"{self.game},{self.method}"):  # so that sanitised names do not collide
            prefix += f",{hash_values(original)[:8]}"
        return f"{self.stage}s/{prefix},size={self.size},seed={self.seed}"


def get_best_response_key(game: str, partner_set_name: str) -> StageKey:
    """Return the key of the one task that serves all sizes and seeds."""
    return StageKey(BEST_RESPONSE, game, 1, partner_set_name, 0)


class GeneralistRow(ResultRow):
    """`weights` names the file that the task trained, and `inputs` the files that it used."""

    stage: Stage
    game: str
    size: int = Field(ge=1)
    method: str
    seed: int
    partner_method: str = ""
    partner_seed: int | None = None
    success: float | None = Field(None, ge=0, le=1)
    mean_return: float | None = None
    competent_success: float | None = Field(None, ge=0, le=1)
    competent_return: float | None = None
    br_prox: float | None = Field(None, ge=0, le=1)
    members: int = Field(ge=1)
    left_out: int | None = None
    env_steps_per_network: int | None = None
    seconds: float | None = None
    weights: str = ""
    inputs: str = ""

    @model_validator(mode="after")
    def _validate_evaluation(self) -> Self:
        if self.stage == "evaluation" and None in (self.partner_seed, self.mean_return, self.left_out):
            raise ValueError("an evaluation needs partner_seed, mean_return and left_out")
        if self.stage == "test" and (self.mean_return is None or not self.partner_method):
            raise ValueError("a test needs partner_method and mean_return")
        return self

    @property
    def key(self) -> StageKey:
        return StageKey(*(getattr(self, name) for name in StageKey._fields))

    def get_sort_key(self) -> tuple[Any, ...]:
        """Each row sorts after those that it depends on."""
        return STAGES.index(self.stage), self.key[1:-1], self.partner_seed or 0

    def to_record(self) -> dict[str, Any]:
        """A study without best responses has no column `br_prox`."""
        record = super().to_record()
        if self.br_prox is None:
            del record["br_prox"]
        return record


def format_inputs(dependencies: Sequence[StageKey], rows: Mapping[StageKey, GeneralistRow]) -> str | None:
    """Return the weights of `dependencies`, or None if `rows` lacks one of them."""
    if not all(dependency in rows for dependency in dependencies):
        return None
    return " ".join(rows[dependency].weights for dependency in dependencies)


def select_consistent_rows(rows: Iterable[GeneralistRow]) -> dict[StageKey, GeneralistRow]:
    """Return `rows` by key, without those that used weights which have since been replaced."""
    consistent_rows: dict[StageKey, GeneralistRow] = {}
    for row in sorted(rows, key=GeneralistRow.get_sort_key):
        dependencies = row.key.get_dependencies(has_trained_responses=len(row.inputs.split()) > 1)
        if row.inputs == format_inputs(dependencies, consistent_rows):
            consistent_rows[row.key] = row
    return consistent_rows
