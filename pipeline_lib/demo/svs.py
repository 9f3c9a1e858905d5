"""Write pixels as a pyramidal JPEG slide in Aperio's layout."""

from pathlib import Path

import cv2
import numpy as np
import tifffile

from pipeline_lib.storage.files import atomic


def write_svs(
    path: Path, pixels: np.ndarray, *, mpp: float | None, tile: int = 240, levels: tuple[int, ...] = (1, 4, 16)
) -> None:
    height, width = pixels.shape[:2]
    scale = f"|AppMag = {20 * round(0.5 / mpp)}|MPP = {mpp}" if mpp else ""
    description = f"Aperio Image Library v12.0.0\n{width}x{height} ({tile}x{tile}) JPEG/RGB Q=80 synthetic{scale}"
    options = {"compression": "jpeg", "compressionargs": {"level": 80}, "description": description, "metadata": None}
    with atomic(path) as scratch, tifffile.TiffWriter(scratch) as file:
        for factor in levels:
            level = cv2.resize(pixels, (width // factor, height // factor), interpolation=cv2.INTER_AREA)
            file.write(level, tile=(tile, tile), **options)  # type: ignore[arg-type]
            if factor == 1:  # the layout wants an untiled thumbnail second
                file.write(
                    cv2.resize(pixels, (256, max(1, 256 * height // width))), description=description, metadata=None
                )
