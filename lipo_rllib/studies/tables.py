"""A table of plain text, as Markdown or LaTeX."""

import re
from dataclasses import dataclass

from tabulate import LATEX_ESCAPE_RULES, tabulate

#: With those of tabulate, the characters that LaTeX would not print as they are.
LATEX_ESCAPES = str.maketrans(LATEX_ESCAPE_RULES | {"|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"})


@dataclass(frozen=True)
class Table:
    """The first of `lines` holds the headings. No text is escaped yet."""

    title: str
    lines: list[list[str]]
    caption: str

    def format_markdown(self) -> str:
        headings, *rows = [list(map(_escape_markdown, line)) for line in self.lines]
        body = tabulate(rows, headings, "github", disable_numparse=True)
        return f"**{_escape_markdown(self.title)}**: {_escape_markdown(self.caption)}\n\n{body}"

    def format_latex(self) -> str:
        """Return a `table` environment, which needs the package booktabs."""
        heading, *rows = [" & ".join(map(_escape_latex, line)) + r" \\" for line in self.lines]
        return "\n".join(
            [
                r"\begin{table}",
                r"\centering",
                rf"\caption{{{_escape_latex(f'{self.title}: {self.caption}')}}}",
                rf"\begin{{tabular}}{{l{'r' * (len(self.lines[0]) - 1)}}}",
                *(r"\toprule", heading, r"\midrule", *rows, r"\bottomrule"),
                r"\end{tabular}",
                r"\end{table}",
            ]
        )


def _escape_markdown(text: str) -> str:
    # A bracket that opens an interval starts no link.
    return re.sub(r"([\\|*<`]|\[(?![-\d.e+]+, [-\d.e+]+\](?!\()))", r"\\\1", _make_printable(text))


def _escape_latex(text: str) -> str:
    return _make_printable(text).translate(LATEX_ESCAPES)


def _make_printable(text: str) -> str:
    return text if text.isprintable() else repr(text)
