"""Maximum entropy population (Zhao et al., 2023): self-play, with a reward for improbable actions."""

import math

import torch
from torch import Tensor

from lipo_envs import BatchedEnv
from lipo_rllib.methods.likelihoods import FRAME_NAMES, STEP_NAMES, log_likelihoods
from lipo_rllib.training.method import Method
from lipo_rllib.training.postprocessing import SamplePostprocessor, TrainingContext
from lipo_rllib.training.ppo_objective import PPOObjective
from lipo_rllib.training.sample import Sample

MIN_PROBABILITY = 1e-5


class PopulationEntropyBonus(SamplePostprocessor):
    """Adds `mep_alpha` times each action's negative log-likelihood under the population to its reward."""

    column_names = (*FRAME_NAMES, *STEP_NAMES, "rewards")

    def __init__(self, objective: PPOObjective) -> None:
        self.objective = objective

    @torch.no_grad()
    def process_sample(self, sample: Sample, context: TrainingContext) -> Sample:
        objective = self.objective
        hidden_state = torch.from_numpy(context.state["memory"]) if context.state else None
        actors = objective.cast_for_actor(context.actors)  # this pass is most of the method's cost
        log_probs, hidden_state = log_likelihoods(
            objective.policy, actors, sample.frames, sample.steps, hidden_state
        )
        if hidden_state is not None:
            context.state["memory"] = hidden_state.numpy()
        bonus = objective.settings.mep_alpha * compute_mixture_negative_log_likelihood(log_probs).numpy()
        return sample.with_steps(rewards=sample.steps["rewards"] + bonus)


class Mep(Method):
    objective: PPOObjective

    def create_postprocessors(self, env: BatchedEnv) -> list[SamplePostprocessor]:
        return [PopulationEntropyBonus(self.objective)]


def compute_mixture_negative_log_likelihood(log_probs: Tensor) -> Tensor:
    """Return -log of the members' mean probability of each action, from `[member, ...]` log-probabilities."""
    return -(log_probs.logsumexp(0) - math.log(len(log_probs))).clamp(min=math.log(MIN_PROBABILITY))
