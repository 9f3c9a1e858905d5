"""The step that measures how unlike a package's training slides the new ones are."""

from pathlib import Path

import numpy as np
import pandas as pd

from pipeline_lib.endpoints.linear import mean_features
from pipeline_lib.metrics.shift import Reference
from pipeline_lib.stages.progress import with_progress
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.steps.training import Shift
from pipeline_lib.tables.writing import publish_tables, save_tables


def slide_means(manifest: Manifest, slides: list[str]) -> np.ndarray:
    return np.array([mean_features(manifest.store(slide).array()) for slide in with_progress(slides, "Mean features")])


def measure_shift(*, settings: Shift, manifest: Manifest, reference: Path | None, tables: Path, results: Path) -> None:
    made = {}
    if reference:
        slides = pd.DataFrame(settings.slides, columns=["slide_id", "patient_id", "cohort"])
        distances = Reference.read(reference).distances(slide_means(manifest, slides["slide_id"].tolist()))
        made["shift"] = slides.assign(distance=distances, unfamiliar=distances > 1)
    publish_tables(results, "shift", made)
    save_tables(tables, made)
