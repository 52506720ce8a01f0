"""`Trainer` as an RLlib Algorithm."""

import logging
import random
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow.fs
import ray
import torch
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core.rl_module import MultiRLModule, RLModule
from ray.rllib.utils import force_list
from ray.rllib.utils.checkpoints import Checkpointable
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, EVALUATION_RESULTS, FAULT_TOLERANCE_STATS
from ray.tune import PlacementGroupFactory
from ray.tune.utils import merge_dicts

from lipo_envs import InputError
from lipo_envs.core.errors import format_unknown_name
from lipo_rllib.evaluation.cross_play import evaluate
from lipo_rllib.populations.population import Population
from lipo_rllib.rllib import checkpoint_format, resources
from lipo_rllib.rllib.callbacks import EPISODE_HOOKS, PlannerCallback, uses_hook
from lipo_rllib.rllib.checkpoint_format import ARRAYS_KEY, FORMAT_VERSION, MODULE_COMPONENT, VERSION_KEY
from lipo_rllib.rllib.config import LIPOConfig
from lipo_rllib.rllib.option_validation import validate_hooks
from lipo_rllib.rllib.ray_placement import RayPlacement, has_custom_classes
from lipo_rllib.rllib.ray_runtime import restrict_to_loopback
from lipo_rllib.rllib.rl_module import create_population_module
from lipo_rllib.rllib.tune_integration import TrialAlgorithm, upload_population
from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training.iteration_metrics import get_member_id
from lipo_rllib.training.iteration_planning import PLANNERS, IterationPlan
from lipo_rllib.training.method import Method
from lipo_rllib.training.method_factory import build_method
from lipo_rllib.training.process_setup import resolve_device
from lipo_rllib.training.return_statistics import ReturnStatistics
from lipo_rllib.training.sample import Sample
from lipo_rllib.training.trainer import Trainer
from lipo_rllib.utils.system_resources import get_available_cpu_count

logger = logging.getLogger(__name__)


class LIPO(TrialAlgorithm):
    """Trains a population through `trainer`. It starts Ray only for remote env runners and learners.

    Args:
        config: A LIPOConfig, or a dict of settings and RLlib's options.
        env: The environment, if `config` does not name it.
        prebuilt_method: The result of `build_method` for these settings, if the caller has it already.
    """

    _is_running = False
    _is_idle = False

    def __init__(
        self, config: Any = None, env: Any = None, *, prebuilt_method: Method | None = None, **kwargs: Any
    ) -> None:
        self._prebuilt_method = prebuilt_method
        with restrict_to_loopback():
            super().__init__(config, env, **kwargs)

    @classmethod
    def get_default_config(cls) -> LIPOConfig:
        return LIPOConfig(cls)

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
        """Tune calls this on the driver for each trial, so a mistake is found before any trial starts."""
        config = cls.get_default_config().update_from_dict(config)
        config.validate()
        source = config.create_env_source()
        # A user's own environment is left to the trial, whose node may be the only one that can build it.
        if source.creator is None and ":" not in source.name:
            source.make(1).close()
        bundles = [resources.get_main_bundle(config), *resources.get_actor_bundles(config)]
        if ray.is_initialized():
            resources.validate_gpu_request(bundles)
        return PlacementGroupFactory(bundles, strategy=config.placement_strategy)

    def setup(self, config: LIPOConfig) -> None:
        user_callbacks = [callback_class() for callback_class in force_list(config.callbacks_class)]
        for callback in user_callbacks:
            validate_hooks(type(callback))
        self.callbacks = [*map(PlannerCallback, PLANNERS), *user_callbacks]
        self.trainer = self._create_trainer(config)
        self.settings = self.trainer.settings
        placement = self.trainer.workers.placement
        #: None if the trainer's own local processes do the work.
        self.env_runner_group = placement if isinstance(placement, RayPlacement) else None
        self.__dict__.pop("module", None)  # an actor that Tune reuses has the last trial's
        self._training_logger = self.create_training_logger()
        self._iteration_metrics: dict[str, Any] = {}
        self._is_running = True
        self._run_callbacks("on_algorithm_init")

    def cleanup(self) -> None:
        if not self._is_running:
            return
        self._is_running = False
        with self.trainer:
            self.save_trial_population()
            self._training_logger.finish_run()

    @property
    def is_finished(self) -> bool:
        """Whether the run has reached `iterations`, decided to stop, or used up `time_budget_s`."""
        return self.trainer.is_finished

    @property
    def plan(self) -> IterationPlan:
        """The next iteration's coefficients and partners, which a callback may change."""
        return self.trainer.plan

    @property
    def estimates(self) -> ReturnStatistics:
        """Running means of the returns of all pairs."""
        return self.trainer.statistics

    @property
    def last_sample(self) -> Sample | None:
        """The last iteration's sample, which each access fetches from the workers."""
        return self.trainer.get_last_sample()

    @cached_property
    def module(self) -> MultiRLModule:
        """The members' modules, which share their weights with the trainer."""
        return create_population_module(self.trainer.method.objective.member_policy, self.trainer.actors)

    def training_step(self) -> None:
        self._iteration_metrics = self.trainer.run_iteration()

    def step(self) -> dict[str, Any]:
        # So a loop over `range(settings.iterations)`, which is only a limit then, ends with the run.
        self._is_idle = self._iteration_metrics.get("done", False) and self.is_finished
        if self._is_idle:
            return merge_dicts(self.metrics.compile(), self._iteration_metrics)
        group = self.env_runner_group
        if group is not None and (indices := group.poll_lost_actors()):
            self._run_callbacks(
                "on_env_runners_recreated",
                env_runner_group=group,
                env_runner_indices=indices,
                is_evaluation=False,
            )
        self.training_step()
        result = self._iteration_metrics | self._collect_env_runner_metrics()
        interval = self.config.evaluation_interval
        if interval and self.trainer.iteration % interval == 0:
            result[EVALUATION_RESULTS] = self.evaluate()
        return merge_dicts(self.metrics.compile(), result)

    def log_result(self, result: dict[str, Any]) -> None:
        if self._is_idle:
            return
        self._run_callbacks("on_train_result", result=result)
        self._training_logger.log_result(result)  # last, since any callback may add to the result

    def evaluate(self, parallel_train_future: Any = None) -> dict[str, Any]:
        """Return what `lipo evaluate` measures, on `evaluation_duration` new episodes for each pair.

        A generalist plays with its partners.
        """
        self._run_callbacks("on_evaluate_start")
        settings = self.settings
        population = self.get_population()
        partners = self.trainer.method.partner_pool
        evaluation = evaluate(
            population,
            partners,
            paired=population.provenance.is_paired,
            env=self.trainer.source,
            episodes=self.config.evaluation_duration,
            seed=settings.seed,
            epsilon=settings.epsilon,
            max_episode_steps=settings.max_episode_steps,
        )
        metrics: dict[str, Any] = dict(evaluation)
        if partners is None:
            returns = metrics["self_play_returns"]
        else:
            returns = [scores["return"]["value"] for scores in metrics["scores"]]
        metrics[ENV_RUNNER_RESULTS] = {"episode_return_mean": float(np.mean(returns))}
        self._run_callbacks("on_evaluate_end", evaluation_metrics=metrics)
        return metrics

    def restart_members(self, members: Sequence[int]) -> None:
        """Reinitialise `members`, and any others that share their models."""
        self.trainer.restart_members(members)

    def get_population(self) -> Population:
        """Return a copy of the members as they are now."""
        return self.trainer.get_population()

    def get_responses(self) -> Population | None:
        """Return the best response that was trained with each member, or None if the method trains none."""
        return self.trainer.get_responses()

    def get_module(self, module_id: str = "default_policy") -> RLModule | None:
        return self.module.get(module_id)

    def get_weights(self, policies: Collection[str] | None = None) -> dict[str, Any]:
        return self.module.get_state(components=None if policies is None else list(policies))

    def set_weights(self, weights: dict[str, Any]) -> None:
        """Set the members that `weights` names. Raises InputError, and changes nothing, if any is invalid."""
        _validate_member_ids("set_weights", weights, len(self.trainer.actors))
        previous_actors = self.trainer.actors.clone()
        try:
            self.module.set_state(weights)
        except Exception:
            self.trainer.actors.copy_(previous_actors)
            raise
        self.trainer.load_edited_actors()

    def get_arrays(self) -> Arrays:
        """Return everything that training needs to continue, as NumPy arrays."""
        return self.trainer.get_arrays()

    def set_arrays(self, arrays: Arrays) -> None:
        """Continue from the result of `get_arrays`. Raises InputError if it belongs to another run."""
        self.trainer.set_arrays(arrays)
        self.copy_trainer_counters()

    def get_state(
        self, components: Any = None, *, not_components: Any = None, **kwargs: Any
    ) -> dict[str, Any]:
        getters = {
            ARRAYS_KEY: self.get_arrays,
            "learner_group": lambda: {"learner": {"rl_module": self.get_weights()}},
            "metrics_logger": self.metrics.get_state,
        }
        return {VERSION_KEY: FORMAT_VERSION} | {
            name: get_value()
            for name, get_value in getters.items()
            if self._check_component(name, components, not_components)
        }

    def set_state(self, state: dict[str, Any]) -> None:
        is_format_1 = ARRAYS_KEY in state and VERSION_KEY not in state
        # Such a checkpoint fits only the defaults that it was trained with.
        if is_format_1 and (defaults := self.config.find_fixed_length_defaults()):
            self.cleanup()
            self.config = self.config.copy(copy_frozen=False).training(**defaults)
            self.config.freeze()
            self.setup(self.config)
        state = checkpoint_format.migrate_state(state, set(self.trainer.model_state))
        if ARRAYS_KEY in state:
            self.set_arrays(state[ARRAYS_KEY])
        if "learner_group" in state:
            self.set_weights(state["learner_group"]["learner"]["rl_module"])
        if "metrics_logger" in state:
            self.metrics.set_state(state["metrics_logger"])

    def get_checkpointable_components(self) -> list[tuple[str, Checkpointable]]:
        return []

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self.save_to_path(checkpoint_dir)

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        self.restore_from_path(checkpoint_dir)
        self._run_callbacks("on_checkpoint_loaded")

    def save_to_path(self, path: Any = None, *, filesystem: Any = None, **kwargs: Any) -> str:
        kwargs.setdefault("state", self.get_state(not_components="learner_group"))
        saved_path = super().save_to_path(path, filesystem=filesystem, **kwargs)
        filesystem = filesystem or pyarrow.fs.FileSystem.from_uri(str(path or saved_path))[0]
        self.module.save_to_path(f"{saved_path}/{MODULE_COMPONENT}", filesystem=filesystem)
        upload_population(self.get_population(), filesystem, saved_path)
        return saved_path

    def restore_from_path(self, path: Any, *, component: str | None = None, filesystem: Any = None) -> None:
        """Load a checkpoint or, if `component` names the modules or one of them, only those weights."""
        if component is None:
            if filesystem is None:
                filesystem, path = pyarrow.fs.FileSystem.from_uri(str(path))
            self.set_state(checkpoint_format.read_state(path, filesystem))
            return
        member_id = component.removeprefix(MODULE_COMPONENT).removeprefix("/")
        if member_id:
            _validate_member_ids(f"component={MODULE_COMPONENT}/ID", [member_id], len(self.trainer.actors))
        self.module.restore_from_path(path, component=member_id or None, filesystem=filesystem)
        self.trainer.load_edited_actors()

    def _create_trainer(self, config: LIPOConfig) -> Trainer:
        settings = config.settings()
        device = "cpu" if config.num_learners else resources.select_update_device(config)
        if resolve_device(device).type == "cuda" and config.local_gpu_idx:
            torch.cuda.set_device(config.local_gpu_idx)
        # As in RLlib, for users' code. Training draws nothing from these generators.
        for seed_generator in (random.seed, np.random.seed, torch.manual_seed):
            seed_generator(settings.seed)
        source = config.create_env_source()
        method = self._prebuilt_method or build_method(source, settings)
        self._prebuilt_method = None  # the next setup, in an actor that Tune reuses, has other settings
        frozen_members = _find_frozen_members(config.policies_to_train, method)

        cpu_count = resources.get_assigned_cpu_count()
        create_placement = None
        has_sampling_hooks = uses_hook(config, self.callbacks, "on_sample_end", *EPISODE_HOOKS)
        if config.num_env_runners or config.num_learners or has_custom_classes(config) or has_sampling_hooks:
            create_placement = partial(RayPlacement, config, cpu_count=cpu_count or get_available_cpu_count())
            if settings.num_processes not in ("auto", 1):
                logger.warning(
                    "num_processes is not used with Ray actors, or with callbacks or classes for them."
                )
        trainer = Trainer(
            method.settings.model_copy(update={"device": device}),
            source=source,
            method=method,
            cpu_count=cpu_count,
            create_placement=create_placement,
            planners=(),
        )
        trainer.frozen_members = frozen_members
        return trainer

    def _collect_env_runner_metrics(self) -> dict[str, Any]:
        """Add what the env runners logged to `metrics`, and return where they ran."""
        group = self.env_runner_group
        if group is None:
            return {}
        reports = group.get_shard_reports()
        self.metrics.aggregate([report.metrics for report in reports], key=ENV_RUNNER_RESULTS)
        return {
            "num_remote_shards": sum(report.is_remote for report in reports),
            "num_nodes_sampled": len({report.node_id for report in reports}),
            FAULT_TOLERANCE_STATS: {
                "num_healthy_workers": group.num_healthy_remote_workers(),
                "num_remote_worker_restarts": group.num_remote_worker_restarts(),
            },
        }

    def _run_callbacks(self, hook: str, **arguments: Any) -> None:
        arguments["algorithm"] = self
        if hook not in ("on_checkpoint_loaded", "on_env_runners_recreated"):  # as in RLlib
            arguments["metrics_logger"] = self.metrics
        make_callback(hook, self.callbacks, getattr(self.config, f"callbacks_{hook}"), kwargs=arguments)


def _find_frozen_members(policies_to_train: Any, method: Method) -> list[int]:
    """Return the members that `policies_to_train` leaves out. Raises InputError if that is not possible."""
    if policies_to_train is None:
        return []
    member_ids = [get_member_id(member) for member in range(method.plan.members)]
    if callable(policies_to_train):
        policies_to_train = [member_id for member_id in member_ids if policies_to_train(member_id, None)]
    _validate_member_ids("policies_to_train", policies_to_train, len(member_ids))
    is_frozen = np.isin(member_ids, list(policies_to_train), invert=True)
    by_model = is_frozen.reshape(-1, method.objective.members_per_model)
    if (by_model != by_model[:, :1]).any():
        raise InputError(
            f"method={method.settings.method} makes {by_model.shape[1]} members from each model, so "
            "policies_to_train must name all or none of them"
        )
    return np.flatnonzero(is_frozen).tolist()


def _validate_member_ids(option: str, member_ids: Collection[str], member_count: int) -> None:
    known_ids = [get_member_id(member) for member in range(member_count)]
    for member_id in member_ids:
        if member_id not in known_ids:
            raise InputError(f"{option}: {format_unknown_name('member', member_id, known_ids)}")
