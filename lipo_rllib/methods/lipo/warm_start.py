"""`grow_from`: adding members to a trained population."""

from collections.abc import Mapping
from typing import Any

from lipo_envs import InputError
from lipo_envs.core.space_layout import Layout
from lipo_rllib.config.settings import Settings
from lipo_rllib.populations.env_compatibility import validate_spaces
from lipo_rllib.populations.population import Population


def load_parent_population(settings: Settings, layout: Layout) -> Population:
    """Return the population that `grow_from` names. Raises InputError if new members cannot stack with it."""
    assert settings.grow_from is not None
    parent = Population.load(settings.grow_from)
    display_name = f"grow_from={settings.grow_from}"
    validate_spaces(parent, layout, settings.create_env_source().display_name)
    policy = parent.policy
    if policy.greedy or policy.previous_step_size:
        raise InputError(
            f"{display_name} holds members of MAVEN or a generalist, whose networks are not LIPO's"
        )
    architecture = {
        "hidden_sizes": list(policy.hidden_sizes),
        "memory_size": policy.memory_size,
        "num_latents": policy.num_latents,
        "encoder": policy.encoder_spec.name if policy.encoder_spec else None,
        "encoder_config": policy.encoder_spec.config if policy.encoder_spec else {},
    }
    for name, value in architecture.items():
        if getattr(settings, name) != value:
            raise InputError(f"{display_name} was trained with {name}={value}. New members need the same")
    if settings.population_size <= len(parent):
        raise InputError(
            f"{display_name} has {len(parent)} members already. population_size counts them too, so raise it"
        )
    return parent


def describe_new_members(evaluation: Mapping[str, Any], pretrained_member_count: int) -> str:
    """Return a sentence on what the members after the pretrained ones add, from the result of `evaluate`."""
    new_members = range(pretrained_member_count, len(evaluation["groups"]))
    distinct_members = [
        member
        for member in new_members
        if evaluation["groups"][member] is not None and evaluation["duplicates"][member] is None
    ]
    if not distinct_members:
        return "The new members found nothing new: each repeats an earlier one, or is not competent."
    names = ", ".join(map(str, distinct_members))
    return f"{len(distinct_members)} of the {len(new_members)} new members found something new: {names}."
