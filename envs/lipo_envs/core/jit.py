"""The decorator that compiles every Numba kernel of the project."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compile_kernel(function_or_signature: Any = None, /, **options: Any) -> Any:
    """`numba.njit` with an on-disk cache, if Numba has a writable cache directory.

    Numba tries `NUMBA_CACHE_DIR`, the module's `__pycache__` and the user's cache directory. If none is
    writable, each process compiles the kernel in memory. A shared temporary directory is not an alternative,
    because Numba unpickles its cache files.

    Use it as `@compile_kernel`, `@compile_kernel(**options)` or `@compile_kernel(signature, **options)`.

    Args:
        function_or_signature: The function to compile on its first call, or a signature to compile at once.
        options: Keyword arguments of `numba.njit`, except `cache`.
    """
    is_function = callable(function_or_signature) and hasattr(function_or_signature, "__code__")
    signature = None if is_function else function_or_signature

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(signature, cache=True, **options)(function)
        except RuntimeError as error:
            if "no locator available" not in str(error):
                raise
        return njit(signature, **options)(function)

    return decorate(function_or_signature) if is_function else decorate
