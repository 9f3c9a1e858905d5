"""Make a sample sheet from a folder of slides and a table of labels."""

import csv
import io
import os
import re
from collections import defaultdict
from pathlib import Path

from pipeline_lib.study.errors import StudyError, listing, refuse
from pipeline_lib.study.files import write_bytes
from pipeline_lib.study.published import as_text
from pipeline_lib.study.samples import FEATURE_SUFFIXES, SLIDE_SUFFIXES, slide_name
from pipeline_lib.study.tables import read_table
from pipeline_lib.study.values import is_missing, name_key

ID_COLUMNS = ("slide_id", "slide", "filename", "patient_id", "patient", "case_id", "id")


def write_sheet(folder: Path, labels: Path | None, *, id_column: str | None, label_column: str, output: Path) -> None:
    """A row of the table matches a slide whose name is its id, or starts with it, as TCGA's start with the patient."""
    if output.exists() and len(output.read_bytes().split(b"\n")) > 2:
        raise StudyError(f"{output}: it already lists slides. Move it away, or give --output.")
    column, files = _files(folder)
    given = _labels(labels, id_column, label_column) if labels else {}
    rows, used, problems = [["slide_id", column, "label", "patient_id"]], set(), []
    for name, path in sorted(files.items()):
        starts = [name, *(name[: gap.start()] for gap in reversed(list(re.finditer(r"[-_. ]", name))))]
        key = next((start.casefold() for start in starts if start.casefold() in given), "")
        patient, found = given.get(key, (name, {}))
        used.add(key)
        if len(found) > 1:
            problems.append(f'{labels}: "{patient}" has the labels {listing(found.values())}. Keep one.')
        barcode = re.match(r"TCGA-\w\w-\w{4}", name)
        rows.append(
            [
                name,
                os.path.relpath(path, output.parent),
                next(iter(found.values()), ""),
                barcode[0] if barcode else patient,
            ]
        )
    if labels and used == {""}:
        problems.append(
            f"{labels}: none of its ids ({listing(given, 2)}) matches a slide ({listing(files, 2)}). Give --id."
        )
    refuse(problems)
    text = io.StringIO()
    csv.writer(text, delimiter="," if output.suffix == ".csv" else "\t", lineterminator="\n").writerows(
        map(as_text, row) for row in rows
    )
    write_bytes(output, text.getvalue().encode())
    print(f"Wrote {output}: {len(files)} slides of {len({row[3] for row in rows[1:]})} patients.")
    if labels and (unlabelled := [row[0] for row in rows[1:] if not row[2]]):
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


def _labels(path: Path, id_column: str | None, label_column: str) -> dict[str, tuple[str, dict[str, str]]]:
    """By id in lower case: the id as written, and its distinct labels."""
    *ids, label = (
        int(name) if name.isdecimal() else name for name in (*([id_column] if id_column else ID_COLUMNS), label_column)
    )
    table = read_table(path, [*ids, label])
    column = next((name for name in ids if table.find(name) is not None), ids[0])
    given: dict[str, tuple[str, dict[str, str]]] = {}
    for name, value in zip(map(slide_name, table.values(column)), table.values(label)):
        found = given.setdefault(name.casefold(), (name, {}))[1]
        if not is_missing(value) or value == "-":
            found.setdefault(name_key(value), value)
    given.pop("", None)
    return given
