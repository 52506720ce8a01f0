"""TrajeDi: self-play models, coupled by the divergence between their trajectories.

Each member ascends (α / T) · N · JSD beside its PPO objective, where T counts all seats' steps. The JSD's
derivatives on a member's own play are added to its advantages. Its gradient through the others' play is
computed once an iteration, and enters the loss as a linear term.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lipo_envs import BatchedEnv
from lipo_rllib.methods.likelihoods import FRAME_NAMES, STEP_NAMES, log_likelihoods
from lipo_rllib.methods.trajedi.divergence import compute_jensen_shannon, count_episodes
from lipo_rllib.training.method import Method
from lipo_rllib.training.objective import Coefficients, Tensors
from lipo_rllib.training.postprocessing import SamplePostprocessor, TrainingContext
from lipo_rllib.training.ppo_batch import Minibatch
from lipo_rllib.training.ppo_objective import PPOObjective
from lipo_rllib.training.return_statistics import ReturnStatistics
from lipo_rllib.training.sample import Sample

#: The most members that score all of each other's environments. More score a share, for linear cost.
MAX_FULLY_SCORED_MEMBERS = 4
MAX_FULLY_SCORED_MEMBERS_IF_CONSTANT = 8


class TrajeDiObjective(PPOObjective):
    def prepare_batch(self, weights: Tensors, inputs: Tensors, coefficients: Coefficients) -> Tensors:
        batch = super().prepare_batch(weights, inputs, coefficients)
        batch["advantages"] += batch.pop("advantage_bonus")
        return batch

    def compute_loss(
        self, weights: Tensors, minibatch: Minibatch, coefficients: Coefficients, train_discriminator: bool
    ) -> tuple[Tensor, Tensors]:
        loss, metrics = super().compute_loss(weights, minibatch, coefficients, train_discriminator)
        linear_term = (minibatch.extras["jsd_gradient"] * weights["actor"]).sum(1)
        return loss - (linear_term - linear_term.detach()), metrics


class DivergenceGradient(SamplePostprocessor):
    """Adds the step column `advantage_bonus`, and the `[member, parameter]` extra `jsd_gradient`."""

    column_names = (*FRAME_NAMES, *STEP_NAMES, "done")

    def __init__(self, objective: PPOObjective) -> None:
        self.objective = objective

    def process_sample(self, sample: Sample, context: TrainingContext) -> Sample:
        settings = self.objective.settings
        allocation = self.objective.allocation
        member_count = allocation.members
        env_count = allocation.self_play_env_count
        is_constant = self.objective.policy.has_constant_observation
        max_member_count = MAX_FULLY_SCORED_MEMBERS_IF_CONSTANT if is_constant else MAX_FULLY_SCORED_MEMBERS
        scored_count = min(env_count, max(2, env_count * max_member_count // member_count))
        # The gradient needs a backward pass as well, so it takes as many rows as one member trains on.
        gradient_count = max(1, env_count // member_count)
        done = torch.tensor(self._group_by_env(sample.steps["done"]))
        acting = torch.tensor(self._group_by_env(sample.frames["acting"][: len(done)]))
        actors = context.actors.detach().requires_grad_()
        initial_state = context.state.get("memory")

        with torch.no_grad():
            log_probs, hidden_state = self._score_actions(actors, sample, scored_count, initial_state)
        divergence = compute_jensen_shannon(
            log_probs, acting[:, :, :scored_count], done[:, :, :scored_count], settings.trajedi_discount
        )
        log_probs, _ = self._score_actions(actors, sample, gradient_count, initial_state)
        (gradient,) = torch.autograd.grad(
            log_probs, actors, divergence.other_gradients[:, :, :, :gradient_count]
        )
        context.state["jsd"] = divergence.value.numpy()
        if hidden_state is not None:
            state_shape = (member_count, member_count, scored_count, allocation.seat_count, -1)
            context.state["memory"] = hidden_state.view(state_shape).numpy()

        scale = settings.trajedi_alpha * count_episodes(done)[:, None]
        bonus = torch.zeros(acting.shape)
        bonus[:, :, :scored_count] = scale[..., None] * divergence.own_gradient
        gradient *= scale / acting.sum((0, 2, 3)).clamp(min=1)[:, None] * scored_count / gradient_count
        return sample.with_steps(advantage_bonus=bonus.flatten(1).numpy()).with_extras(
            jsd_gradient=gradient.numpy()
        )

    def _score_actions(
        self, actors: Tensor, sample: Sample, env_count: int, hidden_state: np.ndarray | None
    ) -> tuple[Tensor, Tensor | None]:
        """Return `[member, time, acting member, env, seat]` log-probabilities in `env_count` envs."""
        rows = self._group_by_env(np.arange(len(sample.member_indices))[None])[0, :, :env_count]
        frames = {name: column.take(rows.ravel(), axis=1) for name, column in sample.frames.items()}
        steps = {name: column.take(rows.ravel(), axis=1) for name, column in sample.steps.items()}
        initial_state = (
            None if hidden_state is None else torch.tensor(hidden_state[:, :, :env_count]).flatten(1, 3)
        )
        log_probs, final_state = log_likelihoods(
            self.objective.policy, self.objective.cast_for_actor(actors), frames, steps, initial_state
        )
        return log_probs.unflatten(2, rows.shape), final_state

    def _group_by_env(self, column: np.ndarray) -> np.ndarray:
        """Convert `[time, row]` to `[time, member, env, seat]`."""
        allocation = self.objective.allocation
        return column.reshape(len(column), allocation.members, -1, allocation.seat_count)


class TrajeDi(Method):
    objective: PPOObjective
    objective_class = TrajeDiObjective

    def create_postprocessors(self, env: BatchedEnv) -> list[SamplePostprocessor]:
        return [DivergenceGradient(self.objective)]

    def figures(self, estimates: ReturnStatistics) -> dict[str, Any]:
        return {"jsd": float(self.state["jsd"])}
