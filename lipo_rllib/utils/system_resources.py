"""The CPUs and memory that this process can use, within container and process limits."""

import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
PROCESS_CGROUPS_FILE = Path("/proc/self/cgroup")
RAY_JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
PROCESS_MEMORY_BYTES = 600_000_000  # of one that has imported torch

# The limit file, the usage file and the reclaimable entry of memory.stat, in cgroup v2 and v1.
_CGROUP_MEMORY_NAMES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def get_available_cpu_count() -> int:
    """Return the CPU count that the affinity mask, every cgroup quota and a Ray job allow, and at least 1.

    A fractional quota is rounded down. `OMP_NUM_THREADS` has an effect only in a Ray job, where Ray sets it
    to the CPUs that the job has reserved.
    """
    has_affinity = hasattr(os, "sched_getaffinity")  # macOS has no affinity masks
    cpu_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for directory in _find_cgroup_directories("cpu"):
        fields = _read_fields(directory / "cpu.max") or (
            _read_fields(directory / "cpu.cfs_quota_us") + _read_fields(directory / "cpu.cfs_period_us")
        )
        if len(fields) == 2 and fields[0].isdigit():  # no quota is "max" in v2 and -1 in v1
            cpu_count = min(cpu_count, math.floor(int(fields[0]) / int(fields[1])))
    if RAY_JOB_VARIABLE in os.environ and os.environ.get("OMP_NUM_THREADS", "").isdigit():
        cpu_count = min(cpu_count, int(os.environ["OMP_NUM_THREADS"]))
    return max(1, cpu_count)


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate without swapping or exceeding a limit.

    This is the minimum over physical memory, every cgroup limit, `RLIMIT_AS` and `RLIMIT_DATA`, each less
    what is in use now. Reclaimable page cache counts as available.
    """
    available_sizes = [psutil.virtual_memory().available]
    for directory in _find_cgroup_directories("memory"):
        for limit_name, usage_name, reclaimable_name in _CGROUP_MEMORY_NAMES:
            limit_fields = _read_fields(directory / limit_name)
            usage_fields = _read_fields(directory / usage_name)
            if limit_fields and usage_fields and limit_fields[0].isdigit():
                stat_fields = _read_fields(directory / "memory.stat")
                statistics = dict(zip(stat_fields[::2], stat_fields[1::2], strict=True))
                used_size = int(usage_fields[0]) - int(statistics.get(reclaimable_name, 0))
                available_sizes.append(int(limit_fields[0]) - used_size)
    usage = psutil.Process().memory_info()
    data_size = getattr(usage, "data", usage.rss)  # only Linux reports the data segment
    for limit_type, used_size in ((resource.RLIMIT_AS, usage.vms), (resource.RLIMIT_DATA, data_size)):
        soft_limit, _ = resource.getrlimit(limit_type)
        if soft_limit != resource.RLIM_INFINITY:
            available_sizes.append(soft_limit - used_size)
    return max(0, min(available_sizes))


def count_affordable_processes(max_count: int) -> int:
    """Return at most `max_count` processes, this one included. New ones may take half the free memory."""
    return min(max_count, 1 + get_available_memory() // (2 * PROCESS_MEMORY_BYTES))


def _find_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and its ancestors, whose limits all apply."""
    for line in _read_text(PROCESS_CGROUPS_FILE).splitlines():
        _, controllers, cgroup_path = line.split(":", 2)
        if not controllers:
            mount_point = CGROUP_ROOT
        elif controller in controllers.split(","):
            mount_point = CGROUP_ROOT / controller
        else:
            continue
        relative_path = PurePosixPath(cgroup_path.lstrip("/"))
        for ancestor in (relative_path, *relative_path.parents):
            yield mount_point / ancestor


def _read_fields(path: Path) -> list[str]:
    return _read_text(path).split()


def _read_text(path: Path) -> str:
    """Return the content of `path`, or "" where the system has no such file."""
    try:
        return path.read_text()
    except OSError:
        return ""
