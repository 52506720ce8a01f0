"""CPU and memory limits are read from fake cgroup trees and resource limits."""

import os
import resource
from types import SimpleNamespace

import psutil
import pytest

from lipo_rllib.utils import system_resources
from lipo_rllib.utils.system_resources import get_available_cpu_count, get_available_memory


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Fake a machine with 8 CPUs and 10,000 free bytes, and return a function that writes its cgroups."""
    monkeypatch.setattr(system_resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(system_resources, "PROCESS_CGROUPS_FILE", tmp_path / "self")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10_000))

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)

    return write_files


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"self": "0::/", "cpu.max": "max 100000"}, 8),
        ({"self": "0::/", "cpu.max": "50000 100000"}, 1),
        ({"self": "0::/a/b", "a/cpu.max": "250000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ({"self": "1:cpu,cpuacct:/host", "cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ({"self": "1:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8),
    ],
)
def test_cpu_count_is_the_smallest_limit(write_cgroups, monkeypatch, files, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    write_cgroups(files)
    assert get_available_cpu_count() == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 10_000),
        ({"self": "0::/", "memory.max": "max", "memory.current": "5"}, 10_000),
        (
            {
                "self": "0::/a/b",
                "a/memory.max": "900",
                "a/memory.current": "500",
                "a/memory.stat": "anon 400\ninactive_file 100\n",
            },
            500,
        ),
        (
            {"self": "4:memory:/", "memory/memory.limit_in_bytes": "9", "memory/memory.usage_in_bytes": "2"},
            7,
        ),
    ],
)
def test_memory_is_the_smallest_limit_less_its_usage(write_cgroups, files, expected):
    write_cgroups(files)
    assert get_available_memory() == expected


@pytest.mark.parametrize(("limit_type", "expected"), [(resource.RLIMIT_AS, 300), (resource.RLIMIT_DATA, 800)])
def test_memory_respects_resource_limits(write_cgroups, monkeypatch, limit_type, expected):
    limits = {limit_type: 1000}
    monkeypatch.setattr(resource, "getrlimit", lambda key: (limits.get(key, resource.RLIM_INFINITY), -1))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(vms=700, data=200, rss=100))
    assert get_available_memory() == expected


def test_a_ray_job_uses_the_cpus_that_it_reserved(write_cgroups, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert get_available_cpu_count() == 8
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert get_available_cpu_count() == 3
