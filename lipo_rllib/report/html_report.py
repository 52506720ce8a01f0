"""The content of a report, its HTML page and its figure files."""

import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from lipo_rllib.figures import encode_figure
from lipo_rllib.storage.output_directory import OutputDirectory
from lipo_rllib.utils.secrets import redact_secrets, redact_text

PAGE_FILE = "report.html"
FIGURES_DIRECTORY = "figures"
FIGURE_FORMATS = ("pdf", "png")
FIGURE_DPI = 300
#: CSS pixels per inch of a figure: preferred, and the least before the figure scrolls sideways.
PIXELS_PER_INCH = 135
MIN_PIXELS_PER_INCH = 100


@dataclass(frozen=True)
class Diagnosis:
    """A verdict in sentences. In `advice`, which holds no text of the user's, backticks mark code."""

    headline: str
    findings: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CaptionedFigure:
    """`name` is the stem of the figure's files.

    If `figure` is wider than a paper's column, `narrow_figure` replaces it on small screens and in files.
    """

    name: str
    figure: Figure
    title: str
    caption: str
    narrow_figure: Figure | None = None


@dataclass(frozen=True)
class Animation:
    gif: bytes
    title: str
    caption: str


@dataclass(frozen=True)
class Section:
    """The first row of `table` is its header. Each group of `animations` is laid out side by side."""

    title: str
    text: str = ""
    verdict: Diagnosis | None = None
    figures: Sequence[CaptionedFigure] = ()
    table: Sequence[Sequence[str]] = ()
    animations: Sequence[Sequence[Animation]] = ()
    settings: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True, repr=False)
class Report:
    """`directory` is where the report is saved. Without a `title`, the page is named after it."""

    directory: OutputDirectory
    facts: list[str]
    verdict: Diagnosis
    sections: list[Section]
    title: str | None = None

    @property
    def figures(self) -> dict[str, Figure]:
        """The matplotlib figures by name."""
        return {
            captioned.name: captioned.narrow_figure or captioned.figure
            for section in self.sections
            for captioned in section.figures
        }

    def render_html(self) -> str:
        """Return the self-contained page. All of its text is escaped, and its secrets are redacted."""
        templates = Environment(
            loader=PackageLoader("lipo_rllib.report"),
            autoescape=True,
            undefined=StrictUndefined,
            finalize=_redact_output,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters |= {
            "data_url": _encode_data_url,
            "encode_figure": encode_figure,
            "mark_code": _mark_code,
            "redact_named": _redact_named_value,
        }
        return templates.get_template("page.html").render(
            report=self,
            title=self.title or get_short_name(self.directory),
            pixels_per_inch=PIXELS_PER_INCH,
            min_pixels_per_inch=MIN_PIXELS_PER_INCH,
        )

    def save(self) -> str:
        """Write report.html, and return its path.

        Raises:
            InputError: If a report.html exists that lipo did not write, or that was edited since.
        """
        return self.directory.write_file(PAGE_FILE, self.render_html().encode(errors="replace"))

    def save_figures(self) -> list[str]:
        """Write each figure as PDF and PNG into figures/, and return the paths.

        Raises:
            InputError: If one of the files exists and lipo did not write it. Then none is written.
        """
        files = {
            f"{FIGURES_DIRECTORY}/{name}.{file_format}": (figure, file_format)
            for name, figure in self.figures.items()
            for file_format in FIGURE_FORMATS
        }
        self.directory.validate_replaceable(files)
        return [
            self.directory.write_file(name, encode_figure(figure, file_format, FIGURE_DPI))
            for name, (figure, file_format) in files.items()
        ]

    def __repr__(self) -> str:
        figure_names = ", ".join(self.figures)
        return f"<Report of {self.directory.display_name}: {self.verdict.headline} Figures: {figure_names}>"


def get_short_name(directory: OutputDirectory) -> str:
    """Return the directory's name without its parents, which a shared report should not reveal."""
    path = directory.path.resolve()
    return f"{path.parent.name}/{path.name}" if path.name == "population" else path.name


def _redact_output(value: Any) -> Any:
    return redact_text(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _redact_named_value(value: str, name: str) -> str:
    (redacted_value,) = redact_secrets({name: value}).values()
    return redacted_value


def _encode_data_url(content: bytes, image_type: str) -> Markup:
    return Markup(f"data:image/{image_type};base64,{b64encode(content).decode()}")


def _mark_code(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(redact_text(text)))))
