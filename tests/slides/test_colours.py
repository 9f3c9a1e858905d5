"""Every way to store colours gives back the pixels that were written."""

from itertools import product

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from making import grid, retag, section, tissue, write_dicom_series, write_ome_zarr
from pipeline_lib.slides.colour import profile_name
from pipeline_lib.slides.patches import PatchReader
from pipeline_lib.slides.slide import open_slide
from pipeline_lib.study.errors import SlideError

RGB, YCBCR = 2, 6
PICTURES = {
    "with glass": lambda: cv2.resize(section(), (256, 256), interpolation=cv2.INTER_AREA),
    "dense": lambda: np.uint8(0.75 * tissue(256, 256)),
    "blank": lambda: np.full((256, 256, 3), 240, np.uint8),
}
ENCODERS = {
    8: imagecodecs.zlib_encode,
    7: lambda tile: imagecodecs.jpeg8_encode(
        tile, level=98, **({"colorspace": "rgb", "outcolorspace": "rgb"} if tile.ndim == 3 else {})
    ),
    **dict.fromkeys(
        (33003, 33004, 33005, 34712), lambda tile: imagecodecs.jpeg2k_encode(tile, codecformat="j2k", mct=False)
    ),
}


def as_ycbcr(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"))


def blocks(pixels, shape):
    height, width = shape
    return [
        np.ascontiguousarray(pixels[y : y + height, x : x + width])
        for y, x in product(range(0, len(pixels), height), range(0, len(pixels), width))
    ]


def write(path, stored, compression, tag, *, planar=False, encode=None):
    planes = stored.transpose(2, 0, 1) if planar else [stored]
    segments = [(encode or ENCODERS[compression])(block) for plane in planes for block in blocks(plane, (128, 128))]
    tifffile.imwrite(
        path,
        iter(segments),
        shape=(3, 256, 256) if planar else stored.shape,
        dtype="u1",
        compression="zlib",
        photometric="rgb",
        planarconfig="separate" if planar else "contig",
        tile=(128, 128),
        extratags=[(530, "H", 2, (1, 1), False)],
    )
    retag(path, Compression=compression, PhotometricInterpretation=tag)


def pixels_of(path, side=256, **options):
    with open_slide(path) as slide:
        return PatchReader(slide, grid(1, 1, side), side, **options).read([0]).pixels[0]


@pytest.mark.parametrize("picture", PICTURES)
@pytest.mark.parametrize("compression", ENCODERS)
def test_colour_space_by_tag_and_layout(tmp_path, picture, compression):
    truth = PICTURES[picture]()
    for holds, tag, planar in product((RGB, YCBCR), (RGB, YCBCR), (False, True)):
        if holds != tag and (compression == 8 or (picture, holds, compression, planar) == ("dense", RGB, 7, False)):
            continue  # no writer does the first, and the second is beyond telling
        write(tmp_path / "s.tif", as_ycbcr(truth) if holds == YCBCR else truth, compression, tag, planar=planar)
        assert cv2.absdiff(pixels_of(tmp_path / "s.tif"), truth).mean() < 2.5, (holds, tag, planar)


@pytest.mark.parametrize("tag", [RGB, YCBCR])
def test_jfif_tiles_under_either_tag(tmp_path, tag):
    truth = tissue(256, 256)
    write(tmp_path / "s.tif", truth, 7, tag, encode=lambda tile: imagecodecs.jpeg8_encode(tile, 95, subsampling="420"))
    assert cv2.absdiff(pixels_of(tmp_path / "s.tif"), truth).mean() < 4
    with open_slide(tmp_path / "s.tif") as slide:
        assert slide.source.corrects_colours == (tag == RGB)


@pytest.mark.parametrize("converted_twice", [False, True])
def test_a_pyramid_level_in_false_colours_is_not_used(tmp_path, converted_twice):
    truth = tissue(512, 512)
    half = np.ascontiguousarray(as_ycbcr(truth)[::2, ::2])
    with tifffile.TiffWriter(tmp_path / "s.tif") as file:
        for level in (as_ycbcr(truth), as_ycbcr(half) if converted_twice else half):
            tiles = map(ENCODERS[33004], blocks(level, (128, 128)))
            file.write(tiles, shape=level.shape, dtype="u1", tile=(128, 128), compression="zlib", metadata=None)
    retag(tmp_path / "s.tif", Compression=33004)
    with open_slide(tmp_path / "s.tif") as slide:
        assert np.abs(slide.overview(128).pixels.mean((0, 1)) - truth.mean((0, 1))).max() < 3
        assert slide.source.reader(2, rows=1).downsample == (1 if converted_twice else 2)


@pytest.mark.parametrize(("bits", "stated"), [(10, 10), (12, 12), (14, 14), (12, 16), (16, 12), (8, 16)])
@pytest.mark.parametrize("planes", [False, True])
def test_significant_bits(tmp_path, bits, stated, planes):
    truth = tissue(256, 256)
    stored = truth.astype(np.uint16) << (bits - 8)
    tifffile.imwrite(
        tmp_path / "s.ome.tif",
        stored.transpose(2, 0, 1) if planes else stored,
        photometric="minisblack" if planes else "rgb",
        metadata={"SignificantBits": stated},
    )
    assert np.array_equal(pixels_of(tmp_path / "s.ome.tif"), truth)


def test_three_dark_channels_are_fluorescence(tmp_path):
    dark = np.random.default_rng(0).exponential(100, (3, 256, 256)).astype(np.uint16)
    dark[:, :20, :20] = 4000 * np.eye(3)[0, :, None, None]
    tifffile.imwrite(tmp_path / "s.ome.tif", dark, photometric="minisblack")
    with pytest.raises(SlideError, match="fluorescence"):
        pixels_of(tmp_path / "s.ome.tif")


@pytest.mark.parametrize("axes", ["ZYXS", "ZCYX", "CZYX"])
def test_one_plane_of_a_stack_is_used_and_that_is_said(tmp_path, axes):
    stack = np.stack([tissue(256, 256), 255 - tissue(256, 256)])
    arranged = stack.transpose(["ZYXS".index(axis.replace("C", "S")) for axis in axes])
    photometric = "rgb" if "S" in axes else "minisblack"
    tifffile.imwrite(tmp_path / "s.ome.tif", arranged, photometric=photometric, metadata={"axes": axes})
    assert np.array_equal(pixels_of(tmp_path / "s.ome.tif"), stack[0])
    with open_slide(tmp_path / "s.ome.tif") as slide:
        assert "stack of 2 planes" in slide.header.note


@pytest.mark.parametrize(("version", "planes"), [(2, 1), (3, 2)])
def test_ome_zarr(tmp_path, version, planes):
    write_ome_zarr(tmp_path / "s.ome.zarr", tissue(), version, planes)
    assert np.array_equal(pixels_of(tmp_path / "s.ome.zarr", 600), tissue(600, 600))
    with open_slide(tmp_path / "s.ome.zarr") as slide:
        assert (slide.mpp, slide.header.size, bool(slide.header.note)) == (0.5, (896, 672), planes > 1)
        assert np.array_equal(slide.overview(448).pixels, tissue()[::2, ::2])


def test_any_file_of_a_dicom_series_opens_as_the_slide(tmp_path):
    for path in write_dicom_series(tmp_path, tissue(512, 512)):
        assert np.array_equal(pixels_of(path, 512), tissue(512, 512))


@pytest.mark.parametrize(("name", "converter"), [("s.vsi", "bioformats2raw"), ("s.iSyntax", "isyntax2raw")])
def test_unreadable_formats_name_their_converter(tmp_path, name, converter):
    tifffile.imwrite(tmp_path / name, tissue(256, 256))
    with pytest.raises(SlideError, match=converter):
        pixels_of(tmp_path / name)


def test_a_colour_profile_is_applied_on_request(tmp_path):
    truth, srgb = tissue(256, 256), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    tifffile.imwrite(tmp_path / "s.tif", truth[..., ::-1], tile=(128, 128), iccprofile=swapped)
    assert np.array_equal(pixels_of(tmp_path / "s.tif"), truth[..., ::-1])
    assert cv2.absdiff(pixels_of(tmp_path / "s.tif", colour_profile=True), truth).max() <= 1
    assert len({profile_name(profile) for profile in (srgb, swapped, None)}) == 3
