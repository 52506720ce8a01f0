"""Errors caused by the user's input, and helpers that format them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from traceback import extract_tb


class InputError(ValueError):
    """A setting, file or environment is invalid. The message names the cause, and needs no traceback."""


class EnvError(InputError):
    """An environment violated its contract, or raised an exception."""


def format_unknown_name(kind: str, name: object, known: Iterable[str]) -> str:
    """Return a message that `name` is not a known `kind`, with the closest match or else all of `known`."""
    known = list(known)
    matches = get_close_matches(str(name).lower(), known, n=1)
    hint = f"Did you mean {matches[0]!r}?" if matches else f"Known: {', '.join(known) or 'none'}."
    return f"unknown {kind} {name!r}. {hint}"


@contextmanager
def wrap_user_errors(source_name: str) -> Iterator[None]:
    """Convert exceptions from user code to an EnvError that names `source_name` and the line that raised."""
    try:
        yield
    except InputError as error:
        raise EnvError(f"{source_name}: {str(error).removeprefix(f'{source_name}: ')}") from error
    except Exception as error:
        frame = extract_tb(error.__traceback__)[-1]
        location = f"{Path(frame.filename).name}, line {frame.lineno}"
        raise EnvError(f"{source_name} raised {type(error).__name__}: {error} ({location})") from error
