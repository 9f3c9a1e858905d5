"""Curves whose area is the figure in the tables: the mean over folds, not that of the pooled predictions."""

from collections.abc import Sequence

import numpy as np

Curve = tuple[np.ndarray, np.ndarray]


def mean_curve(curves: Sequence[Curve]) -> Curve:
    """The vertical mean of polylines whose x rises from 0 to 1. Steps stay steps, so its area is exactly the mean."""
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    heights = []
    for x, y in curves:
        first, last = np.searchsorted(x, grid, "left"), np.searchsorted(x, grid, "right") - 1
        between = np.interp(grid, x, y)
        heights.append(np.where(first <= last, [y[first], y[last]], between).T.ravel())
    return grid.repeat(2), np.mean(heights, axis=0)


def area(curve: Curve) -> float:
    return float(np.trapezoid(curve[1], curve[0]))
