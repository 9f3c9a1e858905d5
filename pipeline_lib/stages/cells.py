"""The steps of `concepts` that detect cells."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pipeline_lib.concepts.external import download_cellvit_weights, run_detector
from pipeline_lib.concepts.maps import Fit
from pipeline_lib.features.gpus import claim_a_gpu
from pipeline_lib.geometry.cells import Cells, read_cells
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.stages.concepts import fitting_slides
from pipeline_lib.stages.progress import with_progress
from pipeline_lib.steps.concepts import Detection, Fitting
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.steps.slides import PendingSlide
from pipeline_lib.storage.files import read_json
from pipeline_lib.study.errors import refuse
from pipeline_lib.study.settings.concepts import CellClassifierMap, CellMap
from pipeline_lib.tables.values import common_spellings, natural_order

if TYPE_CHECKING:
    from pipeline_lib.slides.slide import Slide

HELD_OUT_SHARE = 0.2


def fit_cell_classifier(
    *, settings: Fitting, manifest: Manifest, weights: Path, name: str, device: str, fit: Path
) -> None:
    from pipeline_lib.concepts.nuclei.learn import Labelled, score_detector, train_detector
    from pipeline_lib.features.device import device_for_job

    source, slides = settings.map, fitting_slides(settings, manifest, name)
    assert isinstance(source, CellClassifierMap)
    _require_scale(manifest, (slide.slide_id for slide in slides))
    cells = [
        read_cells(slide.require_file(), slide.frame, origin=source.origin, classes=source.classes) for slide in slides
    ]
    spelling = common_spellings(name for slide_cells in cells for name in slide_cells.names)
    classes = natural_order(spelling.values())
    patients = np.random.default_rng(settings.seed).permutation(sorted({slide.patient_id for slide in slides}))
    held_out = set(patients[: round(HELD_OUT_SHARE * len(patients))])
    training, testing = list[Labelled](), list[Labelled]()
    for slide, slide_cells in zip(slides, cells):
        codes = np.array([classes.index(spelling[name]) for name in slide_cells.names], int)[slide_cells.codes]
        recoded = Cells(slide_cells.points, codes, classes)
        labelled = Labelled(manifest.slide_file(slide.slide_id), slide.frame.mpp or 0, recoded, slide.patches)
        (testing if slide.patient_id in held_out else training).append(labelled)
    encoder = Path(read_json(weights)["path"])
    network = train_detector(source, training, encoder, seed=settings.seed, device=device_for_job(device))
    arrays = {key: value.cpu().numpy() for key, value in network.state_dict().items()}
    architecture = read_json(encoder / "config.json")["architecture"]
    Fit(arrays, classes, score_detector(network, source, testing), architecture).write(fit)


def learnt_detector(
    source: CellClassifierMap, fit: Path, device: str, threads: int
) -> Callable[["Slide", Patches], Cells]:
    import torch

    from pipeline_lib.concepts.nuclei.detect import detect_nuclei
    from pipeline_lib.concepts.nuclei.network import NucleusNetwork
    from pipeline_lib.features.device import device_for_job

    fitted = Fit.read(fit)
    network = NucleusNetwork(fitted.encoder, len(fitted.names))
    network.load_state_dict({key: torch.from_numpy(value) for key, value in fitted.arrays.items()})
    network.to(device_for_job(device))
    return partial(detect_nuclei, network, fitted.names, mpp=source.mpp, threads=threads)


def detect_cells(*, settings: Detection, manifest: Manifest, fit: Path, batch: int, device: str, threads: int) -> None:
    from pipeline_lib.slides.slide import open_slide

    assert isinstance(settings.detector, CellClassifierMap)
    detector = learnt_detector(settings.detector, fit, device, threads)

    def detect(pending: PendingSlide) -> Cells:
        with open_slide(pending.files["path"], mpp=pending.mpp, default_mpp=pending.default_mpp) as slide:
            return detector(slide, manifest.store(pending.slide_id).placed_patches())

    _detect_batch(settings, manifest, batch, detect)


def download_detector(*, settings: Detection) -> None:
    if isinstance(settings.detector, CellMap) and settings.detector.command == "cellvit":
        download_cellvit_weights()


def run_cell_detector(*, settings: Detection, manifest: Manifest, batch: int, threads: int) -> None:
    source = settings.detector
    assert isinstance(source, CellMap)
    claim_a_gpu()

    def detect(slide: PendingSlide) -> Cells:
        return run_detector(source, slide.files["path"], manifest.frame(slide.slide_id), threads=threads)

    _detect_batch(settings, manifest, batch, detect)


def _detect_batch(settings: Detection, manifest: Manifest, batch: int, detect: Callable[[PendingSlide], Cells]) -> None:
    _require_scale(manifest, (slide.slide_id for slide in settings.batches[batch]))
    for slide in with_progress(settings.batches[batch], "Detecting cells"):
        path = settings.detections.file(slide.slide_id)
        if slide.redo or not path.exists():
            detect(slide).save(path)


def _require_scale(manifest: Manifest, slides: Iterable[str]) -> None:
    refuse(
        f'slide "{slide}": detecting cells needs its scale. Add it in the "mpp" column.'
        for slide in slides
        if not manifest.slides[slide].mpp
    )
