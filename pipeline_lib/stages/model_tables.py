"""The `explain` stage's tables about heatmaps and prototypes."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from pipeline_lib.concepts.maps import NONE, ConceptMap
from pipeline_lib.study.arrays import Arrays
from pipeline_lib.study.plan import Plan
from pipeline_lib.training.checkpoints import read_checkpoint_record


def dropping_tables(plan: Plan) -> dict[str, pd.DataFrame]:
    curves = defaultdict(list)
    for model in plan.models:
        for shard in map(Arrays, plan.shard_files("heatmaps", model)):
            for slide, facts in shard.facts.items():
                for part in (part for part in facts["parts"] if part.startswith("dropping ")):
                    curves[model, part.removeprefix("dropping ")].append(shard[f"{slide}/{part}"])
    means = {key: np.mean(found, axis=0) for key, found in curves.items()}
    areas = [(*key, mean.mean(), len(curves[key])) for key, mean in means.items()]
    points = [(*key, step, value) for key, mean in means.items() for step, value in enumerate(mean.tolist())]
    return {
        "faithfulness": pd.DataFrame(areas, columns=["model", "order", "aupc", "slides"]),
        "dropping_curves": pd.DataFrame(points, columns=["model", "order", "percent_dropped", "probability"]),
    }


def prototype_table(plan: Plan, maps: dict[str, ConceptMap]) -> pd.DataFrame:
    """Each prototype, with the commonest concept among its nearest patches in every map."""
    rows = []
    for model in plan.models:
        for fold, path in zip(plan.folds, plan.checkpoints(model)):
            for number, prototype in enumerate(read_checkpoint_record(path).get("prototypes", [])):
                row = {
                    "model": model,
                    "fold": fold,
                    "prototype": number + 1,
                    "weight": prototype["weights"][plan.classes.index(prototype["class"])],
                }
                row |= {column: prototype[column] for column in ("class", "kept", "slide_id", "patch", "x", "y")}
                for name, concepts in maps.items():
                    codes = [concepts[near["slide_id"]].codes[near["patch"]] for near in prototype["neighbours"]]
                    for code, count in Counter(code for code in codes if code != NONE).most_common(1):
                        row |= {f"concept_{name}": concepts.names[code], f"share_{name}": count / len(codes)}
                rows.append(row)
    return pd.DataFrame(rows)
