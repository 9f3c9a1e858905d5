"""A package gives what an external cohort of its own study got, and tells nothing about that study's slides."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from lifelines.utils import concordance_index
from playwright.sync_api import expect

from browser import browsing
from pipeline_lib.cli.main import main
from pipeline_lib.demo.bags import planted_bags, planted_survival, write_bags
from pipeline_lib.package.applying import Predictor
from pipeline_lib.study.config import parse_config
from pipeline_lib.study.errors import StudyError
from studies import QUICK, Study, planned, slide_study

COUNT, SENT_TO = 110, "Hospital-Far"
NETWORK = {"width": 32, "epochs": 6, "joint_epochs": 0, "prototypes": 3, "learning_rate": 0.002}
KEYS = {
    "predictions": ["endpoint", "model", "slide_id"],
    "calls": ["endpoint", "model", "patient_id"],
    "metrics": ["endpoint", "model", "metric", "time"],
    "rules": ["endpoint", "model", "map", "slide_id"],
    "headlines": ["endpoint", "model", "map"],
    "clusters": ["endpoint", "model", "map", "patient_id"],
    "survival": ["endpoint", "grouping"],
}


@pytest.fixture(scope="module")
def sender(tmp_path_factory):
    folder, bags = tmp_path_factory.mktemp("secret-folder"), planted_bags("a", list("abc"), count=COUNT)
    write_bags(folder, bags)
    study = Study(folder, **QUICK)
    study.configure(
        endpoints={"lesion": {"label": "label", "sensitivity": 0.8}, "os": {"time": "time", "event": "event"}},
        concepts={"given": {"source": "table"}, "found": {"source": "clusters", "count": 3, "rename": {"C1": "Big"}}},
        train={"models": {"protomil": NETWORK}},
        external={"site": SENT_TO},
        exclude={"patient_id": "Patient-007"},
    )
    sites = [SENT_TO if number >= 84 else f"Hospital-{number // 2 % 3}" for number in range(COUNT)]
    study.edit_sheet(
        lambda rows: rows.assign(
            patient_id=[f"Patient-{number:03d}" for number in range(COUNT)],
            site=sites,
            fold=sites,
            **planted_survival([bag.positive for bag in bags], hazard_ratio=20),
        )
    )
    assert "Package: " in study.run("package")
    return study


def receiving(sender, folder, change=lambda rows: rows, **config):
    """A study with only the package and the far hospital's files."""
    shutil.copytree(sender.folder / "results/package", folder / "sent")
    rows = pd.read_csv(sender.folder / "samples.tsv", sep="\t").query("site == @SENT_TO").drop(columns="fold")
    for name in [*rows["features"], *rows["concepts"]]:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(sender.folder / name, folder / name)
    change(rows).to_csv(folder / "samples.tsv", sep="\t", index=False)
    return Study(folder, package="sent", **config)


@pytest.fixture(scope="module")
def receiver(sender, tmp_path_factory):
    study = receiving(sender, tmp_path_factory.mktemp("receiver"))
    study.output = study.run()
    return study


def external_rows(study, table):
    rows = study.table(table).dropna(subset="cohort").drop(columns="cohort").dropna(axis=1, how="all")
    return rows.sort_values(KEYS.get(table, []), ignore_index=True).sort_index(axis=1)


@pytest.mark.parametrize("table", KEYS)
def test_the_package_gives_what_the_cohort_got(sender, receiver, table):
    expected = external_rows(sender, table)
    assert set(expected["endpoint"]) == {"lesion", "os"}
    pd.testing.assert_frame_equal(external_rows(receiver, table), expected, atol=1e-5, check_dtype=False)


def test_it_fits_nothing_and_its_results_are_right(sender, receiver):
    ours = receiver.table("concepts")
    assert len(ours.merge(sender.table("concepts"))) == len(ours) and "Big" in set(ours["concept"])
    assert not receiver.checkpoints() and receiver.would_run() == set()
    assert set(receiver.table("headlines").query("map == 'given'")["rule"]) == {"a"}
    assert set(receiver.table("clusters")["model"]) == {"protomil", "tissue composition"}
    risks = receiver.table("predictions").query("endpoint == 'os'")
    expected = concordance_index(risks["time"], -risks["risk"], risks["event"])
    assert receiver.table("metrics").query("metric == 'c_index'")["value"].item() == pytest.approx(expected)
    assert (risks["spread"] > 0).all() and "has shifted" not in receiver.output
    with browsing(receiver.folder / "results/report.html") as page:
        expect(page.locator("#summary")).to_contain_text("nothing was fitted")
        page.locator("#slide-table tbody a").first.click()
        expect(page.locator("#sub-bag")).to_contain_text("between the folds")


def test_no_byte_names_a_slide_a_patient_a_site_or_a_path(sender):
    files = [path for path in (sender.folder / "results/package").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".safetensors", ".md"}
    for path in [*files, *(sender.folder / path for path in sender.checkpoints())]:
        content = path.read_bytes() + path.name.encode()
        secrets = (b"synthetic-0", b"Patient-", b"Hospital", b"secret-folder", b"samples.tsv", b"image/jpeg")
        assert [secret for secret in secrets if secret in content] == [], path
    assert not any(key in path.read_bytes() for path in files for key in (b"_logits", b'"rows"', b'"patch"'))


def test_python_gives_the_same_for_one_slide(receiver):
    name, folder = "synthetic-00090", receiver.folder
    applied = Predictor(folder / "sent").apply(folder / f"features/{name}.h5", concepts=folder / f"concepts/{name}.tsv")
    expected = receiver.table("predictions").query("slide_id == @name")
    for column in ("calibrated_positive", "risk", "spread"):
        assert applied.predictions[column].tolist() == pytest.approx(expected[column].tolist(), abs=1e-5, nan_ok=True)
    both = applied.rules.merge(receiver.table("rules").query("slide_id == @name"), on=["endpoint", "model", "map"])
    assert len(both) == 4 and both["rule_x"].notna().all() and both["rule_x"].equals(both["rule_y"])
    groups = receiver.table("clusters").query("patient_id == 'Patient-090'")
    assert len(applied.rules.merge(groups, on=["endpoint", "model", "map", "cluster", "positive_like"])) == 4
    assert applied.distance == pytest.approx(receiver.table("shift").query("slide_id == @name")["distance"].item())


def test_one_strange_slide_without_labels_or_concept_files(sender, tmp_path):
    study = receiving(sender, tmp_path, lambda rows: pd.DataFrame({"features": ["strange.npy"]}))
    np.save(tmp_path / "strange.npy", np.random.default_rng(0).normal(3, 1, (20, 32)))
    assert '"strange" is unlike the training slides' in study.run()
    assert len(study.table("predictions")) == 2 and study.table("metrics").empty
    assert set(study.table("rules")["map"]) == {"found"}
    with browsing(tmp_path / "results/report.html") as page:
        expect(page.locator("#summary")).to_contain_text('map "given" is left out')
        expect(page.locator("#slide-table")).to_contain_text("unlike the training slides")


def test_features_of_another_width_are_refused(sender, tmp_path):
    np.save(tmp_path / "wide.npy", np.ones((5, 48)))
    with pytest.raises(StudyError, match="48 dimensions, but the package's models take 32"):
        Predictor(sender.folder / "results/package").apply(tmp_path / "wide.npy")


def newer(folder):
    description = json.loads((folder / "package.json").read_text())
    (folder / "package.json").write_text(json.dumps(description | {"format_version": 2}))


def cut_short(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-9])


@pytest.mark.parametrize(
    ("config", "change", "damage", "message"),
    [
        ({"tiles": {"size": 256}}, None, None, "tiles.size: the package was made with 224"),
        ({"seed": 3}, None, None, "seed: the package was made with 0"),
        ({"concepts": {"found": {"rename": {"C1": "Other"}}}}, None, None, "concepts.found.rename.C1: the package"),
        ({"concepts": {"new": {"source": "clusters"}}}, None, None, "concepts.new: the package has no such"),
        ({"endpoints": {"lesion": {"sensitivity": 0.5}}}, None, None, "sensitivity: the package was made with 0.8"),
        ({"train": {"models": ["abmil"]}}, None, None, "train.models.abmil: the package has no such"),
        ({}, lambda rows: rows.assign(label="unsure"), None, 'no training slide has the label "unsure"'),
        ({}, lambda rows: rows.rename(columns={"features": "path"}), None, "trained on imported features"),
        ({}, None, newer, "newer SlideLogic"),
        ({}, None, cut_short("package.json"), "package.json: this file of the package is missing, damaged"),
        ({}, None, cut_short("endpoints/os/protomil/repeat0-fold1.safetensors"), "fold1.safetensors: this file"),
        ({}, None, lambda folder: (folder / "shift.safetensors").unlink(), "shift.safetensors: this file"),
    ],
)
def test_what_does_not_fit_is_refused(sender, tmp_path, monkeypatch, config, change, damage, message):
    receiving(sender, tmp_path, change or (lambda rows: rows))
    monkeypatch.chdir(tmp_path)
    if damage:
        damage(tmp_path / "sent")
    with pytest.raises(StudyError, match=message):
        planned(parse_config({"samples": "samples.tsv", "package": "sent"} | config))


def test_the_receiver_names_its_own_columns_and_spells_classes_its_own_way(sender, tmp_path, monkeypatch):
    receiving(sender, tmp_path, lambda rows: rows.assign(result=rows["label"].str.upper()).drop(columns="label"))
    monkeypatch.chdir(tmp_path)
    config = {"samples": "samples.tsv", "package": "sent", "endpoints": {"lesion": {"label": "result"}}}
    cases = planned(parse_config(config)).training.endpoints["lesion"].cases
    assert [case.target for case in cases[:2]] == [(1,), (0,)]


def test_a_package_is_not_applied_in_the_folder_that_would_replace_it(sender, monkeypatch):
    monkeypatch.chdir(sender.folder)
    with pytest.raises(StudyError, match="lies among this study's results"):
        planned(parse_config({"samples": "samples.tsv", "package": "results/package"}))


def test_compare_finds_no_difference_between_a_study_and_its_copy(sender, tmp_path, capsys):
    shutil.copytree(sender.folder / "results/steps", tmp_path / "steps")
    main(["compare", str(sender.folder), str(tmp_path), "--output", str(tmp_path / "compared.tsv")])
    compared = pd.read_csv(tmp_path / "compared.tsv", sep="\t")
    assert len(compared) == 8 and (compared["difference"] == 0).all() and "is better" not in capsys.readouterr().out


def test_compare_finds_the_better_study(sender, tmp_path, capsys):
    shutil.copytree(sender.folder / "results/steps", tmp_path / "steps")
    tables = json.loads((tmp_path / "steps/train/tables.json").read_text())
    tables["predictions"]["risk"] = [risk and -risk for risk in tables["predictions"]["risk"]]
    (tmp_path / "steps/train/tables.json").write_text(json.dumps(tables))
    main(["compare", str(tmp_path), str(sender.folder)])
    assert capsys.readouterr().out.count(f"{sender.folder} is better") == 2


@pytest.mark.slow
def test_from_images_with_a_learnt_detector_and_pictures(tmp_path):
    maps = {"cells": {"source": "cells"}, "learnt": {"source": "cell_classifier", "mpp": 1.0, "steps": 60}}
    sender = slide_study(tmp_path / "sender", count=14, concepts=maps, packaging={"prototype_pictures": True})
    sender.configure(train={"models": {"protomil": NETWORK}})
    sender.edit_sheet(lambda rows: rows.assign(cohort=[""] * 12 + ["external"] * 2))
    sender.run("package")
    folder = tmp_path / "receiver"
    shutil.copytree(sender.folder / "results/package", folder / "sent")
    shutil.copy(sender.folder / "s13.svs", folder)
    (folder / "samples.tsv").write_text("path\ns13.svs\n")
    receiver = Study(folder, package="sent")
    receiver.run()
    expected = sender.table("predictions").query("slide_id == 's13'")["p_yes"].item()
    applied = Predictor(folder / "sent").apply(folder / "s13.svs")
    both = [table["p_yes"].item() for table in (receiver.table("predictions"), applied.predictions)]
    assert both == pytest.approx([expected] * 2, abs=1e-5)
    ours = receiver.table("concepts")
    assert set(ours["map"]) == {"learnt"} and len(ours.merge(sender.table("concepts"))) == len(ours)
    assert [count for count in applied.concepts["learnt"].counts() if count] == ours["patches"].tolist()
    with browsing(folder / "results/report.html") as page:
        assert page.locator(".prototype img").count() == 18
