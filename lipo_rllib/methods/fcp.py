"""Fictitious co-play (Strouse et al., 2021): self-play models, each saved at several levels of skill."""

import numpy as np
import torch
from torch import Tensor

from lipo_envs import BatchedEnv
from lipo_rllib.training.method import Method
from lipo_rllib.training.objective import Tensors
from lipo_rllib.training.postprocessing import SamplePostprocessor, TrainingContext
from lipo_rllib.training.ppo_objective import PPOObjective
from lipo_rllib.training.sample import Sample

CANDIDATES_PER_SNAPSHOT = 4


class SharedActorObjective(PPOObjective):
    """While they train, all members of a model have its current weights."""

    def export_actors(self, weights: Tensors) -> Tensor:
        return weights["actor"].repeat_interleave(self.members_per_model, dim=0)


class SnapshotRecorder(SamplePostprocessor):
    """Keeps past `[model, slot]` `actors` and their `returns` in the state. Slot 0 is untrained."""

    def __init__(self, members_per_model: int) -> None:
        self.members_per_model = members_per_model

    def process_sample(self, sample: Sample, context: TrainingContext) -> Sample:
        state = context.state
        current_actors = context.actors[:: self.members_per_model].detach().numpy()
        if not state:
            slot_count = CANDIDATES_PER_SNAPSHOT * self.members_per_model
            state["actors"] = current_actors[:, None].repeat(slot_count, axis=1)
            state["returns"] = np.full((len(current_actors), slot_count), np.nan)
        member_returns = context.statistics.returns().diagonal().reshape(len(current_actors), -1)
        state["latest"] = latest_returns = np.ma.masked_invalid(member_returns).mean(axis=1).filled(np.nan)
        for model in np.flatnonzero(~np.isnan(latest_returns)):
            returns = state["returns"][model]
            returns[np.isnan(returns)] = latest_returns[model]
            slot = find_redundant_snapshot(np.append(returns, latest_returns[model]))
            if slot < len(returns):
                state["actors"][model, slot] = current_actors[model]
                returns[slot] = latest_returns[model]
        return sample


class Fcp(Method):
    objective_class = SharedActorObjective
    normalizer_iterations = 1  # earlier snapshots must keep the inputs that they were trained on

    def create_postprocessors(self, env: BatchedEnv) -> list[SamplePostprocessor]:
        return [SnapshotRecorder(self.group_size())]

    def final_members(self, actors: Tensor) -> Tensor:
        """Each model's members go from its first weights to its last, by equal steps in self-play return."""
        if not self.state:
            return actors
        members = actors.unflatten(0, (-1, self.group_size())).clone()
        for model, returns in enumerate(self.state["returns"]):
            target_returns = np.linspace(returns[0], self.state["latest"][model], self.group_size())[:-1]
            slots = find_nearest_slots(returns, target_returns)
            members[model, :-1] = torch.from_numpy(self.state["actors"][model, slots])
        return members.flatten(0, 1)


def find_redundant_snapshot(returns: np.ndarray) -> int:
    """Return the slot whose removal leaves the smallest gap in return: never 0, the lowest or the highest."""
    order = np.argsort(returns, kind="stable")
    gaps = np.full(len(returns), np.inf)
    gaps[order[1:-1]] = returns[order[2:]] - returns[order[:-2]]
    return 1 + int(gaps[1:].argmin())


def find_nearest_slots(returns: np.ndarray, target_returns: np.ndarray) -> list[int]:
    """Return, for each target in turn, the unused slot whose return is nearest to it."""
    slots: list[int] = []
    for target in target_returns:
        slots.append(
            next(slot for slot in np.argsort(abs(returns - target), kind="stable") if slot not in slots)
        )
    return slots
