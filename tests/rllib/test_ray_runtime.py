"""How Ray is started, and the contracts of the private Ray APIs in `ray_internals`."""

import inspect
import json
import os
from types import SimpleNamespace

import pytest
import ray
from harness import CommandProcess
from ray._private import node, ray_constants, services, worker

from lipo_rllib.rllib import ray_internals, ray_runtime
from lipo_rllib.rllib.ray_runtime import restrict_to_loopback, start_ray

LOCAL_INSTANCE_SCRIPT = """
import contextlib, json, os, psutil, ray
from lipo_rllib.rllib.ray_internals import is_worker_process
from lipo_rllib.rllib.ray_runtime import start_ray

os.environ["HOME"] = os.devnull  # in which not even root can create ~/.ray
for name in ("GOMP_SPINCOUNT", "RAY_AUTH_TOKEN"):
    os.environ.pop(name, None)
start_ray()
task = ray.remote(lambda: [os.environ["GOMP_SPINCOUNT"], is_worker_process()])
worker_state = ray.get(task.remote())
sockets = []
for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
    with contextlib.suppress(psutil.NoSuchProcess):
        sockets += process.net_connections()
print(json.dumps({
    "worker": worker_state,
    "is_driver_a_worker": is_worker_process(),
    "is_authenticated": ray._private.authentication.authentication_utils.is_token_auth_enabled(),
    "started": sorted(ray._private.worker._global_node.all_processes),
    "addresses": [address.ip for socket in sockets for address in (socket.laddr, socket.raddr) if address],
}))
ray.shutdown()
"""


@pytest.fixture
def init_calls(monkeypatch):
    """Replace `ray.init` with a function that records its options and the state that Ray would read."""
    calls = []

    def record_call(address=None, **options):
        calls.append(SimpleNamespace(options=options, is_loopback=is_loopback(), node_class=node.Node))

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setenv(ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR, "1")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(ray_internals, "ensure_auth_token", lambda: None)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    monkeypatch.setattr(ray, "init", record_call)
    return calls


def is_loopback():
    is_loopback_in_children = os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] == "0"
    assert is_loopback_in_children == (not ray_constants.ENABLE_RAY_CLUSTER)
    return is_loopback_in_children


def test_local_instance_has_no_api_server_and_uses_only_loopback(tmp_path):
    with CommandProcess(tmp_path, program=("-c", LOCAL_INSTANCE_SCRIPT)) as command:
        assert command.wait() == 0, command.stderr_path.read_text()
    state = json.loads(command.stdout_path.read_text())
    assert state["started"] == ["gcs_server", "raylet"]
    assert {address.removeprefix("::ffff:") for address in state["addresses"]} == {"127.0.0.1"}
    assert "external connectivity" not in command.stderr_path.read_text()
    assert state["worker"] == ["2000", True]
    assert state["is_authenticated"] and not state["is_driver_a_worker"]


@pytest.mark.parametrize(("address", "is_local"), [("", True), ("auto", False)])
def test_only_a_local_instance_is_restricted(init_calls, monkeypatch, address, is_local):
    monkeypatch.setenv("RAY_ADDRESS", address)
    with restrict_to_loopback():
        assert is_loopback() == is_local
    start_ray()
    (call,) = init_calls
    assert call.is_loopback == is_local
    assert (call.node_class is ray_internals.LocalHeadNode) == is_local
    # The caller can join a cluster later.
    assert not is_loopback() and node.Node is not ray_internals.LocalHeadNode


def test_node_address_is_found_without_probing_a_route(init_calls, monkeypatch):
    monkeypatch.setattr(worker, "_global_node", None)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: "probed")
    assert ray.util.get_node_ip_address() == "probed"
    with restrict_to_loopback():
        assert ray.util.get_node_ip_address() == "127.0.0.1"


def test_uv_hook_is_off_for_a_local_instance(monkeypatch):
    hook_module = "ray._private.runtime_env.uv_runtime_env_hook"
    monkeypatch.setattr(f"{hook_module}._get_uv_run_cmdline", lambda: ["uv", "run", "lipo"])
    monkeypatch.setattr(f"{hook_module}.hook", lambda _: "uv")
    assert worker._maybe_modify_runtime_env(None, False) == "uv"
    with ray_internals.use_local_head_node():
        assert worker._maybe_modify_runtime_env(None, False) is None


def test_overridden_node_method_is_the_one_that_starts_the_api_server():
    assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes)
    assert "services.start_api_server(" in inspect.getsource(node.Node.start_api_server)


@pytest.mark.parametrize(("min_cpu_count", "expected"), [(0, 6), (9, 9)])
def test_cpu_count_is_the_available_or_the_requested_one(init_calls, monkeypatch, min_cpu_count, expected):
    monkeypatch.setattr(ray_runtime, "get_available_cpu_count", lambda: 6)
    start_ray(min_cpu_count)
    assert init_calls[0].options["num_cpus"] == expected


def test_workers_of_a_joined_cluster_get_the_openmp_variables(init_calls, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    monkeypatch.setenv("GOMP_SPINCOUNT", "7")
    start_ray()
    assert init_calls[0].options["job_config"].runtime_env["env_vars"] == {"GOMP_SPINCOUNT": "7"}


def test_startup_timeout_is_an_os_error_with_one_line(init_calls, monkeypatch):
    def time_out(*arguments, **options):
        raise Exception("The current node timed out\nduring startup.")

    monkeypatch.setattr(ray, "init", time_out)
    with pytest.raises(OSError, match=r"^cannot start Ray: The current node timed out during startup\.$"):
        start_ray()
