"""The end of `train`: predictions, metrics, folds and learning curves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from pipeline_lib.metrics.calibration import at_prevalence
from pipeline_lib.metrics.intervals import calibrated_columns, probability_columns
from pipeline_lib.metrics.sites import site_auroc, site_warning
from pipeline_lib.metrics.tables import fold_scores, metrics_table
from pipeline_lib.stages.held_out import FoldModels
from pipeline_lib.stages.split import site_table
from pipeline_lib.steps.inputs import by_name, by_undigested_name
from pipeline_lib.steps.training import Evaluation, Split
from pipeline_lib.storage.arrays import Arrays
from pipeline_lib.storage.files import write_bytes
from pipeline_lib.study.settings.training import title_of
from pipeline_lib.tables.writing import Rows, publish_tables, save_tables


def evaluate(
    *,
    settings: Evaluation,
    folds: list[Path],
    checkpoints: list[Path],
    others: list[Path],
    tables: Path,
    summary: Path,
    results: Path,
) -> None:
    made, lines, splits = dict[str, pd.DataFrame](), list[str](), [Split.read(path) for path in folds]
    if splits:
        made = _tables(settings, splits, by_undigested_name(checkpoints), by_name(others))
        lines = [_headline(row) for row in made["metrics"].query("metric == 'auroc'").itertuples()]
    publish_tables(results, "train", made)
    if splits and (auroc := site_auroc(site_table(splits[0], settings.sites))) is not None:
        made["sites"] = pd.DataFrame({"auroc": [auroc]})
        lines += filter(None, [site_warning(auroc, grouped_by_site=settings.grouped_by_site)])
    save_tables(tables, made)
    write_bytes(summary, "\n".join(lines).encode())


def _tables(
    settings: Evaluation, splits: list[Split], checkpoints: dict[str, list[Path]], others: dict[str, list[Path]]
) -> dict[str, pd.DataFrame]:
    rows: dict[str, Rows] = defaultdict(list)
    for model, paths in checkpoints.items():
        for split in splits:
            models = FoldModels(split, paths)
            for fold in range(len(split.folds)):
                _add_fold(rows, settings, models, model, fold)
            for stored in map(Arrays, others.get(model, [])):
                logits = dict(zip(stored.metadata, stored["logits"][:, split.repeat]))
                rows["predictions"] += _predictions(settings, models, model, logits)
    tables = {name: pd.DataFrame(table_rows) for name, table_rows in rows.items() if table_rows}
    tables["predictions"] = tables["predictions"].sort_values(["model", "repeat", "slide_id"], ignore_index=True)
    tables["metrics"] = metrics_table(
        tables["predictions"], splits[0].classes, str(settings.positive), seed=settings.seed
    )
    return tables


def _predictions(settings: Evaluation, models: FoldModels, model: str, logits: Mapping[str, Sequence[float]]) -> Rows:
    split, rows = models.split, []
    patients = pd.DataFrame([member.model_dump() for member in split.slides.values()]).drop_duplicates()
    counts = pd.crosstab(patients["fold"], patients["label"])[split.classes].to_numpy()
    for slide, slide_logits in logits.items():
        case = settings.by_id[slide]
        folds = models.folds_for(case)
        probabilities = softmax(np.asarray(slide_logits, float))
        seen = counts.sum(axis=0) - (counts[folds[0]] if case.follows else 0)
        rows.append(
            {
                "model": model,
                "slide_id": slide,
                "patient_id": case.patient_id,
                "fold": split.folds[folds[0]] if case.follows else None,
                "label": case.label,
                **dict(zip(probability_columns(split.classes), probabilities)),
                "cohort": case.cohort,
                "repeat": split.repeat,
                **dict(zip(calibrated_columns(split.classes), at_prevalence(probabilities, seen))),
            }
        )
    return rows


def _add_fold(rows: dict[str, Rows], settings: Evaluation, models: FoldModels, model: str, fold: int) -> None:
    record, split = models.records[fold], models.split
    predictions = _predictions(settings, models, model, record["test_logits"])
    names = {"model": model, "repeat": split.repeat, "fold": split.folds[fold]}
    scores = {
        **fold_scores(pd.DataFrame(predictions), split.classes),
        **record["validation"],
        "refitted": record["refitted"],
    }
    if "prototypes" in record:
        scores["prototypes_kept"] = sum(prototype["kept"] for prototype in record["prototypes"])
        scores["validation_auroc_before_pruning"] = record["before_pruning"]["validation_auroc"]
    rows["predictions"] += predictions
    rows["folds"].append(names | scores)
    rows["learning_curves"] += [names | epoch for epoch in record["history"]]
    if len(record["search"]) > 1:
        rows["search"] += [names | candidate for candidate in record["search"]]


def _headline(row: Any) -> str:
    whom = f'patients of "{row.cohort}"' if pd.notna(row.cohort) else "held-out patients"
    if pd.isna(row.value):
        return f"{title_of(row.model)}: no AUROC, as the {row.patients} {whom} are all of one class."
    interval = f"95 % CI {row.low:.2f} to {row.high:.2f}"
    return f"{title_of(row.model)}: AUROC {row.value:.2f} ({interval}) on {row.patients:,} {whom}."
