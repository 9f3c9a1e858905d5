"""The seam between file formats and everything else."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import cv2
import numpy as np

from pipeline_lib.geometry.documents import Frame

Box = tuple[int, int, int, int]
"""x, y, width and height in level-0 pixels."""
RegionReader = Callable[[Box, np.ndarray], None]
"""Fills an RGB array with the box, resampled to the array's size. Safe to call from many threads."""

GLASS = 255
# Scanners' "40×" runs from 0.22 to 0.27 µm/px. Half of that may stand in for 0.5.
COARSER_ALLOWED = 1.08


class DamagedRegion(Exception):
    """Part of a slide cannot be decoded."""


@dataclass(frozen=True)
class Header:
    format: str
    size: tuple[int, int]
    bounds: Box
    mpp: float | None = None
    mpp_source: str = ""
    properties: dict[str, str] = field(default_factory=dict)

    @property
    def frame(self) -> Frame:
        return Frame(self.size, self.bounds[:2], self.mpp, self.properties)


class Source(Protocol):
    def reader(self, downsample: float, *, rows: int) -> RegionReader:
        """A reader for regions about `rows` level-0 pixels high, asked for in reading order."""

    def close(self) -> None: ...


def coarsest_fit(downsamples: list[float], wanted: float) -> int:
    fitting = [at for at, each in enumerate(downsamples) if each <= wanted * COARSER_ALLOWED]
    return max(fitting, key=downsamples.__getitem__, default=0)


def resize_into(out: np.ndarray, pixels: np.ndarray) -> None:
    if pixels.shape == out.shape:
        out[:] = pixels
    else:
        method = cv2.INTER_AREA if pixels.shape[1] > out.shape[1] else cv2.INTER_CUBIC
        cv2.resize(pixels, (out.shape[1], out.shape[0]), dst=out, interpolation=method)


def over_glass(pixels: np.ndarray) -> np.ndarray:
    """RGB from RGB or RGBA, with transparent parts white."""
    if pixels.shape[2] == 3:
        return pixels
    colour, alpha = cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB), pixels[..., 3:]
    if alpha.min() == 255:
        return colour
    return (GLASS - (GLASS - colour).astype(np.uint16) * alpha // 255).astype(np.uint8)
