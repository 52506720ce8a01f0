"""Chooses a process's device, and sets up torch and the allocator for speed."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lipo_envs import InputError

M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def resolve_device(name: str) -> torch.device:
    """Return the device that the setting `device` means here. Raises InputError if it is missing."""
    if name != "cuda":  # `auto` too, until the GPU path has been tested on a GPU
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = (
            "torch finds no GPU" if torch.version.cuda else f"torch {torch.__version__} is built without CUDA"
        )
        raise InputError(f"device=cuda is not possible in this process: {cause}. Use device=cpu")
    return torch.device("cuda", torch.cuda.current_device())


def configure_allocator() -> None:
    """Keep freed memory in the process. Otherwise each minibatch's pages fault in again."""
    # RLlib's seeding turns on torch's deterministic mode, which would fill every new tensor with NaN.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(M_TRIM_THRESHOLD, 512 * 2**20)


@contextmanager
def use_thread_count(thread_count: int) -> Iterator[None]:
    """Set torch's thread count within the block."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
