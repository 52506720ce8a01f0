"""Links from the manual, and links to it from the source."""

import re
import subprocess
import sys

import pytest
from manual_parser import PAGES, ROOT, remove_blocks

SOURCE_DIRECTORIES = (
    "benchmarks",
    "cluster",
    "envs",
    "examples",
    "lipo_rllib",
    "scripts",
    "tests",
    "tune_configs",
)


def is_valid_link(directory, link, page=None):
    name, _, anchor = link.partition("#")
    target = directory / name if name else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", remove_blocks(target.read_text()), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_settings_page_matches_the_code():
    page = subprocess.check_output([sys.executable, ROOT / "scripts/settings_page.py"], text=True)
    assert (ROOT / "docs/settings.md").read_text() == page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_are_valid(page):
    links = re.findall(r"\]\((?!http)([^)]+)\)", remove_blocks(page.read_text()))
    assert [link for link in links if not is_valid_link(page.parent, link, page)] == []


def test_the_pages_that_the_source_names_exist():
    paths = [path for name in SOURCE_DIRECTORIES for path in (ROOT / name).rglob("*")]
    texts = [path.read_text() for path in paths if path.suffix in (".py", ".yaml", ".sh")]
    links = {link for text in texts for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", text)}
    assert links
    assert [link for link in links if not is_valid_link(ROOT, link)] == []


def test_setup_cfg_lists_every_package():
    listed = re.findall(
        r"^    (lipo_(?:rllib|envs)[\w.]*)$", (ROOT / "setup.cfg").read_text().split("package_dir")[0], re.M
    )
    roots = [ROOT / "lipo_rllib", ROOT / "envs/lipo_envs"]
    directories = {path.parent.relative_to(root.parent) for root in roots for path in root.rglob("*.py")}
    assert sorted(listed) == sorted(".".join(directory.parts) for directory in directories)
