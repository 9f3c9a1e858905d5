"""QuPath's GeoJSON, of every version: read and written."""

import re
from collections.abc import Iterator
from typing import Any

import orjson

UNCLASSIFIED = "None"
CELL_KINDS = ("cell", "detection")
Feature = dict[str, Any]


def features_in(document: Any) -> Iterator[Feature]:
    """Every object, from a collection, a bare list or a single feature, with its children."""
    if isinstance(document, list):
        for member in document:
            yield from features_in(member)
    elif "features" in document:
        yield from features_in(document["features"])
    elif "coordinates" in document or "geometries" in document:
        yield {"geometry": document, "properties": {}}
    else:
        properties = document.get("properties") or {}
        if document["geometry"] and kind_of(document) != "root":
            yield document
        yield from features_in(properties.get("childObjects", []))


def kind_of(feature: Feature) -> str:
    """`annotation`, `detection`, `cell`, `tile`, `tmacore` or `root`; empty if the file does not say."""
    properties = feature.get("properties") or {}
    if stated := properties.get("objectType") or properties.get("object_type"):
        return str(stated).lower()
    old = re.fullmatch(r"(?:Path)?(\w+)Object", str(feature.get("id", "")))
    return old[1].lower() if old else ""


def class_of(feature: Feature) -> str:
    found = (feature.get("properties") or {}).get("classification")
    if isinstance(found, str) and found.startswith("{"):
        found = orjson.loads(found)
    if isinstance(found, dict):
        parent = found.get("parentClass")
        before = [class_of({"properties": {"classification": parent}})] if parent else []
        found = ": ".join(before + (found.get("names") or [found.get("name") or ""]))
    return str(found or UNCLASSIFIED).strip()


def feature(geometry: dict[str, Any], kind: str, **properties: Any) -> Feature:
    return {"type": "Feature", "geometry": geometry, "properties": {"objectType": kind, **properties}}


def collection(features: list[Feature]) -> dict[str, Any]:
    return {"type": "FeatureCollection", "features": features}
