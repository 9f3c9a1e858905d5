"""Learning a number. While a model trains, its score is in standard deviations of the training values."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from pipeline_lib.endpoints.objective import Calibration, Objective, by_logit, log_odds, quantile_bins, two_means_cut
from pipeline_lib.metrics.correlation import pearson

if TYPE_CHECKING:
    from torch import Tensor

VALUE_STRATA = 5
LOGISTIC_PER_NORMAL = 1.702
"""A normal distribution function is almost a logistic one of this slope."""
SMALLEST_ERROR = 0.1
"""In standard deviations. It keeps the probabilities of a nearly perfect model from being all 0 or 1."""


class NumberObjective(Objective):
    metric, labels_mean = "pearson", "a value above the mean"
    temperatures = np.geomspace(1 / 2, 32, 37)
    classes = 2

    def __init__(self, targets: np.ndarray) -> None:
        super().__init__(targets)
        self.mean, self.spread = float(targets.mean()), float(targets.std())

    def _standardised(self, targets: np.ndarray) -> np.ndarray:
        return (targets[:, 0] - self.mean) / self.spread

    def strata(self) -> np.ndarray:
        return quantile_bins(self.targets[:, 0], VALUE_STRATA)

    def can_be_scored(self, targets: np.ndarray) -> bool:
        return len(targets) > 2 and bool(np.ptp(targets) > 0)

    def labels(self, targets: np.ndarray) -> np.ndarray:
        return (targets[:, 0] > self.mean).astype(int)

    def bag_losses(self, logits: "Tensor", targets: np.ndarray, *, smoothing: float) -> "Tensor":
        return (logits[:, 1] - logits[:, 0] - logits.new_tensor(self._standardised(targets))).square() / 2

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        """Half the variance of the errors. Their mean does not count, as calibration removes it."""
        errors = log_odds(logits) - self._standardised(targets)
        errors -= errors.mean()
        return float(np.mean(errors**2) / 2), by_logit(errors / len(errors))

    def score(self, logits: np.ndarray, targets: np.ndarray) -> float:
        return float(pearson(targets[:, 0], log_odds(logits), np.ones((1, len(targets))))[0])

    def calibration(
        self, logits: np.ndarray, targets: np.ndarray, of_training: Callable[[], np.ndarray]
    ) -> Calibration:
        """The log-odds become those of the true value lying above the cut, if errors are normal."""
        temperature = self.temperature(logits, targets)
        scores = log_odds(of_training()) / temperature
        cut = two_means_cut(scores)
        error = max((2 * self.loss(logits / temperature, targets)[0]) ** 0.5, SMALLEST_ERROR)
        step = error / LOGISTIC_PER_NORMAL
        origin = self.mean + self.spread * (cut - float(scores.mean()))
        return Calibration(temperature * step, cut / step, origin, self.spread * step)
