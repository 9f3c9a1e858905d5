"""One slide's features as a zarr group.

Each array is one uncompressed chunk. A store is thus five files, any zarr reader opens it, batches are appended as
they come, and training maps it into memory and touches only the rows it samples.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from pipeline_lib.geometry.patches import Patches
from pipeline_lib.storage.files import atomic, read_json, to_json
from pipeline_lib.study.errors import StudyError

FORMAT_VERSION = 1
MAPPED_ABOVE_BYTES = 2**20


class NotFinite(ArithmeticError):
    pass


class StoreWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.attributes: dict[str, Any] = {"format_version": FORMAT_VERSION}
        self.layouts: dict[str, tuple[list[int], np.dtype]] = {}

    def append(self, name: str, rows: np.ndarray) -> None:
        if not np.isfinite(rows).all():
            raise NotFinite(name)
        if name not in self.layouts:
            self.layouts[name] = ([0, *rows.shape[1:]], rows.dtype.newbyteorder("<"))
            (self.folder / name).mkdir(parents=True)
        shape, dtype = self.layouts[name]
        shape[0] += len(rows)
        with _chunk(self.folder / name, len(shape)).open("ab") as file:
            file.write(np.ascontiguousarray(rows, dtype).data)

    def finish(self) -> None:
        """The chunks are on disk already, so zarr only describes them."""
        import zarr  # slow to import, and reading a store has no use for it

        patches, width = self.layouts["features"][0]
        attributes = self.attributes | {"patches": patches, "width": width, "has_coords": "coords" in self.layouts}
        group = zarr.create_group(self.folder, zarr_format=3, attributes=orjson.loads(to_json(attributes)))
        for name, (shape, dtype) in self.layouts.items():
            group.create_array(
                name,
                shape=tuple(shape),
                chunks=tuple(shape),
                dtype=dtype,
                compressors=None,
                chunk_key_encoding={"name": "default", "separator": "."},
                fill_value=np.nan if dtype.kind == "f" else -1,  # a lost chunk must not read as zeros
            )


@contextmanager
def writing_store(path: Path) -> Iterator[StoreWriter]:
    with atomic(path) as scratch:
        writer = StoreWriter(scratch)
        yield writer
        writer.finish()


@dataclass(frozen=True)
class Store:
    path: Path

    @cached_property
    def attributes(self) -> dict[str, Any]:
        attributes = read_json(self.path / "zarr.json")["attributes"]
        if attributes["format_version"] > FORMAT_VERSION:
            raise StudyError(f"{self.path}: written by a newer SlideLogic. Upgrade to read it.")
        return attributes

    def __len__(self) -> int:
        return self.attributes["patches"]

    def array(self, name: str = "features") -> np.ndarray:
        layout = read_json(self.path / name / "zarr.json")
        shape, dtype = tuple(layout["shape"]), np.dtype(layout["data_type"]).newbyteorder("<")
        chunk = _chunk(self.path / name, len(shape))
        size = chunk.stat().st_size
        if size != np.prod(shape) * dtype.itemsize:
            raise StudyError(f"{self.path}: this store is incomplete. Delete it, and it will be made again.")
        return (
            np.memmap(chunk, dtype, "c", shape=shape)
            if size > MAPPED_ABOVE_BYTES
            else np.fromfile(chunk, dtype).reshape(shape)
        )

    @property
    def coords(self) -> np.ndarray | None:
        return np.array(self.array("coords")) if self.attributes["has_coords"] else None

    @property
    def patches(self) -> Patches | None:
        """None for imported features that do not say where their patches lie, or how large they are."""
        coords, side = self.coords, self.attributes["patch_size_level0"]
        return None if coords is None or side is None else Patches(coords, side)

    def placed_patches(self) -> Patches:
        """The patches, for work that must find them on the slide."""
        patches = self.patches
        if patches is None or not self.attributes.get("in_level0", True):
            raise StudyError(
                "The imported features do not say where on the slide their patches lie. "
                'Give the sheet a "coords" column (CLAM) or "mpp" (STAMP), or set features.patch_size_level0.'
            )
        return patches


def _chunk(folder: Path, dimensions: int) -> Path:
    return folder / ("c" + ".0" * dimensions)
