"""Learning survival. A target is a time and an event, and the score is a log hazard ratio.

Cox's loss compares the patients of a batch, and whole slides come one to a batch. So each bag is instead compared with
the training cohort's cumulative hazard, which is known beforehand: the full likelihood of proportional hazards.
Validation sees all its bags and uses Cox's loss, which also sets the score's scale.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pipeline_lib.endpoints.objective import Calibration, Objective, by_logit, log_odds, quantile_bins, two_means_cut
from pipeline_lib.metrics.concordance import harrell

if TYPE_CHECKING:
    from torch import Tensor

TIME_STRATA = 3
STEEPEST_AT = 3.0
"""Beyond this risk the loss grows linearly, so that an untrained model cannot overflow it."""


class SurvivalObjective(Objective):
    metric, labels_mean = "c_index", "an early event"
    temperatures = np.geomspace(1 / 2, 16, 21)
    classes = 2

    @cached_property
    def _nelson_aalen(self) -> tuple[np.ndarray, np.ndarray]:
        """Each distinct time, and the cumulative hazard before the first and after each."""
        times, at, leaving = np.unique(self.targets[:, 0], return_inverse=True, return_counts=True)
        hazards = np.bincount(at, self.targets[:, 1]) / leaving[::-1].cumsum()[::-1]
        return times, np.r_[0, hazards.cumsum()]

    def _expected_events(self, targets: np.ndarray) -> np.ndarray:
        times, cumulative = self._nelson_aalen
        return cumulative[np.searchsorted(times, targets[:, 0], side="right")]

    def strata(self) -> np.ndarray:
        time, event = self.targets[:, 0], self.targets[:, 1] > 0
        strata = np.empty(len(time), int)
        for number, members in enumerate(side for side in (event, ~event) if side.any()):
            strata[members] = number * TIME_STRATA + quantile_bins(time[members], TIME_STRATA)
        return strata

    def can_be_scored(self, targets: np.ndarray) -> bool:
        time, event = targets[:, 0], targets[:, 1] > 0
        return bool(event.any() and time[event].min() < time.max())

    def labels(self, targets: np.ndarray) -> np.ndarray:
        """High risk is an event that came sooner than expected."""
        return (targets[:, 1] > self._expected_events(targets)).astype(int)

    def bag_losses(self, logits: "Tensor", targets: np.ndarray, *, smoothing: float) -> "Tensor":
        risk, event = logits[:, 1] - logits[:, 0], logits.new_tensor(targets[:, 1])
        hazard_ratio = risk.clamp(max=STEEPEST_AT).exp() * (1 + (risk - STEEPEST_AT).relu())
        return logits.new_tensor(self._expected_events(targets)) * (hazard_ratio - 1) - event * risk

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
        """Cox's negative log partial likelihood per event, with Breslow's ties, beyond that of equal risks."""
        risk, event = log_odds(logits), targets[:, 1]
        _, at, leaving = np.unique(targets[:, 0], return_inverse=True, return_counts=True)
        risk = risk - risk.max()
        hazard, events = np.exp(risk) + 1e-300, np.bincount(at, event)
        at_risk = np.bincount(at, hazard)[::-1].cumsum()[::-1]
        loss = events @ np.log(at_risk / leaving[::-1].cumsum()[::-1]) - event @ risk
        gradient = hazard * (events / at_risk).cumsum()[at] - event
        return float(loss / event.sum()), by_logit(gradient / event.sum())

    def score(self, logits: np.ndarray, targets: np.ndarray) -> float:
        return float(harrell(targets[:, 0], targets[:, 1] > 0, log_odds(logits), np.ones((1, len(targets))))[0])

    def calibration(
        self, logits: np.ndarray, targets: np.ndarray, of_training: Callable[[], np.ndarray]
    ) -> Calibration:
        temperature = self.temperature(logits, targets)
        return Calibration(temperature, two_means_cut(log_odds(of_training())) / temperature)
