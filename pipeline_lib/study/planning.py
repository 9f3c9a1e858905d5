"""Validate a study and work out what is left to do. Nothing here writes."""

import math
import uuid
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pipeline_lib.study import keys
from pipeline_lib.study.backbones import backbone_for
from pipeline_lib.study.config import Config
from pipeline_lib.study.errors import StudyError, listing, refuse
from pipeline_lib.study.files import read_record
from pipeline_lib.study.fingerprints import Fingerprints
from pipeline_lib.study.needs import REQUIRES, classes_of, problems_of, stages_for
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.samples import read_sheet

MOST_JOBS = 100
TILED_PER_JOB, IMPORTED_PER_JOB = 200, 1000
SLIDE_BYTES_PER_PATCH, FEATURE_BYTES_PER_PATCH = 20_000, 2_000


def make_plan(config: Config, *, targets: Collection[str] = (), forced: Collection[str] = ()) -> Plan:
    """`forced` names the stages whose finished results are to be made again."""
    stages = stages_for(targets)
    sheet = read_sheet(config)
    problems = list(problems_of(config, sheet, stages))
    if {"train", "explain", "cohort"} & set(targets) and not classes_of(sheet.samples):
        problems.append(f'{config.samples}: no slide has a "label", so nothing can be trained. Add the column.')
    try:
        if not any("features" in sample.files for sample in sheet.samples):
            backbone_for(config.features)
    except StudyError as error:
        problems += error.problems
    refuse(problems)
    plan = Plan(
        config,
        sheet.samples,
        sheet.notes,
        uuid.uuid4().hex[:8],
        [stage for stage in REQUIRES if stage in stages],
        list(forced),
    )
    prints = Fingerprints(read_record(plan.state / "fingerprints.json"))
    try:
        outcomes = _key_and_inspect_slides(plan, prints)
        if "concepts" in stages:
            keys.key_concepts(plan, prints)
    except OSError as error:
        raise StudyError(f"{error.filename}: {error.strerror}. Make it readable, or take it off the sheet.") from None
    if len(set(plan.slide_keys["features"].values())) < len(plan.samples):
        twins = Counter(plan.slide_keys["features"].values())
        same = [slide for slide, key in plan.slide_keys["features"].items() if twins[key] > 1]
        plan.notes.append(f"Some slides are copies of one file, and are kept in one fold: {listing(same)}.")
    if "train" in stages:
        keys.key_training(plan)
    if "explain" in stages:
        keys.key_analysis(plan)
    plan.fingerprints = prints.before | prints.known
    _batch_slides(plan, outcomes)
    _list_unfinished(plan)
    return plan


def tiles_outcome(plan: Plan, slide: str) -> dict[str, Any]:
    """The slide's record, if it was tiled as this plan wants."""
    record = read_record(plan.tiles_file(slide, ".json"))
    return record if record and record["key"] == plan.slide_keys["tiles"].get(slide) else {}


def features_outcome(plan: Plan, slide: str) -> dict[str, Any]:
    """The attributes of the slide's store, or the record of its failure, if either is what this plan wants."""
    key, store = plan.slide_keys["features"][slide], plan.store(slide)
    record = read_record(store / "zarr.json").get("attributes", {})
    if record.get("key") == key and (store / "features" / "c.0.0").exists():
        return record | {"status": "ok"}
    record = read_record(plan.failure(slide))
    return record if record.get("key") == key else {}


def verdict(plan: Plan, outcome: dict[str, Any]) -> dict[str, str]:
    """`status` and `reason`. A store with too many damaged patches stays on disk, and is not used."""
    damaged, patches = outcome.get("damaged", 0), outcome.get("patches", 0)
    if damaged > plan.config.tiles.max_damaged * (damaged + patches):
        return {"status": "damaged", "reason": f"{damaged} of its {damaged + patches} patches cannot be decoded"}
    return {"status": outcome["status"], "reason": outcome.get("reason", "")}


def _key_and_inspect_slides(plan: Plan, prints: Fingerprints) -> dict[str, dict[str, Any]]:
    keys.key_slides(plan, prints)
    outcomes = {slide: features_outcome(plan, slide) for slide in plan.by_id}
    flawed = [slide for slide, found in outcomes.items() if found and (found["status"] != "ok" or found.get("damaged"))]
    source = "features" if plan.imported else "path"
    if renewed := [slide for slide in flawed if prints.renew_if_touched(plan.by_id[slide].files[source])]:
        keys.key_slides(plan, prints)
        outcomes |= {slide: {} for slide in renewed}
    return outcomes


def _batch_slides(plan: Plan, outcomes: dict[str, dict[str, Any]]) -> None:
    forced = plan.forced
    for slide, sample in plan.by_id.items():
        file = sample.files["features" if plan.imported else "path"]
        guess = plan.fingerprints[file][0] // (FEATURE_BYTES_PER_PATCH if plan.imported else SLIDE_BYTES_PER_PATCH)
        plan.sizes[slide] = outcomes[slide].get("patches") or guess + 1
    untiled = [slide for slide in plan.slide_keys["tiles"] if "tiles" in forced or not is_tiled(plan, slide)]
    unembedded = [slide for slide in plan.by_id if "features" in forced or not outcomes[slide]]
    per_job = plan.config.features.slides_per_job
    plan.batches["tiles"] = _divide(plan, untiled, TILED_PER_JOB)
    plan.batches["features"] = _divide(plan, unembedded, IMPORTED_PER_JOB if plan.imported else per_job)
    failed = {slide for slide, found in outcomes.items() if found and verdict(plan, found)["status"] != "ok"}
    usable = [slide for slide in plan.by_id if "features" in forced or slide not in failed]
    for name in (name for name in plan.config.concepts if f"cells/{name}" in plan.keys):
        undetected = [slide for slide in usable if "concepts" in forced or not plan.detections(name, slide).exists()]
        plan.batches[f"cells/{name}"] = _divide(plan, undetected, per_job)


def is_tiled(plan: Plan, slide: str) -> bool:
    record = tiles_outcome(plan, slide)
    return bool(record) and (record["status"] != "ok" or plan.tiles_file(slide, ".npz").exists())


def _divide(plan: Plan, slides: list[str], per_job: int) -> list[list[str]]:
    """Dealt out from the largest, so that jobs take about equally long."""
    count = min(math.ceil(len(slides) / per_job), MOST_JOBS)
    ordered = sorted(slides, key=lambda slide: -plan.sizes[slide])
    return [sorted(ordered[start::count]) for start in range(count)]


def _list_unfinished(plan: Plan) -> None:
    def consider(paths: list[Path], *, again: bool) -> None:
        plan.unfinished += [str(path) for path in paths if again or not path.exists()]

    consider([plan.manifest], again=bool(plan.batches["tiles"] or plan.batches["features"]))
    for name in plan.config.concepts:
        if f"fits/{name}" in plan.keys:
            consider([plan.fitted(name)], again=bool({"features", "concepts"} & set(plan.forced)))
        if f"cells/{name}" in plan.keys:
            consider([plan.all_detected(name)], again=bool(plan.batches[f"cells/{name}"]))
    for model in (model for model in plan.models if f"models/{model}" in plan.keys):
        checkpoints = plan.checkpoints(model, repeats=plan.config.train.repeats)
        consider(checkpoints, again=bool({"features", "train"} & set(plan.forced)))
