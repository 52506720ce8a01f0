"""`lipo clone`."""

import os
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lipo_envs import InputError
from lipo_rllib.cli.generalist import ASSIGNMENT_PATTERN
from lipo_rllib.cloning.settings import CloneSettings, resolve_clone_settings
from lipo_rllib.config.yaml_io import apply_overrides, format_yaml, parse_assignment
from lipo_rllib.storage.output_directory import OutputDirectory
from lipo_rllib.utils.atomic_write import write_atomically
from lipo_rllib.utils.formatting import format_count
from lipo_rllib.utils.signal_handling import InterruptHandler

if TYPE_CHECKING:
    from lipo_rllib.cloning.recordings import RecordedEpisode
    from lipo_rllib.populations.population import Population

SETTINGS_FILE = "clone.yaml"
NOTICE_FILE = "NOTICE.txt"
#: YAML would read a value such as 007 as a number.
TEXT_SETTINGS = ("participant", "split")


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = f"Settings: {', '.join(CloneSettings.model_fields)}."
    parser.add_argument(
        "file",
        metavar="FILE [FILE ...]",
        help="a file or directory of `lipo play --save`, or Overcooked-AI's human games as .json or .json.gz",
    )
    parser.add_argument(
        "settings", metavar="KEY=VALUE", nargs="*", default=[], help="settings, which also select episodes"
    )
    parser.add_argument(
        "--out",
        metavar="DIR",
        help="a new or empty directory, or a storage URI (default: a new directory in runs/)",
    )


def run(arguments: Namespace, interrupts: InterruptHandler) -> str:
    paths, settings = _parse_words([arguments.file, *arguments.settings])
    directory = OutputDirectory.from_argument(arguments.out, "clone")
    _validate_empty(directory)

    from lipo_rllib.cloning.dataset import build_dataset
    from lipo_rllib.cloning.recordings import read_recordings
    from lipo_rllib.cloning.selection import select_episodes

    episodes = select_episodes(read_recordings(paths), settings)
    dataset = build_dataset(episodes)
    with directory.acquire_lock(patterns=()):
        _validate_empty(directory)  # another process may have written it during the replay

        from lipo_rllib.cloning.fitting import fit_clone

        result = fit_clone(dataset, settings)
        _save_clone(directory, result.population, settings, episodes)

    lines = [
        f"Cloned {format_count(len(dataset.actions), 'action')} of {format_count(len(episodes), 'episode')} "
        f"in {format_count(result.population.iteration, 'iteration')}. "
        f"Agreement with held-back actions: {result.agreement:.1%}."
    ]
    if len(seats := set(dataset.seats.tolist())) == 1:
        lines.append(f"All are of seat {min(seats)}, so the clone has not learnt to play the other seat.")
    lines.append(
        f"It is in {directory.display_name}. Next: lipo evaluate {shlex.quote(directory.display_name)}"
    )
    return "\n".join(lines)


def _parse_words(words: Sequence[str]) -> tuple[list[Path], CloneSettings]:
    """Return the paths and the settings among `words`. A word that names an existing file is a path."""
    paths = []
    assignments: list[tuple[str, Any]] = []
    for word in words:
        key, _, text = word.partition("=")
        if not word:
            raise InputError("a FILE's name is empty")
        if not ASSIGNMENT_PATTERN.match(word) or os.path.exists(word):
            paths.append(Path(word).expanduser())
        else:
            assignments.append((key, text) if key.lower() in TEXT_SETTINGS else parse_assignment(word))
    if not paths:
        raise InputError(f"name the recorded episodes: lipo clone FILE {words[0]}")
    return paths, resolve_clone_settings(apply_overrides({}, assignments))


def _validate_empty(directory: OutputDirectory) -> None:
    try:
        directory.validate_unused()
    except InputError:
        raise InputError(
            f"{directory.display_name} is not empty, and lipo clone replaces nothing. Choose another --out"
        ) from None


def _save_clone(
    directory: OutputDirectory,
    population: Population,
    settings: CloneSettings,
    episodes: Sequence[RecordedEpisode],
) -> None:
    """Write the population, its settings, and the credit and licence of the episodes that have any."""
    if notices := dict.fromkeys(episode.notice for episode in episodes if episode.notice):
        text = "\n\n".join(["This policy was cloned from the following data.", *notices])
        write_atomically(directory.path / NOTICE_FILE, f"{text}\n".encode(errors="replace"))
    # A population is shared, so it does not name a participant.
    write_atomically(
        directory.path / SETTINGS_FILE, format_yaml(settings.model_dump(exclude={"participant"})).encode()
    )
    population.write_files(directory.path)
    directory.upload_changes()
