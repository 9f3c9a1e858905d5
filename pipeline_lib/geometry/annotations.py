"""Outlines from ASAP, QuPath, HistomicsUI, ImageScope, HALO and NDPA files, and label masks, by group."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from xml.etree.ElementTree import Element

import numpy as np
import shapely
from PIL import Image
from shapely import affinity

from pipeline_lib.geometry import histomics, qupath
from pipeline_lib.geometry.coverage import covered_shares, ellipse, polygonal
from pipeline_lib.geometry.documents import JSON_SUFFIXES, Frame, read_document, read_xml, reading
from pipeline_lib.geometry.patches import Patches

MASK_SUFFIXES = {".png", ".tif", ".tiff", ".bmp"}
LARGEST_MASK_PIXELS, MOST_MASK_VALUES = 2**30, 64
Outline = tuple[str, shapely.Geometry]


class Annotations(Protocol):
    @property
    def groups(self) -> list[str]: ...

    def shares(self, patches: Patches, groups: Iterable[str], *, without: Iterable[str] = ()) -> np.ndarray:
        """The share of each patch inside any of `groups` and inside none of `without`."""


@dataclass(frozen=True)
class Outlines:
    shapes: dict[str, shapely.Geometry]

    @property
    def groups(self) -> list[str]:
        return list(self.shapes)

    def shares(self, patches: Patches, groups: Iterable[str], *, without: Iterable[str] = ()) -> np.ndarray:
        inside, outside = ([self.shapes[name] for name in names] for names in (groups, without))
        shape = inside[0] if len(inside) == 1 else shapely.union_all(inside)
        return covered_shares(shape.difference(shapely.union_all(outside)) if outside else shape, patches)


@dataclass(frozen=True)
class LabelMask:
    pixels: np.ndarray
    names: dict[int, str]
    origin: tuple[float, float]
    scale: tuple[float, float]

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys(self.names.values()))

    def shares(self, patches: Patches, groups: Iterable[str], *, without: Iterable[str] = ()) -> np.ndarray:
        wanted = set(groups) - set(without)
        values = [value for value, name in self.names.items() if name in wanted]
        return patches.shares(np.isin(self.pixels, values), origin=self.origin, scale=self.scale)


def read_annotations(
    path: Path, frame: Frame = Frame(), *, origin: str = "auto", classes: Mapping[int, str] = {}
) -> Annotations:
    """In a mask, a value is named by `classes` or by its number, and an unnamed 0 is unmarked."""
    with reading(path, "annotations"):
        if path.suffix.lower() in MASK_SUFFIXES:
            return _mask(path, frame, origin, classes)
        if path.suffix.lower() in JSON_SUFFIXES:
            document = read_document(path)
            from_bounds = not histomics.is_histomics(document)
            outlines = list(_geojson(document) if from_bounds else histomics.outlines_in(document))
        else:
            from_bounds, outlines = False, list(_xml(read_xml(path), frame))
        areas = defaultdict(list)
        for group, shape in outlines:
            if not np.isfinite(shapely.get_coordinates(shape)).all():
                raise ValueError("a coordinate is not a number")
            if not (area := _repaired(shape)).is_empty:
                areas[group.strip()].append(area)
        if outlines and not areas:
            raise ValueError("it holds only points, lines or cells, and no outlined area")
        offset = frame.offset(origin, from_bounds=from_bounds)
        return Outlines({name: affinity.translate(_merged(parts), *offset) for name, parts in areas.items()})


def _merged(parts: list[shapely.Geometry]) -> shapely.Geometry:
    return shapely.disjoint_subset_union_all(parts)


def _repaired(shape: shapely.Geometry) -> shapely.Geometry:
    """Where an outline crosses itself, all that it encloses counts."""
    return polygonal(shape if shape.is_valid else shapely.make_valid(shape, method="structure"))


def _geojson(document: Any) -> Iterator[Outline]:
    for feature in qupath.features_in(document):
        outline = qupath.kind_of(feature) not in (*qupath.CELL_KINDS, "tmacore")
        yield (qupath.class_of(feature), shapely.geometry.shape(feature["geometry"]) if outline else shapely.Point())


def _xml(root: Element, frame: Frame) -> Iterator[Outline]:
    match root.tag:
        case "ASAP_Annotations":
            return _asap(root)
        case "Annotations":
            return _imagescope(root)
        case "annotations":
            return _ndpa(root, frame)
    raise ValueError(f"<{root.tag}> is not the root of an ASAP, ImageScope or NDPA file")


def _number(text: str | None) -> float:
    return float((text or "").replace(",", "."))


def _points(vertices: Iterable[Element]) -> np.ndarray:
    return np.array([(_number(vertex.attrib["X"]), _number(vertex.attrib["Y"])) for vertex in vertices]).reshape(-1, 2)


def _polygon(points: np.ndarray) -> shapely.Geometry:
    return shapely.Polygon(points) if len(points) > 2 else shapely.Point()


def _asap(root: Element) -> Iterator[Outline]:
    for annotation in root.iterfind("Annotations/Annotation"):
        vertices = sorted(annotation.iter("Coordinate"), key=lambda vertex: int(vertex.get("Order", 0)))
        is_area = annotation.get("Type") not in ("Dot", "PointSet", "Measurement")
        yield (annotation.get("PartOfGroup") or qupath.UNCLASSIFIED, _polygon(_points(vertices if is_area else [])))


def _imagescope(root: Element) -> Iterator[Outline]:
    for number, layer in enumerate(root.iterfind("Annotation"), 1):
        attributes = [each.get("Value") or each.get("Name") for each in layer.iterfind("Attributes/Attribute")]
        named = layer.get("Name") or next((name for name in attributes if name != "Description"), None)
        regions, holes = [], []
        for region in layer.iterfind("Regions/Region"):
            shape = _imagescope_shape(region)
            if region.get("NegativeROA") == "1":
                holes.append(_repaired(shape))
            else:
                regions.append((named or region.get("Text") or f"Layer {layer.get('Id', number)}", shape))
        for name, shape in regions:
            # A region drawn inside a hole is an island, and stays.
            cuts = [hole for hole in holes if not hole.contains(_repaired(shape))]
            yield name, _repaired(shape).difference(shapely.union_all(cuts)) if cuts else shape


def _imagescope_shape(region: Element) -> shapely.Geometry:
    points, kind = _points(region.iterfind("Vertices/*")), region.get("Type", "0").lower()
    if kind in ("2", "ellipse"):
        return ellipse((points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0) / 2)
    if kind in ("1", "rectangle") and len(points) == 2:
        return shapely.box(*points.min(axis=0), *points.max(axis=0))
    return _polygon(points) if kind in ("0", "1", "polygon", "rectangle") else shapely.Point()


def _ndpa(root: Element, frame: Frame) -> Iterator[Outline]:
    """Nanometres from the centre of the glass."""
    offsets = [frame.properties.get(f"hamamatsu.{axis}OffsetFromSlideCentre") for axis in "XY"]
    if frame.size is None or frame.mpp is None or None in offsets:
        raise ValueError("NDPA coordinates can only be placed on the Hamamatsu slide they were drawn on")
    nanometres = 1000 * np.array([float(frame.properties.get(f"openslide.mpp-{axis}", frame.mpp)) for axis in "xy"])
    shift = np.array(frame.size) / 2 - np.array(offsets, float) / nanometres

    def pixels(points: Iterable[Element]) -> np.ndarray:
        found = [(_number(point.findtext("x")), _number(point.findtext("y"))) for point in points]
        return np.array(found).reshape(-1, 2) / nanometres + shift

    for view in root.iterfind("ndpviewstate"):
        for annotation in view.iterfind("annotation"):
            if annotation.get("type") == "circle":
                shape = ellipse(pixels([annotation])[0], _number(annotation.findtext("radius")) / nanometres)
            else:
                closed = annotation.findtext("closed") != "0"
                shape = _polygon(pixels(annotation.iterfind("pointlist/point") if closed else []))
            yield view.findtext("title") or qupath.UNCLASSIFIED, shape


def _mask(path: Path, frame: Frame, origin: str, classes: Mapping[int, str]) -> LabelMask:
    if frame.size is None:
        raise ValueError("a mask can only be placed when the slide's size is known; give the slide's path")
    pixels = _mask_pixels(path)
    if pixels.ndim == 3:
        if pixels[..., 1:3].any() and (pixels[..., :3] != pixels[..., :1]).any():  # PANDA uses red alone
            raise ValueError("it is a colour picture; a mask has one number per pixel")
        pixels = pixels[..., 0]
    values = np.unique(pixels).astype(int).tolist()
    if len(values) > MOST_MASK_VALUES:
        raise ValueError(f"it has {len(values)} values, so it is a picture and not a mask")
    (width, height), (rows, columns) = frame.size, pixels.shape
    if origin == "bounds":
        width = int(frame.properties.get("openslide.bounds-width", width))
        height = int(frame.properties.get("openslide.bounds-height", height))
    if abs(rows - columns * height / width) > 2 + 0.02 * rows:
        raise ValueError(f"the mask is {columns} × {rows} px, not the shape of the slide's {width} × {height}")
    names = {value: classes.get(value, str(value)) for value in values if value or value in classes}
    return LabelMask(pixels, names, frame.offset(origin, from_bounds=False), (width / columns, height / rows))


def _mask_pixels(path: Path) -> np.ndarray:
    if path.suffix.lower() in (".tif", ".tiff"):
        import tifffile

        with tifffile.TiffFile(path) as tiff:
            levels = [level for level in tiff.series[0].levels if level.size <= LARGEST_MASK_PIXELS]
            if not levels:
                raise ValueError("no level of the mask is below a gigapixel")
            return levels[0].asarray()
    try:
        with Image.open(path) as image:
            return np.asarray(image)
    except (Image.UnidentifiedImageError, Image.DecompressionBombError) as error:
        raise ValueError(str(error)) from None
