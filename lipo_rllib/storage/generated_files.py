"""The manifest of the files that lipo generated in a directory, which are the only ones that it replaces."""

import hashlib
import re
from collections.abc import Callable, Collection
from pathlib import PurePosixPath

from pydantic import BaseModel, ValidationError

from lipo_envs import InputError
from lipo_rllib.config.yaml_io import format_yaml, parse_yaml

MANIFEST_FILE = ".lipo-files.json"
LOCK_FILE = ".lock"
#: Directories of format 1 have no manifest.
DIRECTORY_FORMAT_VERSION = 2
UTF8_BOM = b"\xef\xbb\xbf"
STUDY_CSV_HEADER = re.compile(rb"(game,method,population_size|stage,game,size),.*,digest\b")
FORMAT_1_PATTERNS = {
    "report.html": re.compile("(?s)<!doctype html>.{0,1000} · lipo report</title>".encode()),
    "results.csv": re.compile(rb".*seeds,finished,stopped_early,score_mean,.*_return_std\r?\n"),
    "trials.csv": re.compile(rb".*seed,folder,state,training_iteration,.*,failure\r?\n"),
    "best.yaml": re.compile(rb"env: .*\n([^#\n].*\n)+wandb_group: [^#\n]*\n\Z"),
    "stopped-early.json": re.compile(rb"\["),
}


class GeneratedFileManifest(BaseModel):
    """For each file name, the checksums of the contents that lipo wrote.

    A name has the checksums from before and after its latest write, so an interrupted write leaves it valid.
    """

    format_version: int = DIRECTORY_FORMAT_VERSION
    files: dict[str, list[str]] = {}

    def matches_content(self, name: str, content: bytes) -> bool:
        return _compute_checksum(content) in self.files.get(name, ())

    def record_contents(self, name: str, *contents: bytes | None) -> None:
        self.files[name] = sorted({_compute_checksum(content) for content in contents if content is not None})


def parse_manifest(content: bytes, display_path: str) -> GeneratedFileManifest:
    """Parse the manifest file. Raises InputError if it is corrupt or has a newer format."""
    try:
        manifest = GeneratedFileManifest.model_validate_json(content.removeprefix(UTF8_BOM))
    except ValidationError:
        raise InputError(f"{display_path} is corrupt. Delete it, and it is created again") from None
    validate_format_version(manifest.format_version, DIRECTORY_FORMAT_VERSION, display_path)
    return manifest


def validate_format_version(version: int, max_version: int, display_path: str) -> None:
    """Raise InputError if a stored file's format `version` is newer than `max_version`."""
    if version > max_version:
        raise InputError(
            f"{display_path} has format version {version}, and this lipo-rllib reads up to {max_version}. "
            "Upgrade lipo-rllib"
        )


def migrate_directory(names: Collection[str], read_file: Callable[[str], bytes]) -> GeneratedFileManifest:
    """Build the manifest of a format 1 directory, whose generated files are identified by their content.

    Args:
        names: The files in the directory and in its `figures/`.
        read_file: Returns the content of one of `names`.
    """

    def is_study_csv(name: str) -> bool:
        return name in names and bool(STUDY_CSV_HEADER.match(read_file(name).removeprefix(UTF8_BOM)))

    is_experiment = LOCK_FILE in names or is_study_csv("study.csv")
    if "trials.csv" in names and FORMAT_1_PATTERNS["trials.csv"].match(read_file("trials.csv")):
        is_experiment = True

    def is_figure_name(path: PurePosixPath) -> bool:
        if path.parent.name == "figures" or (path.stem == "study" and is_experiment):
            return True
        return is_study_csv(f"{path.stem}.csv")

    manifest = GeneratedFileManifest()
    for name in names:
        path = PurePosixPath(name)
        if name in FORMAT_1_PATTERNS:
            if FORMAT_1_PATTERNS[name].match(content := read_file(name)):
                manifest.record_contents(name, content)
        elif name in ("sweep.yaml", "study.yaml") and is_experiment:
            content = read_file(name)
            # A file that the user has edited is recorded without a checksum.
            manifest.record_contents(name, content if _is_generated_yaml(content, name) else None)
        elif path.suffix == ".pdf" and is_figure_name(path):
            content = read_file(name)
            # Matplotlib stamps a PDF with its creation date by default, which lipo turns off.
            if b"/Producer (Matplotlib" in content and b"/CreationDate" not in content:
                manifest.record_contents(name, content)
                png_name = str(path.with_suffix(".png"))
                if png_name in names and b"Matplotlib version" in (image := read_file(png_name)):
                    manifest.record_contents(png_name, image)
    return manifest


def _is_generated_yaml(content: bytes, name: str) -> bool:
    """Return whether `content` is laid out as `format_yaml` would, apart from where lines break."""
    return b"".join(content.split()) == b"".join(format_yaml(parse_yaml(content, name)).encode().split())


def _compute_checksum(content: bytes) -> str:
    """Hash `content` without its BOM and line endings, which git and editors convert."""
    return hashlib.sha256(content.removeprefix(UTF8_BOM).replace(b"\r\n", b"\n")).hexdigest()[:16]
