"""The `tiles` stage."""

import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from pipeline_lib.plots.overlays import jpeg, tissue_picture
from pipeline_lib.slides.slide import Overview, open_slide
from pipeline_lib.slides.tiling import lacks_only_scale, tile_slide
from pipeline_lib.stages.slide_jobs import Work, process_slides
from pipeline_lib.study.arrays import write_arrays
from pipeline_lib.study.errors import StudyError
from pipeline_lib.study.files import write_bytes, write_json
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.planning import is_tiled
from pipeline_lib.study.samples import Sample


def tile_slides(plan: Plan, batch: int) -> None:
    samples = [
        sample for sample in plan.batch("tiles", batch) if "tiles" in plan.forced or not is_tiled(plan, sample.slide_id)
    ]
    process_slides(
        partial(_start, plan),
        samples,
        lambda sample, error: _record(plan, sample, status=error.status, reason=error.reason),
    )
    write_json(plan.receipt(f"tiles-{batch}"), plan.batches["tiles"][batch])


def _start(plan: Plan) -> Work:
    return partial(_picture_only if plan.imported else _tile, plan)


def _tile(plan: Plan, sample: Sample) -> None:
    started, settings, slide_id = time.monotonic(), plan.config.tiles, sample.slide_id
    settings = settings.model_copy(update={"threshold": sample.threshold or settings.threshold})
    columns = ["mask", "exclude"] + ["cells"] * (settings.centre == "cells")
    with open_slide(sample.files["path"], mpp=sample.mpp) as slide:
        if lacks_only_scale(slide):
            raise StudyError(
                f'{sample.place}: slide "{slide_id}" has no microns-per-pixel in its metadata. Add it in the "mpp"'
                " column."
            )
        tiling = tile_slide(
            slide, settings, **{name: Path(sample.files[name]) for name in columns if name in sample.files}
        )
    overview, kinds = tiling.overview, {"kept": tiling.patches, **tiling.rejected}
    write_bytes(
        plan.tiles_file(slide_id, ".qc.jpg"),
        jpeg(tissue_picture(overview.pixels, overview.origin, overview.downsample, kinds)),
    )
    write_arrays(plan.tiles_file(slide_id, ".npz"), {kind: patches.coords for kind, patches in kinds.items()})
    _record(
        plan,
        sample,
        **asdict(slide.header),
        overview=_save_overview(plan, slide_id, overview),
        status="ok" if len(tiling.patches) else "no tissue",
        reason="" if len(tiling.patches) else "no patch has enough tissue",
        patch_size_level0=tiling.patches.side,
        rejected={"background": tiling.background} | {cause: len(lost) for cause, lost in tiling.rejected.items()},
        threshold=tiling.threshold,
        tiles_seconds=time.monotonic() - started,
    )


def _picture_only(plan: Plan, sample: Sample) -> None:
    """With imported features, the slide serves for pictures and for placing annotations."""
    with open_slide(sample.files["path"], mpp=sample.mpp) as slide:
        overview = _save_overview(plan, sample.slide_id, slide.overview())
    _record(plan, sample, **asdict(slide.header), overview=overview, status="imported", reason="")


def _save_overview(plan: Plan, slide: str, overview: Overview) -> dict[str, Any]:
    write_bytes(plan.tiles_file(slide, ".jpg"), jpeg(overview.pixels))
    height, width = overview.pixels.shape[:2]
    return {"origin": overview.origin, "downsample": overview.downsample, "size": (width, height)}


def _record(plan: Plan, sample: Sample, **facts: Any) -> None:
    write_json(plan.tiles_file(sample.slide_id, ".json"), {"key": plan.slide_keys["tiles"][sample.slide_id], **facts})
