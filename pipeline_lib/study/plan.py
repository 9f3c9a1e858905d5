"""A study as one run sees it: its settings, its slides, and where each result lives.

Every result's path holds a key, the digest of all that went into it. A changed input thus names a file that does not
exist yet, whatever Snakemake remembers and whatever the files' times say.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline_lib.study.config import Config
from pipeline_lib.study.files import file_name, read_json, write_json
from pipeline_lib.study.needs import class_named, classes_of
from pipeline_lib.study.samples import Sample
from pipeline_lib.study.values import natural_order

SLIDES_PER_SHARD, MOST_SHARDS = 250, 12


@dataclass
class Plan:
    config: Config
    samples: list[Sample]
    notes: list[str]
    run: str
    """Names this run's folder."""
    stages: list[str]
    """Those that the run's targets need. Only they are validated and keyed."""
    forced: list[str]
    """Those whose finished results are to be made again."""
    keys: dict[str, str] = field(default_factory=dict)
    """By result: `tiles`, `map/<name>`, `model/<name>`, `table/<stage>` and so on."""
    slide_keys: dict[str, dict[str, str]] = field(default_factory=dict)
    """By kind of per-slide result, then by slide."""
    batches: dict[str, list[list[str]]] = field(default_factory=dict)
    """For `tiles`, `features` and each cell detector: the slides that each job still has to do."""
    unfinished: list[str] = field(default_factory=list)
    """The costly results that this run may make. Those that exist are final."""
    sizes: dict[str, int] = field(default_factory=dict)
    """Patches per slide: counted if tiled, else guessed from the file's size."""
    fingerprints: dict[str, Any] = field(default_factory=dict)

    def save(self) -> None:
        saved = {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "fingerprints"}
        write_json(self.file, saved)
        write_json(self.state / "fingerprints.json", self.fingerprints)

    @classmethod
    def load(cls, file: Path) -> "Plan":
        saved = read_json(file)
        samples = [Sample(**sample) for sample in saved["samples"]]
        return cls(**saved | {"config": Config.model_validate(saved["config"]), "samples": samples})

    @cached_property
    def by_id(self) -> dict[str, Sample]:
        return {sample.slide_id: sample for sample in self.samples}

    @cached_property
    def classes(self) -> list[str]:
        return classes_of(self.samples)

    @property
    def positive(self) -> str | None:
        return class_named(self.config.positive, self.classes) or next(reversed(self.classes), None)

    @property
    def target(self) -> int:
        return self.classes.index(str(self.positive))

    @property
    def imported(self) -> bool:
        return "features" in self.samples[0].files

    @cached_property
    def folds(self) -> list[str]:
        own = natural_order(sample.fold for sample in self.samples if sample.fold and sample.cross_validated)
        return own or [str(fold) for fold in range(self.config.train.folds)]

    @property
    def models(self) -> list[str]:
        return list(self.config.train.models) if self.classes else []

    @property
    def has_survival(self) -> bool:
        return any(sample.time is not None and sample.event is not None for sample in self.samples)

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """Each model with each map."""
        return [(model, name) for model in self.models for name in self.config.concepts]

    @cached_property
    def shards(self) -> list[list[Sample]]:
        """The slides, divided among the jobs of a cheap stage."""
        count = min(math.ceil(len(self.samples) / SLIDES_PER_SHARD), MOST_SHARDS)
        return [self.samples[start::count] for start in range(count)]

    def batch(self, kind: str, number: int) -> list[Sample]:
        return [self.by_id[slide] for slide in self.batches[kind][number]]

    @cached_property
    def results(self) -> Path:
        return Path(self.config.results)

    @property
    def state(self) -> Path:
        return self.results / ".state"

    @property
    def run_folder(self) -> Path:
        """Each run has its own, so that a second one, such as a `check`, cannot disturb it."""
        return self.results / "runs" / self.run

    @property
    def file(self) -> Path:
        return self.run_folder / "plan.json"

    def receipt(self, job: str) -> Path:
        """What a batch of slides declares to Snakemake, which deletes a failed job's declared outputs."""
        return self.run_folder / f"{job}.json"

    def weights(self, map_name: str | None = None) -> Path:
        """Says where the backbone's weights are, or those of a map's cell classifier."""
        return self.receipt(f"weights-{map_name}" if map_name else "weights")

    def stamp(self, stage: str) -> Path:
        """Holds the stage's published tables, and exists only while they are current."""
        return self.state / "published" / f"{stage}-{self.keys[f'table/{stage}']}.json"

    def table(self, name: str) -> Path:
        return self.results / "tables" / f"{name}.tsv"

    @cached_property
    def tiles_folder(self) -> Path:
        return self.results / "tiles" / self.keys["tiles"]

    def tiles_file(self, slide: str, ending: str) -> Path:
        return self.tiles_folder / f"{file_name(slide)}{ending}"

    @cached_property
    def features_folder(self) -> Path:
        return Path(self.config.features.folder or self.results / "features") / self.keys["features"]

    def store(self, slide: str) -> Path:
        return self.features_folder / f"{file_name(slide)}.zarr"

    def failure(self, slide: str) -> Path:
        return self.features_folder / f"{file_name(slide)}.failed.json"

    @property
    def manifest(self) -> Path:
        return self.results / "manifests" / f"{self.keys['manifest']}.json"

    def folder(self, kind: str, *names: str) -> Path:
        """The folder of one keyed result, such as ("models", "transmil") or ("rules", "transmil", "cells")."""
        return self.results / kind / f"{'.'.join(names)}-{self.keys['/'.join((kind, *names))]}"

    def shard_files(self, kind: str, *names: str) -> list[Path]:
        return [self.folder(kind, *names) / f"shard{shard}.npz" for shard in range(len(self.shards))]

    def fitted(self, name: str) -> Path:
        return self.folder("fits", name) / "fit.npz"

    def detections(self, name: str, slide: str) -> Path:
        key = self.slide_keys[f"cells/{name}"][slide]
        return self.folder("cells", name) / f"{file_name(slide)}.{key}.npz"

    def all_detected(self, name: str) -> Path:
        return self.folder("cells", name) / f"all-{self.keys['manifest']}.json"

    def predictions(self, model: str) -> Path:
        """The ensemble's logits, for slides outside the cross-validation."""
        return self.folder("predictions", model) / "ensemble.npz"

    def audit(self, model: str, name: str) -> Path:
        return self.folder("audits", model, name) / "audit.json"

    @property
    def vectors(self) -> Path:
        return self.results / "vectors" / f"{self.keys['table/explain']}.npz"

    @property
    def views(self) -> list[Path]:
        return self._drawn("slide_views", self.keys["views"])

    @property
    def overlays(self) -> list[Path]:
        return self._drawn("overlays", self.keys["table/concepts"])

    def _drawn(self, folder: str, key: str) -> list[Path]:
        """Receipts that lie among the pictures they stand for, and go when those are set aside."""
        return [self.results / folder / "receipts" / f"{key}-{shard}.json" for shard in range(len(self.shards))]

    def needed_by_map(self, name: str, shard: int) -> list[Path]:
        settings = self.config.concepts[name]
        own = [self.all_detected(name)] if settings.detects_cells else []
        own += [self.fitted(name)] if settings.fitted else []
        return own + [self.shard_files("concepts", parent)[shard] for parent in settings.parents]

    def checkpoint(self, model: str, fold: int, repeat: int = 0) -> Path:
        return self.folder("models", model) / f"repeat{repeat}-fold{fold}.safetensors"

    def checkpoints(self, model: str, *, repeats: int = 1) -> list[Path]:
        return [self.checkpoint(model, fold, repeat) for repeat in range(repeats) for fold in range(len(self.folds))]
