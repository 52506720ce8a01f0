"""The command line: parses arguments, runs a command and prints. Heavy imports follow input validation."""

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TextIO

from lipo_envs import InputError
from lipo_rllib.cli.shared_arguments import IncompleteError
from lipo_rllib.utils.atomic_write import format_error
from lipo_rllib.utils.process_environment import STDERR_FILENO, get_openmp_environment, redirect_to_null
from lipo_rllib.utils.signal_handling import INTERRUPTED_EXIT_STATUS, InterruptHandler

FAILURE_EXIT_STATUS = 1
INPUT_ERROR_EXIT_STATUS = 2

#: Each command is a module of this package, with `add_arguments(parser)` and `run(arguments, interrupts)`.
COMMANDS = {
    "train": "train a population",
    "evaluate": "play a population's members with each other, or with held-out partners",
    "report": "write the report.html of a run, a sweep or a study",
    "play": "play with a member yourself, in the browser",
    "generalist": "train one agent to work with frozen partners",
    "clone": "clone people's behaviour from recorded episodes, as a population",
    "sweep": "train with many settings, and compare them",
    "study": "compare methods, as the paper does",
    "export": "write each member as an ONNX model",
}


class _BrokenPipeSafeStream:
    """Wraps a standard stream. After a write error, as under `| head`, it discards further output."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or io.StringIO()
        self.error: OSError | None = None

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except UnicodeEncodeError:  # the locale's encoding lacks a character
            self.write(text.encode("ascii", "backslashreplace").decode())
        except OSError as error:
            self.error = error
            redirect_to_null(self._stream.fileno())  # which also takes what Python flushes at exit
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (by default `sys.argv[1:]`).

    Returns:
        The exit status: 0, 1 if the work failed, 2 for bad input or an unusable file, or 130 if interrupted.
    """
    stdout = _BrokenPipeSafeStream(sys.stdout)
    stderr = _BrokenPipeSafeStream(sys.stderr)
    with redirect_stdout(stdout), redirect_stderr(stderr):  # type: ignore[type-var]
        status = _run_command(_parse_arguments(sys.argv[1:] if argv is None else argv))
        if stdout.error and not isinstance(stdout.error, BrokenPipeError):
            _print_error(OSError(f"cannot write the output: {stdout.error.strerror}"))
            return INPUT_ERROR_EXIT_STATUS
        return status


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="lipo", description="Diverse partners for cooperative agents.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, description in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=description)
        if name in argv[:1]:  # only the selected command's module is imported
            module = import_module(f"lipo_rllib.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run_command=module.run)
    arguments, remaining_arguments = parser.parse_known_args(argv)
    if remaining_arguments:  # argparse stops collecting KEY=VALUE at the first option
        if "settings" not in arguments or any(argument.startswith("-") for argument in remaining_arguments):
            parser.error(f"unrecognized arguments: {' '.join(remaining_arguments)}")
        arguments.settings = [*arguments.settings, *remaining_arguments]
    return arguments


def _run_command(arguments: argparse.Namespace) -> int:
    _configure_interpreter()
    interrupts = InterruptHandler()
    try:
        # What a user's environment prints must not get into the command's output.
        with interrupts.handle_signals(), redirect_stdout(sys.stderr):
            # As under `python -m`, an environment or an agent can be a module in the working directory.
            sys.path.append(str(Path.cwd()))
            output = arguments.run_command(arguments, interrupts)
    except (InputError, OSError) as error:
        _print_error(error)
        return INPUT_ERROR_EXIT_STATUS
    except FloatingPointError as error:
        _print_error(error)
        return FAILURE_EXIT_STATUS
    except IncompleteError as error:
        print(error.output)
        _print_error(error)
        return FAILURE_EXIT_STATUS
    except KeyboardInterrupt as error:
        _print_error(error)
        return INTERRUPTED_EXIT_STATUS
    print(output)
    return 0


@cache
def _configure_interpreter() -> None:
    # A full collection traverses all of torch and Ray, and Python would run many while they are imported.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(_skip_final_collections)
    os.environ.update(get_openmp_environment())


def _skip_final_collections() -> None:
    """Leave all objects to the operating system. This runs after the exit hooks of later imports.

    nanobind, which triton uses, reports uncollected objects as leaks on the standard error descriptor. So
    that descriptor is discarded from here on, and `sys.stderr` writes to a duplicate of it.
    """
    gc.freeze()
    if sys.__stderr__ is not None and sys.stderr == sys.__stderr__:
        sys.__stderr__.flush()
        sys.stderr = open(os.dup(STDERR_FILENO), "w", buffering=1, closefd=False)  # noqa: SIM115
    redirect_to_null(STDERR_FILENO)


def _print_error(error: BaseException) -> None:
    print(f"lipo: {format_error(error)}", file=sys.stderr)
