"""The step that measures how unlike a package's training slides the new ones are."""

from pathlib import Path

import numpy as np
import pandas as pd

from pipeline_lib.endpoints.linear import spaced_patches
from pipeline_lib.metrics.shift import Reference, Summary, summarise
from pipeline_lib.stages.progress import with_progress
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.steps.training import Shift
from pipeline_lib.tables.writing import publish_tables, save_tables

MOST_DEVIATIONS, MOST_PER_SLIDE = 8000, 16


def summaries(manifest: Manifest, slides: list[str]) -> list[Summary]:
    each = int(np.clip(MOST_DEVIATIONS // len(slides), 1, MOST_PER_SLIDE))
    arrays = (manifest.store(slide).array() for slide in with_progress(slides, "Mean features"))
    return [summarise(spaced_patches(features), deviations=each) for features in arrays]


def measure_shift(*, settings: Shift, manifest: Manifest, reference: Path | None, tables: Path, results: Path) -> None:
    made = {}
    if reference:
        slides = pd.DataFrame(settings.slides, columns=["slide_id", "patient_id", "cohort"])
        distances = Reference.read(reference).distances(summaries(manifest, slides["slide_id"].tolist()))
        made["shift"] = slides.assign(distance=distances, unfamiliar=distances > 1)
    publish_tables(results, "shift", made)
    save_tables(tables, made)
