"""A worker collects samples and updates models on request, in whichever process it runs.

The main process holds all state. A worker only caches it, so any worker can serve any request, and the loss
of one loses nothing.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lipo_envs.source import EnvSource
from lipo_rllib.rollout.env_stepper import Arrays
from lipo_rllib.training.collector import RolloutCollector
from lipo_rllib.training.device_collector import DeviceCollector, supports_device_collection
from lipo_rllib.training.method import Method
from lipo_rllib.training.objective import Coefficients, Tensors
from lipo_rllib.training.observation_statistics import ObservationMoments
from lipo_rllib.training.population_optimizer import PopulationOptimizer
from lipo_rllib.training.sample import Sample


@dataclass
class CollectRequest:
    env_range: range
    actors: np.ndarray  # [member, parameter], of all members
    policy_mapping: np.ndarray  # [env, seat]
    observation_normalizer: np.ndarray | None
    iteration: int
    shaping_weight: float
    #: Whether this worker collected `env_range` in the last iteration, and so has its episodes in progress.
    has_episodes: bool
    #: Otherwise those episodes, or None to start new ones.
    rollout_state: Arrays | None
    #: Whether the response holds the whole sample, for another worker's update, or only the method's summary.
    returns_whole_sample: bool


@dataclass
class CollectResponse:
    sample: Sample
    rollout_state: Arrays | None
    observation_moments: ObservationMoments | None


@dataclass
class SampleRequest:
    """Asks for the whole of the last sample of `env_range`."""

    env_range: range


@dataclass
class UpdateRequest:
    models: range
    #: The models' rows of the sample or, with `env_range`, only the columns that postprocessing changed.
    sample: Sample
    #: The range whose last sample, which this worker collected, `sample` completes.
    env_range: range | None
    coefficients: Coefficients
    observation_normalizer: np.ndarray | None
    iteration: int
    #: The models' weights and optimiser state, or None if this worker's copy is current.
    model_state: dict[str, Any] | None


@dataclass
class UpdateResponse:
    model_state: dict[str, Any]  # tensors within the main process, and NumPy arrays between processes
    metrics: Arrays  # [model]


Request = CollectRequest | SampleRequest | UpdateRequest


class Worker:
    """Serves requests with a `method` on `device`. If `is_remote`, its responses hold no tensors."""

    def __init__(
        self, method: Method, source: EnvSource, device: torch.device, is_remote: bool = False
    ) -> None:
        self.method = method
        self.source = source
        self.device = device
        self.is_remote = is_remote
        #: Whether rollouts and updates use fixed-shape tensors. Tests set it on the CPU too.
        self.uses_device_loop = device.type == "cuda"
        self.collectors: dict[range, RolloutCollector | DeviceCollector] = {}
        self._samples: dict[range, Sample] = {}
        self._optimizers: dict[range, PopulationOptimizer] = {}

    def handle_request(self, request: Request) -> Any:
        if isinstance(request, CollectRequest):
            return self.collect_sample(request)
        if isinstance(request, UpdateRequest):
            return self.update_models(request)
        return self.get_sample(request.env_range)

    def collect_sample(self, request: CollectRequest) -> CollectResponse:
        env_range = request.env_range
        self._set_observation_normalizer(request.observation_normalizer)
        self._samples.pop(env_range, None)  # so that two are never held at once
        if env_range not in self.collectors:
            for stale_range in _find_overlapping_ranges(self.collectors, env_range):
                self.collectors.pop(stale_range).close()
                self._samples.pop(stale_range, None)
            self.collectors[env_range] = self._move_to_device(self.create_collector(env_range))
        collector = self.collectors[env_range]
        collector.shaping_weight = request.shaping_weight
        actors = np.require(request.actors, requirements="W")  # Ray's object store is read-only
        if request.rollout_state is not None:
            collector.set_state(request.rollout_state)
        elif not request.has_episodes:
            collector.start_episodes(actors, request.policy_mapping, request.iteration)
        sample = collector.collect_rollout(actors, request.policy_mapping, request.iteration)
        self._samples[env_range] = sample
        summary = (
            sample.select_columns(None)
            if request.returns_whole_sample
            else self.method.summarize_shard(sample)
        )
        return CollectResponse(
            summary, collector.get_state(), self._compute_observation_moments(sample, env_range)
        )

    def get_sample(self, env_range: range) -> Sample:
        """Return the last sample of `env_range`, as NumPy arrays."""
        return self._samples[env_range].select_columns(None)

    def update_models(self, request: UpdateRequest) -> UpdateResponse:
        self._set_observation_normalizer(request.observation_normalizer)
        sample = request.sample
        if request.env_range is not None:
            members = range(sample.member_indices[0], sample.member_indices[-1] + 1)
            sample = self._samples[request.env_range].select_members(members).merge_columns(sample)
        if request.model_state is not None:
            self._load_model_state(request.models, request.model_state)
        optimizer = self._optimizers[request.models]
        metrics = optimizer.update_models(sample, request.coefficients, request.iteration)
        state = convert_to_arrays(optimizer.state) if self.is_remote else optimizer.state
        return UpdateResponse(state, convert_to_arrays(metrics))

    def close(self) -> None:
        while self.collectors:
            self.collectors.popitem()[1].close()

    def create_collector(self, env_range: range) -> RolloutCollector:
        method = self.method
        policy = method.objective.member_policy
        return RolloutCollector(
            self.source, policy, method.plan, method.settings, method.rollout_spec, env_range
        )

    def _move_to_device(self, collector: RolloutCollector) -> RolloutCollector | DeviceCollector:
        if self.uses_device_loop and supports_device_collection(collector, self.method.plan, self.device):
            return DeviceCollector(collector, self.method.plan, self.device)
        return collector

    def _compute_observation_moments(self, sample: Sample, env_range: range) -> ObservationMoments | None:
        statistics = self.method.observation_statistics
        if statistics is None:
            return None
        frames = sample.select_columns(("observations", "acting")).frames
        frame_count = self.method.settings.rollout_fragment_length + 1
        _, seats = self.method.plan.get_trained_seat_mask()[env_range.start : env_range.stop].nonzero()
        return statistics.compute_moments(
            frames["observations"][:frame_count], frames["acting"][:frame_count], seats
        )

    def _load_model_state(self, models: range, state: dict[str, Any]) -> None:
        # Tensors are the main process's own, which the optimiser then updates without a copy.
        tensors = {
            name: values if isinstance(values, torch.Tensor) else torch.tensor(values, device=self.device)
            for name, values in state.items()
        }
        if models in self._optimizers:
            for name, tensor in self._optimizers[models].state.items():
                tensor.copy_(tensors[name])
            return
        for stale_range in _find_overlapping_ranges(self._optimizers, models):
            del self._optimizers[stale_range]
        self._optimizers[models] = PopulationOptimizer(self.method.objective, tensors, self.uses_device_loop)

    def _set_observation_normalizer(self, normalizer: np.ndarray | None) -> None:
        current_normalizer = self.method.policy.observation_normalizer
        if normalizer is not None and normalizer is not current_normalizer:
            self.method.set_observation_normalizer(normalizer.copy())


def convert_to_arrays(tensors: Tensors) -> Arrays:
    """Return NumPy arrays, which share memory with tensors that are on the CPU."""
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


def _find_overlapping_ranges(ranges: dict[range, Any], query: range) -> list[range]:
    return [other for other in ranges if other.start < query.stop and query.start < other.stop]
