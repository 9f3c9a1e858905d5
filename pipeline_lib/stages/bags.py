"""A study's slides as bags."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.study.settings.training import ModelSettings
from pipeline_lib.training.bags import Bag, Instances, Joined, Pixels, Stored


@dataclass(frozen=True)
class BagSource:
    manifest: Manifest
    model: ModelSettings
    patch_size: int

    def instances(self, slide: str) -> Instances:
        store = self.manifest.store(slide)
        if self.model.instances == "pixels":
            return Pixels(self.manifest.slide_file(slide), store.placed_patches(), self.patch_size)
        return Stored(store, "grid" if self.model.instances == "grids" else "features")

    def bag(self, slides: Sequence[str], target: tuple[float, ...] = ()) -> Bag:
        parts = [self.instances(slide) for slide in slides]
        return Bag(slides[0], parts[0] if len(parts) == 1 else Joined(parts), target=target)


def bag_members(patients: Mapping[str, str], *, patient_bags: bool) -> list[list[str]]:
    """The slides in each bag, from each slide's patient."""
    members = defaultdict(list)
    for slide, patient in patients.items():
        members[patient if patient_bags else slide].append(slide)
    return list(members.values())
