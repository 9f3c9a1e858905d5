"""Square patches in level-0 pixels, and which points fall in them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Patches:
    coords: np.ndarray
    """N × 2 top-left corners, (x, y), in OpenSlide's full frame."""
    side: int

    def __len__(self) -> int:
        return len(self.coords)

    @property
    def centres(self) -> np.ndarray:
        return self.coords + self.side / 2

    def containing(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All pairs (point, patch) in which the patch holds the point. Left and top edges belong to a patch.

        Patches may overlap and need not share a lattice. Each is filed under the cell, one side wide, that holds its
        corner, so that a point need only be tried against the patches of four cells.
        """
        if not len(self) or not len(points):
            return np.empty(0, np.int64), np.empty(0, np.int64)
        origin = self.coords.min(axis=0)
        corners = self.coords - origin
        filed = _cell_numbers(corners // self.side)
        order = np.argsort(filed, kind="stable")
        cells, starts, counts = np.unique(filed[order], return_index=True, return_counts=True)
        points = points - origin
        home = _cell_numbers(np.clip(points // self.side, -1, 2**30).astype(np.int64))
        aligned = not (corners % self.side).any()
        found_points, found_patches = [], []
        for step in [0] if aligned else [0, 1, 2**31, 2**31 + 1]:
            at = np.searchsorted(cells, home - step).clip(max=len(cells) - 1)
            hits = np.flatnonzero(cells[at] == home - step)
            repeats = counts[at[hits]]
            point = np.repeat(hits, repeats)
            within_cell = np.arange(len(point)) - np.repeat(repeats.cumsum() - repeats, repeats)
            patch = order[starts[at[point]] + within_cell]
            offset = points[point] - corners[patch]
            inside = ((offset >= 0) & (offset < self.side)).all(axis=1)
            found_points.append(point[inside])
            found_patches.append(patch[inside])
        return np.concatenate(found_points), np.concatenate(found_patches)

    def shares(self, mask: np.ndarray, *, origin: tuple[float, float], scale: tuple[float, float]) -> np.ndarray:
        """The share of each patch that a mask covers. The mask starts at `origin`, with pixels of size `scale`."""
        import cv2
        from scipy.ndimage import map_coordinates

        # Interpolating the summed-area table is exact for boxes that cut through pixels.
        summed = cv2.integral(mask.astype(np.uint8))
        (left, top), (right, bottom) = (((self.coords + edge - origin) / scale).T for edge in (0, self.side))

        def at(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            return map_coordinates(summed, [y, x], order=1, mode="nearest", output=np.float64)

        covered = at(right, bottom) - at(left, bottom) - at(right, top) + at(left, top)
        return covered * scale[0] * scale[1] / self.side**2


def _cell_numbers(cells: np.ndarray) -> np.ndarray:
    return (cells[:, 1].astype(np.int64) + 2) * 2**31 + cells[:, 0] + 2
