"""The fast path: TIFFs read tile by tile, with JPEG tiles reduced while they are decoded."""

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
import tifffile
from defusedxml import ElementTree

from pipeline_lib.slides.mosaic import Mosaic
from pipeline_lib.slides.source import DamagedRegion, RegionReader, coarsest_fit, over_glass
from pipeline_lib.study.errors import SlideError

LARGEST_SEGMENT_PIXELS = 2**29
MICRONS = {"µm": 1.0, "um": 1.0, "micron": 1.0, "\\u00B5m": 1.0, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}
Planes = list[Any]
"""One level: a page of RGB, or a page for each of red, green and blue."""


class TiffSource:
    def __init__(self, path: Path) -> None:
        self.file = tifffile.TiffFile(path)
        try:
            self.levels = _levels(self.file)
        except BaseException:
            self.file.close()
            raise
        self.descriptor = self.file.filehandle.fileno()
        self.size = _size(self.levels[0])

    @property
    def is_jpeg(self) -> bool:
        return all(map(_is_jpeg, self.levels))

    def close(self) -> None:
        self.file.close()

    def reader(self, downsample: float, *, rows: int) -> RegionReader:
        choices = [
            (_downsample(self.size, _size(planes)) * reduction, reduction, planes)
            for planes in reversed(self.levels)  # of equally coarse choices, a stored level is the cheapest
            for reduction in (1, 2, 4, 8)
            if reduction == 1 or (_is_jpeg(planes) and not any(side % reduction for side in _tile(planes[0])))
        ]
        finest = min(choice[0] for choice in choices)
        total, reduction, planes = choices[coarsest_fit([choice[0] for choice in choices], max(downsample, finest))]
        (width, height), (tile_width, tile_height) = _size(planes), _tile(planes[0])
        tile = (tile_width // reduction, tile_height // reduction)
        decode = self._jpeg_decoder(planes[0], tile) if _is_jpeg(planes) else partial(self._decode_any, planes)
        across = math.ceil(width / tile_width)
        size = (math.ceil(width / reduction), math.ceil(height / reduction))
        return Mosaic(
            lambda column, row: decode(row * across + column), size=size, tile=tile, downsample=total, rows=rows
        )

    def _segment(self, page: Any, index: int) -> bytes:
        if index >= len(page.databytecounts) or page.databytecounts[index] > self.file.filehandle.size:
            raise DamagedRegion("the table of tiles is wrong")
        data = os.pread(self.descriptor, page.databytecounts[index], page.dataoffsets[index])
        if len(data) < page.databytecounts[index]:
            raise DamagedRegion("the file ends early")
        return data

    def _jpeg_decoder(self, page: Any, tile: tuple[int, int]) -> Callable[[int], np.ndarray | None]:
        # Only the TIFF knows whether the tiles are RGB or YCbCr. An Adobe marker tells the decoder.
        transform = b"\0" if page.photometric == tifffile.PHOTOMETRIC.RGB else b"\1"
        start = b"\xff\xd8\xff\xee\x00\x0eAdobe\x00\x64\0\0\0\0" + transform + (page.jpegtables or b"")[2:-2]

        def decode(index: int) -> np.ndarray | None:
            if not (data := self._segment(page, index)):
                return None
            skip = 4 + int.from_bytes(data[4:6]) if data[2:4] == b"\xff\xe0" else 2  # JFIF would overrule Adobe
            try:
                pixels = simplejpeg.decode_jpeg(start + data[skip:], min_width=tile[0], min_height=tile[1])
            except ValueError as error:
                raise DamagedRegion(str(error)) from None
            if pixels.shape[:2] != (tile[1], tile[0]):
                raise DamagedRegion("a tile has the wrong size")
            return pixels

        return decode

    def _decode_any(self, planes: Planes, index: int) -> np.ndarray | None:
        channels = []
        for page in planes:
            layout = page.keyframe
            separate = layout.samplesperpixel if layout.planarconfig == tifffile.PLANARCONFIG.SEPARATE else 1
            for at in range(index, len(page.dataoffsets), len(page.dataoffsets) // separate):
                if not (data := self._segment(page, at)):
                    return None
                try:
                    channels.append(layout.decode(data, at, jpegtables=page.jpegtables)[0][0])
                except (ValueError, RuntimeError) as error:  # imagecodecs' errors are RuntimeErrors
                    raise DamagedRegion(str(error)) from None
        pixels = channels[0] if len(channels) == 1 else np.concatenate(channels, axis=2)
        return over_glass(pixels if pixels.dtype == np.uint8 else (pixels >> 8).astype(np.uint8))

    def scales(self) -> list[tuple[float, float, str]]:
        """Microns per pixel in x and y, from each place that states them."""
        found = []
        if self.file.is_ome:
            pixels = ElementTree.fromstring(self.file.ome_metadata or "").findall(".//{*}Pixels")
            main = max(pixels, key=lambda each: int(each.get("SizeX", 0)))
            x, y = (
                float(main.get(f"PhysicalSize{axis}", 0)) * MICRONS.get(main.get(f"PhysicalSize{axis}Unit", "µm"), 0)
                for axis in "XY"
            )
            found.append((x, y or x, "OME metadata"))
        page = self.levels[0][0].keyframe
        unit = {2: 25_400.0, 3: 1e4, 4: 1e3, 5: 1.0}.get(page.resolutionunit, 0)
        unit = unit or MICRONS.get((self.file.imagej_metadata or {}).get("unit", ""), 0)
        if "XResolution" in page.tags and all(page.resolution):
            found.append((unit / page.resolution[0], unit / page.resolution[1], "TIFF resolution"))
        return found


def _levels(file: tifffile.TiffFile) -> list[Planes]:
    main = max(file.series, key=lambda series: series.keyframe.size)
    page = main.keyframe
    colour = page.samplesperpixel in (3, 4) and page.photometric in (2, 6) and page.dtype in ("uint8", "uint16")
    three_planes = main.sizes.get("channel", main.sizes.get("sample")) == 3 and main.ndim == 3 and page.dtype == "uint8"
    if not (colour or three_planes):
        raise SlideError("fluorescence", "it has grey or fluorescence channels, and only brightfield RGB is supported")
    if math.prod(_tile(page)) > LARGEST_SEGMENT_PIXELS:
        raise SlideError("too large", "it is one untiled block of over 500 megapixels; convert it to a tiled TIFF")
    levels = [list(level.pages[: 3 if page.samplesperpixel == 1 else 1]) for level in main.levels]
    for other in (series.keyframe for series in file.series):  # pyramids that do not declare themselves
        factor = page.imagewidth / other.imagewidth
        fits = abs(page.imagelength / factor - other.imagelength) < 2 and other.shape[2:] == page.shape[2:]
        if other.is_tiled and fits and other.imagewidth < _size(levels[-1])[0]:
            levels.append([other])
    return levels


def _size(planes: Planes) -> tuple[int, int]:
    return planes[0].keyframe.imagewidth, planes[0].keyframe.imagelength


def _tile(page: Any) -> tuple[int, int]:
    page = page.keyframe
    return (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)


def _is_jpeg(planes: Planes) -> bool:
    page = planes[0].keyframe
    return page.compression == tifffile.COMPRESSION.JPEG and page.is_tiled and page.shape[2:] == (3,)


def _downsample(full: tuple[int, int], level: tuple[int, int]) -> float:
    """A whole number where the level's size is just that, rounded."""
    factor = (full[0] / level[0] + full[1] / level[1]) / 2
    whole = all(abs(side / round(factor) - reduced) < 1 for side, reduced in zip(full, level))
    return float(round(factor)) if whole else factor
