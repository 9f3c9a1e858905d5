"""How well risks rank survival. As in `scores`, each figure takes draws × N weights and gives one value per draw."""

from collections.abc import Callable

import numpy as np

PAIRS_AT_ONCE = 2**22


def censoring_weights(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    """One over the Kaplan–Meier chance of still being followed at each patient's time. Events come first in a tie."""
    _, at, leaving = np.unique(time, return_inverse=True, return_counts=True)
    events = np.bincount(at, event)
    at_risk = leaving[::-1].cumsum()[::-1] - events
    followed = np.cumprod(1 - (leaving - events) / np.maximum(at_risk, 1))[at]
    return np.divide(1, followed, out=np.zeros(len(time)), where=followed > 0)


def harrell(time: np.ndarray, event: np.ndarray, risk: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _concordance(risk, weights, event.astype(float), _outlives(time, event))


def uno(time: np.ndarray, event: np.ndarray, risk: np.ndarray, weights: np.ndarray, *, horizon: float) -> np.ndarray:
    """Events before the horizon count by their chance of being seen, so the figure does not depend on the censoring."""
    counted = event & (time < horizon)
    return _concordance(risk, weights, counted * censoring_weights(time, event) ** 2, _outlives(time, event))


def auroc_at(
    time: np.ndarray, event: np.ndarray, risk: np.ndarray, weights: np.ndarray, *, horizon: float
) -> np.ndarray:
    """Patients with an event by the horizon against those followed beyond it: the cumulative/dynamic AUROC."""
    cases = (event & (time <= horizon)) * censoring_weights(time, event)
    return _concordance(risk, weights, cases, lambda rows: np.tile(time > horizon, (len(rows), 1)))


def _outlives(time: np.ndarray, event: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    return lambda rows: (time > time[rows, None]) | ((time == time[rows, None]) & ~event)


def _concordance(
    risk: np.ndarray, weights: np.ndarray, cases: np.ndarray, controls: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The weighted share of pairs in which the case has the higher risk. `controls` marks each given case's."""
    rows, (agreeing, compared) = np.flatnonzero(cases), np.zeros((2, len(weights)))
    for part in np.array_split(rows, 1 + len(rows) * len(risk) // PAIRS_AT_ONCE):
        pairs = controls(part) * cases[part, None]
        credit = (1 + np.sign(risk[part, None] - risk)) / 2
        agreeing += (weights @ (pairs * credit).T * weights[:, part]).sum(axis=1)
        compared += (weights @ pairs.T * weights[:, part]).sum(axis=1)
    return np.divide(agreeing, compared, out=np.full(len(weights), np.nan), where=compared > 0)
