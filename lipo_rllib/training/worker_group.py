"""Shards an iteration among workers, and serves the shard of a lost worker in the main process."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training.method import Method
from lipo_rllib.training.objective import Coefficients, Tensors
from lipo_rllib.training.observation_statistics import ObservationMoments
from lipo_rllib.training.placement import Assignment, Placement
from lipo_rllib.training.population_optimizer import select_models
from lipo_rllib.training.sample import Sample
from lipo_rllib.training.worker import (
    CollectRequest,
    Request,
    SampleRequest,
    UpdateRequest,
    convert_to_arrays,
)
from lipo_rllib.training.worker_handles import WorkerHandle, WorkerLostError

#: A worker for each range of environments or models.
Shards = dict[range, WorkerHandle]


class WorkerGroup:
    """Collects and updates through the workers of a `placement`.

    Where a worker updates the members whose environments it steps, the sample stays with it, and only actors,
    episodes, model state and the method's summary pass through the main process.

    Args:
        method: The run's method.
        placement: Supplies the workers.
        can_move_episodes: Whether episodes in progress can be saved. If not, shards never change.
    """

    def __init__(self, method: Method, placement: Placement, can_move_episodes: bool) -> None:
        self.method = method
        self.placement = placement
        self._can_move_episodes = can_move_episodes
        #: `[env, ...]`: the episodes in progress, or None if there are none that can be saved.
        self.rollout_state: Arrays | None = None
        #: Those of each shard's last sample, if the method has observation statistics.
        self.observation_moments: list[ObservationMoments] = []
        self.env_shards: Shards = {}
        self._model_shards: Shards = {}
        #: Between collection and the update, if other workers update than have collected.
        self._whole_sample: Sample | None = None
        # The workers whose caches are current.
        self._episode_holders: Shards = {}
        self._model_holders: Shards = {}

    def set_rollout_state(self, state: Arrays | None) -> None:
        self.rollout_state = state
        self._episode_holders = {}

    def invalidate_model_state(self) -> None:
        """Make the next update send the model state, which the main process has changed."""
        self._model_holders = {}

    def assign_shards(self, iteration: int) -> Assignment:
        """Divide the environments and the trainable models among the workers that are ready."""
        assignment = self.placement.assign_workers(iteration)
        allocation = self.method.plan
        objective = self.method.objective
        models = self.method.trainable_models
        samplers = self._select_ready(assignment.samplers, keep_count=not self._can_move_episodes)
        self._shards_by_member = assignment.updaters is None
        if assignment.updaters is None:
            self._model_shards = _split_range(models, samplers)
            envs_per_model = objective.members_per_model * allocation.envs_per_member
            # The first shard also steps the environments of pretrained members.
            bounds = [0, *(shard.stop * envs_per_model for shard in self._model_shards)]
            env_ranges = [range(start, stop) for start, stop in pairwise(bounds)]
            self.env_shards = dict(zip(env_ranges, self._model_shards.values(), strict=True))
        else:
            self._model_shards = _split_range(
                models, self._select_ready(assignment.updaters, keep_count=False)
            )
            self.env_shards = _split_range(range(allocation.env_count), samplers)
        return assignment

    def collect_sample(
        self, actors: np.ndarray, policy_mapping: np.ndarray, iteration: int, shaping_weight: float
    ) -> Sample:
        """Collect the iteration's sample, and return the method's summary of it."""
        rollout_state = self.rollout_state
        episode_holders = self._episode_holders
        observation_normalizer = self.method.policy.observation_normalizer
        self._episode_holders = {}  # in case this fails halfway

        def create_request(env_range: range, handle: WorkerHandle) -> CollectRequest:
            envs = slice(env_range.start, env_range.stop)
            has_episodes = episode_holders.get(env_range) is handle
            state = None
            if rollout_state is not None and not has_episodes:
                state = {key: array[envs] for key, array in rollout_state.items()}
            return CollectRequest(
                env_range,
                actors,
                policy_mapping[envs],
                observation_normalizer,
                iteration,
                shaping_weight,
                has_episodes,
                state,
                returns_whole_sample=not self._shards_by_member,
            )

        self._create_collect_request = create_request
        responses = list(self._run_requests(self.env_shards, create_request).values())
        self._episode_holders = dict(self.env_shards)
        if self._shards_by_member:
            self._model_shards = dict(zip(self._model_shards, self.env_shards.values(), strict=True))
        states = [response.rollout_state for response in responses]
        self.rollout_state = None if states[0] is None else _concatenate_arrays(states)
        self.observation_moments = [response.observation_moments for response in responses]
        sample = Sample.concatenate([response.sample for response in responses])
        if self._shards_by_member:
            return sample
        self._whole_sample = sample
        return self.method.summarize_shard(sample)

    def update_models(
        self, state: Tensors, collected: Sample, processed: Sample, coefficients: Coefficients, iteration: int
    ) -> dict[range, Arrays]:
        """Update `state` in place, and return the `[model]` metrics of each range of models.

        Args:
            state: All models' weights and optimiser state.
            collected: The result of `collect_sample`.
            processed: That after the method's postprocessing.
            coefficients: Those of all members.
            iteration: The number of finished iterations.
        """
        members_per_model = self.method.objective.members_per_model
        # A user's `review` may have changed arrays in place.
        sample = (
            processed if self.method.overrides_hook("review") else processed.select_changed_columns(collected)
        )
        if self._whole_sample is not None:
            sample = self._whole_sample.merge_columns(sample)
            self._whole_sample = None
        env_ranges = dict(zip(self._model_shards, self.env_shards, strict=False))
        model_holders = self._model_holders
        self._model_holders = {}

        def create_request(models: range, handle: WorkerHandle) -> UpdateRequest | None:
            env_range = env_ranges[models] if self._shards_by_member else None
            if env_range is not None and self.env_shards[env_range] is not handle:
                if self.rollout_state is None and (sample.steps or sample.frames):
                    return None  # the lost episodes cannot be repeated, so these columns fit no sample
                self._collect_again(env_range, handle)
            members = range(models.start * members_per_model, models.stop * members_per_model)
            model_state: dict[str, Any] | None = None
            if handle is self.placement.local_handle:
                model_state = (
                    select_models(state, models) if model_holders.get(models) is not handle else None
                )
            elif model_holders.get(models) is not handle:
                model_state = convert_to_arrays(select_models(state, models))
            return UpdateRequest(
                models,
                sample.select_members(members),
                env_range,
                coefficients.select_members(members),
                self.method.policy.observation_normalizer,
                iteration,
                model_state,
            )

        responses = self._run_requests(self._model_shards, create_request)
        for models, response in responses.items():
            for name, values in response.model_state.items():
                target = state[name][models.start : models.stop] if state[name].ndim else state[name]
                if not isinstance(values, torch.Tensor):
                    values = torch.from_numpy(np.require(values, requirements="W"))
                target.copy_(values)
            self._model_holders[models] = self._model_shards[models]
        return {models: response.metrics for models, response in responses.items()}

    def fetch_sample(self) -> Sample | None:
        """Return the whole of the last sample, or None if there is none or its worker has been lost."""
        samples = []
        for env_range, handle in self.env_shards.items():
            if self._episode_holders.get(env_range) is not handle or not handle.is_ready():
                return None
            handle.submit_request(SampleRequest(env_range))
            try:
                samples.append(handle.get_response())
            except WorkerLostError:
                self._forget_worker(handle)
                return None
        return Sample.concatenate(samples) if samples else None

    def _select_ready(self, handles: Sequence[WorkerHandle], keep_count: bool) -> list[WorkerHandle]:
        local_handle = self.placement.local_handle
        if keep_count:
            return [handle if handle.is_ready() else local_handle for handle in handles]
        return [handle for handle in handles if handle.is_ready()] or [local_handle]

    def _run_requests(
        self, shards: Shards, create_request: Callable[[range, WorkerHandle], Request | None]
    ) -> dict[range, Any]:
        """Return each shard's response, in order. A lost worker's shard becomes local in `shards`."""
        local_handle = self.placement.local_handle
        remote_shards = {shard: handle for shard, handle in shards.items() if handle is not local_handle}
        for shard, handle in remote_shards.items():
            handle.submit_request(create_request(shard, handle))  # type: ignore[arg-type]
        responses = {}
        errors = []
        # Every response is read before an error is raised, so that none is mistaken for the next request's.
        for shard in sorted(shards, key=remote_shards.__contains__):
            try:
                if shard in remote_shards:
                    try:
                        responses[shard] = shards[shard].get_response()
                        continue
                    except WorkerLostError:
                        self._forget_worker(shards[shard])
                        shards[shard] = local_handle
                if (request := create_request(shard, local_handle)) is not None:
                    local_handle.submit_request(request)
                    responses[shard] = local_handle.get_response()
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return {shard: responses[shard] for shard in shards if shard in responses}

    def _collect_again(self, env_range: range, handle: WorkerHandle) -> None:
        normalizer = self.method.policy.observation_normalizer
        handle.submit_request(self._create_collect_request(env_range, handle))
        handle.get_response()
        if normalizer is not None:  # the main process's worker has set the method's to the request's
            self.method.set_observation_normalizer(normalizer)
        self.env_shards[env_range] = self._episode_holders[env_range] = handle

    def _forget_worker(self, lost_handle: WorkerHandle) -> None:
        for holders in (self._episode_holders, self._model_holders):
            for shard in [shard for shard, handle in holders.items() if handle is lost_handle]:
                del holders[shard]


def _split_range(indices: range, handles: Sequence[WorkerHandle]) -> Shards:
    """Give each of the first handles an equal, non-empty part of `indices`."""
    count = min(len(handles), len(indices))
    bounds = [indices.start + len(indices) * index // count for index in range(count + 1)]
    return {range(*pair): handle for pair, handle in zip(pairwise(bounds), handles, strict=False)}


def _concatenate_arrays(parts: Sequence[Arrays]) -> Arrays:
    if len(parts) == 1:
        return parts[0]
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
