"""Parse XML and JSON from users, and say where it went wrong."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import imagecodecs
from defusedxml import DefusedXmlException, ElementTree
from shapely.errors import ShapelyError

from pipeline_lib.geometry.large_json import LargeJson, unchanged
from pipeline_lib.study.errors import StudyError

LARGEST_XML, LARGEST_JSON = 2**29, 2**33
DEEPEST_XML = 32
JSON_SUFFIXES = (".json", ".geojson", ".snappy")


@dataclass(frozen=True)
class Frame:
    """What is needed of a slide to bring a file's coordinates into level-0 pixels."""

    size: tuple[int, int] | None = None
    bounds_origin: tuple[int, int] = (0, 0)
    mpp: float | None = None
    properties: dict[str, str] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    """What a table of several slides may call it."""

    def offset(self, origin: str, *, from_bounds: bool) -> tuple[int, int]:
        return self.bounds_origin if origin == "bounds" or (origin == "auto" and from_bounds) else (0, 0)

    @property
    def magnification(self) -> float | None:
        stated = self.properties.get("openslide.objective-power")
        if stated or self.mpp is None:
            return float(stated) if stated else None
        mpp = self.mpp
        return min((2.5, 5.0, 10.0, 20.0, 40.0, 80.0), key=lambda power: max(power * mpp / 10, 10 / (power * mpp)))


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn the faults of a malformed file into one line that names it."""
    try:
        yield
    except DefusedXmlException:
        raise StudyError(f"{path}: XML entities are not accepted. Export the file again.") from None
    except KeyError as error:
        raise StudyError(f"{path}: cannot be read as {what}: {error} is missing. Export it again.") from None
    except (
        ValueError,
        TypeError,
        IndexError,
        AttributeError,
        ParseError,
        RecursionError,
        ShapelyError,
        imagecodecs.SnappyError,
    ) as error:
        raise StudyError(f"{path}: cannot be read as {what}: {error}. Export it again.") from None


def read_xml(path: Path) -> Element:
    _limit(path.stat().st_size, LARGEST_XML)
    depth = 0
    with path.open("rb") as file:
        for event, element in ElementTree.iterparse(file, events=("start", "end")):  # noqa: B007
            depth += 1 if event == "start" else -1
            if depth > DEEPEST_XML:
                raise ValueError(f"it is nested more than {DEEPEST_XML} deep")
    return element


def read_document(
    path: Path, on_object: Callable[[Any], Any] = unchanged, on_item: Callable[[Any], Any] = unchanged
) -> Any:
    """JSON, or JSON in one raw snappy block as CellViT writes it."""
    _limit(path.stat().st_size, LARGEST_JSON)
    packed = path.suffix.lower() == ".snappy"
    content = io.BytesIO(imagecodecs.snappy_decode(path.read_bytes())) if packed else path.open("rb")
    with io.TextIOWrapper(content, "utf-8-sig") as text:
        return LargeJson(text, on_object, on_item).read()


def _limit(size: int, largest: int) -> None:
    if size > largest:
        raise ValueError(f"it is larger than {largest // 2**20:,} MB")
