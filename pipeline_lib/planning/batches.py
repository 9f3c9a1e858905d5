"""Deal the unfinished slides out to jobs."""

import math
import uuid
from pathlib import Path
from typing import TypeVar

from pipeline_lib.steps.slides import BatchedStep, PendingSlide

MOST_JOBS = 100
Batched = TypeVar("Batched", bound=BatchedStep)


def in_batches(step: Batched, slides: list[PendingSlide], per_job: int, folder: Path) -> Batched:
    """With nothing left to do, the last run's batches stand, so that the rules after them keep their inputs."""
    last = type(step).find(folder / "settings.json")
    if not slides:
        return last if last and last.upstream == step.upstream else step
    count = min(math.ceil(len(slides) / per_job), MOST_JOBS)
    largest_first = sorted(slides, key=lambda slide: -slide.patches)  # so that jobs take about equally long
    batches = [sorted(largest_first[start::count], key=lambda slide: slide.slide_id) for start in range(count)]
    return step.model_copy(update={"batches": batches, "run": uuid.uuid4().hex[:8]})
