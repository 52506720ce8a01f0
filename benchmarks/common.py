"""What all the benchmarks share. Imports neither torch nor Ray."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import psutil
from tabulate import tabulate

from lipo_rllib.utils.system_resources import get_available_cpu_count

ROOT = Path(__file__).resolve().parents[1]
LIPO = [sys.executable, "-m", "lipo_rllib"]
CORE_COUNT = get_available_cpu_count()
IDLE_POLL_SECONDS = 0.1
IDLE_TIMEOUT_SECONDS = 3
MAX_IDLE_CPU_PERCENT = 30


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    print(tabulate(list(rows), header, tablefmt="github", disable_numparse=True), end="\n\n", flush=True)


def wait_until_cpu_idle() -> None:
    """Wait up to IDLE_TIMEOUT_SECONDS. Ray's processes continue to import modules after it has started."""
    for _ in range(round(IDLE_TIMEOUT_SECONDS / IDLE_POLL_SECONDS)):
        if sum(psutil.cpu_percent(IDLE_POLL_SECONDS, percpu=True)) < MAX_IDLE_CPU_PERCENT:
            return
