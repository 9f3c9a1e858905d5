"""Time and peak memory of each stage of the workflow, start-up included, as the study grows."""

import argparse
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from common import workflow
from pipeline_lib.demo.bags import planted_bags, write_bags
from pipeline_lib.demo.histology import paint_section
from pipeline_lib.demo.svs import write_svs


def small_slides(folder: Path, count: int) -> dict[str, object]:
    """Crops of 4 × 3 patches from a few synthetic sections."""
    random, rows = np.random.default_rng(0), []
    sections = [
        paint_section(["Connective", "Neoplastic" if at % 2 else "Inflammatory"], 0.5, random).pixels
        for at in range(20)
    ]
    for at in range(count):
        x, y = random.integers((300, 400), (1200, 700))
        write_svs(folder / f"{at}.svs", sections[at % 20][y : y + 672, x : x + 896], mpp=0.5, levels=(1, 4))
        rows.append({"path": f"{at}.svs", "label": "ab"[at % 2], "time": random.exponential(30), "event": at % 3 > 0})
    pd.DataFrame(rows).to_csv(folder / "samples.tsv", sep="\t", index=False)
    return {
        "samples": "samples.tsv",
        "features": {"backbone": "resnet18"},
        "concepts": {"found": {"source": "clusters", "count": 3}},
    }


def stand_ins(folder: Path, count: int) -> dict[str, object]:
    """Sparse files of 500 MB, which are enough to plan a study but not to run it."""
    for at in range(count):
        with (folder / f"{at}.svs").open("wb") as file:
            file.write(str(at).encode())
            file.truncate(500_000_000)
    rows = "".join(f"{at}.svs\t{'ab'[at % 2]}\n" for at in range(count))
    (folder / "samples.tsv").write_text(f"path\tlabel\n{rows}")
    return {"samples": "samples.tsv"}


def imported_bags(folder: Path, count: int) -> dict[str, object]:
    write_bags(folder, planted_bags("a AND NOT b", list("abc"), count=count, patches=(4, 12)))
    return {"samples": "samples.tsv", "concepts": {"given": {"source": "table"}}}


if __name__ == "__main__":
    kinds = {"slides": small_slides, "bags": imported_bags, "plan": stand_ins}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("count", type=int)
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    parser.add_argument("--cores", default="all")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = options.keep or Path(name)
        config = kinds[options.kind](folder, options.count)
        steps = {
            "dry run": "-n",
            **{stage: stage for stage in ("tiles", "features", "concepts", "train", "explain", "cohort", "report")},
            "no-op": "all",
        }
        for step, argument in {"dry run": "-n"}.items() if options.kind == "plan" else steps.items():
            seconds, megabytes, output = workflow(folder, config, argument, "--cores", options.cores)
            jobs = re.search(r"^total +(\d+)", output, re.MULTILINE)
            print(f"{step}: {seconds:.1f} s, {megabytes:.0f} MB", f"{jobs[1]} jobs" if jobs else "", flush=True)
        for page in folder.glob("results/report.html"):
            print(f"report.html: {page.stat().st_size / 1e6:.1f} MB")
