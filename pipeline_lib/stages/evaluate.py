"""The end of `train`: predictions, metrics, comparisons, folds and learning curves."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline_lib.endpoints.comparing import paired_comparisons, subgroup_figures
from pipeline_lib.endpoints.statistics import statistics_for
from pipeline_lib.metrics.covariates import patient_columns
from pipeline_lib.metrics.resampling import Resamples
from pipeline_lib.stages.fold_outputs import FoldOutput, read_outputs, stacked
from pipeline_lib.stages.held_out import FoldModels
from pipeline_lib.stages.predictions import prediction_table
from pipeline_lib.stages.split import site_check
from pipeline_lib.steps.inputs import in_folder
from pipeline_lib.steps.training import COVARIATES, MEAN_FEATURES, EndpointEvaluation, Evaluation, with_covariates
from pipeline_lib.storage.arrays import Arrays
from pipeline_lib.storage.files import write_bytes
from pipeline_lib.study.settings.endpoints import qualified
from pipeline_lib.study.settings.training import title_of
from pipeline_lib.tables.writing import join_endpoints, publish_tables, save_tables, stack
from pipeline_lib.training.checkpoints import CheckpointRecord

UNPUBLISHED = ("counts", "sites", "better_than_guessing")
METRIC_COLUMNS = ["model", "metric", "value", "low", "high", "cohort", "patients"]


def evaluate(
    *,
    settings: Evaluation,
    folds: list[Path],
    checkpoints: list[Path],
    others: list[Path],
    baselines: Path | None,
    tables: Path,
    summary: Path,
    results: Path,
) -> None:
    by_endpoint, lines = {}, list[str]()
    for name, part in settings.endpoints.items():
        endpoint = _Endpoint(part, folds)
        for model, paths in part.trained.checkpoints(checkpoints).items():
            endpoint.add_model(model, paths, in_folder(others, name, model))
        if baselines:
            endpoint.add_baselines(Arrays(baselines))
        by_endpoint[name] = endpoint.tables()
        lines += [qualified(name, line, ": ") for line in endpoint.summary(by_endpoint[name])]
    made = join_endpoints(by_endpoint)
    publish_tables(results, "train", {name: table for name, table in made.items() if name not in UNPUBLISHED})
    save_tables(tables, made)
    write_bytes(summary, "\n".join(lines).encode())


class _Endpoint:
    def __init__(self, settings: EndpointEvaluation, folds: list[Path]) -> None:
        self.settings, self.statistics = settings, statistics_for(settings.record)
        self.splits, self.models = settings.trained.splits(folds), list(settings.trained.models)
        self.outputs: dict[str, list[list[FoldOutput]]] = {}
        """By model or baseline, repeat and fold."""
        self.parts: dict[str, list[pd.DataFrame]] = defaultdict(list)
        cells = [(case.patient_id, settings.cells[case.slide_id]) for case in settings.cases]
        self.columns = patient_columns(cells, list(dict.fromkeys([*settings.covariates, *settings.subgroups])))

    def _add(self, name: str, rows: Any, **first: Any) -> None:
        table = pd.DataFrame(rows)
        if len(table):
            self.parts[name].append(table.assign(**first)[list(dict.fromkeys([*first, *table.columns]))])

    def add_model(self, model: str, checkpoints: list[Path], others: list[Path]) -> None:
        self.outputs[model], packaged = [], self.settings.packaged
        for split in self.splits:
            models, outputs = FoldModels(split, checkpoints), []
            key = (self.settings.endpoint, model, split.repeat)
            of_others = read_outputs(Arrays(*others), key) if others else None
            for fold, record in enumerate(models.records):
                logits = dict(of_others[fold].logits) if of_others else {}
                if packaged:
                    outputs.append(
                        FoldOutput(logits, {}, record["scale"], packaged.thresholds[model][split.repeat][fold])
                    )
                    continue
                logits |= zip(models.slides(record, "test"), record["test_logits"])
                validation = dict(zip(models.slides(record, "validation"), record["validation_logits"]))
                outputs.append(FoldOutput(logits, validation, record["scale"]))
                self._add_training(record, models.paths[fold], model=model, repeat=split.repeat, fold=split.folds[fold])
            self.outputs[model].append(outputs)

    def _add_training(self, record: CheckpointRecord, path: Path, **names: Any) -> None:
        score = f"validation_{self.statistics.metric}"
        notes: dict[str, Any] = {"refitted": record["refitted"], "linear_path": record["linear_penalty"] is not None}
        if "prototypes" in record:
            notes["prototypes_kept"] = sum(prototype["kept"] for prototype in record["prototypes"])
            notes[f"{score}_before_pruning"] = record["before_pruning"][score]
            notes[f"{score}_after_pruning"] = record["network_validation"][score]
        self._add("training", [record["validation"] | notes | {"checkpoint": "/".join(path.parts[-3:])}], **names)
        self._add("learning_curves", record["history"], **names)
        self._add("search", record["search"] if len(record["search"]) > 1 else [], **names)

    def add_baselines(self, stored: Arrays) -> None:
        for name in (MEAN_FEATURES, *([COVARIATES] if self.settings.covariates else [])):
            self.outputs[name] = [
                read_outputs(stored, (self.settings.endpoint, name, split.repeat)) for split in self.splits
            ]
        for model in self.models if self.settings.covariates else []:
            self.outputs[with_covariates(model)] = [
                [stacked(one, other, split) for one, other in zip(covariates, outputs)]
                for split, covariates, outputs in zip(self.splits, self.outputs[COVARIATES], self.outputs[model])
            ]

    def tables(self) -> dict[str, pd.DataFrame]:
        statistics, patients = self.statistics, {}
        for name, repeats in self.outputs.items():
            slides = pd.concat(
                prediction_table(statistics, self.settings.by_id, split, outputs)
                for split, outputs in zip(self.splits, repeats)
            )
            patients[name] = statistics.per_patient(slides)
            if name in self.models:
                self._add("predictions", slides.assign(call=statistics.calls).drop(columns="threshold"), model=name)
                self._add("calls", self._calls(patients[name]), model=name)
                self._add("test", self._fold_scores(patients[name]), model=name)
            elif name in (MEAN_FEATURES, COVARIATES):
                self._add("baseline_predictions", slides.drop(columns="threshold"), model=name)
        known = {name: statistics.with_target(rows) for name, rows in patients.items()}
        for cohort in sorted(set(known[self.models[0]]["cohort"].fillna(""))):
            self._score(
                cohort or None, {name: rows[rows["cohort"].fillna("") == cohort] for name, rows in known.items()}
            )
        sites = {slide: cells.get("site") for slide, cells in self.settings.cells.items()}
        auroc, warning = site_check(self.splits[0], sites, grouped_by_site=self.settings.grouped_by_site)
        self._add("sites", [{"auroc": auroc, "warning": warning}] if auroc is not None else [])

        tables = {name: stack(parts) for name, parts in self.parts.items()}
        tables.setdefault("metrics", pd.DataFrame(columns=METRIC_COLUMNS))
        if "training" in tables:
            tables["folds"] = tables.pop("test").merge(tables.pop("training"), on=["model", "repeat", "fold"])
        tables["predictions"] = tables["predictions"].sort_values(["model", "repeat", "slide_id"], ignore_index=True)
        tables["metrics"] = tables["metrics"][list(dict.fromkeys([*METRIC_COLUMNS, *tables["metrics"]]))]
        return tables

    def _calls(self, patients: pd.DataFrame) -> pd.DataFrame:
        """A patient's slides without a target get a row only if the patient has no others."""
        known = self.statistics.with_target(patients)
        rows = patients[patients.index.isin(known.index) | ~patients["patient_id"].isin(known["patient_id"])]
        return rows.assign(call=self.statistics.calls(rows))

    def _fold_scores(self, patients: pd.DataFrame) -> Iterator[dict[str, Any]]:
        statistics = self.statistics
        for (repeat, fold), rows in statistics.with_target(patients).groupby(["repeat", "fold"]):
            score = statistics.figure(rows, np.ones((1, len(rows))))[0]
            scores = {f"test_{statistics.metric}": score, "threshold": rows["threshold"].iloc[0]}
            yield {"repeat": repeat, "fold": fold} | statistics.counts(rows) | scores

    def _score(self, cohort: str | None, patients: dict[str, pd.DataFrame]) -> None:
        statistics, settings, cross_validated = self.statistics, self.settings, cohort is None
        resamples = Resamples(patients[self.models[0]]["patient_id"], seed=settings.seed)
        whom = {"cohort": cohort, "patients": len(resamples.patients)}
        if cross_validated:
            counts = statistics.counts(patients[self.models[0]].query("repeat == 0")) | {"patients": whom["patients"]}
            self._add("counts", {"name": list(counts), "count": list(counts.values())})
        for name, rows in patients.items():
            if name not in self.models:
                estimate = statistics.estimate(rows, resamples, cross_validated=cross_validated)
                self._add("baselines", [{"metric": statistics.metric} | estimate._asdict() | whom], model=name)
                continue
            metrics = statistics.metrics(rows, resamples, cross_validated=cross_validated)
            self._add("metrics", [row | whom for row in metrics], model=name)
            columns = self.columns[settings.subgroups]
            groups = subgroup_figures(statistics, rows, columns, resamples, cross_validated=cross_validated)
            self._add("subgroups", groups, model=name, cohort=cohort)
            first, covariates = rows[rows["repeat"] == 0], self.columns[settings.covariates]
            for table, made in statistics.further_tables(first, covariates, cross_validated=cross_validated).items():
                self._add(table, made, model=name, cohort=cohort)
            if cross_validated:
                shown = statistics.beats_guessing(rows, resamples)
                self._add("better_than_guessing", {"target": list(shown), "shown": list(shown.values())}, model=name)
        families = [
            [*combinations(self.models, 2), *product(self.models, patients.keys() & {MEAN_FEATURES})],
            [(with_covariates(model), COVARIATES) for model in self.models if COVARIATES in patients],
        ]
        for pairs in filter(None, families):
            compared = paired_comparisons(statistics, patients, pairs, resamples, cross_validated=cross_validated)
            self._add("comparisons", compared, cohort=cohort)

    def summary(self, tables: dict[str, pd.DataFrame]) -> Iterator[str]:
        title, metrics = self.statistics.title, tables["metrics"]
        for row in metrics[metrics["metric"] == self.statistics.metric].itertuples():
            whom = f'patients of "{row.cohort}"' if pd.notna(row.cohort) else "held-out patients"
            if pd.isna(row.value):
                yield f"{title_of(row.model)}: no {title}, as the {row.patients} {whom} {self.statistics.undefined}."
            else:
                interval = f"95 % CI {row.low:.2f} to {row.high:.2f}"
                yield f"{title_of(row.model)}: {title} {row.value:.2f} ({interval}) on {row.patients:,} {whom}."
        if self.settings.packaged and not len(metrics):
            yield f"{tables['calls']['patient_id'].nunique():,} patient(s) are predicted, in tables/calls.tsv."
        if "sites" in tables:
            yield from tables["sites"]["warning"].dropna()
