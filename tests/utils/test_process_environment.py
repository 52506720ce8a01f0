"""Temporary changes to environment variables and standard error, and the command's exit."""

import io
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from lipo_rllib.cli.main import main
from lipo_rllib.utils.process_environment import override_environment, suppress_stderr

EXIT_SCRIPT = """
import atexit, sys
atexit.register(lambda: print("earlier exit hook", file=sys.stderr))
from lipo_rllib.cli.main import main
status = main(["train", "no-such-environment"])
import triton
sys.exit(status)
"""


def test_environment_is_restored_after_an_error(monkeypatch):
    monkeypatch.setenv("LIPO_SET", "old")
    with pytest.raises(KeyError), override_environment({"LIPO_SET": "a", "LIPO_UNSET": "b"}):
        assert (os.environ["LIPO_SET"], os.environ["LIPO_UNSET"]) == ("a", "b")
        raise KeyError
    assert (os.environ["LIPO_SET"], os.environ.get("LIPO_UNSET")) == ("old", None)


def test_stderr_is_suppressed_only_within_the_block(capfd):
    with suppress_stderr():
        os.write(2, b"inside")
    os.write(2, b"after")
    assert capfd.readouterr().err == "after"


def test_command_escapes_characters_that_the_stream_cannot_encode(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr(sys, "stderr", stream)
    assert main(["train", "première"]) == 2
    assert rb"premi\xe8re" in stream.buffer.getvalue()


@pytest.mark.skipif(find_spec("triton") is None, reason="this build of torch has no triton")
def test_command_exits_without_nanobind_leak_reports():
    process = subprocess.run([sys.executable, "-c", EXIT_SCRIPT], capture_output=True, text=True)
    assert process.returncode == 2
    assert "nanobind" not in process.stderr
    assert process.stderr.endswith("earlier exit hook\n")
