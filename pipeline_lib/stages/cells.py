"""The jobs of the `concepts` stage that detect cells."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_lib.concepts.external import run_detector
from pipeline_lib.geometry.cells import Cells, read_cells
from pipeline_lib.stages.concepts import teachers
from pipeline_lib.stages.context import Context, with_progress
from pipeline_lib.study.arrays import Arrays, write_arrays
from pipeline_lib.study.errors import refuse
from pipeline_lib.study.files import read_json, write_json
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.samples import Sample
from pipeline_lib.study.values import common_spellings, natural_order

HELD_OUT_SHARE = 0.2


def fit_cell_classifier(plan: Plan, name: str) -> None:
    from pipeline_lib.concepts.nuclei.learn import Labelled, score_detector, train_detector
    from pipeline_lib.features.device import device_for_job

    settings: Any = plan.config.concepts[name]
    slides = teachers(Context(plan), name)
    _require_scale([(slide.slide_id, slide.frame.mpp) for slide in slides])
    cells = [
        read_cells(slide.require_file(), slide.frame, origin=settings.origin, classes=settings.classes)
        for slide in slides
    ]
    spelling = common_spellings(each for found in cells for each in found.names)
    names = natural_order(spelling.values())
    patients = sorted({slide.patient_id for slide in slides})
    held_out = set(
        np.random.default_rng(plan.config.seed).permutation(patients)[: round(HELD_OUT_SHARE * len(patients))]
    )
    parts: dict[bool, list[Labelled]] = {False: [], True: []}
    for slide, found in zip(slides, cells):
        codes = np.array([names.index(spelling[each]) for each in found.names], int)[found.codes]
        path = Path(plan.by_id[slide.slide_id].files["path"])
        parts[slide.patient_id in held_out].append(
            Labelled(path, slide.frame.mpp or 0, Cells(found.points, codes, names), slide.patches)
        )
    weights = Path(read_json(plan.weights(name))["path"])
    network = train_detector(
        settings, parts[False], weights, seed=plan.config.seed, device=device_for_job(plan.config.device)
    )
    facts = {
        "names": names,
        "scores": score_detector(network, settings, parts[True]),
        "encoder": read_json(weights / "config.json")["architecture"],
    }
    write_arrays(plan.fitted(name), {key: value.cpu().numpy() for key, value in network.state_dict().items()}, facts)


def _require_scale(scales: list[tuple[str, float | None]]) -> None:
    refuse(
        f'slide "{slide}": detecting cells needs its scale. Add it in the "mpp" column.'
        for slide, mpp in scales
        if not mpp
    )


def detect_cells(plan: Plan, name: str, batch: int, threads: int) -> None:
    context = Context(plan)
    samples = context.among(plan.batch(f"cells/{name}", batch))
    _require_scale([(sample.slide_id, context.frame(sample.slide_id).mpp) for sample in samples])
    detect = (_built_in if plan.config.concepts[name].fitted else _external)(context, name, threads)
    for sample in with_progress(samples, "Detecting cells"):
        path = plan.detections(name, sample.slide_id)
        if "concepts" in plan.forced or not path.exists():
            detect(sample).save(path)
    write_json(plan.receipt(f"cells-{name}-{batch}"), plan.batches[f"cells/{name}"][batch])


def _external(context: Context, name: str, threads: int) -> Callable[[Sample], Cells]:
    settings: Any = context.plan.config.concepts[name]
    return lambda sample: run_detector(
        settings, Path(sample.files["path"]), context.frame(sample.slide_id), threads=threads
    )


def _built_in(context: Context, name: str, threads: int) -> Callable[[Sample], Cells]:
    import torch

    from pipeline_lib.concepts.nuclei.detect import detect_nuclei
    from pipeline_lib.concepts.nuclei.network import NucleusNetwork
    from pipeline_lib.features.device import device_for_job
    from pipeline_lib.slides.slide import open_slide

    settings: Any = context.plan.config.concepts[name]
    fitted = Arrays(context.plan.fitted(name))
    network = NucleusNetwork(fitted.facts["encoder"], len(fitted.facts["names"]))
    network.load_state_dict({key: torch.from_numpy(value) for key, value in fitted.items()})
    network.to(device_for_job(context.plan.config.device))

    def detect(sample: Sample) -> Cells:
        with open_slide(sample.files["path"], mpp=sample.mpp) as slide:
            patches = context.store(sample.slide_id).placed_patches()
            return detect_nuclei(network, fitted.facts["names"], slide, patches, mpp=settings.mpp, threads=threads)

    return detect
