"""From each slide's rule to tables about the cohort. Row i of `vectors` belongs to row i of `rules`."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from pipeline_lib.explain.queries import QuerySpace
from pipeline_lib.explain.ranking import best_first, mean_scores, rank_rules
from pipeline_lib.tables.writing import Rows


def cohort_rankings(
    rules: pd.DataFrame, vectors: np.ndarray, weights: np.ndarray, queries: QuerySpace, *, seed: int
) -> Rows:
    """The queries from the best, for each cohort as a whole and for each of its classes."""
    ruled, rows = rules[rules["rule"].notna()], []
    for cohort, slides in ruled.groupby(ruled["cohort"].fillna("")):
        for label, part in (("all", slides), *slides.groupby("label")):
            patients = part["patient_id"].to_numpy(str)
            ranking = rank_rules(vectors[part.index], weights[part.index], patients, queries, seed=seed)
            rows += ranking.assign(label=label, cohort=cohort or None).to_dict("records")
    return rows


def fold_rules(rules: pd.DataFrame, vectors: np.ndarray, weights: np.ndarray, queries: QuerySpace) -> Rows:
    """Each fold's best rule, and how well its scores agree with those of the other folds."""
    ruled, rows = rules[rules["rule"].notna() & rules["fold"].notna()], []
    for fold, part in ruled.groupby("fold"):
        others = ruled.index[ruled["fold"] != fold]
        scores = mean_scores(vectors[part.index], weights[part.index])
        best = best_first(scores, queries)[0]
        rows.append(
            {
                "fold": fold,
                "rule": queries.names[best],
                "mean_score": scores[best],
                "slides": len(part),
                "correlation_with_other_folds": _correlation(scores, mean_scores(vectors[others], weights[others])),
            }
        )
    return rows


def model_agreement(rules: pd.DataFrame, vectors: Mapping[tuple[str, str], np.ndarray]) -> pd.DataFrame:
    """For each two models on one map. `vectors` is by model and map."""
    rows, slide_rules = [], {pair: part["rule"].to_numpy() for pair, part in rules.groupby(["model", "map"])}
    for name in rules["map"].unique():
        for one, other in combinations(rules["model"].unique(), 2):
            both = pd.notna(slide_rules[one, name]) & pd.notna(slide_rules[other, name])
            if both.any():
                flat = [np.nan_to_num(vectors[model, name][both]).ravel() for model in (one, other)]
                rows.append(
                    {
                        "map": name,
                        "model": one,
                        "other": other,
                        "slides": both.sum(),
                        "same_rule": np.mean(slide_rules[one, name][both] == slide_rules[other, name][both]),
                        "correlation": _correlation(*flat),
                    }
                )
    return pd.DataFrame(rows)


def concept_summary(effects: pd.DataFrame, labels: Mapping[str, str | None]) -> pd.DataFrame:
    """Each concept's mean effect in each class, over the slides in `labels`."""
    labelled = effects.assign(label=[labels.get(slide) for slide in effects["slide_id"]])
    summary = labelled.groupby(["model", "map", "concept", "label"]).agg(
        slides=("shapley", "size"),
        mean_shapley=("shapley", "mean"),
        suffices_share=("suffices", "mean"),
    )
    return summary.reset_index()


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.corrcoef(one, other)[0, 1]) if len(one) and np.ptp(one) and np.ptp(other) else np.nan
