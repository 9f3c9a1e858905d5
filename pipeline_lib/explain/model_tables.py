"""Tables about a study's heatmaps and prototypes."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from pipeline_lib.concepts.maps import NONE, ConceptMap
from pipeline_lib.explain.stored import StoredHeatmaps
from pipeline_lib.tables.writing import Rows
from pipeline_lib.training.checkpoints import CheckpointRecord


def dropping_tables(heatmaps: Mapping[str, StoredHeatmaps]) -> dict[str, pd.DataFrame]:
    curves = defaultdict(list)
    for model, stored in heatmaps.items():
        for order, curve in stored.dropping_curves():
            curves[model, order].append(curve)
    means = {key: np.mean(slides, axis=0) for key, slides in curves.items()}
    areas = [(*key, mean.mean(), len(curves[key])) for key, mean in means.items()]
    points = [(*key, step, value) for key, mean in means.items() for step, value in enumerate(mean.tolist())]
    return {
        "faithfulness": pd.DataFrame(areas, columns=["model", "order", "aupc", "slides"]),
        "dropping_curves": pd.DataFrame(points, columns=["model", "order", "percent_dropped", "probability"]),
    }


def prototype_rows(record: CheckpointRecord, maps: Mapping[str, ConceptMap]) -> Rows:
    """Each prototype, with the commonest concept among its nearest patches in every map."""
    rows: Rows = []
    for number, prototype in enumerate(record.get("prototypes", []), 1):
        row = {
            "prototype": number,
            "weight": prototype["weights"][record["classes"].index(prototype["class"])],
            "class": prototype["class"],
            "kept": prototype["kept"],
            "slide_id": prototype["slide_id"],
            "patch": prototype["patch"],
            "x": prototype["x"],
            "y": prototype["y"],
        }
        for name, concepts in maps.items():
            codes = [concepts[near["slide_id"]].codes[near["patch"]] for near in prototype["neighbours"]]
            for code, count in Counter(code for code in codes if code != NONE).most_common(1):
                row |= {f"concept_{name}": concepts.names[code], f"share_{name}": count / len(codes)}
        rows.append(row)
    return rows
