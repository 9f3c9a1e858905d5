"""Cell detections from CellViT, HoVer-Net, QuPath and plain tables."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipeline_lib.geometry import qupath
from pipeline_lib.geometry.cell_documents import read_cell_document
from pipeline_lib.geometry.documents import JSON_SUFFIXES, Frame, reading
from pipeline_lib.storage.arrays import Arrays, write_arrays
from pipeline_lib.study.errors import StudyError, listing
from pipeline_lib.study.names import slide_name
from pipeline_lib.tables.reading import Table, read_columns
from pipeline_lib.tables.values import Numbers, name_key

QUPATH_COLUMNS = ("Centroid X µm", "Centroid X px")
Y_COLUMNS = {"x": "y"} | {name: name.replace("X", "Y") for name in QUPATH_COLUMNS}
IMAGE_COLUMNS = ("Image", "slide_id")
SAVED_VERSION = 2


@dataclass(frozen=True)
class Cells:
    points: np.ndarray
    """N × 2 centres in level-0 pixels."""
    codes: np.ndarray
    """Each cell's index into `names`."""
    names: list[str]

    @classmethod
    def of(cls, points: Any, classes: Sequence[str], known_classes: Sequence[str] = ()) -> "Cells":
        index = {name: code for code, name in enumerate(dict.fromkeys([*classes, *known_classes]))}
        codes = np.array([index[name] for name in classes], np.int32)
        centres = np.asarray(points, float).reshape(len(codes), 2)
        if not np.isfinite(centres).all():
            raise ValueError("a coordinate is not a number")
        return cls(centres, codes, list(index))

    def save(self, path: Path) -> None:
        write_arrays(path, {"points": self.points, "codes": self.codes, "version": np.array(SAVED_VERSION)}, self.names)

    @classmethod
    def load(cls, path: Path, *, unversioned_offset: tuple[int, int] = (0, 0)) -> "Cells":
        """Files without a version hold CellViT's cells where it put them, counted from the scanned bounds."""
        saved = Arrays(path)
        points = saved["points"] if "version" in saved else saved["points"] + unversioned_offset
        return cls(points, saved["codes"], saved.metadata)


def read_cells(
    path: Path,
    frame: Frame = Frame(),
    *,
    origin: str = "auto",
    classes: Mapping[int, str] = {},
    scale: float | None = None,
) -> Cells:
    with reading(path, "cell detections"):
        if path.suffix.lower() in JSON_SUFFIXES:
            found = read_cell_document(path, frame, classes)
            cells = Cells.of(found.points, found.classes, found.known_classes)
            own_scale, from_bounds = found.scale, found.from_bounds
        else:
            table = _read_cell_table(path, path.stat().st_mtime_ns)
            cells, from_bounds = _cells_of_slide(table, frame.names), table.x_column in QUPATH_COLUMNS
            own_scale = (1 / frame.mpp if frame.mpp else 0) if table.x_column.endswith("µm") else 1
        if not (scale or own_scale):
            raise ValueError("its coordinates are not level-0 pixels and the slide's scale is unknown; set `scale`")
    names = [classes.get(int(name), name) if name.isdecimal() else name for name in cells.names]
    points = cells.points * (scale or own_scale) + frame.offset(origin, from_bounds=from_bounds)
    return Cells(points, cells.codes, names)


class _CellTable(NamedTuple):
    cells: Cells
    x_column: str
    images: list[str]
    image_codes: np.ndarray


@lru_cache(maxsize=1)  # a QuPath project's table serves slide after slide
def _read_cell_table(path: Path, modified_ns: int) -> _CellTable:
    points, classes, images, x = [], list[str](), list[str](), "x"
    for part in read_columns(path, [*Y_COLUMNS, *Y_COLUMNS.values(), "class", "classification", *IMAGE_COLUMNS]):
        x = next((name for name in QUPATH_COLUMNS if part.find(name) is not None), "x")
        column = "classification" if part.find("class") is None and part.find("classification") is not None else "class"
        points.append(table_points(part, x, Y_COLUMNS[x]))
        classes += [sys.intern(name or qupath.UNCLASSIFIED) for name in part.values(column)]
        image = next((name for name in IMAGE_COLUMNS if part.find(name) is not None), None)
        images += map(sys.intern, part.values(image)) if image else []
    index = {name: code for code, name in enumerate(dict.fromkeys(images))}
    codes = np.array([index[name] for name in images], np.int32)
    return _CellTable(Cells.of(np.concatenate(points), classes), x, list(index), codes)


def _cells_of_slide(table: _CellTable, names: Sequence[str]) -> Cells:
    """A table of one image is taken whatever that was called, as slides get renamed."""
    if len(table.images) < 2:
        return table.cells
    if not names:
        raise ValueError(f"it holds the cells of {len(table.images)} images; export one table for each")
    wanted = {name_key(slide_name(name)) for name in names}
    own = [image for image in table.images if name_key(slide_name(image)) in wanted]
    # QuPath appends the series to the file's name, as in "a.scn - Series 1".
    own = own or [image for image in table.images if name_key(slide_name(image.rpartition(" - ")[0])) in wanted]
    if len(own) > 1:
        raise ValueError(f"its images {listing(own)} could all be this slide; keep one")
    rows = np.isin(table.image_codes, [table.images.index(image) for image in own])
    return Cells(table.cells.points[rows], table.cells.codes[rows], table.cells.names)


def table_points(table: Table, x: str = "x", y: str = "y") -> np.ndarray:
    columns = [table.values(x), table.values(y)]
    try:
        return np.array(columns, float).T
    except ValueError:  # decimal commas, or a cell to name
        numbers, points = Numbers(columns[0] + columns[1]), []
    for row, pair in enumerate(zip(*columns)):
        try:
            points.append([numbers.parse(text) for text in pair])
        except ValueError as error:
            raise StudyError(f"{table.place(row)}: {error}.") from None
    return np.array(points)
