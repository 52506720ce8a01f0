"""Retries the operations of a remote file store after transient errors."""

import errno
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from lipo_rllib.storage.file_stores import FileStore
from lipo_rllib.utils.atomic_write import format_error

RETRY_DELAYS_SECONDS = (0.25, 1.0, 4.0)
#: pyarrow reports timeouts and HTTP errors as an OSError without an errno.
TRANSIENT_ERRNOS = (None, errno.ETIMEDOUT, errno.ECONNRESET, errno.ECONNREFUSED, errno.EAGAIN)
PERMANENT_ERROR_PATTERN = re.compile(
    "ACCESS_DENIED|PERMISSION_DENIED|NO_SUCH_BUCKET|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH"
)


class TransientStorageError(OSError):
    """Every retry of a storage operation failed, with an error that may not last."""


@dataclass(frozen=True)
class RetryingFileStore:
    """A `FileStore` that repeats an operation of `store` after each of RETRY_DELAYS_SECONDS."""

    store: FileStore

    def list_names(self, prefix: str) -> list[str]:
        return _call_with_retries(lambda: self.store.list_names(prefix))

    def get_size(self, name: str) -> int:
        return _call_with_retries(lambda: self.store.get_size(name))

    def read(self, name: str) -> bytes:
        return _call_with_retries(lambda: self.store.read(name))

    def write(self, name: str, content: bytes) -> None:
        _call_with_retries(lambda: self.store.write(name, content))

    def delete(self, name: str) -> None:
        _call_with_retries(lambda: self.store.delete(name))


def _call_with_retries[Result](operation: Callable[[], Result]) -> Result:
    delays = list(RETRY_DELAYS_SECONDS)
    while True:
        try:
            return operation()
        except OSError as error:
            if not _is_transient(error):
                raise
            if not delays:
                raise TransientStorageError(format_error(error)) from error
        time.sleep(delays.pop(0))


def _is_transient(error: OSError) -> bool:
    if isinstance(error, FileNotFoundError | PermissionError) or PERMANENT_ERROR_PATTERN.search(str(error)):
        return False
    return error.errno in TRANSIENT_ERRNOS
