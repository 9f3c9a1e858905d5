"""Small operations on binary masks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

MARGIN = 4
LONG_FROM, EVEN_WIDTH_UP_TO, POOL_FROM = 14, 0.6, 3


@dataclass(frozen=True)
class Part:
    """One connected part of a mask, in a box with a margin around it."""

    box: tuple[slice, slice]
    inside: np.ndarray
    at_edge: bool

    @cached_property
    def depth(self) -> np.ndarray:
        return cv2.distanceTransform(np.pad(self.inside, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]

    @cached_property
    def radius(self) -> float:
        """Half of its greatest width."""
        return float(self.depth.max())

    @cached_property
    def core(self) -> np.ndarray:
        return self.depth > 0.6 * self.radius

    @property
    def is_long(self) -> bool:
        return bool(self.inside.sum() > LONG_FROM * self.radius**2)

    @property
    def is_stroke(self) -> bool:
        """Long, and about equally wide all along its middle line."""
        middle = self.inside & (self.depth >= cv2.dilate(self.depth, np.ones((3, 3), np.uint8)))
        narrow, usual, wide = np.quantile(self.depth[middle], [0.25, 0.5, 0.75])
        even = wide - narrow <= EVEN_WIDTH_UP_TO * usual + 1
        pool_with_tendrils = not self.is_long and self.radius > POOL_FROM * wide
        return bool(even and self.inside.sum() > LONG_FROM * wide**2 and not pool_with_tendrils)

    def share_of(self, mask: np.ndarray) -> float:
        return float(mask[self.box][self.inside].mean())

    def share_around(self, mask: np.ndarray) -> float:
        """Of a ring around it, a pixel away so that its own blurred edge does not count."""
        near, far = (cv2.dilate(self.inside.view(np.uint8), disc(radius)) > 0 for radius in (1, MARGIN))
        ring = mask[self.box][far & ~near]
        return float(ring.mean()) if ring.size else 0.0


def parts(mask: np.ndarray, smallest: float) -> Iterator[Part]:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    for label in np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] > smallest) + 1:
        x, y, width, height, _ = stats[label]
        box = np.s_[max(0, y - MARGIN) : y + height + MARGIN, max(0, x - MARGIN) : x + width + MARGIN]
        at_edge = min(x, y) == 0 or x + width == mask.shape[1] or y + height == mask.shape[0]
        yield Part(box, labels[box] == label, at_edge)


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
