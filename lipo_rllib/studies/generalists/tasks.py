"""Expands the file of a study of generalists into a graph of tasks. Imports neither torch nor Ray."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import chain, product
from typing import Any

from lipo_envs import InputError
from lipo_envs.core.errors import format_unknown_name
from lipo_rllib.config.settings import BASE_METHOD, get_members_per_model
from lipo_rllib.experiments.task import Task
from lipo_rllib.studies.digests import compute_digest, get_digest_settings
from lipo_rllib.studies.generalists.design import DESIGN_KEY, Design, parse_design
from lipo_rllib.studies.generalists.result_schema import (
    BEST_RESPONSE,
    SELF_PLAY,
    STAGES,
    StageKey,
    get_best_response_key,
)
from lipo_rllib.studies.study_config import (
    Assignments,
    StudyConfig,
    StudyPlan,
    TrainingKey,
    normalize_method_name,
    plan_study,
)

#: The method that trains its agents.
AGENT_METHOD = "generalist"
#: The roles that have their own `method_settings` and `revisions`, and the method that trains each.
ROLE_METHODS = {SELF_PLAY: BASE_METHOD, BEST_RESPONSE: AGENT_METHOD}


@dataclass(frozen=True)
class TaskGraph:
    """`tasks` are all of the study's, stage by stage. `selected_keys` are those that the command trains.

    An evaluation has its generalist's settings. A generalist's `partners` are set just before it runs.
    """

    options: StudyConfig
    design: Design
    tasks: dict[StageKey, Task]
    selected_keys: frozenset[StageKey]

    def select_tasks(self, done_keys: Collection[StageKey]) -> list[Task]:
        """Return the selected tasks, and their evaluations with each other and with those in `done_keys`."""
        available_keys = {*done_keys, *self.selected_keys}
        return [
            task
            for key, task in self.tasks.items()
            if key in self.selected_keys
            or (
                not key.is_training
                and not self.selected_keys.isdisjoint(task.dependencies)
                and available_keys.issuperset(task.dependencies)
            )
        ]


@dataclass
class _GraphBuilder:
    """Adds tasks to `tasks`, each after its dependencies."""

    study: StudyConfig
    design: Design
    seeds: list[int]
    tasks: dict[StageKey, Task] = field(default_factory=dict)

    def add_training_task(self, key: StageKey, run: Task, model_count: int = 1, **overrides: Any) -> None:
        member_count = model_count * get_members_per_model(run.settings)
        settings = run.settings.model_copy(update={"population_size": member_count, **overrides})
        hashed_values = [get_digest_settings(settings), self.study.revisions.get(run.key.method, 0)]
        self._add_task(key, replace(run, settings=settings), hashed_values, key.get_dependencies())

    def add_best_responses(self, run: Task) -> None:
        """Add the tasks of `run`'s game. Their `population_size` is set once the partners are loaded."""
        for name, partner_set in self.design.test_partners.get(run.key.game, {}).items():
            if partner_set.trains_best_responses:
                key = get_best_response_key(run.key.game, name)
                self.add_training_task(key, run, partners=partner_set.partners, partner_sampling="own")

    def add_evaluations(self, agent_key: StageKey) -> None:
        agent = self.tasks[agent_key]
        episodes = self.study.episodes
        own_partners = [(key.method, key.seed) for key in agent.dependencies]
        other_seeds = [seed for seed in self.seeds if seed != agent_key.seed]
        for method, seed in [*own_partners, *product(self.design.all_columns, other_seeds)]:
            key = agent_key._replace(stage="evaluation", partner_method=method, partner_seed=seed)
            self._add_task(key, agent, episodes, key.get_dependencies())
        for name, partner_set in self.design.test_partners.get(agent_key.game, {}).items():
            key = agent_key._replace(stage="test", partner_method=name)
            names = [partner_set.partners, partner_set.best_response_names]
            # A row's fingerprint covers the weights and the code that `partners` names.
            settings = agent.settings.model_copy(update={"partners": [*names[0], *names[1]]})
            dependencies = key.get_dependencies(partner_set.trains_best_responses)
            self._add_task(key, replace(agent, settings=settings), [episodes, names], dependencies)

    def _add_task(
        self, key: StageKey, run: Task, hashed_values: Any, dependencies: tuple[StageKey, ...]
    ) -> None:
        digest = compute_digest(hashed_values, [self.tasks[dependency].digest for dependency in dependencies])
        self.tasks[key] = replace(run, key=key, digest=digest, dependencies=dependencies)


def build_task_graph(file_config: dict[str, Any], assignments: Assignments = ()) -> TaskGraph:
    """Return the training tasks and the evaluations of a study file. Raises InputError."""
    design = parse_design(file_config)
    config = {key: value for key, value in file_config.items() if key != DESIGN_KEY}
    row_methods = config.get("methods")
    if isinstance(row_methods, list) and row_methods:  # otherwise `plan_study` names the mistake
        config["methods"] = [*row_methods, *design.all_columns]
    plan = plan_study(config, assignments, ROLE_METHODS)
    methods = list(dict.fromkeys(map(normalize_method_name, [*config["methods"], *plan.selection.methods])))
    _validate_names(design, methods, plan.full_config.games)
    selected_runs = _select_included_runs(plan.create_selected_tasks(), design)
    if not selected_runs:
        raise InputError(f"{DESIGN_KEY}.only_in leaves none of these methods in these games")
    seeds = _list_seeds(plan, design, selected_runs)
    runs = _select_included_runs(plan.create_all_tasks(methods, seeds), design)
    agent_runs = {task.key: task for task in plan.create_all_tasks([AGENT_METHOD], seeds)}
    response_runs = plan.create_all_tasks([BEST_RESPONSE], [0]) if design.test_partners else []
    _validate_runs([*runs, *agent_runs.values(), *response_runs])

    builder = _GraphBuilder(plan.full_config, design, seeds)
    for run in response_runs:
        builder.add_best_responses(run)
    for run in runs:
        if run.key.method != SELF_PLAY:
            model_count = design.sizes.get(run.key.method, run.key.population_size)
            builder.add_training_task(_get_population_key(run.key), run, model_count)
    column_only_methods = set(design.all_columns) - set(map(normalize_method_name, row_methods or ()))
    for run in runs:
        if run.key.method not in column_only_methods:
            agent_key = _get_population_key(run.key)._replace(stage="generalist")
            generalist_run = agent_runs[run.key._replace(method=AGENT_METHOD)]
            builder.add_training_task(agent_key, run if run.key.method == SELF_PLAY else generalist_run)
            builder.add_evaluations(agent_key)

    seed_ranks = {seed: rank for rank, seed in enumerate(seeds)}
    ordered_keys = sorted(
        builder.tasks, key=lambda key: (STAGES.index(key.stage), seed_ranks.get(key.seed, 0))
    )
    population_keys = {_get_population_key(run.key) for run in selected_runs}
    selected_games = {key.game for key in population_keys}
    selected_keys = frozenset(
        key
        for key in ordered_keys
        if key._replace(stage="population") in population_keys
        or (key.stage == BEST_RESPONSE and key.game in selected_games)
    )
    return TaskGraph(plan.selection, design, {key: builder.tasks[key] for key in ordered_keys}, selected_keys)


def count_models(task: Task) -> int:
    """Return the number of networks that a training task has."""
    return task.settings.population_size // get_members_per_model(task.settings)


def _validate_names(design: Design, methods: list[str], games: Collection[str]) -> None:
    if AGENT_METHOD in methods or BEST_RESPONSE in methods:
        raise InputError("name the methods that make populations. Each one's generalist is trained anyway")
    if SELF_PLAY in (*design.all_columns, *design.sizes):
        raise InputError(f"{SELF_PLAY} is one agent, so it is no column and has no size. Use {BASE_METHOD}")
    for key, kind, names, known_names in (
        ("sizes", "method", design.sizes, methods),
        ("only_in", "method", design.only_in, methods),
        ("only_in", "game", chain(*design.only_in.values()), games),
        ("test_partners", "game", design.test_partners, games),
    ):
        for name in names:
            if name not in known_names:
                cause = format_unknown_name(f"{kind} of this study", name, known_names)
                raise InputError(f"{DESIGN_KEY}.{key}: {cause}")
    for game in games:
        if not design.columns and not design.test_partners.get(game):
            raise InputError(f"{DESIGN_KEY} has no columns, so test_partners needs an entry for {game}")


def _list_seeds(plan: StudyPlan, design: Design, selected_runs: list[Task]) -> list[int]:
    """Return the file's seeds, and then any others that the command gives."""
    seeds = [task.key.seed for task in plan.create_all_tasks([AGENT_METHOD])]
    if design.columns and len(set(seeds)) < 2:
        raise InputError(
            "a generalist is tested with the other seeds' populations, so the file needs 2 seeds"
        )
    return list(dict.fromkeys([*seeds, *(run.key.seed for run in selected_runs)]))


def _select_included_runs(runs: Iterable[Task], design: Design) -> list[Task]:
    return [run for run in runs if run.key.game in design.only_in.get(run.key.method, [run.key.game])]


def _validate_runs(runs: list[Task]) -> None:
    for run in runs:
        if run.key.tuned:
            raise InputError(
                f"a study of generalists searches no settings, and this one varies {run.key.tuned}"
            )
        if run.settings.partner_sampling == "own" and run.key.method != BEST_RESPONSE:
            raise InputError("partner_sampling=own trains no generalist. Choose even or hardest")


def _get_population_key(key: TrainingKey) -> StageKey:
    return StageKey("population", key.game, key.population_size, key.method, key.seed)
