"""What else the groups go with: folds, sites, absent concepts and the user's covariates."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pipeline_lib.metrics.covariates import as_groups


def cross_table(groups: pd.Series, column: pd.Series) -> pd.DataFrame:
    """Counts of patients."""
    return pd.crosstab(groups, as_groups(column))


def association(table: pd.DataFrame) -> dict[str, Any]:
    """Cramér's V with Bergsma's correction, as many small sites inflate the plain one, and the χ² test."""
    if min(table.shape) < 2:
        return {"cramers_v": np.nan, "p": np.nan}
    test, count = stats.chi2_contingency(table, correction=False), table.to_numpy().sum()
    rows, columns = (size - 1 - (size - 1) ** 2 / (count - 1) for size in table.shape)
    excess = max(0, test.statistic / count - test.dof / (count - 1))
    return {"cramers_v": np.sqrt(excess / max(min(rows, columns), 1e-12)), "p": test.pvalue}


def compare_covariate(group: pd.Series, column: pd.Series) -> dict[str, Any]:
    known = column.notna()
    inside, outside = column[known & group], column[known & ~group]
    if inside.empty or outside.empty:
        return {"patients": int(known.sum()), "test": "none: one group has no values"}
    if pd.api.types.is_float_dtype(column):
        test, p = "Mann-Whitney", stats.mannwhitneyu(inside, outside).pvalue
        summaries = [f"median {side.median():.4g}" for side in (inside, outside)]
    else:
        table = pd.crosstab(group[known], column[known])
        test, p = (
            ("Fisher", stats.fisher_exact(table).pvalue) if table.shape == (2, 2) else ("χ²", association(table)["p"])
        )
        commonest = column.mode()[0]
        summaries = [f"{(side == commonest).mean():.0%} {commonest}" for side in (inside, outside)]
    return {"patients": int(known.sum()), "test": test, "in_group": summaries[0], "in_rest": summaries[1], "p": p}
