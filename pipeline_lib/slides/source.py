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
Scale = tuple[float, float, str]
"""Microns per pixel in x and y, and where the file states them."""

MICRONS = {
    **dict.fromkeys(("µm", "um", "micron", "\\u00B5m", "micrometer"), 1.0),
    **{"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6},
    **{"nanometer": 1e-3, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6},
}
NOT_RGB = "it has grey or fluorescence channels, and only brightfield RGB is supported"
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
    note: str = ""
    """What the file holds beside the picture that is used."""
    file_name: str = ""

    @property
    def frame(self) -> Frame:
        return Frame(self.size, self.bounds[:2], self.mpp, self.properties, (self.file_name,))


class Source(Protocol):
    def reader(self, downsample: float, *, rows: int) -> RegionReader:
        """A reader for regions about `rows` level-0 pixels high, asked for in reading order."""

    def profile(self) -> bytes | None:
        """The ICC colour profile."""

    def close(self) -> None: ...


def planes_note(planes: int) -> str:
    return f"it is a stack of {planes} planes, and only one is used" if planes > 1 else ""


def downsample_of(full: tuple[int, int], level: tuple[int, int]) -> float:
    """A whole number where the level's size is just that, rounded."""
    factor = (full[0] / level[0] + full[1] / level[1]) / 2
    whole = all(abs(side / round(factor) - reduced) < 1 for side, reduced in zip(full, level))
    return float(round(factor)) if whole else factor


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
