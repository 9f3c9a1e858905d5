"""A model's answers to bags in which the amount of one concept was changed, and the curves that they give."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline_lib.explain.scores import scalar

DOSES = np.array([0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9])
NO_SWAP = -1


@dataclass(frozen=True)
class Probes:
    """One slide's bags. The first is the reference, which has the slide's own composition."""

    altered: np.ndarray
    """The concept whose amount each bag changes."""
    swapped_for: np.ndarray
    """The group that has taken its place. With NO_SWAP, all the others have shrunk or grown alike."""
    compared_with: np.ndarray
    """The bag from which it differs in that concept alone: the reference, or one that already lacks another concept."""
    shares: np.ndarray
    """Bags × concepts."""
    logits: np.ndarray

    def stacked(self) -> np.ndarray:
        return np.column_stack([self.altered, self.swapped_for, self.compared_with, self.shares, self.logits])

    @classmethod
    def unstacked(cls, stack: np.ndarray, *, concepts: int) -> "Probes":
        altered, swapped_for, compared_with = stack[:, :3].astype(int).T
        return cls(altered, swapped_for, compared_with, stack[:, 3 : 3 + concepts], stack[:, 3 + concepts :])


def dose_response(slides: Sequence[Probes], concepts: Sequence[str], target: int) -> pd.DataFrame:
    """For each concept and share: the slides that hold the concept, their mean probability, and how many are called.

    Each slide's curve is interpolated, so that every point stands for the same slides.
    """
    rows = []
    for number, concept in enumerate(concepts):
        probabilities, calls = [], []
        for probes in slides:
            doses = (probes.altered == number) & (probes.swapped_for == NO_SWAP) & (probes.compared_with == 0)
            if doses.any():
                shares, logits = probes.shares[doses, number], probes.logits[doses]
                probabilities.append(np.interp(DOSES, shares, scalar(logits, target, "probability")))
                calls.append(np.interp(DOSES, shares, logits.argmax(axis=1) == target))
        if calls:
            means = zip(DOSES, np.mean(probabilities, axis=0), np.mean(calls, axis=0))
            rows += [(concept, share, len(calls), probability, called) for share, probability, called in means]
    return pd.DataFrame(rows, columns=["concept", "share", "slides", "probability", "called"])
