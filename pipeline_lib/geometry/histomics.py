"""HistomicsUI's annotation documents."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from shapely import affinity

from pipeline_lib.geometry.coverage import ellipse
from pipeline_lib.geometry.qupath import UNCLASSIFIED


def is_histomics(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    return isinstance(first, dict) and "elements" in first.get("annotation", first)


def outlines_in(document: Any) -> Iterator[tuple[str, shapely.Geometry]]:
    """An element is named by its group, else by its label, else by its layer."""
    for entry in document if isinstance(document, list) else [document]:
        layer = entry.get("annotation", entry)
        for element in layer["elements"]:
            name = element.get("group") or element.get("label", {}).get("value") or layer.get("name") or UNCLASSIFIED
            yield name, _shape(element)


def _shape(element: dict[str, Any]) -> shapely.Geometry:
    match element:
        case {"type": "polyline", "closed": True, "points": [_, _, _, *_] as points}:
            outer, *holes = ([point[:2] for point in ring] for ring in (points, *element.get("holes", [])))
            return shapely.Polygon(outer, holes)
        case {"type": "circle", "center": [x, y, *_], "radius": radius}:
            return ellipse(np.array([x, y]), np.array([radius, radius]))
        case {"type": "rectangle" | "ellipse" as kind, "center": [x, y, *_], "width": width, "height": height}:
            centre, radii = np.array([x, y]), np.array([width, height]) / 2
            upright = ellipse(centre, radii) if kind == "ellipse" else shapely.box(*centre - radii, *centre + radii)
            return affinity.rotate(upright, element.get("rotation", 0), use_radians=True)
    return shapely.Point()
