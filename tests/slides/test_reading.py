import os
import signal
from dataclasses import replace

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from making import damage_tiles, grid, section, signal_raiser, tissue
from pipeline_lib.demo.svs import write_svs
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.slides.isolation import isolated
from pipeline_lib.slides.patches import PatchReader
from pipeline_lib.slides.slide import open_slide
from pipeline_lib.slides.source import over_glass
from pipeline_lib.slides.stain import Macenko
from pipeline_lib.slides.tiff import TiffSource
from pipeline_lib.slides.tiling import tile_slide
from pipeline_lib.study.errors import SlideError, StudyError


def read(path, patches, size=224, threads=2, **options):
    with open_slide(path, **options) as slide:
        return np.concatenate([batch.pixels for batch in PatchReader(slide, patches, size).batches(5, threads=threads)])


def by_openslide(path, patches, size=224):
    with openslide.OpenSlide(path) as slide:
        regions = [
            slide.read_region(corner, 0, (patches.side,) * 2).convert("RGB") for corner in patches.coords.tolist()
        ]
    return np.stack([region.resize((size, size), Image.Resampling.LANCZOS) for region in regions])


def test_real_svs_with_shared_tables_and_rgb_tiles_equals_openslide(data):
    path = data / "scanner" / "CMU-1-Small-Region.svs"
    with open_slide(path) as slide:
        assert isinstance(slide.source, TiffSource)
        patches = tile_slide(slide).patches
    assert 30 < len(patches) < 90
    assert np.array_equal(read(path, patches), by_openslide(path, patches))


@pytest.mark.parametrize(
    ("mpp", "side", "tolerance"), [(0.5, 224, 0), (0.499, 224, 0), (0.25, 448, 2), (0.2527, 443, 2.5), (0.345, 325, 2)]
)
def test_every_scale_gives_the_same_physical_patch_as_openslide(tmp_path, mpp, side, tolerance):
    write_svs(tmp_path / "s.svs", section(0.25)[600:2500, 600:2500], mpp=mpp)
    with open_slide(tmp_path / "s.svs") as slide:
        patches = tile_slide(slide).patches
    assert patches.side == side
    reference = by_openslide(tmp_path / "s.svs", patches).astype(int)
    for fast in (True, False):
        assert np.abs(read(tmp_path / "s.svs", patches, fast=fast) - reference).mean() <= tolerance


def test_a_coarser_level_is_used_where_there_is_one(tmp_path):
    write_svs(tmp_path / "s.svs", section()[:1792, :1792], mpp=0.125)
    with openslide.OpenSlide(tmp_path / "s.svs") as slide:
        expected = slide.read_region((896, 896), 1, (224, 224)).convert("RGB")
    assert np.array_equal(read(tmp_path / "s.svs", grid(2, 2, 896))[3], expected)


def _ome(path, pixels, **options):
    scale = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 500, "PhysicalSizeYUnit": "nm"}
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(pixels, tile=(128, 128), subifds=1, metadata=scale, **options)
        file.write(
            pixels[:, ::2, ::2] if pixels.shape[0] == 3 else pixels[::2, ::2], tile=(128, 128), subfiletype=1, **options
        )


WRITERS = {
    "a.ome.tif": lambda path, pixels: _ome(path, pixels, compression="zlib"),
    "planar.ome.tif": lambda path, pixels: _ome(
        path, pixels.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    ),
    "channels.ome.tif": lambda path, pixels: _ome(path, pixels.transpose(2, 0, 1), photometric="minisblack"),
    "strips.tif": lambda path, pixels: tifffile.imwrite(path, pixels, rowsperstrip=50, compression="lzw"),
    "deep.tif": lambda path, pixels: tifffile.imwrite(path, pixels.astype(np.uint16) * 257),
    "flat.tif": lambda path, pixels: tifffile.imwrite(path, pixels, tile=(256, 256)),
    "a.png": lambda path, pixels: Image.fromarray(pixels).save(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats_give_their_own_pixels(tmp_path, name):
    pixels = tissue()
    WRITERS[name](tmp_path / name, pixels)
    assert np.array_equal(read(tmp_path / name, Patches(np.array([[660, 448]]), 224))[0], pixels[448:672, 660:884])
    with open_slide(tmp_path / name) as slide:
        assert slide.header.mpp == (0.5 if "ome" in name else None)
        assert slide.overview(224).pixels.shape == (168, 224, 3)


@pytest.mark.parametrize(
    ("per_centimetre", "expected"),
    [((20_000, 20_000), 0.5), ((10, 10), None), ((28, 28), None), ((20_000, 40_000), None)],
)
def test_absurd_scales_are_not_believed_and_the_sheet_wins(tmp_path, per_centimetre, expected):
    tifffile.imwrite(
        tmp_path / "s.tif", tissue(), tile=(256, 256), resolution=per_centimetre, resolutionunit="centimeter"
    )
    with open_slide(tmp_path / "s.tif") as stated, open_slide(tmp_path / "s.tif", mpp=0.3) as overridden:
        assert (stated.header.mpp, overridden.mpp) == (expected, 0.3)


def test_unscanned_areas_are_glass(tmp_path):
    tiles = (None if at == 1 else tissue(256, 256) for at in range(4))
    tifffile.imwrite(tmp_path / "s.tif", tiles, shape=(512, 512, 3), dtype="uint8", tile=(256, 256), compression="jpeg")
    pixels = read(tmp_path / "s.tif", grid(3, 1, 256), 256)
    assert [each.min() == 255 for each in pixels] == [False, True, True]
    assert over_glass(np.array([[[0, 0, 0, 0], [9, 9, 9, 255]]], np.uint8)).tolist() == [[[255] * 3, [9] * 3]]


@pytest.mark.parametrize("fast", [True, False])
def test_a_damaged_tile_costs_only_its_patches(tmp_path, fast):
    write_svs(tmp_path / "s.svs", tissue(), mpp=0.5, tile=224, levels=(1,))
    whole = read(tmp_path / "s.svs", grid(4, 3, 224))
    damage_tiles(tmp_path / "s.svs", [5])
    assert np.array_equal(read(tmp_path / "s.svs", grid(4, 3, 224), fast=fast), np.delete(whole, 5, axis=0))
    with open_slide(tmp_path / "s.svs", fast=fast) as slide:
        assert len(tile_slide(slide).patches) == 12


def test_bounds_are_honoured(tmp_path):
    write_svs(tmp_path / "s.svs", tissue(), mpp=0.5)
    with open_slide(tmp_path / "s.svs") as slide:
        bounded = replace(slide, header=replace(slide.header, bounds=(100, 50, 500, 300)))
        assert tile_slide(bounded).patches.coords.tolist() == [[100, 50], [324, 50]]


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("test3-DAPI-2-(387).ndpi", "fluorescence"),
        ("tcga-cr-7395-01a-01-ts1.svs", "no scale"),
        ("small_dicom.dcm", "unreadable"),
        ("sm_image.dcm", "too small"),
    ],
)
def test_real_files_are_refused_by_name(data, name, status):
    with pytest.raises(SlideError) as caught, open_slide(data / "scanner" / name) as slide:
        tile_slide(slide)
    assert caught.value.status == status


def test_real_jpeg_2000_equals_openslide(data):
    path, patches = data / "scanner" / "tcga-cr-7395-01a-01-ts1.svs", Patches(np.array([[2000, 1500]]), 224)
    assert np.array_equal(read(path, patches), by_openslide(path, patches))


@pytest.mark.parametrize("name", ["s.svs", "s.tif", "s.png", "s.ndpi"])
@pytest.mark.parametrize("kept", [0, 9, 5000])
def test_truncated_files_fail_as_slides(tmp_path, name, kept):
    (
        Image.fromarray(tissue()).save(tmp_path / name)
        if name == "s.png"
        else write_svs(tmp_path / name, tissue(), mpp=0.5)
    )
    os.truncate(tmp_path / name, kept)
    with pytest.raises(SlideError), open_slide(tmp_path / name, mpp=0.5) as slide:
        tile_slide(slide)


def test_a_crash_costs_one_item_and_a_kill_blames_none():
    start = signal_raiser
    outcomes = list(isolated(start, [signal.SIGWINCH, signal.SIGSEGV, signal.SIGWINCH]))
    assert [getattr(each, "status", each) for each in outcomes] == [None, "crashed", None]
    with pytest.raises(StudyError, match="memory"):
        list(isolated(start, [signal.SIGKILL]))


def test_macenko_brings_two_stainings_together():
    pixels = tissue()
    faded = (240 * (pixels / 240) ** np.array([0.6, 0.7, 0.55])).clip(0, 255).astype(np.uint8)
    one, other = (Macenko.fit(each)(each[None])[0] for each in (pixels, faded))
    assert cv2.absdiff(one, other).mean() < 0.3 * cv2.absdiff(pixels, faded).mean()
