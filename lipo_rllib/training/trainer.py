"""The one training loop. `Trainer.run_iteration` is an iteration from top to bottom."""

import logging
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from lipo_envs import InputError
from lipo_envs.adapters.from_pettingzoo import PettingZooBatch
from lipo_envs.source import EnvSource
from lipo_rllib.config.field_types import is_auto
from lipo_rllib.config.settings import Settings, find_unused_settings, resolve_settings
from lipo_rllib.populations.population import Population
from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training import pacing, trainer_state
from lipo_rllib.training.iteration_metrics import compute_iteration_metrics
from lipo_rllib.training.iteration_planning import PLANNERS, IterationPlan, Planner, compute_coefficient
from lipo_rllib.training.method import Method
from lipo_rllib.training.method_factory import build_method
from lipo_rllib.training.paced_run import RunClock
from lipo_rllib.training.placement import LocalPlacement, Placement
from lipo_rllib.training.population_optimizer import create_model_state, reinitialize_models
from lipo_rllib.training.postprocessing import TrainingContext
from lipo_rllib.training.process_setup import configure_allocator, resolve_device, use_thread_count
from lipo_rllib.training.progress import Progress
from lipo_rllib.training.return_statistics import ReturnStatistics
from lipo_rllib.training.sample import Sample
from lipo_rllib.training.worker import Worker
from lipo_rllib.training.worker_group import WorkerGroup
from lipo_rllib.utils.system_resources import get_available_cpu_count

logger = logging.getLogger(__name__)


class Trainer:
    """Trains a population, on every core or on a GPU. It imports no Ray.

    Args:
        settings: A dict of settings, or resolved `Settings`.
        source: The environment, if it is not the one that `settings` name.
        method: The result of `build_method` for these settings, if the caller has it already.
        cpu_count: The cores to use under `num_processes=auto`. By default, all that the process may use.
        create_placement: Returns other workers than local processes, given the main process's own.
        planners: They write `plan` before each iteration, in this order.

    Attributes:
        plan: The next iteration's coefficients and partners, which a caller may change.
        statistics: Running means of the returns of all pairs.
        progress: How far the search and the annealing have come.
        actors: The members' `[member, parameter]` weights, on the CPU. Changes to them are trained on.
        frozen_members: Members that are neither updated nor restarted.
        metadata: JSON values that a caller keeps in checkpoints.

    Raises:
        InputError: A setting or the environment is invalid.
    """

    def __init__(
        self,
        settings: Mapping[str, Any] | Settings,
        *,
        source: EnvSource | None = None,
        method: Method | None = None,
        cpu_count: int | None = None,
        create_placement: Callable[[Worker], Placement] | None = None,
        planners: Sequence[Planner] = PLANNERS,
    ) -> None:
        self.clock = RunClock()
        if not isinstance(settings, Settings):
            settings = resolve_settings(settings)
        if create_placement is None and (settings.num_env_runners or settings.num_learners):
            raise InputError("num_env_runners and num_learners are Ray actors: use LIPO, or num_processes")
        if unused_names := find_unused_settings(settings):
            logger.warning("method=%s does not use %s.", settings.method, ", ".join(unused_names))
        self.device = resolve_device(settings.device)
        configure_allocator()
        self.source = source or settings.create_env_source()
        self.method = method or build_method(self.source, settings)
        self.settings = self.method.settings
        self.planners = planners
        self.iteration = 0
        self.env_step_count = 0
        self.elapsed_seconds = 0.0
        self.frozen_members: list[int] = []
        self.metadata: dict[str, Any] = {}
        self.statistics = ReturnStatistics(self.method.plan, settings.estimate_decay)
        self.progress = Progress()
        self.plan = IterationPlan.create_empty(self.method.plan)
        self.model_state = create_model_state(self.method.objective, self.device)
        self._exported_actors = self._compute_actors()
        self.actors = self._exported_actors.clone()

        worker = Worker(self.method, self.source, self.device)
        with closing(worker.create_collector(range(1))) as collector:
            can_move_episodes = collector.can_save_state
            self.rollout_state_keys = set(collector.get_state_arrays()) if can_move_episodes else set()
            is_env_cheap = can_move_episodes and not isinstance(collector.stepper.env, PettingZooBatch)
        if create_placement is None:
            cpu_count = cpu_count or get_available_cpu_count()
            placement: Placement = LocalPlacement(worker, cpu_count, can_move_episodes, is_env_cheap)
        else:
            placement = create_placement(worker)
        self.workers = WorkerGroup(self.method, placement, can_move_episodes)
        self._close_workers = weakref.finalize(self, placement.close)
        self._run_planners()

    @property
    def is_finished(self) -> bool:
        """Whether the run has reached `iterations`, decided to stop, or used up `time_budget_s`."""
        return self.iteration >= pacing.get_end_iteration(self)

    def run_iteration(self) -> dict[str, Any]:
        """Collect a sample, update every member, and plan the next iteration. Returns the metrics.

        Raises:
            EnvError: The environment raised, or broke its contract.
            FloatingPointError: A loss is not finite. `get_population` still gives the last valid weights.
        """
        start_time = time.perf_counter()
        method = self.method
        self.load_edited_actors()
        self_playing_members = method.matchmaker.select_self_playing_members(
            self.plan.lambda_xp, method.state
        )
        policy_mapping = self.plan.build_policy_mapping(method.plan, self_playing_members)
        assignment = self.workers.assign_shards(self.iteration)
        with use_thread_count(assignment.thread_count):
            shaping_weight = float(compute_coefficient(self, "reward_shaping"))
            sample = self.workers.collect_sample(
                self.actors.numpy(), policy_mapping, self.iteration, shaping_weight
            )
            self.statistics.record_episodes(sample.episodes)
            self._update_observation_normalizer()
            sample_time = time.perf_counter()

            context = TrainingContext(
                self.actors, self.statistics, self.iteration, method.state, self.progress
            )
            processed_sample = method.postprocess_sample(sample, context)
            model_metrics = self._update_models(sample, processed_sample)
            self._export_actors(model_metrics)
            update_time = time.perf_counter()

            self.iteration += 1
            self.env_step_count += method.plan.env_count * self.settings.rollout_fragment_length
            metrics = compute_iteration_metrics(
                method, self.statistics, self.plan, model_metrics, self.env_step_count
            )
            self.clock.record_iteration()
            self._run_planners()
        iteration_seconds = time.perf_counter() - start_time
        self.elapsed_seconds += iteration_seconds
        remaining_iterations = max(0, pacing.estimate_end_iteration(self) - self.iteration)
        # A number for `iterations` leaves stopping to the caller, as RLlib's algorithms do.
        stops_itself = is_auto(self.settings.iterations) or self.settings.time_budget_s is not None
        return metrics | {
            "done": stops_itself and self.is_finished,
            "training_iteration": self.iteration,
            "time_this_iter_s": iteration_seconds,
            "time_total_s": self.elapsed_seconds,
            "time_left_s": remaining_iterations * (self.clock.iteration_seconds or iteration_seconds),
            "num_remote_shards": 0,
            "num_nodes_sampled": 1,
            "timers": {
                "env_runner_sampling_timer": sample_time - start_time,
                "learner_update_timer": update_time - sample_time,
            },
        }

    def get_population(self) -> Population:
        """Return a copy of the members. One that the search has just restarted is given as it was before."""
        actors = self.actors.clone()
        if self.progress.predecessor_members.size:
            actors[self.progress.predecessor_members] = torch.from_numpy(self.progress.predecessor_actors)
        policy = copy(self.method.get_saved_policy())
        planned_iterations = {"planned_iterations": pacing.get_end_iteration(self)}
        provenance = self.method.create_provenance().model_copy(update=planned_iterations)
        return Population(
            policy, self.method.final_members(actors), self.source, self.iteration, provenance=provenance
        )

    def get_responses(self) -> Population | None:
        """Return the best response that was trained with each member, or None if the method trains none."""
        actors = self.method.export_responses(self.actors)
        if actors is None:
            return None
        population = self.get_population()
        fingerprints = tuple(member.compute_fingerprint() for member in population)
        pairing = {"partner_fingerprints": fingerprints, "is_paired": True}
        return replace(population, actors=actors, provenance=population.provenance.model_copy(update=pairing))

    def get_last_sample(self) -> Sample | None:
        """Return the last iteration's sample before postprocessing, which is fetched from the workers."""
        return self.workers.fetch_sample()

    def restart_members(self, members: Sequence[int] | np.ndarray) -> None:
        """Reinitialise `members`, and any others that share their models."""
        self.load_edited_actors()
        objective = self.method.objective
        indices = np.setdiff1d(np.asarray(members, np.int64), self.frozen_members).astype(np.int64)
        models = np.unique(indices // objective.members_per_model).tolist()
        reinitialize_models(objective, self.model_state, models, self.iteration)
        self.workers.invalidate_model_state()
        self._export_actors({})
        self.statistics.reset_members(indices)

    def copy_members(self, sources: np.ndarray, targets: np.ndarray) -> None:
        """Give each of `targets` the networks and optimiser state of its entry in `sources`."""
        self.load_edited_actors()
        for tensor in self.model_state.values():
            if tensor.ndim:
                tensor[targets.tolist()] = tensor[sources.tolist()]
        self.workers.invalidate_model_state()
        self._export_actors({})
        self.statistics.reset_members(targets)
        self.statistics.ages[targets] = self.statistics.ages[sources]

    def load_edited_actors(self) -> None:
        """Make the models hold any change to `actors`.

        Raises:
            InputError: Members are derived from shared models, and so cannot be set. The change is undone.
        """
        if np.array_equal(self.actors.numpy(), self._exported_actors.numpy()):
            return
        if self.method.actors(self.model_state) is not self.model_state.get("actor"):
            self.actors.copy_(self._exported_actors)
            raise InputError(
                f"the members of method={self.settings.method} are derived from shared weights, "
                "so their weights cannot be set"
            )
        self.model_state["actor"].copy_(self.actors)
        self._exported_actors = self.actors.clone()
        self.workers.invalidate_model_state()

    def get_arrays(self) -> Arrays:
        """Return everything that training needs to continue, as NumPy arrays."""
        self.load_edited_actors()
        return trainer_state.get_state_arrays(self)

    def set_arrays(self, arrays: Arrays) -> None:
        """Continue from the result of `get_arrays`. Raises InputError if it belongs to another run."""
        trainer_state.set_state_arrays(self, arrays)
        self._export_actors({})

    def close(self) -> None:
        """Stop the worker processes, and close the environments. Garbage collection does so too."""
        self._close_workers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run_planners(self) -> None:
        for planner in self.planners:
            planner(self)

    def _update_observation_normalizer(self) -> None:
        """It changes before the update, so that no value in the sample is outside its range."""
        statistics = self.method.observation_statistics
        # Frozen members must keep the inputs that they were trained on.
        if statistics is None or self.frozen_members or self.iteration >= self.method.normalizer_iterations:
            return
        statistics.add_moments(self.workers.observation_moments)
        self.method.set_observation_normalizer(statistics.compute_normalizer())

    def _update_models(self, sample: Sample, processed_sample: Sample) -> dict[range, Arrays]:
        frozen_models = [member // self.method.objective.members_per_model for member in self.frozen_members]
        frozen_weights = {}
        if frozen_models:
            frozen_weights = {
                name: self.model_state[name][frozen_models] for name in self.method.objective.networks
            }
        metrics = self.workers.update_models(
            self.model_state, sample, processed_sample, self.plan, self.iteration
        )
        for name, weights in frozen_weights.items():
            self.model_state[name][frozen_models] = weights
            self.workers.invalidate_model_state()
        return metrics

    def _compute_actors(self) -> torch.Tensor:
        return self.method.actors(self.model_state).detach().to("cpu", copy=True)

    def _export_actors(self, model_metrics: dict[range, Arrays]) -> None:
        """Copy the models' weights to `actors`, unless a weight or loss in `model_metrics` is not finite."""
        actors = self._compute_actors()
        is_finite = np.isfinite(actors.numpy()).all(axis=1).reshape(self.method.objective.model_count, -1)
        for models, metrics in model_metrics.items():
            is_finite[models.start : models.stop] &= np.isfinite(metrics["total_loss"])[:, None]
        if not is_finite.all():
            raise FloatingPointError(
                f"member {np.flatnonzero(~is_finite)[0]}'s loss is not finite in iteration "
                f"{self.iteration + 1}. Lower lr, or look for huge rewards or observations"
            )
        self._exported_actors = actors
        self.actors.copy_(actors)
