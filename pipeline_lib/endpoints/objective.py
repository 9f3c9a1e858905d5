"""What training needs to know about a kind of endpoint.

Every model gives one logit per class. A risk or a number has the two classes low and high, and its score is the
log-odds of high. So calls, heatmaps and rules mean the same for every kind. Targets are an array with a row per bag.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

if TYPE_CHECKING:  # splitting and tabulating must not cost the import of torch
    from torch import Tensor

SMALLEST_GROUP = 0.2
"""The share of the training bags that lies on either side of a cut, at least."""


class Calibration(NamedTuple):
    """The logits are divided by `temperature`, and then `cut` is taken from the last."""

    temperature: float
    cut: float = 0.0
    origin: float = 0.0
    unit: float = 1.0
    """A prediction is `origin` plus this many times the calibrated log-odds."""


class Objective(ABC):
    """Made from the targets of the training bags."""

    metric: ClassVar[str]
    """The name of the main figure."""
    labels_mean: ClassVar[str]
    """What `labels` tell, in words."""
    temperatures: ClassVar[np.ndarray]
    """Validation takes the loss at the best of these. Else growing confidence stops training while ranking improves."""

    def __init__(self, targets: np.ndarray) -> None:
        self.targets = targets

    @property
    @abstractmethod
    def classes(self) -> int: ...

    @abstractmethod
    def strata(self) -> np.ndarray:
        """The groups of bags that folds share equally."""

    def classes_in_every_fold(self, count: int) -> range:
        """Of `count` in all."""
        return range(0)

    @abstractmethod
    def can_be_scored(self, targets: np.ndarray) -> bool:
        """Whether a fold with these targets can validate and test."""

    @abstractmethod
    def labels(self, targets: np.ndarray) -> np.ndarray:
        """The class for which each bag's patches may become prototypes."""

    @abstractmethod
    def bag_losses(self, logits: "Tensor", targets: np.ndarray, *, smoothing: float) -> "Tensor":
        """One loss per bag. None depends on another bag, so a batch may hold just one."""

    def bag_weights(self, targets: np.ndarray) -> np.ndarray:
        return np.ones(len(targets))

    @abstractmethod
    def loss(self, logits: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss of a whole set of bags, and its gradient."""

    @abstractmethod
    def score(self, logits: np.ndarray, targets: np.ndarray) -> float:
        """The main figure."""

    def temperature(self, logits: np.ndarray, targets: np.ndarray) -> float:
        """From validation bags."""
        return float(min(self.temperatures, key=lambda temperature: self.loss(logits / temperature, targets)[0]))

    @abstractmethod
    def calibration(
        self, logits: np.ndarray, targets: np.ndarray, of_training: Callable[[], np.ndarray]
    ) -> Calibration:
        """From validation bags and, for the cut, the logits of the training bags."""

    def validate(self, logits: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """The main figure, and the loss by which all choices are made."""
        losses = np.array([self.loss(logits / temperature, targets)[0] for temperature in self.temperatures])
        score = self.score(logits / self.temperatures[losses.argmin()], targets)
        return {"validation_loss": float(losses.min()), f"validation_{self.metric}": score}


def log_odds(logits: np.ndarray) -> np.ndarray:
    return logits[:, 1].astype(float) - logits[:, 0]


def by_logit(gradient: np.ndarray) -> np.ndarray:
    """From a gradient by the log-odds."""
    return np.column_stack([-gradient, gradient])


def two_means_cut(scores: np.ndarray) -> float:
    """Where the scores part best into low and high. That is near the median, unless they form two unequal groups."""
    ordered, below = np.sort(scores), np.arange(1, len(scores))
    sums = (ordered - ordered.mean()).cumsum()[:-1]
    allowed = np.minimum(below, below[::-1]) >= SMALLEST_GROUP * len(scores)
    best = np.argmax(np.where(allowed, sums**2 / (below * below[::-1]), -1))
    return float(ordered[best : best + 2].mean())


def quantile_bins(values: np.ndarray, count: int) -> np.ndarray:
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)
