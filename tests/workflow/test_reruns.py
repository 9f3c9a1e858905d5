"""What each change makes Snakemake do, on one finished study."""

import os
import re
import shutil
import signal
import subprocess

import pandas as pd
import pytest
import tifffile
from PIL import Image

from making import damage_tiles, tissue
from studies import BIN, BOOKKEEPING, QUICK, Study, slide_study

REPORT = {"report"}
COHORT = REPORT | {"cohort"}
RULES = COHORT | {"explain", "slide_views"}
SCORES = RULES | {"score_sub_bags", "audit_shortcuts"}
TABULATE = {"tabulate_concepts", "draw_concepts"}
CONCEPTS = SCORES | TABULATE | {"assign_concepts"}
MODELS = SCORES | {"train_fold", "train", "draw_heatmaps"}
SPLIT = MODELS | {"split", "fit_baselines"}
GATHER = CONCEPTS | SPLIT | {"gather_features", "features"}
EMBED = GATHER | {"check_slides", "download_weights", "embed_slides"}
EVERYTHING = EMBED | {"tile_slides"}
OWN_RULE = """
rule mine:
    input: "results/tables/metrics.tsv"
    output: "mine.tsv"
    shell: "cp {input} {output}"
"""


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
    "label": (sheet(lambda rows: rows.assign(label=["yes", *rows["label"][1:]])), SPLIT | TABULATE),
    "features": (config(features={"stain": "macenko"}), EMBED),
    "tiles": (config(tiles={"overlap": 0.5}), EVERYTHING),
    "slide removed": (sheet(lambda rows: rows[1:]), GATHER),
    "slide added": (add_slide, EVERYTHING),
    "external slide added": (
        lambda study: add_slide(study, cohort="other"),
        EVERYTHING - {"split", "train_fold"} | {"predict_others"},
    ),
    "slide replaced": (append("s1.svs", b"more"), EVERYTHING),
    "store deleted": (
        lambda study: shutil.rmtree(next(study.folder.glob("results/features/*/s1.zarr"))),
        EMBED - {"split", "train_fold"},
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_reruns_just_what_it_touches(study, name):
    change, expected = CHANGES[name]
    change(study)
    assert study.would_run() == expected


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        ("cohort", COHORT),
        ("train", MODELS),
        ("concepts", CONCEPTS),
        ("features", EMBED - {"split"}),
        ("explain", SCORES | {"draw_heatmaps"}),
        ("report", REPORT | {"slide_views"}),
    ],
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


def test_an_edit_a_dry_run_and_a_check_do_not_disturb_a_run(study):
    add_slide(study)
    with subprocess.Popen([BIN / "snakemake", "features"], cwd=study.folder, stderr=subprocess.PIPE, text=True) as run:
        next(line for line in run.stderr if line.startswith("tiles"))
        run.send_signal(signal.SIGSTOP)
        study.configure(tiles={"overlap": 0.5}, features={"stain": "macenko"})
        study.run("check")
        study.run("-n")
        run.send_signal(signal.SIGCONT)
        output = run.communicate()[1]
    assert run.returncode == 0 and "new" in study.stores() and len(study.stores()) == 13, output
    assert len(list(study.folder.glob("results/features/[!.]*"))) == 1


def test_going_back_to_old_settings_serves_their_tables_and_trains_nothing(study, finished):
    study.configure(train={"models": {"meanpool": {"epochs": 1}}})
    study.run("train")
    study.configure(train=QUICK["train"])
    before = study.checkpoints()
    shutil.rmtree(study.folder / ".snakemake")
    study.run("train")
    assert study.checkpoints() == before
    assert study.tables()["predictions.tsv"] == finished.tables()["predictions.tsv"]


def test_the_summary_leaves_out_stages_that_the_run_did_not_update(study):
    output = study.run()
    assert "AUROC" in output and "Report:" in output
    study.configure(train={"models": {"meanpool": {"epochs": 1}}})
    output = study.run("features")
    assert "AUROC" not in output and "Report:" not in output


def test_a_second_endpoint_embeds_nothing(study):
    study.configure(results="second", features={"folder": "results/features"})
    assert not {"embed_slides", "download_weights"} & study.would_run()
    assert "12 slides of 12 patients; 0 are still to do" in study.run("check")


def test_broken_slides_are_listed_until_repaired_and_too_many_stop_the_run(study):
    good = (study.folder / "s0.svs").read_bytes()
    (study.folder / "s0.svs").write_bytes(good[:30])
    damage_tiles(study.folder / "s1.svs", range(9))
    study.run("features")
    failed = study.table("slides").query("status != 'ok'")
    assert failed[["slide_id", "status"]].to_numpy().tolist() == [["s0", "unreadable"], ["s1", "damaged"]]
    assert study.would_run("features") == set()
    status = study.run("status", program="slidelogic")
    assert "10 of 12 slides, 2 failed" in status and "s1: 9 of its" in status and "1 left out" in status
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
    assert 'samples.tsv, row 2: slide "a" has no microns-per-pixel' in output.splitlines()[-1]
    assert "Error" not in output and not (tmp_path / "results/tiles").exists()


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


def test_every_rule_of_a_finished_study_can_be_forced(study):
    rules = set(re.findall(r'label = "(\w+)"', study.run("--rulegraph"))) - BOOKKEEPING
    assert rules >= EVERYTHING
    assert [rule for rule in sorted(rules) if rule not in study.would_run("--forcerun", rule)] == []


def test_forcing_train_fold_trains_again_and_forcing_all_embeds_nothing(study, finished):
    checkpoints, stores = study.checkpoints(), study.stores()
    study.run("train", "--forcerun", "train_fold")
    assert study.checkpoints().keys() == checkpoints.keys() and not study.checkpoints().items() & checkpoints.items()
    assert study.would_run("train") == set()
    study.run("features", "--forceall")
    assert study.stores() == stores and study.would_run("features") == set()


def test_a_copy_with_new_times_embeds_and_trains_nothing(study):
    for path in sorted(study.folder.rglob("*"), reverse=True):
        os.utime(path)
    shutil.rmtree(study.folder / ".snakemake")
    assert not {"tile_slides", "embed_slides", "split", "train_fold"} & study.would_run()


def test_users_own_files_outlive_reruns_and_clean(study):
    folders = ["figures", "tables", "overlays", "overlays/cells", "heatmaps_qupath", "slide_views", "outdated"]
    folders += [next(study.folder.glob(f"results/{kind}/[!.]*")) for kind in ("models", "tiles", "features")]
    own = [study.folder / "results" / folder / f"mine{end}" for folder in folders for end in (".svg", ".json", ".jpg")]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.write_text("{}")
    own += shutil.copytree(
        next(study.folder.glob("results/models/abmil-*")), study.folder / "results/models/final"
    ).iterdir()
    study.run("--forcerun", "report")
    study.edit_sheet(lambda rows: rows[1:])
    study.run("features")
    assert not (study.folder / "results/overlays/cells/s1.jpg").exists()
    study.configure(tiles={"overlap": 0.5})
    study.run("clean", "--delete", program="slidelogic")
    assert not study.stores() and not list(study.folder.glob("results/models/abmil-*/*.safetensors"))
    assert not list(study.folder.glob("results/outdated/*/*"))
    assert [path for path in own if not path.exists()] == []


def test_clean_and_status_merge_configs_as_snakemake_does(study):
    (study.folder / "other.yaml").write_text("samples: samples.tsv\ntiles: {size: 64}\nreport: {title: Other}")
    assert study.would_run("--configfile", "other.yaml") == REPORT
    assert "Nothing is orphaned" in study.run("clean", "--configfile", "other.yaml", program="slidelogic")
    status = study.run("status", "--configfile", "other.yaml", program="slidelogic")
    assert "cohort    up to date" in status and "report    to do" in status


def test_studies_that_share_features_keep_their_own_when_a_scale_differs(study):
    def patches(name):
        return pd.read_csv(study.folder / name / "tables/slides.tsv", sep="\t").set_index("slide_id")["patches"]["s1"]

    first = study.stores()
    pd.read_csv(study.folder / "samples.tsv", sep="\t").assign(mpp=[None, 0.5, *[None] * 10]).to_csv(
        study.folder / "second.csv"
    )
    (study.folder / "second.yaml").write_text(
        "{samples: second.csv, results: second, features: {folder: results/features}}"
    )
    study.run("features", "--configfile", "second.yaml")
    assert patches("second") < patches("results") and study.stores() == first
    study.run("clean", "--delete", program="slidelogic")
    assert study.would_run() == study.would_run("features", "--configfile", "second.yaml") == set()


def test_going_back_to_a_slides_old_scale_embeds_nothing(study):
    first = study.stores()
    study.edit_sheet(lambda rows: rows.assign(mpp=["", "0.5", *[""] * 10]))
    study.run("features")
    assert study.stores()["s1"] != first["s1"]
    study.edit_sheet(lambda rows: rows.drop(columns="mpp"))
    study.run("features")
    assert study.stores() == first


def test_an_edit_in_place_is_noticed_and_a_touch_is_not(tmp_path):
    """The header lies between the blocks that are sampled."""
    slide = tmp_path / "large.svs"
    with tifffile.TiffWriter(slide) as file:
        description = f"Aperio Image Library\n|Note = {'x' * 40_000}|MPP = 0.50"
        file.write(tissue(), tile=(224, 224), description=description, metadata=None)
    (tmp_path / "samples.tsv").write_text("path\nlarge.svs\n")
    study = Study(tmp_path, tiles={"mpp": 1.0, "size": 64}, features={"backbone": "resnet18"})
    study.run("features")
    size = slide.stat().st_size
    os.utime(slide)
    assert size > 2**20 and study.would_run("features") == set()
    slide.write_bytes(slide.read_bytes().replace(b"MPP = 0.50", b"MPP = 0.25"))
    study.run("features")
    assert slide.stat().st_size == size and study.table("slides")["mpp"].item() == 0.25
    shutil.rmtree(study.folder / ".snakemake")
    assert study.would_run("features") == set()


def test_status_shows_what_tiling_left_out(tmp_path):
    study = slide_study(tmp_path / "study", count=6)
    (study.folder / "s0.svs").write_bytes(b"not a slide")
    study.run("tiles")
    status = study.run("status", program="slidelogic")
    assert "tiles     5 of 6 slides, 1 left out" in status and "  s0: " in status
    assert study.would_run("tiles") == set()


def test_a_users_rule_takes_our_table(study):
    with (study.folder / "workflow/Snakefile").open("a") as file:
        file.write(OWN_RULE)
    study.configure(seed=1)
    shutil.rmtree(study.folder / ".snakemake")
    before = study.tables()["metrics.tsv"]
    assert "rule mine" in study.run("mine")
    assert (study.folder / "mine.tsv").read_text() == study.tables()["metrics.tsv"] != before
