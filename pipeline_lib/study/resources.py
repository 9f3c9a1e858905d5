"""What each kind of job asks of the cluster. Requests follow the work, and each retry asks for more."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from pipeline_lib.study.backbones import backbone_for
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.samples import Sample

# Cautious rates, in GFLOP and patches per second, of an old GPU and of eight cores.
GPU_GFLOPS, CPU_GFLOPS, READ_PATCHES = 15_000, 200, 400
LONGEST_MINUTES = 24 * 60
SMALL_BAG = 512


@dataclass(frozen=True)
class Request:
    megabytes: float
    seconds: float
    threads: int = 1

    def mem_mb(self, attempt: int) -> int:
        return round(self.megabytes * attempt)

    def runtime(self, attempt: int) -> int:
        """In minutes. Long jobs resume where they stopped, so a day is always enough to make progress."""
        return min(round((15 + 2 * self.seconds / 60) * attempt), LONGEST_MINUTES)


class Requests:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @property
    def gpus(self) -> int:
        return int(self.plan.config.device != "cpu")

    def _patches(self, samples: Iterable[Sample]) -> list[int]:
        return [self.plan.sizes[sample.slide_id] for sample in samples]

    @cached_property
    def _all(self) -> list[int]:
        return self._patches(self.plan.samples)

    def tiling(self, batch: int) -> Request:
        patches = self._patches(self.plan.batch("tiles", batch))
        return Request(3000, 2 * len(patches) + sum(patches) / 2000)

    def importing(self, batch: int) -> Request:
        patches = self._patches(self.plan.batch("features", batch))
        return Request(2000 + max(patches) * 0.005, len(patches) / 10 + sum(patches) / 20_000)

    def embedding(self, batch: int) -> Request:
        gflop, patches = (
            backbone_for(self.plan.config.features).gflop,
            sum(self._patches(self.plan.batch("features", batch))),
        )
        return Request(
            6000 + 20 * gflop, patches * max(gflop / (GPU_GFLOPS if self.gpus else CPU_GFLOPS), 1 / READ_PATCHES), 8
        )

    def detecting(self, name: str, batch: int) -> Request:
        patches = sum(self._patches(self.plan.batch(f"cells/{name}", batch)))
        external = self.plan.config.concepts[name].source == "cells"
        return Request(32_000 if external else 6000, patches / (20 if external else 200), 8)

    def fitting(self, name: str) -> Request:
        return Request(6000, 1800 if self.plan.config.concepts[name].detects_cells else len(self._all) / 5, 4)

    def training(self, model: str, **_: int) -> Request:
        settings = self.plan.config.train.models[model]
        patches = sum(min(size, settings.max_patches) for size in self._all)
        rate = (500 if settings.instances == "pixels" else 50_000) / (1 if self.gpus else 10)
        runs = len(settings.candidates()) + self.plan.config.train.refit
        seconds = runs * settings.epochs * (patches / rate + len(self._all) / 500)
        small = sum(self._all) / len(self._all) < SMALL_BAG and settings.instances == "vectors"
        return Request(4000 + min(sum(self._all) * 0.003, 8000) + max(self._all) * 0.02, seconds, 1 if small else 4)

    def per_slide(self, shard: int, **_: object) -> Request:
        patches = self._patches(self.plan.shards[shard])
        return Request(3000 + max(patches) * 0.02, len(patches) + sum(patches) / 5000)

    def inference(self, shard: int | None = None, **_: object) -> Request:
        """Exact attention is quadratic in the bag."""
        patches = self._all if shard is None else self._patches(self.plan.shards[shard])
        seconds = sum(2 + size / 2000 + (size / 8000) ** 2 for size in patches)
        return Request(3000 + max(patches) * 0.03, seconds, 1 if sum(patches) / len(patches) < SMALL_BAG else 4)

    def auditing(self, **_: object) -> Request:
        whole = self.inference()
        return Request(
            whole.megabytes,
            whole.seconds * min(1, 8 * self.plan.config.explain.transfers / len(self._all)),
            whole.threads,
        )

    def summary(self) -> Request:
        return Request(3000 + 0.1 * len(self._all) * max(1, len(self.plan.pairs)), len(self._all) / 20)
