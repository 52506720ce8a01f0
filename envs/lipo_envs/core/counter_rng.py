"""Counter-based random numbers, for compiled code.

A number depends only on its key and counter, so an episode is the same in any batch and in any process.
"""

import numpy as np

from lipo_envs.core.jit import compile_kernel


@compile_kernel  # with a signature, CUDA kernels could not call it
def derive_key(key: int, counter: int) -> int:
    """Return output number `counter` of the SplitMix64 generator seeded with `key`. It is a valid key too."""
    bits = np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))  # type: ignore[return-value]
