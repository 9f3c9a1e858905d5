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


def prototype_rows(record: CheckpointRecord, slide_ids: list[str], maps: Mapping[str, ConceptMap]) -> Rows:
    """Each prototype, with the commonest concept among its nearest patches in every map."""
    rows: Rows = []
    for number, prototype in enumerate(record.get("prototypes", []), 1):
        neighbours = [
            {"slide_id": slide_ids[near["slide"]], "patch": near["patch"], "part": near["part"]}
            for near in prototype["neighbours"]
        ]
        row = {
            "prototype": number,
            "weight": prototype["weights"][record["classes"].index(prototype["class"])],
            "class": prototype["class"],
            "kept": prototype["kept"],
            "slide_id": slide_ids[prototype["slide"]],
            "patch": prototype["patch"],
            "x": prototype["x"],
            "y": prototype["y"],
            "part": prototype["part"],
            "neighbours": neighbours,
        }
        for name, concepts in maps.items():
            codes = [concepts[slide_ids[near["slide"]]].codes[near["patch"]] for near in prototype["neighbours"]]
            for code, count in Counter(code for code in codes if code != NONE).most_common(1):
                row |= {f"concept_{name}": concepts.names[code], f"share_{name}": count / len(codes)}
        rows.append(row)
    return rows
