"""Which columns a study reads from its tables, and what their cells mean."""

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pipeline_lib.study.config import Config
from pipeline_lib.study.errors import suggestion
from pipeline_lib.study.settings.slides import COARSEST_MPP, FINEST_MPP
from pipeline_lib.tables.events import EventCoding
from pipeline_lib.tables.reading import Table
from pipeline_lib.tables.values import Numbers, is_missing, is_missing_id, name_key

FILE_COLUMNS = ("path", "features", "coords", "mask", "exclude", "annotations", "cells", "concepts")
PATIENT_COLUMNS = ("label", "cohort", "fold", "site", "time", "event")
ID_COLUMNS = ("slide_id", "patient_id")
RANGES = {"mpp": (FINEST_MPP, COARSEST_MPP), "threshold": (0.001, 1.0), "time": (0.0, 1e6), "value": (-1e15, 1e15)}
Row = dict[str, Any]


class Fault(NamedTuple):
    """Stands in a row for a value that cannot be used. It matters only if the case takes part."""

    message: str


class EndpointColumn(NamedTuple):
    endpoint: str
    role: str
    title: str


def endpoint_column(endpoint: str, role: str) -> str:
    """Our name for it."""
    return f"endpoints.{endpoint}.{role}"


def file_named(text: str, folder: Path) -> str:
    """The path that a cell of the sheet means. Relative ones stay so, and moving the study changes no settings."""
    written = os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111
    if not written.isascii():  # macOS stores ü as u and two dots, and a spreadsheet as one letter
        forms = (written, unicodedata.normalize("NFC", written), unicodedata.normalize("NFD", written))
        written = next((form for form in forms if (folder / form).exists()), written)
    return os.path.normpath(folder / written)


def patient_key(row: Row) -> str:
    return name_key(row.get("patient_id", ""))


class Columns:
    """All names are ours, unless they are called theirs. `problems` holds the column of each, and its message."""

    def __init__(self, config: Config, tables: list[Table]) -> None:
        self.config, self.tables = config, tables
        self.problems: list[tuple[str, str]] = []
        self.missing = set(map(name_key, config.missing_values))
        of_maps = [settings.column for settings in config.concepts.values() if settings.column]
        self.files = list(dict.fromkeys([*FILE_COLUMNS, *of_maps]))
        self.of_endpoints = {
            endpoint_column(endpoint, role): EndpointColumn(endpoint, role, title)
            for endpoint, settings in config.endpoints.items()
            for role, title in settings.columns.items()
        }
        self.theirs = config.columns | {
            name: config.columns.get(column.title, [column.title]) for name, column in self.of_endpoints.items()
        }
        standard = [*ID_COLUMNS, *self.files, *PATIENT_COLUMNS, "mpp", "threshold"]
        self.further = list(config.further_columns())
        self.of_patients = [*PATIENT_COLUMNS, *(name for name in self.further if name not in standard)]
        self.of_patients += self.of_endpoints
        self.known = list(dict.fromkeys([*standard, *self.of_patients]))
        self._check_names(
            [*([] if config.package else of_maps), *(name for name in self.further if name not in standard)]
        )
        self.events = {name: self._event_coding(name) for name in self.with_role("event")}

    def role(self, name: str) -> str:
        return self.of_endpoints[name].role if name in self.of_endpoints else name if name != "value" else ""

    def title(self, name: str) -> str:
        return self.of_endpoints[name].title if name in self.of_endpoints else name

    def with_role(self, *roles: str) -> list[str]:
        return [name for name in self.known if self.role(name) in roles]

    def _check_names(self, required: Iterable[str]) -> None:
        headers = [name for table in self.tables for name in table.header]
        titles = {column.title for column in self.of_endpoints.values()}
        # Outcomes are optional where a package is applied.
        for ours in dict.fromkeys([*(self.config.columns if self.config.package else self.theirs), *required]):
            if ours not in self.known and ours not in titles:
                message = f"config, columns.{ours}: unknown name. {suggestion(ours, self.known)}"
                self.problems.append(("slide_id", message))
                continue
            for theirs in self.theirs.get(ours, [ours]):
                if all(table.find(theirs) is None for table in self.tables):
                    names = " or ".join(table.name for table in self.tables)
                    self.problems.append((ours, f'{names}: no column "{theirs}". {suggestion(str(theirs), headers)}'))

    def _event_coding(self, name: str) -> EventCoding:
        section, settings = "cohort", dict(self.config.cohort)
        if column := self.of_endpoints.get(name):
            own = dict(self.config.endpoints[column.endpoint])
            if column.title != "event" or own["event_values"]:
                section, settings = f"endpoints.{column.endpoint}", own
        values = [text for table in self.tables for text in self._cells(table, name) if text]
        coding = EventCoding(values, settings["event_values"], settings["censored_values"], section=section)
        self.problems += [(name, problem) for problem in coding.problems() if not (column and self.config.package)]
        for table in self.tables if not coding.events else []:
            for theirs in (theirs for theirs in self._found(table, name) if "censor" in str(theirs).lower()):
                message = f'{table.name}: in "{theirs}", 1 may mean censored. Set {section}.event_values.'
                self.problems.append((name, message))
        return coding

    def _found(self, table: Table, ours: str) -> list[str | int]:
        columns = [name for name in self.theirs.get(ours, [ours]) if table.find(name) is not None]
        if table.header[0] != "column 1" and self.config.clinical:  # positions mean the table without a header
            columns = [name for name in columns if isinstance(name, str)]
        if not columns and ours in ID_COLUMNS and table.find(ours) is not None:
            return [ours]
        return columns

    def _cells(self, table: Table, ours: str) -> list[str]:
        """The column that holds `ours`, with missing values blank."""
        columns = self._found(table, ours)
        may_be_signs = self.role(ours) == "label" or ours in self.further
        signs = may_be_signs and any("+" in table.values(name) for name in columns)  # "-" is then a class
        choices = zip(*(table.values(name) for name in columns))
        return [
            next((text for text in row if self._has_value(ours, text) or (signs and text == "-")), "")
            for row in choices
        ]

    def _has_value(self, ours: str, text: str) -> bool:
        if ours == "slide_id":
            return bool(text)
        if self.missing and name_key(text) in self.missing:
            return False
        return not (is_missing_id(text) if ours == "patient_id" else is_missing(text))

    def parse(self, table: Table, names: list[str], patients: set[str] | None = None) -> list[Row]:
        """With `patients`, other patients' rows hold only their id."""
        rows: list[Row] = [{"place": table.place(at)} for at in range(len(table.rows))]
        for name in names:
            cells, role = self._cells(table, name), self.role(name)
            largest = RANGES.get(role, (0, 0))[1] if table.separator else 1  # a workbook stores numbers as such
            numbers = Numbers(cells if largest else [], dot_may_group=table.separator == ";", largest=largest)
            for row, text in zip(rows, cells):
                if not text or (patients is not None and name != "patient_id" and patient_key(row) not in patients):
                    continue
                try:
                    row[name] = self._value(name, role, text, numbers)
                except ValueError as error:
                    place = table.name if role == "event" else row["place"]
                    row[name] = Fault(f'{place}, column "{self.title(name)}": {error}.')
        return rows

    def _value(self, name: str, role: str, text: str, numbers: Numbers) -> Any:
        if role == "event":
            return self.events[name].parse(text)
        if role in RANGES:
            number, (low, high) = numbers.parse(text), RANGES[role]
            if not low <= number <= high:
                raise ValueError(f"{text} is not between {low:g} and {high:g}. Correct it or leave the cell empty")
            return number
        if name in self.files:
            return file_named(text, Path(self.config.samples).parent)
        return " ".join(unicodedata.normalize("NFC", text).split())
