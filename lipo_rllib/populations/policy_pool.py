"""Frozen policies under one numbering: the members of any populations, and custom policies."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch

from lipo_envs import InputError
from lipo_envs.core.space_layout import Layout
from lipo_envs.source import EnvSource, import_object
from lipo_rllib.populations import resolver
from lipo_rllib.populations.custom_policies import CustomPolicy, create_custom_controller, is_supported_policy
from lipo_rllib.populations.env_compatibility import resolve_env_source, validate_spaces
from lipo_rllib.populations.population import Member, Population
from lipo_rllib.rollout.controllers import NetworkController, get_block_size
from lipo_rllib.rollout.env_stepper import Controller

#: A population, a member or a custom policy, or the name of a population or a custom policy.
PolicySpec = Population | Member | CustomPolicy | str | os.PathLike[str]


@dataclass(frozen=True)
class PolicyGroup:
    """One population, or one custom policy."""

    display_name: str
    member_names: list[str]
    population: Population | None = None
    custom_policy: CustomPolicy | None = None
    #: The name that `population` was loaded by.
    reference: str | None = None

    def __len__(self) -> int:
        return len(self.member_names)

    def compute_fingerprint(self) -> int:
        """Return the digest that checkpoints store: of the weights, or of a custom policy's name."""
        if self.population is None:
            content = self.display_name.encode()
        else:
            content = self.population.actors.numpy().tobytes()
        return int.from_bytes(hashlib.sha256(content).digest()[:7])

    def get_stacking_key(self) -> Any:
        """Return a value that is equal for populations whose actors can run as one stack."""
        if self.population is None:
            return object()
        policy = self.population.policy
        normalizer = (
            None if policy.observation_normalizer is None else policy.observation_normalizer.tobytes()
        )
        return (
            type(policy),
            policy.actor.shapes,
            policy.vector_columns,
            policy.num_latents,
            policy.previous_step_size,
            policy.greedy,
            policy.encoder_spec,
            normalizer,
        )


class PolicyPool:
    """Its policies are numbered in the order given, a population's members one by one."""

    def __init__(self, specs: "PolicySpec | PolicyPool | Iterable[PolicySpec | PolicyPool]") -> None:
        is_single = isinstance(specs, str | Population) or is_supported_policy(specs)
        spec_list = list(specs) if isinstance(specs, Iterable) and not is_single else [specs]
        self.groups = [group for index, spec in enumerate(spec_list) for group in _create_groups(spec, index)]
        self.names = [name for group in self.groups for name in group.member_names]

    def __len__(self) -> int:
        return len(self.names)

    def compute_member_fingerprints(self) -> tuple[str, ...]:
        """Return a digest of each member's weights, and in place of that each custom policy's class name."""
        fingerprints = []
        for group in self.groups:
            if group.population is None:
                fingerprints.append(_get_policy_name(group.custom_policy))
            else:
                fingerprints += [member.compute_fingerprint() for member in group.population]
        return tuple(fingerprints)

    def resolve_env_source(self, env: EnvSource | str | None) -> EnvSource:
        """Return `env`, or else the first population's environment if that is trusted."""
        for group in self.groups:
            if group.population is not None:
                if group.reference is not None and not isinstance(env, EnvSource):
                    env = resolver.get_run_env_source(
                        env, resolver.read_first_run_settings([group.reference])
                    )
                return resolve_env_source(group.population, env)
        if env is None:
            raise InputError("a custom policy does not name its environment. Give --env (from Python: env=)")
        return env if isinstance(env, EnvSource) else EnvSource(env)

    def validate_spaces(self, layout: Layout, env_name: str) -> None:
        """Raise InputError unless every population was trained on the spaces of `layout`."""
        for group in self.groups:
            if group.population is not None:
                try:
                    validate_spaces(group.population, layout, env_name)
                except InputError as error:
                    raise InputError(f"{group.display_name} cannot play here: {error}") from None

    def create_controllers(
        self, env_count: int, rows_per_policy: int, first_policy_index: int = 0, exploration: float = 0.0
    ) -> list[Controller]:
        """Return one controller for each run of stackable populations, and for each custom policy.

        Args:
            env_count: The size of the environment batch.
            rows_per_policy: About how many seats of that batch each policy takes.
            first_policy_index: The index of the first policy in the policy mapping.
            exploration: A greedy member's probability of a random action.
        """
        controllers: list[Controller] = []
        for stack in self._get_stacks():
            first = stack[0]
            if first.population is None:
                controllers.append(
                    create_custom_controller(first.custom_policy, first.display_name, first_policy_index)
                )
            else:
                actors = torch.cat([group.population.actors for group in stack if group.population])
                controller = NetworkController(
                    first.population.policy,
                    actors,
                    env_count,
                    get_block_size(rows_per_policy),
                    first_policy_index,
                )
                controller.exploration = exploration
                controllers.append(controller)
            first_policy_index += sum(map(len, stack))
        return controllers

    def get_controller_indices(self) -> list[int]:
        """Return, for each policy, the index of its controller in the result of `create_controllers`."""
        return [index for index, stack in enumerate(self._get_stacks()) for _ in range(sum(map(len, stack)))]

    def _get_stacks(self) -> list[list[PolicyGroup]]:
        return [list(stack) for _, stack in groupby(self.groups, PolicyGroup.get_stacking_key)]


def _create_groups(spec: Any, index: int) -> list[PolicyGroup]:
    if isinstance(spec, PolicyPool):
        return spec.groups
    if isinstance(spec, Member):
        name = f"member {spec.index}"
        return [PolicyGroup(name, [name], spec.population[[spec.index]])]
    if isinstance(spec, Population):
        name = f"population {index}"
        return [PolicyGroup(name, resolver.format_member_names(name, len(spec)), spec)]
    if not isinstance(spec, str | os.PathLike):
        return [_create_custom_group(_get_policy_name(spec), spec)]
    name = os.fspath(spec)
    if resolver.is_custom_policy(name):
        return [_create_custom_group(name, import_object(name))]
    return [
        PolicyGroup(named.display_name, named.member_names, named.population, reference=name)
        for named in resolver.load_named_populations(name)
    ]


def _create_custom_group(name: str, policy: Any) -> PolicyGroup:
    if not is_supported_policy(policy):
        raise InputError(
            f"{name:.80} is not a policy. Give a population, an agent or its class, "
            "an object with act_batch, or a torch module"
        )
    return PolicyGroup(name, [name], custom_policy=policy)


def _get_policy_name(policy: Any) -> str:
    return getattr(policy, "__name__", type(policy).__name__)
