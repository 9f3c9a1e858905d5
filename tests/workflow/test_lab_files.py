"""Files of other tools, through the workflow."""

import json

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from making import tissue, write_dicom_series, write_ome_zarr
from pipeline_lib.features.store import Store, writing_store
from studies import Study, bag_study

MOCK_CELLVIT = """#!/bin/sh
test -e weights || exit 3
while [ "$1" != --outdir ]; do shift; done
test "$4" -ge 3 -a "$6" -ge 1 && cp cells.json "$2/cell_detection.json"
"""


@pytest.fixture
def lab(tmp_path):
    pixels = tissue(512, 512)
    write_dicom_series(tmp_path / "slides/series", pixels)
    write_ome_zarr(tmp_path / "slides/zarr.ome.zarr", pixels, planes=2)
    tifffile.imwrite(tmp_path / "slides/deep.tif", pixels.astype(np.uint16) << 4, tile=(128, 128))
    Image.fromarray(cv2.GaussianBlur(pixels, (0, 0), 8)).save(tmp_path / "slides/blurred.png")
    study = Study(tmp_path, slide_mpp=0.5, tiles={"size": 128}, features={"backbone": "resnet18"})
    study.run("sheet", "slides", "--output", "samples.tsv", program="slidelogic")
    return study


def test_formats_agree_cellvit_runs_and_a_new_mask_reaches_the_store(lab, monkeypatch):
    (lab.folder / "bin").mkdir()
    for name, script in (("cellvit-inference", MOCK_CELLVIT), ("cellvit-download-models", "#!/bin/sh\ntouch weights")):
        (lab.folder / "bin" / name).write_text(script)
        (lab.folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(lab.folder / "bin"), prepend=":")
    cells = {"type_map": {"1": "A", "2": "Dead"}, "cells": [{"centroid": [10, 20], "type": 1}]}
    (lab.folder / "cells.json").write_text(json.dumps(cells))
    lab.configure(concepts={"cells": {"source": "cells", "command": "cellvit", "ignore": ["Dead", "Deed"]}})
    said = lab.run("concepts", succeeds=False)
    assert "stack of 2 planes" in said and 'no slide has "Deed"' in said and 'no slide has "Dead"' not in said
    slides = lab.table("slides").set_index("slide_id")
    assert slides["status"].to_dict() == {"blurred": "out of focus", "deep": "ok", "series": "ok", "zarr": "ok"}
    stores = {path.stem: Store(path) for path in lab.folder.glob("results/features/*/*.zarr")}
    features = stores["series"].array()
    assert len(features) == 16 and all(np.array_equal(store.array(), features) for store in stores.values())

    # A store of an older mask: it lacks the first patch, and one of its rows is marked.
    path, description = stores["deep"].path, stores["deep"].attributes
    older = {name: value for name, value in description.items() if name != "mask"}
    marked = features[1:].copy()
    marked[0] = 7
    coords = stores["deep"].coords[1:]
    with writing_store(path) as writer:
        writer.append("coords", coords)
        writer.append("features", marked)
        writer.attributes |= older
    before = lab.stores()
    lab.run("tiles", "--forcerun", "tiles")
    lab.run("features")
    assert {slide for slide, time in lab.stores().items() if time != before[slide]} == {"deep"}
    assert np.array_equal(Store(path).array()[1:], marked) and Store(path).attributes["new_mask"]
    assert np.allclose(Store(path).array()[0], features[0], atol=0.05)
    lab.run("export", "clam", "out", program="slidelogic")
    assert np.array_equal(torch.load(lab.folder / "out/pt_files/zarr.pt"), features)


def test_one_vector_per_slide_is_trained_on_and_not_explained(tmp_path):
    study = bag_study(tmp_path, train={"folds": 3, "models": {"abmil": {"epochs": 30, "width": 16}}})
    for number, path in enumerate(sorted(tmp_path.glob("bag*.npy"), key=lambda path: int(path.stem[3:]))):
        np.save(path, np.load(path).mean(0) + 3 * (number % 2))
    study.config_file.write_text(study.config_file.read_text().replace("table", "clusters"))
    assert "explain is left out: each slide has one vector" in study.run()
    assert study.table("metrics").query("metric == 'auroc'")["value"].item() > 0.9
    assert (
        study.table("headlines").empty and "models are not explained" in (tmp_path / "results/report.html").read_text()
    )
