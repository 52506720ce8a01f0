"""`lipo export`."""

from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path

from lipo_envs import InputError
from lipo_rllib.populations import resolver
from lipo_rllib.utils.atomic_write import write_atomically
from lipo_rllib.utils.formatting import format_count
from lipo_rllib.utils.signal_handling import InterruptHandler

REQUIRED_PACKAGES = ("onnx", "onnxscript")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run",
        metavar="RUN",
        help="a run or population directory or its URI, or a selection such as 'RUN[0:4]'",
    )
    parser.add_argument(
        "--out", metavar="DIR", required=True, help="a local directory for the files member_N.onnx"
    )


def run(arguments: Namespace, interrupts: InterruptHandler) -> str:
    if not all(map(find_spec, REQUIRED_PACKAGES)):
        raise InputError(f"lipo export needs the extra `export`: pip install {' '.join(REQUIRED_PACKAGES)}")
    if not arguments.out or "://" in arguments.out:
        raise InputError(f"--out must be a local directory, not {arguments.out!r}")
    output_directory = Path(arguments.out).expanduser()
    if existing_path := min(output_directory.glob("member_*.onnx"), default=None):
        raise InputError(f"{existing_path} exists, and lipo export replaces nothing. Choose another --out")
    population = resolver.resolve_population(arguments.run)
    output_directory.mkdir(parents=True, exist_ok=True)

    from lipo_rllib.populations.onnx_export import serialize_members

    for index, content in enumerate(serialize_members(population)):
        write_atomically(output_directory / f"member_{index}.onnx", content)
    return f"Wrote {format_count(len(population), 'member')} to {output_directory}, as member_N.onnx."
