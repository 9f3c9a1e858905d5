"""What each result depends on. Raise a version here when its algorithm changes, and it is made anew."""

import re
from pathlib import Path
from typing import Any

from pipeline_lib.study.backbones import backbone_for, local_weights
from pipeline_lib.study.files import digest
from pipeline_lib.study.fingerprints import Fingerprints
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.samples import Sample

VERSIONS = {"tiles": 1, "features": 1, "concepts": 1, "train": 1, "explain": 1, "cohort": 1, "report": 1}
WHOLE_OUTLINE_BYTES = 2**26  # a new time on one of these would cost an embedding


def key_slides(plan: Plan, prints: Fingerprints) -> None:
    tiles, features = plan.config.tiles, plan.config.features
    plan.keys["tiles"] = digest(VERSIONS["tiles"], tiles.model_dump(exclude={"max_damaged"}))
    outlines = ["mask", "exclude"] + ["cells"] * (tiles.centre == "cells")
    files = (sample.files.get(column) for sample in plan.samples for column in ("path", "features"))
    prints.read_ahead([name for name in files if name and name not in prints.before])
    tiled = plan.slide_keys["tiles"] = {
        sample.slide_id: digest(
            plan.keys["tiles"],
            prints.of(sample.files["path"]),
            sample.mpp,
            sample.threshold,
            [
                prints.of(sample.files.get(column), editable=True, whole_bytes=WHOLE_OUTLINE_BYTES)
                for column in outlines
            ],
        )
        for sample in plan.samples
        if "path" in sample.files
    }
    if plan.imported:
        plan.keys["features"] = f"imported-{digest(VERSIONS['features'], features.patch_size_level0)}"
    else:
        plan.keys["features"] = _feature_set(plan, prints)
    plan.slide_keys["features"] = {
        sample.slide_id: digest(
            plan.keys["features"],
            tiled.get(sample.slide_id),
            sample.mpp,
            [prints.of(sample.files.get(column)) for column in ("features", "coords")],
        )
        for sample in plan.samples
    }
    plan.keys["manifest"] = digest(plan.slide_keys["features"], features.max_failed, tiles.max_damaged)
    plan.keys["table/features"] = digest(plan.keys["manifest"], _columns(plan.samples, "patient_id", "cohort"))


def _feature_set(plan: Plan, prints: Fingerprints) -> str:
    features = plan.config.features
    backbone, local = backbone_for(features), local_weights(features)
    files = [] if local is None else sorted(local.glob("[!.]*")) if local.is_dir() else [local]
    weights = [prints.of(str(file.absolute())) for file in files if file.is_file()]
    recipe = [backbone.repository, backbone.normalisation, backbone.pooling, backbone.stage, weights]
    name = re.sub(r"[^\w.-]", "_", Path(features.backbone).name)
    return f"{name}-{digest(VERSIONS['features'], plan.keys['tiles'], recipe, features.affecting_values())}"


def key_concepts(plan: Plan, prints: Fingerprints) -> None:
    keys, config = plan.keys, plan.config
    for name in config.map_order():
        settings = config.concepts[name]
        files = [prints.of(sample.files.get(settings.file_column or ""), editable=True) for sample in plan.samples]
        if settings.fitted:
            learnt_from = [
                (plan.slide_keys["features"][sample.slide_id], sample.slide_id, file and (file, sample.patient_id))
                for sample, file in zip(plan.samples, files)
                if sample.cohort is None and (file or not settings.file_column)
            ]
            keys[f"fits/{name}"] = digest(VERSIONS["concepts"], settings.affecting_fit(), learnt_from, config.seed)
        if settings.detects_cells:
            detector = keys.get(f"fits/{name}") or settings.model_dump(
                include={"command", "output", "scale", "classes"}
            )
            keys[f"cells/{name}"] = digest(VERSIONS["concepts"], detector)
            plan.slide_keys[f"cells/{name}"] = plan.slide_keys["tiles"]
        # Whether a slide without outlines is all Normal depends on its label.
        labels = (_columns(plan.samples, "label"), plan.positive) if settings.source == "annotations" else None
        parents = [keys[f"concepts/{parent}"] for parent in settings.parents]
        keys[f"concepts/{name}"] = digest(
            VERSIONS["concepts"], keys["manifest"], settings, files, labels, parents, keys.get(f"fits/{name}")
        )
    maps = {name: keys[f"concepts/{name}"] for name in config.concepts}
    keys["table/concepts"] = digest(maps, config.report.geojson, _columns(plan.samples, "label"))


def key_training(plan: Plan) -> None:
    keys, config, train = plan.keys, plan.config, plan.config.train
    learners = [sample for sample in plan.samples if sample.cross_validated]
    data = digest(
        [plan.slide_keys["features"][sample.slide_id] for sample in learners],
        _columns(learners, "patient_id", "label", "fold", *["site"] * (train.group_by == "site")),
        config.tiles.max_damaged,
    )
    everyone = digest(keys["manifest"], _columns(plan.samples, "patient_id", "label", "cohort"))
    for name in plan.models:
        split = (plan.folds, train.group_by, train.bags, train.refit, config.seed)
        keys[f"models/{name}"] = digest(VERSIONS["train"], data, split, train.models[name])
        keys[f"predictions/{name}"] = digest(keys[f"models/{name}"], everyone, train.repeats)
    models = {name: keys[f"predictions/{name}"] for name in plan.models}
    keys["table/train"] = digest(models, plan.positive, _columns(plan.samples, "site"))


def key_analysis(plan: Plan) -> None:
    keys, config, explain = plan.keys, plan.config, plan.config.explain
    for model in plan.models:
        explained = (VERSIONS["explain"], keys[f"predictions/{model}"], plan.positive)
        keys[f"heatmaps/{model}"] = digest(explained, explain.faithfulness_slides)
        for name in config.concepts:
            checks = explain.model_dump(include={"shuffles", "resamples", "check_patches"})
            scores = keys[f"sub_bags/{model}/{name}"] = digest(explained, keys[f"concepts/{name}"], checks)
            audit = explain.model_dump(include={"benign", "transfers"})
            keys[f"audits/{model}/{name}"] = digest(scores, audit, _columns(plan.samples, "site"))
    parts = {name: key for name, key in keys.items() if name.startswith(("heatmaps/", "audits/"))}
    keys["table/explain"] = digest(parts, explain)
    clinical = _columns(plan.samples, "time", "event", "site", "fold", "extra")
    keys["table/cohort"] = digest(VERSIONS["cohort"], keys["table/explain"], config.cohort, clinical)
    shown = [keys[f"table/{stage}"] for stage in ("features", "concepts", "train", "explain")]
    keys["views"] = digest(VERSIONS["report"], shown, config.report.geojson)
    keys["table/report"] = digest(keys["views"], keys["table/cohort"], config.report, plan.notes)


def _columns(samples: list[Sample], *names: str) -> list[Any]:
    return [[getattr(sample, name) for name in ("slide_id", *names)] for sample in samples]
