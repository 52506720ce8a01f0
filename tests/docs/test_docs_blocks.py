"""The manual's commands and code work. block_runner.py shrinks them, and says which are skipped."""

import re
import shlex
import shutil

import pytest
from block_runner import (
    CODE_REPLACEMENTS,
    READER_FILES,
    SKIPPED_COMMANDS,
    VALIDATED_COMMANDS,
    copy_reader_files,
    run_page,
)
from manual_parser import PAGES, ROOT, Block, parse_blocks

FIRST_PAGE = ROOT / "docs/getting-started.md"


@pytest.fixture(scope="module")
def first_page_directory(local_ray, tmp_path_factory):
    """The directory of a reader who has followed the first page. The other pages use its runs."""
    copy_reader_files(directory := tmp_path_factory.mktemp("started"))
    run_page(FIRST_PAGE.read_text(), directory)
    return directory


def test_the_first_page_leaves_what_it_says(first_page_directory):
    assert {path.name for path in (first_page_directory / "runs").iterdir()} == {
        "pmr-circle",
        "agent",
        "held-out",
    }
    assert (first_page_directory / "runs/pmr-circle/figures/cross-play.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != FIRST_PAGE and parse_blocks(page.read_text())],
    ids=lambda page: page.name,
)
def test_a_reader_can_follow(page, first_page_directory, tmp_path):
    run_page(page.read_text(), shutil.copytree(first_page_directory, tmp_path / "reader"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```sh\nmake all\n```", "SKIPPED_COMMANDS"),
        ("Run:\n\n    make all\n", "SKIPPED_COMMANDS"),
        ("```sh\npython benchmarks/gone.py\n```", "there is no"),
        ("```sh\nlipo train cmg-toy colour=red\n```", "lipo train"),
        ("```sh\nlipo sweep tune_configs/cmg-s.yaml colour=red\n```", "status 2"),
        ("```python\nprint(1)  # prints: 2\n```", "does not print"),
        ("```yaml\nenv: cmg-toy\n```", "name this file"),
        ("```yaml\n# unused.yaml\nenv: cmg-toy\n```", "name this file"),
        ("```bash\nlipo --help\n```", "say which"),
        ("```text\nlipo --help\n```", "this is sh"),
    ],
)
def test_a_block_that_is_wrong_or_cannot_be_run_fails(text, message, tmp_path):
    copy_reader_files(tmp_path)
    with pytest.raises((AssertionError, pytest.fail.Exception), match=message):
        run_page(text, tmp_path)


def test_blocksare_found_in_lists_and_not_within_each_other():
    text = "1. Run:\n\n   ```sh\n   a \\\n     b  # c\n   ```\n\n```python\nif x:\n\n    y\n```\n"
    first, second = parse_blocks(text)
    assert (first.parse_commands(), second) == ([["a", "b"]], Block("python", "if x:\n\n    y\n"))


def test_each_exception_is_still_needed_and_each_file_has_one_text():
    blocks = [block for page in PAGES for block in parse_blocks(page.read_text())]
    lines = [shlex.join(words) for block in blocks for words in block.parse_commands()]
    assert [start for start in SKIPPED_COMMANDS if not any(line.startswith(start) for line in lines)] == []
    assert [
        pattern for pattern in VALIDATED_COMMANDS if not any(re.search(pattern, line) for line in lines)
    ] == []
    assert [
        original for original in CODE_REPLACEMENTS if not any(original in block.code for block in blocks)
    ] == []
    assert [
        block.file_name for block in blocks if block.file_name and block.code != READER_FILES[block.file_name]
    ] == []
