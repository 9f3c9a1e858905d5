"""The end of the `features` stage: the manifest, and the table of slides."""

from collections import defaultdict
from typing import Any

import pandas as pd

from pipeline_lib.study.errors import StudyError, listing, refuse
from pipeline_lib.study.files import write_json
from pipeline_lib.study.manifest import Manifest
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.planning import features_outcome, tiles_outcome, verdict
from pipeline_lib.study.published import publish, write_table

SHARED = ("backbone", "repository", "weight_revision", "pooling", "normalisation", "width", "input_size", "precision")
NEVER_MIXED = ("backbone", "weight_revision", "width")
CAUSES = ("background", "pen", "excluded", "damaged")


def gather_features(plan: Plan) -> None:
    outcomes = {slide: features_outcome(plan, slide) for slide in plan.by_id}
    refuse(
        f"{plan.store(slide)}: it vanished during the run. Run again." for slide, found in outcomes.items() if not found
    )
    slides = {slide: _record(plan, slide, found) for slide, found in outcomes.items()}
    usable = {slide: outcomes[slide] for slide, record in slides.items() if record["status"] == "ok"}
    if not usable or len(slides) - len(usable) > plan.config.features.max_failed * len(slides):
        # Snakemake deletes a failed job's outputs, and this table is not among this job's.
        write_table(plan.table("slides"), _table(plan, slides))
        failed = [f'slide "{slide}": {record["reason"]}.' for slide, record in slides.items() if slide not in usable]
        summary = f"{len(failed)} of {len(slides)} slides failed, more than features.max_failed allows."
        raise StudyError(f"{summary} Mend them or take them off the sheet; see {plan.table('slides')}.", *failed[:10])
    refuse(problem for name in NEVER_MIXED for problem in _mixed(name, usable))
    shared = {name: next((found[name] for found in usable.values() if found.get(name)), None) for name in SHARED}
    write_json(plan.manifest, {"slides": slides, "features": shared})


def _record(plan: Plan, slide: str, found: dict[str, Any]) -> dict[str, Any]:
    record: dict[str, Any] = tiles_outcome(plan, slide) | verdict(plan, found) | {"patches": 0}
    record["rejected"] = record.get("rejected", {}) | {"damaged": found.get("damaged", 0)}
    if record["status"] != "ok":
        return record
    mpp = found["slide_mpp"] if found.get("in_level0", True) else None
    return record | {
        "patches": found["patches"],
        "mpp": mpp,
        "patch_size_level0": found["patch_size_level0"],
        "features_seconds": found.get("seconds", 0),
    }


def _mixed(name: str, outcomes: dict[str, dict[str, Any]]) -> list[str]:
    slides_by_value = defaultdict(list)
    for slide, found in outcomes.items():
        if found.get(name) is not None:
            slides_by_value[found[name]].append(slide)
    if len(slides_by_value) < 2:
        return []
    found_values = "; ".join(f"{value} in {listing(slides, 3)}" for value, slides in slides_by_value.items())
    return [
        f"Features of different {name.replace('_', ' ')} cannot be mixed: {found_values}. Make them all with one"
        " backbone."
    ]


def publish_features(plan: Plan) -> None:
    publish(plan, "features", {"slides": _table(plan, Manifest(plan).slides)})


def _table(plan: Plan, slides: dict[str, dict[str, Any]]) -> pd.DataFrame:
    rows = []
    for slide, record in slides.items():
        side, mpp, sample = record.get("patch_size_level0"), record.get("mpp"), plan.by_id[slide]
        row: dict[str, Any] = {"slide_id": slide, "patient_id": sample.patient_id}
        row |= {name: record.get(name) for name in ("status", "reason", "mpp", "patches", "format", "mpp_source")}
        row |= {"patch_um": side and mpp and side * mpp, "cohort": sample.cohort}
        rows.append(row | {f"rejected_{cause}": record.get("rejected", {}).get(cause, 0) for cause in CAUSES})
    return pd.DataFrame(rows)
