"""Resamples of patients, shared by all figures and models so that their differences are paired."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from scipy.special import ndtr

from pipeline_lib.metrics.intervals import DRAWS_AT_ONCE, resample_counts
from pipeline_lib.metrics.proportions import Estimate, Z, cross_validation_factor, score_interval

DRAWS = 1000
PAIRED_FACTOR = 2.0
"""A cross-validated difference varies up to this many times as much as resampling shows, as the models are refitted."""
TRIALS_PER_EVENT = 3
"""An event's rank among the others is uniform by chance, which has the variance of a proportion of three trials."""
Figure = Callable[[pd.DataFrame, np.ndarray], np.ndarray]
"""From rows of patients and draws × rows weights, to one value per draw."""


class Resamples:
    def __init__(self, patients: Iterable[str], *, seed: int) -> None:
        self.patients, random = pd.Index(sorted(set(patients))), np.random.default_rng(seed)
        self.seed, everyone = seed, np.zeros(len(self.patients))
        chunks = (resample_counts(everyone, DRAWS_AT_ONCE, random) for _ in range(DRAWS // DRAWS_AT_ONCE))
        self.counts = np.concatenate(
            [np.ones((1, len(everyone)), np.uint8), *(each.astype(np.uint8) for each in chunks)]
        )

    def mean(self, figure: Figure, rows: pd.DataFrame, over: tuple[str, ...] = ("repeat", "fold")) -> np.ndarray:
        """The figure itself, and then one per draw. A patient counts alike in every repeat, so those narrow nothing."""
        values = []
        for _, part in rows.groupby(list(over), dropna=False):
            weights = self.counts[:, self.patients.get_indexer(part["patient_id"])].astype(float)
            with np.errstate(invalid="ignore", divide="ignore"):
                values.append(figure(part, weights))
        return np.ma.masked_invalid(values).mean(axis=0).filled(np.nan)


def _variance(draws: np.ndarray) -> float:
    return float(np.var(defined)) if len(defined := draws[1:][np.isfinite(draws[1:])]) else np.nan


def percentile_interval(draws: np.ndarray) -> Estimate:
    return Estimate(draws[0], *pd.Series(draws[1:]).quantile([0.025, 0.975]))


def concordance_interval(draws: np.ndarray, events: int, *, cross_validated: bool) -> Estimate:
    """A score interval, as for a proportion with the draws' variance. Resampling misjudges few events: hence a cap."""
    value, variance = float(draws[0]), _variance(draws)
    if np.isnan(value) or not events:
        return Estimate(np.nan, np.nan, np.nan)
    trials = TRIALS_PER_EVENT * float(events)
    if variance > 0 and 0 < value < 1:
        trials = min(trials, value * (1 - value) / variance)
    return score_interval(
        value, lambda true: true * (1 - true) / trials * cross_validation_factor(true, cross_validated)
    )


def correlation_interval(draws: np.ndarray, degrees: float, *, cross_validated: bool) -> Estimate:
    """On Fisher's scale, with the draws' variance or that of normal data with these degrees of freedom, if larger."""
    fisher = np.arctanh(draws.clip(-0.999999, 0.999999))
    factor = cross_validation_factor((1 + draws[0]) / 2, cross_validated)
    margin = Z * np.sqrt(factor * np.fmax(_variance(fisher), 1 / max(degrees, 1)))
    return Estimate(draws[0], *np.tanh([fisher[0] - margin, fisher[0] + margin]))


def paired_test(one: np.ndarray, other: np.ndarray, *, cross_validated: bool) -> dict[str, float]:
    """For two figures on the same resamples."""
    difference = float(one[0] - other[0])
    error = np.sqrt(_variance(one - other) * (PAIRED_FACTOR if cross_validated else 1))
    p = 2 * ndtr(-abs(difference) / error) if error > 1e-12 else 1.0 if abs(difference) < 1e-12 else np.nan
    return {"difference": difference, "low": difference - Z * error, "high": difference + Z * error, "p": p}


def holm(p_values: np.ndarray) -> np.ndarray:
    """Corrected for the number of tests. NaN stays, and is no test."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted
