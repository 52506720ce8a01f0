"""An episode's random numbers, as pure functions of its key. Numba compiles them for the CPU and for CUDA."""

import numpy as np

from lipo_envs.core.counter_rng import derive_key
from lipo_envs.core.jit import compile_kernel
from lipo_rllib.utils.seeding import EpisodeStream

FIRST_STEP_STREAM = int(EpisodeStream.FIRST_STEP)


@compile_kernel
def derive_integer(episode_key: int, stream: int, index: int) -> int:
    """Return number `index` of an episode's `stream`, from 0 to 2**31 - 1."""
    return np.int64(derive_key(derive_key(episode_key, stream), index) >> np.uint64(33))  # type: ignore[return-value]


@compile_kernel
def write_step_uniforms(episode_key: int, step: int, uniforms: np.ndarray, row: int) -> None:
    """Fill `uniforms[row]` with the numbers of an episode's `step`, which lie strictly between 0 and 1."""
    step_key = derive_key(episode_key, FIRST_STEP_STREAM + step)
    for index in range(uniforms.shape[1]):
        uniforms[row, index] = ((derive_key(step_key, index) >> np.uint64(42)) + 0.5) / 2**22


@compile_kernel
def derive_keys(keys: np.ndarray, counters: np.ndarray) -> np.ndarray:
    """Return `derive_key` of each pair."""
    derived = np.empty_like(keys)
    for index in range(len(keys)):
        derived[index] = derive_key(keys[index], counters[index])
    return derived


@compile_kernel
def derive_integers(episode_keys: np.ndarray, stream: int, count: int) -> np.ndarray:
    """Return the first `count` integers of each episode's `stream`, as `[episode, index]`."""
    integers = np.empty((len(episode_keys), count), np.int64)
    for row in range(len(episode_keys)):
        for index in range(count):
            integers[row, index] = derive_integer(episode_keys[row], stream, index)
    return integers


@compile_kernel
def derive_uniforms(episode_keys: np.ndarray, steps: np.ndarray, count: int) -> np.ndarray:
    """Return `count` uniform numbers for the current step of each episode, as `[episode, index]`."""
    uniforms = np.empty((len(episode_keys), count), np.float32)
    for row in range(len(episode_keys)):
        write_step_uniforms(episode_keys[row], steps[row], uniforms, row)
    return uniforms
