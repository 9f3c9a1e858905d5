"""PNG, JPEG and BMP images, held whole."""

from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline_lib.slides.mosaic import Mosaic
from pipeline_lib.slides.source import RegionReader, over_glass
from pipeline_lib.study.errors import SlideError


class PictureSource:
    def __init__(self, path: Path) -> None:
        try:
            self.image = Image.open(path)
        except Image.DecompressionBombError:
            raise SlideError("too large", "it is too large to hold whole; convert it to a tiled TIFF") from None
        self.size = self.image.size

    def close(self) -> None:
        self.image.close()

    def profile(self) -> bytes | None:
        return self.image.info.get("icc_profile")

    @cached_property
    def pixels(self) -> np.ndarray:
        if self.image.mode.startswith(("I", "F")):
            raise SlideError("fluorescence", "it has one 16-bit channel, and only brightfield RGB is supported")
        try:
            return over_glass(np.asarray(self.image.convert("RGBA" if self.image.has_transparency_data else "RGB")))
        except (OSError, SyntaxError) as error:
            if getattr(error, "errno", None):
                raise
            raise SlideError("damaged", f"it cannot be decoded ({error})") from None

    def reader(self, downsample: float, *, rows: int) -> RegionReader:
        pixels = self.pixels
        return Mosaic(lambda column, row: pixels, size=self.size, tile=self.size, downsample=1.0, rows=rows)
