"""What on an overview is background: the glass, whatever its tint, and black where nothing was scanned."""

import cv2
import numpy as np

from pipeline_lib.slides.regions import disc, parts
from pipeline_lib.study.errors import SlideError

DARKEST_GLASS, MOST_NEUTRAL_SPREAD, MOST_TINTED_SPREAD = 150, 25, 70
SAME_COLOUR = 3
LEAST_NEUTRAL_SHARE, LEAST_TINTED_SHARE, MOST_BRIGHTER_SHARE = 0.01, 0.05, 0.05
BLACK_UP_TO, PADDING_UP_TO, NARROWEST_BLACK_UM = 24, 3, 40


def glass_colour(pixels: np.ndarray) -> np.ndarray:
    """The commonest bright and even colour; white if the image has no glass."""
    sample = pixels[::4, ::4].reshape(-1, 3).astype(np.int32)
    darkest, spread = sample.min(axis=1), np.ptp(sample, axis=1)
    # Pure white may be unscanned. But it is the glass if nothing else is as even.
    white = np.count_nonzero(darkest == 255)
    bright = (darkest > DARKEST_GLASS) & (darkest < 255)
    scanned = np.count_nonzero((darkest < 255) & (darkest > PADDING_UP_TO))

    colour, count = _commonest(sample[bright & (spread < MOST_TINTED_SPREAD)])
    # Pale tissue has such colours too, but it is never this even, and the glass around it is brighter.
    brighter = np.count_nonzero(bright & (sample[:, 1] > colour[1] + 3 * SAME_COLOUR))
    if count > max(LEAST_TINTED_SHARE * scanned, 0.1 * white, brighter / MOST_BRIGHTER_SHARE) and _is_flat(
        pixels, colour
    ):
        return colour

    red, green, blue = sample.T
    pink = np.minimum(red, blue) - green >= 8  # stains take green first
    colour, count = _commonest(sample[bright & (spread < MOST_NEUTRAL_SPREAD) & ~pink])
    return colour if count > max(LEAST_NEUTRAL_SHARE * len(sample), 0.1 * white) else np.full(3, 255.0)


def _commonest(colours: np.ndarray) -> tuple[np.ndarray, int]:
    if not len(colours):
        return np.full(3, 255.0), 0
    cubes = (colours // 6) @ [1, 64, 64**2]
    colour = np.median(colours[cubes == np.bincount(cubes).argmax()], axis=0)
    return colour, int(np.count_nonzero(np.abs(colours - colour).max(axis=1) <= SAME_COLOUR))


def _is_flat(pixels: np.ndarray, colour: np.ndarray) -> bool:
    """Whether the colour lies in unbroken areas."""
    alike = cv2.inRange(pixels, colour - 2 * SAME_COLOUR, colour + 2 * SAME_COLOUR)
    return cv2.countNonZero(cv2.erode(alike, disc(2))) > 0.5 * cv2.countNonZero(alike)


def black_areas(pixels: np.ndarray, um_per_pixel: float) -> tuple[np.ndarray, np.ndarray]:
    """All that is solid black, and the part of it that is padding. No ink is as black as that."""
    black = cv2.inRange(pixels, (0, 0, 0), (BLACK_UP_TO,) * 3)
    black = cv2.morphologyEx(black, cv2.MORPH_OPEN, disc(NARROWEST_BLACK_UM / 2 / um_per_pixel)) > 0
    padding = np.zeros_like(black)
    for part in parts(black, 0):
        usual, brightest = np.quantile(pixels[part.box][part.inside].max(axis=1), [0.5, 0.9])
        if (usual if part.at_edge else brightest) <= PADDING_UP_TO and (part.at_edge or not part.is_stroke):
            padding[part.box] |= part.inside
    return black, cv2.dilate(padding.view(np.uint8), disc(2)) > 0  # its edge was blended with the glass


def refuse_fluorescence(pixels: np.ndarray) -> None:
    sample = pixels[::4, ::4].reshape(-1, 3)
    darkest = sample.min(axis=1)
    darkest = darkest[darkest < 255]
    if len(darkest) > 0.05 * len(sample) and np.mean(darkest < 40) > 0.8 and np.mean(darkest > 100) < 0.01:
        raise SlideError("fluorescence", "it is dark like a fluorescence scan, and only brightfield RGB is supported")
