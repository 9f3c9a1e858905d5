"""What each kind of job asks of the cluster. Requests follow the work, and each retry asks for more."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pipeline_lib.features.backbones import backbone_for
from pipeline_lib.steps.analysis import CohortStep, Explaining, ExplainStep, Reporting, Scoring
from pipeline_lib.steps.base import Step
from pipeline_lib.steps.concepts import Assignment, Detection, Fitting, MapsStep
from pipeline_lib.steps.slides import BatchedStep, Embedding
from pipeline_lib.steps.training import Baselines, Prediction, Training

# Cautious rates, in GFLOP and patches per second, of an old GPU and of eight cores.
GPU_GFLOPS, CPU_GFLOPS, READ_PATCHES = 15_000, 200, 400
LONGEST_MINUTES = 24 * 60
SMALL_BAG = 512
FILE_BYTES_PER_SECOND = 10e6
"""Of a map's cells or outlines."""
USUAL_CONCEPTS = 5
"""Each further one doubles the sub-bags."""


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


@dataclass(frozen=True)
class Requests:
    """Each method takes a step's settings, and the number of the job's batch or shard."""

    sizes: Callable[[], Mapping[str, int]]
    """Patches in each slide."""
    gpu: bool

    def _patches(self, shard: int = 0, shards: int = 1) -> list[int]:
        return list(self.sizes().values())[shard::shards]

    def checksums(self, step: BatchedStep, batch: int) -> Request:
        patches = _in_batch(step, batch)
        return Request(1000, len(patches) + sum(patches) / 2500)

    def tiling(self, step: BatchedStep, batch: int) -> Request:
        patches = _in_batch(step, batch)
        return Request(3000, 2 * len(patches) + sum(patches) / 2000)

    def importing(self, step: Embedding, batch: int) -> Request:
        patches = _in_batch(step, batch)
        return Request(2000 + max(patches) * 0.005, len(patches) / 10 + sum(patches) / 20_000)

    def embedding(self, step: Embedding, batch: int) -> Request:
        gflop = backbone_for(step.features).gflop
        seconds_per_patch = max(gflop / (GPU_GFLOPS if self.gpu else CPU_GFLOPS), 1 / READ_PATCHES)
        return Request(6000 + 20 * gflop, sum(_in_batch(step, batch)) * seconds_per_patch, 8)

    def detecting(self, step: Detection, batch: int) -> Request:
        patches = sum(_in_batch(step, batch))
        return Request(6000, patches / 200, 8) if step.fit else Request(32_000, patches / 20, 8)

    def fitting(self, step: Fitting, _: int) -> Request:
        return Request(6000, 1800 if step.map.detects_cells else len(step.slides) / 5, 4)

    def training(self, step: Training, _: int) -> Request:
        model, sizes = step.model, self._patches()
        sampled = sum(min(size, model.max_patches) for size in sizes)
        rate = (500 if model.instances == "pixels" else 50_000) / (1 if self.gpu else 10)
        runs = len(model.candidates()) + step.refit
        seconds = runs * model.epochs * (sampled / rate + len(sizes) / 500)
        small = sum(sizes) / len(sizes) < SMALL_BAG and model.instances == "vectors"
        return Request(4000 + min(sum(sizes) * 0.003, 8000) + max(sizes) * 0.02, seconds, 1 if small else 4)

    def per_slide(self, step: Assignment | MapsStep, shard: int) -> Request:
        patches = self._patches(shard, step.shards)
        files = [file.path.stat().st_size for file in step.files.values()] if isinstance(step, Assignment) else []
        megabytes = 3000 + max(patches) * 0.02 + max(files, default=0) / 1e6
        return Request(megabytes, len(patches) + sum(patches) / 5000 + sum(files) / step.shards / FILE_BYTES_PER_SECOND)

    def predicting(self, step: Prediction, _: int) -> Request:
        sizes, repeats = self.sizes(), step.trained.repeats
        others = [sizes[case.slide_id] for case in step.cases if not case.cross_validated]
        return _inference(others or [1], passes=repeats * step.trained.folds)

    def baselines(self, step: Baselines, _: int) -> Request:
        slides, fits = len(self._patches()), sum(part.trained.repeats * part.trained.folds for part in step.parts)
        return Request(2000 + 0.3 * slides, slides / 5 + fits * slides / 500)

    def averaging(self, step: Step, _: int) -> Request:
        slides = len(self._patches())
        return Request(3000 + 0.3 * slides, slides / 5)

    def scoring(self, step: Scoring, shard: int) -> Request:
        models = sum(1 if case.follows else step.trained.folds for case in step.cases) / max(len(step.cases), 1)
        sub_bags = 2 ** max(0, step.concepts - USUAL_CONCEPTS)
        return _inference(self._patches(shard, step.shards), passes=models * sub_bags)

    def auditing(self, step: ExplainStep, _: int) -> Request:
        patches = self._patches()
        whole = _inference(patches)
        share_of_slides = min(1, 8 * step.explain.transfers / len(patches))
        return Request(whole.megabytes, whole.seconds * share_of_slides, whole.threads)

    def summary(self, step: Explaining | CohortStep | Reporting, _: int) -> Request:
        slides, pairs = len(self._patches()), sum(len(part.pairs) for part in step.parts)
        return Request(3000 + 0.1 * slides * max(1, pairs), slides / 20 * max(1, len(step.parts)))


def _in_batch(step: BatchedStep, batch: int) -> list[int]:
    return [slide.patches for slide in step.batches[batch]]


def _inference(patches: list[int], passes: float = 1) -> Request:
    """Exact attention is quadratic in the bag."""
    seconds = passes * sum(2 + size / 2000 + (size / 8000) ** 2 for size in patches)
    return Request(3000 + max(patches) * 0.03, seconds, 1 if sum(patches) / len(patches) < SMALL_BAG else 4)
