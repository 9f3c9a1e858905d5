"""Cox regression and Kaplan–Meier curves, on tables with `time` and `event`."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.exceptions import ConvergenceError, ConvergenceWarning
from scipy.special import ndtr

from pipeline_lib.metrics.proportions import Z

HELD_OUT_FACTOR = 2.0
"""In a cross-validation each patient also trains the models that score the others, which doubles the variance."""


class NoEstimate(Exception):
    """The message is the reason that stands in place of a number."""


def fit_cox(data: pd.DataFrame, strata: list[str] | None = None) -> CoxPHFitter:
    """The column of interest is called `group`."""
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


def hazard_ratio(fitter: CoxPHFitter, variance_factor: float = 1) -> dict[str, float]:
    log_ratio, error = fitter.params_["group"], fitter.standard_errors_["group"] * np.sqrt(variance_factor)
    ratio, low, high = np.exp([log_ratio, log_ratio - Z * error, log_ratio + Z * error]).tolist()
    z = float(log_ratio / error)
    return {"hazard_ratio": ratio, "low": low, "high": high, "z": z, "p_cox": float(2 * ndtr(-abs(z)))}


def adjusted_cox(
    patients: pd.DataFrame,
    *,
    covariates: pd.DataFrame | None = None,
    within: str | None = None,
    variance_factor: float = 1,
) -> dict[str, Any]:
    """The hazard ratio of `group`, over the patients who have all covariates, and within the values of one column."""
    data = patients[["time", "event", "group"]].astype(float)
    if covariates is not None:
        complete = covariates.set_axis([f"covariate{at}" for at in range(covariates.shape[1])], axis=1).dropna()
        complete = pd.get_dummies(complete, drop_first=True, dtype=float)
        data = data.join(complete.loc[:, complete.nunique() > 1], how="inner")
    if within:
        data["stratum"] = pd.Series(pd.factorize(patients[within])[0], patients.index)
    counts = {"patients": len(data), "events": int(data["event"].sum())}
    try:
        if within and len(data) and (data.groupby("stratum")["group"].nunique() < 2).all():
            raise NoEstimate(f"the groups are the {within}s, so nothing is left to compare within a {within}")
        fitter = fit_cox(data, strata=["stratum"] if within else None)
    except NoEstimate as error:
        return counts | {"reason": str(error)}
    return hazard_ratio(fitter, variance_factor) | counts | {"reason": ""}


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
