"""Metrics per patient, with bootstrap intervals."""

import numpy as np
import pandas as pd

from pipeline_lib.metrics.scores import METRICS, RANKING_METRICS

DRAWS, DRAWS_AT_ONCE = 2000, 250


def probability_columns(classes: list[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def per_patient(predictions: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    """The mean over a patient's labelled slides. A patient whose slides differ in label has one row per label."""
    keys = [name for name in ("repeat", "fold", "patient_id", "label") if name in predictions]
    labelled = predictions[predictions["label"].notna()]
    return labelled.groupby(keys, dropna=False)[probability_columns(classes)].mean().reset_index()


def score_predictions(predictions: pd.DataFrame, classes: list[str], positive: str, *, seed: int = 0) -> pd.DataFrame:
    """`metric`, `value`, `low`, `high` for one model's predictions: `patient_id`, `fold`, `label`, `p_<class>`.

    The interval is the central 95 % over resamples of the patients within each class. A patient drawn twice counts
    twice in every repeat, so repeats do not narrow it.
    """
    rows = per_patient(predictions, classes).fillna({"fold": ""})
    rows = rows if "repeat" in rows else rows.assign(repeat=0)
    labels, p = rows["label"].map(classes.index).to_numpy(), rows[probability_columns(classes)].to_numpy()
    _, first, patient = np.unique(rows["patient_id"].to_numpy(str), return_index=True, return_inverse=True)
    scored = [classes.index(positive)] if len(classes) == 2 else np.unique(labels).tolist()
    parts = {True: rows.groupby(["repeat", "fold"]).indices.values(), False: rows.groupby("repeat").indices.values()}

    def evaluate(counts: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.array(
                [
                    np.ma.masked_invalid(
                        [
                            metric(labels[at], p[at], counts[:, patient[at]], scored)
                            for at in parts[name in RANKING_METRICS]
                        ]
                    )
                    .mean(axis=0)
                    .filled(np.nan)
                    for name, metric in METRICS.items()
                ]
            )

    random = np.random.default_rng(seed)
    draws = np.hstack(
        [evaluate(resample_counts(labels[first], DRAWS_AT_ONCE, random)) for _ in range(DRAWS // DRAWS_AT_ONCE)]
    )
    low, high = pd.DataFrame(draws.T).quantile([0.025, 0.975]).to_numpy()
    return pd.DataFrame(
        {"metric": list(METRICS), "value": evaluate(np.ones((1, len(first))))[:, 0], "low": low, "high": high}
    )


def resample_counts(strata: np.ndarray, draws: int, random: np.random.Generator) -> np.ndarray:
    """draws × N: how often each row is drawn, keeping the size of each stratum."""
    counts = np.zeros((draws, len(strata)))
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        picked = (
            members[random.integers(len(members), size=(draws, len(members)))] + len(strata) * np.arange(draws)[:, None]
        )
        counts += np.bincount(picked.ravel(), minlength=counts.size).reshape(counts.shape)
    return counts
