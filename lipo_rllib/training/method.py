"""The facade that the training loop calls. docs/methods.md shows how to write a method."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lipo_envs import BatchedEnv, InputError
from lipo_envs.core.space_layout import Layout
from lipo_rllib.config.field_types import SettingsModel
from lipo_rllib.config.settings import Settings, get_members_per_model
from lipo_rllib.models.distributions import ActionDistribution
from lipo_rllib.models.policy import Policy
from lipo_rllib.populations.policy_pool import PolicyPool
from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.storage.population_format import Provenance
from lipo_rllib.training.collector import RolloutSpec
from lipo_rllib.training.matchmaking import Matchmaker
from lipo_rllib.training.objective import Coefficients, Objective, Tensors
from lipo_rllib.training.observation_statistics import ObservationStatistics
from lipo_rllib.training.occupancy import OccupancyMoments
from lipo_rllib.training.postprocessing import SamplePostprocessor, TrainingContext
from lipo_rllib.training.ppo_objective import PPOObjective
from lipo_rllib.training.return_statistics import ReturnStatistics
from lipo_rllib.training.sample import Sample


class Method:
    """A matchmaker, sample postprocessors and an objective. By default: independent self-play with PPO.

    A subclass replaces a part, or overrides one of the hooks from `group_size` on. Workers get a copy of the
    method before their first iteration, and call only `pushes`, `penalty` and the objective. Everything else
    runs in the main process, and can keep arrays in `state`, which is saved with each checkpoint.

    Raises:
        InputError: The method cannot train in `env` with these settings.
    """

    #: Whether members have environments in which they train with rivals. If not, those are for self-play.
    cross_play = False
    #: Whether `lambda_xp` may be `auto`.
    supports_adaptive_penalty = True
    #: Whether the run can stop and anneal at any time. If not, `auto` means a fixed length and schedules.
    supports_pacing = True
    #: The pydantic model of a user's method's own settings. They become attributes of `settings`.
    settings_class: type[Any] = SettingsModel
    matchmaker_class: type[Matchmaker] = Matchmaker
    objective_class: type[Objective] = PPOObjective
    #: The frozen partners that members train and are evaluated with, if any.
    partner_pool: PolicyPool | None = None
    #: The iterations in which the observation normaliser adapts, in an environment that is not built in.
    normalizer_iterations: float = math.inf
    observation_statistics: ObservationStatistics | None = None

    def __init__(self, settings: Settings, env: BatchedEnv) -> None:
        if settings.lambda_xp == "auto" and not self.supports_adaptive_penalty:
            raise InputError(f"method={settings.method} needs a number for lambda_xp, not auto")
        self.settings = settings
        self.state: Arrays = {}
        members_per_model = self.group_size()
        if settings.population_size % members_per_model:
            raise InputError(
                f"method={settings.method} makes {members_per_model} members from each model, "
                f"and population_size={settings.population_size} is no multiple of that"
            )
        self.matchmaker = self.create_matchmaker()
        self.plan = self.matchmaker.allocate_envs(env.layout.num_seats)
        self.policy = self.make_policy(env.layout)
        self.objective = self.create_objective(env)
        if isinstance(self.objective, PPOObjective):
            self.objective.advantage_weight_hook = self.pushes
            self.objective.extra_loss_hook = self.penalty
            if self.overrides_hook("pushes") or self.overrides_hook("penalty"):
                self.objective.is_capturable = False
        self.postprocessors = list(self.create_postprocessors(env))
        if self.compares_observations:
            self.postprocessors.insert(0, OccupancyMoments(self.plan, self.policy.recorded_observation_size))
        self.rollout_spec = self.create_rollout_spec()

    @property
    def trainable_models(self) -> range:
        """The indices of the models that are updated, which follow those of pretrained members."""
        return range(self.plan.pretrained_member_count, self.objective.model_count)

    @property
    def compares_observations(self) -> bool:
        """Whether there are members whose self-play observations can differ."""
        plan = self.plan
        return plan.members > 1 and plan.self_play_env_count > 0 and not self.policy.has_constant_observation

    def create_matchmaker(self) -> Matchmaker:
        return self.matchmaker_class(self.settings, self.cross_play)

    def make_policy(self, layout: Layout) -> Policy:
        return self.create_policy(layout, self.settings.num_latents)

    def create_policy(self, layout: Layout, num_latents: int, **options: Any) -> Policy:
        """Return a policy with the architecture in the settings. `options` are keywords of `Policy`."""
        settings = self.settings
        return Policy(
            layout,
            settings.hidden_sizes,
            num_latents,
            settings.memory_size,
            encoder_spec=settings.encoder_spec,
            **options,
        )

    def create_objective(self, env: BatchedEnv) -> Objective:
        return self.objective_class(self.policy, self.plan, self.settings, self.group_size())

    def create_postprocessors(self, env: BatchedEnv) -> list[SamplePostprocessor]:
        return []

    def create_rollout_spec(self) -> RolloutSpec:
        return RolloutSpec()

    def overrides_hook(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(Method, name)

    def summarize_shard(self, sample: Sample) -> Sample:
        """Return what `postprocess_sample` needs of one worker's sample, which is all of it for `review`."""
        needs_all_columns = self.overrides_hook("review")
        summary = sample.select_columns(None if needs_all_columns else ())
        for postprocessor in self.postprocessors:
            summary = summary.merge_columns(
                postprocessor.summarize_shard(sample.select_columns(postprocessor.column_names))
            )
        return summary

    def postprocess_sample(self, sample: Sample, context: TrainingContext) -> Sample:
        for postprocessor in self.postprocessors:
            sample = postprocessor.process_sample(sample, context)
        return self.review(sample, context.actors, context.statistics, context.iteration)

    def create_provenance(self) -> Provenance:
        """Return what a saved population records of its training."""
        return Provenance(method=self.settings.method)

    def get_saved_policy(self) -> Policy:
        """Return the policy of `final_members`."""
        return self.objective.member_policy

    def export_responses(self, actors: Tensor) -> Tensor | None:
        """Return the weights of a best response to each of `final_members`, if the method trains any."""
        return None

    def set_state(self, state: Arrays) -> None:
        """Continue from a checkpoint's `state`. Raises InputError if that is not possible."""
        self.state = state

    def set_observation_normalizer(self, normalizer: np.ndarray) -> None:
        self.policy.observation_normalizer = normalizer
        self.objective.member_policy.observation_normalizer = normalizer

    def group_size(self) -> int:
        """Return how many members share one model."""
        return min(get_members_per_model(self.settings), self.settings.population_size)

    def partner_weights(self, estimates: ReturnStatistics) -> np.ndarray:
        """Return the `[member, partner]` share of a member's rival pairings that each partner gets."""
        return self.matchmaker.compute_partner_weights(estimates)

    def survivors(self, estimates: ReturnStatistics, iteration: int) -> Sequence[int]:
        """Return the members that `restart_at` keeps."""
        return self.matchmaker.select_survivors(estimates, iteration, self.state)

    def review(self, sample: Sample, actors: Tensor, estimates: ReturnStatistics, iteration: int) -> Sample:
        """Return the sample to train on, given all members' experience and `[member, parameter]` actors."""
        return sample

    def pushes(self, coefficients: Coefficients, steps: Tensors) -> Tensor:
        """Return the weight of each `[model, time, sequence]` advantage, in a broadcastable shape."""
        assert isinstance(self.objective, PPOObjective)
        return self.objective.compute_advantage_weights(coefficients, steps)

    def penalty(self, data: Tensors, distribution: ActionDistribution, log_probs: Tensor) -> Tensor | float:
        """Return a further term of the loss, for each `[model, row]` of a minibatch."""
        assert isinstance(self.objective, PPOObjective)
        return self.objective.compute_extra_loss(data, distribution, log_probs)

    def actors(self, weights: Tensors) -> Tensor:
        """Return the members' `[member, parameter]` weights, from the weights of their models."""
        return self.objective.export_actors(weights)

    def figures(self, estimates: ReturnStatistics) -> dict[str, Any]:
        """Return the metrics that the method adds to each iteration's result."""
        return {}

    def final_members(self, actors: Tensor) -> Tensor:
        """Return the population's weights, if training stopped with these `[member, parameter]` actors."""
        return actors
