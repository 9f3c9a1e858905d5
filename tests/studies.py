"""Whole studies, run as users run them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy.special import softmax

from pipeline_lib.cli.main import main
from pipeline_lib.demo.bags import planted_bags, write_bags
from pipeline_lib.demo.histology import paint_section
from pipeline_lib.demo.svs import write_svs
from pipeline_lib.planning.study import Study as PlannedStudy
from pipeline_lib.steps.training import Split
from pipeline_lib.study.samples import read_sheet
from pipeline_lib.training.checkpoints import read_checkpoint_record

BIN = Path(sys.executable).parent
QUICK = {
    "train": {"folds": 3, "models": {"abmil": {"epochs": 3, "width": 16}}},
    "explain": {"shuffles": 3, "resamples": 2, "faithfulness_slides": 2},
    "cohort": {"permutations": 99},
}


BOOKKEEPING = {"all", "tiles", "concepts", "slide_settings", "analysis_settings"}


def planned(config, **options):
    return PlannedStudy(config, read_sheet(config), **options)


class Study:
    def __init__(self, folder, **config):
        self.folder = folder
        if not (folder / "workflow").exists():
            main(["init", str(folder)])
            self.config_file.write_text("samples: samples.tsv")
        self.configure(**config)

    @property
    def config_file(self):
        return self.folder / "config" / "config.yaml"

    def configure(self, **sections):
        config = yaml.safe_load(self.config_file.read_text())
        for name, value in sections.items():
            config[name] = config.get(name, {}) | value if isinstance(value, dict) else value
        self.config_file.write_text(yaml.safe_dump(config, sort_keys=False))

    def run(self, *arguments, program="snakemake", succeeds=True, prefix=()):
        paths = [str(Path(__file__).with_name("crashing")), os.environ.get("PYTHONPATH")]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        done = subprocess.run(
            [*prefix, BIN / program, *arguments],
            cwd=self.folder,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        output = done.stdout
        assert (done.returncode == 0) == succeeds, output[-6000:]
        return output

    def would_run(self, *arguments):
        """The rules of a dry run that do any work."""
        return (
            set(re.findall(r"^ *(?:local)?(?:rule|checkpoint) (\w+):", self.run("-n", *arguments), re.MULTILINE))
            - BOOKKEEPING
        )

    def table(self, name):
        return pd.read_csv(
            self.folder / "results" / "tables" / f"{name}.tsv", sep="\t", keep_default_na=False, na_values=[""]
        )

    def tables(self):
        return {path.name: path.read_text() for path in (self.folder / "results" / "tables").glob("[!.]*.tsv")}

    def edit_sheet(self, change):
        sheet = pd.read_csv(self.folder / "samples.tsv", sep="\t", dtype=str, keep_default_na=False)
        change(sheet).to_csv(self.folder / "samples.tsv", sep="\t", index=False)

    def stores(self):
        """When each store was written."""
        return {
            path.parent.stem: path.stat().st_mtime_ns
            for path in self.folder.glob("results/features/*/[!.]*.zarr/zarr.json")
        }

    def checkpoints(self):
        """When each checkpoint was written."""
        paths = self.folder.glob("results/models/*/*.safetensors")
        return {path.relative_to(self.folder): path.stat().st_mtime_ns for path in paths}

    def crash_on(self, *files):
        """From now on, a worker that opens one of these files dies, as when a decoder crashes."""
        (self.folder / "crash.txt").write_text("\n".join(files))

    def copy(self, folder):
        shutil.copytree(self.folder, folder)
        return Study(folder)


def slide_study(folder, count=12, **config):
    """Slides of 6 × 4 small patches, with cells; the odd ones hold tumour."""
    random, rows = np.random.default_rng(0), []
    sections = [paint_section(["Connective", "Inflammatory", "Neoplastic"][: 2 + at], 1.0, random) for at in range(2)]
    (folder / "cells").mkdir(parents=True)
    for at in range(count):
        section, (x, y) = sections[at % 2], random.integers((200, 250), (260, 330))
        write_svs(folder / f"s{at}.svs", section.pixels[y : y + 256, x : x + 768], mpp=1.0, tile=64, levels=(1, 4))
        cells = pd.DataFrame(section.cells, columns=["x", "y", "class"]).eval(f"x = x - {x}\ny = y - {y}")
        cells.query("0 <= x < 768 and 0 <= y < 256").to_csv(folder / "cells" / f"s{at}.csv", index=False)
        rows.append(
            {
                "path": f"s{at}.svs",
                "label": ["no", "yes"][at % 2],
                "cells": f"cells/s{at}.csv",
                "time": 3 + at * 7 % 11,
                "event": int(at % 3 > 0),
            }
        )
    pd.DataFrame(rows).to_csv(folder / "samples.tsv", sep="\t", index=False)
    small = {
        "tiles": {"mpp": 1.0, "size": 64},
        "features": {"backbone": "resnet18"},
        "concepts": {"cells": {"source": "cells"}},
    }
    return Study(folder, **QUICK | small | config)


def bag_study(folder, count=24, **config):
    """Imported .npy bags with a table of concepts each. The even ones are positive, and hold the concept a."""
    bags = planted_bags("a", list("abc"), count=count)
    write_bags(folder, bags)
    for number, bag in enumerate(bags):
        np.save(folder / f"bag{number}.npy", bag.features)
        pd.DataFrame({"concept": bag.concepts}).to_csv(folder / f"bag{number}.csv", index=False)
    study = Study(folder, **QUICK | {"concepts": {"given": {"source": "table"}}} | config)
    study.edit_sheet(
        lambda rows: rows.assign(
            slide_id=[f"s{number:02d}" for number in rows.index],
            patient_id=[f"p{number:02d}" for number in rows.index],
            features=[f"bag{number}.npy" for number in rows.index],
            concepts=[f"bag{number}.csv" for number in rows.index],
        )
    )
    return study


def slides_by_role(study, checkpoint):
    record, splits = read_checkpoint_record(checkpoint), map(Split.read, study.folder.glob("results/splits/*/repeat*"))
    slides = list(next(split for split in splits if split.checksum == record["split"]).slides)
    return {role: [slides[row] for row in rows] for role, rows in record["rows"].items()}


def assert_no_model_spoke_about_a_patient_it_saw(study):
    """From the results alone: find the checkpoints that give each prediction, and read whom they learnt from."""
    from pipeline_lib.training.bags import Bag
    from pipeline_lib.training.checkpoints import load_model
    from pipeline_lib.training.inference import predict

    sheet = pd.read_csv(study.folder / "samples.tsv", sep="\t").set_index("slide_id")
    runs = {}
    for path in sorted(study.checkpoints()):
        roles = slides_by_role(study, study.folder / path)
        seen = [*roles["training"], *roles["validation"]]
        runs.setdefault(path.parent, []).append((load_model(study.folder / path), set(seen)))
    for row in study.table("predictions").itertuples():
        features = np.load(study.folder / sheet["features"][row.slide_id])
        own = set(sheet.index[sheet["patient_id"] == row.patient_id])
        speakers = []
        for models in runs.values():
            models = models if pd.isna(row.fold) else models[int(row.fold) : int(row.fold) + 1]
            logits = [predict(model, [Bag("", features)])[0] for model, _ in models]
            if models and abs(np.mean([softmax(each)[1] for each in logits]) - row.p_positive) < 1e-6:
                speakers.append(models)
        assert any(all(not own & seen for _, seen in models) for models in speakers), row
    rules, predictions = (study.table(name).set_index("slide_id")["fold"] for name in ("rules", "predictions"))
    pd.testing.assert_series_equal(rules, predictions[rules.index])
