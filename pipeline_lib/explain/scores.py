"""A model's logits on every sub-bag of one bag, and on the shuffles and resamples that check them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logsumexp


@dataclass(frozen=True)
class SubBagScores:
    present: list[str]
    """The concepts that the bag holds, in the map's order."""
    logits: np.ndarray
    """Sub-bags × classes, in the order of `subsets(len(present))`."""
    shuffled: np.ndarray
    """The same for a sample of the patches: first with their own concepts, then with each shuffle of them."""
    resampled: np.ndarray
    """The same for each resample of the patches."""

    @classmethod
    def of(cls, present: list[str], logits: np.ndarray) -> "SubBagScores":
        return cls(present, logits, logits[None][:0], logits[None][:0])

    def stacked(self) -> np.ndarray:
        return np.concatenate([self.logits[None], self.shuffled, self.resampled])

    @classmethod
    def unstacked(cls, present: list[str], stack: np.ndarray, *, shuffled: int) -> "SubBagScores":
        return cls(present, stack[0], stack[1 : 1 + shuffled], stack[1 + shuffled :])

    def alone(self) -> np.ndarray:
        """The logits of each present concept by itself."""
        return self.logits[2 ** np.arange(len(self.present)) - 1]


def scalar(logits: np.ndarray, target: int, score: str) -> np.ndarray:
    """One number per row of logits: `log_odds`, `logit` or `probability` of the class `target`."""
    logits = logits.astype(np.float64)
    if score == "logit":
        return logits[..., target]
    others = np.delete(logits, target, axis=-1)
    odds = logits[..., target] - (others[..., 0] if others.shape[-1] == 1 else logsumexp(others, axis=-1))
    return expit(odds) if score == "probability" else odds
