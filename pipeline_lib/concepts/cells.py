"""Concepts from cells: each patch takes its most frequent class."""

import numpy as np

from pipeline_lib.concepts.maps import NONE, NoConcepts, SlideConcepts, SlideInput
from pipeline_lib.geometry.cells import Cells, read_cells
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.study.settings.concepts import CellMap, CellVote

JUDGED_FROM_CELLS = 20


def assign(settings: CellVote, slide: SlideInput) -> SlideConcepts:
    if settings.detects_cells:
        by_cellvit = isinstance(settings, CellMap) and settings.origin == "auto" and "cell_detection" in settings.output
        cells = Cells.load(slide.require_file(), unversioned_offset=slide.frame.bounds_origin if by_cellvit else (0, 0))
    else:
        scale = getattr(settings, "scale", None)
        cells = read_cells(
            slide.require_file(), slide.frame, origin=settings.origin, classes=settings.classes, scale=scale
        )
    return vote(cells, slide.patches, settings)


def vote(cells: Cells, patches: Patches, settings: CellVote) -> SlideConcepts:
    """Classes are merged and dropped before they are counted. A tie goes to the first name in sorted order."""
    cell, patch = patches.containing(cells.points)
    on_tissue = np.count_nonzero(np.bincount(cell)) / max(1, len(cells.points))
    if len(cells.points) >= JUDGED_FROM_CELLS and on_tissue < 0.5:
        raise NoConcepts(f"only {on_tissue:.0%} of its cells lie on tissue, so their scale, origin or file is wrong")
    classes = SlideConcepts(cells.codes, cells.names).recoded(settings.new_names(cells.names))
    if not classes.names or not len(cells.points):
        raise NoConcepts("its file lists no cells for it")
    code, count = classes.codes[cell], len(classes.names)
    votes = np.bincount((patch * count + code)[code != NONE], minlength=len(patches) * count).reshape(-1, count)
    most = votes.max(axis=1)
    enough = (most >= settings.min_count) & (most >= settings.min_share * votes.sum(axis=1) - 1e-9)
    return SlideConcepts(np.where(enough, votes.argmax(axis=1), NONE), classes.names, cells.names)
