"""Find pen marks: by colours that no stain has, and by the evenness of ink on glass."""

from collections.abc import Sequence

import cv2
import numpy as np

from pipeline_lib.slides.regions import disc, grown, small_parts

SMALLEST_MARK_UM2, HALO_UM, WIDEST_STROKE_UM = 20_000, 200, 2500


def find_pen(density: Sequence[np.ndarray], coloured: np.ndarray, um_per_pixel: float) -> np.ndarray:
    """`density` is the optical density of red, green and blue against the glass."""
    red, green, blue = density
    # Eosin and haematoxylin absorb green most, and DAB blue. Haematoxylin alone takes about as much red as green.
    green_or_blue = (red > 1.3 * green + 0.1) | ((red > green) & (green > 0.9) & (blue < 0.3 * red))
    black = (red > 1.1) & (green > 1.2) & (blue > 0.71 * green) & (blue < 1.08 * green)
    warm = (blue > 0.85) & (red < 0.27 * blue) & (blue > 0.69 * green)
    marks = cv2.morphologyEx(
        (green_or_blue | black | warm).view(np.uint8), cv2.MORPH_OPEN, disc(min(1, 24 / um_per_pixel))
    )
    marks = (marks > 0) & ~small_parts(marks > 0, SMALLEST_MARK_UM2 / um_per_pixel**2)
    steps = max(1, round(HALO_UM / um_per_pixel))
    for seeds, halo in (
        (green_or_blue, (red > green + 0.02)),
        (black, (red > 0.7) & (blue > 0.68 * green)),
        (warm, coloured & (blue > 0.68 * green) & (red < 0.36 * blue)),
    ):
        marks |= grown(marks & seeds, halo, steps)
    marks |= _even_strokes(green + blue + red, coloured & ~marks, um_per_pixel)
    return cv2.dilate(marks.view(np.uint8), disc(1)) > 0


def _even_strokes(absorbance: np.ndarray, coloured: np.ndarray, um_per_pixel: float) -> np.ndarray:
    """Ink of a stain's colour, alone on glass. A needle biopsy is as long and thin, but never as even."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(coloured.view(np.uint8))
    strokes = np.zeros(count, bool)
    for part in np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] > max(60, SMALLEST_MARK_UM2 / um_per_pixel**2)) + 1:
        x, y, width, height, area = stats[part]
        inside = labels[y : y + height, x : x + width] == part
        depth = cv2.distanceTransform(np.pad(inside, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        radius = depth.max()
        if radius >= 2.5 and 2 * radius * um_per_pixel < WIDEST_STROKE_UM and area > 14 * radius**2:
            box, core = absorbance[y : y + height, x : x + width], depth > 0.6 * radius
            roughness = np.median(np.abs(box - cv2.medianBlur(box, 3))[core])
            level = np.median(box[core])
            strokes[part] = level > 1.0 and roughness < 0.004 * level
    return strokes[labels]
