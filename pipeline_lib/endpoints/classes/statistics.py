"""The statistics of classes."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

from pipeline_lib.endpoints.statistics import Answers, Statistics, metric_rows
from pipeline_lib.metrics.calibration import at_prevalence
from pipeline_lib.metrics.intervals import auroc_estimate, calibrated_columns, probability_columns, score_predictions
from pipeline_lib.metrics.proportions import Estimate
from pipeline_lib.metrics.resampling import Resamples
from pipeline_lib.metrics.scores import METRICS
from pipeline_lib.metrics.thresholds import balanced_threshold, call_rates, threshold_for_sensitivity
from pipeline_lib.study.settings.endpoints import ClassSettings

FEWEST_OF_A_CLASS = 3
CERTAIN = 1e-15


class ClassStatistics(Statistics):
    metric, chance, target_columns = "auroc", 0.5, ["label"]
    titles = {
        "auroc": "AUROC",
        "auprc": "AUPRC",
        "sensitivity": "Sensitivity",
        "specificity": "Specificity",
        "ppv": "Positive predictive value",
        "npv": "Negative predictive value",
        "accuracy": "Accuracy of the likeliest class",
        "balanced_accuracy": "Balanced accuracy of the likeliest class",
        "f1": "F1 of the likeliest class",
        "brier": "Brier score (lower is better)",
        "calibration_error": "Calibration error (lower is better)",
    }
    calls_mean = "Here the model’s call is its likeliest class, whatever the threshold for patients is."
    undefined = "are all of one class"

    @property
    def method(self) -> str:
        aim = f"to reach a sensitivity of {self.aim:.0%}" if self.aim else "by a smoothed Youden index"
        threshold = f" The threshold for “{self.positive}” was chosen on each validation fold {aim}."
        merge = cast(ClassSettings, self.endpoint.settings).merge
        return (
            "".join(f"“{name}” stands for {' and '.join(labels)}. " for name, labels in merge.items())
            + "Classes weighed equally in training, and probabilities were shifted to the prevalence of the training"
            f" folds.{threshold * self.has_threshold} AUROC and AUPRC are means over test folds. The AUROC’s 95 %"
            " interval is a score interval with Newcombe’s variance, widened for cross-validation. Sensitivity,"
            " specificity and predictive values have Wilson intervals; the others come from 2,000 bootstrap resamples"
            " of patients within each class."
        )

    @property
    def aim(self) -> float | None:
        return cast(ClassSettings, self.endpoint.settings).sensitivity

    @property
    def has_threshold(self) -> bool:
        """Among several classes, a patient gets the likeliest unless a sensitivity is asked for."""
        return len(self.classes) == 2 or self.aim is not None

    @property
    def task(self) -> str:
        return f"tell “{self.classes[0]}” from {', '.join(f'“{name}”' for name in self.classes[1:])}"

    @property
    def score_columns(self) -> list[str]:
        return [*probability_columns(self.classes), *calibrated_columns(self.classes)]

    @property
    def shown_score(self) -> tuple[str, str]:
        return f"calibrated_{self.positive}", f"P({self.positive})"

    def scores(self, answers: Answers) -> np.ndarray:
        balanced = softmax(answers.logits, axis=1)
        return np.hstack([balanced, at_prevalence(balanced, np.array(answers.counts))])

    def target_cells(self, target: tuple[float, ...]) -> tuple[Any, ...]:
        return (self.target_text(target),)

    def target_text(self, target: tuple[float, ...]) -> str:
        return self.classes[int(target[0])]

    def threshold(self, validation: Callable[[], pd.DataFrame], origin: float) -> float:
        if not self.has_threshold:
            return np.nan
        patients = validation()
        p, truth = patients[f"p_{self.positive}"].to_numpy(), (patients["label"] == self.positive).to_numpy()
        odds = logit(p.clip(CERTAIN, 1 - CERTAIN))
        sides = odds[truth], odds[~truth]
        return float(expit(threshold_for_sensitivity(*sides, self.aim) if self.aim else balanced_threshold(*sides)))

    def calls(self, patients: pd.DataFrame) -> np.ndarray:
        p, positive = patients[probability_columns(self.classes)].to_numpy(copy=True), self.classes.index(self.positive)
        if self.has_threshold:
            p[:, positive] = np.where(p[:, positive] >= patients["threshold"], np.inf, -np.inf)
        return np.array(self.classes, object)[p.argmax(axis=1)]

    def scored_classes(self, patients: pd.DataFrame) -> list[int]:
        """Those whose figures against the rest are averaged."""
        if len(self.classes) == 2:
            return [self.classes.index(self.positive)]
        return sorted(map(self.classes.index, patients["label"].unique()))

    def figure(self, patients: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
        labels, p = patients["label"].map(self.classes.index), patients[probability_columns(self.classes)]
        return METRICS["auroc"](labels.to_numpy(), p.to_numpy(), weights, self.scored_classes(patients))

    def estimate(self, patients: pd.DataFrame, resamples: Resamples, *, cross_validated: bool) -> Estimate:
        return auroc_estimate(patients, self.classes, self.scored_classes(patients), cross_validated=cross_validated)

    def metrics(self, patients: pd.DataFrame, resamples: Resamples, *, cross_validated: bool) -> list[dict[str, Any]]:
        truth, called = (patients["label"] == self.positive).to_numpy(), self.calls(patients) == self.positive
        scores = score_predictions(patients, self.classes, self.positive, seed=resamples.seed)
        return [*scores.to_dict("records"), *metric_rows(call_rates(truth, called, patients["repeat"].nunique()))]

    def beats_guessing(self, patients: pd.DataFrame, resamples: Resamples) -> dict[str, bool]:
        areas = (auroc_estimate(patients, self.classes, [number]) for number in range(len(self.classes)))
        return {name: bool(area.low > self.chance) for name, area in zip(self.classes, areas)}

    def counts(self, patients: pd.DataFrame) -> dict[str, int]:
        return {f"patients_{name}": int((patients["label"] == name).sum()) for name in self.classes}

    def shortage(self, patients: pd.DataFrame) -> str:
        enough = sum(count >= FEWEST_OF_A_CLASS for count in self.counts(patients).values())
        return f"fewer than two classes have {FEWEST_OF_A_CLASS} patients" * (enough < 2)

    def matching(self, targets: list[tuple[float, ...] | None]) -> tuple[list[str | None], list[Any]]:
        labels = [self.target_text(target) if target else None for target in targets]
        return labels, labels


STATISTICS = ClassStatistics
