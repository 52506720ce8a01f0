"""File stores for remote output directories (a storage URI, or another node's disk), and their lease."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from threading import Event, Thread
from typing import Any, Protocol
from uuid import uuid4

from lipo_envs import InputError
from lipo_rllib.utils.atomic_write import write_atomically

LEASE_FILE_NAME = ".lease"
LEASE_RENEWAL_SECONDS = 4.0
#: A lease has expired when this many renewal intervals pass without a change to its file.
LEASE_EXPIRY_INTERVAL_COUNT = 3


class FileStore(Protocol):
    """Files by relative name, with `/` as the separator."""

    def list_names(self, directory: str, /) -> list[str]:
        """Return the names of all files below `directory`, which is "" for the root and need not exist."""

    def get_size(self, name: str) -> int:
        """Return the size of a file in bytes, or 0 if it does not exist."""

    def read(self, name: str) -> bytes:
        """Return the file's content, or raise FileNotFoundError."""

    def write(self, name: str, content: bytes) -> None:
        """Create or replace the file atomically."""

    def delete(self, name: str) -> None:
        """Delete the file if it exists."""


class ArrowFileStore:
    """A `FileStore` on a pyarrow file system.

    Args:
        location: A URI or an absolute path, or a path within `filesystem`.
        filesystem: A `pyarrow.fs.FileSystem`. By default it is inferred from `location`.

    Attributes:
        local_path: The root directory if it is on the local file system, and otherwise None.

    Raises:
        InputError: pyarrow cannot open `location`.
    """

    def __init__(self, location: str, filesystem: Any = None) -> None:
        from pyarrow import ArrowException, fs

        self._constructor_arguments = (location, filesystem)
        root = location
        if filesystem is None:
            try:
                filesystem, root = fs.FileSystem.from_uri(location)
            except (ArrowException, OSError) as error:
                cause = str(error).replace(location, redact_password(location))
                raise InputError(f"cannot use {redact_password(location)}: {cause}") from None
        self._filesystem = filesystem
        self._root = root.rstrip("/") + "/"
        self.local_path = Path(root) if filesystem.type_name == "local" else None

    def __reduce__(self) -> tuple[type, tuple[str, Any]]:
        return ArrowFileStore, self._constructor_arguments  # so that each node resolves its own credentials

    def list_names(self, directory: str, /) -> list[str]:
        from pyarrow.fs import FileSelector

        selector = FileSelector((self._root + directory).rstrip("/"), allow_not_found=True, recursive=True)
        entries = self._filesystem.get_file_info(selector)
        return [entry.path.removeprefix(self._root) for entry in entries if entry.is_file]

    def get_size(self, name: str) -> int:
        """Return the size of a file in bytes, or 0 if it does not exist."""
        return self._filesystem.get_file_info(self._root + name).size or 0

    def read(self, name: str) -> bytes:
        with self._filesystem.open_input_stream(self._root + name, compression=None) as file:
            return file.read()

    def write(self, name: str, content: bytes) -> None:
        if self.local_path:
            path = self.local_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        else:
            with self._filesystem.open_output_stream(self._root + name, compression=None) as file:
                file.write(content)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._filesystem.delete_file(self._root + name)


def redact_password(uri: str) -> str:
    """Return `uri` without its `user:password@`, so that it is still a valid URI."""
    return re.sub(r"//[^/@]*:[^@]*@", "//", uri)


@contextmanager
def acquire_lease(store: FileStore, display_name: str) -> Iterator[Callable[[], None]]:
    """Hold a lease on `store`, which has no locks, within the block.

    The holder rewrites the `LEASE` file every `LEASE_RENEWAL_SECONDS`. A file that stays the same was left
    by a killed process, and is taken over.

    Yields:
        A function that raises InputError if another process has taken over the lease.

    Raises:
        InputError: Another process is renewing the lease.
    """
    _wait_for_lease_expiry(store, display_name)
    holder_id = uuid4().hex.encode()
    released = Event()

    def validate_lease() -> None:
        if not _read_lease(store).startswith(holder_id):
            raise InputError(f"another process has taken over {display_name}")

    def renew_lease() -> None:
        for renewal_count in count(1):
            if released.wait(LEASE_RENEWAL_SECONDS):
                return
            with suppress(OSError, InputError):  # the next upload reports an error that persists
                validate_lease()
                store.write(LEASE_FILE_NAME, holder_id + b" %d" % renewal_count)

    store.write(LEASE_FILE_NAME, holder_id)
    renewal_thread = Thread(target=renew_lease, daemon=True)
    renewal_thread.start()
    try:
        yield validate_lease
    finally:
        released.set()
        renewal_thread.join()
        with suppress(OSError, InputError):
            validate_lease()
            store.delete(LEASE_FILE_NAME)


def _wait_for_lease_expiry(store: FileStore, display_name: str) -> None:
    initial_content = _read_lease(store)
    if not initial_content:
        return
    print(f"Checking that no other process is still using {display_name}", file=sys.stderr)
    for _ in range(LEASE_EXPIRY_INTERVAL_COUNT):
        time.sleep(LEASE_RENEWAL_SECONDS)
        if _read_lease(store) not in (initial_content, b""):
            raise InputError(f"another process is using {display_name}")


def _read_lease(store: FileStore) -> bytes:
    try:
        return store.read(LEASE_FILE_NAME)
    except FileNotFoundError:
        return b""
