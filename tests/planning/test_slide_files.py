"""Slides of several files, the study's scale, and what an upgrade does to stored results."""

from pathlib import Path

import imagecodecs
import pytest
import tifffile

from making import grid, retag, store, tissue, write_dicom_series, write_ome_zarr
from pipeline_lib.stages.checksums import checksum_slides
from pipeline_lib.study.config import parse_config
from pipeline_lib.study.errors import StudyError
from studies import planned


def plan(*paths, targets=("features",), **config):
    Path("s.tsv").write_text("\n".join(["path", *map(str, paths)]))
    return planned(parse_config({"samples": "s.tsv", "features": {"backbone": "resnet18"}, **config}), targets=targets)


def mirax():
    Path("m").mkdir()
    Path("m.mrxs").write_bytes(b"preview")
    Path("m/Data0000.dat").write_bytes(bytes(50_000))
    return Path("m.mrxs"), Path("m/Data0000.dat")


def vms():
    Path("v.vms").write_text("[Virtual Microscope Specimen]\nImageFile=v.jpg\n")
    Path("v.jpg").write_bytes(bytes(50_000))
    return Path("v.vms"), Path("v.jpg")


def dicom():
    return write_dicom_series(Path("d"), tissue(256, 256))[::-1]


def ome_zarr():
    write_ome_zarr(Path("z.zarr"), tissue(512, 512))
    return Path("z.zarr"), Path("z.zarr/0/1/0.0.0.0.0")


@pytest.mark.parametrize("write", [mirax, vms, dicom, ome_zarr])
def test_all_files_of_a_slide_count_in_its_size_and_its_key(write):
    listed, part = write()
    first = plan(listed).slides
    checksum_slides(settings=first.checksums, batch=0)
    assert first.fingerprints.states[str(listed)].size > part.stat().st_size
    content = part.read_bytes()
    part.write_bytes(content)
    assert plan(listed).slides.keys == first.keys
    part.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert plan(listed).slides.keys != first.keys


@pytest.mark.parametrize("write", [vms, dicom])
def test_two_rows_for_one_series_are_refused(write):
    files = write()
    Path("s.tsv").write_text(f"slide_id\tpath\na\t{files[0]}\nb\t{files[1]}")
    with pytest.raises(StudyError, match="is one slide"):
        planned(parse_config({"samples": "s.tsv"}))


def embedded_by_the_release(slides):
    for slide, key in slides.keys.items():
        store(slides.folder.named_store(slide), features=tissue(1, 1)[0].astype("f4"), key=key)


def test_only_stores_of_false_colours_are_made_again():
    tifffile.imwrite("right.tif", tissue(256, 256), tile=(256, 256), compression="jpeg")
    tile = imagecodecs.jpeg8_encode(tissue(256, 256))
    tifffile.imwrite("wrong.tif", iter([tile]), shape=(256, 256, 3), dtype="u1", tile=(256, 256), compression="jpeg")
    retag("wrong.tif", PhotometricInterpretation=2)
    embedded_by_the_release(first := plan("right.tif", "wrong.tif").slides)
    upgraded = plan("right.tif", "wrong.tif").slides
    assert [slide.slide_id for slide in upgraded.unembedded] == ["wrong"] and upgraded.keys != first.keys
    features = tissue(1, 1)[0].astype("f4")
    store(upgraded.folder.named_store("wrong"), features=features, key=upgraded.keys["wrong"], reader_version=2)
    assert plan("right.tif", "wrong.tif").slides.unembedded == []


def test_a_store_that_followed_a_new_mask_is_learnt_from_again():
    Path("a.png").touch()
    slides = plan("a.png").slides
    embedded_by_the_release(slides)
    assert plan("a.png").slides.content_key("a") == slides.content_key("a")
    store(slides.folder.named_store("a"), grid(1, 1), key=slides.keys["a"], new_mask="other")
    renewed = plan("a.png").slides
    assert renewed.content_key("a") != slides.content_key("a") and renewed.unembedded == []


def test_the_studys_scale_leaves_slides_with_their_own_alone():
    for name in ("a.png", "b.png"):
        Path(name).write_text(name)
    embedded_by_the_release(plan("a.png").slides)
    first, second = (plan("a.png", "b.png", slide_mpp=mpp).slides for mpp in (0.25, 0.5))
    assert [(slide.slide_id, slide.default_mpp) for slide in first.unembedded] == [("b", 0.25)]
    assert first.keys["b"] != second.keys["b"]


def test_more_clusters_than_can_be_explained_are_refused_at_once():
    Path("a.png").touch()
    clusters = {"source": "clusters", "count": 11}
    with pytest.raises(StudyError, match="11 concepts"):
        plan("a.png", targets=["report"], concepts={"found": clusters})
    assert plan("a.png", targets=["concepts"], concepts={"found": clusters}).steps()
    assert plan("a.png", targets=["report"], concepts={"found": clusters | {"rename": {"C11": "C1"}}}).steps()
