"""Follows a page from top to bottom in this process, at small sizes."""

import asyncio
import io
import re
import shlex
import shutil
import signal
import sys
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from threading import Event

import aiohttp
import pytest
from manual_parser import PAGES, ROOT, parse_blocks

from lipo_rllib import Population
from lipo_rllib.cli.main import main
from lipo_rllib.play.server import Server

#: The commands that are not run, by how they start, and why. The scripts that they name must exist.
SKIPPED_COMMANDS = {
    "pip install": "needs a package index. .ci/run and .ci/installs install the package and its extras",
    "scripts/setup": "installs. .ci/run starts with it",
    ". .venv/bin/activate": "changes only the reader's shell",
    "scripts/test": "runs these tests",
    ".ci/run": "runs these tests",
    ".venv/bin/python scripts/settings_page.py": "would rewrite a page. test_docs_links.py runs the script",
    "wandb login": "needs an account",
    "eval '$(cluster/local.sh start)'": "tests/cluster starts this cluster",
    "cluster/local.sh stop": "tests/cluster stops it",
    "python benchmarks/": "measures for minutes, and means nothing at a small size",
}
#: The `lipo` commands that are run only up to where they would start training, by a pattern, and why.
VALIDATED_COMMANDS = {
    r"^ray job submit": "tests/cluster submits a run and a sweep",
    r"^lipo sweep (?!tune_configs/pmr-circle.yaml)": "a worker takes seconds to start, so one sweep is run",
}
SMALL_SETTINGS = {
    "iterations": 2,
    "population_size": 2,
    "hidden_sizes": [8],
    "self_play_games": 2,
    "cross_play_games": 2,
    "probe_games": 2,
    "num_epochs": 1,
    "num_minibatches": 1,
}
#: What is added to each command. Of two values for an option or a setting, the later wins.
EXTRA_ARGUMENTS = {
    "train": ["num_env_runners=0"],
    "evaluate": ["--episodes=2"],
    "report": ["--episodes=2", "--animations=0"],
    "play": ["--port=0"],
    "study": ["--check"],  # tests/studies runs both kinds
}
#: What is replaced in Python blocks.
CODE_REPLACEMENTS = {
    "while not algo.is_finished": "for _ in range(2)",
    "while not trainer.is_finished": "for _ in range(2)",
    '"training_iteration": 50': '"training_iteration": 2',
    "reuse_actors=True": "reuse_actors=True, max_concurrent_trials=1",
    "episodes=500": "episodes=2",
    "animations=0": "animations=0, episodes=2",
}
READER_FILES = {
    block.file_name: block.code
    for page in PAGES
    for block in parse_blocks(page.read_text())
    if block.file_name
}


class TrainingStarted(BaseException):
    pass


def copy_reader_files(directory):
    """Create what a reader has: some of the clone, and the files that the manual says to save."""
    for pattern in ("tune_configs/*", "examples/*.yaml", "results/*.csv", "tests/data/*-human-games.json.gz"):
        for path in ROOT.glob(pattern):
            parent = directory / path.parent.relative_to(ROOT)
            parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, parent)
    for name, code in READER_FILES.items():
        (directory / name).write_text(code)


def run_page(text, directory):
    """Runs the blocks of a page, and fails on one that it has no way to run."""
    blocks = parse_blocks(text)
    scope = {}
    arguments = {word for block in blocks for words in block.parse_commands() for word in words}
    with _use_working_directory(directory):
        for block in blocks:
            if block.language == "sh":
                for words in block.parse_commands():
                    _run_command(words)
            elif block.language == "python":
                _run_python(block.code, scope)
            elif block.language == "yaml":
                assert block.file_name in arguments, (
                    f"name this file in a comment, and use it in a command:\n{block.code}"
                )
            else:
                assert block.language == "text", (
                    f"say which of sh, python, yaml or text this is:\n{block.code}"
                )
                assert not re.search(r"^(lipo|python|ray) ", block.code, re.M), f"this is sh:\n{block.code}"
        if "algo" in scope:
            scope["algo"].stop()


@contextmanager
def _use_working_directory(directory):
    hangup_handler = signal.getsignal(signal.SIGHUP)  # which `lipo play` takes over
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.syspath_prepend(directory)
        patch.setattr(Server, "serve", _serve_one_key)
        patch.setattr(
            "lipo_rllib.training.method_factory.VALIDATION_STEPS", 1
        )  # so one episode, of which a study plays hundreds
        # These take longer than the training that they end, and `lipo report` is run.
        for command in ("train", "sweep"):
            patch.setattr(f"lipo_rllib.cli.{command}.write_closing_report", lambda *_: None)
        try:
            yield
        finally:
            signal.signal(signal.SIGHUP, hangup_handler)
            for name in READER_FILES:
                if name.endswith(".py"):
                    sys.modules.pop(name.removesuffix(".py"), None)


def _run_python(code, scope):
    for original, replacement in CODE_REPLACEMENTS.items():
        code = code.replace(original, replacement)
    with redirect_stdout(io.StringIO()) as output:
        exec(code, scope)
    for expected in re.findall(r"# prints: (.*)", code):
        assert expected in output.getvalue().splitlines(), f"this does not print {expected}:\n{code}"


def _run_command(words):
    if words[0] == "scripts/lipo":  # `lipo`, after the set-up
        words = ["lipo", *words[1:]]
    line = shlex.join(words)
    if words[0] != "lipo":
        for script in re.findall(r"(?:scripts|benchmarks|cluster|\.ci)/[\w.-]+", line):
            assert (ROOT / script).exists(), f"there is no {script}"
        if line.startswith(tuple(SKIPPED_COMMANDS)):
            return
        assert " -- python -m lipo_rllib " in line, (
            f"give a reason in SKIPPED_COMMANDS, or a way to run: {line}"
        )
        words = words[words.index("lipo_rllib") :]
    # A local directory stands in for a bucket. tests/storage has an S3 server.
    arguments = [re.sub(r"^\w+://([^?]*).*", rf"{Path.cwd().as_uri()}/\1", word) for word in words[1:]]
    if any(re.search(pattern, line) for pattern in VALIDATED_COMMANDS):
        _validate_lipo(arguments, line)
    else:
        _run_lipo(_shrink_arguments(arguments), line)


def _shrink_arguments(arguments):
    """The page's own settings stay, but `iterations` is just enough to extend a tiny run."""
    command, overridden_names = arguments[0], {word.partition("=")[0] for word in arguments}
    words = [
        re.sub(r"^iterations=\d+$", f"iterations={SMALL_SETTINGS['iterations'] + 1}", word)
        for word in arguments
    ]
    if command == "generalist":
        overridden_names.add("population_size")
    if command == "sweep":
        words += ["seeds=1", "lambda_xp={grid_search: [0, 1]}", "max_concurrent_trials=1"]
    if command in ("train", "generalist", "sweep") and not arguments[1].endswith("/config.yaml"):
        words += [f"{key}={value}" for key, value in SMALL_SETTINGS.items() if key not in overridden_names]
    return words + EXTRA_ARGUMENTS.get(command, [])


def _run_lipo(arguments, line):
    with redirect_stdout(io.StringIO()) as output:
        status = main(arguments)
    assert status == 0 and output.getvalue().strip(), line
    if arguments[0] in ("train", "generalist"):
        directory = re.search(r"Population\.load\('(.*)'\)", output.getvalue())[1]
        assert Population.load(directory).iteration >= SMALL_SETTINGS["iterations"], line


def _validate_lipo(arguments, line):
    def stop(*arguments, **options):
        raise TrainingStarted

    with pytest.MonkeyPatch.context() as patch, pytest.raises(TrainingStarted):
        patch.setattr("lipo_rllib.rllib.ray_runtime.start_ray", stop)
        patch.setattr("lipo_rllib.training.trainer.Trainer.__init__", stop)
        pytest.fail(f"status {main(arguments)}: {line}")


async def _serve_one_key(server, listener, should_stop, serve=Server.serve):
    """A person opens the game, presses a key, and stops the command."""
    done = Event()
    serving = asyncio.create_task(serve(server, listener, done.is_set))
    try:
        async with aiohttp.ClientSession() as session:
            websocket = await session.ws_connect(
                f"http://127.0.0.1:{listener.getsockname()[1]}/game?participant=P07"
            )
            await websocket.receive()
            await websocket.send_json({"key": "up"})
            assert (await websocket.receive_json())["episode"]["steps"] == 1
    finally:
        done.set()
        await serving
