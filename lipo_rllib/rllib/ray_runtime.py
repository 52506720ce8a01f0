"""Starts a local Ray instance, or joins a cluster."""

import logging
import os
from contextlib import AbstractContextManager, nullcontext

import ray
from ray.job_config import JobConfig

from lipo_rllib.rllib import ray_internals
from lipo_rllib.utils.process_environment import get_openmp_environment, override_environment
from lipo_rllib.utils.system_resources import get_available_cpu_count


def start_ray(min_cpu_count: int = 0) -> None:
    """Join the cluster at `RAY_ADDRESS`, or else start a local instance. Do nothing if Ray is initialized.

    A local instance listens on loopback only, and contacts no other host.

    Args:
        min_cpu_count: The CPUs that the caller's actors request. A local instance has the available CPUs,
            or this many if that is more.

    Raises:
        ConnectionError: Ray did not start, or the cluster could not be joined.
    """
    if ray.is_initialized():
        return
    address = os.environ.get("RAY_ADDRESS")
    try:
        if address:
            _join_cluster()
        else:
            _start_local_instance(min_cpu_count)
    except Exception as error:  # Ray raises a bare Exception for a timeout
        ray.shutdown()
        action = f"join the Ray cluster at RAY_ADDRESS={address}" if address else "start Ray"
        raise ConnectionError(f"cannot {action}: {' '.join(str(error).split())}") from error


def restrict_to_loopback() -> AbstractContextManager[None]:
    """Return a context for Ray code that asks for this node's address before `start_ray`.

    Tune's `Trainable.__init__` is such code. The context has no effect if there is a cluster to join.
    """
    if ray.is_initialized() or os.environ.get("RAY_ADDRESS"):
        return nullcontext()
    return ray_internals.use_loopback_address()


def _join_cluster() -> None:
    # In a submitted job, Ray replaces this runtime environment with the job's.
    job_config = JobConfig(runtime_env={"env_vars": get_openmp_environment()})
    ray.init(job_config=job_config, logging_level=logging.ERROR, log_to_driver=False)


def _start_local_instance(min_cpu_count: int) -> None:
    # Ray's agent logs once a second that there is no API server, and a log file's default limit is 512 MB.
    defaults = {"RAY_ROTATION_MAX_BYTES": str(8 * 2**20)}
    if min_cpu_count == 0:  # Ray would start an idle worker for each CPU, whose imports compete with training
        defaults |= {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
    variables = {name: os.environ.get(name, default) for name, default in defaults.items()}
    variables |= get_openmp_environment() | {"RAY_USAGE_STATS_ENABLED": "0"}
    ray_internals.ensure_auth_token()
    with (
        override_environment(variables),
        ray_internals.use_loopback_address(),
        ray_internals.use_local_head_node(),
    ):
        ray.init(
            "local",
            num_cpus=max(min_cpu_count, get_available_cpu_count()),
            resources={"TPU": 0},  # Ray would query Google's metadata service about any TPU that it detects
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _system_config={"enable_metrics_collection": False, "enable_gpu_metrics_collection": False},
        )
