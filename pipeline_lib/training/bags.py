"""Where a bag's instances come from: memory, a store, a slide's pixels or an image file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from pipeline_lib.features.store import Store
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.slides.patches import PatchReader
from pipeline_lib.slides.slide import open_slide
from pipeline_lib.study.errors import StudyError

Rows = np.ndarray | slice


class Instances(Protocol):
    """A NumPy array is one. Rows are asked for in ascending order."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Rows) -> np.ndarray: ...


@dataclass(frozen=True)
class Bag:
    name: str
    instances: Instances
    label: int = -1
    """The number of its class. For a risk or a number, training sets it: 0 is low and 1 is high."""
    target: tuple[float, ...] = ()
    """A time and an event, or a number."""


def targets_of(bags: Sequence[Bag]) -> np.ndarray:
    return np.array([bag.target or (bag.label,) for bag in bags], float)


@dataclass(frozen=True)
class Stored:
    """Opened for each read, so that 10,000 bags hold no file open and the system's cache decides what stays."""

    store: Store
    array: str = "features"

    def __len__(self) -> int:
        return len(self.store)

    def __getitem__(self, rows: Rows) -> np.ndarray:
        return self.store.array(self.array)[rows]


@dataclass(frozen=True)
class Pixels:
    path: str | Path
    patches: Patches
    size: int

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, rows: Rows) -> np.ndarray:
        wanted = np.arange(len(self))[rows]
        with open_slide(self.path) as slide:
            pixels = PatchReader(slide, self.patches, self.size).read(wanted).pixels
        if len(pixels) < len(wanted):
            raise StudyError(f"{self.path}: some of its patches can no longer be decoded. Restore the file.")
        return pixels


@dataclass(frozen=True)
class Joined:
    """A patient's slides as one bag."""

    parts: Sequence[Instances]

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def __getitem__(self, rows: Rows) -> np.ndarray:
        wanted, starts = np.arange(len(self))[rows], np.cumsum([0, *map(len, self.parts)])
        pieces = np.split(wanted, np.searchsorted(wanted, starts[1:-1]))
        return np.concatenate(
            [part[piece - start] for part, piece, start in zip(self.parts, pieces, starts) if len(piece)]
        )


def held_in_memory(bags: Sequence[Bag], budget_bytes: int) -> list[Bag]:
    """Load the smallest bags, which gain most, until the budget is spent. The rest stream."""
    row_bytes, held = bags[0].instances[:1].nbytes, list(bags)
    for at in np.argsort([len(bag.instances) for bag in bags], kind="stable"):
        budget_bytes -= len(bags[at].instances) * row_bytes
        if budget_bytes < 0:
            break
        held[at] = replace(bags[at], instances=np.array(bags[at].instances[:]))
    return held


def image_bags(folder: Path, *, size: int, overlap: float = 0, most_blank: float = 0.75) -> tuple[list[Bag], list[str]]:
    """Bags of square patches from `folder/<class>/<image>`, as for Bisque and Messidor, and the classes' names.

    Patches that are at least `most_blank` white or black are dropped.
    """
    from PIL import Image

    classes, bags = sorted(each.name for each in folder.iterdir() if each.is_dir()), []
    step = max(1, round(size * (1 - overlap)))
    for label, name in enumerate(classes):
        for path in sorted(
            each for each in (folder / name).iterdir() if each.suffix.lower() in Image.registered_extensions()
        ):
            with Image.open(path) as image:
                pixels = np.asarray(image.convert("RGB"))
            patches = np.lib.stride_tricks.sliding_window_view(pixels, (size, size, 3))[::step, ::step].reshape(
                -1, size, size, 3
            )
            blank = ((patches.min(axis=3) > 220) | (patches.max(axis=3) < 20)).mean(axis=(1, 2))
            if (blank >= most_blank).all():
                raise StudyError(f"{path}: every patch is blank. Remove the image.")
            bags.append(Bag(path.stem, patches[blank < most_blank], label))
    return bags, classes


def sample_instances(bags: Sequence[Bag], values: int, random: np.random.Generator) -> list[Bag]:
    """Random parts of up to 500 bags, in memory, with about this many values in all."""
    rows = max(1, values // bags[0].instances[:1].size)
    chosen = [bags[at] for at in np.sort(random.permutation(len(bags))[: max(2, min(rows // 32, 500))])]
    per_bag = max(1, rows // len(chosen))
    return [
        replace(bag, instances=bag.instances[np.sort(random.permutation(len(bag.instances))[:per_bag])])
        for bag in chosen
    ]
