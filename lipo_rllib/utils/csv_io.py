"""CSV in which text stays text: a cell that a spreadsheet would run as a formula gets a leading `'`."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lipo_envs import InputError
from lipo_rllib.utils.formatting import format_value

BOM = "\ufeff"  # by which spreadsheets detect UTF-8


def format_csv(records: Sequence[Mapping[str, Any]]) -> bytes:
    """Return `records` as CSV, with a column for each key in any of them. None is an empty cell."""
    columns = list(dict.fromkeys(column for record in records for column in record))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_escape_cell, columns))
    writer.writerows([_escape_cell(record.get(column)) for column in columns] for record in records)
    return (BOM + text.getvalue()).encode()


def parse_csv(content: bytes, display_path: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each record's line number and its non-empty cells by column. Concatenated files parse as one.

    Raises:
        InputError: If `content` is not CSV in UTF-8, or a line has the wrong number of cells.
    """
    try:
        reader = csv.reader(io.StringIO(content.decode().replace(BOM, ""), newline=""), strict=True)
        columns: list[str] = []
        for line in filter(any, reader):
            cells = [cell.removeprefix("'") if _is_formula(cell[1:]) else cell for cell in line]
            if not columns or cells[:2] == columns[:2]:
                columns = cells
            elif len(cells) != len(columns):
                raise InputError(
                    f"{display_path}, line {reader.line_num} has {len(cells)} cells, not {len(columns)}"
                )
            else:
                yield reader.line_num, {name: cell for name, cell in zip(columns, cells, strict=True) if cell}
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{display_path} is not CSV in UTF-8: {error}") from None


def _escape_cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    text = format_value(value)
    return "'" + text if _is_formula(text) else text


def _is_formula(text: str) -> bool:
    return text.lstrip("'").lstrip().startswith(("=", "+", "-", "@"))
