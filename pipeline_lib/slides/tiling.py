"""Lay patches of one physical size over a slide's tissue."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np

from pipeline_lib.geometry.annotations import read_annotations
from pipeline_lib.geometry.cells import read_cells
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.slides.focus import measure_focus
from pipeline_lib.slides.glass import refuse_fluorescence
from pipeline_lib.slides.slide import Overview, Slide
from pipeline_lib.slides.tissue import Segmentation, segment
from pipeline_lib.study.errors import SlideError
from pipeline_lib.study.settings.slides import TileSettings

FINEST_SEGMENTATION_UM = 4.0
MOST_PEN = MOST_BLACK = 0.1
MOST_CANDIDATES = 20_000_000


@dataclass(frozen=True)
class Quality:
    """Figures by which a slide is compared with its cohort."""

    focus: float | None = None
    stain_strength: float | None = None
    stain_balance: float | None = None


@dataclass(frozen=True)
class Tiling:
    patches: Patches
    rejected: dict[str, Patches]
    """Patches lost to `pen`, to `blur`, and to the user's exclusions, `excluded`."""
    background: int
    """Patches with too little tissue."""
    overview: Overview
    threshold: float | None = None
    quality: Quality = field(default_factory=Quality)


def tile_slide(
    slide: Slide,
    settings: TileSettings = TileSettings(),
    *,
    mask: Path | None = None,
    exclude: Path | None = None,
    cells: Path | None = None,
) -> Tiling:
    """`mask` replaces the search for tissue; `exclude` removes every patch it touches; `cells` centres the patches."""
    side = max(1, round(settings.patch_um / slide.mpp))
    frame = slide.header.frame
    candidates = (
        _around(read_cells(cells, frame).points, slide, side) if cells else _grid(slide, side, settings.overlap)
    )
    tiling = Tiling(candidates, {}, 0, slide.overview())
    tissue, causes = np.ones(len(candidates)), {}
    if mask:
        outline = read_annotations(mask, frame)
        tissue = outline.shares(candidates, outline.groups)
    elif settings.segment and not cells:
        tissue, pen, found = _tissue_and_pen(tiling.overview, slide.mpp, candidates, settings)
        tiling, causes["pen"] = replace(tiling, threshold=found.threshold), pen > MOST_PEN
        tiling = replace(tiling, quality=Quality(None, *found.stain))
    kept = tissue >= settings.min_tissue - 1e-9
    if exclude:
        outline = read_annotations(exclude, frame)
        causes["excluded"] = kept & ~causes.get("pen", np.False_) & (outline.shares(candidates, outline.groups) > 1e-9)
    for lost in causes.values():
        kept &= ~lost
    focus = measure_focus(slide, Patches(candidates.coords[kept], side))
    tiling = replace(tiling, quality=replace(tiling.quality, focus=focus.figure))
    if "pen" in causes and settings.remove_blur:  # patches that the user chose all stay
        causes["blur"] = np.zeros_like(kept)
        causes["blur"][kept] = focus.blurred
        kept &= ~causes["blur"]
    rejected = {cause: Patches(candidates.coords[lost], side) for cause, lost in causes.items()}
    background = len(candidates) - int(kept.sum()) - sum(map(len, rejected.values()))
    return replace(tiling, patches=Patches(candidates.coords[kept], side), rejected=rejected, background=background)


def lacks_only_scale(slide: Slide) -> bool:
    """A broken or fluorescent slide raises its own error, as a scale would be of no use to it."""
    if slide.header.mpp is None:
        refuse_fluorescence(slide.overview().pixels)
    return slide.header.mpp is None


def _tissue_and_pen(
    overview: Overview, mpp: float, candidates: Patches, settings: TileSettings
) -> tuple[np.ndarray, np.ndarray, Segmentation]:
    pixels, um_per_pixel = overview.pixels, overview.downsample * mpp
    # Single nuclei and red cells look like ink. They blend into their tissue at a coarser scale.
    shrink = min(FINEST_SEGMENTATION_UM, settings.patch_um / 4) / um_per_pixel
    if shrink > 1:
        size = (math.ceil(pixels.shape[1] / shrink), math.ceil(pixels.shape[0] / shrink))
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    across, down = (overview.downsample * overview.pixels.shape[axis] / pixels.shape[axis] for axis in (1, 0))
    found = segment(pixels, across * mpp, settings)
    tissue, pen, black = (
        candidates.shares(mask, origin=overview.origin, scale=(across, down))
        for mask in (found.tissue, found.pen, found.black)
    )
    return np.where(black > MOST_BLACK, 0, tissue), pen, found


def _grid(slide: Slide, side: int, overlap: float) -> Patches:
    """Whole patches within the scanned bounds, in reading order."""
    x, y, width, height = slide.header.bounds
    step = max(1, round(side * (1 - overlap)))
    columns, rows = np.arange(x, x + width - side + 1, step), np.arange(y, y + height - side + 1, step)
    if len(columns) * len(rows) > MOST_CANDIDATES:
        raise SlideError("too large", f"it would have over {MOST_CANDIDATES:,} patches; check its scale")
    if not len(columns) * len(rows):
        raise SlideError("too small", f"at {width} × {height} px it is smaller than one patch of {side} px")
    return Patches(np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2), side)


def _around(centres: np.ndarray, slide: Slide, side: int) -> Patches:
    """Patches at the edge move inwards, so that no cell is lost."""
    x, y, width, height = slide.header.bounds
    centres = centres[((centres >= (x - 1, y - 1)) & (centres <= (x + width, y + height))).all(axis=1)]
    corners = np.rint(centres - side / 2).astype(np.int64).clip((x, y), (x + width - side, y + height - side))
    return Patches(np.unique(corners[:, ::-1], axis=0)[:, ::-1].copy(), side)
