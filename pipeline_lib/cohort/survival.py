"""Compare the survival of one group of patients with the rest."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.exceptions import ConvergenceError, ConvergenceWarning
from lifelines.statistics import logrank_test, proportional_hazard_test
from scipy.stats import norm

from pipeline_lib.cohort.permutation import cox_z


class NoEstimate(Exception):
    """The message is the reason that stands in place of a number."""


def compare_survival(patients: pd.DataFrame, *, direction: str = "two-sided") -> dict[str, Any]:
    """`patients` has `time`, `event` and the boolean `group`. The hazard ratio is the group's against the rest."""
    time, event, group = (
        patients["time"].to_numpy(float),
        patients["event"].to_numpy(bool),
        patients["group"].to_numpy(bool),
    )
    result: dict[str, Any] = {
        "patients": len(patients),
        "events": int(event.sum()),
        "in_group": int(group.sum()),
        "reason": "",
    }
    if not event.any():
        return result | {"reason": "there are no events"}
    if group.all() or not group.any():
        return result | {"reason": "one of the two groups is empty"}
    if not np.isfinite(cox_z(time, event, group[None])[0]):
        return result | {"reason": "the Cox fit does not converge: one group has no event while the other is at risk"}
    data = pd.DataFrame({"time": time, "event": event, "group": group.astype(float)})
    try:
        fitter = _cox(data)
    except NoEstimate as error:
        return result | {"reason": str(error)}
    estimate = _estimate(fitter)
    one_sided = {"protective": norm.cdf(estimate["z"]), "harmful": norm.sf(estimate["z"])}
    return (
        result
        | estimate
        | {
            "p_cox_one_sided": one_sided.get(direction, np.nan),
            "p_logrank": logrank_test(time[group], time[~group], event[group], event[~group]).p_value,
            "p_proportional_hazards": float(proportional_hazard_test(fitter, data, "rank").p_value[0]),
        }
    )


def further_cox(
    patients: pd.DataFrame, *, covariates: pd.DataFrame | None = None, by_label: bool = False
) -> dict[str, Any]:
    """The group's hazard ratio adjusted for covariates, over the patients who have them all, or within each label."""
    data = patients[["time", "event", "group"]].astype(float)
    if covariates is not None:
        complete = covariates.set_axis([f"covariate{at}" for at in range(covariates.shape[1])], axis=1).dropna()
        complete = pd.get_dummies(complete, drop_first=True, dtype=float)
        data = data.join(complete.loc[:, complete.nunique() > 1], how="inner")
    if by_label:
        data["label"] = pd.factorize(patients["label"])[0]
    try:
        if by_label and (data.groupby("label")["group"].nunique() < 2).all():
            raise NoEstimate("the groups are the labels, so nothing is left to compare within a label")
        return _estimate(_cox(data, strata=["label"] if by_label else None)) | {"patients": len(data), "reason": ""}
    except NoEstimate as error:
        return {"patients": len(data), "reason": str(error)}


def _cox(data: pd.DataFrame, strata: list[str] | None = None) -> CoxPHFitter:
    if not data["event"].any() or data["group"].nunique() < 2:
        raise NoEstimate("no events, or an empty group")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", ConvergenceWarning)
        try:
            fitter = CoxPHFitter().fit(data, "time", "event", strata=strata)
        except (ConvergenceError, ConvergenceWarning, np.linalg.LinAlgError):
            raise NoEstimate("the Cox fit does not converge") from None
    if not fitter.standard_errors_["group"] < 10:
        raise NoEstimate("the Cox fit does not converge")
    return fitter


def _estimate(fitter: CoxPHFitter) -> dict[str, float]:
    row = fitter.summary.loc["group"]
    names = {
        "hazard_ratio": "exp(coef)",
        "low": "exp(coef) lower 95%",
        "high": "exp(coef) upper 95%",
        "z": "z",
        "p_cox": "p",
    }
    return {ours: float(row[theirs]) for ours, theirs in names.items()}


def kaplan_meier(patients: pd.DataFrame) -> pd.DataFrame:
    """`time`, `survival` with its 95 % band, and the numbers `at_risk` and `censored` at each time."""
    fitter = KaplanMeierFitter().fit(patients["time"], patients["event"])
    low, high = fitter.confidence_interval_.to_numpy().T
    curve = {
        "time": fitter.timeline,
        "survival": fitter.survival_function_.iloc[:, 0].to_numpy(),
        "low": low,
        "high": high,
    }
    return pd.DataFrame(curve | {name: fitter.event_table[name].to_numpy() for name in ("at_risk", "censored")})
