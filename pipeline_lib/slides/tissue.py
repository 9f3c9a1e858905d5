"""Find tissue on a slide's overview.

Otsu's threshold is applied to how much a pixel's colour differs from the glass's. Shadows and coverslip edges are
grey, so they drop out. The threshold is bounded, because Otsu always splits: on a blank slide it would split the
noise, and on a slide without glass, the tissue.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from pipeline_lib.slides.pen import find_pen
from pipeline_lib.slides.regions import disc, small_parts
from pipeline_lib.study.errors import SlideError
from pipeline_lib.study.settings.slides import TileSettings

LOWEST_THRESHOLD, HIGHEST_THRESHOLD = 0.02, 0.035
GAP_UM = 30


@dataclass(frozen=True)
class Segmentation:
    tissue: np.ndarray
    pen: np.ndarray
    threshold: float


def segment(pixels: np.ndarray, um_per_pixel: float, settings: TileSettings = TileSettings()) -> Segmentation:
    """`pixels` is RGB, best at 4 to 32 µm per pixel."""
    refuse_fluorescence(pixels)
    table = np.log(_glass(pixels) + 4) - np.log(np.arange(256)[:, None] + 4)
    density = cv2.split(cv2.LUT(pixels, table.astype(np.float32)[:, None]))
    strongest = np.maximum(np.maximum(*density[:2]), density[2])
    stain = strongest - np.minimum(np.minimum(*density[:2]), density[2])
    stain[density[2] == strongest] *= 0.5  # mounting medium yellows; DAB is far stronger than that
    threshold = settings.threshold or _bounded_otsu(stain[::3, ::3])
    # A share of the absorbance must be colour: dark grey is never quite neutral.
    coloured = (stain > threshold) & (stain > 0.12 * strongest) & (strongest > 0.03)
    pen = find_pen(density, coloured, um_per_pixel) if settings.remove_pen else np.zeros_like(coloured)
    tissue = cv2.morphologyEx((coloured & ~pen).view(np.uint8), cv2.MORPH_CLOSE, disc(GAP_UM / um_per_pixel)) > 0
    tissue |= small_parts(~tissue, settings.max_hole_um2 / um_per_pixel**2, enclosed=True)
    tissue = cv2.morphologyEx((tissue & ~pen).view(np.uint8), cv2.MORPH_OPEN, disc(min(1, 16 / um_per_pixel))) > 0
    smallest = min(settings.min_area_um2 / um_per_pixel**2, tissue.size / 4)
    return Segmentation(_firm_parts(tissue, stain > 2 * threshold, smallest), pen, threshold)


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


def _glass(pixels: np.ndarray) -> np.ndarray:
    """The commonest bright and nearly grey colour; white if the image has no glass."""
    sample = pixels[::4, ::4].reshape(-1, 3).astype(np.int32)
    red, green, blue = sample.T
    darkest = sample.min(axis=1)
    # Stains take green first. A scanner's cast may be yellow or blue, but glass is hardly ever pink.
    bright = sample[
        (darkest > 150) & (np.ptp(sample, axis=1) < 25) & (np.minimum(red, blue) - green < 8) & (darkest < 255)
    ]
    if len(bright):
        cubes = (bright // 6) @ [1, 64, 64**2]
        commonest = np.median(bright[cubes == np.bincount(cubes).argmax()], axis=0)
        # Pure white is left out above, as it may be unscanned. But it is the glass if nothing else is as even.
        if (np.abs(bright - commonest).max(axis=1) <= 3).sum() > max(0.01 * len(sample), 0.1 * (darkest == 255).sum()):
            return commonest
    return np.full(3, 255.0)


def refuse_fluorescence(pixels: np.ndarray) -> None:
    sample = pixels[::4, ::4].reshape(-1, 3)
    darkest = sample.min(axis=1)
    darkest = darkest[darkest < 255]
    if len(darkest) > 0.05 * len(sample) and np.mean(darkest < 40) > 0.8 and np.mean(darkest > 100) < 0.01:
        raise SlideError("fluorescence", "it is dark like a fluorescence scan, and only brightfield RGB is supported")
