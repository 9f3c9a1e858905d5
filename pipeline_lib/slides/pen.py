"""Find pen marks: by colours that no stain has, by their shape, and by the evenness of ink on glass."""

from collections.abc import Sequence

import cv2
import numpy as np

from pipeline_lib.slides.regions import Part, disc, grown, parts, small_parts

SMALLEST_MARK_UM2, HALO_UM, WIDEST_STROKE_UM = 20_000, 200, 2500
ENCLOSED_FROM, ON_GLASS_UP_TO = 0.75, 0.35
"""Shares of a mark's surroundings that are tissue."""
SMOOTH_UP_TO, SENSOR_NOISE = 0.004, 0.006
FAINTEST_INK = 0.2
GRAINY_FROM, SOME = 0.02, 0.25


def find_pen(density: Sequence[np.ndarray], coloured: np.ndarray, um_per_pixel: float) -> tuple[np.ndarray, np.ndarray]:
    """The ink, and the blood and pigment that only look like it. `density` is that of red, green and blue."""
    red, green, blue = density
    absorbance, smallest = red + green + blue, SMALLEST_MARK_UM2 / um_per_pixel**2
    # Eosin and haematoxylin absorb green most, and DAB blue. Haematoxylin alone takes about as much red as green.
    green_or_blue = (red > 1.3 * green.clip(min=0) + 0.1) | ((red > green) & (green > 0.9) & (blue < 0.3 * red))
    black = (red > 1.1) & (green > 1.2) & (blue > 0.71 * green) & (blue < 1.08 * green)
    warm = (blue > 0.85) & (red < 0.27 * blue) & (blue > 0.69 * green)
    seeds = cv2.morphologyEx(
        (green_or_blue | black | warm).view(np.uint8), cv2.MORPH_OPEN, disc(min(1, 24 / um_per_pixel))
    )
    seeds = (seeds > 0) & ~small_parts(seeds > 0, smallest)

    def with_halo(seeds: np.ndarray) -> np.ndarray:
        steps = max(1, round(HALO_UM / um_per_pixel))
        marks = seeds | grown(seeds & green_or_blue, red > green.clip(min=0) + 0.02, steps)
        marks |= grown(seeds & black, (red > 0.7) & (blue > 0.68 * green), steps)
        return marks | grown(seeds & warm, coloured & (blue > 0.68 * green) & (red < 0.36 * blue), steps)

    marks = with_halo(seeds)
    dark_or_red = [mark for mark in parts(marks, smallest) if mark.share_of(green_or_blue) < SOME]
    natural = _blood_and_pigment(dark_or_red, density, absorbance, stained=coloured & ~marks, warm=warm)
    if natural.any():
        marks = with_halo(seeds & ~natural)

    stained = coloured & ~marks
    faint_red = coloured & (blue > 0.5 * green) & (red < 0.4 * blue)
    for candidates in (absorbance > FAINTEST_INK, stained, faint_red):
        for stroke in parts(candidates, max(60, smallest)):
            narrow = 2 * stroke.radius * um_per_pixel < WIDEST_STROKE_UM
            if narrow and _is_ink_on_glass(stroke, density, absorbance, stained=stained, marks=marks):
                marks[stroke.box] |= stroke.inside
    return cv2.dilate(marks.view(np.uint8), disc(1)) > 0, natural


def _blood_and_pigment(
    marks: list[Part], density: Sequence[np.ndarray], absorbance: np.ndarray, *, stained: np.ndarray, warm: np.ndarray
) -> np.ndarray:
    """They have the colours of red and black ink, but they are grainy or lie in the tissue, and form no line."""
    _, green, blue = density
    natural = np.zeros_like(stained)
    # Black ink that was dabbed onto tissue looks like soot. A line of it elsewhere on the slide gives it away.
    black_pen = any(mark.is_stroke and mark.share_of(warm) <= SOME for mark in marks)
    for mark in (mark for mark in marks if not mark.is_stroke):
        enclosed = mark.share_around(stained) > ENCLOSED_FROM
        grainy = _roughness(mark, absorbance) > GRAINY_FROM * np.median(absorbance[mark.box][mark.inside])
        brown = np.median((blue[mark.box] - green[mark.box])[mark.inside]) > 0
        blood = enclosed or (grainy and not mark.is_long)
        pigment = grainy and (brown or (enclosed and not black_pen))
        if blood if mark.share_of(warm) > SOME else pigment:
            natural[mark.box] |= mark.inside
    return natural


def _is_ink_on_glass(
    stroke: Part, density: Sequence[np.ndarray], absorbance: np.ndarray, *, stained: np.ndarray, marks: np.ndarray
) -> bool:
    """Ink of a stain's colour, or faded. A needle biopsy is as long and thin, but it is rough and has two dyes."""
    if stroke.share_of(stained) < 0.02 or stroke.share_around(stained) > ON_GLASS_UP_TO:
        return False
    if not (stroke.is_long or stroke.share_around(marks) > 0.05):
        return False
    level = np.median(absorbance[stroke.box][stroke.core])
    if stroke.radius >= 2.5 and _roughness(stroke, absorbance) < SMOOTH_UP_TO * level + SENSOR_NOISE:
        return True
    return _is_red_ink(stroke, density)


def _roughness(part: Part, absorbance: np.ndarray) -> float:
    box = absorbance[part.box]
    return float(np.abs(box - cv2.blur(box, (3, 3)))[part.core].mean())


def _is_red_ink(part: Part, density: Sequence[np.ndarray]) -> bool:
    """However thick it lies, it has one hue: as warm as red cells, and with no haematoxylin anywhere."""
    red, green, blue = (channel[part.box][part.inside] for channel in density)
    low, warmth, high = np.quantile(blue / green.clip(min=0.01), [0.25, 0.5, 0.75])
    return bool(warmth > 0.67 and high - low < 0.08 and np.quantile(red / green.clip(min=0.01), 0.75) < 0.18)
