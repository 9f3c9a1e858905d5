"""Metrics per patient, with intervals."""

import numpy as np
import pandas as pd

from pipeline_lib.metrics.proportions import Estimate, auroc_interval
from pipeline_lib.metrics.scores import CALIBRATION_METRICS, METRICS, RANKING_METRICS

DRAWS, DRAWS_AT_ONCE = 2000, 250


def probability_columns(classes: list[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def calibrated_columns(classes: list[str]) -> list[str]:
    return [f"calibrated_{name}" for name in classes]


def per_patient(predictions: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    """The mean over a patient's labelled slides. A patient whose slides differ in label has one row per label."""
    keys = [name for name in ("repeat", "fold", "patient_id", "label") if name in predictions]
    labelled = predictions[predictions["label"].notna()]
    columns = [name for name in (*probability_columns(classes), *calibrated_columns(classes)) if name in predictions]
    return labelled.groupby(keys, dropna=False)[columns].mean().reset_index()


def auroc_estimate(
    predictions: pd.DataFrame, classes: list[str], scored: list[int], *, cross_validated: bool = False
) -> Estimate:
    """The mean over folds, repeats and the `scored` classes, each against the rest. Repeats narrow nothing.

    `cross_validated` is for predictions whose folds have been pooled.
    """
    rows = per_patient(predictions, classes)
    cross_validated |= rows["fold"].nunique() > 1
    rows = rows.fillna({"fold": ""}).assign(repeat=rows.get("repeat", 0))
    areas, counts = [], []
    for _, fold in rows.groupby(["repeat", "fold"]):
        labels, p = fold["label"].map(classes.index).to_numpy(), fold[probability_columns(classes)].to_numpy()
        for label in scored:
            if 0 < (positives := np.count_nonzero(labels == label)) < len(labels):
                areas.append(METRICS["auroc"](labels, p, np.ones((1, len(labels))), [label])[0])
                counts.append((positives, len(labels) - positives))
    if not counts:
        return Estimate(np.nan, np.nan, np.nan)
    # The classes' areas share their patients, so two of them count as one.
    independent = len(areas) / rows["repeat"].nunique() / min(len(scored), 2)
    positives, negatives = np.transpose(counts)
    return auroc_interval(float(np.mean(areas)), positives, negatives, independent, cross_validated=cross_validated)


def score_predictions(predictions: pd.DataFrame, classes: list[str], positive: str, *, seed: int = 0) -> pd.DataFrame:
    """`metric`, `value`, `low`, `high` for one model's predictions: `patient_id`, `fold`, `label`, `p_<class>`.

    The Brier score and the calibration error are those of `calibrated_<class>`, if given. Except for the AUROC, the
    interval is the central 95 % over resamples of the patients within each class. A patient drawn twice counts twice
    in every repeat, so repeats do not narrow it.
    """
    rows = per_patient(predictions, classes).fillna({"fold": ""})
    rows = rows if "repeat" in rows else rows.assign(repeat=0)
    labels, p = rows["label"].map(classes.index).to_numpy(), rows[probability_columns(classes)].to_numpy()
    calibrated = rows[calibrated_columns(classes)].to_numpy() if calibrated_columns(classes)[0] in rows else p
    _, first, patient = np.unique(rows["patient_id"].to_numpy(str), return_index=True, return_inverse=True)
    scored = [classes.index(positive)] if len(classes) == 2 else np.unique(labels).tolist()
    folds, repeats = (list(rows.groupby(keys).indices.values()) for keys in (["repeat", "fold"], "repeat"))

    def evaluate(name: str, counts: np.ndarray) -> np.ndarray:
        probabilities = calibrated if name in CALIBRATION_METRICS else p
        with np.errstate(invalid="ignore", divide="ignore"):
            scores = [
                METRICS[name](labels[part], probabilities[part], counts[:, patient[part]], scored)
                for part in (folds if name in RANKING_METRICS else repeats)
            ]
        return np.ma.masked_invalid(scores).mean(axis=0).filled(np.nan)

    random, resampled = np.random.default_rng(seed), [name for name in METRICS if name != "auroc"]
    chunks = (resample_counts(labels[first], DRAWS_AT_ONCE, random) for _ in range(DRAWS // DRAWS_AT_ONCE))
    draws = pd.concat(pd.DataFrame({name: evaluate(name, counts) for name in resampled}) for counts in chunks)
    estimates = {"auroc": auroc_estimate(predictions, classes, scored)}
    for name in resampled:
        estimates[name] = Estimate(evaluate(name, np.ones((1, len(first))))[0], *draws[name].quantile([0.025, 0.975]))
    return pd.DataFrame(
        [(name, *estimate) for name, estimate in estimates.items()], columns=["metric", *Estimate._fields]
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
