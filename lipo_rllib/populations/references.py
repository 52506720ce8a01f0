"""Parses the strings that name members: `LOCATION[@SNAPSHOT][[SELECTION]]`, joined by `+`.

A local path that exists is never parsed, so a directory can have any of these characters in its name.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from lipo_envs import InputError
from lipo_rllib.populations import pretrained
from lipo_rllib.storage.run_directory import RunDirectory

ALL_SNAPSHOTS = "all"
_SELECTION_SUFFIX = re.compile(r"(?P<rest>.+)\[(?P<selection>[^\[\]/]*)\]", re.DOTALL)
_SNAPSHOT_SUFFIX = re.compile(rf"(?P<rest>.+)@(?P<snapshot>[0-9]{{1,18}}|{ALL_SNAPSHOTS})", re.DOTALL)


@dataclass(frozen=True)
class Reference:
    """Some members of one population."""

    location: str  # a path, a URI or a pretrained population's name
    snapshot: str | None = None  # an iteration, or ALL_SNAPSHOTS
    selection: str | None = None  # the text between the brackets


def parse_references(name: str) -> list[Reference]:
    """Return the terms of `name`, of which there are several if it merges populations."""
    whole = _parse_reference(name)
    if is_existing_location(whole.location):
        return [whole]
    references = []
    term, *fragments = name.split("+")
    for fragment in fragments:
        reference = _parse_reference(term)
        is_selected_uri = "://" in term and reference.selection is not None
        if is_selected_uri or is_existing_location(reference.location):
            references.append(reference)
            term = fragment
        else:
            term += f"+{fragment}"
    return [*references, _parse_reference(term)]


def _parse_reference(term: str) -> Reference:
    snapshot = selection = None
    if (match := _SELECTION_SUFFIX.fullmatch(term)) and not is_existing_location(term):
        term, selection = match["rest"], match["selection"]
    if (match := _SNAPSHOT_SUFFIX.fullmatch(term)) and not is_existing_location(term):
        term, snapshot = match["rest"], match["snapshot"]
    return Reference(term, snapshot, selection)


def parse_selection(selection: str, member_count: int) -> list[int]:
    """Return the indices that comma-separated Python indices and slices select, as in `0:4,6`.

    Raises:
        InputError: `selection` is malformed, has an index out of range, or selects nothing.
    """
    all_indices = range(member_count)
    indices: list[int] = []
    for item in selection.split(","):
        try:
            if ":" in item:
                bounds = [int(bound) if bound.strip() else None for bound in item.split(":")]
                indices += all_indices[slice(*bounds)]
            else:
                indices.append(all_indices[int(item)])
        except IndexError:
            raise InputError(f"there is no member {item} in a population of {member_count}") from None
        except (ValueError, TypeError):
            raise InputError(f"[{selection}] is not a selection of members such as [0:4] or [4,6]") from None
    if not indices:
        raise InputError(f"[{selection}] selects no member of a population of {member_count}")
    return indices


def is_existing_location(location: str) -> bool:
    """Return whether `location` is a local path that exists, or a pretrained population's name."""
    return bool(location) and "://" not in location and os.path.exists(open_location(location).path)


def open_location(location: str) -> RunDirectory:
    """Return the directory at a path, a URI or a pretrained population's name. It need not exist."""
    # A Tune trial has changed its working directory. In a Ray job, an uploaded directory comes first.
    local_path = Path(os.environ.get("TUNE_ORIG_WORKING_DIR", ""), location)
    if location and os.path.exists(local_path):
        return RunDirectory(local_path)
    directory = RunDirectory.from_uri(location)
    if (pretrained_name := pretrained.find_name(Path(location))) and not directory.path.exists():
        return RunDirectory(pretrained.ROOT / pretrained_name, pretrained_name)
    return directory
