"""A signal ends a command and its child processes, whatever the command is doing."""

import signal

import pytest
from harness import CommandProcess, wait_until

SCRIPT = """
import atexit, contextlib, multiprocessing, pathlib, subprocess, sys, time
from lipo_rllib.utils import signal_handling

signal_handling.GRACE_PERIOD_SECONDS = 0.1
signal_handling.FORCED_EXIT_SECONDS = {forced_exit_seconds}
interrupts = signal_handling.InterruptHandler()
try:
    with interrupts.handle_signals():
        for _ in range({earlier_stage_count}):
            with interrupts.defer_interrupts():
                pass
        with interrupts.defer_interrupts():
            lock = multiprocessing.RLock()  # starts the resource tracker, as a progress bar does
            child = subprocess.Popen(["sleep", "1000"], stdin=subprocess.PIPE, bufsize=0)
            atexit.register(lambda: child.wait() and child.stdin.write(b"quit"))
            while True:
                with contextlib.suppress({suppressed_error}):
                    pathlib.Path("ready").touch()
                    time.sleep(1000)
except KeyboardInterrupt as error:
    print("lipo:", error, file=sys.stderr)
    sys.exit(7)
"""


@pytest.mark.parametrize(
    ("earlier_stage_count", "suppressed_error", "forced_exit_seconds", "expected_status"),
    [
        pytest.param(0, "", 1000, 7, id="long iteration"),
        pytest.param(1, "", 1000, 7, id="second stage"),
        pytest.param(0, "KeyboardInterrupt", 0.3, 130, id="suppressed KeyboardInterrupt"),
    ],
)
def test_sigterm_ends_the_command_and_its_children_without_a_traceback(
    tmp_path, earlier_stage_count, suppressed_error, forced_exit_seconds, expected_status
):
    script = SCRIPT.format(
        earlier_stage_count=earlier_stage_count,
        suppressed_error=suppressed_error,
        forced_exit_seconds=forced_exit_seconds,
    )
    with CommandProcess(tmp_path, program=("-c", script)) as command:
        command.wait_until((tmp_path / "ready").exists)
        command.process.send_signal(signal.SIGTERM)
        assert command.wait() == expected_status
        wait_until(lambda: not command.find_running_processes(), command.find_running_processes)
        assert command.stderr_path.read_text().strip() == "lipo: interrupted"
