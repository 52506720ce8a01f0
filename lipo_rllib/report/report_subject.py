"""The options of a report, and the population, environment and run that it is about."""

from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from lipo_envs.core.batched_env import Outcome
from lipo_envs.source import EnvSource
from lipo_rllib.config.settings import Settings, get_default_settings
from lipo_rllib.evaluation.budget import EvaluationBudget, plan_evaluation
from lipo_rllib.figures.learning_curve_plots import STEPS_KEY
from lipo_rllib.populations import resolver
from lipo_rllib.populations.env_compatibility import resolve_env_source, validate_spaces
from lipo_rllib.populations.population import Population
from lipo_rllib.storage.run_directory import RunDirectory

DEFAULT_ANIMATION_COUNT = 8


@dataclass(frozen=True)
class ReportOptions:
    """The keywords of `report.load`. `epsilon` and `max_episode_steps` are by default the run's."""

    env: EnvSource | str | None = None
    episodes: int | None = None
    seed: int = 0
    animations: int = DEFAULT_ANIMATION_COUNT
    beside: tuple[str, ...] = ()
    partners: tuple[str, ...] = ()
    epsilon: float | None = None
    max_episode_steps: int | None = None


@dataclass(frozen=True)
class Subject:
    """What a run report is about.

    Attributes:
        population: The members. Their `source` is the environment of the evaluation, and is trusted.
        training_source: The environment of training, which must not be created.
        settings: The run's settings, or None for a population directory.
        history: The lines of result.json, or none for a snapshot, selection or merge.
    """

    directory: RunDirectory
    population: Population
    training_source: EnvSource
    possible_outcomes: list[Outcome] | None
    settings: Settings | None
    history: list[dict[str, Any]]
    epsilon: float
    max_episode_steps: int

    @property
    def is_in_training_env(self) -> bool:
        return self.population.source == self.training_source

    def plan_budget(
        self, episodes: int | None, partner_count: int = 0, is_paired: bool = False
    ) -> EvaluationBudget:
        """Return all members on the user's `episodes`, or else a budget in proportion to training."""
        if episodes is not None:
            return EvaluationBudget(episodes, len(self.population), len(self.population))
        return plan_evaluation(
            self.population,
            self.population.source,
            max_episode_steps=self.max_episode_steps,
            training_steps=self.history[-1][STEPS_KEY] if self.history else 0,
            partner_count=partner_count,
            is_paired=is_paired,
        )


def load_subject(location: RunDirectory | str, options: ReportOptions) -> Subject:
    """Load the members in a directory, or those that a reference such as `RUN@64[0:4]` names.

    Raises:
        InputError: If there is no population, or its environment is untrusted or has other spaces.
    """
    if isinstance(location, str):
        directory = resolver.open_population_directory(location)
        population = resolver.resolve_population(location)
    else:
        directory = location
        population = resolver.load_members(directory)
    is_whole_run = not isinstance(location, str) or resolver.is_plain_location(location)
    settings = directory.read_settings()
    source = resolve_env_source(population, resolver.get_run_env_source(options.env, settings))
    with closing(source.make(1)) as env:
        validate_spaces(population, env.layout, source.display_name)
    limits = dict(settings) if settings else get_default_settings(None)
    return Subject(
        directory=directory,
        population=replace(population, source=source, trusted=True, omitted_options=()),
        training_source=settings.create_env_source() if settings else _complete_source(population, source),
        possible_outcomes=env.possible_outcomes,
        settings=settings,
        history=directory.read_results() if is_whole_run else [],
        epsilon=limits["epsilon"] if options.epsilon is None else options.epsilon,
        max_episode_steps=options.max_episode_steps or limits["max_episode_steps"],
    )


def _complete_source(population: Population, source: EnvSource) -> EnvSource:
    """Return the population's environment, with the values in `source` for the options that it omits."""
    options = {name: source.options[name] for name in population.omitted_options if name in source.options}
    return replace(population.source, options=population.source.options | options)
