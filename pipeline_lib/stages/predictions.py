"""The end of the `train` stage: predictions, metrics, folds and learning curves."""

import logging
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from pipeline_lib.metrics.intervals import (
    SITE_CONFOUNDS_FROM,
    per_patient,
    probability_columns,
    score_predictions,
    site_auroc,
)
from pipeline_lib.metrics.scores import auroc
from pipeline_lib.study.arrays import Arrays
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.published import publish
from pipeline_lib.training.checkpoints import read_checkpoint_record


def publish_training(plan: Plan) -> None:
    if not plan.models:
        publish(plan, "train", {})
        return
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for model in plan.models:
        for repeat in range(plan.config.train.repeats):
            for fold in range(len(plan.folds)):
                _add_fold(plan, rows, model, fold, repeat)
            if any(not sample.cross_validated for sample in plan.samples):
                others = Arrays(plan.predictions(model))
                names = {"model": model, "repeat": repeat, "fold": None}
                rows["predictions"] += _predictions(plan, names, dict(zip(others.facts, others["logits"][repeat])))
    tables = {name: pd.DataFrame(found) for name, found in rows.items() if found}
    predictions = tables["predictions"] = tables["predictions"].sort_values(
        ["model", "repeat", "slide_id"], ignore_index=True
    )
    tables["metrics"] = _metrics(plan, predictions)
    publish(plan, "train", tables, {"site_auroc": _site_auroc(plan, predictions)})


def _predictions(plan: Plan, names: dict[str, Any], logits: dict[str, Any]) -> list[dict[str, Any]]:
    rows = []
    for slide, values in logits.items():
        sample, probabilities = plan.by_id[slide], softmax(np.asarray(values, float))
        row = {
            "model": names["model"],
            "slide_id": slide,
            "patient_id": sample.patient_id,
            "fold": names["fold"],
            "label": sample.label,
        }
        rows.append(
            row
            | dict(zip(probability_columns(plan.classes), probabilities))
            | {"cohort": sample.cohort, "repeat": names["repeat"]}
        )
    return rows


def _add_fold(plan: Plan, rows: dict[str, list[dict[str, Any]]], model: str, fold: int, repeat: int) -> None:
    record = read_checkpoint_record(plan.checkpoint(model, fold, repeat))
    names = {"model": model, "repeat": repeat, "fold": plan.folds[fold]}
    predictions = _predictions(plan, names, record["test_logits"])
    patients = per_patient(pd.DataFrame(predictions), plan.classes)
    labels = patients["label"].map(plan.classes.index).to_numpy()
    summary: dict[str, Any] = {f"patients_{name}": int((labels == at).sum()) for at, name in enumerate(plan.classes)}
    summary |= {
        "test_auroc": auroc(labels, patients[probability_columns(plan.classes)].to_numpy()),
        **record["validation"],
        "refitted": record["refitted"],
    }
    if "prototypes" in record:
        summary["prototypes_kept"] = sum(prototype["kept"] for prototype in record["prototypes"])
        summary["validation_auroc_before_pruning"] = record["before_pruning"]["validation_auroc"]
    rows["predictions"] += predictions
    rows["folds"].append(names | summary)
    rows["learning_curves"] += [names | epoch for epoch in record["history"]]
    rows["search"] += [names | tried for tried in record["search"] if len(record["search"]) > 1]


def _metrics(plan: Plan, predictions: pd.DataFrame) -> pd.DataFrame:
    labelled = predictions[predictions["label"].notna()]
    tables = [
        score_predictions(part, plan.classes, str(plan.positive), seed=plan.config.seed).assign(
            model=model, cohort=cohort or None, patients=part["patient_id"].nunique()
        )
        for (cohort, model), part in labelled.groupby([labelled["cohort"].fillna(""), "model"])
    ]
    return pd.concat(tables, ignore_index=True)[["model", "metric", "value", "low", "high", "cohort", "patients"]]


def _site_auroc(plan: Plan, predictions: pd.DataFrame) -> float | None:
    held_out = predictions[predictions["fold"].notna() & (predictions["repeat"] == 0)].drop_duplicates(
        ["patient_id", "label"]
    )
    patients = held_out.assign(site=[plan.by_id[slide].site for slide in held_out["slide_id"]])
    if patients["site"].nunique() < 2:
        return None
    value = site_auroc(patients)
    if value >= SITE_CONFOUNDS_FROM:
        logging.warning(
            "The site alone predicts the label with AUROC %.2f, so models may learn the site. Consider train.group_by:"
            " site.",
            value,
        )
    return value
