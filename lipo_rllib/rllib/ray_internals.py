"""The private Ray APIs that starting Ray needs. tests/rllib/test_ray_runtime.py checks their contracts."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray._private import node, ray_constants
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from lipo_rllib.utils.process_environment import override_environment


class LocalHeadNode(node.Node):
    """A head node for one driver, without the API server, the autoscaler and the log monitor."""

    def __init__(self, ray_params: Any, **options: Any) -> None:
        # The agent's default port is fixed, so concurrent runs would compete for it.
        ray_params.update(no_monitor=True, include_log_monitor=False, dashboard_agent_listen_port=0)
        self.all_processes: dict[str, Any] = {}
        try:
            super().__init__(ray_params, **options)
        except BaseException:
            if self.all_processes:  # `ray.shutdown` does not know a node whose constructor raised
                self.kill_all_processes(check_alive=False)
            raise

    def start_api_server(self, **options: Any) -> None:
        """Start nothing. That process queries cloud metadata services, even with usage statistics off."""


@contextmanager
def use_local_head_node() -> Iterator[None]:
    """Make `ray.init` start a `LocalHeadNode` within the block."""
    with (
        _override_attribute(node, "Node", LocalHeadNode),
        # Under `uv run`, Ray would copy the working directory and have each worker install it from an index.
        _override_attribute(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        yield


@contextmanager
def use_loopback_address() -> Iterator[None]:
    """Make Ray take the loopback address as this node's, without probing the route to a public DNS server.

    Despite its name, the variable applies on Linux too. This process read it when it imported Ray, and the
    processes that Ray starts read it again.
    """
    with (
        override_environment({ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),
        _override_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        yield


def ensure_auth_token() -> None:
    """Let Ray find or create its token, or set a random `RAY_AUTH_TOKEN` if `~/.ray` is not writable."""
    try:
        ensure_token_if_auth_enabled()
    except RuntimeError:
        if os.environ.get("RAY_AUTH_TOKEN_PATH"):
            raise
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        AuthenticationTokenLoader.instance().reset_cache()


def is_worker_process() -> bool:
    """Return whether Ray started this process, as a trial, a remote env runner or a remote learner."""
    # `get_runtime_context` would start Ray.
    return ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE


@contextmanager
def _override_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    previous_value = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, previous_value)
