"""The exact share of each patch that a shape covers."""

import numpy as np
import shapely
from shapely import affinity

from pipeline_lib.geometry.patches import Patches

PATCHES_PER_PIECE = 48


def covered_shares(shape: shapely.Geometry, patches: Patches) -> np.ndarray:
    """The shape is cut in halves along with the patches, so that each patch meets only the outline near it."""
    shares = np.zeros(len(patches))
    corners, side = patches.coords.astype(float), patches.side
    pending = [(shape, np.arange(len(patches)))] if len(patches) else []
    while pending:
        piece, members = pending.pop()
        low, high = corners[members].min(axis=0), corners[members].max(axis=0) + side
        piece = polygonal(shapely.intersection(piece, shapely.box(*low, *high)))
        if piece.is_empty:
            continue
        if piece.area >= np.prod(high - low) * (1 - 1e-14):
            shares[members] = 1.0
        elif len(members) <= PATCHES_PER_PIECE or shapely.get_num_coordinates(piece) < 64:
            shares[members] = _shares(piece, corners[members], side)
        else:
            order = members[np.argsort(corners[members, np.argmax(high - low)], kind="stable")]
            pending += [(piece, half) for half in np.array_split(order, 2)]
    return shares


def _shares(piece: shapely.Geometry, corners: np.ndarray, side: int) -> np.ndarray:
    boxes = shapely.box(*corners.T, *(corners + side).T)
    shapely.prepare(piece)
    shares = shapely.contains(piece, boxes).astype(float)
    cut = shapely.intersects(piece, boxes) & (shares == 0)
    shares[cut] = shapely.area(shapely.intersection(piece, boxes[cut])) / side**2
    return shares


def polygonal(shape: shapely.Geometry) -> shapely.Geometry:
    """The shape without its points and lines."""
    if shape.geom_type in ("Polygon", "MultiPolygon"):
        return shape
    parts = shapely.get_parts(shapely.get_parts(shape))
    return shapely.MultiPolygon([part for part in parts if part.geom_type == "Polygon"])


def ellipse(centre: np.ndarray, radii: np.ndarray) -> shapely.Geometry:
    return affinity.scale(shapely.Point(centre).buffer(1, quad_segs=64), *radii)
