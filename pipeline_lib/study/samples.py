"""The sample sheet, joined with the clinical table."""

import os
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline_lib.study.config import Config
from pipeline_lib.study.errors import StudyError, listing, suggestion
from pipeline_lib.study.names import TCGA_BARCODE, shared_patient, slide_name
from pipeline_lib.study.settings.slides import COARSEST_MPP, FINEST_MPP
from pipeline_lib.tables.events import EventCoding
from pipeline_lib.tables.reading import Table, read_table
from pipeline_lib.tables.values import Numbers, common_spellings, is_missing, is_missing_id, name_key

FILE_COLUMNS = ("path", "features", "coords", "mask", "exclude", "annotations", "cells", "concepts")
PATIENT_COLUMNS = ("label", "cohort", "fold", "site", "time", "event")
ID_COLUMNS = ("slide_id", "patient_id")
PATIENT_NAMES = ("patient_id", "patient", "patientid", "case_id", "case", "caseid", "subject_id", "subject")
RANGES = {"mpp": (FINEST_MPP, COARSEST_MPP), "threshold": (0.001, 1.0), "time": (0.0, 1e6)}
MOST_SLIDES = 200_000


@dataclass
class Sample:
    """One slide. `files` holds paths by column, and `extra` the covariates as text."""

    slide_id: str
    patient_id: str
    place: str = ""
    files: dict[str, str] = field(default_factory=dict)
    label: str | None = None
    cohort: str | None = None
    fold: str | None = None
    site: str | None = None
    time: float | None = None
    event: int | None = None
    mpp: float | None = None
    threshold: float | None = None
    extra: dict[str, str] = field(default_factory=dict)

    @property
    def cross_validated(self) -> bool:
        return self.label is not None and self.cohort is None


@dataclass
class Sheet:
    samples: list[Sample]
    problems: list[tuple[str, str]]
    """The column that each problem is about, and its message: a run minds only the columns it needs."""
    notes: list[str]


def file_named(text: str, folder: Path) -> str:
    """The path that a cell of the sheet means. Relative ones stay so, and moving the study changes no settings."""
    written = os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111
    if not written.isascii():  # macOS stores ü as u and two dots, and a spreadsheet as one letter
        forms = (written, unicodedata.normalize("NFC", written), unicodedata.normalize("NFD", written))
        written = next((form for form in forms if (folder / form).exists()), written)
    return os.path.normpath(folder / written)


def read_sheet(config: Config) -> Sheet:
    return _SheetReader(config).read()


class _SheetReader:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.problems: list[tuple[str, str]] = []
        self.notes: list[str] = []
        self.missing = set(map(name_key, config.missing_values))
        own = [settings.column for settings in config.concepts.values() if settings.column]
        self.file_columns = list(dict.fromkeys([*FILE_COLUMNS, *own]))
        covariates = dict.fromkeys([*config.cohort.adjust, *config.cohort.compare])
        self.covariates = [name for name in covariates if name not in PATIENT_COLUMNS]
        self.known = [*ID_COLUMNS, *self.file_columns, *PATIENT_COLUMNS, "mpp", "threshold", *self.covariates]
        self.required = [*own, *self.covariates]

    def read(self) -> Sheet:
        sheet = read_table(Path(self.config.samples), self._names("slide_id", "path", "features"))
        clinical = None
        if self.config.clinical:
            clinical = read_table(Path(self.config.clinical), self._names("patient_id"))
        if not 0 < len(sheet.rows) <= MOST_SLIDES:
            raise StudyError(f"{sheet.name}: {len(sheet.rows)} slides are listed. List 1 to {MOST_SLIDES:,}.")
        tables, cohort = [sheet, clinical] if clinical else [sheet], self.config.cohort
        self._check_columns(tables)
        values = [text for table in tables for text in self._cells(table, "event") if text]
        self.events = EventCoding(values, cohort.event_values, cohort.censored_values)
        self.problems += [("event", problem) for problem in self.events.problems()]
        rows = self._slides(sheet)
        if clinical:
            self._join(rows, clinical)
        for name in ("label", "cohort", "fold", "site"):
            spelling = common_spellings(row[name] for row in rows if name in row)
            for row in rows:
                if name in row:
                    row[name] = spelling[row[name]]
        self._share_within_patients(rows)
        # Sorted, so that the order of the rows changes no result.
        samples = sorted((self._sample(row) for row in rows), key=lambda sample: sample.slide_id)
        return Sheet(samples, self.problems, self.notes)

    def _names(self, *ours: str) -> list[str | int]:
        return [name for own in ours for name in (*self.config.columns.get(own, []), own)]

    def _check_columns(self, tables: list[Table]) -> None:
        headers = [name for table in tables for name in table.header]
        for ours in dict.fromkeys([*self.config.columns, *self.required]):
            if ours not in self.known:
                message = f"config, columns.{ours}: unknown name. {suggestion(ours, self.known)}"
                self.problems.append(("slide_id", message))
                continue
            for theirs in self.config.columns.get(ours, [ours]):
                if all(table.find(theirs) is None for table in tables):
                    names = " or ".join(table.name for table in tables)
                    self.problems.append((ours, f'{names}: no column "{theirs}". {suggestion(str(theirs), headers)}'))

    def _cells(self, table: Table, ours: str) -> list[str]:
        """The column that holds `ours`, with missing values blank."""
        columns = [name for name in self.config.columns.get(ours, [ours]) if table.find(name) is not None]
        if table.header[0] != "column 1" and self.config.clinical:  # positions mean the table without a header
            columns = [name for name in columns if isinstance(name, str)]
        if not columns and ours in ID_COLUMNS and table.find(ours) is not None:
            columns = [ours]
        if ours == "event" and not self.config.cohort.event_values:
            for name in (name for name in columns if "censor" in str(name).lower()):
                message = f'{table.name}: in "{name}", 1 may mean censored. Set cohort.event_values.'
                self.problems.append((ours, message))
        signs = ours == "label" and any("+" in table.values(name) for name in columns)  # "-" is then a class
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

    def _parse(self, table: Table, names: list[str], wanted: set[str] | None = None) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = [{"place": table.place(at)} for at in range(len(table.rows))]
        for name in names:
            cells = self._cells(table, name)
            largest = RANGES.get(name, (0, 0))[1] if table.separator else 1  # a workbook stores numbers as such
            numbers = Numbers(cells if largest else [], dot_may_group=table.separator == ";", largest=largest)
            for row, text in zip(rows, cells):
                if not text or (wanted is not None and name != "patient_id" and _patient_key(row) not in wanted):
                    continue
                try:
                    row[name] = self._value(name, text, numbers)
                except ValueError as error:
                    place = table.name if name == "event" else row["place"]
                    self.problems.append((name, f'{place}, column "{name}": {error}.'))
        return rows

    def _value(self, name: str, text: str, numbers: Numbers) -> Any:
        if name == "event":
            return self.events.parse(text)
        if name in RANGES:
            number, (low, high) = numbers.parse(text), RANGES[name]
            if not low <= number <= high:
                raise ValueError(f"{text} is not between {low:g} and {high:g}. Correct it or leave the cell empty")
            return number
        if name in self.file_columns:
            return file_named(text, Path(self.config.samples).parent)
        return " ".join(unicodedata.normalize("NFC", text).split())

    def _slides(self, sheet: Table) -> list[dict[str, Any]]:
        slides: dict[str, dict[str, Any]] = {}
        rows = self._parse(sheet, self.known)
        if not any("path" in row or "features" in row for row in rows):
            raise StudyError(
                f'{sheet.name}: no "path" or "features" column with values among {listing(sheet.header, 12)}. '
                'Add one, name yours under "columns", or make a sheet with "slidelogic sheet".'
            )
        named_patients = any("patient_id" in row for row in rows)
        for row in rows:
            file = row.get("path") or row.get("features")
            if file is None:
                self.problems.append(("path", f'{row["place"]}: no "path" and no "features". Give one.'))
                continue
            row.setdefault("slide_id", slide_name(file))
            if named_patients and "patient_id" not in row:
                self.notes.append(f'{row["place"]}: no patient_id, so "{row["slide_id"]}" is a patient by itself.')
            row.setdefault("patient_id", row["slide_id"])
            first = slides.setdefault(unicodedata.normalize("NFC", row["slide_id"]).casefold(), row)
            if first | {"place": ""} != row | {"place": ""}:
                both = listing(Path(each.get("path") or each["features"]).name for each in (first, row))
                message = f'slide "{row["slide_id"]}" is also in {first["place"]}, with other values ({both})'
                self.problems.append(("slide_id", f"{row['place']}: {message}. Give each its own slide_id."))
        spelling = common_spellings(row["patient_id"] for row in slides.values())
        if named_patients:
            for row in slides.values():  # "p1" and "P1", or 3 and 3.0, on both sides of a split would be a leak
                row["patient_id"] = spelling[row["patient_id"]]
            alone = [row["slide_id"] for row in slides.values() if row["patient_id"] == row["slide_id"]]
            if shared := shared_patient(alone):
                self.notes.append(
                    f"{sheet.name}: {listing(shared.slides, 2)} are named like one patient's, but each is its own"
                    " patient_id. If they are one patient's, give them one, or they fall into different folds."
                )
        else:
            self._check_for_unnamed_patients(sheet, rows)
        return list(slides.values())

    def _check_for_unnamed_patients(self, sheet: Table, rows: list[dict[str, Any]]) -> None:
        """Each slide is about to be a patient by itself, which leaks if the sheet shows otherwise."""

        def stop(slides: list[str], hint: str, remedy: str) -> None:
            cause = f"{listing(slides, 2)} share {hint}, but no column is patient_id"
            self.problems.append(("patient_id", f"{sheet.name}: {cause}. {remedy}, to keep a patient in one fold."))

        for name in (sheet.header[at] for at in map(sheet.find, PATIENT_NAMES) if at is not None):
            slides_of = defaultdict(set)
            for row, patient in zip(rows, sheet.values(name)):
                if not is_missing(patient) and "slide_id" in row:
                    slides_of[name_key(patient)].add(row["slide_id"])
            if slides := next((slides for slides in slides_of.values() if len(slides) > 1), None):
                return stop(sorted(slides), f'their "{name}"', f"Set columns: {{patient_id: {name}}}")
        if shared := shared_patient(row["slide_id"] for row in rows if "slide_id" in row):
            hint = "their TCGA barcode" if shared.pattern == TCGA_BARCODE else "what seems to be a patient's number"
            stop(shared.slides, hint, 'Add a "patient_id" column')
        return None

    def _join(self, rows: list[dict[str, Any]], clinical: Table) -> None:
        slides_of = defaultdict(list)
        for row in rows:
            slides_of[_patient_key(row)].append(row)
        names = [*PATIENT_COLUMNS, *self.covariates]
        records = self._parse(clinical, ["patient_id", *names], set(slides_of))
        for record in records:
            for row in slides_of.get(_patient_key(record), []):
                self._merge(row, record, names)
        listed = {_patient_key(record) for record in records}
        unmatched = [slides[0]["patient_id"] for key, slides in slides_of.items() if key not in listed]
        if len(unmatched) == len(slides_of):
            theirs = listing((record.get("patient_id", "") for record in records), 2)
            message = f"none of its patients ({theirs}) is in the sheet ({listing(unmatched, 2)})"
            self.problems.append(("label", f'{clinical.name}: {message}. Check the "patient_id" of both.'))
        elif unmatched:
            self.notes.append(f"{clinical.name} has no row for {len(unmatched)} patient(s): {listing(unmatched)}.")

    def _share_within_patients(self, rows: list[dict[str, Any]]) -> None:
        """Survival belongs to the patient, and may stand on only one of their rows."""
        patients: dict[str, dict[str, Any]] = {}
        for row in rows:
            patient = patients.setdefault(row["patient_id"], {key: row[key] for key in ("place", "patient_id")})
            self._merge(patient, row, ["time", "event"])
        for row in rows:
            row.update({name: value for name, value in patients[row["patient_id"]].items() if name != "place"})

    def _merge(self, into: dict[str, Any], record: dict[str, Any], names: list[str]) -> None:
        for name in (name for name in names if name in record):
            if name not in into:
                into[name], into[f"{name} from"] = record[name], record["place"]
            elif name_key(str(into[name])) != name_key(str(record[name])):
                other = f'"{into[name]}" in {into.get(f"{name} from", into["place"])}'
                message = f'patient "{into["patient_id"]}" has {name} "{record[name]}" here but {other}'
                self.problems.append((name, f"{record['place']}: {message}. Keep one."))

    def _sample(self, row: dict[str, Any]) -> Sample:
        plain = (*ID_COLUMNS, *PATIENT_COLUMNS, "place", "mpp", "threshold")
        return Sample(
            **{name: row[name] for name in plain if name in row},
            files={name: row[name] for name in self.file_columns if name in row},
            extra={name: row[name] for name in self.covariates if name in row},
        )


def _patient_key(row: dict[str, Any]) -> str:
    return name_key(row.get("patient_id", ""))
