"""Open every new slide's header, and a sample of the annotation files, before anything costly starts."""

import logging
import math
import shutil
from pathlib import Path
from typing import Any

from pipeline_lib.check.slurm import slurm_warnings
from pipeline_lib.concepts.annotations import check_groups
from pipeline_lib.explain.formulas import parse_formula
from pipeline_lib.geometry.annotations import read_annotations
from pipeline_lib.slides.isolation import isolated
from pipeline_lib.slides.slide import open_slide
from pipeline_lib.slides.source import Header
from pipeline_lib.slides.tiling import lacks_only_scale
from pipeline_lib.study.backbones import backbone_for
from pipeline_lib.study.errors import StudyError, refuse
from pipeline_lib.study.files import in_units, write_json
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.samples import Sample

ANNOTATION_FILES, TYPICAL_TISSUE_SHARE, GRID_CELLS = 100, 0.3, 196


def check_study(plan: Plan) -> None:
    pending = {slide for kind in ("tiles", "features") for batch in plan.batches[kind] for slide in batch}
    samples = [sample for sample in plan.samples if sample.slide_id in pending and "path" in sample.files]
    headers, problems = {}, []
    for sample, found in zip(samples, isolated(_header_reader, samples)):
        slide = f'{sample.place}: slide "{sample.slide_id}"'
        if isinstance(found, Exception):
            logging.warning("%s may be left out: %s.", slide, found)
            continue
        headers[sample.slide_id] = found
        if found.mpp is None and not plan.imported:
            problems.append(f'{slide} has no microns-per-pixel in its metadata. Add it in the "mpp" column.')
        elif found.mpp and found.mpp > 1.5 * plan.config.tiles.mpp and not plan.imported:
            logging.warning("%s is scanned at %.3g µm/px, so its patches are enlarged.", slide, found.mpp)
    refuse(problems + _annotation_problems(plan, headers) + _query_problems(plan))
    for note in [*plan.notes, *slurm_warnings(Path("slurm/config.yaml"))]:
        logging.warning(note)
    estimate = _estimate(plan, list(headers.values()))
    patients = len({sample.patient_id for sample in plan.samples})
    logging.getLogger(__name__).info(
        "%d slides of %d patients; %d are still to do%s.", len(plan.samples), patients, len(pending), estimate
    )
    write_json(plan.receipt("check"), sorted(pending))


def _header_reader() -> Any:
    return _read_header


def _read_header(sample: Sample) -> Header | OSError:
    try:
        with open_slide(sample.files["path"], mpp=sample.mpp) as slide:
            lacks_only_scale(slide)
            return slide.header
    except OSError as error:
        return error


def _annotation_problems(plan: Plan, headers: dict[str, Header]) -> list[str]:
    problems: list[str] = []
    for name, settings in plan.config.concepts.items():
        if settings.source != "annotations" or "concepts" not in plan.stages:
            continue
        files = {slide: file for slide in headers if (file := plan.by_id[slide].files.get(settings.file_column or ""))}
        for slide in list(files)[:: math.ceil(len(files) / ANNOTATION_FILES) or 1]:
            try:
                path = Path(files[slide])
                check_groups(
                    read_annotations(path, headers[slide].frame, origin=settings.origin, classes=settings.classes),
                    settings,
                    path,
                )
            except StudyError as error:
                problems += [f"concepts.{name}: {problem}" for problem in error.problems]
    return problems


def _query_problems(plan: Plan) -> list[str]:
    problems = []
    for text in plan.config.explain.queries if "explain" in plan.stages else []:
        try:
            parse_formula(text)
        except StudyError as error:
            problems.append(f"config, explain.queries: {error}")
    return problems


def _estimate(plan: Plan, headers: list[Header]) -> str:
    if plan.imported or not headers:
        return ""
    tiles, features = plan.config.tiles, plan.config.features
    area = sum(header.bounds[2] * header.bounds[3] * (header.mpp or 0) ** 2 for header in headers)
    most = area / (tiles.patch_um * (1 - tiles.overlap)) ** 2
    size = most * backbone_for(features).width * 2 * (1 + features.grid * GRID_CELLS)
    free = shutil.disk_usage(next(folder for folder in plan.features_folder.absolute().parents if folder.exists())).free
    if TYPICAL_TISSUE_SHARE * size > free:
        logging.warning("The features may not fit on the disk. Free some space, or set features.folder.")
    usual = f"{TYPICAL_TISSUE_SHARE * most:,.0f} patches and {in_units(TYPICAL_TISSUE_SHARE * size)} of disk"
    limit = f"at most {most:,.0f} and {in_units(size)}"
    return f": about {usual} if {TYPICAL_TISSUE_SHARE:.0%} is tissue, {limit} ({in_units(free)} is free)"
