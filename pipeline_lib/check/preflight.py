"""Open every new slide's header, and a sample of the annotation files, before anything costly starts."""

import logging
import math
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from pipeline_lib.check.labels import describe_labels
from pipeline_lib.cluster.slurm import slurm_warnings
from pipeline_lib.concepts.annotations import check_groups
from pipeline_lib.explain.formulas import parse_formula
from pipeline_lib.features.backbones import backbone_for
from pipeline_lib.geometry.annotations import read_annotations
from pipeline_lib.slides.colour import profile_name
from pipeline_lib.slides.isolation import isolated
from pipeline_lib.slides.slide import open_slide
from pipeline_lib.slides.source import Header
from pipeline_lib.slides.tiling import lacks_only_scale
from pipeline_lib.steps.slides import Check, PendingSlide
from pipeline_lib.storage.files import in_units
from pipeline_lib.study.errors import StudyError, refuse

ANNOTATION_FILES, TYPICAL_TISSUE_SHARE, GRID_CELLS = 100, 0.3, 196
ENLARGED_FROM = 1.5
"""Patches that are enlarged by more than this are worth a warning."""

log = logging.getLogger(__name__)


def check_study(*, settings: Check) -> None:
    slides = [slide for batch in settings.batches for slide in batch]
    headers, profiles, problems = {}, dict(settings.colour_profiles), []
    for slide, opened_slide in zip(slides, isolated(_header_reader, slides)):
        place = f'{slide.place}: slide "{slide.slide_id}"'
        if isinstance(opened_slide, Exception):
            log.warning("%s may be left out: %s.", place, opened_slide)
            continue
        header, profiles[slide.slide_id] = opened_slide
        headers[slide.slide_id] = header
        if header.note:
            log.warning("%s: %s.", place, header.note)
        if settings.features is None:
            continue
        if header.mpp is None:
            problems.append(
                f'{place} has no microns-per-pixel in its metadata. Add it in the "mpp" column, or set slide_mpp for'
                " all such slides."
            )
        elif header.mpp > ENLARGED_FROM * settings.tiles.mpp:
            log.warning("%s is scanned at %.3g µm/px, so its patches are enlarged.", place, header.mpp)
    opened = [(slide, headers[slide.slide_id]) for slide in slides if slide.slide_id in headers]
    refuse([*problems, *_annotation_problems(settings, opened), *_query_problems(settings.queries)])

    for note in [*settings.notes, *_profile_notes(settings, profiles), *slurm_warnings(Path("slurm/config.yaml"))]:
        log.warning(note)
    to_do = settings.without_features
    estimate = _estimate(settings, [headers[slide] for slide in to_do if slide in headers])
    log.info(
        "%d slides of %d patients; %d are still to do%s.", settings.slides, settings.patients, len(to_do), estimate
    )
    for line in (line for labels in settings.labels for line in describe_labels(labels)):
        log.info(line)


def _header_reader() -> Callable[[PendingSlide], tuple[Header, str] | OSError]:
    return _read_header


def _read_header(pending: PendingSlide) -> tuple[Header, str] | OSError:
    """With the name of its colour profile."""
    try:
        with open_slide(pending.files["path"], mpp=pending.mpp, default_mpp=pending.default_mpp) as slide:
            lacks_only_scale(slide)
            return slide.header, profile_name(slide.source.profile())
    except OSError as error:
        return error


def _profile_notes(settings: Check, profiles: dict[str, str]) -> Iterator[str]:
    counts = Counter("none or sRGB" if name.startswith(("none", "sRGB")) else name for name in profiles.values())
    if len(counts) > 1 and settings.features and not settings.features.colour_profile:
        kinds = ", ".join(f'"{name}" in {count}' for name, count in counts.most_common(6))
        yield (
            f"The slides carry {len(counts)} different colour profiles ({kinds}), so the same stain has other pixels"
            " from one to the next. To apply them, set features.colour_profile: true."
        )


def _annotation_problems(settings: Check, slides: list[tuple[PendingSlide, Header]]) -> Iterator[str]:
    for name, source in settings.annotation_maps.items():
        column = str(source.file_column)
        files = [(slide.files[column], header) for slide, header in slides if column in slide.files]
        for path, header in files[:: math.ceil(len(files) / ANNOTATION_FILES) or 1]:
            try:
                annotations = read_annotations(path, header.frame, origin=source.origin, classes=source.classes)
                check_groups(annotations, source, path)
            except StudyError as error:
                yield from (f"concepts.{name}: {problem}" for problem in error.problems)


def _query_problems(queries: list[str]) -> Iterator[str]:
    for text in queries:
        try:
            parse_formula(text)
        except StudyError as error:
            yield f"config, explain.queries: {error}"


def _estimate(settings: Check, headers: list[Header]) -> str:
    tiles, features = settings.tiles, settings.features
    if features is None or not headers:
        return ""
    area = sum(header.bounds[2] * header.bounds[3] * (header.mpp or 0) ** 2 for header in headers)
    most = area / (tiles.patch_um * (1 - tiles.overlap)) ** 2
    size = most * backbone_for(features).width * 2 * (1 + features.grid * GRID_CELLS)
    existing = next(folder for folder in settings.features_folder.absolute().parents if folder.exists())
    free = shutil.disk_usage(existing).free
    if TYPICAL_TISSUE_SHARE * size > free:
        log.warning("The features may not fit on the disk. Free some space, or set features.folder.")
    usual = f"{TYPICAL_TISSUE_SHARE * most:,.0f} patches and {in_units(TYPICAL_TISSUE_SHARE * size)} of disk"
    limit = f"at most {most:,.0f} and {in_units(size)}"
    return f": about {usual} if {TYPICAL_TISSUE_SHARE:.0%} is tissue, {limit} ({in_units(free)} is free)"
