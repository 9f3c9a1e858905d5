"""The statistics of survival. Each fold's model has its own scale, so patients are only compared within a fold."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from pipeline_lib.endpoints.statistics import Statistics, metric_rows
from pipeline_lib.metrics.concordance import auroc_at, harrell, uno
from pipeline_lib.metrics.cox import HELD_OUT_FACTOR, adjusted_cox, kaplan_meier
from pipeline_lib.metrics.proportions import Estimate
from pipeline_lib.metrics.resampling import Resamples, concordance_interval
from pipeline_lib.study.settings.endpoints import SurvivalSettings

FEWEST_PATIENTS, FEWEST_EVENTS = 10, 5
UNO_UP_TO = 0.9
"""The share of the follow-up times below Uno's horizon. Later events would weigh too much."""


def _on_rows(
    figure: Callable[..., np.ndarray], patients: pd.DataFrame, weights: np.ndarray, **options: float
) -> np.ndarray:
    time, event, risk = patients[["time", "event", "risk"]].to_numpy(float).T
    return figure(time, event > 0, risk, weights, **options)


class SurvivalStatistics(Statistics):
    metric, chance, target_columns, score_columns = "c_index", 0.5, ["time", "event"], ["risk"]
    learns_survival = True
    titles = {"c_index": "C-index", "c_index_uno": "Uno’s C-index up to", "auroc_at_time": "AUROC at"}
    undefined = "have no event that others outlive"
    calls_mean = (
        "“High risk” is a risk above the cut of the model’s training patients, and its probability is that of an"
        " earlier event than a patient at the cut has. A slide’s true class is high if its event came sooner than"
        " expected."
    )
    method = (
        "Models learnt a risk by a proportional-hazards likelihood around the training folds’ Nelson–Aalen estimate,"
        " and were validated by Cox’s partial likelihood. Risk groups were cut by two-means on the training patients’"
        " risks. Harrell’s and Uno’s C and the cumulative/dynamic AUROC are means over test folds, with score intervals"
        " from 1,000 bootstrap resamples of patients, widened for cross-validation. Hazard ratios come from Cox"
        " regression stratified by fold, with the variance doubled for cross-validation."
    )

    @property
    def task(self) -> str:
        return f"rank patients by the risk of an early event in “{self._settings.event}”"

    @property
    def _settings(self) -> SurvivalSettings:
        return cast(SurvivalSettings, self.endpoint.settings)

    def target_text(self, target: tuple[float, ...]) -> str:
        return f"{'event' if target[1] else 'censored'} at {target[0]:g}"

    def figure(self, patients: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
        return _on_rows(harrell, patients, weights)

    def estimate(self, patients: pd.DataFrame, resamples: Resamples, *, cross_validated: bool) -> Estimate:
        events = len(_event_times(patients))
        return concordance_interval(resamples.mean(self.figure, patients), events, cross_validated=cross_validated)

    def metrics(self, patients: pd.DataFrame, resamples: Resamples, *, cross_validated: bool) -> list[dict[str, Any]]:
        rows = metric_rows({self.metric: self.estimate(patients, resamples, cross_validated=cross_validated)})
        times = _event_times(patients)
        horizons = self._settings.horizons or [
            float(f"{time:.2g}") for time in times.quantile([0.25, 0.5, 0.75]).dropna()
        ]
        figures: list[tuple[str, Callable[..., np.ndarray], float]] = [
            ("c_index_uno", uno, float(f"{patients['time'].quantile(UNO_UP_TO):.3g}")),
            *(("auroc_at_time", auroc_at, horizon) for horizon in sorted(set(horizons))),
        ]
        for name, figure, horizon in figures:
            draws = resamples.mean(partial(_on_rows, figure, horizon=horizon), patients)
            estimate = concordance_interval(draws, int((times <= horizon).sum()), cross_validated=cross_validated)
            rows.append({"metric": name, **estimate._asdict(), "time": horizon})
        return rows

    def counts(self, patients: pd.DataFrame) -> dict[str, int]:
        return {"patients": len(patients), "events": int(patients["event"].sum())}

    def shortage(self, patients: pd.DataFrame) -> str:
        too_few = len(patients) < FEWEST_PATIENTS or patients["event"].sum() < FEWEST_EVENTS
        return f"fewer than {FEWEST_PATIENTS} patients or {FEWEST_EVENTS} events" * bool(too_few)

    def further_tables(
        self, patients: pd.DataFrame, covariates: pd.DataFrame, *, cross_validated: bool
    ) -> dict[str, pd.DataFrame]:
        patients = patients.assign(call=self.calls(patients)).set_index("patient_id")
        risks = patients.groupby("fold", dropna=False)["risk"]
        terms = {
            "high against low risk": patients["call"] == self.positive,
            "per standard deviation of risk": (
                (patients["risk"] - risks.transform("mean")) / risks.transform("std")
            ).fillna(0),
        }
        adjustments = {"": None} | ({", ".join(covariates): covariates} if len(covariates.columns) else {})
        factor = HELD_OUT_FACTOR if cross_validated else 1
        ratios = [
            {"term": term, "adjusted_for": names}
            | adjusted_cox(patients.assign(group=group), covariates=columns, within="fold", variance_factor=factor)
            for term, group in terms.items()
            for names, columns in adjustments.items()
        ]
        columns = ["term", "adjusted_for", "patients", "events", "hazard_ratio", "low", "high", "p_cox", "reason"]
        curves = [kaplan_meier(members).assign(call=call) for call, members in patients.groupby("call")]
        return {"hazard_ratios": pd.DataFrame(ratios, columns=columns), "risk_groups": pd.concat(curves)}


def _event_times(patients: pd.DataFrame) -> pd.Series:
    return patients[patients["event"] > 0].drop_duplicates("patient_id")["time"]


STATISTICS = SurvivalStatistics
