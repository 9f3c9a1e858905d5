"""What tables and the report need to know about a kind of endpoint."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from pipeline_lib.metrics.proportions import Estimate
from pipeline_lib.metrics.resampling import Resamples
from pipeline_lib.steps.training import EndpointRecord


class Answers(NamedTuple):
    """Of one fold's model, to some slides."""

    logits: np.ndarray
    origin: float
    unit: float
    counts: list[int]
    """The patients of each class that it learnt from."""

    @property
    def predictions(self) -> np.ndarray:
        """For a risk or a number."""
        return self.origin + self.unit * (self.logits[:, 1] - self.logits[:, 0])


class Statistics(ABC):
    """`patients` are one model's rows in one cohort: `patient_id`, `repeat`, `fold`, the targets and the scores."""

    metric: ClassVar[str]
    chance: ClassVar[float]
    titles: ClassVar[dict[str, str]]
    """Of its metrics, in the report's order."""
    target_columns: ClassVar[list[str]]
    undefined: ClassVar[str]
    """Completes "There is no figure, as the patients"."""
    calls_mean: ClassVar[str] = ""
    """A sentence on what low and high are."""
    learns_survival: ClassVar[bool] = False
    """Then no label can name or match the rule-based groups, and their survival is tested as held-out evidence."""

    def __init__(self, endpoint: EndpointRecord) -> None:
        self.endpoint, self.classes, self.positive = endpoint, endpoint.classes, endpoint.positive

    @property
    def title(self) -> str:
        return self.titles[self.metric]

    @property
    @abstractmethod
    def task(self) -> str:
        """Completes "The models were trained to"."""

    @property
    @abstractmethod
    def method(self) -> str:
        """Sentences for the methods paragraph."""

    @property
    @abstractmethod
    def score_columns(self) -> list[str]: ...

    @property
    def shown_score(self) -> tuple[str, str]:
        """The column that stands for a slide in the report, and its heading."""
        return self.score_columns[0], self.score_columns[0]

    def scores(self, answers: Answers) -> np.ndarray:
        """Slides × `score_columns`."""
        return answers.predictions[:, None]

    def target_cells(self, target: tuple[float, ...]) -> tuple[Any, ...]:
        return target

    @abstractmethod
    def target_text(self, target: tuple[float, ...]) -> str: ...

    def threshold(self, validation: Callable[[], pd.DataFrame], origin: float) -> float:
        """For one fold's calls, on the scale of the scores."""
        return origin

    def calls(self, patients: pd.DataFrame) -> np.ndarray:
        return np.where(patients[self.score_columns[0]] > patients["threshold"], self.classes[1], self.classes[0])

    def per_patient(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """The mean over a patient's slides. One whose slides differ in target has a row for each target."""
        keys = [
            name for name in ("repeat", "fold", "cohort", "patient_id", *self.target_columns) if name in predictions
        ]
        values = [name for name in (*self.score_columns, "threshold") if name in predictions]
        return predictions.groupby(keys, dropna=False)[values].mean().reset_index()

    def with_target(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.dropna(subset=self.target_columns)

    @abstractmethod
    def figure(self, patients: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
        """The main figure within one fold, for draws × patients weights."""

    @abstractmethod
    def estimate(self, patients: pd.DataFrame, resamples: Resamples, *, cross_validated: bool) -> Estimate:
        """The main figure's mean over folds."""

    @abstractmethod
    def metrics(self, patients: pd.DataFrame, resamples: Resamples, *, cross_validated: bool) -> list[dict[str, Any]]:
        """Rows with `metric`, `value`, `low` and `high`."""

    def beats_guessing(self, patients: pd.DataFrame, resamples: Resamples) -> dict[str, bool]:
        """For each class that may be explained, whether the interval on held-out patients lies above chance."""
        return {self.positive: bool(self.estimate(patients, resamples, cross_validated=True).low > self.chance)}

    def counts(self, patients: pd.DataFrame) -> dict[str, int]:
        return {"patients": len(patients)}

    @staticmethod
    def describe_counts(rows: list[dict[str, Any]]) -> str:
        """From the table `counts`."""
        counts = {row["name"]: int(row["count"]) for row in rows}
        details = [
            f"{count:,} {name.removeprefix('patients_')}" for name, count in counts.items() if name != "patients"
        ]
        return f"{counts['patients']:,} patients" + f" ({', '.join(details)})" * bool(details)

    @abstractmethod
    def shortage(self, patients: pd.DataFrame) -> str:
        """Why a subgroup is too small for a figure, or nothing."""

    def further_tables(
        self, patients: pd.DataFrame, covariates: pd.DataFrame, *, cross_validated: bool
    ) -> dict[str, pd.DataFrame]:
        """For one model in the first repeat."""
        return {}

    def matching(self, targets: list[tuple[float, ...] | None]) -> tuple[list[str | None], list[Any]]:
        """Each slide's label for naming the rule-based groups, and its stratum in their permutation test."""
        return [None] * len(targets), [None] * len(targets)


def metric_rows(estimates: dict[str, Estimate]) -> list[dict[str, Any]]:
    return [{"metric": name, **estimate._asdict()} for name, estimate in estimates.items()]


def statistics_for(endpoint: EndpointRecord) -> Statistics:
    """Each kind is imported on demand, as the library for survival takes seconds."""
    return import_module(f"pipeline_lib.endpoints.{endpoint.settings.kind}.statistics").STATISTICS(endpoint)
