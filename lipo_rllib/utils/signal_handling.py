"""Handles SIGINT and SIGTERM: stop soon, save first where that is quick, and leave no child process."""

import atexit
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Timer
from types import FrameType
from typing import Any

import psutil

from lipo_rllib.utils.process_environment import STDERR_FILENO, redirect_to_null

INTERRUPTED_EXIT_STATUS = 130
GRACE_PERIOD_SECONDS = 4
FORCED_EXIT_SECONDS = 8
HANDLED_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class InterruptHandler:
    """Turns a signal into KeyboardInterrupt, and ends the process if that takes `FORCED_EXIT_SECONDS`.

    Attributes:
        requested: Set by the first signal.
        message: The text of the KeyboardInterrupt, such as the command that resumes the work.
    """

    def __init__(self) -> None:
        self.requested = Event()
        self.message = "interrupted"
        self._is_deferring = False
        self._descendants: set[psutil.Process] = set()
        self._forced_exit_timer: Timer | None = None
        self._grace_timer: Timer | None = None

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Handle SIGINT and SIGTERM within the block.

        Raises:
            KeyboardInterrupt: The block raised after a signal. All descendant processes have been killed.
        """
        previous_handlers = self._install_handlers()
        try:
            yield
        except BaseException as error:
            # An interrupted import can raise anything, and Ray turns SIGTERM into SystemExit as it starts.
            if not self.requested.is_set() and getattr(error, "code", None) != signal.SIGTERM:
                raise
            self._kill_descendants()
            # The exit hooks of W&B, multiprocessing and users' environments would report their killed
            # processes with tracebacks. The hook that is registered last runs first.
            atexit.register(redirect_to_null, STDERR_FILENO)
            raise KeyboardInterrupt(self.message) from None
        finally:
            _cancel_timer(self._forced_exit_timer)
            for signal_number, handler in previous_handlers.items():
                signal.signal(signal_number, handler)

    @contextmanager
    def defer_interrupts(self) -> Iterator[Callable[[], bool]]:
        """Delay KeyboardInterrupt within the block by `GRACE_PERIOD_SECONDS`, or until a second signal.

        Yields:
            A function that returns whether a signal has arrived.
        """
        self._install_handlers()  # again, because Ray replaces the SIGTERM handler
        was_deferring = self._is_deferring
        self._is_deferring = True
        try:
            yield self.requested.is_set
        finally:
            self._is_deferring = was_deferring
            if not was_deferring:
                _cancel_timer(self._grace_timer)

    def _install_handlers(self) -> dict[signal.Signals, Any]:
        return {number: signal.signal(number, self._handle_signal) for number in HANDLED_SIGNALS}

    def _handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        if self.requested.is_set():
            raise KeyboardInterrupt
        self.requested.set()
        self._forced_exit_timer = _start_timer(FORCED_EXIT_SECONDS, self._force_exit)
        # Recorded now, because a Ray worker is no longer a descendant once its parent has exited.
        self._descendants.update(psutil.Process().children(recursive=True))
        if not self._is_deferring:
            raise KeyboardInterrupt
        self._grace_timer = _start_timer(GRACE_PERIOD_SECONDS, lambda: os.kill(os.getpid(), signal.SIGINT))

    def _kill_descendants(self) -> None:
        for process in self._descendants.union(psutil.Process().children(recursive=True)):
            with suppress(psutil.Error):
                process.kill()

    def _force_exit(self) -> None:
        print(f"\nlipo: {self.message}", file=sys.stderr, flush=True)
        self._kill_descendants()
        os._exit(INTERRUPTED_EXIT_STATUS)


def _start_timer(delay_seconds: float, function: Callable[[], None]) -> Timer:
    timer = Timer(delay_seconds, function)
    timer.daemon = True
    timer.start()
    return timer


def _cancel_timer(timer: Timer | None) -> None:
    if timer is not None:
        timer.cancel()
