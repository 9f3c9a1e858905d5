"""Read a slide's patches in batches, on several threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from pipeline_lib.geometry.patches import Patches
from pipeline_lib.slides.colour import to_srgb
from pipeline_lib.slides.slide import Slide
from pipeline_lib.slides.source import DamagedRegion

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Batch:
    indices: np.ndarray
    """Which patches these are. Damaged ones are left out."""
    pixels: np.ndarray
    """N × size × size × 3, uint8."""


class PatchReader:
    """Fastest when patches are asked for in reading order, as `tiles` lists them."""

    def __init__(self, slide: Slide, patches: Patches, size: int, *, colour_profile: bool = False) -> None:
        """With `colour_profile`, a slide that has one is converted to sRGB."""
        self.patches, self.size = patches, size
        profile = slide.source.profile() if colour_profile else None
        self._to_srgb = to_srgb(profile) if profile else None
        self._read = slide.source.reader(patches.side / size, rows=patches.side)

    def read_spread(self, count: int) -> Batch:
        """Up to `count` patches, evenly spaced through the slide."""
        return self.read(np.unique(np.linspace(0, len(self.patches) - 1, count).astype(int)))

    def read(self, indices: Iterable[int] | np.ndarray) -> Batch:
        wanted = np.fromiter(indices, np.int64)
        pixels = np.empty((len(wanted), self.size, self.size, 3), np.uint8)
        side, kept = self.patches.side, list[int]()
        for index, (x, y) in zip(wanted, self.patches.coords[wanted].tolist()):
            try:
                self._read((x, y, side, side), pixels[len(kept)])
            except DamagedRegion:
                continue
            kept.append(index)
        pixels = pixels[: len(kept)]
        return Batch(np.array(kept, np.int64), self._to_srgb(pixels) if self._to_srgb and kept else pixels)

    def runs(self, length: int) -> list[range]:
        return [range(start, min(start + length, len(self.patches))) for start in range(0, len(self.patches), length)]

    def batches(self, length: int = 32, *, threads: int = 1) -> Iterator[Batch]:
        return prefetch(self.read, self.runs(length), threads=threads)


def prefetch(work: Callable[[Item], Result], items: Iterable[Item], *, threads: int) -> Iterator[Result]:
    """Like `map`, working a bounded distance ahead of the consumer."""
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
