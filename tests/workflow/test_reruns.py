"""What each change makes Snakemake do, on one finished study."""

import os
import shutil
import signal
import subprocess

import pandas as pd
import pytest
from PIL import Image

from making import damage_tiles, tissue
from studies import BIN, QUICK, Study, slide_study

REPORT = {"report"}
COHORT = REPORT | {"cohort"}
RULES = COHORT | {"explain", "slide_views"}
SCORES = RULES | {"score_sub_bags", "audit_shortcuts"}
TABULATE = {"tabulate_concepts", "draw_concepts"}
CONCEPTS = SCORES | TABULATE | {"assign_concepts"}
MODELS = SCORES | {"train_fold", "train", "draw_heatmaps"}
GATHER = CONCEPTS | MODELS | {"gather_features", "features"}
EMBED = GATHER | {"check", "download_weights", "embed_slides"}
EVERYTHING = EMBED | {"tile_slides"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    study = slide_study(tmp_path_factory.mktemp("reruns") / "my study")
    study.run()
    return study


@pytest.fixture
def study(finished, tmp_path):
    """A copy elsewhere, so every test here is also one of a moved study."""
    return finished.copy(tmp_path / "moved")


def config(**sections):
    return lambda study: study.configure(**sections)


def sheet(change):
    return lambda study: study.edit_sheet(change)


def add_slide(study, **values):
    (study.folder / "new.svs").write_bytes((study.folder / "s1.svs").read_bytes() + b"new")
    study.edit_sheet(lambda rows: pd.concat([rows, rows[1:2].assign(path="new.svs", **values)]))


def append(name, content):
    def change(study):
        with (study.folder / name).open("ab") as file:
            file.write(content)

    return change


CHANGES = {
    "nothing": (lambda study: None, set()),
    "rows reordered": (sheet(lambda rows: rows[::-1]), set()),
    "slide touched": (lambda study: os.utime(study.folder / "s1.svs"), set()),
    "metadata deleted": (lambda study: shutil.rmtree(study.folder / ".snakemake"), set()),
    "batch size": (config(features={"batch_size": 3}), set()),
    "report": (config(report={"title": "New"}), REPORT),
    "cohort": (config(cohort={"k": 2}), COHORT),
    "survival time": (sheet(lambda rows: rows.assign(time="5")), COHORT),
    "explain, the queries": (config(explain={"negation": False}), RULES),
    "explain, the checks": (config(explain={"shuffles": 5}), SCORES),
    "a map": (config(concepts={"cells": {"source": "cells", "min_count": 2}}), CONCEPTS),
    "another map": (config(concepts={"found": {"source": "clusters"}}), CONCEPTS | {"fit_concepts"}),
    "cells edited": (append("cells/s1.csv", b"1,1,Connective\n"), CONCEPTS),
    "train": (config(train={"models": {"abmil": {"epochs": 2}}}), MODELS),
    "label": (sheet(lambda rows: rows.assign(label=["yes", *rows["label"][1:]])), MODELS | TABULATE),
    "features": (config(features={"stain": "macenko"}), EMBED),
    "tiles": (config(tiles={"overlap": 0.5}), EVERYTHING),
    "slide removed": (sheet(lambda rows: rows[1:]), GATHER),
    "slide added": (add_slide, EVERYTHING),
    "external slide added": (
        lambda study: add_slide(study, cohort="other"),
        EVERYTHING - {"train_fold"} | {"predict_others"},
    ),
    "slide replaced": (append("s1.svs", b"more"), EVERYTHING),
    "store deleted": (
        lambda study: shutil.rmtree(next(study.folder.glob("results/features/*/s1.zarr"))),
        EMBED - {"train_fold"},
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_reruns_just_what_it_touches(study, name):
    change, expected = CHANGES[name]
    change(study)
    assert study.would_run() == expected


@pytest.mark.parametrize(
    ("stage", "expected"), [("cohort", COHORT), ("train", MODELS), ("concepts", CONCEPTS), ("features", EMBED)]
)
def test_forcing_a_stage(study, stage, expected):
    assert study.would_run("--forcerun", stage) == expected


def test_a_dry_run_changes_nothing(study):
    def state():
        return {path: path.stat().st_mtime_ns for path in (study.folder / "results").rglob("*")}

    add_slide(study)
    before = state()
    assert study.would_run() and state() == before


def test_only_new_or_forced_slides_are_embedded(study):
    before = study.stores()
    add_slide(study)
    study.run("features")
    assert set(study.stores().items()) - set(before.items()) == {("new", study.stores()["new"])}
    assert (
        not (study.folder / "results/tables/metrics.tsv").exists()
        and (study.folder / "results/outdated/tables/metrics.tsv").exists()
    )
    study.run("features", "--forcerun", "features")
    assert not set(study.stores().items()) & set(before.items())


def test_a_check_during_a_run_does_not_disturb_it(study):
    add_slide(study)
    with subprocess.Popen([BIN / "snakemake", "features"], cwd=study.folder, stderr=subprocess.PIPE, text=True) as run:
        next(line for line in run.stderr if "rule tile_slides" in line)
        run.send_signal(signal.SIGSTOP)
        study.run("check")
        run.send_signal(signal.SIGCONT)
        output = run.communicate()[1]
    assert run.returncode == 0 and "new" in study.stores(), output


def test_going_back_to_old_settings_serves_their_tables_and_trains_nothing(study, finished):
    study.configure(train={"models": {"meanpool": {"epochs": 1}}})
    study.run("train")
    study.configure(train=QUICK["train"])
    assert "train_fold" not in study.run("train")
    assert study.tables()["predictions.tsv"] == finished.tables()["predictions.tsv"]


def test_a_second_endpoint_embeds_nothing(study):
    study.configure(results="second", features={"folder": "results/features"})
    assert not {"embed_slides", "download_weights"} & study.would_run()


def test_broken_slides_are_listed_until_repaired_and_too_many_stop_the_run(study):
    good = (study.folder / "s0.svs").read_bytes()
    (study.folder / "s0.svs").write_bytes(good[:30])
    damage_tiles(study.folder / "s1.svs", range(9))
    study.run("features")
    failed = study.table("slides").query("status != 'ok'")
    assert failed[["slide_id", "status"]].to_numpy().tolist() == [["s0", "unreadable"], ["s1", "damaged"]]
    assert study.would_run("features") == set()
    status = study.run("status", program="slidelogic")
    assert "10 of 12 slides, 2 failed" in status and "s1: 9 of its" in status
    study.configure(features={"max_failed": 0.1})
    assert "2 of 12 slides failed" in study.run("features", succeeds=False)
    (study.folder / "s0.svs").write_bytes(good)
    study.run("features")
    assert study.table("slides").query("status != 'ok'")["slide_id"].tolist() == ["s1"]


def test_mendable_faults_stop_at_once_in_one_line_each(study):
    study.configure(tiles={"sise": 3}, trian={})
    output = study.run(succeeds=False)
    assert (
        'tiles.sise: unknown key. Did you mean "size"?' in output
        and 'Did you mean "train"?' in output
        and "Traceback" not in output
    )


def test_a_missing_scale_stops_before_anything_costly(tmp_path):
    Image.fromarray(tissue()).save(tmp_path / "a.png")
    (tmp_path / "samples.tsv").write_text("path\na.png\n")
    output = Study(tmp_path).run(succeeds=False)
    assert 'samples.tsv, row 2: slide "a" has no microns-per-pixel' in output and "Traceback" not in output
    assert not (tmp_path / "results/tiles").exists()


def test_clean_lists_orphans_and_deletes_only_when_told(study):
    assert "Nothing is orphaned" in study.run("clean", program="slidelogic")
    study.edit_sheet(lambda rows: rows[1:])
    (study.folder / "results/models/my notes.txt").write_text("mine")
    assert "s0.zarr" in study.run("clean", program="slidelogic") and len(study.stores()) == 12
    study.run("clean", "--delete", program="slidelogic")
    assert len(study.stores()) == 11 and (study.folder / "results/models/my notes.txt").exists()
    assert "embed_slides" not in study.would_run()


def test_exports_and_snakemakes_own_report(study):
    study.run("export", "trident", "h5", program="slidelogic")
    study.run("export", "patches", "patches", program="slidelogic")
    assert len(list(study.folder.glob("h5/*.h5"))) == 12
    assert len(list(study.folder.glob("patches/*/*.png"))) == study.table("slides")["patches"].sum()
    study.run("--report", "all.html")
    assert "bootstrap intervals" in (study.folder / "all.html").read_text()
