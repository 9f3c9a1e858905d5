"""Bring a store into line with a new tissue mask, embedding only the patches that it lacks."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_lib.features.store import Store, writing_store
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.study.errors import SlideError

ROWS_AT_ONCE = 1024


def rows_in(store: Store, patches: Patches) -> np.ndarray:
    """Each patch's row in the store, or -1."""
    rows = {(x, y): row for row, (x, y) in enumerate(store.placed_patches().coords.tolist())}
    return np.array([rows.get((x, y), -1) for x, y in patches.coords.tolist()], int)


def renew_store(
    store: Store, patches: Patches, embed: Callable[[Patches, Path], Store], attributes: Mapping[str, Any]
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        sources, lacking = [store], Patches(patches.coords[rows_in(store, patches) < 0], patches.side)
        try:
            sources += [embed(lacking, Path(scratch, "added.zarr"))] if len(lacking) else []
        except SlideError as error:
            if error.status != "damaged" or len(lacking) == len(patches):
                raise
        rows = np.stack([rows_in(source, patches) for source in sources])
        origins, rows = rows.argmax(axis=0), rows.max(axis=0)
        origins, rows = origins[rows >= 0], rows[rows >= 0]
        with writing_store(store.path) as writer:
            for name in (name for name in ("coords", "features", "grid") if (store.path / name).exists()):
                arrays = [source.array(name) for source in sources]
                dtype = np.result_type(*arrays)
                for start in range(0, len(rows), ROWS_AT_ONCE):
                    chosen = zip(origins[start : start + ROWS_AT_ONCE], rows[start : start + ROWS_AT_ONCE])
                    writer.append(name, np.stack([arrays[origin][row] for origin, row in chosen], dtype=dtype))
            writer.attributes |= store.attributes | {"damaged": len(patches) - len(rows), **attributes}
