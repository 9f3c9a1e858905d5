"""The steps of `concepts` that fit a map and give each patch its concept."""

from functools import cache
from pathlib import Path

import numpy as np

from pipeline_lib.concepts.maps import NONE, Fit, NoConcepts, SlideConcepts, SlideInput, read_maps, write_map
from pipeline_lib.concepts.sources import ASSIGN, FIT
from pipeline_lib.geometry.annotations import read_annotations
from pipeline_lib.stages.progress import with_progress
from pipeline_lib.steps.concepts import Assignment, Fitting, SavedClusters
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.study.errors import StudyError, refuse
from pipeline_lib.study.settings.concepts import AnnotationMap
from pipeline_lib.tables.values import among


def fitting_slides(settings: Fitting, manifest: Manifest, name: str) -> list[SlideInput]:
    if not settings.slides:
        raise StudyError(
            f"config, concepts.{name}: no usable slide outside the external cohorts can fit this map. Add some."
        )
    return [
        SlideInput(
            slide.slide_id,
            manifest.store(slide.slide_id),
            slide.file.path if slide.file else None,
            manifest.frame(slide.slide_id),
            slide.patient_id or "",
        )
        for slide in settings.slides
    ]


def fit_concepts(*, settings: Fitting, manifest: Manifest, name: str, fit: Path) -> None:
    if settings.restore:
        fitted = _restored(settings.restore, name)
    else:
        fitted = FIT[settings.map.source](settings.map, fitting_slides(settings, manifest, name), settings.seed)
    fitted.write(fit)


def _restored(files: list[Path], name: str) -> Fit:
    file = next((file for file in files if file.exists()), None)
    if file is None:
        raise StudyError(f"{files[0]}: it held the named clusters of concepts.{name}, and has vanished. Restore it.")
    if file.suffix == ".npz":  # stored by release 0.1.0
        return Fit.read(file)
    saved = SavedClusters.read(file)
    return Fit({"weights": np.array(saved.weights, np.float32), "bias": np.array(saved.bias, np.float32)}, saved.names)


def assign_concepts(
    *,
    settings: Assignment,
    manifest: Manifest,
    fit: Path | None,
    parents: list[Path],
    name: str,
    shard: int,
    concepts: Path,
) -> None:
    source, parent_maps = settings.map, read_maps(parents)
    fitted = Fit.read(fit) if fit else None
    if fitted and len(fitted.arrays["weights"]) != manifest.features.width:
        raise StudyError(
            f"config, concepts.{name}: its clusters were named on features of another width. Go back to those, or"
            " delete this map's file in config/clusters, remove its names, and name the new clusters."
        )
    is_lesion_free = cache(lambda label: _is_lesion_free(settings, manifest, label))
    assigned, notes, problems = {}, {}, []
    for slide in with_progress(manifest.shard(shard, settings.shards), f"Map {name}"):
        file = _file(settings, slide)
        given = SlideInput(
            slide,
            manifest.store(slide),
            file,
            manifest.frame(slide),
            lesion_free=file is None and is_lesion_free(settings.labels.get(slide)),
            fitted=fitted,
            parents={parent: parent_map[slide] for parent, parent_map in parent_maps.items()},
        )
        try:
            found = ASSIGN[source.source](source, given)
            assigned[slide] = found if settings.names is None else found.as_packaged(settings.names)
        except NoConcepts as reason:
            assigned[slide] = SlideConcepts(np.full(manifest.slides[slide].patches, NONE), settings.names or [])
            notes[slide] = str(reason)
        except StudyError as error:
            problems += [f"concepts.{name}: {problem}" for problem in error.problems]
    refuse(problems)
    write_map(concepts, assigned, notes, packaged=settings.names is not None)


def _file(settings: Assignment, slide: str) -> Path | None:
    if settings.detections:
        return settings.detections.file(slide)
    return settings.files[slide].path if slide in settings.files else None


def _is_lesion_free(settings: Assignment, manifest: Manifest, label: str | None) -> bool:
    """Neither the positive class, nor one in which somebody has outlined a lesion."""
    source = settings.map
    if not isinstance(source, AnnotationMap) or label is None or label == settings.positive:
        return False
    for slide, file in settings.files.items():
        if settings.labels[slide] == label:
            annotations = read_annotations(file.path, manifest.frame(slide), classes=source.classes)
            if among(annotations.groups, source.target):
                return False
    return True
