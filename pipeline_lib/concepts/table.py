"""Concepts from a ready table."""

import numpy as np

from pipeline_lib.concepts.maps import NONE, NoConcepts, SlideConcepts, SlideInput
from pipeline_lib.geometry.cells import table_points
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.settings.concepts import TableMap
from pipeline_lib.tables.reading import Table, read_table
from pipeline_lib.tables.values import is_missing


def assign(settings: TableMap, slide: SlideInput) -> SlideConcepts:
    table = read_table(slide.require_file(), ["x", "y", "concept"])
    names, codes = np.unique(np.array(table.values("concept"), str), return_inverse=True)
    final = [None if is_missing(old) else new for old, new in zip(names, settings.new_names(names.tolist()))]
    given = SlideConcepts(codes, names.tolist()).recoded(final)
    if table.find("x") is None:
        if len(table.rows) != len(slide.store):
            raise StudyError(
                f"{table.name}: {len(table.rows)} rows for {len(slide.store)} patches. Give one each, or x and y."
            )
        return given
    row, patch = _matches(table, slide)
    if len(np.unique(row)) < 0.5 * min(len(table.rows), len(slide.store)):
        raise NoConcepts("most rows of its table lie on no patch, so their scale, origin or file is wrong")
    row, patch = row[given.codes[row] != NONE], patch[given.codes[row] != NONE]
    result = np.full(len(slide.store), NONE, np.int16)
    result[patch] = given.codes[row]
    if (clash := np.flatnonzero(result[patch] != given.codes[row])).size:
        raise StudyError(
            f"{table.place(row[clash[0]])}: another row gives this patch another concept. Keep one per patch."
        )
    return SlideConcepts(result, given.names, given.source_names)


def _matches(table: Table, slide: SlideInput) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of row and patch. A row on a patch's corner means that patch alone, even where patches overlap."""
    points, coords = table_points(table).reshape(-1, 2), slide.store.coords
    corners = {} if coords is None else {corner: at for at, corner in enumerate(map(tuple, coords.tolist()))}
    patch = np.array([corners.get(point, NONE) for point in map(tuple, points.tolist())], int)
    if (patch != NONE).any() and ((patch != NONE).mean() > 0.5 or slide.store.patches is None):
        return np.flatnonzero(patch != NONE), patch[patch != NONE]
    return slide.patches.containing(points)
