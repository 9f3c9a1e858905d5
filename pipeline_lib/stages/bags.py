"""A study's slides as bags."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline_lib.features.store import Store
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.study.settings.training import ModelSettings
from pipeline_lib.training.bags import Bag, Instances, Joined, Pixels, Stored


def instances_of(model: ModelSettings, store: Store, slide_file: Path | None, patch_size: int) -> Instances:
    if model.instances == "pixels":
        return Pixels(str(slide_file), store.placed_patches(), patch_size)
    return Stored(store, "grid" if model.instances == "grids" else "features")


@dataclass(frozen=True)
class BagSource:
    manifest: Manifest
    model: ModelSettings
    patch_size: int

    def instances(self, slide: str) -> Instances:
        file = self.manifest.slide_file(slide) if self.model.instances == "pixels" else None
        return instances_of(self.model, self.manifest.store(slide), file, self.patch_size)

    def bag(self, slides: Sequence[str], target: tuple[float, ...] = ()) -> Bag:
        parts = [self.instances(slide) for slide in slides]
        return Bag(slides[0], parts[0] if len(parts) == 1 else Joined(parts), target=target)


def bag_members(patients: Mapping[str, str], *, patient_bags: bool) -> list[list[str]]:
    """The slides in each bag, from each slide's patient."""
    members = defaultdict(list)
    for slide, patient in patients.items():
        members[patient if patient_bags else slide].append(slide)
    return list(members.values())
