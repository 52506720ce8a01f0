"""compile_kernel caches where Numba can write, and still compiles where it cannot."""

import pytest
from numba.core import caching

from lipo_envs.core.jit import compile_kernel


def add_one(value):
    return value + 1


@pytest.mark.parametrize("decorate", [compile_kernel, compile_kernel("int64(int64)", nogil=True)])
def test_kernel_compiles_without_a_writable_cache_directory(monkeypatch, decorate):
    def deny_write(locator):
        raise PermissionError(locator.get_cache_path())

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", deny_write)
    kernel = decorate(add_one)
    assert kernel(2) == 3
    assert kernel.stats.cache_path is None


def test_kernel_is_cached_by_default():
    assert compile_kernel(add_one).stats.cache_path is not None
