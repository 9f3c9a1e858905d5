"""The part of `explain` that gives each model its headline rules, and each slide its counterfactual."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from pipeline_lib.concepts.maps import NONE, ConceptMap
from pipeline_lib.explain.headline_tables import NO_FOLD, ExplainedSlides, headline_rows
from pipeline_lib.explain.packaged import packaged_rows
from pipeline_lib.explain.stored import StoredHeatmaps, StoredScores
from pipeline_lib.steps.analysis import EndpointExplaining
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.steps.training import Split
from pipeline_lib.tables.writing import Rows


def headlines(
    settings: EndpointExplaining,
    manifest: Manifest,
    split: Split,
    pair: dict[str, str],
    concepts: ConceptMap,
    scores: StoredScores,
    heatmaps: StoredHeatmaps,
    better_than_guessing: Mapping[str, bool],
) -> dict[str, Rows]:
    """For one `pair` of model and map. `better_than_guessing` has each class to explain."""
    slide_ids = [case.slide_id for case in settings.cases]
    counts = pd.DataFrame([concepts.counts(slide) for slide in slide_ids], columns=concepts.names, dtype=float).fillna(
        0
    )
    probes = {row: scores.probes(slide) for row, slide in enumerate(slide_ids)}
    slides = ExplainedSlides(
        concepts=concepts.names,
        shares=counts.to_numpy() / np.array([[manifest.slides[slide].patches] for slide in slide_ids]),
        calls=np.array([heatmaps.call(slide) for slide in slide_ids]),
        patients=[case.patient_id for case in settings.cases],
        folds=np.array([split.slides[slide].fold if slide in split.slides else NO_FOLD for slide in slide_ids]),
        cohorts=[case.cohort for case in settings.cases],
        probes={row: probed for row, probed in probes.items() if probed},
    )
    rows: dict[str, Rows] = defaultdict(list)
    for target, is_better in better_than_guessing.items():
        if settings.packaged:
            made = packaged_rows(settings.packaged, slides, target=target, **pair)
        else:
            number = split.classes.index(target)
            made = headline_rows(slides, number, settings.explain, beats_guessing=is_better, seed=settings.seed)
        for table, table_rows in made.items():
            rows[table] += [{"target": target} | row for row in table_rows]
    return rows


def counterfactual_rows(
    slides: list[str], manifest: Manifest, classes: list[str], heatmaps: StoredHeatmaps, maps: Mapping[str, ConceptMap]
) -> Rows:
    rows = []
    for slide in slides:
        removed, record = heatmaps.counterfactual(slide), manifest.slides[slide]
        row: dict[str, object] = {"slide_id": slide, "call": classes[heatmaps.call(slide)], "found": bool(len(removed))}
        if len(removed):
            patch_mm = record.patch_size_level0 and record.mpp and record.patch_size_level0 * record.mpp / 1000
            row |= {"patches": len(removed), "share": len(removed) / record.patches}
            row["area_mm2"] = patch_mm and len(removed) * patch_mm**2
            for name, concepts in maps.items():
                counted = Counter(concepts[slide].codes[removed].tolist()).most_common()
                named = (
                    f"{'no concept' if code == NONE else concepts.names[code]}: {count}" for code, count in counted
                )
                row[f"concepts_{name}"] = "; ".join(named)
        rows.append(row)
    return rows
