"""The steps of `features` that fill stores."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from pipeline_lib.features.folder import Outcome, mask_digest
from pipeline_lib.features.renewing import renew_store
from pipeline_lib.features.store import Store
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.stages.batches import Work, process_slides
from pipeline_lib.stages.progress import PROGRESS
from pipeline_lib.steps.manifest import READER_VERSION, TileRecord, find_outcome, find_tiles, tiles_file
from pipeline_lib.steps.slides import Download, Embedding, PendingSlide
from pipeline_lib.storage.arrays import Arrays
from pipeline_lib.storage.files import remove, write_json
from pipeline_lib.study.errors import SlideError


def download_weights(*, settings: Download, weights: Path) -> None:
    from pipeline_lib.features.weights import fetch_same_weights, fetch_weights

    if packaged := settings.packaged:
        found = fetch_same_weights(settings.features, packaged.weight_revision, packaged.weights_checksum)
    else:
        found = fetch_weights(settings.features)
    write_json(weights, asdict(found))


def embed_slides(*, settings: Embedding, weights: Path, batch: int, device: str, threads: int) -> None:
    slides, patch_sizes = [], {}
    for slide in _still_to_do(settings, batch):
        tiles = _tiles(settings, slide)
        if tiles and tiles.status == "ok" and tiles.patch_size_level0:
            slides.append(slide)
            patch_sizes[slide.slide_id] = tiles.patch_size_level0
    start = partial(_start_embedding, settings, patch_sizes, weights, device, threads)
    process_slides(start, slides, partial(_record_failure, settings))


def import_slides(*, settings: Embedding, batch: int) -> None:
    slides = _still_to_do(settings, batch)
    process_slides(partial(_start_importing, settings), slides, partial(_record_failure, settings))


def _still_to_do(settings: Embedding, batch: int) -> list[PendingSlide]:
    def is_done(slide: PendingSlide) -> bool:
        tiles = None if settings.imported else _tiles(settings, slide)
        outcome = find_outcome(settings.folder, slide.slide_id, slide.key, tiles)
        return outcome is not None and settings.is_done(slide, outcome.run)

    return [slide for slide in settings.batches[batch] if not is_done(slide)]


def _tiles(settings: Embedding, slide: PendingSlide) -> TileRecord | None:
    return find_tiles(settings.tiles_folder, slide.slide_id, slide.tiles_key)


def _record_failure(settings: Embedding, slide: PendingSlide, error: SlideError) -> None:
    failure = Outcome(key=slide.key, run=settings.run, status=error.status, reason=error.reason)
    failure.write(settings.folder.failure(slide.slide_id))


@contextmanager
def _new_store(settings: Embedding, slide: PendingSlide) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Its path, and the attributes by which it is found again."""
    folder = settings.folder
    marks = {"slide_id": slide.slide_id, "key": slide.key, "run": settings.run, "reader_version": READER_VERSION}
    yield folder.store(slide.slide_id, slide.key), marks
    folder.give_name(slide.slide_id, slide.key)
    remove(folder.failure(slide.slide_id))


def _start_embedding(
    settings: Embedding, patch_sizes: dict[str, int], weights: Path, device: str, threads: int
) -> Work:
    # Imported in the child, so that the process that watches it stays small and starts at once.
    from pipeline_lib.features.embed import embed_slide
    from pipeline_lib.slides.slide import open_slide
    from pipeline_lib.stages.set_encoder import SetEncoder

    def patches_of(slide: str) -> Patches:
        return Patches(Arrays(tiles_file(settings.tiles_folder, slide, ".npz"))["kept"], patch_sizes[slide])

    total = sum(len(patches_of(slide)) for slide in patch_sizes)
    set_encoder = SetEncoder(settings, weights, device, patches=total)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed process would leak
    bar = tqdm(desc="Embedding", total=total, unit="patch", **PROGRESS)

    def can_be_renewed(stored: Outcome, revision: str) -> bool:
        """Stain normalisation is fitted to all patches together, so none of its rows can stay."""
        return settings.features.stain == "none" and stored.weight_revision == revision

    def embed(pending: PendingSlide) -> None:
        patches = patches_of(pending.slide_id)
        with (
            open_slide(pending.files["path"], mpp=pending.mpp, default_mpp=pending.default_mpp) as slide,
            _new_store(settings, pending) as (path, marks),
        ):
            encoder = set_encoder.for_slide(slide, patches)
            marks["mask"] = mask = mask_digest(patches.coords.astype("<i8").tobytes())
            stored = settings.folder.outcome(pending.slide_id, pending.key)
            if stored and stored.patches:
                unchanged = settings.folder.follows_mask(pending.slide_id, pending.key, mask)
                marks["new_mask"] = stored.new_mask if unchanged else mask

            def embed_into(chosen: Patches, store: Path) -> Store:
                return embed_slide(
                    slide, chosen, encoder, store, threads=threads, attributes=marks, progress=bar.update
                )

            if stored and stored.patches and not pending.redo and can_be_renewed(stored, encoder.weights.revision):
                renew_store(Store(path), patches, embed_into, marks)
            else:
                embed_into(patches, path)
        if pending.slide_id == next(reversed(patch_sizes)):
            bar.close()

    return embed


def _start_importing(settings: Embedding) -> Work:
    from pipeline_lib.features.importing import import_features

    def import_slide(slide: PendingSlide) -> None:
        tiles = _tiles(settings, slide)
        with _new_store(settings, slide) as (path, marks):
            import_features(
                slide.files["features"],
                path,
                coords=slide.files.get("coords"),
                slide_mpp=slide.mpp or (tiles.mpp if tiles else None) or slide.default_mpp,
                patch_size_level0=settings.features.patch_size_level0,
                attributes=marks,
            )

    return import_slide
