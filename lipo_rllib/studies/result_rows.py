"""The rows of study.csv, in what both kinds of study share. Imports neither torch nor Ray."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from lipo_envs import InputError
from lipo_rllib.storage.generated_files import STUDY_CSV_HEADER, UTF8_BOM, validate_format_version
from lipo_rllib.utils.csv_io import format_csv, parse_csv
from lipo_rllib.utils.validation_errors import format_validation_error

#: A row without `format_version` has format 1, which has no fingerprint.
ROW_FORMAT_VERSION = 2


class ResultRow(BaseModel):
    """The result of one task. Columns that the user adds are kept as extra fields.

    Attributes:
        digest: The task's digest when the row was written.
        fingerprint: Its fingerprint then, as NAME=VALUE words.
        outdated: True if the latest command found that the row comes from another environment, or other code.
    """

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)

    digest: str
    fingerprint: str | None = None
    outdated: bool | None = None
    format_version: int | None = None

    @property
    def key(self) -> Any:
        """The key of the row's task."""
        raise NotImplementedError

    def get_sort_key(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def parse_fingerprint(self) -> dict[str, str]:
        return dict(word.partition("=")[::2] for word in (self.fingerprint or "").split())

    def to_record(self) -> dict[str, Any]:
        """Return the cells by column, ending with those of this base class that have a value."""
        record = self.model_dump()
        shared_cells = {name: record.pop(name) for name in ResultRow.model_fields}
        return record | {name: value for name, value in shared_cells.items() if value is not None}


def read_rows[Row: ResultRow](row_class: type[Row], path: Path, display_path: str | None = None) -> list[Row]:
    """Return the rows of a CSV file, or none if it does not exist.

    Raises:
        InputError: If the file holds anything but rows of `row_class`, in a format that can be read.
    """
    display_path = display_path or str(path)
    content = path.read_bytes() if path.exists() else b""
    rows = []
    for line_number, record in parse_csv(content, display_path):
        location = f"{display_path}, line {line_number}"
        if (version := record.get("format_version", "")).isdecimal():
            validate_format_version(int(version), ROW_FORMAT_VERSION, location)
        try:
            rows.append(row_class.model_validate(record))
        except ValidationError as error:
            raise InputError(
                f"{location} is no row of a study: {format_validation_error(error):.200}"
            ) from None
    content = content.removeprefix(UTF8_BOM).strip()
    if content and not rows and not STUDY_CSV_HEADER.match(content):
        raise InputError(f"{display_path} does not have the columns of a study")
    return rows


def format_rows(rows: Iterable[ResultRow]) -> bytes:
    return format_csv([row.to_record() for row in rows])


def merge_rows[Row: ResultRow](rows: Iterable[Row], is_preferred: Callable[[Row], bool] = bool) -> list[Row]:
    """Return one row for each task, in a fixed order: the last that is preferred, or else the last."""
    rows_by_key = {row.key: row for row in sorted(rows, key=is_preferred)}
    return sorted(rows_by_key.values(), key=lambda row: row.get_sort_key())


def group_by[Item, Key](items: Iterable[Item], get_key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return dict(groups)
