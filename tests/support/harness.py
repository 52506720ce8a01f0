"""Reads run directories and runs `lipo` as a subprocess, for the tests of runs, sweeps and clusters."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import psutil

ROOT = Path(__file__).parents[2]
SUPPORT_DIRECTORY = Path(__file__).parent
TIMEOUT_SECONDS = 240
SMALL_RUN_ARGUMENTS = [
    "population_size=2",
    "hidden_sizes=[8]",
    "self_play_games=4",
    "cross_play_games=2",
    "probe_games=2",
    "rollout_fragment_length=3",
    "num_epochs=1",
    "num_minibatches=1",
    "restart_at=[]",
]
UNBOUNDED_ITERATIONS = "iterations=1000000"
#: Python's arguments for a `lipo` that has time to save after a signal, however loaded the machine is.
LONG_GRACE_PERIOD_PROGRAM = (
    "-c",
    "from lipo_rllib.utils import signal_handling; "
    f"signal_handling.GRACE_PERIOD_SECONDS = signal_handling.FORCED_EXIT_SECONDS = {TIMEOUT_SECONDS}; "
    "import lipo_rllib.__main__",
)


def read_results(run_directory):
    """Return the complete rows of result.json, which a running process can still be appending to."""
    path = run_directory / "result.json"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def read_iterations(run_directory):
    return [row["training_iteration"] for row in read_results(run_directory)]


def read_manifest(run_directory):
    return json.loads((run_directory / "population/population.json").read_text())


def read_saved_iteration(run_directory):
    return read_manifest(run_directory)["weights"]["iteration"]


def hash_files(directory):
    """Return the SHA-256 digest of each file below `directory`, by relative path."""
    return {
        str(path.relative_to(directory)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in directory.rglob("*")
        if path.is_file()
    }


def wait_until(condition, get_failure_message=lambda: "", interval_seconds=0.05):
    """Poll `condition` until it is true, and return its value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, get_failure_message()
        time.sleep(interval_seconds)
    return value


def find_tagged_processes(variable_name):
    """Return the running processes that inherited the environment variable `variable_name`."""
    tagged_processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if variable_name in process.environ() and process.status() != psutil.STATUS_ZOMBIE:
                tagged_processes.append(process)
    return tagged_processes


def find_descendants(pid):
    with suppress(psutil.Error):
        return psutil.Process(pid).children(recursive=True)
    return []


def filter_running_processes(processes, excluded_text=None):
    """Return the `processes` that are running, except those with `excluded_text` in their command line."""
    running_processes = []
    for process in processes:
        with suppress(psutil.Error):
            is_excluded = (
                excluded_text is not None and excluded_text.lower() in " ".join(process.cmdline()[:3]).lower()
            )
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE and not is_excluded:
                running_processes.append(process)
    return running_processes


class CommandProcess:
    """`lipo` as a subprocess, with its own Ray instance, in its own process group as under a shell."""

    def __init__(self, directory, *arguments, program=("-m", "lipo_rllib")):
        self._tag = f"LIPO_TEST_{uuid4().hex}"
        self.stdout_path = directory / f"{self._tag}.out"
        self.stderr_path = directory / f"{self._tag}.err"
        # Ray's workers overwrite their environment, and the tag in it, with their title.
        self._seen_processes = set()
        env = os.environ | {self._tag: "1", "OMP_NUM_THREADS": "1", "HOME": str(directory)}
        with self.stdout_path.open("w") as stdout, self.stderr_path.open("w") as stderr:
            self.process = subprocess.Popen(
                [sys.executable, *program, *map(str, arguments)],
                cwd=directory,
                env=env,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        for process in self.find_running_processes():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()

    def wait_until(self, condition):
        """Wait for `condition`, and fail if the command exits first."""
        wait_until(lambda: self.process.poll() is not None or condition(), self.stderr_path.read_text)
        assert self.process.poll() is None, self.stderr_path.read_text()
        self._seen_processes.update(find_descendants(self.process.pid))

    def interrupt(self):
        """Send SIGINT to the process group, and return the exit status."""
        os.killpg(self.process.pid, signal.SIGINT)
        return self.wait()

    def wait(self):
        return self.process.wait(TIMEOUT_SECONDS)

    def find_running_processes(self, excluded_text=None):
        """Return the command's processes that are still running."""
        return filter_running_processes(
            {*self._seen_processes, *find_tagged_processes(self._tag)}, excluded_text
        )
