"""Speed and accuracy of the concept sources."""

import argparse
import json
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

from common import best_seconds, data, measured, table, workflow
from pipeline_lib.concepts.cells import vote
from pipeline_lib.geometry.annotations import read_annotations
from pipeline_lib.geometry.cells import Cells
from pipeline_lib.geometry.patches import Patches
from pipeline_lib.study.settings.concepts import CellMap

READ_CELLS = """
import pathlib, sys
from pipeline_lib.geometry.cells import read_cells
print(len(read_cells(pathlib.Path(sys.argv[1])).points))
"""


def _grid(corner: np.ndarray, side: int, count: int) -> Patches:
    across = int(np.sqrt(count))
    return Patches(corner.astype(int) + side * np.stack(np.divmod(np.arange(count), across)[::-1], axis=1), side)


def speed() -> None:
    path = data("annotations/asap/tumor_036.xml")
    outlines = read_annotations(path)
    print(f"parsing {path.name}: {best_seconds(lambda: read_annotations(path)):.2f} s")
    left, top, right, bottom = outlines.shapes["metastasis"].bounds
    for count in (25_000, 100_000, 400_000):  # all laid over the lesions, which is the hardest case
        patches = _grid(np.array([left, top]), round(max(right - left, bottom - top) / np.sqrt(count)), count)
        print(
            f"{count} patches:"
            f" {best_seconds(lambda: outlines.shares(patches, ['metastasis'], without=['negative'])):.2f} s"
        )
    random, patches = np.random.default_rng(0), _grid(np.zeros(2), 224, 100_000)
    for count in (500_000, 2_000_000, 8_000_000):
        cells = Cells(random.uniform(0, 224 * 316, (count, 2)), random.integers(5, size=count), list("abcde"))
        tracemalloc.start()
        seconds = best_seconds(lambda: vote(cells, patches, CellMap(source="cells")))
        print(f"{count} cells: {seconds:.2f} s, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
        tracemalloc.stop()


def cell_files(count: int = 2_000_000) -> None:
    """Reading a QuPath table of 50 columns, and its GeoJSON with outlines of 12 corners and 10 measurements."""
    random = np.random.default_rng(0)
    ring = 6 * np.stack([np.cos(turn := np.linspace(0, 2 * np.pi, 13)), np.sin(turn)], axis=1)
    with tempfile.TemporaryDirectory() as name:
        sheet, collection = Path(name, "cells.tsv"), Path(name, "cells.geojson")
        rows, features = [], []
        for x, y in random.uniform(0, 50_000, (10_000, 2)).round(2).tolist():
            values = random.uniform(0, 99, 46).round(3).tolist()
            rows.append("\t".join(map(str, ["a.svs", "Tumor", x, y, *values])) + "\n")
            outline = {"type": "Polygon", "coordinates": [(ring + np.array([x, y])).round(2).tolist()]}
            properties = {"objectType": "cell", "classification": {"name": "Tumor"}}
            properties["measurements"] = {f"Nucleus: {number}": value for number, value in enumerate(values[:10])}
            features.append(json.dumps({"type": "Feature", "geometry": outline, "properties": properties}))
        header = ["Image", "Classification", "Centroid X px", "Centroid Y px", *map(str, range(46))]
        with sheet.open("w") as file:
            file.writelines(["\t".join(header) + "\n", *["".join(rows)] * (count // len(rows))])
        with collection.open("w") as file:
            block = ",".join(features)
            file.writelines(['{"features": [', block, *["," + block] * (count // len(rows) - 1), "]}"])
        for path in (sheet, collection):
            seconds, megabytes, said = measured([sys.executable, "-c", READ_CELLS, path])
            size = path.stat().st_size / 1e6
            print(f"{path.name}, {size:,.0f} MB: {said.strip()} cells in {seconds:.0f} s and {megabytes:,.0f} MB")


def patch_classifier() -> None:
    with tempfile.TemporaryDirectory() as name:
        rows = [
            f"{image}\t1.0\t{data('regions/masks') / image.name}\n"
            for image in sorted(data("regions/images").glob("*.png"))
        ]
        (Path(name) / "samples.tsv").write_text("path\tmpp\tannotations\n" + "".join(rows))
        learnt = {"source": "classifier", "classes": {0: "tumour", 1: "stroma", 2: "normal", 3: "background"}}
        config = {
            "samples": "samples.tsv",
            "tiles": {"mpp": 1.0, "size": 96, "overlap": 0.5},
            "features": {"backbone": "resnet18"},
        }
        workflow(Path(name), config | {"concepts": {"learnt": learnt}}, "concepts")
        print(table(Path(name), "concept_classifiers").to_string(index=False))


def cell_classifier() -> None:
    with tempfile.TemporaryDirectory() as name:
        config = {
            "samples": str(data("colon/samples.tsv")),
            "tiles": {"mpp": 0.55, "size": 64},
            "features": {"backbone": "resnet18"},
        }
        seconds = workflow(
            Path(name), config | {"concepts": {"nuclei": {"source": "cell_classifier", "mpp": 0.55}}}, "concepts"
        )[0]
        print(f"{table(Path(name), 'concept_classifiers').to_string(index=False)}\n{seconds:.0f} s")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, cell_files, patch_classifier, cell_classifier)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
