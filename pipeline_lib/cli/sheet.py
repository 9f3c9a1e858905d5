"""Make a sample sheet from a folder of slides and a table of labels."""

import csv
import io
import os
import re
from collections import defaultdict
from pathlib import Path

from pipeline_lib.storage.files import write_bytes
from pipeline_lib.study.errors import StudyError, listing, refuse
from pipeline_lib.study.samples import FEATURE_SUFFIXES, PATIENT_NAMES, SLIDE_SUFFIXES, slide_name, tcga_patient
from pipeline_lib.tables.reading import read_table
from pipeline_lib.tables.values import is_missing, name_key
from pipeline_lib.tables.writing import as_text

ID_COLUMNS = ("slide_id", "slide", "filename", *PATIENT_NAMES, "id")
CARRIED = {"patient_id": PATIENT_NAMES} | {name: (name,) for name in ("site", "fold", "cohort", "mpp", "time", "event")}
Values = dict[str, dict[str, str]]
"""For each of our columns, the distinct values that the table gives."""


def write_sheet(folder: Path, labels: Path | None, *, id_column: str | None, label_column: str, output: Path) -> None:
    """A row of the table matches a slide whose name is its id, or starts with it, as TCGA's start with the patient."""
    if output.exists() and len(output.read_bytes().split(b"\n")) > 2:
        raise StudyError(f"{output}: it already lists slides. Move it away, or give --output.")
    column, files = _files(folder)
    given = _records(labels, id_column, label_column) if labels else {}
    rows, used, problems = [], set(), []
    for name, path in sorted(files.items()):
        starts = [name, *(name[: gap.start()] for gap in reversed(list(re.finditer(r"[-_. ]", name))))]
        key = next((start.casefold() for start in starts if start.casefold() in given), "")
        written, found = given.get(key, (name, {}))
        used.add(key)
        problems += [
            f'{labels}: "{written}" has more than one {ours} ({listing(values.values())}). Keep one.'
            for ours, values in found.items()
            if len(values) > 1
        ]
        row = {"slide_id": name, column: os.path.relpath(path, output.parent), "label": ""}
        row["patient_id"] = tcga_patient(name) or written
        rows.append(row | {ours: next(iter(values.values())) for ours, values in found.items()})
    if labels and used == {""}:
        problems.append(
            f"{labels}: none of its ids ({listing(given, 2)}) matches a slide ({listing(files, 2)}). Give --id."
        )
    refuse(problems)
    text = io.StringIO()
    header = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.writer(text, delimiter="," if output.suffix == ".csv" else "\t", lineterminator="\n")
    writer.writerows([header, *([as_text(row.get(name, "")) for name in header] for row in rows)])
    write_bytes(output, text.getvalue().encode())
    print(f"Wrote {output}: {len(files)} slides of {len({row['patient_id'] for row in rows})} patients.")
    if labels and (unlabelled := [row["slide_id"] for row in rows if not row["label"]]):
        print(f"{len(unlabelled)} have no label, and will only be predicted: {listing(unlabelled)}.")
    if unused := [patient for key, (patient, _) in given.items() if key not in used]:
        print(f"{len(unused)} ids of the table match no slide: {listing(unused)}.")


def _files(folder: Path) -> tuple[str, dict[str, Path]]:
    everything = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    for column, suffixes in (("path", SLIDE_SUFFIXES), ("features", FEATURE_SUFFIXES)):
        named = defaultdict(list)
        for path in (path for path in everything if path.name.lower().endswith(suffixes)):
            named[slide_name(path.name)].append(path)
        refuse(
            f"{listing(paths)} would share one slide_id. Rename or move all but one."
            for paths in named.values()
            if len(paths) > 1
        )
        if named:
            return column, {name: paths[0] for name, paths in named.items()}
    raise StudyError(f"{folder}: no slides and no feature files in it. Check the path.")


def _records(path: Path, id_column: str | None, label_column: str) -> dict[str, tuple[str, Values]]:
    """By id in lower case: the id as written, and its values."""
    *ids, label = (
        int(name) if name.isdecimal() else name for name in (*([id_column] if id_column else ID_COLUMNS), label_column)
    )
    table = read_table(path, [*ids, label])
    column = next((name for name in ids if table.find(name) is not None), ids[0])
    columns = {"label": table.values(label)}
    for ours, names in CARRIED.items():
        theirs = next((name for name in names if table.find(name) not in (None, table.find(label))), None)
        columns |= {ours: table.values(theirs)} if theirs else {}
    given: dict[str, tuple[str, Values]] = {}
    for row, name in enumerate(map(slide_name, table.values(column))):
        found = given.setdefault(name.casefold(), (name, {}))[1]
        for ours, value in ((ours, values[row]) for ours, values in columns.items()):
            if not is_missing(value) or (ours, value) in (("label", "-"), ("patient_id", "NA")):
                found.setdefault(ours, {}).setdefault(name_key(value), value)
    given.pop("", None)
    return given
