"""The steps of `train` that run models."""

from pathlib import Path
from typing import Any

import numpy as np

from pipeline_lib.features.device import device_for_job
from pipeline_lib.models.protomil import ProtoMIL
from pipeline_lib.stages.bags import BagSource, bag_members
from pipeline_lib.stages.fold_outputs import FoldOutput, write_outputs
from pipeline_lib.stages.held_out import FoldModels
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.steps.training import Prediction, Split, Training
from pipeline_lib.storage.files import remove, seed_of
from pipeline_lib.training.bags import Bag, held_in_memory
from pipeline_lib.training.checkpoints import PatchSource, Prototype, save_checkpoint
from pipeline_lib.training.fit import fit
from pipeline_lib.training.folds import roles
from pipeline_lib.training.inference import predict

MEMORY_FOR_BAGS = 2**30
ROLES = ("training", "validation", "test")


def train_fold(
    *, settings: Training, manifest: Manifest, folds: Split, fold: int, device: str, checkpoint: Path
) -> None:
    source, slide_ids = BagSource(manifest, settings.model, settings.patch_size), list(folds.slides)
    rows = roles(np.array([slide.fold for slide in folds.slides.values()]), fold)
    slides = {role: [slide_ids[row] for row in role_rows] for role, role_rows in zip(ROLES, rows)}
    members: dict[str, list[list[str]]] = {}
    bags: dict[str, list[Bag]] = {}
    for role in ROLES:
        patients = {slide: folds.slides[slide].patient_id for slide in slides[role]}
        members[role] = bag_members(patients, patient_bags=settings.patient_bags)
        bags[role] = [source.bag(bag, folds.slides[bag[0]].target) for bag in members[role]]

    held = held_in_memory(bags["training"] + bags["validation"], MEMORY_FOR_BAGS)
    training, validation = held[: len(bags["training"])], held[len(bags["training"]) :]
    seed, resume = seed_of(settings.seed, folds.repeat, fold), checkpoint.with_suffix(".resume")
    fitted = fit(
        settings.model,
        training,
        validation,
        kind=folds.kind,
        refit=settings.refit,
        seed=seed,
        device=device_for_job(device),
        resume=resume,
    )

    def in_order(role: str, logits: np.ndarray) -> list[np.ndarray]:
        by_slide = _by_slide(members[role], logits)
        return [by_slide[slide] for slide in slides[role]]

    record: dict[str, Any] = fitted.record | {
        "classes": folds.classes,
        "seed": seed,
        "features": manifest.features.model_copy(
            update={"backbone": Path(manifest.features.backbone or "").name or None}
        ),
        "split": folds.checksum,
        "rows": {role: role_rows.tolist() for role, role_rows in zip(ROLES, rows)},
        "test_logits": in_order("test", predict(fitted.model, bags["test"])),
        "validation_logits": in_order("validation", fitted.record["validation_logits"]),
    }
    if isinstance(network := fitted.model.network, ProtoMIL):
        learnt_from = members["training"] + members["validation"]
        record["prototypes"] = _prototypes(network, record.pop("neighbours"), learnt_from, manifest, folds)
    save_checkpoint(checkpoint, fitted.model, record)
    remove(resume)


def _by_slide(members: list[list[str]], logits: np.ndarray) -> dict[str, np.ndarray]:
    return {slide: bag_logits for bag, bag_logits in zip(members, logits) for slide in bag}


def _prototypes(
    model: ProtoMIL, neighbours: list[list[list[int]]], members: list[list[str]], manifest: Manifest, split: Split
) -> list[Prototype]:
    places = {slide: place for place, slide in enumerate(split.slides)}

    def located(bag: int, patch: int, part: int) -> PatchSource:
        for slide in members[bag]:
            store = manifest.store(slide)
            if patch < len(store):
                break
            patch -= len(store)
        x, y = (None, None) if store.coords is None else store.coords[patch].tolist()
        return {"slide": places[slide], "patch": patch, "x": x, "y": y, "part": model.part_box(part)}

    return [
        {
            **located(*model.sources[number].tolist()),
            "class": split.classes[label],
            "kept": bool(model.active[number]),
            "weights": model.head.weight[:, number].tolist(),
            "neighbours": [located(*source) for source in neighbours[number]],
        }
        for number, label in enumerate(model.classes.tolist())
    ]


def predict_others(
    *, settings: Prediction, manifest: Manifest, folds: list[Path], checkpoints: list[Path], device: str, logits: Path
) -> None:
    """Slides without a label, and external cohorts."""
    patients = {case.slide_id: case.patient_id for case in settings.cases if not case.cross_validated}
    members = bag_members(patients, patient_bags=settings.patient_bags)
    (model,), outputs = settings.trained.models, {}
    for split in map(Split.read, folds):
        models, of_folds = FoldModels(split, checkpoints, device_for_job(device)), []
        for fold, record in enumerate(models.records):
            asked = [bag for bag in members if fold in models.folds_for(settings.by_id[bag[0]])]
            source = BagSource(manifest, models.model(fold).settings, settings.patch_size)
            predicted = predict(models.model(fold), [source.bag(bag) for bag in asked])
            of_folds.append(FoldOutput(_by_slide(asked, predicted), {}, record["scale"]))
        outputs[settings.endpoint, model, split.repeat] = of_folds
    write_outputs(logits, outputs)
