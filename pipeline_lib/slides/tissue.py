"""Find tissue on a slide's overview.

Otsu's threshold is applied to how much a pixel's colour differs from the glass's. Shadows and coverslip edges are
grey, so they drop out. The threshold is bounded, because Otsu always splits: on a blank slide it would split the
noise, and on a slide without glass, the tissue.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pipeline_lib.slides.glass import black_areas, glass_colour, refuse_fluorescence
from pipeline_lib.slides.pen import find_pen
from pipeline_lib.slides.regions import disc, small_parts
from pipeline_lib.study.settings.slides import TileSettings

LOWEST_THRESHOLD, HIGHEST_THRESHOLD = 0.02, 0.035
GAP_UM = 30
FAINT_YELLOW = 0.3
"""Up to this density, what absorbs blue alone is old mounting medium."""


@dataclass(frozen=True)
class Segmentation:
    tissue: np.ndarray
    pen: np.ndarray
    black: np.ndarray
    threshold: float
    stain: tuple[float | None, float | None]
    """The tissue's mean optical density, and that of red over that of green, which rises with haematoxylin."""


def segment(pixels: np.ndarray, um_per_pixel: float, settings: TileSettings = TileSettings()) -> Segmentation:
    """`pixels` is RGB, best at 4 to 32 µm per pixel."""
    refuse_fluorescence(pixels)
    black, padding = black_areas(pixels, um_per_pixel)
    pixels = np.where(padding[..., None], np.uint8(255), pixels) if padding.any() else pixels
    table = np.log(glass_colour(pixels) + 4) - np.log(np.arange(256)[:, None] + 4)
    density = cv2.split(cv2.LUT(pixels, table.astype(np.float32)[:, None]))
    strongest = np.maximum(np.maximum(*density[:2]), density[2])
    stain = strongest - np.minimum(np.minimum(*density[:2]), density[2])
    stain[density[2] == strongest] *= 0.5  # mounting medium yellows; DAB is far stronger than that
    threshold = settings.threshold or _bounded_otsu(stain[::3, ::3])
    # A share of the absorbance must be colour: dark grey is never quite neutral.
    coloured = (stain > threshold) & (stain > 0.12 * strongest) & (strongest > 0.03)
    coloured &= (density[2] > FAINT_YELLOW) | (density[1] > 0.3 * density[2])
    ink, natural = find_pen(density, coloured, um_per_pixel)
    coloured |= natural  # soot has no colour
    pen = ink | (black & ~padding) if settings.remove_pen else np.zeros_like(coloured)
    tissue = cv2.morphologyEx((coloured & ~pen).view(np.uint8), cv2.MORPH_CLOSE, disc(GAP_UM / um_per_pixel)) > 0
    tissue |= small_parts(~tissue, settings.max_hole_um2 / um_per_pixel**2, enclosed=True)
    tissue = (
        cv2.morphologyEx((tissue & ~pen & ~black).view(np.uint8), cv2.MORPH_OPEN, disc(min(1, 16 / um_per_pixel))) > 0
    )
    smallest = min(settings.min_area_um2 / um_per_pixel**2, tissue.size / 4)
    tissue = _firm_parts(tissue, stain > 2 * threshold, smallest)
    return Segmentation(tissue, pen, black, threshold, _stain(density, tissue & coloured))


def _stain(density: Sequence[np.ndarray], tissue: np.ndarray) -> tuple[float | None, float | None]:
    red, green, blue = (cv2.mean(channel, tissue.view(np.uint8))[0] for channel in density)
    return ((red + green + blue) / 3, red / green) if green > 0 else (None, None)


def _firm_parts(tissue: np.ndarray, clearly_stained: np.ndarray, smallest: float) -> np.ndarray:
    """Drop specks, and smears that barely pass the threshold anywhere."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(tissue.view(np.uint8))
    area, clear = stats[:, cv2.CC_STAT_AREA], np.bincount(labels[clearly_stained], minlength=count)
    firm = (area >= smallest) & ((clear > 0.02 * area) | (area > 0.1 * tissue.size))
    firm[0] = False
    return firm[labels]


def _bounded_otsu(stain: np.ndarray) -> float:
    return float(np.clip(otsu_threshold(stain.clip(max=0.1)), LOWEST_THRESHOLD, HIGHEST_THRESHOLD))


def otsu_threshold(values: np.ndarray) -> float:
    """The centre of the best of 256 bins, as OpenCV takes whole numbers only."""
    low, step = values.min(), np.ptp(values) / 256
    if not step:
        return float(low)
    bins = ((values - low) / step).clip(max=255).astype(np.uint8)
    best, _ = cv2.threshold(bins, 0, 255, cv2.THRESH_OTSU)
    return float(low + (best + 0.5) * step)
