import logging
from pathlib import Path

import pytest
from PIL import Image, ImageCms

from making import tissue
from pipeline_lib.check.preflight import check_study
from pipeline_lib.study.config import parse_config
from studies import planned

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SCANNER = SRGB.replace("sRGB".encode("utf-16-be"), "Scan".encode("utf-16-be"))


@pytest.mark.parametrize(("profiles", "differ"), [((SRGB, None), False), ((SCANNER, SRGB), True)], ids=["alike", "not"])
def test_differing_colour_profiles_are_reported(caplog, profiles, differ):
    for name, profile in zip("ab", profiles):
        Image.fromarray(tissue(64, 64)).save(f"{name}.png", icc_profile=profile)
    Path("s.tsv").write_text("path\na.png\nb.png")
    with caplog.at_level(logging.WARNING):
        check_study(settings=planned(parse_config({"samples": "s.tsv", "slide_mpp": 0.5}), targets=["tiles"]).check)
    assert ("features.colour_profile" in caplog.text) == differ
