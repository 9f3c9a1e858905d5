"""Learning classes. A target is the number of a class, and all classes weigh equally."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import log_softmax, softmax

from pipeline_lib.endpoints.objective import Calibration, Objective
from pipeline_lib.metrics.calibration import fit_temperature
from pipeline_lib.metrics.scores import auroc

if TYPE_CHECKING:
    from torch import Tensor


class ClassObjective(Objective):
    metric, labels_mean = "auroc", "the label"
    temperatures = np.geomspace(1, 8, 22)

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.bincount(self.strata())

    @property
    def classes(self) -> int:
        return len(self._counts)

    def strata(self) -> np.ndarray:
        return self.labels(self.targets)

    def classes_in_every_fold(self, count: int) -> range:
        return range(count)

    def can_be_scored(self, targets: np.ndarray) -> bool:
        return len(np.unique(targets)) == self.classes

    def labels(self, targets: np.ndarray) -> np.ndarray:
        return targets[:, 0].astype(int)

    def bag_losses(self, logits: "Tensor", targets: np.ndarray, *, smoothing: float) -> "Tensor":
        wanted = (1 - smoothing) * np.eye(self.classes)[self.labels(targets)] + smoothing / self.classes
        return -(logits.log_softmax(1) * logits.new_tensor(wanted)).sum(1)

    def bag_weights(self, targets: np.ndarray) -> np.ndarray:
        return self._counts.mean() / self._counts[self.labels(targets)]

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        labels = self.labels(targets)
        counts, log_p = np.bincount(labels), log_softmax(logits.astype(float), axis=1)
        weights = 1 / (counts[labels] * np.count_nonzero(counts))
        errors = np.exp(log_p) - np.eye(logits.shape[1])[labels]
        return float(-weights @ log_p[np.arange(len(labels)), labels]), weights[:, None] * errors

    def score(self, logits: np.ndarray, targets: np.ndarray) -> float:
        return auroc(self.labels(targets), softmax(logits.astype(float), axis=1))

    def temperature(self, logits: np.ndarray, targets: np.ndarray) -> float:
        return fit_temperature(logits, self.labels(targets))

    def calibration(
        self, logits: np.ndarray, targets: np.ndarray, of_training: Callable[[], np.ndarray]
    ) -> Calibration:
        return Calibration(self.temperature(logits, targets))
