"""The statistics of a number."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pipeline_lib.endpoints.numbers.learning import VALUE_STRATA
from pipeline_lib.endpoints.objective import quantile_bins
from pipeline_lib.endpoints.statistics import Statistics, metric_rows
from pipeline_lib.metrics.correlation import mean_absolute_error, pearson, r_squared, spearman
from pipeline_lib.metrics.proportions import Estimate
from pipeline_lib.metrics.resampling import Resamples, correlation_interval, percentile_interval

FEWEST_PATIENTS = 10
Figure = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _on_rows(figure: Figure, patients: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
    return figure(patients["value"].to_numpy(float), patients["predicted"].to_numpy(float), weights)


def _correlation(figure: Figure, patients: pd.DataFrame, resamples: Resamples, cross_validated: bool) -> Estimate:
    degrees = patients["patient_id"].nunique() - 3 * patients["fold"].nunique(dropna=False)
    draws = resamples.mean(partial(_on_rows, figure), patients)
    return correlation_interval(draws, degrees, cross_validated=cross_validated)


class NumberStatistics(Statistics):
    metric, chance, target_columns, score_columns = "pearson", 0.0, ["value"], ["predicted"]
    titles = {
        "pearson": "Pearson’s r",
        "spearman": "Spearman’s ρ",
        "mae": "Mean absolute error (lower is better)",
        "r2": "R²",
    }
    undefined = "all have one value"
    calls_mean = (
        "“High” is a prediction above the cut of the model’s training patients. A slide’s true class is high if its"
        " value is above the mean."
    )
    method = (
        "Models learnt the standardised value by squared error. Predictions were cut into low and high by two-means on"
        " the training patients. Correlations are means over test folds, with intervals on Fisher’s scale from 1,000"
        " bootstrap resamples of patients, widened for cross-validation. The mean absolute error and R² pool the folds,"
        " and have percentile intervals."
    )

    @property
    def task(self) -> str:
        return f"predict “{self.endpoint.settings.columns['value']}”"

    @property
    def shown_score(self) -> tuple[str, str]:
        return "predicted", f"predicted {self.endpoint.settings.columns['value']}"

    def target_text(self, target: tuple[float, ...]) -> str:
        return f"{target[0]:g}"

    def figure(self, patients: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
        return _on_rows(pearson, patients, weights)

    def estimate(self, patients: pd.DataFrame, resamples: Resamples, *, cross_validated: bool) -> Estimate:
        return _correlation(pearson, patients, resamples, cross_validated)

    def metrics(self, patients: pd.DataFrame, resamples: Resamples, *, cross_validated: bool) -> list[dict[str, Any]]:
        correlations, errors = {"pearson": pearson, "spearman": spearman}, {"mae": mean_absolute_error, "r2": r_squared}
        estimates = {
            name: _correlation(each, patients, resamples, cross_validated) for name, each in correlations.items()
        }
        for name, figure in errors.items():
            estimates[name] = percentile_interval(resamples.mean(partial(_on_rows, figure), patients, over=("repeat",)))
        return metric_rows(estimates)

    def shortage(self, patients: pd.DataFrame) -> str:
        if len(patients) < FEWEST_PATIENTS:
            return f"fewer than {FEWEST_PATIENTS} patients"
        return "all have one value" * (patients["value"].nunique() < 2)

    def matching(self, targets: list[tuple[float, ...] | None]) -> tuple[list[str | None], list[Any]]:
        """Halves would leave much of the value's own prognosis unmatched, so the strata are finer."""
        values = np.array([target[0] for target in targets if target])
        if not len(values):
            return super().matching(targets)
        bins = dict(zip(values, quantile_bins(values, 2 * VALUE_STRATA).tolist()))
        mean = values.mean()
        labels = [self.classes[int(target[0] > mean)] if target else None for target in targets]
        return labels, [bins[target[0]] if target else None for target in targets]


STATISTICS = NumberStatistics
