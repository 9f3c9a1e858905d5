"""Choose the score from which a patient is called positive, and count how those calls turn out."""

import numpy as np
from scipy.special import ndtr

from pipeline_lib.metrics.proportions import Estimate, wilson

CANDIDATES = 501


def balanced_threshold(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The largest sum of sensitivity and specificity, between the classes' medians.

    Each score is blurred by Silverman's rule, or the choice would follow one or two patients.
    """
    candidates = np.linspace(np.median(negatives), np.median(positives), CANDIDATES)
    spread = np.concatenate([side - side.mean() for side in (positives, negatives)]).std()
    spread = max(spread, 0.1 * np.ptp(candidates), 1e-9)

    def share_above(scores: np.ndarray) -> np.ndarray:
        return ndtr((scores[:, None] - candidates) / (1.06 * spread * len(scores) ** -0.2)).mean(axis=0)

    youden = share_above(positives) - share_above(negatives)
    return float(np.median(candidates[youden >= youden.max() - 1e-9]))


def threshold_for_sensitivity(positives: np.ndarray, negatives: np.ndarray, aim: float) -> float:
    """A new positive falls below the k-th lowest of n with chance k / (n + 1). With too few, k is 1.

    The threshold then goes down into the gap above the next negative, which costs no specificity.
    """
    rank = int((1 - aim) * (len(positives) + 1) + 1e-9)
    score = np.sort(positives)[max(rank, 1) - 1]
    below = negatives[negatives < score]
    if not len(below):
        return float(score)
    return float(positives[positives > below.max()].min() + below.max()) / 2


def call_rates(truth: np.ndarray, called: np.ndarray, repeats: int) -> dict[str, Estimate]:
    """With Wilson's intervals. Each patient has a row in every repeat, and counts once."""
    among = {"sensitivity": truth, "specificity": ~truth, "ppv": called, "npv": ~called}
    return {
        name: wilson(float((truth == called)[rows].mean()), rows.sum() / repeats)
        if rows.any()
        else Estimate(np.nan, np.nan, np.nan)
        for name, rows in among.items()
    }
