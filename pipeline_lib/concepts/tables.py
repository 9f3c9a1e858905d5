"""What the maps hold, as tables."""

from collections.abc import Mapping

import pandas as pd

from pipeline_lib.concepts.maps import ConceptMap


def concept_tables(
    maps: Mapping[str, ConceptMap], labels: Mapping[str, str | None], scores: Mapping[str, Mapping[str, float]]
) -> dict[str, pd.DataFrame]:
    """`labels` has each usable slide, and `scores` the held-out scores of each fitted map."""
    counts, missing = [], []
    for name, concepts in maps.items():
        for slide in labels:
            counts += [(name, slide, concept, count) for concept, count in concepts.counts(slide).items()]
            if slide in concepts.notes:
                missing.append((name, slide, concepts.notes[slide]))
    held_out = [(name, *score) for name in maps for score in scores.get(name, {}).items()]
    patches = pd.DataFrame(counts, columns=["map", "slide_id", "concept", "patches"])
    return {
        "concepts": patches,
        "concepts_missing": pd.DataFrame(missing, columns=["map", "slide_id", "reason"]),
        "concept_classifiers": pd.DataFrame(held_out, columns=["map", "held_out_metric", "value"]),
        "composition": _composition(patches, labels),
    }


def _composition(patches: pd.DataFrame, labels: Mapping[str, str | None]) -> pd.DataFrame:
    labelled = patches.assign(label=[labels[slide] or "" for slide in patches["slide_id"]])
    totals = labelled.groupby(["map", "label", "concept"])["patches"].agg(patches="sum", slides="size")
    totals["share"] = totals["patches"] / totals.groupby(["map", "label"])["patches"].transform("sum")
    return totals.reset_index()
