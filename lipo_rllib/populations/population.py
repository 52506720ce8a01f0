"""Trained members: loading, selecting, merging and saving them. Does not import Ray."""

import hashlib
import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch

from lipo_envs import InputError
from lipo_envs.core.space_layout import Layout
from lipo_envs.source import EnvSource
from lipo_rllib.models.policy import Policy
from lipo_rllib.populations import resolver
from lipo_rllib.populations.agent import Agent
from lipo_rllib.populations.torch_export import create_torch_module
from lipo_rllib.storage import population_format
from lipo_rllib.storage.population_format import UNKNOWN_PROVENANCE, PolicyArchitecture, Provenance

__all__ = ["Agent", "Member", "Population", "Provenance"]


@dataclass(eq=False, repr=False)
class Population(Sequence["Member"]):
    """A sequence of members. A slice, a list of indices and `first + second` are populations too."""

    policy: Policy
    #: `[member, parameter]` weights.
    actors: torch.Tensor
    #: The environment of training. Loading never imports it.
    source: EnvSource
    iteration: int
    #: The earlier iterations that `load` can return.
    snapshots: tuple[int, ...] = ()
    #: Whether evaluation may create `source`. After loading, this holds only for a built-in environment.
    trusted: bool = True
    #: The environment options that were not saved: credentials, absolute paths and values that are not JSON.
    omitted_options: tuple[str, ...] = ()
    provenance: Provenance = UNKNOWN_PROVENANCE

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], snapshot: int | None = None, *, encoder: str | None = None
    ) -> "Population":
        """Load a population, without importing any module that only its files name.

        Args:
            path: A run or population directory, its URI or a pretrained population's name, optionally with a
                snapshot and a selection, as in `RUN@64[0:4]`.
            snapshot: One of `snapshots`. By default the latest members are loaded.
            encoder: The members' encoder, as `package.module:Class`, if this account has not used it yet.
                It is trusted from then on, with the saved `encoder_config`.

        Raises:
            InputError: There is no such population or snapshot, its files are corrupt, or its encoder
                is not trusted.
        """
        if encoder is not None:
            resolver.trust_encoder(os.fspath(path), encoder)
        return resolver.resolve_population(path, snapshot)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a population directory, without snapshots.

        Raises:
            InputError: `path` is not new or empty, or the members would act differently once loaded.
        """
        directory = Path(path).expanduser()
        if directory.exists() and (directory.is_file() or any(directory.iterdir())):
            raise InputError(f"{directory} is not empty, and saving a population never replaces anything")
        self.write_files(directory)

    def write_files(self, directory: Path, is_snapshot: bool = False) -> None:
        """Write the members over an earlier state of them. A snapshot is kept when later ones are written."""
        population_format.write_population(
            directory,
            self.policy,
            self.actors,
            self.source,
            self.iteration,
            is_snapshot,
            trusted=self.trusted,
            omitted_options=self.omitted_options,
            provenance=self.provenance,
        )

    def __len__(self) -> int:
        return len(self.actors)

    @overload
    def __getitem__(self, index: int) -> "Member": ...

    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> "Population": ...

    def __getitem__(self, index: Any) -> "Member | Population":
        """Return one member, or the population that a slice, indices or a Boolean mask select."""
        all_indices = np.arange(len(self))
        if isinstance(index, slice):
            return self._select_members(all_indices[index].tolist())
        if np.ndim(index) == 1:
            return self._select_members(all_indices[np.asarray(index).tolist()].tolist())
        index = operator.index(index)
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no member {index} in a population of {len(self)}")
        return Member(self, index % len(self))

    def _select_members(self, indices: list[int]) -> "Population":
        if not indices:
            raise InputError(f"the selection has no member of the population of {len(self)}")
        provenance = self.provenance
        if provenance.is_paired:
            partners = {
                field: tuple(values[index] for index in indices)
                for field in ("partner_fingerprints", "partner_names")
                if len(values := getattr(provenance, field)) == len(self)
            }
            provenance = provenance.model_copy(update=partners)
        return replace(self, actors=self.actors[indices], snapshots=(), provenance=provenance)

    def __add__(self, other: "Population") -> "Population":
        """Return this population's members followed by those of `other`.

        Raises:
            InputError: The two differ in their environment or their architecture.
        """
        if not isinstance(other, Population):
            return NotImplemented
        other_properties = other._get_shared_properties()
        differences = [
            name for name, value in self._get_shared_properties().items() if value != other_properties[name]
        ]
        if differences:
            raise InputError(
                f"populations that differ in {', '.join(differences)} cannot be merged. "
                "As partners, they can be given separately"
            )
        return replace(
            self,
            actors=torch.cat([self.actors, other.actors]),
            iteration=max(self.iteration, other.iteration),
            snapshots=(),
            trusted=self.trusted and other.trusted,
            provenance=_merge_provenance(self.provenance, other.provenance),
        )

    def _get_shared_properties(self) -> dict[str, Any]:
        """Return everything that holds for all members alike, by the name that errors use."""
        return {
            "env": self.source.name,
            "env_config": (self.source.options, self.omitted_options),
            "wrappers": self.source.wrappers,
            "policy class": type(self.policy),
            "observation normalization": _get_normalizer_bytes(self.policy),
            **dict(PolicyArchitecture.from_policy(self.policy)),
        }

    def __repr__(self) -> str:
        return f"<Population of {len(self)} for {self.source.name}, after {self.iteration} iterations>"


@dataclass(frozen=True, eq=False)
class Member:
    """One member of a population. Its weights serve every seat."""

    population: Population
    index: int

    @property
    def policy(self) -> Policy:
        return self.population.policy

    @property
    def actor(self) -> torch.Tensor:
        """The `[parameter]` weights."""
        return self.population.actors[self.index]

    def agent(
        self, seat: int = 0, seed: int | None = None, latent: int | None = None, deterministic: bool = False
    ) -> Agent:
        """Return an agent that plays this member in one seat.

        Args:
            seat: An index into the environment's `possible_agents`.
            seed: With the seat, it determines the sampled latents and actions.
            latent: The latent z. By default it is sampled for each episode, or is 0 if `deterministic`.
            deterministic: Whether to take the most probable legal action, or a Box's mean.

        Raises:
            InputError: `seat`, `seed` or `latent` is out of range.
        """
        if seed is not None and not (isinstance(seed, Integral) and int(seed) >= 0):
            raise InputError(f"seed must be None or an integer from 0 up, not {seed!r}")
        return Agent(self.policy, self.actor, seat, seed, latent, deterministic)

    def to_torch(self) -> torch.nn.Module:
        """Return a copy as a module that needs only torch. docs/populations.md lists its inputs."""
        return create_torch_module(self.policy, self.actor)

    def compute_fingerprint(self) -> str:
        """Return a digest of the weights and the observation normalizer."""
        content = self.actor.numpy().tobytes() + _get_normalizer_bytes(self.policy)
        return hashlib.sha256(content).hexdigest()[:16]


def create_random_population(layout: Layout, source: EnvSource) -> Population:
    """Return one member of zero weights, which acts uniformly, or by an untrained Gaussian for a Box."""
    policy = Policy(layout, [1], num_latents=1)
    return Population(policy, torch.zeros(1, sum(policy.actor.sizes)), source, 0)


def _get_normalizer_bytes(policy: Policy) -> bytes:
    return b"" if policy.observation_normalizer is None else policy.observation_normalizer.tobytes()


def _merge_provenance(first: Provenance, second: Provenance) -> Provenance:
    """Keep what holds for all members."""
    method = first.method if first.method == second.method else None
    if first.is_paired and second.is_paired:
        return Provenance(
            method=method,
            partner_fingerprints=first.partner_fingerprints + second.partner_fingerprints,
            partner_names=first.partner_names + second.partner_names,
            is_paired=True,
        )
    if first.partner_fingerprints == second.partner_fingerprints and first.is_paired == second.is_paired:
        return first.model_copy(update={"method": method, "planned_iterations": None})
    return Provenance(method=method)
