"""From a slide's patches to its store."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline_lib.features.encoder import Encoder
from pipeline_lib.features.store import NotFinite, Store, writing_store
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.slides.patches import Batch, PatchReader, prefetch
from pipeline_lib.slides.slide import Slide
from pipeline_lib.slides.stain import Macenko
from pipeline_lib.study.errors import SlideError

STAIN_SAMPLE = 64


def embed_slide(
    slide: Slide,
    patches: Patches,
    encoder: Encoder,
    path: Path,
    *,
    threads: int = 1,
    attributes: Mapping[str, Any] = {},
    progress: Callable[[int], object] = lambda patches: None,
) -> Store:
    """Patches that cannot be decoded are left out, and counted in the attribute `damaged`."""
    started = time.monotonic()
    reader = PatchReader(slide, patches, encoder.side, colour_profile=encoder.settings.colour_profile)
    try:
        with writing_store(path) as store, _one_torch_thread():
            kept = 0
            for indices, outputs in _embedded(reader, encoder, threads):
                for name, rows in zip(("coords", "features", "grid"), (patches.coords[indices], *outputs)):
                    store.append(name, rows)
                kept += len(indices)
                progress(len(indices))
            if not kept:
                raise SlideError("damaged", "none of its patches can be decoded")
            scale = {"patch_size_level0": patches.side, "mpp": slide.mpp * patches.side / encoder.size}
            store.attributes |= {**encoder.description, **scale, "slide_mpp": slide.mpp, "patch_size": encoder.size}
            store.attributes |= {"damaged": len(patches) - kept, "seconds": time.monotonic() - started, **attributes}
    except NotFinite:
        if encoder.precision == "float32":
            raise SlideError("not finite", "the backbone gave infinite or undefined features, in float32 too") from None
        return embed_slide(
            slide, patches, encoder.in_precision("float32"), path, threads=threads, attributes=attributes
        )
    return Store(path)


def _embedded(reader: PatchReader, encoder: Encoder, threads: int) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    restain = _stain_normaliser(reader) if encoder.settings.stain == "macenko" else None

    def read(run: range) -> Batch:
        batch = reader.read(run)
        return Batch(batch.indices, restain(batch.pixels)) if restain and len(batch.indices) else batch

    def embed(batch: Batch) -> tuple[np.ndarray, list[np.ndarray]]:
        return batch.indices, encoder(batch.pixels)

    runs = reader.runs(encoder.batch_size)
    if encoder.device.type == "cuda":  # two callers, so that one batch is queued while the other runs
        results = prefetch(embed, prefetch(read, runs, threads=threads), threads=2)
    else:  # each core reads and embeds its own batch, and none waits for another
        results = prefetch(lambda run: embed(read(run)), runs, threads=threads)
    return (result for result in results if len(result[0]))


def _stain_normaliser(reader: PatchReader) -> Macenko:
    try:
        return Macenko.fit(reader.read_spread(STAIN_SAMPLE).pixels[:, ::2, ::2])
    except ValueError as error:
        raise SlideError("no stain", f"its stain cannot be normalised: {error}") from None


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
