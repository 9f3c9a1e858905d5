"""No model speaks about a patient that it has learnt from."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest

from studies import assert_no_model_spoke_about_a_patient_it_saw, bag_study


@pytest.fixture(scope="module")
def with_a_crash(tmp_path_factory):
    study = bag_study(tmp_path_factory.mktemp("leaks"))
    study.crash_on("bag3.npy")
    study.run("explain")
    assert study.table("slides").query("status != 'ok'")[["slide_id", "status"]].to_numpy().tolist() == [
        ["s03", "crashed"]
    ]
    return study


@pytest.fixture
def study(with_a_crash, tmp_path):
    return with_a_crash.copy(tmp_path / "study")


def test_a_slide_that_recovers_under_the_same_key_gives_a_new_split_and_new_models(study):
    assert study.would_run("explain") == set()
    study.crash_on()
    next(study.folder.glob("results/features/*/s03.failed.json")).unlink()
    study.run("explain")
    assert len(study.table("predictions")) == 24 and len(study.checkpoints()) == 6
    assert_no_model_spoke_about_a_patient_it_saw(study)


def test_a_slide_that_fails_when_its_lost_store_is_made_again_leaves_the_models(study):
    study.crash_on("bag3.npy", "bag4.npy")
    shutil.rmtree(next(study.folder.glob("results/features/*/s04.zarr")))
    study.run("train")
    assert len(study.table("predictions")) == 22 and study.would_run("train") == set()
    study.crash_on("bag3.npy")
    os.utime(study.folder / "bag4.npy")
    before = study.checkpoints()
    study.run("train")
    assert len(study.table("predictions")) == 23 and study.checkpoints() == before


def test_unlabelled_slides_follow_the_fold_of_their_patient_or_of_their_file(study):
    for name in ("second", "stranger"):
        np.save(study.folder / f"{name}.npy", np.load(study.folder / "bag0.npy") + len(name))
    added = {
        "slide_id": ["second", "copy", "stranger"],
        "patient_id": ["p00", "x", "y"],
        "features": ["second.npy", "bag1.npy", "stranger.npy"],
        "concepts": ["bag0.csv", "bag1.csv", "bag0.csv"],
    }
    study.edit_sheet(lambda rows: pd.concat([rows, pd.DataFrame(added)]))
    before = study.checkpoints()
    study.run("explain")
    predictions = study.table("predictions").set_index("slide_id")
    assert predictions["fold"]["second"] == predictions["fold"]["s00"] and pd.isna(predictions["fold"]["stranger"])
    assert predictions["p_positive"]["copy"] == pytest.approx(predictions["p_positive"]["s01"], abs=1e-6)
    assert study.checkpoints() == before
    assert_no_model_spoke_about_a_patient_it_saw(study)


@pytest.mark.parametrize("rule", ["train", "score_sub_bags", "draw_heatmaps", "audit_shortcuts"])
def test_every_job_refuses_a_model_that_saw_the_patient(study, rule):
    first, second, _ = (study.folder / path for path in sorted(study.checkpoints()))
    swapped = {first: second.read_bytes(), second: first.read_bytes()}
    for path, content in swapped.items():
        written = path.stat().st_mtime_ns
        path.write_bytes(content)
        os.utime(path, ns=(written, written))
    if rule == "audit_shortcuts":
        study.configure(explain={"benign": "b"})
    if rule == "train":
        (study.folder / "results/tables/metrics.tsv").unlink()
    output = study.run(*(["train"] if rule == "train" else ["explain", "--forcerun", rule]), succeeds=False)
    assert "it has learnt from patient" in output.splitlines()[-1] and "Error" not in output
