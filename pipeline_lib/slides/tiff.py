"""The fast path: TIFFs read tile by tile, with JPEG tiles reduced while they are decoded."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cv2
import imagecodecs
import numpy as np
import simplejpeg
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from pipeline_lib.slides import colour
from pipeline_lib.slides.glass import refuse_fluorescence
from pipeline_lib.slides.mosaic import Mosaic, sample_tiles
from pipeline_lib.slides.source import DamagedRegion, RegionReader, coarsest_fit, downsample_of, over_glass
from pipeline_lib.slides.tiff_levels import Planes, levels_of, size_of, stated_bits, tile_of
from pipeline_lib.study.errors import SlideError

JPEG_2000 = (33003, 33004, 33005, COMPRESSION.JPEG2000)
COMPARED_SIDE, SAME_COLOURS_UP_TO = 512, 10
Decoder = Callable[[int], np.ndarray | None]
"""From a tile's index to its pixels, or to None where nothing was scanned."""


class TiffSource:
    def __init__(self, path: Path) -> None:
        self.file = tifffile.TiffFile(path)
        self.descriptor = self.file.filehandle.fileno()
        self._ycbcr: dict[tuple[int, ...], bool] = {}
        try:
            self.levels = levels_of(self.file)
            self._refuse_unsupported(self.levels[0])
        except BaseException:
            self.file.close()
            raise
        self.size = size_of(self.levels[0])

    @property
    def is_jpeg(self) -> bool:
        return all(map(_is_tiled_jpeg, self.levels))

    @property
    def corrects_colours(self) -> bool:
        """Whether its colours need more than a decoder that follows the tags."""
        planes = self.levels[0]
        page = planes[0].keyframe
        if _is_tiled_jpeg(planes):
            return self._holds_ycbcr(planes) != (page.photometric == PHOTOMETRIC.YCBCR)
        return self._holds_ycbcr(planes) or self._bits not in (8, 16)

    def close(self) -> None:
        self.file.close()

    def profile(self) -> bytes | None:
        return self.levels[0][0].keyframe.iccprofile

    def reader(self, downsample: float, *, rows: int) -> RegionReader:
        choices = [
            (downsample_of(self.size, size_of(planes)) * reduction, reduction, planes)
            for planes in reversed(self._sound_levels)  # of equally coarse choices, a stored level is the cheapest
            for reduction in (1, 2, 4, 8)
            if reduction == 1 or (_is_tiled_jpeg(planes) and not any(side % reduction for side in tile_of(planes[0])))
        ]
        finest = min(choice[0] for choice in choices)
        _, reduction, planes = choices[coarsest_fit([choice[0] for choice in choices], max(downsample, finest))]
        return self._mosaic(planes, reduction, rows)

    def _mosaic(self, planes: Planes, reduction: int, rows: int) -> Mosaic:
        (width, height), (tile_width, tile_height) = size_of(planes), tile_of(planes[0])
        tile = (tile_width // reduction, tile_height // reduction)
        ycbcr = self._holds_ycbcr(planes)
        if _is_tiled_jpeg(planes):
            decode = self._jpeg_decoder(planes[0], tile, ycbcr=ycbcr)
        else:
            decode = partial(self._decode_to_rgb, planes, self._bits, ycbcr)
        across = math.ceil(width / tile_width)
        return Mosaic(
            lambda column, row: decode(row * across + column),
            size=(math.ceil(width / reduction), math.ceil(height / reduction)),
            tile=tile,
            downsample=downsample_of(self.size, (width, height)) * reduction,
            rows=rows,
        )

    @cached_property
    def _sound_levels(self) -> list[Planes]:
        """libvips 8.14 converts to YCbCr once more for each level of a JPEG 2000 pyramid, which ruins all but one."""
        full = self.levels[0]
        if len(self.levels) == 1 or full[0].keyframe.compression not in JPEG_2000 or not self._holds_ycbcr(full):
            return self.levels
        side = min(COMPARED_SIDE, *self.size)
        middle, views = (
            ((self.size[0] - side) // 2, (self.size[1] - side) // 2, side, side),
            np.zeros((2, 8, 8, 3), np.uint8),
        )
        with suppress(DamagedRegion):
            for planes, view in zip(self.levels, views):
                self._mosaic(planes, 1, side)(middle, view)
        return self.levels if cv2.absdiff(*views).mean() < SAME_COLOURS_UP_TO else [full]

    def _refuse_unsupported(self, planes: Planes) -> None:
        page = planes[0].keyframe
        if page.photometric == PHOTOMETRIC.YCBCR and not _has_own_colour_model(page) and _is_subsampled(page):
            raise SlideError("unsupported", 'its colours are subsampled outside JPEG. Save it with "vips tiffsave"')
        if len(planes) == 3 and page.dtype == np.uint16:
            refuse_fluorescence(colour.to_8_bits(self._sample(self.levels[-1]), self._bits)[None])

    @cached_property
    def _bits(self) -> int:
        if self.levels[0][0].keyframe.dtype == np.uint8:
            return 8
        return colour.significant_bits(self._sample(self.levels[-1]), stated_bits(self.file))

    def _holds_ycbcr(self, planes: Planes) -> bool:
        """Settled once for all levels that are stored alike."""
        page, storage = planes[0].keyframe, _storage(planes)
        tagged = page.photometric == PHOTOMETRIC.YCBCR
        if len(planes) == 3 or not (tagged or _has_own_colour_model(page)):
            return False
        if storage not in self._ycbcr:
            sample = self._sample(next(level for level in self.levels if _storage(level) == storage))
            # Other JPEGs and JPEG 2000 come from their decoders as RGB, unless the writer went wrong.
            declared = tagged and (_is_tiled_jpeg(planes) or not _has_own_colour_model(page))
            self._ycbcr[storage] = colour.holds_ycbcr(colour.to_8_bits(sample, self._bits), declared=declared)
        return self._ycbcr[storage]

    def _sample(self, planes: Planes) -> np.ndarray:
        """N × 3 values as they are stored."""
        size, tile = size_of(planes), tile_of(planes[0])
        if _is_tiled_jpeg(planes):
            decode = self._jpeg_decoder(planes[0], tile, ycbcr=False)
        else:
            decode = partial(self._decode, planes)
        across = math.ceil(size[0] / tile[0])
        return sample_tiles(lambda column, row: decode(row * across + column), size=size, tile=tile)

    def _segment(self, page: Any, index: int) -> bytes:
        if index >= len(page.databytecounts) or page.databytecounts[index] > self.file.filehandle.size:
            raise DamagedRegion("the table of tiles is wrong")
        data = os.pread(self.descriptor, page.databytecounts[index], page.dataoffsets[index])
        if len(data) < page.databytecounts[index]:
            raise DamagedRegion("the file ends early")
        return data

    def _jpeg_decoder(self, page: Any, tile: tuple[int, int], *, ycbcr: bool) -> Decoder:
        # An Adobe marker tells the decoder whether to convert. The tile's own markers would overrule it.
        tables = _without_application_markers(page.jpegtables or b"")[:-2]
        start = b"\xff\xd8\xff\xee\x00\x0eAdobe\x00\x64\0\0\0\0" + bytes([ycbcr]) + tables

        def decode(index: int) -> np.ndarray | None:
            if not (data := self._segment(page, index)):
                return None
            stream = start + _without_application_markers(data)
            try:
                pixels = simplejpeg.decode_jpeg(stream, min_width=tile[0], min_height=tile[1])
            except ValueError as error:
                raise DamagedRegion(str(error)) from None
            if pixels.shape[:2] != (tile[1], tile[0]):
                raise DamagedRegion("a tile has the wrong size")
            return pixels

        return decode

    def _decode_to_rgb(self, planes: Planes, bits: int, ycbcr: bool, index: int) -> np.ndarray | None:
        if (stored := self._decode(planes, index)) is None:
            return None
        pixels = colour.to_8_bits(stored, bits)
        return over_glass(colour.from_ycbcr(pixels) if ycbcr else pixels)

    def _decode(self, planes: Planes, index: int) -> np.ndarray | None:
        channels = []
        for page in planes:
            layout = page.keyframe
            separate = layout.samplesperpixel if layout.planarconfig == PLANARCONFIG.SEPARATE else 1
            for segment in range(index, len(page.dataoffsets), len(page.dataoffsets) // separate):
                if not (data := self._segment(page, segment)):
                    return None
                try:
                    channels.append(_decode_segment(page, data, segment))
                except (ValueError, RuntimeError) as error:  # imagecodecs' errors are RuntimeErrors
                    raise DamagedRegion(str(error)) from None
        return channels[0] if len(channels) == 1 else np.concatenate(channels, axis=2)


def _decode_segment(page: Any, data: bytes, index: int) -> np.ndarray:
    layout = page.keyframe
    if layout.photometric == PHOTOMETRIC.YCBCR:  # tifffile takes these two for subsampled, and refuses them
        if layout.compression in JPEG_2000:
            return np.atleast_3d(imagecodecs.jpeg2k_decode(data))
        if layout.compression == COMPRESSION.JPEG and layout.planarconfig == PLANARCONFIG.SEPARATE:
            return np.atleast_3d(imagecodecs.jpeg8_decode(data, tables=page.jpegtables))
    return layout.decode(data, index, jpegtables=page.jpegtables)[0][0]


def _without_application_markers(jpeg: bytes) -> bytes:
    """The stream after its start and any JFIF or Adobe segments."""
    start = 2
    while b"\xff\xe0" <= jpeg[start : start + 2] <= b"\xff\xef":
        start += 2 + int.from_bytes(jpeg[start + 2 : start + 4])
    return jpeg[start:]


def _storage(planes: Planes) -> tuple[int, ...]:
    page = planes[0].keyframe
    return page.compression, page.photometric, page.planarconfig, page.is_tiled


def _has_own_colour_model(page: Any) -> bool:
    return page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG, *JPEG_2000)


def _is_subsampled(page: Any) -> bool:
    return page.subsampling not in (None, (1, 1))


def _is_tiled_jpeg(planes: Planes) -> bool:
    page = planes[0].keyframe
    contiguous = page.planarconfig == PLANARCONFIG.CONTIG and page.samplesperpixel == 3
    return page.compression == COMPRESSION.JPEG and page.is_tiled and contiguous and page.dtype == np.uint8
