"""The pretrained populations in this package. A population's name is its path below this directory."""

from difflib import get_close_matches
from functools import cache
from pathlib import Path

from lipo_envs import NAMES, InputError

ROOT = Path(__file__).parent


@cache
def list_names() -> tuple[str, ...]:
    return tuple(sorted(path.parent.relative_to(ROOT).as_posix() for path in ROOT.rglob("population.json")))


def find_name(path: Path) -> str | None:
    """Return the pretrained population's name that `path` spells in any letter case, or None."""
    name = path.as_posix().lower()
    return name if name in list_names() else None


def resolve_path(path: Path) -> Path:
    """Return `path` if it exists, or else the directory of the pretrained population of that name.

    Raises:
        InputError: `path` starts like a pretrained population's name, but is none.
    """
    if path.exists():
        return path
    if name := find_name(path):
        return ROOT / name
    if len(path.parts) > 1 and get_close_matches(path.parts[0].lower(), NAMES, cutoff=0.8):
        prefix = _find_closest_prefix(path)
        names = ", ".join(name for name in list_names() if name.startswith(prefix))
        subject = f"Those in {prefix}" if prefix else "Those"
        raise InputError(
            f"{path.as_posix()} does not exist, and is no pretrained population. {subject} are: {names}"
        )
    return path


def _find_closest_prefix(path: Path) -> str:
    """Return the longest `ENV/` or `ENV/LAYOUT/` of a pretrained name that `path` resembles, or else ""."""
    prefix = ""
    for part in path.parts:
        suffixes = [name.removeprefix(prefix) for name in list_names() if name.startswith(prefix)]
        directories = {suffix.partition("/")[0] for suffix in suffixes if "/" in suffix}
        matches = get_close_matches(part.lower(), directories, n=1, cutoff=0.8)
        if not matches:
            break
        prefix += f"{matches[0]}/"
    return prefix
