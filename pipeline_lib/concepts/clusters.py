"""Concepts found without labels, by k-means over a sample of the cohort's patches."""

from collections.abc import Sequence

import numpy as np

from pipeline_lib.concepts.linear import FIT_VALUES, on_raw_features, standardised
from pipeline_lib.concepts.maps import Fit, SlideInput
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.settings.concepts import ClusterMap

COMPONENTS, MOST_ROWS = 64, 50_000


def fit(settings: ClusterMap, slides: Sequence[SlideInput], seed: int) -> Fit:
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA

    random = np.random.default_rng(seed)
    each = max(1, min(MOST_ROWS, FIT_VALUES // slides[0].store.attributes["width"]) // len(slides))
    rows = [slide.store.array()[np.sort(random.permutation(len(slide.store))[:each])] for slide in slides]
    features, mean, spread = standardised(np.concatenate(rows, dtype=np.float32))
    if len(features) < settings.count:
        raise StudyError(
            f"config, concepts: {len(features)} patches cannot form {settings.count} clusters. Lower count."
        )
    basis = PCA(min(COMPONENTS, *features.shape), random_state=seed).fit(features).components_
    kmeans = KMeans(settings.count, n_init=10, random_state=seed).fit(features @ basis.T)
    centres = (
        kmeans.cluster_centers_[np.argsort(-np.bincount(kmeans.labels_, minlength=settings.count), kind="stable")]
        @ basis
    )
    # The nearest centre is the one with the largest x·c − |c|²/2.
    arrays = on_raw_features(centres.T, -(centres**2).sum(axis=1) / 2, mean, spread)
    return Fit(arrays, [f"C{number + 1}" for number in range(settings.count)])
