"""Whole runs whose right answer is known."""

import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from making import damage_tiles
from pipeline_lib.cli.main import main
from pipeline_lib.demo.bags import planted_bags, tinted_bags, write_bags
from studies import QUICK, Study, bag_study, slide_study, slides_by_role

GIVEN = {"given": {"source": "table"}}
COPY = "import sys, shutil, pathlib; shutil.copy('cells/' + pathlib.Path(sys.argv[1]).stem + '.csv', sys.argv[2])"
COPYING_DETECTOR = {"source": "cells", "command": [sys.executable, "-c", COPY, "{slide}", "{out}"], "output": "*.csv"}


def best_rules(study, label="all", name="cells"):
    rules = study.table("cohort_rules")
    return rules[(rules["label"] == label) & (rules["map"] == name)].groupby("model")["rule"].first().to_dict()


@pytest.mark.slow
def test_the_demo_with_another_rule_planted_gives_that_rule(tmp_path):
    main(["demo", str(tmp_path), "--rule", "Inflammatory AND NOT Neoplastic", "--slides", "48"])
    study = Study(
        tmp_path,
        tiles={"mpp": 1.0, "size": 112},
        features={"backbone": "resnet18"},
        concepts={"cells": {"source": "cells"}},
        train={"folds": 4},
    )
    study.run("explain")
    assert best_rules(study) == dict.fromkeys(["protomil", "transmil"], "Inflammatory AND NOT Neoplastic")


@pytest.mark.slow
def test_real_colon_images_give_the_known_rule(tmp_path, data):
    small = {
        "tiles": {"mpp": 0.55, "size": 64},
        "features": {"backbone": "resnet18.a1_in1k"},
        "concepts": {"cells": {"source": "cells"}},
    }
    study = Study(tmp_path, samples=str(data / "colon/samples.tsv"), positive="epithelial", **small)
    study.run()
    assert study.table("slides")["patches"].median() == 49
    assert study.table("metrics").query("metric == 'auroc'")["value"].min() >= 0.9
    assert best_rules(study, "epithelial") == dict.fromkeys(["protomil", "transmil"], "epithelial")
    assert study.table("headlines")["rule"].str.fullmatch(r"epithelial( > \d+%)?").all()
    assert "shortcuts.tsv" not in study.tables()
    assert "Survival analysis was left out" in (tmp_path / "results/report.html").read_text()


@pytest.mark.parametrize(("tint", "verdict"), [(0.6, "confirmed"), (0, "no evidence")])
def test_a_planted_shortcut_is_confirmed_and_a_clean_cohort_raises_no_alarm(tmp_path, tint, verdict):
    write_bags(tmp_path, tinted_bags(tint))
    study = Study(
        tmp_path,
        concepts=GIVEN,
        train={"folds": 3, "models": ["transmil"]},
        explain={"benign": "Normal", "shuffles": 0, "resamples": 0},
    )
    study.run("explain")
    assert study.table("shortcuts")["verdict"].tolist() == [verdict]


def test_held_out_predictions_repeats_patient_bags_and_an_external_cohort(tmp_path):
    write_bags(tmp_path, planted_bags("a", list("abc"), count=60))
    study = Study(tmp_path, **QUICK, concepts=GIVEN | {"found": {"source": "clusters", "count": 3}})
    study.configure(train={"repeats": 2, "bags": "patient"})
    patients = [f"p{at // 4}-{at % 2}" for at in range(60)]
    study.edit_sheet(
        lambda rows: rows.assign(
            patient_id=patients,
            cohort=[""] * 48 + ["far"] * 12,
            label=[""] * 4 + list(rows["label"][4:]),
            time=[at // 4 + 1 for at in range(60)],
            event=1,
        )
    )
    study.run()
    predictions = study.table("predictions")
    assert len(predictions) == 120 and predictions["fold"].isna().sum() == 32
    assert predictions.groupby(["repeat", "patient_id"])["p_positive"].nunique().max() == 1
    for path in tmp_path.glob("results/models/*/*.safetensors"):
        roles = [{patients[int(slide[-5:])] for slide in slides} for slides in slides_by_role(study, path).values()]
        assert sum(map(len, roles)) == len(set.union(*roles)) == 22
    external = predictions[predictions["cohort"] == "far"]
    expected = np.mean([roc_auc_score(part["label"], part["p_positive"]) for _, part in external.groupby("repeat")])
    assert study.table("metrics").query("metric == 'auroc' and cohort == 'far'")["value"].item() == pytest.approx(
        expected
    )
    assert all("far" in set(study.table(name)["cohort"]) for name in ("rules", "cohort_rules", "clusters", "survival"))
    study.configure(concepts={"found": {"source": "clusters", "count": 3, "rename": {"C1": "C2"}}})
    assert not {"fit_concepts", "train_fold"} & study.would_run()


def test_features_of_different_widths_are_not_mixed(tmp_path):
    for name, width in (("a", 3), ("b", 4)):
        np.save(tmp_path / f"{name}.npy", np.ones((2, width)))
    (tmp_path / "samples.tsv").write_text("features\na.npy\nb.npy\n")
    assert 'different width cannot be mixed: 3 in "a"; 4 in "b"' in Study(tmp_path).run("features", succeeds=False)


def test_a_slide_that_failed_gets_its_cells_once_it_is_usable(tmp_path):
    study = slide_study(tmp_path / "study", count=4, concepts={"cells": COPYING_DETECTOR})
    damage_tiles(study.folder / "s1.svs", range(9))
    study.run("concepts")
    assert "s1" not in set(study.table("concepts")["slide_id"]) and study.would_run("concepts") == set()
    study.configure(tiles={"max_damaged": 0.9})
    study.run("concepts")
    assert "s1" in set(study.table("concepts")["slide_id"])


def test_every_route_to_concepts_without_any_label(tmp_path):
    maps = {
        "cells": {"source": "cells"},
        "program": COPYING_DETECTOR,
        "learnt": {"source": "cell_classifier", "mpp": 1.0, "steps": 100},
        "region": {"source": "regions", "map": "cells", "target": "Neoplastic", "border_um": 64},
        "both": {"source": "combine", "maps": ["region", "cells"]},
    }
    study = slide_study(tmp_path / "study", count=6, concepts=maps)
    study.edit_sheet(lambda rows: rows.drop(columns="label"))
    study.run()
    counts = study.table("concepts").pivot_table("patches", ["slide_id", "concept"], "map")
    pd.testing.assert_series_equal(counts["cells"], counts["program"], check_names=False)
    assert study.table("concept_classifiers").set_index("held_out_metric")["value"]["patch agreement"] > 0.8
    assert "Tumor-Neoplastic" in counts.index.get_level_values("concept") and study.would_run() == set()
    assert len(list(study.folder.glob("results/overlays/both/*"))) == 12
    assert "no labels" in (study.folder / "results/report.html").read_text()


def test_a_model_of_random_labels_gets_no_rule_no_groups_and_no_shortcut(tmp_path):
    study = bag_study(tmp_path, count=60)
    study.edit_sheet(lambda rows: rows.assign(label=np.random.default_rng(0).permutation(rows["label"])))
    study.configure(explain={"benign": list("abc")})
    assert "not shown to be better than guessing" in study.run()
    (row,) = study.table("headlines").to_dict("records")
    assert (row["endpoint"], row["target"], row["verdict"]) == ("label", "positive", "no better than guessing")
    assert pd.isna(row["rule"]) and set(study.table("shortcuts")["verdict"]) == {"no evidence"}
    assert set(study.table("clusters")["model"]) == {"tissue composition"}


def test_each_of_three_classes_gets_its_headline(tmp_path):
    study = bag_study(tmp_path, count=150)
    held = [set(pd.read_csv(tmp_path / f"bag{number}.csv")["concept"]) for number in range(150)]
    study.edit_sheet(
        lambda rows: rows.assign(label=["x" if "a" in own else "y" if "b" in own else "z" for own in held])
    )
    study.configure(train={"models": {"maxpool": {"epochs": 30, "width": 64, "learning_rate": 0.005}}})
    study.run()
    rules = study.table("headlines").set_index("target")["rule"].to_dict()
    assert rules == {"x": "a", "y": "b AND NOT a", "z": "NOT a AND NOT b"}
