import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.filters import threshold_otsu

from making import grid, section, tissue
from pipeline_lib.slides.slide import open_slide
from pipeline_lib.slides.tiling import tile_slide
from pipeline_lib.slides.tissue import otsu_threshold, segment
from pipeline_lib.study.settings.slides import TileSettings

UM = 8
INKS = {
    "green": (30, 130, 90),
    "blue": (30, 60, 190),
    "black": (30, 30, 35),
    "red": (200, 25, 45),
    "orange": (245, 140, 30),
    "purple": (130, 40, 160),
}


def glass(colour=(240, 239, 241)):
    return (np.array(colour) + np.random.default_rng(0).normal(0, 1, (400, 500, 3))).clip(0, 255).astype(np.uint8)


def with_section(picture, strength=1.0):
    small = cv2.resize(section(), None, fx=0.5 / UM, fy=0.5 / UM, interpolation=cv2.INTER_AREA)
    truth = np.zeros(picture.shape[:2], bool)
    place = np.s_[100 : 100 + small.shape[0], 100 : 100 + small.shape[1]]
    truth[place] = small[..., 1] < 225
    picture[place] = picture[place] * (small / np.array([243, 242, 244])).clip(max=1) ** strength
    return picture, truth


def overlap(one, other):
    return (one & other).sum() / (one | other).sum()


@pytest.mark.parametrize(
    "colour", [(240, 239, 241), (255, 255, 255), (215, 212, 200), (200, 205, 215), (235, 235, 205), (238, 215, 228)]
)
def test_blank_glass_has_no_tissue_and_tinted_glass_hides_none(colour):
    assert not segment(glass(colour), UM).tissue.any()
    picture, truth = with_section(glass(colour))
    assert overlap(segment(picture, UM).tissue, truth) > 0.95


def test_tissue_without_glass_is_not_cut_in_half():
    assert segment(cv2.resize(tissue(), None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA), 4).tissue.mean() > 0.99


def test_pale_tissue_is_kept_beside_strong_dab():
    picture, truth = with_section(glass(), strength=0.3)
    picture[300:380, 50:450] = np.random.default_rng(0).integers(-20, 20, (80, 400, 1)) + np.array([140, 95, 55])
    truth[300:380, 50:450] = True
    assert overlap(segment(picture, UM).tissue, truth) > 0.95


def test_black_padding_and_a_coverslip_edge_are_not_tissue():
    picture, truth = with_section(glass())
    picture[:, 400:] = 0
    cv2.line(picture, (20, 0), (60, 400), (120, 120, 122), 5)
    assert overlap(segment(picture, UM).tissue, truth) > 0.95


def test_unscanned_white_beside_pink_glass_is_no_pen():
    picture, truth = with_section(glass((236, 216, 226)))
    picture[:, 350:] = 255
    found = segment(picture, UM)
    assert overlap(found.tissue, truth) > 0.95 and not found.pen.any()


def test_fat_and_a_tiny_biopsy_count():
    picture = glass()
    picture[100:201:12, 100:197] = picture[100:197, 100:201:12] = picture[300:315, 300:315] = (225, 160, 200)
    found = segment(picture, UM).tissue
    assert found[105:190, 105:190].all() and found[303:312, 303:312].all()
    assert segment(picture, UM, TileSettings(max_hole_um2=0)).tissue[105:190, 105:190].mean() < 0.9


@pytest.mark.parametrize("ink", INKS)
@pytest.mark.parametrize("beside_tissue", [False, True])
def test_pen_of_any_colour(ink, beside_tissue):
    picture, truth = with_section(glass()) if beside_tissue else (glass(), np.zeros((400, 500), bool))
    cv2.ellipse(picture, (230, 190), (200, 160), 0, 0, 300, INKS[ink], 24)
    found = segment(cv2.GaussianBlur(picture, (3, 3), 0), UM)
    assert (found.tissue != truth).sum() < 800
    assert found.pen.sum() > 20_000


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("pen_markings_he/pen_green", 0.02),
        ("pen_markings_he/pen_red", 0.3),
        ("coverslip_edge_he/coverslip_edge", 0.1),
        ("coverslip_edge_ihc/coverslip_edge", 0.02),
    ],
)
def test_real_artefacts_stay_out(data, name, most):
    picture = np.asarray(Image.open(data / "thumbnails" / f"{name}.png").convert("RGB"))
    artefact = np.asarray(Image.open(data / "thumbnails" / f"{name}_mask.png").convert("L")) > 0
    found = segment(picture, 25_000 / max(picture.shape)).tissue
    assert found[artefact].mean() < most
    assert found.mean() > 0.03


def test_own_mask_exclusions_overlap_and_cells(tmp_path):
    Image.fromarray(tissue()).save(tmp_path / "s.png")
    Image.fromarray(np.uint8([[255, 255, 0, 0]] * 3)).save(tmp_path / "mask.png")
    (tmp_path / "out.geojson").write_text('{"type": "Polygon", "coordinates": [[[1, 1], [9, 1], [9, 9], [1, 1]]]}')
    (tmp_path / "cells.csv").write_text("x,y,class\n300,300,a\n2,2,a\n")
    with open_slide(tmp_path / "s.png", mpp=0.5) as slide:
        tiling = tile_slide(slide, mask=tmp_path / "mask.png", exclude=tmp_path / "out.geojson")
        assert (len(tiling.patches), tiling.rejected["excluded"].coords.tolist(), tiling.background) == (5, [[0, 0]], 6)
        assert len(tile_slide(slide, TileSettings(overlap=0.5)).patches) == 7 * 5
        assert tile_slide(slide, TileSettings(size=20), cells=tmp_path / "cells.csv").patches.coords.tolist() == [
            [0, 0],
            [290, 290],
        ]


@given(st.integers(0, 2**16))
def test_otsu_equals_scikit_images(seed):
    random = np.random.default_rng(seed)
    values = np.r_[random.normal(0.01, 0.004, 3000), random.normal(0.06, 0.02, 2000)].astype(np.float32).clip(max=0.1)
    assert otsu_threshold(values) == pytest.approx(threshold_otsu(values), abs=1e-6)


@pytest.mark.parametrize("ink", [(25, 25, 60), (45, 30, 50), (20, 60, 50), (200, 25, 45), (110, 30, 140)])
@pytest.mark.parametrize("beside_tissue", [False, True])
def test_ink_that_fades_leaves_no_tissue(ink, beside_tissue):
    picture, truth = with_section(glass()) if beside_tissue else (glass(), np.zeros((400, 500), bool))
    stroke = cv2.ellipse(np.zeros((400, 500)), (230, 190), (200, 160), 0, 0, 300, 1, 24)
    opacity = cv2.GaussianBlur(stroke * np.linspace(1, 0.1, 500), (0, 0), 1)[..., None]
    found = segment((picture * (1 - opacity) + np.array(ink) * opacity).astype(np.uint8), UM)
    assert (found.tissue != truth).sum() < 600 and found.tissue.any() == beside_tissue


@pytest.mark.parametrize("colour", [(190, 35, 55), (50, 35, 30), (35, 32, 34)], ids=["blood", "melanin", "soot"])
def test_pools_of_blood_and_pigment_are_tissue(colour):
    picture, truth = with_section(glass())
    pool = cv2.ellipse(np.zeros((400, 500), np.uint8), (177, 156), (30, 20), 20, 0, 360, 1, cv2.FILLED) > 0
    for x in range(150, 205, 9):  # vessels that run into it
        pool[128:184, x] = True
    picture[pool] = (np.random.default_rng(0).uniform(0.8, 1.25, (pool.sum(), 1)) * colour).clip(0, 255)
    found = segment(picture, UM)
    assert found.tissue[pool].mean() > 0.95 and not found.pen.any() and overlap(found.tissue, truth) > 0.95


@pytest.mark.parametrize("strength", [1, 0.3])
def test_a_needle_biopsy_is_no_stroke(strength):
    core = cv2.resize(tissue(), None, fx=0.5 / UM, fy=0.5 / UM, interpolation=cv2.INTER_AREA)
    picture = glass()
    picture[100:142, 20:468] = 240 * (np.tile(core, (1, 8, 1)) / 243) ** strength
    assert segment(picture, UM).tissue[102:140, 22:466].all()


def tiled(path, pixels, mpp=0.5, **settings):
    Image.fromarray(pixels).save(path, compress_level=0)
    with open_slide(path, mpp=mpp) as slide:
        return tile_slide(slide, TileSettings(**settings))


def test_black_padding_is_not_pen_and_no_black_patch_is_kept(tmp_path):
    pixels = np.pad(tissue(), ((0, 448), (0, 448), (0, 0)))
    pixels[224:448, 224:448] = 12
    tiling = tiled(tmp_path / "s.png", pixels)
    assert tiling.rejected["pen"].coords.tolist() == [[224, 224]]
    assert len(tiling.patches) == 11 and [224, 224] not in tiling.patches.coords.tolist()


@pytest.mark.parametrize("sigma", [6, 16])
def test_a_blurred_region_is_dropped_and_lowers_the_focus(tmp_path, sigma):
    sharp = np.tile(tissue(), (1, 2, 1))
    blurred = cv2.GaussianBlur(sharp, (0, 0), sigma)
    half = tiled(tmp_path / "s.png", np.hstack([sharp[:, :896], blurred[:, 896:]]))
    assert half.patches.coords[:, 0].max() < 896 and len(half.patches) == len(half.rejected["blur"]) == 12
    kept = tiled(tmp_path / "s.png", blurred, remove_blur=False)
    assert len(kept.patches) == 24 and kept.quality.focus < 0.25 < tiled(tmp_path / "s.png", sharp).quality.focus


def test_a_blurred_region_between_sampled_fields_is_followed_to_its_edge(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline_lib.slides.focus.FIRST_FIELDS", 8)
    pixels = np.tile(tissue(), (2, 2, 1))
    pixels[448:1120, 448:1344] = cv2.GaussianBlur(pixels, (0, 0), 8)[448:1120, 448:1344]
    lost = tiled(tmp_path / "s.png", pixels).rejected["blur"].coords
    assert lost.tolist() == (grid(4, 3, 224).coords + 448).tolist()


def test_fat_mucus_and_pale_stroma_are_in_focus(tmp_path):
    fat = np.full((672, 896, 3), 242, np.uint8)
    for x, y in np.random.default_rng(0).integers(0, 896, (70, 2)).tolist():
        cv2.circle(fat, (x, y), 70, (215, 150, 195), 4)
    haze = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 60, (672, 896)), (0, 0), 12)[..., None]
    mucus, pale = np.uint8(haze + np.array([215, 205, 228])), np.uint8(243 * (tissue() / 243) ** 0.25)
    pixels = cv2.GaussianBlur(np.vstack([np.hstack([tissue(), fat]), np.hstack([mucus, pale])]), (0, 0), 0.7)
    tiling = tiled(tmp_path / "s.png", pixels)
    assert not len(tiling.rejected["blur"]) and len(tiling.patches) >= 44


def test_real_slides_are_in_focus(data):
    for name in ("CMU-1-Small-Region.svs", "tcga-cr-7395-01a-01-ts1.svs"):
        with open_slide(data / "scanner" / name, mpp=0.5) as slide:
            tiling = tile_slide(slide)
        assert tiling.quality.focus > 0.6 and not len(tiling.rejected["blur"])
