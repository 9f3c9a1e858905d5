"""Cluster patients by their symbolic vectors. Neither labels nor survival enter."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist, squareform

from pipeline_lib.steps.package import PatientClusters
from pipeline_lib.study.settings.analysis import CohortSettings

MOST_FITTED = 3000
"""Linkage and silhouette are quadratic. Further patients join the nearest cluster."""
FEWEST_MEMBERS = 3
"""Nobody joins a smaller cluster. Its centre could not go in a package, as it would describe single patients."""


class CannotCluster(Exception):
    pass


@dataclass(frozen=True)
class Clustering:
    k: int
    by_k: dict[int, np.ndarray]
    """Every row's cluster, from 1 for the largest, at each number of clusters tried."""
    silhouettes: dict[int, float]
    plane: np.ndarray
    """Every row's first two principal components."""
    variance: list[float]
    linkage: np.ndarray
    fitted: PatientClusters
    """Without its `queries` and `positive_like`."""

    @property
    def clusters(self) -> np.ndarray:
        return self.by_k[self.k]


def cluster_patients(vectors: np.ndarray, fitted: np.ndarray, settings: CohortSettings, *, seed: int = 0) -> Clustering:
    """Scaling, components and clusters are learnt from the rows marked `fitted`, and applied to the others."""
    from sklearn.cluster import KMeans  # slow to import, and placing new patients has no use for these
    from sklearn.decomposition import PCA
    from sklearn.metrics import silhouette_score

    rows = np.sort(np.random.default_rng(seed).permutation(np.flatnonzero(fitted))[:MOST_FITTED])
    distinct = len(np.unique(vectors[rows].round(9), axis=0))
    most = min(distinct, len(rows) - 1)
    if most < (settings.k or 2):
        raise CannotCluster(f"{len(rows)} patients with {distinct} distinct vectors are too few to cluster")
    spread = vectors[rows].std(axis=0)
    mean, scale = vectors[rows].mean(axis=0), (spread > 1e-9) / (spread.clip(min=1e-9) if settings.standardise else 1)
    scaled = (vectors - mean) * scale
    # The queries span few dimensions, and rotating into those keeps every distance.
    components = PCA(svd_solver="full").fit(scaled[rows])
    axes = components.components_[components.explained_variance_ratio_ > 1e-12]
    points = scaled @ axes.T
    distances = pdist(points[rows])
    linkage, square = hierarchy.linkage(distances, "ward"), squareform(distances)
    by_k, centres, silhouettes = {}, {}, {}
    for k in range(2, min(max(settings.max_k, settings.k or 0) + 1, most) + 1):
        if settings.method == "kmeans":
            found = KMeans(k, n_init=10, random_state=seed).fit_predict(points[rows])
        else:
            found = hierarchy.fcluster(linkage, k, "maxclust")
        names, sizes = np.unique(found, return_counts=True)
        if len(names) == k:
            names = names[np.argsort(-sizes, kind="stable")]
            open_names = names[: max(1, np.count_nonzero(sizes >= FEWEST_MEMBERS))]
            centres[k] = np.array([scaled[rows][found == name].mean(axis=0) for name in open_names])
            by_k[k] = cdist(scaled, centres[k]).argmin(axis=1) + 1
            by_k[k][rows] = (found[:, None] == names).argmax(axis=1) + 1
            silhouettes[k] = float(silhouette_score(square, found, metric="precomputed"))
    allowed = [k for k in silhouettes if (k == settings.k if settings.k else k <= settings.max_k)]
    if not allowed:
        raise CannotCluster("the patients are equally far apart, so no such clusters form")
    plane = np.pad(points, ((0, 0), (0, 1)))[:, :2]
    variance = [*components.explained_variance_ratio_.tolist(), 0.0][:2]
    shown = {k: value for k, value in silhouettes.items() if k <= max(settings.max_k, settings.k or 0)}
    best = max(allowed, key=silhouettes.__getitem__)
    learnt = PatientClusters(
        queries=[],
        mean=mean.tolist(),
        scale=scale.tolist(),
        axes=np.pad(axes, ((0, 1), (0, 0)))[:2].tolist(),
        variance=variance,
        centres=dict(enumerate(centres[best].tolist(), 1)),
        positive_like=[],
    )
    return Clustering(best, by_k, shown, plane, variance, linkage, learnt)


def place_patients(vectors: np.ndarray, clusters: PatientClusters) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, and its first two principal components."""
    scaled = (vectors - clusters.mean) * clusters.scale
    nearest = cdist(scaled, list(clusters.centres.values())).argmin(axis=1)
    return np.array(list(clusters.centres))[nearest], scaled @ np.transpose(clusters.axes)


def positive_like(
    clusters: np.ndarray, positive: np.ndarray, counted: np.ndarray, share: float | None = None
) -> np.ndarray:
    """Rows whose cluster's `counted` patients are above `share` positive or else have twice the cohort's odds."""
    size = clusters.max() + 1
    positives, negatives = (np.bincount(clusters[counted & side], minlength=size) for side in (positive, ~positive))
    if share is not None:
        return (positives > share * (positives + negatives))[clusters]
    return ((positives > 0) & (positives * negatives.sum() >= 2 * negatives * positives.sum()))[clusters]
