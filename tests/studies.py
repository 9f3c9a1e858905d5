"""Whole studies, run as users run them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from pipeline_lib.cli.main import main
from pipeline_lib.demo.histology import paint_section
from pipeline_lib.demo.svs import write_svs

BIN = Path(sys.executable).parent
QUICK = {
    "train": {"folds": 3, "models": {"abmil": {"epochs": 3, "width": 16}}},
    "explain": {"shuffles": 3, "resamples": 2, "faithfulness_slides": 2},
    "cohort": {"permutations": 99},
}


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
        done = subprocess.run(
            [*prefix, BIN / program, *arguments], cwd=self.folder, capture_output=True, text=True, timeout=900
        )
        output = done.stdout + done.stderr
        assert (done.returncode == 0) == succeeds, output[-6000:]
        return output

    def would_run(self, *arguments):
        """The rules of a dry run, without the bare targets."""
        return set(re.findall(r"^ *(?:local)?rule (\w+):", self.run("-n", *arguments), re.MULTILINE)) - {
            "all",
            "tiles",
            "concepts",
        }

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
