"""What the maps hold, as tables."""

from collections.abc import Mapping

import pandas as pd

from pipeline_lib.concepts.maps import ConceptMap
from pipeline_lib.concepts.sites import COLUMNS, concept_sites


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


def patient_shares(patches: pd.DataFrame, patients: Mapping[str, str]) -> pd.DataFrame:
    """Patients × concepts, from one map's rows of the table `concepts`: the mean share in the slides of `patients`."""
    counts = patches[patches["slide_id"].isin(patients)].pivot_table("patches", "slide_id", "concept", fill_value=0)
    return counts.div(counts.sum(axis=1), axis=0).groupby(dict(patients)).mean()


def site_table(patches: pd.DataFrame, sites: Mapping[str, tuple[str, str]]) -> pd.DataFrame:
    """`sites` has each slide's patient and site."""
    patients, site_of = {slide: patient for slide, (patient, _) in sites.items()}, pd.Series(dict(sites.values()))
    rows = []
    for name, counts in patches.groupby("map", sort=False):
        shares = patient_shares(counts, patients)
        rows += concept_sites(shares, site_of[shares.index]).assign(map=name).to_dict("records")
    return pd.DataFrame(rows, columns=["map", *COLUMNS])


def _composition(patches: pd.DataFrame, labels: Mapping[str, str | None]) -> pd.DataFrame:
    labelled = patches.assign(label=[labels[slide] or "" for slide in patches["slide_id"]])
    totals = labelled.groupby(["map", "label", "concept"])["patches"].agg(patches="sum", slides="size")
    totals["share"] = totals["patches"] / totals.groupby(["map", "label"])["patches"].transform("sum")
    return totals.reset_index()
