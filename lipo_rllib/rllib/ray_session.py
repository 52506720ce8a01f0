"""Ray's lifetime in a command. Importing this module does not import Ray."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from lipo_rllib.utils.process_environment import suppress_stderr


@contextmanager
def manage_ray_runtime(min_cpu_count: int) -> Iterator[None]:
    """Start Ray with its logs and warnings hidden, and shut it down after the block.

    If Ray is already initialized, it is used as it is and left running.

    Args:
        min_cpu_count: The CPUs that the command's actors request.

    Raises:
        ConnectionError: Ray did not start, or the cluster at `RAY_ADDRESS` could not be joined.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"ray\.")
        import ray.rllib

        from lipo_rllib.rllib.ray_runtime import start_ray

        logging.getLogger("ray").setLevel(logging.ERROR)
        was_initialized = ray.is_initialized()
        if not was_initialized:
            # Ray's core logs a spurious error about how RLlib passes a config to remote runners.
            os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
        try:
            with suppress_stderr():  # Ray's core writes there until it has read its log settings
                start_ray(min_cpu_count)
            yield
        finally:
            if not was_initialized:
                ray.shutdown()
