"""Key each slide, see what is stored of it, and plan `tiles` and `features` for the rest."""

from collections.abc import Set
from functools import cached_property
from pathlib import Path

from pipeline_lib.features.folder import FeatureFolder, Outcome
from pipeline_lib.planning import keys, released
from pipeline_lib.planning.batches import in_batches
from pipeline_lib.planning.misread import misread_among
from pipeline_lib.steps.base import InputFile
from pipeline_lib.steps.drafts import WORKSPACE
from pipeline_lib.steps.manifest import READER_VERSION, TileRecord, find_outcome, find_tiles, tiles_file
from pipeline_lib.steps.package import Package
from pipeline_lib.steps.slides import Checksums, Embedding, GatheredSlide, Gathering, PendingSlide, Tiling
from pipeline_lib.storage.files import digest
from pipeline_lib.storage.fingerprints import SAMPLED_ABOVE_BYTES, Fingerprints
from pipeline_lib.study.config import Config
from pipeline_lib.study.samples import Sample

CHECKSUMS_PER_JOB, TILED_PER_JOB, IMPORTED_PER_JOB = 500, 200, 1000
SLIDE_BYTES_PER_PATCH, FEATURE_BYTES_PER_PATCH = 20_000, 2_000
IMPORTED_COLUMNS = ("features", "coords")
SAMPLED_ABOVE = dict.fromkeys(("mask", "exclude", "cells"), 2**26)
"""Outlines are read whole up to a larger size than slides."""


class SlidePlan:
    """`forced` names the rules whose results are to be made again."""

    def __init__(self, config: Config, samples: list[Sample], forced: Set[str], package: Package | None = None) -> None:
        self.package = package
        self.config, self.samples, self.forced = config, samples, forced
        self.results = Path(config.results)
        self.imported = "features" in samples[0].files
        self.source_column = "features" if self.imported else "path"
        self.tile_columns = ("path", *config.tiles.outline_columns)
        features = config.features
        self.features = (
            features.with_only("patch_size_level0") if self.imported else features.without("patch_size_level0")
        )
        feature_sets = Path(features.folder or self.results / "features")
        caches = [self.results / released.FINGERPRINTS, WORKSPACE / "fingerprints.json"]
        self.fingerprints = Fingerprints(caches, checksums=feature_sets / ".checksums")
        self.fingerprints.read_ahead(sample.files[self.source_column] for sample in samples)

        tile_set = keys.tile_set(config.tiles)
        if self.imported:
            feature_set = keys.imported_set(self.features)
        else:
            feature_set = keys.feature_set(self.features.recipe(), tile_set, self.fingerprints)
        self.tiles_folder = self.results / "tiles" / tile_set
        self.folder = FeatureFolder(path=feature_sets / feature_set, named_in_config=features.folder is not None)
        self.tile_keys: dict[str, str] = {}
        self.keys: dict[str, str] = {}
        self.tiled: dict[str, TileRecord | None] = {sample.slide_id: None for sample in samples}
        self.outcomes: dict[str, Outcome | None] = dict.fromkeys(self.tiled)
        """None for a slide that is still to do."""
        self._retried: set[str] = set()
        anything_stored = self.tiles_folder.exists() or self.folder.path.exists()
        self._scales: dict[str, keys.Scale] = {}
        for sample in samples:
            slide = sample.slide_id
            self._set_keys(sample, tile_set, sample.mpp)
            if anything_stored:
                self._inspect(sample)
            # A slide that was done without the study's scale has one of its own, and keeps its results.
            has_own = any(found and found.mpp for found in (sample, self.tiled[slide]))
            if config.slide_mpp and not (has_own or ((outcome := self.outcomes[slide]) and outcome.slide_mpp)):
                self._set_keys(sample, tile_set, ("unless the file has one", config.slide_mpp))
                self._inspect(sample)
        if anything_stored:
            for sample in self._misread():
                self.tile_keys[sample.slide_id] = keys.reread_key(self.tile_keys[sample.slide_id])
                self.keys[sample.slide_id] = self._features_key(sample, self.tile_keys[sample.slide_id])
                self._inspect(sample)
        self.new_masks = {slide: outcome.new_mask for slide, outcome in self.outcomes.items() if outcome}

    def content_key(self, slide: str) -> str:
        """What is learnt from a slide's features is learnt again when its store has followed a new mask."""
        mask = self.new_masks.get(slide)
        return digest(self.keys[slide], mask) if mask else self.keys[slide]

    def _set_keys(self, sample: Sample, tile_set: str, scale: keys.Scale) -> None:
        self._scales[sample.slide_id] = scale
        if "path" in sample.files:
            files = self.fingerprints_of(sample, *self.tile_columns)
            self.tile_keys[sample.slide_id] = keys.tiles_key(tile_set, files, scale, sample.threshold)
        self.keys[sample.slide_id] = self._features_key(sample, self.tile_keys.get(sample.slide_id))

    def _features_key(self, sample: Sample, tiles_key: str | None) -> str:
        files = self.fingerprints_of(sample, *IMPORTED_COLUMNS)
        return keys.features_key(self.folder.path.name, tiles_key, files, self._scales[sample.slide_id])

    def _misread(self) -> list[Sample]:
        """The slides whose results an earlier reader made from false pixels, or have since been made anew."""
        if self.imported:
            return []
        renewed, earlier = [], []
        for sample in self.samples:
            slide = sample.slide_id
            tiles, outcome = self.tiled[slide], self.outcomes[slide]
            stored = outcome if outcome and outcome.patches else None
            if any(record and record.reader_version < READER_VERSION for record in (tiles, stored)):
                earlier.append(sample)
            elif outcome is None:
                key = keys.reread_key(self.tile_keys[slide])
                made = self.folder.outcome(slide, self._features_key(sample, key))
                renewed += [sample] if made or find_tiles(self.tiles_folder, slide, key) else []
        fingerprints = [self.fingerprints.states[sample.files["path"]].fingerprint for sample in earlier]
        misread = misread_among({key: Path(sample.files["path"]) for key, sample in zip(fingerprints, earlier)})
        return renewed + [sample for key, sample in zip(fingerprints, earlier) if key in misread]

    def fingerprints_of(self, sample: Sample, *columns: str) -> dict[str, str | None]:
        return {
            column: self.fingerprints.of(sample.files[column], sampled_above=_sampled_above(column))
            if column in sample.files
            else None
            for column in columns
        }

    def _inspect(self, sample: Sample) -> None:
        slide = sample.slide_id
        self._retried.discard(slide)
        tiles = find_tiles(self.tiles_folder, slide, self.tile_keys.get(slide))
        outcome = find_outcome(self.folder, slide, self.keys[slide], None if self.imported else tiles)
        outcome = outcome and outcome.judged(self.config.tiles.max_damaged)
        failed = outcome is not None and outcome.status != "ok"
        # The earlier reader took some sound files for damaged or fluorescent.
        doubtful = tiles and tiles.reader_version < READER_VERSION and tiles.status in ("damaged", "fluorescence")
        if failed and (doubtful or self.forced & Tiling.forced_by or self._touched_since(sample)):
            self._retried.add(slide)
            tiles, outcome = tiles if tiles and tiles.status == "ok" else None, None
        self.tiled[slide], self.outcomes[slide] = tiles, outcome

    def _touched_since(self, sample: Sample) -> bool:
        """Touching the file of a slide that failed asks for another try."""
        slide, source = sample.slide_id, Path(sample.files[self.source_column]).stat()
        store = self.folder.store(slide, self.keys[slide])
        records = [tiles_file(self.tiles_folder, slide, ".json"), self.folder.failure(slide), store / "zarr.json"]
        failed_at = max(record.stat().st_mtime_ns for record in records if record.exists())
        return min(source.st_mtime_ns, source.st_ctime_ns) > failed_at

    @cached_property
    def sizes(self) -> dict[str, int]:
        """Patches in each slide: counted if known, else guessed from the file's size."""
        bytes_per_patch = FEATURE_BYTES_PER_PATCH if self.imported else SLIDE_BYTES_PER_PATCH
        sizes = {}
        for sample in self.samples:
            outcome, file = self.outcomes[sample.slide_id], self.fingerprints.states[sample.files[self.source_column]]
            sizes[sample.slide_id] = outcome.patches if outcome else file.size // bytes_per_patch + 1
        return sizes

    def pending(self, sample: Sample, key: str, files: dict[str, str], *, redo: bool = False) -> PendingSlide:
        return PendingSlide(
            slide_id=sample.slide_id,
            place=sample.place,
            key=key,
            tiles_key=self.tile_keys.get(sample.slide_id),
            files=files,
            mpp=sample.mpp,
            default_mpp=self.config.slide_mpp,
            threshold=sample.threshold,
            patches=self.sizes[sample.slide_id],
            redo=redo or sample.slide_id in self._retried,
        )

    @cached_property
    def checksums(self) -> Checksums:
        slides = []
        for sample in self.samples:
            lacking = {
                self.fingerprints.states[name].fingerprint: name
                for column, name in _files(sample, *self.tile_columns, *IMPORTED_COLUMNS).items()
                if name in self.fingerprints.states
                and self.fingerprints.lacks_checksum(name, sampled_above=_sampled_above(column))
            }
            if lacking:
                slides.append(self.pending(sample, "", lacking))
        step = Checksums(upstream=[digest(self.keys)], folder=self.fingerprints.checksums)
        return in_batches(step, slides, CHECKSUMS_PER_JOB, self.results / "batches/checksums")

    @cached_property
    def untiled(self) -> list[PendingSlide]:
        redo = bool(self.forced & Tiling.forced_by)
        return [
            self.pending(sample, self.tile_keys[sample.slide_id], _files(sample, *self.tile_columns), redo=redo)
            for sample in self.samples
            if "path" in sample.files and (redo or self.tiled[sample.slide_id] is None)
        ]

    @cached_property
    def tiling(self) -> Tiling:
        step = Tiling(
            upstream=[digest(self.tile_keys, self.imported)],
            tiles=self.config.tiles.without("max_damaged"),
            folder=self.tiles_folder,
            picture_only=self.imported,
        )
        return in_batches(step, self.untiled, TILED_PER_JOB, self.results / "batches/tiles")

    @cached_property
    def unembedded(self) -> list[PendingSlide]:
        redo = bool(self.forced & Embedding.forced_by)
        return [
            self.pending(sample, self.keys[sample.slide_id], _files(sample, "path", *IMPORTED_COLUMNS), redo=redo)
            for sample in self.samples
            if redo or self.retiled or self.outcomes[sample.slide_id] is None
        ]

    @property
    def retiled(self) -> bool:
        """The masks are to be made again, so each store must be compared with its new one."""
        return bool(self.forced & Tiling.forced_by) and not self.imported

    @cached_property
    def embedding(self) -> Embedding:
        step = Embedding(
            upstream=[digest(self.keys, self.folder.path), self.checksums.run, self.tiling.run],
            features=self.features,
            patch_size=self.config.tiles.size,
            tiles_folder=self.tiles_folder,
            folder=self.folder,
            imported=self.imported,
            slides=len(self.samples),
            packaged_precision=self.package.features.precision if self.package else None,
        )
        per_job = IMPORTED_PER_JOB if self.imported else self.features.slides_per_job
        return in_batches(step, self.unembedded, per_job, self.results / "batches/features")

    @cached_property
    def gathering(self) -> Gathering:
        slides = [
            GatheredSlide(
                slide_id=sample.slide_id,
                key=self.keys[sample.slide_id],
                tiles_key=self.tile_keys.get(sample.slide_id),
                file=self._slide_file(sample),
            )
            for sample in self.samples
        ]
        return Gathering(
            upstream=[self.checksums.run, self.tiling.run, self.embedding.run],
            slides=slides,
            tiles_folder=self.tiles_folder,
            folder=self.folder,
            imported=self.imported,
            max_damaged=self.config.tiles.max_damaged,
            max_failed=self.config.features.max_failed,
            packaged=self.package.features if self.package else None,
        )

    def _slide_file(self, sample: Sample) -> InputFile | None:
        name = sample.files.get("path")
        return InputFile(path=name, fingerprint=self.fingerprints.states[name].fingerprint) if name else None


def _files(sample: Sample, *columns: str) -> dict[str, str]:
    return {column: sample.files[column] for column in columns if column in sample.files}


def _sampled_above(column: str) -> int:
    return SAMPLED_ABOVE.get(column, SAMPLED_ABOVE_BYTES)
