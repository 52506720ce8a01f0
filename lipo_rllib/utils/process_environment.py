"""Changes this process's environment variables and standard file descriptors."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

STDERR_FILENO = 2
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def get_openmp_environment() -> dict[str, str]:
    """Return the OpenMP variables for a process that trains. They must be set before torch is imported.

    By default an idle OpenMP thread spins for milliseconds, which on a shared machine starves the thread
    that it waits for. A `GOMP_SPINCOUNT` that the user has set is kept.
    """
    return {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "2000")}


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set the environment `variables` within the block, and restore their previous values after it."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def redirect_to_null(file_descriptor: int) -> None:
    """Discard all later writes to `file_descriptor`, including those of native code."""
    with open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), file_descriptor)


@contextmanager
def suppress_stderr() -> Iterator[None]:
    """Discard what Python, native code and new child processes write to standard error within the block."""
    saved_descriptor = os.dup(STDERR_FILENO)
    try:
        redirect_to_null(STDERR_FILENO)
        yield
    finally:
        os.dup2(saved_descriptor, STDERR_FILENO)
        os.close(saved_descriptor)
