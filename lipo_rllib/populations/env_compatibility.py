"""Chooses the environment that a population plays in, and checks that its spaces match."""

from lipo_envs import InputError
from lipo_envs.core.space_layout import Layout
from lipo_envs.source import EnvSource
from lipo_rllib.populations.population import Population


def resolve_env_source(population: Population, env: EnvSource | str | None) -> EnvSource:
    """Return `env`, or else the environment that `population` was trained on.

    A name keeps the population's wrappers, and also its options if it is the name of training.

    Raises:
        InputError: The population's environment is not trusted, or some of its options were not saved.
    """
    if isinstance(env, EnvSource):
        return env
    source = population.source
    if env is None and not population.trusted:
        raise InputError(
            f"this population was trained on {source.name!r}, which is not built in, and a population "
            "is not trusted to import code. Name the environment with --env (from Python: env=)"
        )
    if env is not None and env != source.name:
        return EnvSource(env, {}, source.wrappers)
    if population.omitted_options:
        raise InputError(
            f"the options {list(population.omitted_options)} of {source.name!r} were not saved with the "
            "population. Name its run directory, or give --env a YAML file with env, env_config and wrappers"
        )
    return source


def validate_spaces(population: Population, layout: Layout, env_name: str) -> None:
    """Raise InputError unless each seat of the environment's `layout` has the spaces of training."""
    expected = population.policy.layout
    members = f"members trained on {population.source.name!r}"
    if expected.num_seats != layout.num_seats:
        raise InputError(f"{env_name} has {layout.num_seats} seats, and {members} need {expected.num_seats}")
    for kind, expected_spaces, spaces in (
        ("observation", expected.observation_spaces, layout.observation_spaces),
        ("action", expected.action_spaces, layout.action_spaces),
    ):
        for seat, (expected_space, space) in enumerate(zip(expected_spaces, spaces, strict=True)):
            if expected_space != space:
                raise InputError(
                    f"{env_name}: seat {seat}'s {kind} space is {space}, and {members} need {expected_space}"
                )
    expected_paths = _list_leaf_paths(expected)
    for kind, paths in _list_leaf_paths(layout).items():
        if paths != expected_paths[kind]:
            raise InputError(
                f"{env_name} orders its {kind} as {paths}, and {members} need {expected_paths[kind]}"
            )


def _list_leaf_paths(layout: Layout) -> dict[str, list[tuple]]:
    """Return the order of the columns, in which equal Dict spaces can differ."""
    return {
        "observations": [leaf.path for leaf in layout.leaves],
        "actions": [leaf.path for part in layout.action_parts for leaf in part.leaves],
    }
