"""The sample sheet, joined with the clinical table."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pipeline_lib.study.columns import ID_COLUMNS, PATIENT_COLUMNS, Columns, Fault, Row, patient_key
from pipeline_lib.study.config import Config
from pipeline_lib.study.errors import StudyError, listing, refuse
from pipeline_lib.study.names import TCGA_BARCODE, shared_patient, slide_name
from pipeline_lib.study.selection import group_problems, new_names, selection_problems, taking_part
from pipeline_lib.tables.reading import Table, read_table
from pipeline_lib.tables.values import common_spellings, is_missing, name_key, setting_key

PATIENT_NAMES = ("patient_id", "patient", "patientid", "case_id", "case", "caseid", "subject_id", "subject")
MOST_SLIDES = 200_000
NEW_COHORT = "external"
"""Of the slides to which a package is applied, unless the sheet names another."""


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
    outcomes: dict[str, str | float] = field(default_factory=dict)
    """The cells of the named endpoints' columns."""
    left_out_of: tuple[str, ...] = ()
    """The endpoints in which it takes no part."""
    target: tuple[float, ...] | None = None
    """Only an endpoint's own copy has one."""

    @property
    def cross_validated(self) -> bool:
        return self.target is not None and self.cohort is None


@dataclass
class Sheet:
    samples: list[Sample]
    problems: list[tuple[str, str]]
    """The column that each problem is about, and its message: a run minds only the columns it needs."""
    notes: list[str]
    left_out: list[str] = field(default_factory=list)
    """The slides that the config's `include` and `exclude` leave out."""


def read_sheet(config: Config) -> Sheet:
    return _SheetReader(config).read()


class _SheetReader:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.notes: list[str] = []

    def read(self) -> Sheet:
        sheet = read_table(Path(self.config.samples), self._names("slide_id", "path", "features"))
        clinical = None
        if self.config.clinical:
            clinical = read_table(Path(self.config.clinical), self._names("patient_id"))
        if not 0 < len(sheet.rows) <= MOST_SLIDES:
            raise StudyError(f"{sheet.name}: {len(sheet.rows)} slides are listed. List 1 to {MOST_SLIDES:,}.")
        self.columns = Columns(self.config, [sheet, clinical] if clinical else [sheet])
        self.problems = self.columns.problems
        listed = self._slides(sheet)
        if clinical:
            self._join(listed, clinical)
        self._share_within_patients(listed)
        self._mark_external(listed)
        self._mark_left_out_of_endpoints(listed)
        kept = self._select(listed, "", self.config.include, self.config.exclude, needed_for="slide_id")
        rows = [row for row, takes_part in zip(listed, kept) if takes_part]
        if not rows:
            refuse(message for _, message in self.problems)
            raise StudyError("config: include and exclude leave no slide. Change them.")
        for row in rows:
            for name in [name for name, value in row.items() if isinstance(value, Fault)]:
                self.problems.append((name, row.pop(name).message))
            if self.config.package:
                row.setdefault("cohort", NEW_COHORT)
        for name in self.columns.with_role("label", "cohort", "fold", "site"):
            spelling = common_spellings(row[name] for row in rows if name in row)
            for row in rows:
                if name in row:
                    row[name] = spelling[row[name]]
        # Sorted, so that the order of the rows changes no result.
        samples = sorted((self._sample(row) for row in rows), key=lambda sample: sample.slide_id)
        left_out = [row["slide_id"] for row, takes_part in zip(listed, kept) if not takes_part]
        return Sheet(samples, self.problems, self.notes, left_out)

    def _names(self, *ours: str) -> list[str | int]:
        return [name for own in ours for name in (*self.config.columns.get(own, []), own)]

    def _select(
        self,
        rows: list[Row],
        place: str,
        include: dict[str, list[str]],
        exclude: dict[str, list[str]],
        *,
        needed_for: str,
    ) -> list[bool]:
        for key, selection in (("include", include), ("exclude", exclude)):
            self._add_problems(needed_for, selection, selection_problems(f"{place}{key}", selection, rows))
        return taking_part(rows, include, exclude)

    def _add_problems(self, needed_for: str, columns: Iterable[str], problems: Iterable[str]) -> None:
        """A column that is missing has had its message."""
        if not {column for column, _ in self.problems}.intersection(columns):
            self.problems += [(needed_for, problem) for problem in problems]

    def _mark_left_out_of_endpoints(self, rows: list[Row]) -> None:
        for endpoint, settings in self.config.endpoints.items():
            kept = self._select(rows, f"endpoints.{endpoint}.", settings.include, settings.exclude, needed_for="fold")
            own = [name for name, column in self.columns.of_endpoints.items() if column.endpoint == endpoint]
            for row in (row for row, takes_part in zip(rows, kept) if not takes_part):
                row["left out of"] = (*row.get("left out of", ()), endpoint)
                for name in own:
                    row.pop(name, None)

    def _mark_external(self, rows: list[Row]) -> None:
        for column, cohorts in self.config.external.items():
            known = [row for row in rows if column in row]
            problems = group_problems(f"external.{column}", cohorts, (row[column] for row in known))
            self._add_problems("slide_id", [column], problems)
            cohort_of = new_names(cohorts)
            for row in known:
                if cohort := cohort_of.get(setting_key(str(row[column]))):
                    self._merge(row, {"cohort": cohort, "place": f"config, external.{column}"}, ["cohort"])

    def _slides(self, sheet: Table) -> list[Row]:
        slides: dict[str, Row] = {}
        rows = self.columns.parse(sheet, self.columns.known)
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

    def _check_for_unnamed_patients(self, sheet: Table, rows: list[Row]) -> None:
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

    def _join(self, rows: list[Row], clinical: Table) -> None:
        slides_of = defaultdict(list)
        for row in rows:
            slides_of[patient_key(row)].append(row)
        names = self.columns.of_patients
        records = self.columns.parse(clinical, ["patient_id", *names], set(slides_of))
        for record in records:
            for row in slides_of.get(patient_key(record), []):
                self._merge(row, record, names)
        listed = {patient_key(record) for record in records}
        unmatched = [slides[0]["patient_id"] for key, slides in slides_of.items() if key not in listed]
        if len(unmatched) == len(slides_of):
            theirs = listing((record.get("patient_id", "") for record in records), 2)
            message = f"none of its patients ({theirs}) is in the sheet ({listing(unmatched, 2)})"
            self.problems.append(("label", f'{clinical.name}: {message}. Check the "patient_id" of both.'))
        elif unmatched:
            self.notes.append(f"{clinical.name} has no row for {len(unmatched)} patient(s): {listing(unmatched)}.")

    def _share_within_patients(self, rows: list[Row]) -> None:
        """Survival belongs to the patient, and may stand on only one of their rows."""
        patients: dict[str, Row] = {}
        names = self.columns.with_role("time", "event")
        for row in rows:
            patient = patients.setdefault(row["patient_id"], {key: row[key] for key in ("place", "patient_id")})
            self._merge(patient, row, names)
        for row in rows:
            row.update({name: value for name, value in patients[row["patient_id"]].items() if name != "place"})

    def _merge(self, into: Row, record: Row, names: list[str]) -> None:
        for name in (name for name in names if name in record and not isinstance(into.get(name), Fault)):
            if name not in into or isinstance(record[name], Fault):
                into[name], into[f"{name} from"] = record[name], record["place"]
            elif name_key(str(into[name])) != name_key(str(record[name])):
                other = f'"{into[name]}" in {into.get(f"{name} from", into["place"])}'
                found = f'{self.columns.title(name)} "{record[name]}" here but {other}'
                into[name] = Fault(f'{record["place"]}: patient "{into["patient_id"]}" has {found}. Keep one.')

    def _sample(self, row: Row) -> Sample:
        plain = (*ID_COLUMNS, *PATIENT_COLUMNS, "place", "mpp", "threshold")
        return Sample(
            **{name: row[name] for name in plain if name in row},
            files={name: row[name] for name in self.columns.files if name in row},
            extra={name: str(row[name]) for name in self.columns.further if name in row},
            outcomes={name: row[name] for name in self.columns.of_endpoints if name in row},
            left_out_of=row.get("left out of", ()),
        )
