"""Rank the queries over a cohort."""

import numpy as np
import pandas as pd

from pipeline_lib.explain.queries import QuerySpace
from pipeline_lib.metrics.intervals import resample_counts

DRAWS = 500


def mean_scores(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A query that is constant on a slide explains none of what moves there, and scores 0."""
    return (weights + 1e-12) @ np.nan_to_num(vectors) / (weights + 1e-12).sum()


def best_first(scores: np.ndarray, queries: QuerySpace) -> np.ndarray:
    order = queries.simplest_first(queries.concepts)
    return order[np.argsort(-scores[order].round(9), kind="stable")]


def rank_rules(
    vectors: np.ndarray, weights: np.ndarray, patients: np.ndarray, queries: QuerySpace, *, seed: int = 0
) -> pd.DataFrame:
    """From slides that have a rule. Intervals and `first_share`, how often a rule leads, resample patients."""
    scores, filled = mean_scores(vectors, weights), np.nan_to_num(vectors)
    _, patient = np.unique(patients, return_inverse=True)
    counts = resample_counts(np.zeros(patient.max() + 1), DRAWS, np.random.default_rng(seed))[:, patient] * (
        weights + 1e-12
    )
    draws = counts @ filled / counts.sum(axis=1, keepdims=True)
    low, high = np.percentile(draws, [2.5, 97.5], axis=0)
    table = pd.DataFrame(
        {"rule": queries.names, "mean_score": scores, "low": low, "high": high, "plain_mean": filled.mean(axis=0)}
    )
    table["first_share"] = (draws >= draws.max(axis=1, keepdims=True) - 1e-9).mean(axis=0)
    table["slides"] = len(vectors)
    order = best_first(scores, queries)
    return table.iloc[order[~np.isnan(vectors).all(axis=0)[order]]]
