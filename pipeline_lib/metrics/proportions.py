"""Intervals that keep their width where a score is perfect."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

Z = 1.959964
"""For 95 %."""


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def score_interval(value: float, variance: Callable[[float], float]) -> Estimate:
    """All true values from which `value` lies within Z standard errors, each judged by its own variance."""

    def excess(true: float) -> float:
        return abs(value - true) - Z * np.sqrt(variance(true))

    inside = float(np.clip(value, 1e-9, 1 - 1e-9))
    low = brentq(excess, 0, inside) if value > 0 else 0.0
    high = brentq(excess, inside, 1) if value < 1 else 1.0
    return Estimate(value, low, high)


def wilson(proportion: float, count: float) -> Estimate:
    return score_interval(proportion, lambda true: true * (1 - true) / count)


def mean_of_proportions(proportions: Sequence[float], counts: Sequence[int]) -> Estimate:
    """From each one's Wilson interval, as Newcombe (1998) combines two."""
    values, lows, highs = np.array(list(map(wilson, proportions, counts))).T
    mean = float(values.mean())
    below, above = (float(np.linalg.norm(ends - values)) / len(values) for ends in (lows, highs))
    return Estimate(mean, mean - below, mean + above)


def cross_validation_factor(concordance: float, cross_validated: bool) -> float:
    """In a cross-validation each patient also trains the models that score the others.

    That doubles the variance of a model that learns only noise, and matters less the better the model ranks.
    """
    return 1 + cross_validated * 4 * concordance * (1 - concordance)


def auroc_interval(
    value: float, positives: np.ndarray, negatives: np.ndarray, folds: float, *, cross_validated: bool
) -> Estimate:
    """For the mean AUROC of so many independent `folds`, with these numbers of patients, by Newcombe's variance."""

    def variance(area: float) -> float:
        spread = 1 + ((positives + negatives) / 2 - 1) * ((1 - area) / (2 - area) + area / (1 + area))
        of_testing = np.mean(area * (1 - area) * spread / (positives * negatives)) / folds
        return float(of_testing * cross_validation_factor(area, cross_validated))

    return score_interval(value, variance)
