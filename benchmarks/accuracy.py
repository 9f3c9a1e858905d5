"""Held-out accuracy on the public cohorts, through the workflow. Seeds from 100 up were used for tuning."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from common import data, table, workflow

PAPER_PROTOMIL = {
    "instances": "pixels",
    "attention": "shared",
    "cluster_weight": 0.8,
    "separation_weight": 0.08,
    "epochs": 12,
    "joint_epochs": 3,
}


def studies() -> dict[str, dict[str, Any]]:
    colon = {"samples": str(data("colon/samples.tsv")), "positive": "epithelial", "features": {"backbone": "resnet18"}}
    survival = {
        "clinical": str(data("hnsc/data_clinical_patient.txt")),
        "columns": {"time": "OS_MONTHS", "event": "OS_STATUS"},
    }
    return {
        "hnsc": {"samples": str(data("hnsc/samples.tsv")), "positive": "HPV+", **survival},
        "lung": {"samples": str(data("lung/samples.tsv"))},
        "luad": {
            "samples": str(data("lung/samples.tsv")),
            "include": {"label": "LUAD"},
            "endpoints": {"os": {"time": "time", "event": "event"}},
        },
        "glioma": {
            "samples": str(data("glioma/samples.tsv")),
            "clinical": str(data("glioma/clinical.tsv")),
            "endpoints": {
                "os": {"time": "OS.time", "event": "OS"},
                "idh": {"label": "IDH1", "positive": "mutant"},
                "grade": {"label": "grade", "merge": {"low": ["G2"], "high": ["G3", "G4"]}, "positive": "high"},
                "age": {"value": "age"},
            },
            "covariates": ["age"],
            "subgroups": ["type"],
            "cohort": {"time_unit": "days"},
        },
        "colon-64px": colon | {"tiles": {"mpp": 0.55, "size": 64}},
        "colon": (
            colon
            | {
                "tiles": {"mpp": 0.55, "size": 62},
                "features": {"backbone": "dinov2-small"},
                "train": {"folds": 10, "models": {"protomil": {}, "unpruned": {"kind": "protomil", "prune": 0}}},
            }
        ),
        "colon-nuclei": (
            colon
            | {
                "tiles": {"mpp": 0.55, "size": 27, "centre": "cells"},
                "train": {"folds": 10, "models": {"protomil": PAPER_PROTOMIL}},
            }
        ),
    }


def shuffled(sheet: Path, folder: Path, seed: int) -> Path:
    rows = pd.read_csv(sheet, sep="\t", dtype=str)
    patients = rows.get("patient_id", rows["slide_id"])
    labels = rows["label"].groupby(patients).first()
    rows["label"] = patients.map(pd.Series(np.random.default_rng(seed).permutation(labels), labels.index))
    for column in {"path", "features", "cells"} & set(rows):
        rows[column] = [sheet.parent / name for name in rows[column]]
    rows.to_csv(folder / "shuffled.tsv", sep="\t", index=False)
    return folder / "shuffled.tsv"


def shuffled_patients(clinical: Path, folder: Path, seed: int) -> Path:
    rows = pd.read_csv(clinical, sep="\t", dtype=str)
    rows["patient_id"] = np.random.default_rng(seed).permutation(rows["patient_id"])
    rows.to_csv(folder / "shuffled.tsv", sep="\t", index=False)
    return folder / "shuffled.tsv"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies())
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--cores", default="all")
    parser.add_argument("--endpoints", nargs="+", help="only these")
    parser.add_argument("--shuffle", action="store_true", help="shuffle the labels among the patients")
    parser.add_argument("--report", type=Path, help="run on to the report, in this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, config = options.report or Path(name), studies()[options.study]
        folder.mkdir(exist_ok=True)
        config |= {"seed": options.seed, "train": config.get("train", {}) | {"repeats": options.repeats}}
        if options.endpoints:
            config["endpoints"] = {name: config["endpoints"][name] for name in options.endpoints}
        if options.shuffle and "endpoints" in config and "clinical" in config:
            config["clinical"] = str(shuffled_patients(Path(config["clinical"]), folder, options.seed))
        elif options.shuffle:
            config["samples"] = str(shuffled(Path(config["samples"]), folder, options.seed))
        seconds = workflow(folder, config, "all" if options.report else "train", "--cores", options.cores)[0]
        print(f"{options.study}, {options.repeats} repeats, {seconds:.0f} s")
        figures = pd.concat([table(folder, "metrics"), table(folder, "baselines")])
        main = figures.query("metric in ['auroc', 'accuracy', 'c_index', 'pearson']")
        print(main[["endpoint", "model", "metric", "value", "low", "high"]].round(3).to_string(index=False))
        if "prototypes_kept" in table(folder, "folds"):
            print(
                "prototypes kept:", table(folder, "folds").groupby("model")["prototypes_kept"].mean().dropna().to_dict()
            )
