"""One epoch's batches: a random part of each bag, with bags of like size together to save padding."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from pipeline_lib.study.settings.training import ModelSettings
from pipeline_lib.training.bags import Bag, targets_of
from pipeline_lib.training.inference import batches_by_size

FEWEST_STEPS = 12
THREADED_FROM_PATCHES = 256


class Batch(NamedTuple):
    instances: np.ndarray
    """Those of all its bags, one after the other."""
    lengths: list[int]
    targets: np.ndarray


class Batches:
    def __init__(self, bags: Sequence[Bag], settings: ModelSettings, *, tokens: int, seed: int) -> None:
        """A batch has at most `tokens` after padding, or one bag."""
        self.bags, self.random, self.waited_seconds = bags, np.random.default_rng(seed), 0.0
        full = np.array([len(bag.instances) for bag in bags])
        least = np.clip(settings.min_patches, np.ceil(full / 4), np.ceil(full / 2)) if settings.sample_bags else full
        drawn = np.rint(least * (full / least) ** self.random.random(len(bags)))
        self.sizes = np.minimum(drawn, settings.max_patches).astype(int)
        order = np.argsort(self.sizes * self.random.uniform(1, 3, len(bags)), kind="stable").tolist()
        per_step = int(np.clip(len(bags) // FEWEST_STEPS, 1, settings.batch_size))
        members = batches_by_size(self.sizes.tolist(), order, bags=per_step, tokens=tokens)
        self.members = [members[at] for at in self.random.permutation(len(members))]

    def __iter__(self) -> Iterator[Batch]:
        """The next batch loads while this one trains."""
        in_memory = all(isinstance(bag.instances, np.ndarray) for bag in self.bags)
        if in_memory and self.sizes.mean() < THREADED_FROM_PATCHES:
            yield from map(self._load, self.members)
            return
        with ThreadPoolExecutor(1) as loader:
            coming = loader.submit(self._load, self.members[0])
            for following in [*self.members[1:], None]:
                asked = time.monotonic()
                loaded = coming.result()
                self.waited_seconds += time.monotonic() - asked
                coming = loader.submit(self._load, following) if following else coming
                yield loaded

    def _load(self, members: list[int]) -> Batch:
        instances = np.concatenate([self._sample(at) for at in members])
        return Batch(instances, self.sizes[members].tolist(), targets_of([self.bags[at] for at in members]))

    def _sample(self, at: int) -> np.ndarray:
        instances, size = self.bags[at].instances, self.sizes[at]
        return instances[
            slice(None) if size == len(instances) else np.sort(self.random.choice(len(instances), size, False))
        ]
