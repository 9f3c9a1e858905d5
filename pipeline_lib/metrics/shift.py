"""How unlike the training slides a new slide is: the Mahalanobis distance of its mean features.

The mean of few patches strays by chance, so each variance is that between slides plus that within one per patch.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save
from scipy.special import bdtrc

from pipeline_lib.metrics.outliers import MAD_OF_A_NORMAL

MOST_AXES, PATIENTS_PER_AXIS, FEWEST_PATIENTS, FOLDS = 32, 4, 20, 5
"""With fewer patients to an axis, the axes would describe single slides."""
LIMIT_IN_SPREADS = 1.9
"""Above the typical held-out slide, on a logarithmic scale."""
SMALLEST_BETWEEN = 0.3
"""The share of the means' variance that counts as lying between slides, at least."""
USUAL_SHARE, SHIFTED_BELOW = 0.15, 0.01
"""Up to this share of another hospital's patients lie beyond the limit, although their tissue is of the same kind."""


class Summary(NamedTuple):
    mean: np.ndarray
    patches: int
    deviations: np.ndarray
    """Of a few patches, from the mean."""


def summarise(features: np.ndarray, *, deviations: int = 0) -> Summary:
    """Square roots keep a few very large features from deciding."""
    roots = np.sign(features) * np.sqrt(np.abs(features, dtype=np.float32))
    mean, rows = roots.mean(axis=0, dtype=np.float64), np.linspace(0, len(roots) - 1, deviations).astype(int)
    return Summary(mean, len(roots), (roots[rows] - mean).astype(np.float32))


@dataclass(frozen=True)
class Reference:
    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    between: np.ndarray
    within: np.ndarray
    """Both are variances along each axis, and last the mean one in all other directions."""
    limit: np.ndarray

    def distances(self, slides: Sequence[Summary]) -> np.ndarray:
        """Above 1, a slide is unfamiliar."""
        means, patches = np.array([slide.mean for slide in slides]), np.array([[slide.patches] for slide in slides])
        squares = _squares((means - self.mean) * self.scale, self.axes)
        return np.sqrt((squares / (self.between + self.within / patches)).sum(axis=1)) / self.limit

    def to_bytes(self) -> bytes:
        return save({name: np.ascontiguousarray(values) for name, values in asdict(self).items()})

    @classmethod
    def read(cls, path: Path) -> "Reference":
        return cls(**load_file(path))


def _squares(rows: np.ndarray, axes: np.ndarray) -> np.ndarray:
    along = rows @ axes.T
    return np.column_stack([along**2, ((rows - along @ axes) ** 2).sum(axis=1)])


def fit_reference(slides: Sequence[Summary], patients: Sequence[str]) -> Reference | None:
    """The limit comes from patients who were held out in turn. None if they are too few."""
    names, numbers = np.unique(patients, return_inverse=True)
    if len(names) < FEWEST_PATIENTS:
        return None
    distances = []
    for fold in range(FOLDS):
        held_out = numbers % FOLDS == fold
        reference = _fit([slide for slide, out in zip(slides, held_out) if not out], len(set(numbers[~held_out])), 1.0)
        distances.append(reference.distances([slide for slide, out in zip(slides, held_out) if out]))
    logarithms = np.log(np.concatenate(distances) + 1e-12)
    typical = np.median(logarithms)
    spread = np.median(np.abs(logarithms - typical)) / MAD_OF_A_NORMAL
    return _fit(slides, len(names), np.exp(typical + LIMIT_IN_SPREADS * spread))


def _fit(slides: Sequence[Summary], patients: int, limit: float) -> Reference:
    means = np.array([slide.mean for slide in slides])
    centre, spread, width = means.mean(axis=0), means.std(axis=0), means.shape[1]
    scale, count = (
        1 / np.maximum(spread, 0.1 * spread.mean() + 1e-12),
        min(MOST_AXES, patients // PATIENTS_PER_AXIS, width // 2),
    )
    axes = np.linalg.svd((means - centre) * scale, full_matrices=False)[2][:count]
    total, within = (
        _squares(rows * scale, axes).mean(axis=0) / np.r_[np.ones(count), width - count]
        for rows in (means - centre, np.concatenate([slide.deviations for slide in slides]))
    )
    between = total - within * np.mean([1 / slide.patches for slide in slides])
    return Reference(
        centre, scale, axes, np.maximum(between, SMALLEST_BETWEEN * total + 1e-6), within, np.array([limit])
    )


def has_shifted(unfamiliar: int, patients: int) -> bool:
    return bool(unfamiliar) and bool(bdtrc(unfamiliar - 1, patients, USUAL_SHARE) < SHIFTED_BELOW)
