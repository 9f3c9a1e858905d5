"""Find the results that a study no longer uses.

A file counts only if the workflow wrote it: by a journal, by its content, or by a name that nobody would choose.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from pipeline_lib.features.folder import Outcome
from pipeline_lib.planning.study import Study
from pipeline_lib.steps.concepts import Detection, Fitting
from pipeline_lib.steps.manifest import TileRecord, tiles_file
from pipeline_lib.storage.files import UNFINISHED, file_name, read_record
from pipeline_lib.storage.published import outdated_files

DIGEST = "[0-9a-f]{12}"
STEP_FOLDERS = ("splits", "models", "predictions", "fits", "concepts", "sub_bags", "heatmaps", "audits", "batches")
RELEASED_FOLDERS = ("manifests", "vectors")
STEP_FILE = re.compile(
    r"settings\.json|repeat\d+\.json|repeat\d+-fold\d+\.(safetensors|resume)|shard\d+\.npz|batch\d+\.[a-z]+"
    rf"|(fit|detector|ensemble)\.npz|audit\.json|{DIGEST}\.(json|npz)"
)
DETECTIONS = re.compile(rf".+\.{DIGEST}\.npz|all-{DIGEST}\.json")
TILE_ENDINGS = (".json", ".npz", ".jpg", ".qc.jpg")


def orphans(study: Study) -> Iterator[Path]:
    yield from _step_files(study)
    yield from _detections(study)
    yield from _tiles(study)
    features = study.slides.folder
    if not features.shared:
        yield from _stores(study)
    yield from outdated_files(study.results)
    for depth in range(1, 4):  # left by killed jobs
        leftovers = study.results.glob(f"{'*/' * depth}{UNFINISHED}*")
        yield from (path for path in leftovers if not (features.shared and features.path.parent in path.parents))


def _step_files(study: Study) -> Iterator[Path]:
    steps = study.steps()
    in_use = {study.results / folder for folder in steps}
    in_use |= {file.parent for step in steps.values() if isinstance(step, Fitting) for file in step.restore}
    for kind in (*STEP_FOLDERS, *RELEASED_FOLDERS):
        for path in (study.results / kind).rglob("*"):
            if path.parent not in in_use and STEP_FILE.fullmatch(path.name) and _is_ours(path.parent, study.results):
                yield path


def _is_ours(folder: Path, results: Path) -> bool:
    """A step's settings name their folder, which tells it from a user's copy. Release 0.1.0 stored none."""
    name = folder.relative_to(results).as_posix()
    if settings := read_record(folder / "settings.json"):
        return settings.get("folder") == name
    return name in RELEASED_FOLDERS or bool(re.fullmatch(rf"\w+/[^/]+-{DIGEST}", name))


def _detections(study: Study) -> Iterator[Path]:
    stored = [step.detections for step in study.steps().values() if isinstance(step, Detection)]
    in_use = {detections.file(slide) for detections in stored for slide in detections.keys}
    for folder in _digested(study.results / "cells"):
        yield from (path for path in folder.iterdir() if path not in in_use and DETECTIONS.fullmatch(path.name))


def _tiles(study: Study) -> Iterator[Path]:
    in_use = {tiles_file(study.slides.tiles_folder, slide, ".json") for slide in study.slides.tile_keys}
    for folder in _digested(study.results / "tiles"):
        for record in folder.glob("*.json"):
            if record not in in_use and TileRecord.find(record):
                files = (folder / f"{record.stem}{ending}" for ending in TILE_ENDINGS)
                yield from (file for file in files if file.exists())


def _stores(study: Study) -> Iterator[Path]:
    features = study.slides.folder
    in_use = {features.store(slide, key) for slide, key in study.slides.keys.items()}
    in_use |= {features.failure(slide) for slide in study.slides.keys}
    kept = {None, *study.left_out}  # a case that the config leaves out today may take part again
    for folder in _digested(features.path.parent):
        for store in (*folder.glob("*.zarr"), *folder.glob("versions/*.zarr")):
            if store not in in_use and _slide_of_our_store(store) not in kept:
                yield store
        yield from (path for path in folder.glob("*.failed.json") if path not in in_use and Outcome.find(path))


def _slide_of_our_store(store: Path) -> str | None:
    """A copy that a user made has the same content, but not the name that goes with it."""
    attributes = read_record(store / "zarr.json").get("attributes", {})
    if not {"slide_id", "key"} <= attributes.keys():
        return None
    name = file_name(attributes["slide_id"])
    return attributes["slide_id"] if store.name in (f"{name}.zarr", f"{name}.{attributes['key']}.zarr") else None


def _digested(parent: Path) -> list[Path]:
    return [folder for folder in parent.glob("*/") if re.fullmatch(rf"(.+-)?{DIGEST}", folder.name)]
