"""Pictures of single patches, cut from the slides at their stored coordinates."""

import base64
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import simplejpeg

from pipeline_lib.geometry.patches import Patches
from pipeline_lib.plots.overlays import jpeg
from pipeline_lib.slides.patches import PatchReader
from pipeline_lib.slides.slide import open_slide
from pipeline_lib.steps.manifest import Manifest

PATCH_SIDE = 112
Place = tuple[str, int]
"""A slide, and a row of its store."""


def data_uri(image: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(image).decode()}"


def placed_patches(manifest: Manifest, slide: str) -> Patches | None:
    """The slide's patches, if it is known where on it they lie."""
    store = manifest.store(slide)
    return store.patches if store.attributes.get("in_level0", True) else None


def thumbnail_pixels(manifest: Manifest, slide: str) -> np.ndarray:
    return simplejpeg.decode_jpeg(manifest.tiles_file(slide, ".jpg").read_bytes())


def patch_pictures(manifest: Manifest, places: Iterable[Place], side: int = PATCH_SIDE) -> dict[Place, np.ndarray]:
    """Those that can be shown. Each slide is opened once."""
    rows_of, pictures = defaultdict(set), dict[Place, np.ndarray]()
    for slide, row in places:
        rows_of[slide].add(row)
    for slide, rows in rows_of.items():
        if manifest.thumbnail(slide) and (patches := placed_patches(manifest, slide)):
            with open_slide(manifest.slide_file(slide)) as opened:
                batch = PatchReader(opened, patches, side).read(sorted(rows))
            pictures |= {(slide, int(row)): pixels for row, pixels in zip(batch.indices, batch.pixels)}
    return pictures


def patch_uris(manifest: Manifest, places: Iterable[Place], side: int = PATCH_SIDE) -> dict[Place, str]:
    return {place: data_uri(jpeg(pixels, 75)) for place, pixels in patch_pictures(manifest, places, side).items()}
