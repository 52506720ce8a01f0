"""The manual's pages, and the code blocks in them."""

import re
import shlex
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK_PATTERN = re.compile(
    r"^ *(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n(?P<fenced>.*?)^ *(?P=fence)$"
    r"|(?<=\n\n)(?P<indented>(?: {4}[^\n]*\n)+)",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    language: str
    code: str

    @property
    def file_name(self):
        """The file that the reader saves the block as, which a comment on its first line names."""
        match = re.match(r"# (\w+\.(?:py|yaml))\n", self.code)
        return match and match[1]

    def parse_commands(self):
        lines = self.code.replace("\\\n", " ").splitlines() if self.language == "sh" else []
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def parse_blocks(text):
    """Return a page's blocks in order. An indented block holds shell commands."""
    return [
        Block(match["language"], dedent(match["fenced"]))
        if match["fence"]
        else Block("sh", dedent(match["indented"]))
        for match in BLOCK_PATTERN.finditer(text)
    ]


def remove_blocks(text):
    return BLOCK_PATTERN.sub("", text)
