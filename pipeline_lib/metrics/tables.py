"""A study's metrics, from its table of predictions."""

import pandas as pd

from pipeline_lib.metrics.intervals import per_patient, probability_columns, score_predictions
from pipeline_lib.metrics.scores import auroc


def metrics_table(predictions: pd.DataFrame, classes: list[str], positive: str, *, seed: int) -> pd.DataFrame:
    """Each model's metrics, in the cross-validation and in each external cohort."""
    labelled, tables = predictions[predictions["label"].notna()], []
    for (cohort, model), rows in labelled.groupby([labelled["cohort"].fillna(""), "model"]):
        scores = score_predictions(rows, classes, positive, seed=seed)
        tables.append(scores.assign(model=model, cohort=cohort or None, patients=rows["patient_id"].nunique()))
    return pd.concat(tables, ignore_index=True)[["model", "metric", "value", "low", "high", "cohort", "patients"]]


def fold_scores(predictions: pd.DataFrame, classes: list[str]) -> dict[str, float]:
    """The patients of each class in one test fold, and its AUROC."""
    patients = per_patient(predictions, classes)
    labels = patients["label"].map(classes.index).to_numpy()
    counts = {f"patients_{name}": int((labels == number).sum()) for number, name in enumerate(classes)}
    return {**counts, "test_auroc": auroc(labels, patients[probability_columns(classes)].to_numpy())}
