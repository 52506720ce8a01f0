"""Resolves a name to a population and to its run's environment. Imports torch only to load weights."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lipo_envs import InputError
from lipo_envs.source import EnvSource
from lipo_rllib.config.settings import Settings
from lipo_rllib.populations import pretrained
from lipo_rllib.populations.references import (
    ALL_SNAPSHOTS,
    Reference,
    is_existing_location,
    open_location,
    parse_references,
    parse_selection,
)
from lipo_rllib.storage import trust
from lipo_rllib.storage.run_directory import RunDirectory

if TYPE_CHECKING:
    from lipo_rllib.populations.population import Population
    from lipo_rllib.storage.population_format import Manifest

_IMPORT_PATH = re.compile(r"[^/\[]*:[^/\[]*")


@dataclass(frozen=True)
class NamedPopulation:
    """`member_names` have the members' indices in their own directories, as `RUN[4]`."""

    display_name: str
    population: "Population"
    member_names: list[str]


@dataclass(frozen=True)
class UnfinishedRun:
    display_name: str
    iteration: int
    planned_iterations: int


def is_custom_policy(name: str) -> bool:
    """Return whether `name` is an import path, `package.module:name`, and not a population's name."""
    return bool(_IMPORT_PATH.fullmatch(name)) and not is_existing_reference(name)


def is_existing_reference(name: str) -> bool:
    """Return whether the first location in `name` exists locally or is a pretrained population."""
    return is_existing_location(parse_references(name)[0].location)


def is_plain_location(name: str) -> bool:
    """Return whether `name` is one directory, with no snapshot, selection or merge."""
    return parse_references(name) == [Reference(name)]


def open_population_directory(name: str) -> RunDirectory:
    """Return the first directory that `name` refers to."""
    return open_location(parse_references(name)[0].location)


def resolve_population(name: str | os.PathLike[str], snapshot: int | None = None) -> "Population":
    """Load the members that `name` refers to, as one population.

    Args:
        name: A run or population directory, its URI or a pretrained population's name. It can be followed by
            a snapshot (`@64`, `@all`) and a selection (`[0:4]`, `[4,6]`), and joined to others with `+`.
        snapshot: The iteration to load, if `name` gives none.

    Raises:
        InputError: Nothing has that name, its files are corrupt, or its parts cannot be merged.
    """
    return _merge_named(load_named_populations(os.fspath(name), snapshot)).population


def load_populations(name: str) -> dict[str, "Population"]:
    """Return `load_named_populations(name)` by display name."""
    return {named.display_name: named.population for named in load_named_populations(name)}


def load_named_populations(name: str, snapshot: int | None = None) -> list[NamedPopulation]:
    """Load `name` as one population, or `RUN@all` as one for each snapshot and one for the final members."""
    references = parse_references(name)
    populations = [named for reference in references for named in _load_reference(reference, snapshot)]
    return populations if len(references) == 1 else [_merge_named(populations)]


def _load_reference(reference: Reference, snapshot: int | None) -> list[NamedPopulation]:
    if "://" not in reference.location and not is_existing_location(reference.location):
        pretrained.resolve_path(Path(reference.location))  # lists the pretrained names if it resembles one
    directory = open_location(reference.location)
    if reference.snapshot == ALL_SNAPSHOTS:
        final = load_members(directory)
        populations = [*(load_members(directory, iteration) for iteration in final.snapshots), final]
    else:
        snapshot = snapshot if reference.snapshot is None else int(reference.snapshot)
        populations = [load_members(directory, snapshot)]

    named_populations = []
    for population in populations:
        name = directory.display_name
        if reference.snapshot is not None:
            name += f"@{population.iteration}"
        named_populations.append(_select_members(name, population, reference.selection))
    return named_populations


def _select_members(name: str, population: "Population", selection: str | None) -> NamedPopulation:
    member_names = format_member_names(name, len(population))
    if selection is None:
        return NamedPopulation(name, population, member_names)
    try:
        indices = parse_selection(selection, len(population))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return NamedPopulation(
        f"{name}[{selection}]", population[indices], [member_names[index] for index in indices]
    )


def format_member_names(display_name: str, member_count: int) -> list[str]:
    if member_count == 1:
        return [display_name]
    return [f"{display_name}[{index}]" for index in range(member_count)]


def _merge_named(parts: list[NamedPopulation]) -> NamedPopulation:
    return NamedPopulation(
        "+".join(part.display_name for part in parts),
        sum((part.population for part in parts[1:]), start=parts[0].population),
        [name for part in parts for name in part.member_names],
    )


def load_members(directory: RunDirectory, snapshot: int | None = None) -> "Population":
    """Load the population in `directory`, which errors call by its display name."""
    try:
        return _read_population(directory, snapshot)
    except InputError as error:
        raise InputError(str(error).replace(str(directory.path), directory.display_name)) from None


def _read_population(directory: RunDirectory, snapshot: int | None) -> "Population":
    from lipo_rllib.populations.population import Population
    from lipo_rllib.storage import population_format

    path = population_format.find_population_directory(directory.path)
    manifest = population_format.read_manifest(path)
    snapshot_files = {file.iteration: file for file in manifest.snapshots}
    file = (
        manifest.weights if snapshot in (None, manifest.weights.iteration) else snapshot_files.get(snapshot)
    )
    if file is None:
        raise InputError(f"{path} has no snapshot of iteration {snapshot}. It has {list(snapshot_files)}")
    if directory.store is not None:
        stored_name = (path / file.name).relative_to(directory.path).as_posix()
        population_format.validate_weights_size(
            path, manifest, file, directory.store.get_size(directory.prefix + stored_name)
        )
    directory.download_files([file.name])
    policy, actors = population_format.read_members(path, manifest, file)
    source = EnvSource(manifest.env, manifest.env_config, manifest.wrappers)
    return Population(
        policy,
        actors,
        source,
        file.iteration,
        snapshots=tuple(iteration for iteration in snapshot_files if iteration < manifest.weights.iteration),
        trusted=manifest.built_in and source.is_built_in,
        omitted_options=tuple(manifest.omitted_options),
        provenance=manifest.provenance,
    )


def trust_encoder(name: str, encoder: str) -> None:
    """Trust `encoder` with the options that each population in `name` has saved for it.

    Raises:
        InputError: None of the populations has that encoder.
    """
    specs = [_read_manifest(open_location(x.location)).encoder_spec for x in parse_references(name)]
    matching_specs = [spec for spec in specs if spec is not None and spec.name == encoder]
    if not matching_specs:
        stored_name = specs[0].name if specs[0] else None
        raise InputError(f"the population was trained with encoder={stored_name!r}, not {encoder!r}")
    for spec in matching_specs:
        trust.register_encoder(spec)


def _read_manifest(directory: RunDirectory) -> "Manifest":
    from lipo_rllib.storage import population_format

    return population_format.read_manifest(population_format.find_population_directory(directory.path))


def find_unfinished_runs(name: str) -> list[UnfinishedRun]:
    """Return the runs in `name` that have not reached their last iteration. Snapshots are skipped."""
    unfinished_runs = []
    for reference in parse_references(name):
        if reference.snapshot not in (None, ALL_SNAPSHOTS):
            continue
        directory = open_location(reference.location)
        manifest = _read_manifest(directory)
        planned_iterations = manifest.provenance.planned_iterations
        if planned_iterations is None and (settings := directory.read_settings()):
            planned_iterations = settings.iterations  # formats 1 and 2 have no provenance
        iteration = manifest.weights.iteration
        if planned_iterations is not None and iteration < planned_iterations:
            unfinished_runs.append(UnfinishedRun(directory.display_name, iteration, planned_iterations))
    return unfinished_runs


def read_first_run_settings(names: Iterable[str]) -> Settings | None:
    """Return the settings of the first population in `names`, or None if it is not in a run directory.

    They can be somebody else's: create their environment only through `get_run_env_source`.
    """
    for name in names:
        if not is_custom_policy(name):
            return open_population_directory(name).read_settings()
    return None


def get_run_env_source(env: EnvSource | str | None, settings: Settings | None) -> EnvSource | str | None:
    """Return the environment in a run's `settings`, with its options, unless `env` is another one.

    If `env` is that environment's name, it is trusted from now on.

    Raises:
        InputError: `env` is None, and this account has neither trained on nor named the run's environment.
    """
    if settings is None or env not in (None, settings.env):
        return env
    source = settings.create_env_source()
    if env is not None:
        trust.register_env_source(source)
    elif not trust.is_env_source_trusted(source):
        raise InputError(
            f"the run's config.yaml names the environment {source.name!r}, which this account has not used "
            "with these options, so it is not trusted to import code. If you trust that module and the run's "
            "env_config, name it once with --env (from Python: env=)"
        )
    return source
