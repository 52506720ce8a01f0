"""Writes files so that a crash leaves the previous content or the new one, never a part of either."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

#: The suffix of a file that is being written.
PARTIAL = ".partial"


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to a temporary file, flush it to disk, and rename it to `path`."""
    partial_path = path.with_name(path.name + PARTIAL)
    try:
        with name_file_in_errors(path), partial_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


@contextmanager
def name_file_in_errors(path: Path) -> Iterator[None]:
    """Add `path` to an OSError raised in the block, since a failed write names no file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def format_error(error: BaseException) -> str:
    """Return `error` as one message for the user."""
    if isinstance(error, OSError) and error.filename:
        return f"cannot use {error.filename}: {error.strerror}"
    return str(error)
