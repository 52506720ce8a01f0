"""Reruns the speed benchmarks, each in its own process, and prints the hardware and their tables as Markdown.

.ci/loopback-only python benchmarks/speed.py [NAME ...] [--jaxmarl PYTHON]

Use an idle machine, and leave OMP_NUM_THREADS unset. A benchmark that fails does not stop the others.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import psutil
from common import CORE_COUNT, print_table

#: Each script's arguments.
BENCHMARKS = {
    "interfaces": [],
    "drivers": [],
    "throughput": [],
    "versus_jax": [],
    "processes": [],
    "encoders": [],
    "shapes": [],
    "growth": [],
    "methods": ["--rounds", "2"],
    "environments": ["--seconds", "0.3"],
    "adapter": [],
    "sweep": ["--workers", str(CORE_COUNT)],
    "scaling": [],
    "play": ["overcooked/lipo", "--keys", "100"],
}


def describe_machine() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo").read_text()
    model = next(iter(re.findall(r"model name\s*: (.*)", cpuinfo)), platform.machine())
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "ray", "numba"))
    return {
        "CPU": f"{model}, {'with' if 'bf16' in cpuinfo else 'without'} bfloat16",
        "cores": str(CORE_COUNT),
        "memory": f"{psutil.virtual_memory().total / 1e9:.0f} GB",
        "software": f"Python {platform.python_version()}, {packages}",
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "unset"),
        "load before starting": f"{psutil.cpu_percent(0.5):.0f}%",
    }


def run_benchmark(name: str, script_arguments: list[str]) -> bool:
    """Return whether the script succeeded. Its standard error is shown only if not."""
    print(f"## {name}\n\n    {' '.join([f'python benchmarks/{name}.py', *script_arguments])}\n", flush=True)
    start_time = time.perf_counter()
    script = Path(__file__).with_name(f"{name}.py")
    process = subprocess.run([sys.executable, script, *script_arguments], stderr=subprocess.PIPE, text=True)
    if process.returncode:
        print("**It failed.**\n", flush=True)
        print(process.stderr, file=sys.stderr)
    print(f"{name} took {time.perf_counter() - start_time:.0f} s", file=sys.stderr)
    return not process.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"any of {', '.join(BENCHMARKS)}")
    parser.add_argument("--jaxmarl", metavar="PYTHON", help="for versus_jax, which says how to make it")
    arguments = parser.parse_args()
    if unknown_names := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown_names[0]!r}. Choose from {', '.join(BENCHMARKS)}")
    selected = {name: BENCHMARKS[name] for name in arguments.names or BENCHMARKS}
    if "versus_jax" in selected and arguments.jaxmarl:
        selected["versus_jax"] = [arguments.jaxmarl]
    elif "versus_jax" in arguments.names:
        parser.error("versus_jax needs --jaxmarl")
    elif selected.pop("versus_jax", None) is not None:
        print("versus_jax is left out, since it needs --jaxmarl", file=sys.stderr)
    print("## Machine\n")
    print_table(["property", "value"], describe_machine().items())
    if failed := [
        name for name, script_arguments in selected.items() if not run_benchmark(name, script_arguments)
    ]:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
