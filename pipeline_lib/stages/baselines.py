"""The step that fits the baselines: linear models of the mean features, and of the covariates, on the same folds."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline_lib.endpoints.catalogue import OBJECTIVES
from pipeline_lib.endpoints.linear import Ridge, best_ridge, mean_features
from pipeline_lib.metrics.covariates import patient_columns
from pipeline_lib.stages.bags import bag_members
from pipeline_lib.stages.fold_outputs import FoldOutput, write_outputs
from pipeline_lib.stages.progress import with_progress
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.steps.training import COVARIATES, MEAN_FEATURES, Baselines, EndpointBaselines, Split
from pipeline_lib.training.folds import roles

MOST_CATEGORIES = 100


def fit_baselines(*, settings: Baselines, manifest: Manifest, folds: list[Path], logits: Path) -> None:
    """One job serves all endpoints, as reading the features is most of its work."""
    slides = sorted({case.slide_id for part in settings.parts for case in part.cases})
    means = {slide: mean_features(manifest.store(slide).array()) for slide in with_progress(slides, "Mean features")}
    outputs = {}
    for endpoint, part in settings.endpoints.items():
        inputs = {MEAN_FEATURES: pd.DataFrame([means[case.slide_id] for case in part.cases], list(part.by_id))}
        if part.covariates:
            inputs[COVARIATES] = _covariates(part)
        for split in part.trained.splits(folds):
            for name, table in inputs.items():
                outputs[endpoint, name, split.repeat] = list(_cross_validate(part, split, table, manifest.sizes))
    write_outputs(logits, outputs)


def _covariates(settings: EndpointBaselines) -> pd.DataFrame:
    """By slide. A category becomes one column for each of its commonest values, and stays missing where it was."""
    cases, columns = settings.cases, []
    patients = patient_columns(
        [(case.patient_id, settings.cells[case.slide_id]) for case in cases], settings.covariates
    )
    for _, column in patients.items():
        if pd.api.types.is_float_dtype(column):
            columns.append(column)
        else:
            values = sorted(column.value_counts().index[:MOST_CATEGORIES])
            columns += [(column == value).astype(float).where(column.notna()) for value in values]
    table = pd.concat(columns, axis=1, ignore_index=True).loc[[case.patient_id for case in cases]]
    return table.set_axis(list(settings.by_id))


def _cross_validate(
    settings: EndpointBaselines, split: Split, table: pd.DataFrame, sizes: dict[str, int]
) -> Iterator[FoldOutput]:
    def bags_of(cross_validated: bool) -> list[list[str]]:
        patients = {
            case.slide_id: case.patient_id for case in settings.cases if case.cross_validated == cross_validated
        }
        return bag_members(patients, patient_bags=settings.patient_bags)

    learnt, others = bags_of(True), bags_of(False)
    bags, by_slide = learnt + others, dict(zip(table.index, table.to_numpy(float)))
    given = np.array([np.average([by_slide[s] for s in bag], axis=0, weights=[sizes[s] for s in bag]) for bag in bags])
    targets = np.array([split.slides[bag[0]].target for bag in learnt])
    kind = OBJECTIVES[split.kind]
    for fold in range(len(split.folds)):
        training, validation, _ = roles(np.array([split.slides[bag[0]].fold for bag in learnt]), fold)
        typical = np.ma.masked_invalid(given[training]).mean(axis=0).filled(0)
        inputs, objective = np.where(np.isnan(given), typical, given), kind(targets[training])
        model, penalty = best_ridge(objective, inputs[training], inputs[validation], targets[validation])
        unseen = model(inputs[validation])
        if settings.refit:
            training = np.r_[training, validation]
            objective = kind(targets[training])
            model = Ridge(objective, inputs[training]).fit(penalty)
        logits = model(inputs)
        calibration = objective.calibration(unseen, targets[validation], logits[training].copy)
        logits /= calibration.temperature
        logits[:, -1] -= calibration.cut
        yield FoldOutput(
            logits={
                slide: bag_logits
                for bag, bag_logits in zip(bags, logits)
                for slide in bag
                if fold in split.folds_for(settings.by_id[slide])
            },
            validation={
                slide: row for at, row in zip(validation, unseen / calibration.temperature) for slide in bags[at]
            },
            scale=(calibration.origin, calibration.unit),
        )
