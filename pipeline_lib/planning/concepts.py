"""Plan the steps of `concepts`."""

from pathlib import Path

from pipeline_lib.planning import keys
from pipeline_lib.planning.batches import in_batches
from pipeline_lib.planning.clusters import ClusterHistory
from pipeline_lib.planning.slides import SlidePlan
from pipeline_lib.steps.base import InputFile, Step
from pipeline_lib.steps.concepts import (
    Assignment,
    ClustersToSave,
    ConceptTables,
    Detection,
    Detections,
    DetectorFitting,
    Fitting,
    FittingSlide,
    Overlays,
)
from pipeline_lib.steps.package import fit_in_package
from pipeline_lib.steps.slides import Download
from pipeline_lib.storage.files import digest
from pipeline_lib.study.samples import Sample
from pipeline_lib.study.settings.concepts import CellClassifierMap, CellMap, MapSettings
from pipeline_lib.study.settings.slides import FeatureSettings


class ConceptPlan:
    def __init__(
        self,
        slides: SlidePlan,
        usable: list[Sample],
        histories: dict[str, ClusterHistory],
        *,
        shards: int,
        positive: str | None,
    ) -> None:
        self.slides, self.usable, self.histories = slides, usable, histories
        self.config, self.shards, self.positive = slides.config, shards, positive
        self.steps: dict[str, Step] = {}
        self.stale: set[str] = set()
        """Steps that must run although their settings are unchanged."""
        self.fits: dict[str, str] = {}
        for name in self.config.map_order():
            self._add_map(name)
        self._add_tables()

    def _files(self, settings: MapSettings) -> dict[str, InputFile]:
        names = {sample.slide_id: sample.files.get(settings.file_column or "") for sample in self.usable}
        return {
            slide: InputFile(path=name, fingerprint=self.slides.fingerprints.of(name, by_time=True))
            for slide, name in names.items()
            if name
        }

    def _add_map(self, name: str) -> None:
        settings = self.config.concepts[name]
        files = self._files(settings)
        package = self.slides.package
        if settings.fitted and package:
            self.fits[name] = digest(package.checksums[fit_in_package(name)])
        elif settings.fitted:
            self._add_fit(name, files)
        detection = None
        if isinstance(settings, CellMap | CellClassifierMap) and settings.detects_cells:
            detection = self.steps[f"batches/cells/{name}"] = self._detection(name, settings)
        needs_labels = settings.source == "annotations"
        upstream = [self.slides.gathering, *(self.steps[f"concepts/{parent}"] for parent in settings.parents)]
        self.steps[f"concepts/{name}"] = Assignment(
            upstream=[step.digest for step in upstream] + ([detection.run] if detection else []),
            map=settings,
            shards=self.shards,
            files=files,
            fit=self.fits.get(name),
            detections=detection.detections if detection else None,
            labels={sample.slide_id: sample.label for sample in self.usable} if needs_labels else {},
            positive=self.positive if needs_labels else None,
            names=package.concepts[name] if package else None,
        )

    def _add_fit(self, name: str, files: dict[str, InputFile]) -> None:
        """External cohorts never take part."""
        settings = self.config.concepts[name]
        slides = [
            FittingSlide(
                slide_id=sample.slide_id,
                key=self.slides.content_key(sample.slide_id),
                file=files.get(sample.slide_id),
                patient_id=sample.patient_id if settings.file_column else None,
            )
            for sample in self.usable
            if sample.cohort is None and (sample.slide_id in files or not settings.file_column)
        ]
        kind = DetectorFitting if settings.detects_cells else Fitting
        step = kind(map=settings.for_fitting(), slides=slides, seed=self.config.seed)
        fresh = self.fits[name] = step.digest
        if name in self.histories and (earlier := self.histories[name].earlier):
            self.fits[name] = earlier.digest
            step = Fitting(
                map=step.map, slides=[], seed=0, restore=[self.histories[name].kept_file(earlier.digest), earlier.file]
            )
        folder = f"fits/{name}-{self.fits[name]}"
        redo = self.slides.forced & step.forced_by or not any((self.slides.results / folder).glob("*.npz"))
        stored = None if redo else kind.find(self.slides.results / folder / "settings.json")
        # A finished fit keeps its settings if they would give it again: only the places of files have changed.
        self.steps[folder] = stored if stored and (stored.restore or stored.digest == fresh) else step
        if isinstance(settings, CellClassifierMap):
            self.steps[f"weights/map-{name}"] = Download(features=FeatureSettings(backbone=settings.encoder))
            if redo:
                self.stale.add(f"weights/map-{name}")

    def _detection(self, name: str, settings: CellMap | CellClassifierMap) -> Detection:
        detector, results = settings.for_fitting(), self.slides.results
        key = keys.detection_set(detector) if isinstance(detector, CellMap) else self.fits[name]
        tile_keys = {sample.slide_id: self.slides.tile_keys[sample.slide_id] for sample in self.usable}
        detections = Detections(folder=results / "cells" / f"{name}-{key}", keys=tile_keys)
        redo = bool(self.slides.forced & Detection.forced_by)
        pending = [
            self.slides.pending(sample, tile_keys[sample.slide_id], {"path": sample.files["path"]}, redo=redo)
            for sample in self.usable
            if redo or not detections.file(sample.slide_id).exists()
        ]
        step = Detection(
            upstream=[digest(detections)], detector=detector, fit=self.fits.get(name), detections=detections
        )
        return in_batches(step, pending, self.config.features.slides_per_job, results / "batches" / "cells" / name)

    def _add_tables(self) -> None:
        maps = list(self.config.concepts)
        clusters = {}
        for name, history in self.histories.items():
            kept: Path | None = history.kept_file(self.fits[name]) if history.named else None
            clusters[name] = ClustersToSave(origin=history.origin, shown=history.shown, kept=kept)
            if kept and not kept.exists():
                self.stale.add("steps/concepts")
        tables = self.steps["steps/concepts"] = ConceptTables(
            upstream=[self.steps[f"concepts/{name}"].digest for name in maps],
            maps=maps,
            shards=self.shards,
            settings=self.config.concepts,
            fits=self.fits,
            clusters=clusters,
            sites={sample.slide_id: (sample.patient_id, sample.site) for sample in self.usable if sample.site},
            labels={sample.slide_id: sample.label for sample in self.usable},
            packaged=self.slides.package is not None,
        )
        self.steps["steps/overlays"] = Overlays(
            upstream=[tables.digest],
            maps=maps,
            shards=self.shards,
            geojson=self.config.report.geojson,
            seed=self.config.seed,
        )
