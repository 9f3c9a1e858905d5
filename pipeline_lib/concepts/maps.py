"""A slide's concepts, what a source is given to find them, and a whole map on disk."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from safetensors import safe_open
from safetensors.numpy import load_file, save

from pipeline_lib.features.store import Store
from pipeline_lib.geometry.documents import Frame
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.steps.inputs import by_name
from pipeline_lib.storage.arrays import Arrays, write_arrays
from pipeline_lib.storage.files import to_json
from pipeline_lib.study.errors import StudyError, listing
from pipeline_lib.tables.values import common_spellings, named, natural_order

NONE = -1


class NoConcepts(Exception):
    """This slide gets none from this map. The message says why, and the report repeats it."""


@dataclass(frozen=True)
class SlideConcepts:
    codes: np.ndarray
    """Each patch's index into `names`, or NONE."""
    names: list[str]
    source_names: Sequence[str] = ()
    """The classes that the source knew before `rename` and `ignore`, by which those two are checked."""

    def recoded(self, new_names: Sequence[str | None], order: list[str] | None = None) -> "SlideConcepts":
        """Give each name a new one. Equal names merge, and None drops."""
        order = order or natural_order(name for name in new_names if name is not None)
        table = np.array([order.index(name) if name in order else NONE for name in new_names] + [NONE], np.int16)
        return SlideConcepts(table[self.codes], order, self.source_names or self.names)

    def as_packaged(self, names: list[str]) -> "SlideConcepts":
        if unknown := [name for name, count in zip(self.names, self.counts()) if count and not named(name, names)]:
            raise StudyError(
                f"the package has no concept {listing(unknown)}, only {listing(names, 10)}. Add a rename or an ignore."
            )
        return self.recoded([named(name, names) for name in self.names], names)

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes[self.codes != NONE], minlength=len(self.names))


@dataclass(frozen=True)
class Fit:
    """What a map has learnt from the cohort."""

    arrays: Mapping[str, np.ndarray]
    names: list[str]
    scores: dict[str, float] = field(default_factory=dict)
    """On held-out patients."""
    encoder: str = ""
    """The architecture of a cell classifier."""

    def write(self, path: Path) -> None:
        write_arrays(path, self.arrays, {"names": self.names, "scores": self.scores, "encoder": self.encoder})

    def to_safetensors(self) -> bytes:
        """For a package."""
        arrays = {name: np.array(values, order="C") for name, values in self.arrays.items()}
        return save(
            arrays,
            {"slidelogic": to_json({"names": self.names, "scores": self.scores, "encoder": self.encoder}).decode()},
        )

    @classmethod
    def read(cls, path: Path) -> "Fit":
        if path.suffix == ".safetensors":
            with safe_open(path, "numpy") as file:
                return cls(load_file(path), **orjson.loads(file.metadata()["slidelogic"]))
        stored = Arrays(path)
        return cls(dict(stored), **stored.metadata)


@dataclass(frozen=True)
class SlideInput:
    slide_id: str
    store: Store
    file: Path | None = None
    frame: Frame = field(default_factory=Frame)
    patient_id: str = ""
    lesion_free: bool = False
    """The slide's class says that it has no lesion to outline."""
    fitted: Fit | None = None
    parents: Mapping[str, SlideConcepts] = field(default_factory=dict)

    @property
    def patches(self) -> Patches:
        return self.store.placed_patches()

    def require_file(self) -> Path:
        if self.file is None:
            raise NoConcepts("it has no file for this map")
        return self.file


class SlideSummary(NamedTuple):
    names: list[str]
    counts: list[int]
    note: str
    """Why the slide has no concepts."""
    source_names: list[str] = []
    packaged: bool = False
    """Its names then count although no patch has them."""


def write_map(
    path: Path, slides: Mapping[str, SlideConcepts], notes: Mapping[str, str], *, packaged: bool = False
) -> None:
    """One shard of a map."""
    codes = {slide: concepts.codes.astype(np.int16) for slide, concepts in slides.items()}
    summaries = {
        slide: (concepts.names, concepts.counts(), notes.get(slide, ""), concepts.source_names, packaged)
        for slide, concepts in slides.items()
    }
    write_arrays(path, codes, summaries)


class ConceptMap:
    """One map over the whole study, with one list of names for all slides."""

    def __init__(self, shards: Iterable[Path]) -> None:
        self._shard_of = {slide: shard for shard in map(Arrays, shards) for slide in shard}
        self._summaries = {slide: SlideSummary(*shard.metadata[slide]) for slide, shard in self._shard_of.items()}
        self._spelling = common_spellings(name for summary in self._summaries.values() for name in summary.names)
        self.notes = {slide: summary.note for slide, summary in self._summaries.items() if summary.note}

    @cached_property
    def names(self) -> list[str]:
        """The concepts that some patch has."""
        return natural_order(
            self._spelling[name]
            for summary in self._summaries.values()
            for name, count in zip(summary.names, summary.counts)
            if count or summary.packaged
        )

    @property
    def source_names(self) -> list[str]:
        return natural_order(name for summary in self._summaries.values() for name in summary.source_names)

    def counts(self, slide: str) -> dict[str, int]:
        """Patches of each concept that the slide has."""
        summary = self._summaries[slide]
        counts = {self._spelling[name]: count for name, count in zip(summary.names, summary.counts)}
        return {name: counts[name] for name in self.names if counts.get(name)}

    def __getitem__(self, slide: str) -> SlideConcepts:
        stored = SlideConcepts(self._shard_of[slide][slide], self._summaries[slide].names)
        return stored.recoded([self._spelling[name] for name in stored.names], self.names)


def read_maps(shards: Iterable[Path]) -> dict[str, ConceptMap]:
    """From files that each lie in a folder with the name of their map."""
    return {name: ConceptMap(paths) for name, paths in by_name(shards).items()}
