"""OME-Zarr of versions 0.1 to 0.5, as a folder."""

import math
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_lib.slides import colour
from pipeline_lib.slides.mosaic import Mosaic, sample_tiles
from pipeline_lib.slides.source import (
    MICRONS,
    NOT_RGB,
    DamagedRegion,
    Header,
    RegionReader,
    Scale,
    coarsest_fit,
    downsample_of,
    planes_note,
)
from pipeline_lib.storage.slide_files import ome_zarr_image
from pipeline_lib.study.errors import SlideError


class OmeZarrSource:
    def __init__(self, path: Path) -> None:
        import zarr  # slow to import

        image, self.multiscale = ome_zarr_image(path)
        if not self.multiscale:
            raise SlideError("unreadable", 'it is not an OME-Zarr image, as it has no "multiscales"')
        axes = self.multiscale.get("axes", "tczyx")
        self.axes: list[dict[str, str]] = [{"name": axis} if isinstance(axis, str) else axis for axis in axes]
        self.order = ["c" if axis.get("type") == "channel" else axis["name"].lower() for axis in self.axes]
        self.levels = [zarr.open_array(image / level["path"], mode="r") for level in self.multiscale["datasets"]]
        self.lengths = dict(zip(self.order, self.levels[0].shape, strict=True))
        if self.lengths.get("c") != 3 or self.levels[0].dtype.str[1:] not in ("u1", "u2"):
            raise SlideError("fluorescence", NOT_RGB)
        self.size = self._across_and_down(self.levels[0].shape)

    def close(self) -> None:
        """Each chunk's file is closed once it is read."""

    def profile(self) -> None:
        """The format has no place for one."""

    def header(self) -> Header:
        planes = math.prod(length for axis, length in self.lengths.items() if axis not in ("c", "y", "x"))
        return Header("ome-zarr", self.size, (0, 0, *self.size), note=planes_note(planes))

    def scales(self) -> list[Scale]:
        steps = np.array([MICRONS.get(axis.get("unit", ""), 0) for axis in self.axes], float)
        for owner in (self.multiscale, self.multiscale["datasets"][0]):
            for transformation in owner.get("coordinateTransformations", []):
                steps *= transformation.get("scale", 1)
        return [(*self._across_and_down(steps.tolist()), "OME metadata")]

    def reader(self, downsample: float, *, rows: int) -> RegionReader:
        downsamples = [downsample_of(self.size, self._across_and_down(level.shape)) for level in self.levels]
        number = coarsest_fit(downsamples, downsample)
        level, bits = self.levels[number], self._bits
        return Mosaic(
            lambda column, row: colour.to_8_bits(self._chunk(level, column, row), bits),
            size=self._across_and_down(level.shape),
            tile=self._across_and_down(level.chunks),
            downsample=downsamples[number],
            rows=rows,
        )

    @cached_property
    def _bits(self) -> int:
        level = self.levels[-1]
        size, tile = self._across_and_down(level.shape), self._across_and_down(level.chunks)
        return colour.significant_bits(sample_tiles(partial(self._chunk, level), size=size, tile=tile), 16)

    def _across_and_down(self, per_axis: Any) -> tuple[Any, Any]:
        return per_axis[self.order.index("x")], per_axis[self.order.index("y")]

    def _chunk(self, level: Any, column: int, row: int) -> np.ndarray:
        width, height = self._across_and_down(level.chunks)
        wanted = {
            "y": slice(row * height, (row + 1) * height),
            "x": slice(column * width, (column + 1) * width),
            "c": slice(None),
        }
        try:
            pixels = level[tuple(wanted.get(axis, 0) for axis in self.order)]
        except (ValueError, RuntimeError, EOFError) as error:
            raise DamagedRegion(str(error)) from None
        kept = [axis for axis in self.order if axis in wanted]
        return pixels.transpose([kept.index(axis) for axis in wanted])
