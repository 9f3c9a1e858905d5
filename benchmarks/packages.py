"""Packages through the workflow: the same results as an external cohort, unfamiliar slides, and one slide's time."""

import argparse
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from common import data, table, workflow
from pipeline_lib.metrics.shift import Summary, fit_reference, summarise
from pipeline_lib.stages.shift import MOST_DEVIATIONS

KEYS = {
    "predictions": ["endpoint", "model", "slide_id"],
    "concepts": ["map", "slide_id", "concept"],
    "rules": ["endpoint", "model", "map", "slide_id"],
    "clusters": ["endpoint", "model", "map", "patient_id"],
}


def sheet_of(name: str) -> pd.DataFrame:
    rows = pd.read_csv(data(f"{name}/samples.tsv"), sep="\t", dtype=str)
    files = {"path", "features", "cells"} & set(rows)
    return rows.assign(**{column: [data(name) / file for file in rows[column]] for column in files})


def run(folder: Path, rows: pd.DataFrame, config: dict[str, Any], target: str) -> float:
    folder.mkdir(parents=True, exist_ok=True)
    rows.to_csv(folder / "samples.tsv", sep="\t", index=False)
    return workflow(folder, {"samples": "samples.tsv"} | config, target)[0]


def differences(expected: dict[str, pd.DataFrame], folder: Path) -> None:
    for name, keys in KEYS.items():
        ours = table(folder, name).set_index(keys).drop(columns="cohort", errors="ignore").dropna(axis=1, how="all")
        theirs = expected[name].set_index(keys).loc[ours.index, ours.columns]
        numbers = ours.select_dtypes("number").columns
        largest = (ours[numbers] - theirs[numbers]).abs().max(axis=None)
        texts = (ours.drop(columns=numbers).astype(str) != theirs.drop(columns=numbers).astype(str)).to_numpy().sum()
        print(f"{name}: {len(ours)} rows, largest difference {largest:.1e}, {texts} texts differ", flush=True)


def marked(title: str, folder: Path) -> None:
    shift = table(folder, "shift")
    print(f"{title}: {shift['unfamiliar'].sum()} of {len(shift)} slides are marked", flush=True)


def marks_alone(rows: pd.DataFrame, far: pd.Series, strange: pd.DataFrame) -> None:
    """From the features' files, without training any model."""

    def summaries(sheet: pd.DataFrame) -> list[Summary]:
        arrays = (np.load(file) if file.suffix == ".npy" else torch.load(file).numpy() for file in sheet["features"])
        return [summarise(features, deviations=MOST_DEVIATIONS // (~far).sum()) for features in arrays]

    reference = fit_reference(summaries(rows[~far]), rows[~far]["patient_id"].tolist())
    for title, sheet in {"held out": rows[far], "other tissue": strange}.items():
        print(f"{title}: {(reference.distances(summaries(sheet)) > 1).sum()} of {len(sheet)} slides are marked")


def trial(folder: Path, rows: pd.DataFrame, far: pd.Series, config: dict[str, Any], strange: pd.DataFrame) -> None:
    sender, applying = folder / "sender", {"package": str(folder / "sent")}
    run(sender, rows.assign(cohort=np.where(far, "far", "")), config, "package")
    shutil.copytree(sender / "results/package", folder / "sent")
    expected = {name: table(sender, name) for name in KEYS}
    shutil.rmtree(sender)
    print(f"package: {sum(file.stat().st_size for file in folder.glob('sent/**/*.*')) / 1e6:.1f} MB")
    run(folder / "receiver", rows[far], applying, "all")
    differences(expected, folder / "receiver")
    marked("held out", folder / "receiver")
    run(folder / "strange", strange, applying, "results/steps/shift/tables.json")
    marked("other tissue", folder / "strange")
    seconds = run(folder / "one", rows[far][:1], applying, "all")
    logs = (folder / "one/results/logs/batches/features").glob("*.seconds")
    print(f"one slide: {seconds:.1f} s, of which {sum(float(log.read_text()) for log in logs):.1f} s make its features")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["lung", "colon"])
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--marks", action="store_true", help="for lung, only count the unfamiliar slides")
    options = parser.parse_args()
    rows, random, train = sheet_of(options.study), np.random.default_rng(20), {"train": {"folds": options.folds}}
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        if options.study == "lung":
            sites = random.permutation(rows["site"].unique())
            endpoints = {"subtype": {"label": "label"}, "os": {"time": "time", "event": "event"}}
            far = rows["site"].isin(sites[: len(sites) // 3])
            if options.marks:
                patients = random.permutation(rows["patient_id"].unique())
                for split, held_out in {"sites": far, "patients": rows["patient_id"].isin(patients[::3])}.items():
                    print(f"Without a third of the {split}")
                    marks_alone(rows, held_out, sheet_of("glioma"))
            else:
                trial(folder, rows, far, train | {"endpoints": endpoints}, sheet_of("glioma"))
        else:
            config = {
                "positive": "epithelial",
                "tiles": {"mpp": 0.55, "size": 64},
                "features": {"backbone": "resnet18"},
                "concepts": {"cells": {"source": "cells"}, "found": {"source": "clusters"}},
            }
            images = sorted(data("regions/images").glob("*.png"))
            regions = pd.DataFrame({"path": images, "mpp": 1.0})
            trial(folder, rows, pd.Series(random.permutation(len(rows)) < 30), train | config, regions)
