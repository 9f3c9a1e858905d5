"""The steps of `tiles`."""

import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from pipeline_lib.plots.overlays import jpeg, tissue_picture
from pipeline_lib.slides.slide import Overview, open_slide
from pipeline_lib.slides.tiling import lacks_only_scale, tile_slide
from pipeline_lib.stages.batches import Work, process_slides
from pipeline_lib.steps.manifest import Thumbnail, TileRecord, find_tiles, tiles_file
from pipeline_lib.steps.slides import PendingSlide, Tiling
from pipeline_lib.storage.arrays import write_arrays
from pipeline_lib.storage.files import write_bytes
from pipeline_lib.study.errors import SlideError, StudyError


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
    with open_slide(pending.files["path"], mpp=pending.mpp) as slide:
        if lacks_only_scale(slide):
            raise StudyError(
                f'{pending.place}: slide "{pending.slide_id}" has no microns-per-pixel in its metadata.'
                ' Add it in the "mpp" column.'
            )
        tiling = tile_slide(slide, tiles, **outlines)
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
        status="ok" if len(tiling.patches) else "no tissue",
        reason="" if len(tiling.patches) else "no patch has enough tissue",
        patch_size_level0=tiling.patches.side,
        rejected={"background": tiling.background} | {cause: len(lost) for cause, lost in tiling.rejected.items()},
        threshold=tiling.threshold,
        tiles_seconds=time.monotonic() - started,
    )


def _picture_only(settings: Tiling, pending: PendingSlide) -> None:
    with open_slide(pending.files["path"], mpp=pending.mpp) as slide:
        thumbnail = _save_thumbnail(settings, pending, slide.overview())
    _write_record(settings, pending, **asdict(slide.header), overview=thumbnail, status="imported")


def _save_thumbnail(settings: Tiling, slide: PendingSlide, overview: Overview) -> Thumbnail:
    write_bytes(tiles_file(settings.folder, slide.slide_id, ".jpg"), jpeg(overview.pixels))
    height, width = overview.pixels.shape[:2]
    return Thumbnail(origin=overview.origin, downsample=overview.downsample, size=(width, height))


def _write_record(settings: Tiling, slide: PendingSlide, **fields: Any) -> None:
    record = TileRecord(key=slide.key, run=settings.run, **fields)
    record.write(tiles_file(settings.folder, slide.slide_id, ".json"))
