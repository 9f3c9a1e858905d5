"""Concepts from outlines and label masks."""

from pathlib import Path

import numpy as np

from pipeline_lib.concepts.maps import NONE, NoConcepts, SlideConcepts, SlideInput
from pipeline_lib.geometry.annotations import Annotations, read_annotations
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.study.errors import StudyError, listing
from pipeline_lib.study.settings.concepts import AnnotationMap, ClassifierMap
from pipeline_lib.tables.values import among, natural_order

LESION_CONCEPTS = ["Normal", "Mix", "Tumor"]
TOLERANCE = 1e-6


def assign(settings: AnnotationMap, slide: SlideInput) -> SlideConcepts:
    if slide.file is None and settings.target:
        if not slide.lesion_free:
            raise NoConcepts("it may hold a lesion but has no annotation file")
        return _renamed(SlideConcepts(np.zeros(len(slide.store), np.int16), LESION_CONCEPTS), settings)
    annotations = read(settings, slide)
    if not settings.target:
        return largest_group(annotations, slide.patches, settings)
    check_groups(annotations, settings, slide.require_file())
    target = among(annotations.groups, settings.target)
    share = annotations.shares(slide.patches, target, without=among(annotations.groups, settings.exclude))
    if target and not share.any() and not annotations.shares(slide.patches, target).any():
        raise NoConcepts("its outlines touch no patch, so their scale, origin or file may be wrong")
    codes = (share > settings.normal_below + TOLERANCE).astype(np.int16) + (share >= settings.tumor_above - TOLERANCE)
    return _renamed(SlideConcepts(codes, LESION_CONCEPTS, [*LESION_CONCEPTS, *annotations.groups]), settings)


def _renamed(concepts: SlideConcepts, settings: AnnotationMap) -> SlideConcepts:
    """Here `ignore` names groups of the file, and a group called Normal is not the concept Normal."""
    return concepts.recoded(settings.without("ignore").new_names(concepts.names))


def read(settings: AnnotationMap | ClassifierMap, slide: SlideInput) -> Annotations:
    return read_annotations(slide.require_file(), slide.frame, origin=settings.origin, classes=settings.classes)


def check_groups(annotations: Annotations, settings: AnnotationMap, file: Path) -> None:
    known = among(annotations.groups, [*settings.target, *settings.exclude, *settings.ignore])
    if settings.target and (unknown := [group for group in annotations.groups if group not in known]):
        raise StudyError(
            f"{file}: the config does not mention the group {listing(unknown)}. Add it to target, exclude or ignore."
        )


def largest_group(annotations: Annotations, patches: Patches, settings: AnnotationMap | ClassifierMap) -> SlideConcepts:
    cut_out = among(annotations.groups, settings.exclude)
    groups = [group for group in annotations.groups if group not in cut_out]
    named = dict(zip(groups, settings.new_names(groups)))
    names = natural_order(name for name in named.values() if name is not None)
    shares = [
        annotations.shares(patches, [group for group in groups if named[group] == name], without=cut_out)
        for name in names
    ]
    if settings.background:
        names.append(settings.background)
        marked = annotations.shares(patches, annotations.groups) if annotations.groups else np.zeros(len(patches))
        shares.append(1 - marked)
    if not names:
        raise NoConcepts("its annotation file outlines nothing")
    # Where outlines nest, the inner one is meant: of equal shares, the group that covers less in all wins.
    table = np.stack(shares, axis=1)
    best = (table.round(6) - 1e-9 * table.sum(axis=0).argsort().argsort()).argmax(axis=1)
    enough = table.max(axis=1) >= max(settings.min_share - TOLERANCE, TOLERANCE)
    return SlideConcepts(np.where(enough, best, NONE), names, annotations.groups).recoded(names)
