"""Find the pyramid in a TIFF, and what its metadata says about it."""

import math
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import tifffile
from defusedxml import ElementTree

from pipeline_lib.slides.source import MICRONS, NOT_RGB, Scale, planes_note
from pipeline_lib.study.errors import SlideError

LARGEST_SEGMENT_PIXELS = 2**29
SMALLEST_SCENE = 0.1
"""Images below this share of the largest one's area are taken for labels and previews."""
Planes = list[Any]
"""One level: a page of RGB, or a page for each of red, green and blue."""


def main_series(file: tifffile.TiffFile) -> Any:
    return max(file.series, key=lambda series: series.keyframe.size)


def levels_of(file: tifffile.TiffFile) -> list[Planes]:
    main = main_series(file)
    page = main.keyframe
    colour = page.samplesperpixel in (3, 4) and page.photometric in (2, 6)
    three_planes = page.samplesperpixel == 1 and main.sizes.get("channel", main.sizes.get("sample")) == 3
    if not (colour or three_planes) or page.dtype not in ("uint8", "uint16"):
        raise SlideError("fluorescence", NOT_RGB)
    if math.prod(tile_of(page)) > LARGEST_SEGMENT_PIXELS:
        raise SlideError("too large", "it is one untiled block of over 500 megapixels; convert it to a tiled TIFF")
    levels = [_first_channels(level) if three_planes else [level.pages[0]] for level in main.levels]
    for other in (series.keyframe for series in file.series):  # pyramids that do not declare themselves
        if colour and other.is_tiled and _is_reduction(other, page) and other.imagewidth < size_of(levels[-1])[0]:
            levels.append([other])
    return levels


def _is_reduction(other: Any, page: Any) -> bool:
    factor = page.imagewidth / other.imagewidth
    same_shape = abs(page.imagelength / factor - other.imagelength) < 2
    return factor > 1 and same_shape and other.samplesperpixel == page.samplesperpixel


def _first_channels(level: Any) -> Planes:
    """The red, green and blue pages of a stack's first plane."""
    numbers = np.arange(math.prod(level.shape[:-2])).reshape(level.shape[:-2])
    chosen = numbers[tuple(slice(None) if axis in "CS" else 0 for axis in level.axes[:-2])]
    return [level.pages[number] for number in chosen.ravel().tolist()]


def size_of(planes: Planes) -> tuple[int, int]:
    return planes[0].keyframe.imagewidth, planes[0].keyframe.imagelength


def tile_of(page: Any) -> tuple[int, int]:
    page = page.keyframe
    return (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)


def unused_parts(file: tifffile.TiffFile) -> str:
    """A remark for users if the file holds other planes or scenes."""
    main = main_series(file)
    page = main.keyframe
    scenes = [
        other
        for other in (series.keyframe for series in file.series)
        if file.is_ome and other.is_tiled and other.size > SMALLEST_SCENE * page.size and not _is_reduction(other, page)
    ]
    if len(scenes) > 1:
        return f"it holds {len(scenes)} scenes, and only the largest is used"
    twins = sum(series.keyframe.shape == page.shape for series in file.series)
    return planes_note(twins * main.size // (page.size * (3 if page.samplesperpixel == 1 else 1)))


def stated_bits(file: tifffile.TiffFile) -> int:
    page = main_series(file).keyframe
    largest = int(np.max(page.tags.valueof("MaxSampleValue", 2**page.bitspersample - 1)))
    return int(_ome_pixels(file).get("SignificantBits", largest.bit_length()))


def scales_of(file: tifffile.TiffFile) -> list[Scale]:
    pixels, page = _ome_pixels(file), main_series(file).keyframe
    x, y = (
        float(pixels.get(f"PhysicalSize{axis}", 0)) * MICRONS.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
        for axis in "XY"
    )
    scales = [(x, y or x, "OME metadata")]
    unit = {2: 25_400.0, 3: 1e4, 4: 1e3, 5: 1.0}.get(page.resolutionunit, 0)
    unit = unit or MICRONS.get((file.imagej_metadata or {}).get("unit", ""), 0)
    if "XResolution" in page.tags and all(page.resolution):
        scales.append((unit / page.resolution[0], unit / page.resolution[1], "TIFF resolution"))
    return scales


def _ome_pixels(file: tifffile.TiffFile) -> Element:
    """The OME description of the largest image. It is empty in other files."""
    images = ElementTree.fromstring(file.ome_metadata or "").findall(".//{*}Pixels") if file.is_ome else []
    return max(images, key=lambda image: int(image.get("SizeX", 0)), default=Element("Pixels"))
