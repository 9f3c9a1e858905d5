"""Concepts and heatmaps as GeoJSON that QuPath imports. QuPath counts from the corner of the scanned bounds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import shapely

from pipeline_lib.concepts.maps import SlideConcepts
from pipeline_lib.geometry import qupath
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.plots.colours import AGAINST, FOR, rgb


def concept_geojson(
    patches: Patches, concepts: SlideConcepts, colours: Mapping[str, str], origin: tuple[int, int]
) -> dict[str, Any]:
    """One annotation per concept."""
    features = []
    for code in np.flatnonzero(concepts.counts()):
        name, corners = concepts.names[code], patches.coords[concepts.codes == code] - origin
        shape = shapely.union_all(_runs(corners, patches.side)).simplify(0)
        features.append(
            qupath.feature(
                shapely.geometry.mapping(shape),
                "annotation",
                classification={"name": name, "color": rgb(colours[name])},
            )
        )
    return qupath.collection(features)


def _runs(corners: np.ndarray, side: int) -> np.ndarray:
    """Boxes for the runs of touching patches in each row, which are far fewer to unite."""
    x, y = corners[np.lexsort(corners.T)].T
    starts = np.flatnonzero(np.r_[True, (np.diff(y) != 0) | (np.diff(x) > side)])
    return shapely.box(x[starts], y[starts], x[np.r_[starts[1:], len(x)] - 1] + side, y[starts] + side)


def heatmap_geojson(
    patches: Patches,
    relevance: Mapping[str, np.ndarray],
    counterfactuals: Mapping[str, np.ndarray],
    origin: tuple[int, int],
) -> dict[str, Any]:
    """One tile per patch, measured by every model and coloured by the first."""
    shade = scaled(next(iter(relevance.values())))[:, None]
    colours = (255 + np.abs(shade) * (np.where(shade > 0, rgb(FOR), rgb(AGAINST)) - 255)).astype(int).tolist()
    rings = (
        patches.coords[:, None] - origin + patches.side * np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
    ).tolist()
    removed = [np.isin(np.arange(len(patches)), rows) for rows in counterfactuals.values()]
    names = [*(f"relevance {model}" for model in relevance), *(f"counterfactual {model}" for model in counterfactuals)]
    values = np.stack([*relevance.values(), *removed], axis=1)
    return qupath.collection(
        [
            qupath.feature(
                {"type": "Polygon", "coordinates": [ring]}, "tile", color=colour, measurements=dict(zip(names, own))
            )
            for ring, colour, own in zip(rings, colours, values)
        ]
    )


def scaled(relevance: np.ndarray) -> np.ndarray:
    """From −1 to 1, with the strongest half percent at the ends, so that one outlier does not bleach the rest."""
    return (relevance / max(float(np.percentile(np.abs(relevance), 99.5)), 1e-30)).clip(-1, 1)
