"""Apply a package to single slides from Python, with the same functions as the workflow."""

import tempfile
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from pipeline_lib.cohort.clustering import place_patients
from pipeline_lib.concepts.external import run_detector
from pipeline_lib.concepts.maps import NONE, Fit, NoConcepts, SlideConcepts, SlideInput
from pipeline_lib.concepts.sources import ASSIGN
from pipeline_lib.endpoints.linear import spaced_patches
from pipeline_lib.endpoints.statistics import statistics_for
from pipeline_lib.explain import scoring
from pipeline_lib.explain.alignment import Aligner
from pipeline_lib.explain.packaged import packaged_rule
from pipeline_lib.explain.queries import query_space
from pipeline_lib.features.device import choose_device
from pipeline_lib.features.embed import embed_slide
from pipeline_lib.features.encoder import Encoder
from pipeline_lib.features.fidelity import is_faster_in_eight_bits
from pipeline_lib.features.folder import FeatureOrigin
from pipeline_lib.features.importing import import_features
from pipeline_lib.features.store import Store
from pipeline_lib.features.weights import fetch_same_weights
from pipeline_lib.geometry.documents import Frame
from pipeline_lib.metrics.shift import Reference, summarise
from pipeline_lib.models.base import MILModel
from pipeline_lib.planning.package import package_problems, usable_maps
from pipeline_lib.slides.slide import open_slide
from pipeline_lib.slides.tiling import tile_slide
from pipeline_lib.stages.bags import instances_of
from pipeline_lib.stages.cells import learnt_detector
from pipeline_lib.stages.fold_outputs import FoldOutput
from pipeline_lib.stages.gather import unlike_the_package
from pipeline_lib.stages.held_out import FoldModels
from pipeline_lib.stages.predictions import prediction_table
from pipeline_lib.stages.tiles import tissue_verdict
from pipeline_lib.steps.package import Findings, Package, fit_in_package
from pipeline_lib.steps.training import Case, EndpointRecord, Split
from pipeline_lib.storage.files import seed_of
from pipeline_lib.storage.slide_files import FEATURE_SUFFIXES
from pipeline_lib.study.config import parse_config
from pipeline_lib.study.errors import SlideError, refuse
from pipeline_lib.study.names import slide_name
from pipeline_lib.study.package_files import SHIFT
from pipeline_lib.study.samples import Sample
from pipeline_lib.study.settings.concepts import CellClassifierMap, CellMap
from pipeline_lib.training.inference import tokens_of

Members = list[tuple[MILModel, torch.Tensor]]


@dataclass
class Applied:
    predictions: pd.DataFrame = field(default_factory=pd.DataFrame)
    """By endpoint and model: the scores, their `spread` over the folds, the `threshold` and the `call`."""
    rules: pd.DataFrame = field(default_factory=pd.DataFrame)
    """By endpoint, model and map: the slide's own `rule`, whether the `headline` holds on it, and its `cluster`."""
    concepts: dict[str, SlideConcepts] = field(default_factory=dict)
    relevance: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)
    """By endpoint and model, for each patch."""
    coords: np.ndarray | None = None
    distance: float | None = None
    """From the training slides. Above 1, the slide is unfamiliar."""
    notes: list[str] = field(default_factory=list)


class Predictor:
    """It keeps its backbone and its models from one slide to the next."""

    def __init__(self, folder: Path | str, **config: Any) -> None:
        """`config` takes the keys that an applying study may set, such as `device` or `features`."""
        self.folder = Path(folder)
        self.config = parse_config({"samples": "the slide", "package": str(folder)} | config)
        self.package, self.device = Package.open(self.folder), choose_device(self.config.device)
        self.models = {
            (endpoint, model): [
                self._fold_models(endpoint, model, repeat) for repeat in range(self.config.train.repeats)
            ]
            for endpoint in self.package.endpoints
            for model in self.config.train.models
        }

    def _fold_models(self, endpoint: str, model: str, repeat: int) -> FoldModels:
        folder = self.folder / "endpoints" / endpoint
        split = Split.read(folder / f"repeat{repeat}.json")
        paths = [folder / model / f"repeat{repeat}-fold{fold}.safetensors" for fold in split.folds]
        return FoldModels(split, paths, self.device)

    @cached_property
    def _encoder(self) -> Encoder:
        features = self.package.features
        weights = fetch_same_weights(self.config.features, features.weight_revision, features.weights_checksum)
        settings = self.config.features
        if features.precision == "int8" and is_faster_in_eight_bits(self.device):
            settings = settings.model_copy(update={"precision": "int8"})
        return Encoder(settings, size=self.config.tiles.size, device=self.device.type, weights=weights)

    def apply(self, file: Path | str, *, mpp: float | None = None, **files: Path | str) -> Applied:
        """`file` is a slide or a file of features. `files` are those that maps read, by the sheet's column."""
        name, imported = slide_name(str(file)), str(file).lower().endswith(FEATURE_SUFFIXES)
        paths = {column: str(path) for column, path in files.items()} | {"features" if imported else "path": str(file)}
        sample = Sample(name, name, files=paths, mpp=mpp)
        refuse(package_problems(self.config, self.package, [sample], set()))
        config, notes = usable_maps(self.config, [sample])
        with tempfile.TemporaryDirectory() as scratch:
            store, frame = self._features(sample, Path(scratch, "slide.zarr"))
            origin = FeatureOrigin.model_validate(store.attributes)
            refuse(unlike_the_package(origin, self.package.features, imported=imported))
            applied = Applied(coords=store.coords, notes=notes)
            for map_name in config.map_order():
                self._add_concepts(applied, map_name, sample, SlideInput(name, store, frame=frame), Path(scratch))
            if SHIFT in self.package.checksums:
                distances = Reference.read(self.folder / SHIFT).distances([summarise(spaced_patches(store.array()))])
                applied.distance = float(distances[0])
            self._add_answers(applied, sample, store)
        return applied

    def _features(self, sample: Sample, path: Path) -> tuple[Store, Frame]:
        files, size = sample.files, self.config.features.patch_size_level0
        if "features" in files:
            coords = Path(files["coords"]) if "coords" in files else None
            store = import_features(
                Path(files["features"]), path, coords=coords, slide_mpp=sample.mpp, patch_size_level0=size
            )
            return store, Frame(mpp=sample.mpp, names=(sample.slide_id,))
        with open_slide(files["path"], mpp=sample.mpp) as slide:
            outlines = {column: Path(files[column]) for column in self.config.tiles.outline_columns if column in files}
            tiling = tile_slide(slide, self.config.tiles, **outlines)
            verdict = tissue_verdict(len(tiling.patches), blurred=len(tiling.rejected.get("blur", [])))
            if verdict["status"] != "ok":
                raise SlideError(**verdict)
            store = embed_slide(slide, tiling.patches, self._encoder, path, threads=torch.get_num_threads())
            return store, slide.header.frame

    def _add_concepts(self, applied: Applied, name: str, sample: Sample, slide: SlideInput, scratch: Path) -> None:
        source, fit = self.config.concepts[name], self.folder / fit_in_package(name)
        file = Path(sample.files[column]) if (column := source.file_column) in sample.files else None
        if isinstance(source, CellClassifierMap):
            with open_slide(sample.files["path"], mpp=sample.mpp) as opened:
                cells = learnt_detector(source, fit, self.config.device, torch.get_num_threads())(opened, slide.patches)
            cells.save(file := scratch / "cells.npz")
        elif isinstance(source, CellMap) and source.command:
            cells = run_detector(source, Path(sample.files["path"]), slide.frame, threads=torch.get_num_threads())
            cells.save(file := scratch / "cells.npz")
        fitted = Fit.read(fit) if source.fitted and not source.detects_cells else None
        try:
            found = ASSIGN[source.source](source, replace(slide, file=file, fitted=fitted, parents=applied.concepts))
        except NoConcepts as reason:
            found = SlideConcepts(np.full(len(slide.store), NONE), [])
            applied.notes.append(f'The slide has no concepts in the map "{name}": {reason}.')
        applied.concepts[name] = found.as_packaged(self.package.concepts[name])

    @torch.no_grad()
    def _add_answers(self, applied: Applied, sample: Sample, store: Store) -> None:
        name, path = sample.slide_id, Path(sample.files["path"]) if "path" in sample.files else None
        case = Case(slide_id=name, patient_id=name, label=None, target=None, cohort=None, follows=None)
        predictions, rules = [], []
        for (endpoint, model), repeats in self.models.items():
            findings, names = self.package.endpoints[endpoint], {"endpoint": endpoint, "model": model}
            settings = self.config.all_endpoints[endpoint]
            statistics = statistics_for(
                EndpointRecord(settings=settings, classes=findings.classes, positive=findings.positive)
            )
            instances = instances_of(self.config.train.models[model], store, path, self.config.tiles.size)
            for models, thresholds in zip(repeats, findings.thresholds[model]):
                members = [(member, tokens_of(member, instances)) for member in models.for_slide(case)]
                outputs = [
                    FoldOutput({name: member.pool(tokens[None])[0].cpu().numpy()}, {}, record["scale"], threshold)
                    for (member, tokens), record, threshold in zip(members, models.records, thresholds)
                ]
                table = prediction_table(statistics, {name: case}, models.split, outputs)
                columns = ["repeat", *statistics.score_columns, "spread", "threshold"]
                predictions.append(names | table[columns].iloc[0].to_dict() | {"call": statistics.calls(table)[0]})
                if models.split.repeat == 0 and self.package.explained:
                    target = findings.classes.index(findings.positive)
                    applied.relevance[endpoint, model] = scoring.ensemble_relevance(members, target)
                    for map_name, concepts in applied.concepts.items():
                        found = self._rules(findings, model, map_name, members, concepts, name)
                        rules.append(names | {"map": map_name} | found)
        applied.predictions, applied.rules = pd.DataFrame(predictions), pd.DataFrame(rules)

    def _rules(
        self, findings: Findings, model: str, name: str, members: Members, concepts: SlideConcepts, slide: str
    ) -> dict[str, Any]:
        explain, scorers = self.config.explain, [scoring.own_scorer(*member) for member in members]
        queries, target = query_space(explain, concepts.names), findings.classes.index(findings.positive)
        scores = scoring.score_sub_bags(scorers, concepts, explain, seed=seed_of(self.config.seed, slide))
        alignment = Aligner(queries, explain, target=target).align(scores)
        row: dict[str, Any] = {"rule": alignment.rule, "score": alignment.score, "reason": alignment.reason}
        if headline := packaged_rule(findings, model=model, map=name, target=findings.positive):
            shares = dict(zip(concepts.names, concepts.counts() / len(concepts.codes)))
            row |= {"headline": str(headline), "headline_holds": bool(headline.truth(shares))}
        if alignment.rule and (fitted := findings.clusters.get(f"{model}/{name}")):
            vector = pd.Series(alignment.vector, queries.names).fillna(0)[fitted.queries]
            (cluster,), _ = place_patients(vector.to_numpy()[None], fitted)
            row |= {"cluster": int(cluster), "positive_like": cluster in fitted.positive_like}
        return row
