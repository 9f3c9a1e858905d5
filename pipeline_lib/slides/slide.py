"""Open any slide, and read it at any scale."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import openslide
import tifffile

from pipeline_lib.slides.general import OpenSlideSource
from pipeline_lib.slides.ome_zarr import OmeZarrSource
from pipeline_lib.slides.picture import PictureSource
from pipeline_lib.slides.source import GLASS, DamagedRegion, Header, Scale, Source, planes_note
from pipeline_lib.slides.tiff import TiffSource
from pipeline_lib.slides.tiff_levels import scales_of, unused_parts
from pipeline_lib.storage.slide_files import PICTURE_SUFFIXES, why_unreadable
from pipeline_lib.study.errors import SlideError
from pipeline_lib.study.settings.slides import FINEST_MPP

# Beyond this, a file's resolution is a printer's default and not a microscope's.
COARSEST_STATED_MPP = 5.0
MOST_REREAD_BLOCKS = 1000
LONGEST_SIDE = 2**20
OVERVIEW_SIDE, BLOCK_SIDE = 2048, 4096
DECODER_ERRORS = (openslide.OpenSlideError, tifffile.TiffFileError, struct.error, ValueError, LookupError, SyntaxError)


@dataclass(frozen=True)
class Overview:
    """The scanned area at low resolution."""

    pixels: np.ndarray
    origin: tuple[int, int]
    downsample: int


@dataclass(frozen=True)
class Slide:
    header: Header
    source: Source

    @property
    def mpp(self) -> float:
        if self.header.mpp is None:
            raise SlideError(
                "no scale", 'it has no usable microns-per-pixel in its metadata. Add it in the "mpp" column'
            )
        return self.header.mpp

    def overview(self, side: int = OVERVIEW_SIDE) -> Overview:
        """Built block by block, so that a slide without a pyramid is never held whole."""
        x, y, width, height = self.header.bounds
        downsample = math.ceil(max(width, height) / side)
        if downsample > 4:
            downsample = 2 ** math.ceil(math.log2(downsample) - 0.25)  # levels and JPEG reduce by powers of two
        pixels = np.empty((math.ceil(height / downsample), math.ceil(width / downsample), 3), np.uint8)
        step = max(1, BLOCK_SIDE // downsample)
        read = self.source.reader(downsample, rows=step * downsample)
        blocks = [
            (row, column) for row in range(0, pixels.shape[0], step) for column in range(0, pixels.shape[1], step)
        ]
        while blocks:  # a damaged block is read again in quarters, to lose little around the damage
            damaged = []
            for row, column in blocks:
                block = np.empty_like(pixels[row : row + step, column : column + step])
                corner = (x + column * downsample, y + row * downsample)
                try:
                    read((*corner, block.shape[1] * downsample, block.shape[0] * downsample), block)
                except DamagedRegion:
                    block[:] = GLASS
                    damaged.append((row, column))
                pixels[row : row + step, column : column + step] = block
            if step * downsample <= 64 or step == 1 or len(damaged) > MOST_REREAD_BLOCKS:
                return Overview(_mended(pixels, damaged, step), (x, y), downsample)
            step = math.ceil(step / 2)
            blocks = [
                (row + down, column + across) for row, column in damaged for down in (0, step) for across in (0, step)
            ]
            blocks = [(row, column) for row, column in blocks if row < pixels.shape[0] and column < pixels.shape[1]]
        return Overview(pixels, (x, y), downsample)


def _mended(pixels: np.ndarray, damaged: list[tuple[int, int]], step: int) -> np.ndarray:
    """Paint damage like its nearest pixels. As glass, the patches on it would go uncounted."""
    from scipy.ndimage import distance_transform_edt

    holes = np.zeros(pixels.shape[:2], bool)
    for row, column in damaged:
        holes[row : row + step, column : column + step] = True
    if holes.mean() > 0.5:
        raise SlideError("damaged", "most of it cannot be decoded")
    if not holes.any():
        return pixels
    return pixels[tuple(distance_transform_edt(holes, return_distances=False, return_indices=True))]


@contextmanager
def open_slide(
    path: str | Path, *, mpp: float | None = None, default_mpp: float | None = None, fast: bool = True
) -> Iterator[Slide]:
    """`mpp` beats the file's scale, and `default_mpp` stands in for none. Without `fast`, OpenSlide reads."""
    try:
        header, source, scales = _open(Path(path), fast=fast)
    except (*DECODER_ERRORS, OSError) as error:
        raise _unreadable(error) from None
    try:
        if max(header.size) > LONGEST_SIDE:
            raise SlideError("too large", f"it is over {LONGEST_SIDE:,} pixels long")
        stated = [
            ((x + y) / 2, where)
            for x, y, where in scales
            if FINEST_MPP <= x <= COARSEST_STATED_MPP and math.isclose(x, y, rel_tol=0.02)
        ]
        choices = [(mpp, "sample sheet"), *stated, (default_mpp, "config")]
        scale, where = next((choice for choice in choices if choice[0]), (None, ""))
        yield Slide(replace(header, mpp=scale, mpp_source=where, file_name=Path(path).name), source)
    finally:
        source.close()


def _unreadable(error: Exception) -> Exception:
    """The system's own errors may pass, so they stay what they are. Decoders raise OSErrors without a number."""
    if isinstance(error, OSError) and error.errno:
        return error
    return SlideError("unreadable", f"it cannot be opened as a slide ({error})")


def _open(path: Path, *, fast: bool) -> tuple[Header, Source, list[Scale]]:
    if reason := why_unreadable(path):
        raise SlideError("unsupported", reason)
    if path.is_dir():
        pyramid = OmeZarrSource(path)
        return pyramid.header(), pyramid, pyramid.scales()
    with path.open("rb") as file:
        is_tiff = file.read(2) in (b"II", b"MM")
    if path.suffix.lower() in PICTURE_SUFFIXES:
        image = PictureSource(path)
        return Header(path.suffix[1:].lower(), image.size, (0, 0, *image.size)), image, []
    vendor = openslide.OpenSlide.detect_format(path)
    if is_tiff and (vendor is None or (vendor == "generic-tiff" and fast)):
        tiff = TiffSource(path)
        name = "ome-tiff" if tiff.file.is_ome else "tiff"
        return Header(name, tiff.size, (0, 0, *tiff.size), note=unused_parts(tiff.file)), tiff, scales_of(tiff.file)
    general = OpenSlideSource(path)
    header, scales = general.header(), general.scales()
    if is_tiff and vendor in ("aperio", "hamamatsu"):  # OpenSlide does not tell of their focal planes
        with suppress(*DECODER_ERRORS), tifffile.TiffFile(path) as pages:
            header = replace(header, note=planes_note(sum(page.shape == pages.pages[0].shape for page in pages.pages)))
    if vendor == "aperio" and fast:
        with suppress(*DECODER_ERRORS):
            tiff = TiffSource(path)
            if tiff.is_jpeg and tiff.size == header.size:
                general.close()
                return header, tiff, scales
            tiff.close()
    return header, general, scales
