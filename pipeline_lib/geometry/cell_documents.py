"""Cells from JSON: CellViT's, HoVer-Net's and GeoJSON. Each outline becomes its centre as soon as it is parsed."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pipeline_lib.geometry import qupath
from pipeline_lib.geometry.documents import Frame, read_document
from pipeline_lib.study.errors import StudyError


class FoundCells(NamedTuple):
    points: Any
    classes: list[str]
    scale: float
    """Level-0 pixels per unit; 0 if unknown."""
    from_bounds: bool
    """Whether the tool counts from the scanned bounds."""
    known_classes: list[str] = []


class _Centre(NamedTuple):
    x: float
    y: float
    area: float


class _Nucleus(NamedTuple):
    x: float
    y: float
    type: Any


class _Feature(NamedTuple):
    kind: str
    name: str
    geometry: str
    centres: tuple[float, ...]
    """x and y in turn: one pair for a detection, else one for each part."""
    children: Any


def read_cell_document(path: Path, frame: Frame, classes: Mapping[int, str]) -> FoundCells:
    document = read_document(path, _reduced_object, _reduced_item)
    if isinstance(document, dict) and "type_map" in document:
        nuclei, names = document["cells"], document["type_map"]
        return FoundCells(_points(nuclei), [names[str(cell.type)] for cell in nuclei], 1, True, list(names.values()))
    if isinstance(document, dict) and "nuc" in document:
        nuclei = [cell for cell in document["nuc"].values() if cell.type != 0 or 0 in classes]  # 0: unlabelled
        if unnamed := sorted({cell.type for cell in nuclei if cell.type is not None} - set(classes)):
            raise StudyError(f"HoVer-Net does not name its types. Name {unnamed} under the map's `classes`.")
        scale = (frame.magnification or 0) / document["mag"] if document.get("mag") else 1
        names = ["Cell" if cell.type is None else classes[cell.type] for cell in nuclei]
        return FoundCells(_points(nuclei), names, scale, False, list(classes.values()))
    return _geojson(document)


def _points(nuclei: list[_Nucleus]) -> list[float]:
    return [value for cell in nuclei for value in (cell.x, cell.y)]


def _geojson(document: Any) -> FoundCells:
    features = list(_features(document))
    chosen = [feature for feature in features if feature.kind in qupath.CELL_KINDS]
    # CellViT writes a bare list with one multi-part annotation per class.
    if not chosen and isinstance(document, list) and all(feature.geometry.startswith("Multi") for feature in features):
        chosen = features
    chosen = chosen or [feature for feature in features if feature.geometry.endswith("Point") or not feature.kind]
    if features and not chosen:
        raise ValueError("it holds outlined regions but no cells")
    names = [feature.name for feature in chosen for _ in range(len(feature.centres) // 2)]
    return FoundCells([value for feature in chosen for value in feature.centres], names, 1, True)


def _features(document: Any) -> Iterator[_Feature]:
    if isinstance(document, _Feature):
        if document.centres and document.kind != "root":
            yield document
        document = document.children
    elif isinstance(document, dict):
        document = document["features"] if "coordinates" not in document else [_reduced_object({"geometry": document})]
    for member in document:
        yield from _features(member)


def _reduced_object(value: dict[str, Any]) -> Any:
    if "centroid" in value and "type" in value:
        x, y = value["centroid"]
        return _Nucleus(x, y, value["type"])
    if "geometry" not in value:
        return value
    geometry, kind = value.get("nucleusGeometry") or value["geometry"], qupath.kind_of(value)
    try:
        centres = _centres(geometry) if geometry else []
    except TypeError:
        raise ValueError("a coordinate is not a number") from None
    if kind in qupath.CELL_KINDS and len(centres) > 1:
        centres = [_mean(centres)]
    return _Feature(
        sys.intern(kind),
        sys.intern(qupath.class_of(value)),
        sys.intern(geometry["type"]) if geometry else "",
        tuple(value for centre in centres for value in centre[:2]),
        (value.get("properties") or {}).get("childObjects", ()),
    )


def _reduced_item(value: Any) -> Any:
    """One polygon among the very many of a MultiPolygon."""
    is_polygon = type(value) is list and value and type(value[0]) is list and value[0] and type(value[0][0]) is list
    return _polygon_centre(value) if is_polygon else value


def _centres(geometry: dict[str, Any]) -> list[Any]:
    if geometry["type"] == "GeometryCollection":
        return [centre for part in geometry["geometries"] for centre in _centres(part)]
    parts = geometry["coordinates"] if geometry["type"].startswith("Multi") else [geometry["coordinates"]]
    if geometry["type"].endswith("Point"):
        return parts
    if geometry["type"].endswith("LineString"):
        return [_mean(line) for line in parts]
    return [part if isinstance(part, _Centre) else _polygon_centre(part) for part in parts]


def _polygon_centre(rings: list[list[list[float]]]) -> _Centre:
    """By the shoelace formula, which for a cell is several times faster than making a shape of it."""
    left, top = rings[0][0][:2]
    area = across = down = 0.0
    for number, ring in enumerate(rings):
        twice = moment_x = moment_y = 0.0
        last_x, last_y = ring[-1][0] - left, ring[-1][1] - top
        for point in ring:
            x, y = point[0] - left, point[1] - top
            cross = last_x * y - x * last_y
            twice, moment_x, moment_y = twice + cross, moment_x + (x + last_x) * cross, moment_y + (y + last_y) * cross
            last_x, last_y = x, y
        sign = 1 if (twice > 0) == (number == 0) else -1  # later rings are holes
        area, across, down = area + sign * twice / 2, across + sign * moment_x / 6, down + sign * moment_y / 6
    return _Centre(left + across / area, top + down / area, area) if area > 0 else _mean(rings[0])


def _mean(points: list[Any]) -> _Centre:
    weights = [point.area if isinstance(point, _Centre) and point.area else 1.0 for point in points]
    x, y = (sum(point[axis] * weight for point, weight in zip(points, weights)) / sum(weights) for axis in (0, 1))
    return _Centre(x, y, 0)
