"""A cluster's name stays on its tissue, and a study of release 0.1.0 carries on."""

import shutil

import numpy as np
import pandas as pd
import pytest

from pipeline_lib.storage.arrays import Arrays
from pipeline_lib.training.checkpoints import load_model
from studies import Study

NAMES = {"C1": "Tumor", "C2": "Stroma"}


def clusters(count=4, **options):
    return {"found": {"source": "clusters", "count": count, **options}}


def write_noise(folder, seed, count):
    """Noise has no true clusters, so any other set of slides gives other ones."""
    for number in range(count):
        np.save(folder / f"s{number}.npy", np.random.default_rng([seed, number]).normal(size=(40, 8)))
    (folder / "samples.tsv").write_text("features\n" + "".join(f"s{number}.npy\n" for number in range(count)))


def counts(study, slides=6):
    table = study.table("concepts").pivot_table("patches", "slide_id", "concept", fill_value=0)
    return table.loc[[f"s{number}" for number in range(slides)]].rename(columns=NAMES).sort_index(axis=1)


def test_named_clusters_stay_as_they_were_shown(tmp_path):
    write_noise(tmp_path, 0, 6)
    study = Study(tmp_path, concepts=clusters())
    study.run("concepts")
    first = counts(study)
    write_noise(tmp_path, 0, 7)
    study.run("concepts")
    shown = counts(study)
    assert not shown.equals(first)

    study.configure(concepts=clusters(rename=NAMES))
    write_noise(tmp_path, 0, 8)  # in the same edit as the names
    study.run("concepts")
    pd.testing.assert_frame_equal(counts(study), shown)
    assert study.would_run("concepts") == set()

    shutil.rmtree(tmp_path / "results")
    write_noise(tmp_path, 0, 6)
    study.configure(seed=1)
    study.run("concepts", "--forcerun", "concepts")
    pd.testing.assert_frame_equal(counts(study), shown)

    study.configure(concepts=clusters(3, rename=NAMES))
    assert "named when count was 4" in study.run("concepts", succeeds=False).splitlines()[-1]
    study.configure(concepts=clusters(rename=NAMES))
    write_noise(tmp_path, 1, 6)
    assert "named when the features were others" in study.run("concepts", succeeds=False).splitlines()[-1]

    study.configure(concepts=clusters())  # the remedy
    study.run("concepts")
    shown = counts(study)
    study.configure(concepts=clusters(rename=NAMES))
    study.run("concepts")
    pd.testing.assert_frame_equal(counts(study), shown)


@pytest.fixture
def released(tmp_path, data):
    shutil.copytree(data / "released/0.1.0", tmp_path / "study", copy_function=shutil.copyfile)
    for folder in (tmp_path / "study").glob("**/"):
        folder.chmod(0o755)
    return Study(tmp_path / "study")


def patch_codes(folder):
    (shard,) = folder.glob("shard0.npz")
    return {slide: codes.tolist() for slide, codes in Arrays(shard).items()}


def test_a_released_study_reaches_its_report_with_its_features_and_names(released):
    stores, concepts, checkpoints = released.stores(), released.tables()["concepts.tsv"], released.checkpoints()
    codes = patch_codes(next(released.folder.glob("results/concepts/found-*")))
    released.run()
    assert released.stores() == stores and len(stores) == 18
    assert released.tables()["concepts.tsv"] == concepts
    assert patch_codes(released.folder / "results/concepts/found") == codes
    assert "First" in (released.folder / "results/report.html").read_text()
    assert len(checkpoints) == 6 and all(load_model(released.folder / path).shapes.classes == 2 for path in checkpoints)
    assert released.would_run() == set()


def test_released_names_outlive_clean_and_a_changed_sheet(released):
    before = released.table("concepts").query("slide_id != 's00'").reset_index(drop=True)
    sheet = released.folder / "config/samples.tsv"
    sheet.write_text("".join(line for line in sheet.read_text().splitlines(True) if not line.startswith("s00")))
    released.run("clean", "--delete", program="slidelogic")
    released.run("concepts")
    pd.testing.assert_frame_equal(released.table("concepts"), before)
    released.configure(features={"backbone": "resnet50"})
    assert "named when the features were others" in released.run("-n", succeeds=False)
