"""Measure a slide's focus, and find the regions that are plainly out of it.

Focus is the contrast of details of about a micron, over that of structures of the size of a cell. Pale tissue and fat
have little of either, so they score as any sharp tissue does. Where there is nothing to see, nothing is concluded.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from pipeline_lib.geometry.patches import Patches
from pipeline_lib.slides.patches import PatchReader
from pipeline_lib.slides.slide import Slide

FINEST_MPP, FIELD_PIXELS = 0.5, 224
BLURRED_BELOW = 0.25
"""Sharp tissue scores about 1. This is a Gaussian blur of four pixels, or 2 µm."""
LEAST_CONTRAST = 0.9
FIRST_FIELDS, WHOLLY_BLURRED_FROM = 500, 0.9


@dataclass(frozen=True)
class Focus:
    figure: float | None
    """The median over fields all across the tissue."""
    blurred: np.ndarray
    """For each patch."""


def focus_of(pixels: np.ndarray) -> float:
    """Of one RGB field at half the scanned resolution, which averages out noise. NaN if it is featureless."""
    green = pixels[..., 1].astype(np.float32)
    fine, medium, coarse = (cv2.GaussianBlur(green, (0, 0), sigma) for sigma in (1, 2, 5))
    # Heavy blur leaves only the largest structures, which the plain spread sees.
    structure = max((medium - coarse).std(), 0.2 * green.std())
    if structure < LEAST_CONTRAST:
        return math.nan
    focus = float((green - fine).std() / structure)
    return math.nan if focus >= BLURRED_BELOW and structure < 2 * LEAST_CONTRAST else focus  # that may be noise


def measure_focus(slide: Slide, patches: Patches) -> Focus:
    """Blur comes in regions. So a sparse grid of fields is read, and then the surroundings of each blurred one."""
    x, y, width, height = slide.header.bounds
    side = round(FIELD_PIXELS * max(1, FINEST_MPP / slide.mpp))
    shape = (height // side, width // side)
    if not len(patches) or not all(shape):
        return Focus(None, np.zeros(len(patches), bool))
    columns, rows = ((patches.coords + patches.side // 2 - (x, y)) // side).clip(0, (shape[1] - 1, shape[0] - 1)).T
    unread, values = np.zeros(shape, bool), np.full(shape, np.nan)
    unread[rows, columns] = True

    def read(chosen: np.ndarray) -> None:
        fields = Patches(chosen[:, ::-1] * side + (x, y), side)
        for batch in PatchReader(slide, fields, FIELD_PIXELS // 2).batches():
            values[tuple(chosen[batch.indices].T)] = [focus_of(field) for field in batch.pixels]
        unread[tuple(chosen.T)] = False

    stride = math.ceil(math.sqrt(unread.sum() / FIRST_FIELDS))
    fields = np.argwhere(unread)
    read(fields[np.sort(np.unique(fields // stride, axis=0, return_index=True)[1])])
    judged = values[~np.isnan(values)]
    if not len(judged):
        return Focus(None, np.zeros(len(patches), bool))
    figure = float(np.median(judged))
    if np.mean(judged < BLURRED_BELOW) >= WHOLLY_BLURRED_FROM:
        return Focus(figure, ~(values >= BLURRED_BELOW)[rows, columns])
    while len(nearby := np.argwhere(unread & (_count_around(values < BLURRED_BELOW, stride) > 0))):
        read(nearby)
    blurred, sharp = values < BLURRED_BELOW, values >= BLURRED_BELOW
    # A lone soft field is more likely mucus or colloid. A featureless one goes with its neighbours.
    blurred_around = _count_around(blurred, 1)
    lost = (blurred_around >= 3) & (blurred | (~sharp & (blurred_around > _count_around(sharp, 1))))
    return Focus(figure, lost[rows, columns])


def _count_around(mask: np.ndarray, reach: int) -> np.ndarray:
    size = (2 * reach + 1,) * 2
    return cv2.boxFilter(mask.view(np.uint8), cv2.CV_32S, size, normalize=False, borderType=cv2.BORDER_CONSTANT)
