"""Run a study's steps one after the other in this process, for benchmarks that need hundreds of studies.

They are the workflow's own functions and settings. Only the start-up of its jobs is saved.
"""

from contextlib import chdir
from pathlib import Path
from typing import Any

from pipeline_lib.planning.study import Study
from pipeline_lib.planning.training import EndpointPlan
from pipeline_lib.stages import (
    baselines,
    concept_tables,
    concepts,
    evaluate,
    explain,
    features,
    gather,
    rules,
    split,
    train,
)
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.steps.training import Split
from pipeline_lib.study.config import parse_config
from pipeline_lib.study.samples import read_sheet


def explain_imported(folder: Path, config: dict[str, Any]) -> None:
    """From imported features to the tables of `explain`, for one endpoint and no external or unlabelled slides."""
    with chdir(folder):
        settings = parse_config(config)
        study = Study(settings, read_sheet(settings))
        for batch in range(len(study.slides.embedding.batches)):
            features.import_slides(settings=study.slides.embedding, batch=batch)
        gather.gather_features(settings=study.slides.gathering, manifest=study.manifest, results=study.results)
        manifest = Manifest.read(study.manifest)
        maps = _concepts(study, manifest)
        folds, checkpoints = _train(study, manifest, *study.training.endpoints.values())
        _explain(study, manifest, folds, checkpoints, maps)


def _shards(study: Study, folder: str) -> list[Path]:
    return [study.results / folder / f"shard{shard}.npz" for shard in range(study.steps()[folder].shards)]


def _concepts(study: Study, manifest: Manifest) -> dict[str, list[Path]]:
    steps, maps, fits = study.steps(), {}, []
    for name in study.config.concepts:
        step, fit = steps[f"concepts/{name}"], None
        if step.fit:
            fits.append(fit := study.results / f"fits/{name}-{step.fit}/fit.npz")
            concepts.fit_concepts(settings=steps[f"fits/{name}-{step.fit}"], manifest=manifest, name=name, fit=fit)
        maps[name] = _shards(study, f"concepts/{name}")
        for shard, path in enumerate(maps[name]):
            concepts.assign_concepts(
                settings=step, manifest=manifest, fit=fit, parents=[], name=name, shard=shard, concepts=path
            )
    shards, tables = [path for paths in maps.values() for path in paths], study.results / "steps/concepts/tables.json"
    concept_tables.tabulate_concepts(
        settings=steps["steps/concepts"], maps=shards, fits=fits, tables=tables, results=study.results
    )
    return maps


def _train(study: Study, manifest: Manifest, plan: EndpointPlan) -> tuple[Path, dict[str, list[Path]]]:
    steps, results, checkpoints = study.steps(), study.results, {}
    folds = results / f"splits/{plan.splitting.digest}/repeat0.json"
    split.split(settings=plan.splitting, repeat=0, folds=folds)
    for model, digest in plan.trained.models.items():
        folder = f"models/{model}-{digest}"
        checkpoints[model] = [results / folder / f"repeat0-fold{fold}.safetensors" for fold in range(len(plan.folds))]
        for fold, path in enumerate(checkpoints[model]):
            if not path.exists():
                given = {"manifest": manifest, "folds": Split.read(folds), "device": "cpu"}
                train.train_fold(settings=steps[folder], fold=fold, checkpoint=path, **given)
    logits = results / "steps/baselines/baselines.npz"
    baselines.fit_baselines(settings=steps["steps/baselines"], manifest=manifest, folds=[folds], logits=logits)
    evaluate.evaluate(
        settings=steps["steps/train"],
        folds=[folds],
        checkpoints=[path for paths in checkpoints.values() for path in paths],
        others=[],
        baselines=logits,
        tables=results / "steps/train/tables.json",
        summary=results / "steps/train/summary.txt",
        results=results,
    )
    return folds, checkpoints


def _explain(
    study: Study, manifest: Manifest, folds: Path, checkpoints: dict[str, list[Path]], maps: dict[str, list[Path]]
) -> None:
    steps, results, (endpoint,) = study.steps(), study.results, study.endpoints
    made: dict[str, list[Path]] = {"scores": [], "heatmaps": [], "verdicts": []}
    for model, paths in checkpoints.items():
        given: dict[str, Any] = {
            "manifest": manifest,
            "folds": Split.read(folds),
            "checkpoints": paths,
            "device": "cpu",
        }
        drawing = f"heatmaps/{endpoint}/{model}"
        heatmaps = _shards(study, drawing)
        for shard, path in enumerate(heatmaps):
            explain.draw_heatmaps(settings=steps[drawing], shard=shard, heatmaps=path, **given)
        made["heatmaps"] += heatmaps
        for name, shards in maps.items():
            scoring, auditing = f"sub_bags/{endpoint}/{model}/{name}", f"audits/{endpoint}/{model}/{name}"
            scores, verdicts = _shards(study, scoring), results / auditing / "audit.json"
            for shard, path in enumerate(scores):
                explain.score_sub_bags(settings=steps[scoring], concepts=shards, shard=shard, scores=path, **given)
            explain.audit_shortcuts(
                settings=steps[auditing], concepts=shards, scores=scores, heatmaps=heatmaps, verdicts=verdicts, **given
            )
            made["scores"] += scores
            made["verdicts"].append(verdicts)
    rules.find_rules(
        settings=steps["steps/explain"],
        manifest=manifest,
        trained=results / "steps/train/tables.json",
        folds=[folds],
        checkpoints=[path for paths in checkpoints.values() for path in paths],
        concepts=[path for paths in maps.values() for path in paths],
        tables=results / "steps/explain/tables.json",
        vectors=results / "steps/explain/vectors.npz",
        results=results,
        **made,
    )
