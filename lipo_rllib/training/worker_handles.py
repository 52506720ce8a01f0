"""How the main process reaches a worker. `rllib/` adds handles of Ray actors."""

import logging
import os
import pickle
import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Protocol

import cloudpickle

from lipo_rllib.training.worker import Request, Worker
from lipo_rllib.utils.process_environment import SINGLE_THREAD_ENVIRONMENT, STDERR_FILENO

MAX_RESTARTS = 3
EXIT_TIMEOUT_SECONDS = 2
logger = logging.getLogger(__name__)


class WorkerLostError(Exception):
    """A worker has died or cannot be reached. Its request must be served elsewhere."""


class WorkerHandle(Protocol):
    """One worker, which has at most one request in progress."""

    def is_ready(self, wait: bool = False) -> bool:
        """Return whether the worker can take a request. With `wait`, first let it finish starting."""

    def submit_request(self, request: Request) -> None:
        """Send a request without waiting for it. A failure is raised by `get_response`."""

    def get_response(self) -> Any:
        """Return the last request's response, or raise its exception or WorkerLostError."""

    def close(self) -> None:
        """Stop the worker."""


class LocalHandle:
    """A worker in the main process. It serves a request when the response is asked for."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def is_ready(self, wait: bool = False) -> bool:
        return True

    def submit_request(self, request: Request) -> None:
        self._request = request

    def get_response(self) -> Any:
        return self.worker.handle_request(vars(self).pop("_request"))

    def close(self) -> None:
        self.worker.close()


class ProcessHandle:
    """A worker in a child process with one thread, reached through a socket pair, so nothing listens.

    The child is a new interpreter: forking is unsafe once OpenMP, CUDA or Ray has started threads, and
    multiprocessing's `spawn` would run the user's main script again. It exits when the socket closes.

    Args:
        serialized_arguments: The result of `serialize_worker_arguments`.
    """

    def __init__(self, serialized_arguments: bytes) -> None:
        self._serialized_arguments = serialized_arguments
        self._restart_count = 0
        self._connection: Connection | None = None
        self._has_started = False
        self._start_process()

    def is_ready(self, wait: bool = False) -> bool:
        if (
            self._is_busy and self._connection is not None
        ):  # an interrupt has left a message half read or unread
            self.close()
            self._start_process()
        if (
            self._connection is not None
            and not self._has_started
            and self._connection.poll(None if wait else 0)
        ):
            try:
                self._receive_message()
                self._has_started = True
            except Exception as error:
                logger.warning("A worker process failed to start (%s). The others do its work.", error)
                self.close()
        return self._connection is not None and self._has_started

    def submit_request(self, request: Request) -> None:
        self._is_busy = True
        self._send_message(pickle.dumps(request, pickle.HIGHEST_PROTOCOL))

    def get_response(self) -> Any:
        try:
            return self._receive_message()
        except WorkerLostError as error:
            logger.warning("A worker process was lost (%s). The others do its work.", error)
            self.close()
            if self._restart_count < MAX_RESTARTS:
                self._restart_count += 1
                self._start_process()
            raise

    def close(self) -> None:
        if self._connection is None:
            return
        self._connection.close()
        self._connection = None
        try:
            self.process.wait(EXIT_TIMEOUT_SECONDS if self._has_started and not self._is_busy else 0)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _start_process(self) -> None:
        self._has_started = False
        self._is_busy = False
        self._connection, child_connection = Pipe()
        with child_connection:
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "lipo_rllib.training.worker_process",
                    str(child_connection.fileno()),
                ],
                env=os.environ
                | SINGLE_THREAD_ENVIRONMENT
                | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                pass_fds=[child_connection.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=STDERR_FILENO,  # what an environment prints must not get into a command's output
                process_group=0,  # Ctrl-C reaches only the main process, which finishes the iteration
            )
        self._send_message(self._serialized_arguments)

    def _send_message(self, content: bytes) -> None:
        assert self._connection is not None
        try:
            self._connection.send_bytes(content)
        except OSError:
            self.process.kill()  # the next receive reports the loss

    def _receive_message(self) -> Any:
        assert self._connection is not None
        try:
            content = self._connection.recv_bytes()
        except (EOFError, OSError):
            raise WorkerLostError(f"exit status {self.process.wait()}") from None
        self._is_busy = False
        message = pickle.loads(content)
        if isinstance(message, Exception):
            raise message
        return message


def serialize_worker_arguments(worker: Worker) -> bytes:
    """Return what a `ProcessHandle` needs to build a copy of `worker`. Classes in `__main__` go by value."""
    return cloudpickle.dumps((worker.method, worker.source))
