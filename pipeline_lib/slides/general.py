"""Everything that OpenSlide opens."""

from pathlib import Path

import numpy as np
import openslide

from pipeline_lib.slides.source import (
    Box,
    DamagedRegion,
    Header,
    RegionReader,
    Scale,
    coarsest_fit,
    over_glass,
    planes_note,
    resize_into,
)
from pipeline_lib.study.errors import SlideError

CACHE_BYTES = 2**28  # holds a row of tiles until the next row of patches needs it
MIRAX_SCALE = "mirax.LAYER_0_LEVEL_0_SECTION.MICROMETER_PER_PIXEL_"
SCALE_KEYS = [("openslide.mpp-x", "openslide.mpp-y"), ("aperio.MPP",) * 2, (f"{MIRAX_SCALE}X", f"{MIRAX_SCALE}Y")]
KEPT_PROPERTIES = ("openslide.mpp", "openslide.objective", "openslide.bounds", "hamamatsu.XOff", "hamamatsu.YOff")
PLANE_KEYS = ("hamamatsu.NoLayers", "dicom.TotalPixelMatrixFocalPlanes")


class OpenSlideSource:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.cache = openslide.OpenSlideCache(CACHE_BYTES)
        self.slide = self._open()
        self.properties = dict(self.slide.properties)
        self.downsamples = list(self.slide.level_downsamples)
        kinds = [value for key, value in self.properties.items() if "IlluminationType" in key or "SLIDE_TYPE" in key]
        if any("fluoresc" in kind.lower() for kind in kinds):
            self.close()
            raise SlideError("fluorescence", "it is a fluorescence scan, and only brightfield RGB is supported")

    def _open(self) -> openslide.OpenSlide:
        slide = openslide.OpenSlide(self.path)
        slide.set_cache(self.cache)
        return slide

    def close(self) -> None:
        self.slide.close()

    def header(self) -> Header:
        width, height = self.slide.dimensions
        whole = {"x": 0, "y": 0, "width": width, "height": height}
        x, y, wide, high = (int(self.properties.get(f"openslide.bounds-{key}", value)) for key, value in whole.items())
        kept = {key: value for key, value in self.properties.items() if key.startswith(KEPT_PROPERTIES)}
        note = planes_note(max(int(self.properties.get(key, 1)) for key in PLANE_KEYS))
        vendor = self.properties["openslide.vendor"]
        return Header(vendor, (width, height), (x, y, wide, high), properties=kept, note=note)

    def profile(self) -> bytes | None:
        try:
            return self.slide.color_profile.tobytes() if self.slide.color_profile else None
        except OSError:  # Pillow cannot parse it
            return None

    def scales(self) -> list[Scale]:
        found = []
        for keys in SCALE_KEYS:
            try:
                x, y = (float(self.properties[key].replace(",", ".")) for key in keys)
            except (KeyError, ValueError):
                continue
            found.append((x, y, keys[0]))
        return found

    def reader(self, downsample: float, *, rows: int) -> RegionReader:
        level = coarsest_fit(self.downsamples, downsample)

        def read(box: Box, out: np.ndarray) -> None:
            width, height = (max(1, round(side / self.downsamples[level])) for side in box[2:])
            try:
                region = self.slide.read_region(box[:2], level, (width, height))
            except openslide.OpenSlideError:
                # A handle stays failed after one error, perhaps another thread's. Only a private one can tell.
                self.slide = self._open()
                with openslide.OpenSlide(self.path) as private:
                    try:
                        region = private.read_region(box[:2], level, (width, height))
                    except openslide.OpenSlideError as error:
                        raise DamagedRegion(str(error)) from None
            resize_into(out, over_glass(np.asarray(region)))

        return read
