"""Make a sample sheet from a folder of slides and a table of labels, or add new slides to one."""

import csv
import io
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pipeline_lib.cli.finding import Found, find_slides, starts_of
from pipeline_lib.storage.files import write_bytes
from pipeline_lib.storage.slide_files import parts_of
from pipeline_lib.study.columns import file_named
from pipeline_lib.study.errors import StudyError, listing, refuse
from pipeline_lib.study.names import shared_patient, slide_name, tcga_patient
from pipeline_lib.study.samples import PATIENT_NAMES
from pipeline_lib.tables.reading import Table, read_table
from pipeline_lib.tables.values import is_missing, is_missing_id, name_key
from pipeline_lib.tables.writing import as_text

ID_COLUMNS = (
    *("slide_id", "slide", "filename", "cases.submitter_id", "submitter_id", "bcr_patient_barcode"),
    *(*PATIENT_NAMES, "id", "image_id"),
)
CARRIED = {"patient_id": PATIENT_NAMES} | {name: (name,) for name in ("site", "fold", "cohort", "mpp", "time", "event")}
Row = dict[str, str]


class Entry(NamedTuple):
    """What the table of labels says about one id."""

    id: str
    values: dict[str, dict[str, str]]
    """For each of our columns, its distinct values."""


def write_sheet(
    folder: Path,
    labels: Path | None,
    *,
    id_column: str | None,
    label_column: str,
    output: Path,
    add: bool = False,
    patient_pattern: str | None = None,
    mpp: float | None = None,
) -> None:
    """A row of the table matches a slide whose name is its id, or starts with it, as TCGA's start with the patient."""
    has_rows = output.exists() and len(output.read_bytes().strip().splitlines()) > 1
    if has_rows and not add:
        raise StudyError(f"{output}: it already lists slides. Give --add to add the new ones, or another --output.")
    found = find_slides(folder)
    entries = _entries(labels, id_column, label_column) if labels else {}
    matches = {
        name: next((entries[key] for key in map(name_key, starts_of(name)) if key in entries), None)
        for name in found.files
    }
    if labels and not any(matches.values()):
        ids = listing((entry.id for entry in entries.values()), 2)
        raise StudyError(f"{labels}: none of its ids ({ids}) matches a slide ({listing(found.files, 2)}). Give --id.")
    refuse(
        f'{labels}: "{entry.id}" has more than one {ours} ({listing(values.values())}). Keep one.'
        for entry in filter(None, matches.values())
        for ours, values in entry.values.items()
        if len(values) > 1
    )
    rows = []
    for name, entry in matches.items():
        row = {"slide_id": name, found.column: os.path.relpath(found.files[name], output.parent), "label": ""}
        row["patient_id"] = _patient_in(name, patient_pattern) or (entry.id if entry else name)
        given = {ours: next(iter(values.values())) for ours, values in entry.values.items()} if entry else {}
        rows.append(row | ({"mpp": str(mpp)} if mpp else {}) | given)
    if patient_pattern is None:
        _refuse_split_patients(rows)
    if has_rows:
        rows = _append(output, rows, found)
    else:
        header = list(dict.fromkeys(name for row in rows for name in row))
        lines = [header, *([row.get(name, "") for name in header] for row in rows)]
        write_bytes(output, _delimited(lines, "," if output.suffix == ".csv" else "\t"))
    counted = f"{len(rows)} slides of {len({row['patient_id'] for row in rows})} patients"
    taken = f" ({listing((row['slide_id'] for row in rows), 3)})" if rows else ""
    print(f"Added to {output}:" if has_rows else f"Wrote {output}:", f"{counted}{taken}.")
    for remark in [*found.remarks(folder), *(_remarks(rows, matches, entries) if labels else [])]:
        print(remark)


def _patient_in(name: str, pattern: str | None) -> str | None:
    try:
        patient = re.search(pattern, name, re.IGNORECASE) if pattern else None
    except re.error as error:
        raise StudyError(f"--patient-pattern: it is no regular expression ({error}). Correct it.") from None
    return patient[0] if patient else tcga_patient(name)


def _refuse_split_patients(rows: list[Row]) -> None:
    alone = [row["slide_id"] for row in rows if name_key(row["patient_id"]) == name_key(row["slide_id"])]
    if shared := shared_patient(alone):
        raise StudyError(
            f"{listing(shared.slides, 2)} seem to be one patient's, and would get a patient_id each and fall into"
            f" different folds. To take the patient from the names, give --patient-pattern"
            f" {shlex.quote(shared.pattern)}. If each slide is another patient, give --patient-pattern '.+'."
        )


def _remarks(rows: list[Row], matches: dict[str, Entry | None], entries: dict[str, Entry]) -> Iterator[str]:
    matched = {row["slide_id"]: entry for row in rows if (entry := matches[row["slide_id"]])}
    if by_start := [f"{name} by {entry.id}" for name, entry in matched.items() if name_key(name) != name_key(entry.id)]:
        yield f"{len(by_start)} matched the table only by the prefix of their name: {listing(by_start)}."
    if unlabelled := [row["slide_id"] for row in rows if not row["label"]]:
        yield f"{len(unlabelled)} have no label, and will only be predicted: {listing(unlabelled)}."
    used = {entry.id for entry in matches.values() if entry}
    if unused := [entry.id for entry in entries.values() if entry.id not in used]:
        yield f"{len(unused)} ids of the table match no slide: {listing(unused)}."


def _append(output: Path, rows: list[Row], found: Found) -> list[Row]:
    """Gives the rows that were new. The file's own bytes stay as they are."""
    sheet = read_table(output, [found.column, "slide_id"], remedy="Add the rows by hand, or give another --output.")
    if not sheet.separator:
        raise StudyError(f"{output}: --add cannot write into a workbook. Save it as TSV first.")
    files = [Path(file_named(text, output.parent)) for text in sheet.values(found.column) if text]
    listed = {part.resolve() for file in files if file.exists() for part in (file, *parts_of(file))}
    ids = sheet.values("slide_id") if sheet.find("slide_id") is not None else [slide_name(file.name) for file in files]
    taken_ids, new = set(map(name_key, ids)), []
    for row in (row for row in rows if found.files[row["slide_id"]].resolve() not in listed):
        if name_key(row["slide_id"]) in taken_ids:
            found.left["the sheet has another file under this slide_id"].append(found.files[row["slide_id"]])
        else:
            new.append(row)
    places = {ours: _position(sheet, CARRIED.get(ours, (ours,))) for row in new for ours in row}
    refuse(
        f'{output}: it has no column "{ours}", for which the new slides have values. Add the column, and try again.'
        for ours, place in places.items()
        if place is None and any(row.get(ours) and row[ours] != row["slide_id"] for row in new)
    )
    ours_at = {place: ours for ours, place in places.items()}
    lines = [[row.get(ours_at.get(place, ""), "") for place in range(len(sheet.header))] for row in new]
    before = output.read_bytes()
    ending = "\r\n" if b"\r\n" in before else "\n"
    if lines:
        gap = b"" if before.endswith(b"\n") else ending.encode()
        write_bytes(output.resolve(), before + gap + _delimited(lines, sheet.separator, ending))
    return new


def _position(table: Table, names: tuple[str, ...]) -> int | None:
    return next((place for place in map(table.find, names) if place is not None), None)


def _delimited(lines: list[list[str]], separator: str, ending: str = "\n") -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows(map(as_text, line) for line in lines)
    return text.getvalue().encode()


def _entries(path: Path, id_column: str | None, label_column: str) -> dict[str, Entry]:
    """By the key of each id."""
    names = [id_column] if id_column else ID_COLUMNS
    *ids, label = (int(name) if name.isdecimal() else name for name in (*names, label_column))
    table = read_table(path, [*ids, label], remedy="Give --id and --label, each a column's name or number.")
    column = next((name for name in ids if table.find(name) is not None), ids[0])
    refuse(
        f'{table.name}: no column "{name}" among {listing(table.header, 12)}. Name yours with {flag}.'
        for flag, name in (("--id", column), ("--label", label))
        if table.find(name) is None
    )
    columns = {"label": table.values(label)}
    for ours, theirs in CARRIED.items():
        place = _position(table, theirs)
        if place not in (None, table.find(label), table.find(column)):
            columns[ours] = [row[place] for row in table.rows if place is not None]
    signs, entries = "+" in columns["label"], dict[str, Entry]()
    for row, name in enumerate(map(slide_name, table.values(column))):
        entry = entries.setdefault(name_key(name), Entry(name, {}))
        for ours, value in ((ours, values[row]) for ours, values in columns.items()):
            missing = is_missing_id(value) if ours == "patient_id" else is_missing(value)
            if not missing or (signs and (ours, value) == ("label", "-")):
                entry.values.setdefault(ours, {}).setdefault(name_key(value), value)
    entries.pop("", None)
    return entries
