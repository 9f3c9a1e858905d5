"""Aperio-style slides of any size, pieced together from real tissue."""

import math
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
import tifffile

from common import data

TILE, SHEET_TILES = 240, 16


def _sheet(mpp: float) -> np.ndarray:
    """The colon images, enlarged for 40×, with sensor noise so that tiles weigh what real ones do."""
    images = [cv2.imread(str(path))[:480, :480, ::-1] for path in sorted(data("colon/images").glob("img[2-6]?.png"))]
    sheet = np.vstack(
        [np.hstack([images[(8 * row + column) % len(images)] for column in range(8)]) for row in range(8)]
    )
    side = TILE * SHEET_TILES
    sheet = cv2.resize(sheet, None, fx=round(0.5 / mpp), fy=round(0.5 / mpp), interpolation=cv2.INTER_CUBIC)[
        :side, :side
    ]
    return (sheet + np.random.default_rng(0).normal(0, 2, sheet.shape)).clip(0, 255).astype(np.uint8)


def mosaic_slide(folder: Path, width: int, height: int, mpp: float) -> Path:
    """An ellipse of tissue on glass, with levels 1, 4 and 16. Made once."""
    path = folder / f"mosaic-{width}x{height}-{mpp}.svs"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    sheet, glass = (
        _sheet(mpp),
        simplejpeg.encode_jpeg(np.full((TILE, TILE, 3), 243, np.uint8), 80, colorsubsampling="420"),
    )
    description = (
        f"Aperio Image Library v12.0.0\n{width}x{height} JPEG/RGB Q=80|AppMag = {20 * round(0.5 / mpp)}|MPP = {mpp}"
    )

    def tiles(factor: int) -> Iterator[bytes]:
        small, period = (
            cv2.resize(sheet, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA),
            SHEET_TILES // factor,
        )
        parts = [[part.copy() for part in np.hsplit(band, period)] for band in np.vsplit(small, period)]
        coded = [[simplejpeg.encode_jpeg(part, 80, colorsubsampling="420") for part in band] for band in parts]
        for row, column in np.ndindex(math.ceil(height // factor / TILE), math.ceil(width // factor / TILE)):
            # Decided per sheet, so that all levels agree.
            x, y = ((place // period + 0.5) * len(sheet) for place in (column, row))
            inside = math.hypot(x / width - 0.5, y / height - 0.5) < 0.45
            yield coded[row % period][column % period] if inside else glass

    options = {
        "dtype": "uint8",
        "tile": (TILE, TILE),
        "compression": "jpeg",
        "subsampling": (2, 2),
        "photometric": "ycbcr",
    }
    with tifffile.TiffWriter(path, bigtiff=width * height > 2**32) as file:
        for factor in (1, 4, 16):
            file.write(
                tiles(factor),
                shape=(height // factor, width // factor, 3),
                description=description,
                metadata=None,
                **options,
            )
            if factor == 1:
                file.write(np.full((64, 64, 3), 243, np.uint8), description=description, metadata=None)
    return path
