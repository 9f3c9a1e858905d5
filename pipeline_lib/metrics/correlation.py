"""How well predicted numbers follow the true ones. As in `scores`, each figure takes draws × N weights."""

import numpy as np


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (weights * values).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)


def pearson(values: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Undefined where the true values are all alike, and 0 where the predictions are."""
    one, other = values - _mean(values, weights), predicted - _mean(predicted, weights)
    spread, predicted_spread = (np.sqrt(_mean(each**2, weights)) for each in (one, other))
    correlation = _mean(one * other, weights) / np.maximum(spread * predicted_spread, 1e-300)
    varies, prediction_varies = (
        spread > 1e-12 * np.abs(values).max(),
        predicted_spread > 1e-12 * np.abs(predicted).max(),
    )
    return np.where(varies, correlation * prediction_varies, np.nan)[:, 0].clip(-1, 1)


def _ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's mean rank in each draw."""
    _, at, counts = np.unique(values, return_inverse=True, return_counts=True)
    tied = np.add.reduceat(weights[:, np.argsort(values, kind="stable")], counts.cumsum() - counts, axis=1)
    return (tied.cumsum(axis=1) - tied / 2)[:, at]


def spearman(values: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return pearson(_ranks(values, weights), _ranks(predicted, weights), weights)


def mean_absolute_error(values: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _mean(np.abs(values - predicted), weights)[:, 0]


def r_squared(values: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (
        1 - (_mean((values - predicted) ** 2, weights) / _mean((values - _mean(values, weights)) ** 2, weights))[:, 0]
    )
