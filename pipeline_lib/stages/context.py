"""What most jobs need of earlier stages."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from pipeline_lib.features.store import Store
from pipeline_lib.geometry.documents import Frame
from pipeline_lib.study.errors import StudyError, listing, refuse
from pipeline_lib.study.files import seed_of
from pipeline_lib.study.manifest import Manifest
from pipeline_lib.study.needs import classes_of, training_problems
from pipeline_lib.study.samples import Sample
from pipeline_lib.training.folds import assign_folds, linked_groups

Item = TypeVar("Item")
PROGRESS: dict[str, Any] = {"delay": 10, "mininterval": 10, "ascii": True, "smoothing": 0}


def with_progress(items: Sequence[Item], what: str) -> Iterator[Item]:
    return iter(tqdm(items, what, unit="slide", **PROGRESS))


class Context(Manifest):
    def store(self, slide: str) -> Store:
        store = Store(self.plan.store(slide))
        if store.attributes["key"] != self.plan.slide_keys["features"][slide]:
            raise StudyError(f"{store.path}: another study has put other features under this slide_id. Run again.")
        return store

    def frame(self, slide: str) -> Frame:
        record = self.slides[slide]
        if "size" not in record:
            return Frame(mpp=record.get("mpp"))
        return Frame(tuple(record["size"]), self.bounds_origin(slide), record["mpp"], record["properties"])

    @cached_property
    def learners(self) -> list[Sample]:
        """The cross-validated slides that did not fail."""
        learners = [sample for sample in self.usable if sample.cross_validated]
        if lost := set(self.plan.classes) - set(classes_of(learners)):
            raise StudyError(f"Every slide of class {listing(lost)} failed. See {self.plan.table('slides')}.")
        refuse(
            f"{problem} (Failed slides are not counted.)" for problem in training_problems(self.plan.config, learners)
        )
        return learners

    def folds(self, repeat: int = 0) -> np.ndarray:
        """Each learner's fold."""
        plan, learners = self.plan, self.learners
        column = "site" if plan.config.train.group_by == "site" else "patient_id"
        files = [plan.slide_keys["features"][sample.slide_id] for sample in learners]
        if learners[0].fold is None:
            groups = linked_groups([getattr(sample, column) for sample in learners], files)
            labels = [sample.label for sample in learners]
            return assign_folds(labels, groups, len(plan.folds), seed=seed_of(plan.config.seed, repeat))
        folds_of = defaultdict(set)
        for sample, file in zip(learners, files):
            folds_of[file].add(sample.fold)
        if split := [sample.slide_id for sample, file in zip(learners, files) if len(folds_of[file]) > 1]:
            raise StudyError(
                f"{plan.config.samples}: {listing(split)} are copies of one file in different folds. Keep one."
            )
        return np.array([plan.folds.index(str(sample.fold)) for sample in learners])

    @cached_property
    def judges(self) -> dict[str, list[int]]:
        """For each slide, the folds whose models may speak about it: the one that held it out, or all."""
        own = {sample.slide_id: [int(fold)] for sample, fold in zip(self.learners, self.folds())}
        everyone = list(range(len(self.plan.folds)))
        return {sample.slide_id: own.get(sample.slide_id, everyone) for sample in self.usable}
