"""From a model's logits to probabilities that can be taken at their word."""

import numpy as np
from scipy.special import log_softmax

TEMPERATURES = np.geomspace(1 / 4, 8, 36)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The divisor of the logits with the lowest class-balanced loss.

    A few validation bags that are all right would make a model certain. So it is sharpened only as far as Platt's
    smoothed labels allow, which leave one error in n + 2.
    """
    log_p, classes = log_softmax(logits / TEMPERATURES[:, None, None], axis=2), logits.shape[1]
    counts = np.bincount(labels, minlength=classes)[labels, None]
    exact = np.eye(classes)[labels]
    smoothed = (exact * counts + 1) / (counts + classes)
    plain, cautious = (
        TEMPERATURES[(log_p * targets / counts).sum(axis=(1, 2)).argmax()] for targets in (exact, smoothed)
    )
    return float(max(plain, min(cautious, 1)))


def at_prevalence(balanced: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Models learn as if all classes were equally common. Bayes' rule gives their probabilities at these counts."""
    weighted = balanced * counts
    return weighted / weighted.sum(axis=-1, keepdims=True)
