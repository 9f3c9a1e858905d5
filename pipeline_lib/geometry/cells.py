"""Cell detections from CellViT, HoVer-Net, QuPath and plain tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from pipeline_lib.geometry import qupath
from pipeline_lib.geometry.documents import Frame, read_document, reading
from pipeline_lib.storage.arrays import Arrays, write_arrays
from pipeline_lib.study.errors import StudyError
from pipeline_lib.tables.reading import Table, read_table
from pipeline_lib.tables.values import Numbers

QUPATH_COLUMNS = ("Centroid X µm", "Centroid X px")


@dataclass(frozen=True)
class Cells:
    points: np.ndarray
    """N × 2 centres in level-0 pixels."""
    codes: np.ndarray
    """Each cell's index into `names`."""
    names: list[str]

    @classmethod
    def of(cls, points: Any, classes: Sequence[str]) -> "Cells":
        index: dict[str, int] = {}
        codes = np.array([index.setdefault(name, len(index)) for name in classes], np.int32)
        centres = np.asarray(points, float).reshape(len(codes), 2)
        if not np.isfinite(centres).all():
            raise ValueError("a coordinate is not a number")
        return cls(centres, codes, list(index))

    def save(self, path: Path) -> None:
        write_arrays(path, {"points": self.points, "codes": self.codes}, self.names)

    @classmethod
    def load(cls, path: Path) -> "Cells":
        saved = Arrays(path)
        return cls(saved["points"], saved["codes"], saved.metadata)


def read_cells(
    path: Path,
    frame: Frame = Frame(),
    *,
    origin: str = "auto",
    classes: Mapping[int, str] = {},
    scale: float | None = None,
) -> Cells:
    with reading(path, "cell detections"):
        if path.suffix.lower() in (".json", ".geojson", ".snappy"):
            cells, own_scale, from_qupath = _document(read_document(path), frame, classes)
        else:
            cells, own_scale, from_qupath = _table(path, frame)
        if not (scale or own_scale):
            raise ValueError("its coordinates are not level-0 pixels and the slide's scale is unknown; set `scale`")
    names = [classes.get(int(name), name) if name.isdecimal() else name for name in cells.names]
    points = cells.points * (scale or own_scale) + frame.offset(origin, from_qupath=from_qupath)
    return Cells(points, cells.codes, names)


def _document(document: Any, frame: Frame, classes: Mapping[int, str]) -> tuple[Cells, float, bool]:
    if "type_map" in document:
        found, names = document["cells"], document["type_map"]
        return (Cells.of([cell["centroid"] for cell in found], [names[str(cell["type"])] for cell in found]), 1, False)
    if "nuc" in document:
        found = [cell for cell in document["nuc"].values() if cell["type"] != 0 or 0 in classes]  # 0: unlabelled
        types = [cell["type"] for cell in found]
        if unnamed := sorted({kind for kind in types if kind is not None} - set(classes)):
            raise StudyError(f"HoVer-Net does not name its types. Name {unnamed} under the map's `classes`.")
        cells = Cells.of(
            [cell["centroid"] for cell in found], ["Cell" if kind is None else classes[kind] for kind in types]
        )
        return cells, (frame.magnification or 0) / document["mag"] if document.get("mag") else 1, False
    return _geojson(document)


def _geojson(document: Any) -> tuple[Cells, float, bool]:
    features = list(qupath.features_in(document))
    detections = [feature for feature in features if qupath.kind_of(feature) in ("cell", "detection")]
    # CellViT writes a bare list with one multi-part annotation per class, in the full frame.
    from_cellvit = not detections and isinstance(document, list)
    from_cellvit &= all(feature["geometry"]["type"].startswith("Multi") for feature in features)
    counted = [f for f in features if f["geometry"]["type"].endswith("Point") or not qupath.kind_of(f)]
    chosen = features if from_cellvit else detections or counted
    if features and not chosen:
        raise ValueError("it holds outlined regions but no cells")
    shapes = np.array([shapely.geometry.shape(f.get("nucleusGeometry") or f["geometry"]) for f in chosen], object)
    owners = np.arange(len(chosen))
    if not detections:
        shapes, owners = shapely.get_parts(shapes, return_index=True)
    names = [qupath.class_of(feature) for feature in chosen]
    return (
        Cells.of(shapely.get_coordinates(shapely.centroid(shapes)), [names[at] for at in owners]),
        1,
        not from_cellvit,
    )


def _table(path: Path, frame: Frame) -> tuple[Cells, float, bool]:
    table = read_table(path, ["x", "y", "class", *QUPATH_COLUMNS])
    x = next((name for name in QUPATH_COLUMNS if table.find(name) is not None), "x")
    points = table_points(table, x, x.replace("X", "Y").replace("x", "y", x == "x"))
    column = "classification" if table.find("class") is None and table.find("classification") is not None else "class"
    cells = Cells.of(points, [name or qupath.UNCLASSIFIED for name in table.values(column)])
    if x.endswith("µm"):
        return cells, 1 / frame.mpp if frame.mpp else 0, True
    return cells, 1, x != "x"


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
