"""A single run as an experiment of one task, which is trained in this process."""

import time
from typing import TYPE_CHECKING

from lipo_rllib.config.settings import Settings
from lipo_rllib.experiments.result_store import ResultStore
from lipo_rllib.experiments.task import Task, validate_env_options
from lipo_rllib.experiments.task_executor import TaskExecutor
from lipo_rllib.storage.run_directory import RunDirectory
from lipo_rllib.utils.signal_handling import InterruptHandler

if TYPE_CHECKING:
    from lipo_rllib.evaluation.budget import EvaluationBudget
    from lipo_rllib.evaluation.results import EvaluationResult
    from lipo_rllib.methods import Method


class RunExperiment:
    """What `lipo train` and `lipo generalist` do. Nothing is written before `run`."""

    method: Method

    def __init__(self, settings: Settings, directory: RunDirectory) -> None:
        self._start_time = time.monotonic()
        self.task = Task("run", "", directory.inherit_stored_defaults(settings))
        self.directory = directory
        self.store = ResultStore(directory)

    def validate(self) -> None:
        """Build the method. Raises InputError if that fails, or if the directory cannot be continued."""
        settings = self.task.settings
        self.directory.validate_settings(settings)
        validate_env_options(settings)

        from lipo_rllib.training.method_factory import build_method
        from lipo_rllib.training.process_setup import resolve_device

        if not (settings.num_env_runners or settings.num_learners):  # else the GPU can be an actor's
            resolve_device(settings.device)
        self.method = build_method(settings.create_env_source(), settings)
        self.store.validate_stored_run(self.task)
        self.store.fingerprinter.compute_fingerprint(settings)

    def run(self, interrupts: InterruptHandler) -> None:
        """Train to the end of the run. Call `validate` first."""
        self.store.register_envs([self.task])
        TaskExecutor(self.store, interrupts).train_in_process(self.task, self.method, self._start_time)

    def evaluate_population(self) -> tuple[EvaluationResult, EvaluationBudget]:
        """Evaluate the finished run, with any partners, at a cost in proportion to training's."""
        from lipo_rllib.evaluation.budget import plan_evaluation
        from lipo_rllib.evaluation.cross_play import evaluate
        from lipo_rllib.populations.population import Population

        settings = self.task.settings
        source = settings.create_env_source()
        population = Population.load(self.directory.path)
        results = self.directory.read_results()
        partner_count = self.method.plan.frozen_partner_count
        is_paired = partner_count > 0 and settings.partner_sampling == "own"
        budget = plan_evaluation(
            population,
            source,
            max_episode_steps=settings.max_episode_steps,
            training_steps=results[-1]["num_env_steps_sampled_lifetime"] if results else 0,
            partner_count=partner_count,
            is_paired=is_paired,
        )
        evaluation = evaluate(
            population if budget.member_count == len(population) else population[: budget.member_count],
            settings.partners if partner_count else None,
            env=source,
            episodes=budget.episodes,
            epsilon=settings.epsilon,
            max_episode_steps=settings.max_episode_steps,
            paired=is_paired,
            progress=True,
        )
        return evaluation, budget
