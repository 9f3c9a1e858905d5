"""Set models side by side, and subgroups of patients."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pipeline_lib.endpoints.statistics import Statistics
from pipeline_lib.metrics.covariates import as_groups
from pipeline_lib.metrics.resampling import Resamples, holm, paired_test
from pipeline_lib.tables.values import natural_order

FEWEST_PAIRED = 20
"""Resampling fewer patients misjudges the variance."""
MOST_SUBGROUPS = 200
SUBGROUP_COLUMNS = ["column", "group", "patients", "metric", "value", "low", "high", "reason"]
Name = TypeVar("Name")


def paired_comparisons(
    statistics: Statistics,
    patients: Mapping[Name, pd.DataFrame],
    pairs: Sequence[tuple[Name, Name]],
    resamples: Resamples,
    *,
    cross_validated: bool,
) -> pd.DataFrame:
    """`patients` has each model's rows for the same patients. `p_adjusted` allows for the number of pairs."""
    draws = {name: resamples.mean(statistics.figure, patients[name]) for name in set(chain(*pairs))}
    rows = []
    for model, other in pairs:
        test = paired_test(draws[model], draws[other], cross_validated=cross_validated)
        everyone = patients[model].drop_duplicates("patient_id")
        if len(everyone) < FEWEST_PAIRED or statistics.shortage(everyone):
            test |= dict.fromkeys(("low", "high", "p"), np.nan)
        values = {"metric": statistics.metric, "value": draws[model][0], "other_value": draws[other][0]}
        rows.append({"model": model, "other": other, "patients": len(everyone)} | values | test)
    table = pd.DataFrame(rows)
    return table.assign(p_adjusted=holm(table["p"].to_numpy(float)))


def subgroup_figures(
    statistics: Statistics,
    patients: pd.DataFrame,
    columns: pd.DataFrame,
    resamples: Resamples,
    *,
    cross_validated: bool,
) -> pd.DataFrame:
    """A subgroup has too few patients in one fold. So scores are standardised within each fold, and then pooled."""
    scores = patients[statistics.score_columns]
    folds = scores.groupby([patients["repeat"], patients["fold"]], dropna=False)
    standardised = ((scores - folds.transform("mean")) / folds.transform("std")).fillna(0)
    pooled = patients.assign(fold="")
    pooled[statistics.score_columns] = standardised
    rows: list[dict[str, Any]] = []
    for column, values in columns.items():
        groups = pooled["patient_id"].map(as_groups(values).dropna().map(_text).astype(object))
        for group in natural_order(groups.value_counts().index[:MOST_SUBGROUPS]):
            members = pooled[groups == group]
            once = members[members["repeat"] == members["repeat"].min()]
            row = {"column": column, "group": group, "patients": len(once), "metric": statistics.metric}
            if not (reason := statistics.shortage(once)):
                row |= statistics.estimate(members, resamples, cross_validated=cross_validated)._asdict()
            rows.append(row | {"reason": reason})
    return pd.DataFrame(rows, columns=SUBGROUP_COLUMNS)


def _text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
