"""The CPUs and GPUs that a config requests, and those that Ray has assigned to this process."""

from typing import Any

import ray

from lipo_envs import InputError
from lipo_rllib.rllib.ray_internals import is_worker_process

#: Ray's resources by name, as in a placement group.
Bundle = dict[str, float]


def get_learner_gpu_count(config: Any) -> float:
    """Return the GPUs of each process that updates. `device=cuda` implies one."""
    return config.num_gpus_per_learner or int(config.settings().device == "cuda")


def get_main_bundle(config: Any) -> Bundle:
    """Return a trial's resources for its main process, which is the learner if `num_learners` is 0."""
    learner = {"CPU": 0, "GPU": 0} if config.num_learners else _get_learner_bundle(config)
    cpu_count = max(config.num_cpus_for_main_process, learner["CPU"])
    return {"CPU": cpu_count, "GPU": learner["GPU"], **config.custom_resources_for_main_process}


def get_actor_bundles(config: Any) -> list[Bundle]:
    """Return the resources of each remote env runner, and then of each remote learner."""
    runner = {"CPU": config.num_cpus_per_env_runner, "GPU": config.num_gpus_per_env_runner}
    runner |= config.custom_resources_per_env_runner
    return [runner] * config.num_env_runners + [_get_learner_bundle(config)] * config.num_learners


def _get_learner_bundle(config: Any) -> Bundle:
    gpu_count = get_learner_gpu_count(config)
    cpu_count = config.num_cpus_per_learner
    if cpu_count == "auto":
        cpu_count = 0 if gpu_count else 1
    return {"CPU": cpu_count, "GPU": gpu_count, **(config.custom_resources_per_learner or {})}


def validate_gpu_request(bundles: list[Bundle]) -> None:
    """Raise InputError if the running cluster has too few GPUs for `bundles`. Ray would wait forever."""
    requested_count = sum(bundle["GPU"] for bundle in bundles)
    if requested_count and requested_count > (cluster_count := ray.cluster_resources().get("GPU", 0)):
        raise InputError(
            f"device, num_gpus_per_learner and num_gpus_per_env_runner ask for {requested_count:g} GPU(s), "
            f"and the Ray cluster has {cluster_count:g}"
        )


def get_assigned_cpu_count() -> int | None:
    """Return the CPUs of this trial or actor, at least 1, or None if Ray did not start this process."""
    if not is_worker_process():
        return None
    return max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 0)))


def select_update_device(config: Any) -> str:
    """Return the setting `device` for this process, if it is the learner.

    A trial or an actor uses only a GPU that Ray has assigned to it, since any other belongs to someone else.

    Raises:
        InputError: `config` asks for a GPU, and Ray has assigned none.
    """
    device = config.settings().device
    if device == "cpu":
        return device
    if get_learner_gpu_count(config):
        device = "cuda"
    if is_worker_process() and not ray.get_runtime_context().get_assigned_resources().get("GPU"):
        if device == "cuda":
            raise InputError(
                "device=cuda or num_gpus_per_learner needs a GPU, and this trial's resources have none"
            )
        return "cpu"
    return device
