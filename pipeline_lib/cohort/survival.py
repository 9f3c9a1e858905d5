"""Compare the survival of one group of patients with the rest."""

from typing import Any

import numpy as np
import pandas as pd
from lifelines.statistics import logrank_test, proportional_hazard_test
from scipy.stats import norm

from pipeline_lib.cohort.permutation import cox_z
from pipeline_lib.metrics.cox import NoEstimate, fit_cox, hazard_ratio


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
        fitter = fit_cox(data)
    except NoEstimate as error:
        return result | {"reason": str(error)}
    estimate = hazard_ratio(fitter)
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
