"""Read tables as people save them: any usual separator, xlsx, comments, titles and empty rows."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline_lib.study.errors import StudyError, listing

SEPARATORS = "\t,;|"
HEADER_WITHIN = 50
LARGEST_BYTES = 2**30
# A spreadsheet would run these as formulas, unless an apostrophe comes first. A bare sign or a number is harmless.
FORMULA = re.compile(r"[=@\t\r]|[-+](?![-+]*$|[\d.]+$)")


def column_key(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Each row's number in the file."""

    def find(self, column: str | int) -> int | None:
        """The index of a column given by name, in any letter case, or by position from 1."""
        if isinstance(column, int):
            return column - 1 if 0 < column <= len(self.header) else None
        found = [at for at, name in enumerate(self.header) if column_key(name) == column_key(column)]
        found = [at for at in found if self.header[at] == column] or found
        if any(row[at] != row[found[0]] for at in found[1:] for row in self.rows):
            raise StudyError(f'{self.name}: {len(found)} columns are called "{column}". Rename all but one.')
        return found[0] if found else None

    def values(self, column: str | int) -> list[str]:
        at = self.find(column)
        if at is None:
            raise StudyError(f'{self.name}: no column "{column}" among {listing(self.header, 12)}. Add it.')
        return [row[at] for row in self.rows]

    def place(self, row: int) -> str:
        return f"{self.name}, row {self.lines[row]}"


def read_table(path: Path, expected: Iterable[str | int]) -> Table:
    """The header is the early row with the most `expected` names. With positions only, there is none."""
    expected = list(expected)
    keys = {column_key(name) for name in expected if isinstance(name, str)}
    try:
        if path.stat().st_size > LARGEST_BYTES:
            raise StudyError(f"{path.name}: tables above 1 GB are not read. Keep only the columns in use.")
        readings = list(_sheets(path) if path.suffix.lower() in {".xlsx", ".xlsm"} else _splits(path))
        starts = [[row for _, row in zip(range(HEADER_WITHIN), reading)] for reading in readings]
        found, _, _, best, header = max(
            (
                (len(keys & {column_key(cell) for cell in row}), -index, -line, index, line)
                for index, start in enumerate(starts)
                for line, row in enumerate(start)
            ),
            default=(0, 0, 0, 0, 0),
        )
        if not found:
            widths = [max(map(len, start), default=0) for start in starts]
            best = widths.index(max(widths))
        rows = [[cell.strip() for cell in row] for row in (*starts[best], *readings[best])]
    except OSError as error:
        raise StudyError(f"{path}: {error.strerror}. Check the path.") from None
    except (UnicodeDecodeError, csv.Error, zipfile.BadZipFile) as error:
        raise StudyError(f"{path.name}: not a UTF-8 or xlsx table ({error}). Save it as one.") from None
    if found:
        return _table(path.name, rows[header], rows, header + 1)
    if any(isinstance(name, int) for name in expected):
        return _table(path.name, [f"column {at + 1}" for at in range(max(widths))], rows, 0)
    first = next((row for row in rows if any(row)), [])
    raise StudyError(
        f"{path.name}: no header row with {listing(sorted(keys))}; the file starts with "
        f'{listing(first) or "nothing"}. Name your columns, or give their positions, under "columns".'
    )


def _table(name: str, header: list[str], rows: list[list[str]], start: int) -> Table:
    kept, lines = [], []
    for line, row in enumerate(rows[start:], start + 1):
        comment = bool(row) and row[0].startswith("#") and not any(row[1:])
        if not any(row) or comment or row == header:
            continue
        if any(row[len(header) :]):
            raise StudyError(f"{name}, row {line}: more cells than the header. Quote cells that hold the separator.")
        row = [cell[1:] if cell[:1] == "'" and FORMULA.match(cell, 1) else cell for cell in row]
        kept.append(row + [""] * (len(header) - len(row)))
        lines.append(line)
    return Table(name, header, kept, lines)


def _splits(path: Path) -> Iterator[Iterator[list[str]]]:
    text = path.read_text(encoding="utf-8-sig")
    for separator in SEPARATORS:
        yield _closed_quotes(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), separator)


def _closed_quotes(rows: Iterator[list[str]], separator: str) -> Iterator[list[str]]:
    """A stray quote swallows the rows after it, which would silently drop slides."""
    widest = 0
    for row in rows:
        if widest > 1 and any(cell.count(separator) >= widest - 1 for cell in row if "\n" in cell):
            raise csv.Error("a quotation mark is never closed")
        widest = max(widest, len(row))
        yield row


def _sheets(path: Path) -> Iterator[Iterator[list[str]]]:
    import openpyxl  # slow to import, and seldom needed

    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    for sheet in book.worksheets:
        sheet.reset_dimensions()
        yield ([_cell_text(cell.value, cell.number_format) for cell in row] for row in sheet.iter_rows())


def _cell_text(value: object, number_format: str | None) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) and number_format and set(number_format) == {"0"}:
        return str(value).zfill(len(number_format))  # Excel shows 007 and stores 7
    return "" if value is None else str(value)
