"""The steps of `tiles`."""

import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from pipeline_lib.features.folder import mask_digest
from pipeline_lib.plots.overlays import jpeg, tissue_picture
from pipeline_lib.slides.colour import profile_name
from pipeline_lib.slides.slide import Overview, open_slide
from pipeline_lib.slides.tiling import lacks_only_scale, tile_slide
from pipeline_lib.stages.batches import Work, process_slides
from pipeline_lib.steps.manifest import READER_VERSION, Thumbnail, TileRecord, find_tiles, tiles_file
from pipeline_lib.steps.slides import PendingSlide, Tiling
from pipeline_lib.storage.arrays import write_arrays
from pipeline_lib.storage.files import write_bytes
from pipeline_lib.study.errors import SlideError, StudyError

MOST_BLURRED = 0.8


def tile_slides(*, settings: Tiling, batch: int) -> None:
    def is_done(slide: PendingSlide) -> bool:
        record = find_tiles(settings.folder, slide.slide_id, slide.key)
        return record is not None and settings.is_done(slide, record.run)

    def record_failure(slide: PendingSlide, error: SlideError) -> None:
        _write_record(settings, slide, status=error.status, reason=error.reason)

    slides = [slide for slide in settings.batches[batch] if not is_done(slide)]
    process_slides(partial(_start, settings), slides, record_failure)


def _start(settings: Tiling) -> Work:
    return partial(_picture_only if settings.picture_only else _tile, settings)


def _tile(settings: Tiling, pending: PendingSlide) -> None:
    started = time.monotonic()
    tiles = settings.tiles.model_copy(update={"threshold": pending.threshold or settings.tiles.threshold})
    outlines: dict[str, Path] = {column: file for column, file in pending.files.items() if column != "path"}
    with open_slide(pending.files["path"], mpp=pending.mpp, default_mpp=pending.default_mpp) as slide:
        if lacks_only_scale(slide):
            raise StudyError(
                f'{pending.place}: slide "{pending.slide_id}" has no microns-per-pixel in its metadata.'
                ' Add it in the "mpp" column, or set slide_mpp for all such slides.'
            )
        tiling, profile = tile_slide(slide, tiles, **outlines), profile_name(slide.source.profile())
    overview, patches = tiling.overview, {"kept": tiling.patches, **tiling.rejected}
    picture = tissue_picture(overview.pixels, overview.origin, overview.downsample, patches)
    write_bytes(tiles_file(settings.folder, pending.slide_id, ".qc.jpg"), jpeg(picture))
    coords = {kind: members.coords for kind, members in patches.items()}
    write_arrays(tiles_file(settings.folder, pending.slide_id, ".npz"), coords)
    _write_record(
        settings,
        pending,
        **asdict(slide.header),
        overview=_save_thumbnail(settings, pending, overview),
        **asdict(tiling.quality),
        **tissue_verdict(len(tiling.patches), blurred=len(tiling.rejected.get("blur", []))),
        colour_profile=profile,
        forced_mask=mask_digest(coords["kept"].astype("<i8").tobytes()) if pending.redo else None,
        patch_size_level0=tiling.patches.side,
        rejected={"background": tiling.background} | {cause: len(lost) for cause, lost in tiling.rejected.items()},
        threshold=tiling.threshold,
        tiles_seconds=time.monotonic() - started,
    )


def tissue_verdict(kept: int, *, blurred: int) -> dict[str, str]:
    if blurred > MOST_BLURRED * (kept + blurred):
        return {"status": "out of focus", "reason": f"{blurred / (kept + blurred):.0%} of its tissue is out of focus"}
    return {"status": "ok"} if kept else {"status": "no tissue", "reason": "no patch has enough tissue"}


def _picture_only(settings: Tiling, pending: PendingSlide) -> None:
    with open_slide(pending.files["path"], mpp=pending.mpp, default_mpp=pending.default_mpp) as slide:
        thumbnail = _save_thumbnail(settings, pending, slide.overview())
    _write_record(settings, pending, **asdict(slide.header), overview=thumbnail, status="imported")


def _save_thumbnail(settings: Tiling, slide: PendingSlide, overview: Overview) -> Thumbnail:
    write_bytes(tiles_file(settings.folder, slide.slide_id, ".jpg"), jpeg(overview.pixels))
    height, width = overview.pixels.shape[:2]
    return Thumbnail(origin=overview.origin, downsample=overview.downsample, size=(width, height))


def _write_record(settings: Tiling, slide: PendingSlide, **fields: Any) -> None:
    record = TileRecord(key=slide.key, run=settings.run, reader_version=READER_VERSION, **fields)
    record.write(tiles_file(settings.folder, slide.slide_id, ".json"))
