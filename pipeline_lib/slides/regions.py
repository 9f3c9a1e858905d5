"""Small operations on binary masks."""

import cv2
import numpy as np


def disc(radius: float) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(radius) + 1,) * 2)


def small_parts(mask: np.ndarray, area: float, *, enclosed: bool = False) -> np.ndarray:
    """The connected parts below `area` pixels; with `enclosed`, only those clear of the image's edge."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4 if enclosed else 8)
    small = stats[:, cv2.CC_STAT_AREA] < area
    small[0] = False
    if enclosed:
        small[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = False
    return small[labels]


def grown(seeds: np.ndarray, within: np.ndarray, steps: int) -> np.ndarray:
    """The seeds, spread through `within` by up to `steps` pixels."""
    if not seeds.any():
        return seeds
    reach = cv2.dilate(seeds.view(np.uint8), np.ones((2 * steps + 1,) * 2, np.uint8)) > 0
    return seeds | (reach & within)
