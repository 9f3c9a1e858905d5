"""Which slides stand out from their cohort in focus, stain or amount of tissue."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

FEWEST_SLIDES = 8
FALSE_ALARMS = 0.01
"""The chance that a cohort with log-normal figures has any slide listed for one figure."""
MAD_OF_A_NORMAL, MAD_EFFICIENCY = 0.6745, 0.37


@dataclass(frozen=True)
class Figure:
    low: str
    high: str | None
    least_ratio: float
    """To the cohort's median. Smaller differences do not matter, however alike the other slides are."""


FIGURES = {
    "focus": Figure("soft focus", None, 1.5),
    "stain_strength": Figure("pale stain", "dark stain", 1.5),
    "stain_balance": Figure("pink stain", "blue stain", 1.3),
    "tissue_mm2": Figure("little tissue", "much tissue", 4),
}


def standing_out(slides: pd.DataFrame) -> list[str]:
    """For each row, the ways in which it stands out, in words."""
    remarks: list[list[str]] = [[] for _ in range(len(slides))]
    for column, figure in FIGURES.items():
        values = slides[column].to_numpy(float, na_value=np.nan)
        known = np.flatnonzero(values > 0)
        if len(known) < FEWEST_SLIDES:
            continue
        distances = np.log(values[known] / np.median(values[known]))
        # The spread is itself estimated, as well as a standard deviation would be from 37 % of the slides.
        spreads = -stdtrit(max(3, MAD_EFFICIENCY * len(known)), FALSE_ALARMS / 2 / len(known))
        limit = max(spreads * np.median(np.abs(distances)) / MAD_OF_A_NORMAL, np.log(figure.least_ratio))
        for row, distance in zip(known, distances):
            if abs(distance) > limit and (word := figure.low if distance < 0 else figure.high):
                remarks[row].append(word)
    return [", ".join(words) for words in remarks]
