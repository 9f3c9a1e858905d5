"""Read tables as people save them: any usual separator, xlsx, comments, titles and empty rows."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from pipeline_lib.study.errors import StudyError, listing
from pipeline_lib.tables.gdc import blank_other_diagnoses

SEPARATORS = "\t,;|"
HEADER_WITHIN = 50
LARGEST_BYTES, LARGEST_STREAMED_BYTES, ROWS_PER_PART = 2**30, 2**35, 50_000
NAME_THE_COLUMNS = 'Name your columns, or give their positions, under "columns".'
# A spreadsheet would run these as formulas, unless an apostrophe comes first. A bare sign or a number is harmless.
FORMULA = re.compile(r"[=@\t\r]|[-+](?![-+]*$|[\d.]+$)")


def column_key(name: str) -> str:
    return "_".join(unicodedata.normalize("NFKC", name).casefold().replace("-", " ").split())


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Each row's number in the file."""
    separator: str = ""
    """Empty for a workbook."""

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


def read_table(path: Path, expected: Iterable[str | int], *, remedy: str = NAME_THE_COLUMNS) -> Table:
    """The header is the early row with the most `expected` names. With positions only, there is none."""
    with _plain_errors(path):
        if path.stat().st_size > LARGEST_BYTES:
            raise StudyError(f"{path.name}: tables above 1 GB are not read. Keep only the columns in use.")
        layout, rows = _open(path, list(expected), remedy)
        table = _filled(layout, rows, range(len(layout.header)))
    blank_other_diagnoses(table.header, table.rows)
    return table


def read_columns(path: Path, wanted: Sequence[str]) -> Iterator[Table]:
    """Those of these columns that a long and wide table has, a part of its rows at a time."""
    with _plain_errors(path):
        if path.stat().st_size > LARGEST_STREAMED_BYTES:
            raise StudyError(f"{path.name}: tables above 32 GB are not read. Keep only the columns in use.")
        layout, rows = _open(path, list(wanted), "Rename its columns.")
        keys = set(map(column_key, wanted))
        columns = [number for number, name in enumerate(layout.header) if column_key(name) in keys]
        yield _filled(layout, islice(rows, ROWS_PER_PART), columns)
        for first in rows:
            yield _filled(layout, chain([first], islice(rows, ROWS_PER_PART)), columns)


@contextmanager
def _plain_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StudyError(f"{path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise StudyError(
            f'{path.name}: it is not UTF-8 text. In your spreadsheet, save it as "CSV UTF-8" or as an .xlsx workbook.'
        ) from None
    except (csv.Error, zipfile.BadZipFile) as error:
        raise StudyError(f"{path.name}: not a UTF-8 or xlsx table ({error}). Save it as one.") from None


def _open(path: Path, expected: list[str | int], remedy: str) -> tuple[Table, Iterator[tuple[int, list[str]]]]:
    """The table without rows, and the numbered rows below its header."""
    keys = {column_key(name) for name in expected if isinstance(name, str)}
    workbook = path.suffix.lower() in {".xlsx", ".xlsm"}
    readings = list(_sheets(path)) if workbook else [_split(path, separator) for separator in SEPARATORS]
    starts = [list(islice(reading, HEADER_WITHIN)) for reading in readings]
    found, _, _, best, line = max(
        (
            (len(keys & {column_key(cell) for cell in row}), -index, -line, index, line)
            for index, start in enumerate(starts)
            for line, row in enumerate(start)
        ),
        default=(0, 0, 0, 0, 0),
    )
    if found:
        header, first_row = [cell.strip() for cell in starts[best][line]], line + 1
    else:
        widths = [max(map(len, start), default=0) for start in starts]
        best, header, first_row = widths.index(max(widths)), [f"column {n + 1}" for n in range(max(widths))], 0
        if not any(isinstance(name, int) for name in expected):
            first = next((row for row in starts[best] if any(row)), [])
            raise StudyError(
                f"{path.name}: no header row with {listing(sorted(keys))}; the file starts with"
                f" {listing(first) or 'nothing'}. {remedy}"
            )
    rows = enumerate(chain(starts[best][first_row:], readings[best]), first_row + 1)
    return Table(path.name, header, [], [], "" if workbook else SEPARATORS[best]), rows


def _filled(layout: Table, rows: Iterable[tuple[int, list[str]]], columns: Sequence[int]) -> Table:
    header, width = [layout.header[column] for column in columns], len(layout.header)
    kept, lines = [], []
    for line, row in rows:
        row += [""] * (width - len(row))
        if row[0].lstrip().startswith("#") and not "".join(row[1:]).strip():
            continue
        if "".join(row[width:]).strip():
            raise StudyError(
                f"{layout.name}, row {line}: more cells than the header. Quote cells that hold the separator."
            )
        cells = [row[column].strip() for column in columns]
        if any(cells) and cells != header:
            kept.append([cell[1:] if cell[:1] == "'" and FORMULA.match(cell, 1) else cell for cell in cells])
            lines.append(line)
    return replace(layout, header=header, rows=kept, lines=lines)


def _split(path: Path, separator: str) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig") as file:
        yield from _closed_quotes(csv.reader(file, delimiter=separator, skipinitialspace=True), separator)


def _closed_quotes(rows: Iterator[list[str]], separator: str) -> Iterator[list[str]]:
    """A stray quote swallows the rows after it, which would silently drop slides."""
    widest = 0
    for row in rows:
        if (
            widest > 1
            and "\n" in "".join(row)
            and any(cell.count(separator) >= widest - 1 for cell in row if "\n" in cell)
        ):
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
