"""Scores of predictions. Each takes a weight per row, so that a bootstrap is a matrix of counts and not a loop."""

from collections.abc import Callable

import numpy as np

CALIBRATION_BINS = 10
Metric = Callable[[np.ndarray, np.ndarray, np.ndarray, list[int]], np.ndarray]
"""One value per draw, from labels, N × classes probabilities, draws × N weights and the classes to average over."""


def _at_each_score(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight of positives and of negatives at each distinct score, from the highest."""
    order = np.argsort(-scores, kind="stable")
    starts = np.flatnonzero(np.r_[True, np.diff(scores[order]) != 0])
    weights, truth = weights[:, order], truth[order]
    return np.add.reduceat(weights * truth, starts, axis=1), np.add.reduceat(weights * ~truth, starts, axis=1)


def _roc_area(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    positives, negatives = _at_each_score(truth, scores, weights)
    return (negatives * (positives.cumsum(1) - positives / 2)).sum(1) / (positives.sum(1) * negatives.sum(1))


def _average_precision(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    positives, negatives = _at_each_score(truth, scores, weights)
    precision = positives.cumsum(1) / np.maximum((positives + negatives).cumsum(1), 1e-12)
    return (positives * precision).sum(1) / positives.sum(1)


def _one_against_rest(area: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]) -> Metric:
    return lambda labels, p, weights, classes: np.mean(
        [area(labels == each, p[:, each], weights) for each in classes], 0
    )


def _accuracy(labels: np.ndarray, p: np.ndarray, weights: np.ndarray, classes: list[int]) -> np.ndarray:
    return weights @ (p.argmax(1) == labels) / weights.sum(1)


def _balanced_accuracy(labels: np.ndarray, p: np.ndarray, weights: np.ndarray, classes: list[int]) -> np.ndarray:
    return np.mean([_accuracy(labels, p, weights * (labels == each), classes) for each in np.unique(labels)], 0)


def _f1(labels: np.ndarray, p: np.ndarray, weights: np.ndarray, classes: list[int]) -> np.ndarray:
    pairs = [(labels == each, p.argmax(1) == each) for each in classes]
    return np.mean([2 * (weights @ (true & called)) / (weights @ true + weights @ called) for true, called in pairs], 0)


def _brier(labels: np.ndarray, p: np.ndarray, weights: np.ndarray, classes: list[int]) -> np.ndarray:
    errors = ((p - np.eye(p.shape[1])[labels]) ** 2).sum(1) / (2 if p.shape[1] == 2 else 1)
    return weights @ errors / weights.sum(1)


def _calibration_error(labels: np.ndarray, p: np.ndarray, weights: np.ndarray, classes: list[int]) -> np.ndarray:
    errors = []
    for each in classes:
        bins = np.eye(CALIBRATION_BINS)[np.minimum((p[:, each] * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)]
        errors.append(np.abs(weights @ (bins * (p[:, each] - (labels == each))[:, None])).sum(1) / weights.sum(1))
    return np.mean(errors, 0)


METRICS: dict[str, Metric] = {
    "auroc": _one_against_rest(_roc_area),
    "auprc": _one_against_rest(_average_precision),
    "accuracy": _accuracy,
    "balanced_accuracy": _balanced_accuracy,
    "f1": _f1,
    "brier": _brier,
    "calibration_error": _calibration_error,
}
CALIBRATION_METRICS = ("brier", "calibration_error")
RANKING_METRICS = ("auroc", "auprc")
"""Folds' models have their own scales, so these are taken within each fold and then averaged."""


def auroc(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The mean over one-against-rest classes."""
    return float(METRICS["auroc"](labels, probabilities, np.ones((1, len(labels))), np.unique(labels).tolist())[0])
