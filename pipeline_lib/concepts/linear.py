"""Concepts from a linear map of the features: what clusters and the patch classifier both come down to."""

import numpy as np

from pipeline_lib.concepts.maps import SlideConcepts, SlideInput
from pipeline_lib.study.settings.concepts import MapSettings

ROWS_AT_ONCE = 8192
FIT_VALUES = 2**25
"""Feature values that a fit may hold, whatever the cohort's size."""


def assign(settings: MapSettings, slide: SlideInput) -> SlideConcepts:
    assert slide.fitted is not None
    weights, bias, names = slide.fitted.arrays["weights"], slide.fitted.arrays["bias"], slide.fitted.names
    features = slide.store.array()
    chunks = (
        features[start : start + ROWS_AT_ONCE].astype(np.float32) for start in range(0, len(features), ROWS_AT_ONCE)
    )
    codes = np.concatenate([(chunk @ weights + bias).argmax(axis=1) for chunk in chunks])
    return SlideConcepts(codes, names).recoded(settings.new_names(names))


def standardised(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The features, their mean and their spread."""
    mean, spread = features.mean(axis=0), features.std(axis=0)
    spread = np.maximum(spread, 0.1 * spread.mean() + 1e-12)
    return (features - mean) / spread, mean, spread


def on_raw_features(
    weights: np.ndarray, bias: np.ndarray, mean: np.ndarray, spread: np.ndarray
) -> dict[str, np.ndarray]:
    weights = weights / spread[:, None]
    return {"weights": weights.astype(np.float32), "bias": (bias - mean @ weights).astype(np.float32)}
