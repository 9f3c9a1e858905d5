"""Validate a study, and work out the settings of every step that a run needs. Nothing here writes to the results."""

import math
from collections.abc import Collection, Set
from functools import cached_property
from pathlib import Path

from pipeline_lib.features.backbones import NAMING_THE_NETWORK, backbone_for
from pipeline_lib.planning.analysis import AnalysisPlan
from pipeline_lib.planning.clusters import ClusterHistory
from pipeline_lib.planning.concepts import ConceptPlan
from pipeline_lib.planning.package import package_problems, usable_maps
from pipeline_lib.planning.slides import SlidePlan
from pipeline_lib.planning.training import TrainingPlan
from pipeline_lib.steps.base import Step
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.steps.package import Package
from pipeline_lib.steps.slides import Check, Download, PendingSlide, SlideTable
from pipeline_lib.study.config import Config
from pipeline_lib.study.endpoints import Endpoint, endpoints_of, sheet_positive
from pipeline_lib.study.errors import StudyError, listing, refuse
from pipeline_lib.study.patients import Groups, copies, grouped, leaks_through_copies, linked
from pipeline_lib.study.samples import Sheet
from pipeline_lib.study.validation import problems_of, stages_for

SLIDES_PER_SHARD, MOST_SHARDS = 250, 12


def shard_count(slides: int) -> int:
    """How many jobs share each of the cheap steps that go through all slides."""
    return min(math.ceil(slides / SLIDES_PER_SHARD), MOST_SHARDS)


class Study:
    """`targets` are stages, and `forced` the rules whose finished results are to be made again."""

    def __init__(
        self, config: Config, sheet: Sheet, *, targets: Collection[str] = ("report",), forced: Set[str] = frozenset()
    ) -> None:
        self.package, lost_maps = Package.open(Path(config.package)) if config.package else None, list[str]()
        if self.package:
            refuse(package_problems(config, self.package, sheet.samples, set(targets)))
            config, lost_maps = usable_maps(config, sheet.samples)
        self.config, self.samples, self.notes, self.forced = config, sheet.samples, [*lost_maps, *sheet.notes], forced
        self.results, self.stages = Path(config.results), stages_for(targets)
        self.manifest = self.results / "manifest" / "manifest.json"
        self.left_out, self.endpoints = sheet.left_out, endpoints_of(config, sheet.samples)
        _validate(config, sheet, self.endpoints.values(), targets)
        try:
            self.slides = SlidePlan(config, sheet.samples, forced, self.package)
            self.sizes = self.slides.sizes
            self.people = self._people()
            self.histories = {
                name: ClusterHistory(name, settings, self.slides)
                for name, settings in config.concepts.items()
                if settings.source == "clusters" and "concepts" in self.stages and not self.package
            }
            self.stale: set[str] = set()
            """Steps that must run although their settings are unchanged."""
            self._steps: dict[str, Step] = {}
            self._manifest_time = self._time_of_manifest()
            self._plan_analysis(
                {slide for slide, outcome in self.slides.outcomes.items() if outcome and outcome.status != "ok"}
            )
            self._steps |= self._plan_slides()
        except OSError as error:
            raise StudyError(
                f"{error.filename}: {error.strerror}. Make it readable, or take it off the sheet."
            ) from None
        self.slides.fingerprints.save()

    def steps(self) -> dict[str, Step]:
        """By folder under the results. Until the manifest is written, unfinished slides count as usable."""
        written = self._time_of_manifest()
        if written is not None and written != self._manifest_time:
            self._manifest_time, manifest = written, Manifest.read(self.manifest)
            self.sizes = manifest.sizes
            self.slides.new_masks = {slide: record.new_mask for slide, record in manifest.slides.items()}
            self._plan_analysis(manifest.slides.keys() - set(manifest.usable))
        return self._steps

    def _time_of_manifest(self) -> int | None:
        return self.manifest.stat().st_mtime_ns if self.manifest.exists() else None

    def _people(self) -> Groups:
        slides = self.slides
        files = {sample.slide_id: slides.fingerprints.of(sample.files[slides.source_column]) for sample in self.samples}
        masks = {
            sample.slide_id: mask
            for sample in self.samples
            if not slides.imported and (mask := slides.fingerprints_of(sample, "mask")["mask"])
        }
        same_file = copies(self.samples, files, masks)
        people = linked(grouped(self.samples, "patient_id"), same_file)
        if "train" in self.stages:
            refuse(leaks_through_copies(people))
        if same_file:
            names = listing(sample.slide_id for group in same_file for sample in group)
            self.notes.append(f"Some slides are copies of one file, and are kept in one fold: {names}.")
        return people

    def _plan_slides(self) -> dict[str, Step]:
        slides = self.slides
        last_check = Check.find(self.results / "batches/check/settings.json")
        steps: dict[str, Step] = {
            "batches/check": self.check if self._pending else last_check or Check(),
            "batches/checksums": slides.checksums,
            "batches/tiles": slides.tiling,
        }
        if self._pending:
            self.stale.add("batches/check")
        if "features" not in self.stages:
            return steps
        if slides.unembedded:  # the cache of weights may have changed since the last run
            self.stale.add("weights/backbone")
        statuses = {slide: outcome and outcome.status for slide, outcome in slides.outcomes.items()}
        manifest = Manifest.find(self.manifest)
        if manifest and {slide: record.status for slide, record in manifest.slides.items()} != statuses:
            self.stale.add("manifest")  # as when another study has embedded a slide that had failed
        return steps | {
            "weights/backbone": Download(
                features=slides.features.with_only(*NAMING_THE_NETWORK), packaged=slides.gathering.packaged
            ),
            "batches/features": slides.embedding,
            "manifest": slides.gathering,
        }

    def _plan_analysis(self, failed: Set[str]) -> None:
        # Steps of the provisional plan stay, as Snakemake looks at their jobs once more before it drops them.
        self._steps = dict(self._steps)
        if "features" not in self.stages:
            return
        usable = [sample for sample in self.samples if sample.slide_id not in failed]
        slide_table = self._steps["steps/features"] = SlideTable(
            upstream=[self.slides.gathering.digest],
            patients={sample.slide_id: sample.patient_id for sample in self.samples},
            cohorts={sample.slide_id: sample.cohort for sample in self.samples},
        )
        if "concepts" in self.stages:
            positive = sheet_positive(self.config, self.samples)
            shards = shard_count(len(self.samples))
            concepts = ConceptPlan(self.slides, usable, self.histories, shards=shards, positive=positive)
            self._steps |= concepts.steps
            self.stale |= concepts.stale
        if "train" in self.stages:
            self.training = TrainingPlan(self.slides, self.endpoints, failed, self.people)
            self._steps |= self.training.steps
        if "explain" in self.stages:
            largest = max((self.sizes[sample.slide_id] for sample in usable), default=0)
            self._steps |= AnalysisPlan(concepts, self.training, slide_table, self.notes, largest_bag=largest).steps

    @cached_property
    def _pending(self) -> list[PendingSlide]:
        unembedded = self.slides.unembedded if "features" in self.stages else []
        return list({slide.slide_id: slide for slide in (*self.slides.untiled, *unembedded)}.values())

    @cached_property
    def check(self) -> Check:
        config, slides = self.config, self.slides
        maps = {name: own for name, own in config.concepts.items() if own.source == "annotations"}
        maps = maps if "concepts" in self.stages else {}
        columns = ["path", *(str(own.file_column) for own in maps.values())]
        pending = {slide.slide_id for slide in self._pending}
        to_open = [
            slides.pending(sample, "", {column: sample.files[column] for column in columns if column in sample.files})
            for sample in self.samples
            if sample.slide_id in pending and "path" in sample.files
        ]
        return Check(
            batches=[to_open],
            slides=len(self.samples),
            patients=len({sample.patient_id for sample in self.samples}),
            without_features=[slide.slide_id for slide in slides.unembedded],
            notes=self.notes
            + [f"{len(self.left_out):,} slide(s) are left out by include and exclude."] * bool(self.left_out),
            tiles=config.tiles,
            features=None if slides.imported else config.features,
            features_folder=slides.folder.path,
            annotation_maps=maps,
            queries=config.explain.queries if "explain" in self.stages else [],
            colour_profiles={
                slide: tiles.colour_profile for slide, tiles in slides.tiled.items() if tiles and tiles.colour_profile
            },
            labels=[plan.labels() for plan in self.training.endpoints.values()] if "train" in self.stages else [],
        )


def _validate(config: Config, sheet: Sheet, endpoints: Collection[Endpoint], targets: Collection[str]) -> None:
    problems = list(problems_of(config, sheet, endpoints, stages_for(targets)))
    if {"train", "explain", "cohort", "package"} & set(targets) and not endpoints:
        problems.append(
            f'{config.samples}: no slide has a "label", so nothing can be trained. Add the column, or name'
            ' yours under "endpoints".'
        )
    try:
        if not any("features" in sample.files for sample in sheet.samples):
            backbone_for(config.features)
    except StudyError as error:
        problems += error.problems
    refuse(problems)
