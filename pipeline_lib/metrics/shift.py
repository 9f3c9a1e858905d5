"""How unlike the training slides a new slide is: the Mahalanobis distance of its mean features."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save
from scipy.special import bdtrc

from pipeline_lib.metrics.outliers import MAD_OF_A_NORMAL

MOST_AXES, PATIENTS_PER_AXIS, FEWEST_PATIENTS, FOLDS = 32, 5, 20, 5
"""With few patients to an axis, the axes would describe single slides."""
LIMIT_IN_SPREADS = 2.0
"""Above the typical held-out slide, on a logarithmic scale."""
USUAL_SHARE, SHIFTED_BELOW = 0.15, 0.01
"""Up to this share of another hospital's patients lie beyond the limit, although their tissue is of the same kind."""


@dataclass(frozen=True)
class Reference:
    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    """Along each axis, and last the mean variance in all other directions."""
    limit: np.ndarray

    def distances(self, means: np.ndarray) -> np.ndarray:
        """For slides × features. Above 1, a slide is unfamiliar."""
        scaled = (means - self.mean) * self.scale
        along = scaled @ self.axes.T
        beside = ((scaled - along @ self.axes) ** 2).sum(axis=1)
        return np.sqrt(np.column_stack([along**2, beside]) @ (1 / self.variances)) / self.limit

    def to_bytes(self) -> bytes:
        return save({name: np.ascontiguousarray(values) for name, values in asdict(self).items()})

    @classmethod
    def read(cls, path: Path) -> "Reference":
        return cls(**load_file(path))


def fit_reference(means: np.ndarray, patients: np.ndarray) -> Reference | None:
    """The limit comes from patients who were held out in turn. None if they are too few."""
    names, numbers = np.unique(patients, return_inverse=True)
    if len(names) < FEWEST_PATIENTS:
        return None
    axes, folds = min(MOST_AXES, len(names) // PATIENTS_PER_AXIS, means.shape[1] // 2), numbers % FOLDS
    held_out = [_fit(means[folds != fold], axes, 1).distances(means[folds == fold]) for fold in range(FOLDS)]
    logarithms = np.log(np.concatenate(held_out) + 1e-12)
    typical = np.median(logarithms)
    spread = np.median(np.abs(logarithms - typical)) / MAD_OF_A_NORMAL
    return _fit(means, axes, np.exp(typical + LIMIT_IN_SPREADS * spread))


def _fit(means: np.ndarray, count: int, limit: float) -> Reference:
    spread = means.std(axis=0)
    scale = 1 / np.maximum(spread, 0.1 * spread.mean() + 1e-12)
    _, lengths, axes = np.linalg.svd((means - means.mean(axis=0)) * scale, full_matrices=False)
    variances = lengths**2 / len(means)
    variances = np.r_[variances[:count], variances[count:].sum() / (means.shape[1] - count)]
    return Reference(means.mean(axis=0), scale, axes[:count], variances.clip(min=1e-6), np.array([limit], float))


def has_shifted(unfamiliar: int, patients: int) -> bool:
    return bool(unfamiliar) and bool(bdtrc(unfamiliar - 1, patients, USUAL_SHARE) < SHIFTED_BELOW)
