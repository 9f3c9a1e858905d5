"""The jobs of the `train` stage that run models."""

from typing import Any

import numpy as np
import torch

from pipeline_lib.explain.scoring import ensemble_logits
from pipeline_lib.features.device import choose_device, device_for_job
from pipeline_lib.stages.bags import FoldModels, bags_of
from pipeline_lib.stages.context import Context
from pipeline_lib.study.arrays import write_arrays
from pipeline_lib.study.files import remove, seed_of
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.samples import Sample
from pipeline_lib.training.bags import held_in_memory
from pipeline_lib.training.checkpoints import save_checkpoint
from pipeline_lib.training.fit import fit
from pipeline_lib.training.folds import roles
from pipeline_lib.training.inference import predict

MEMORY_FOR_BAGS = 2**30


def train_fold(plan: Plan, model: str, fold: int, repeat: int) -> None:
    context, config, path = Context(plan), plan.config, plan.checkpoint(model, fold, repeat)
    parts = [[context.learners[at] for at in rows] for rows in roles(context.folds(repeat), fold)]
    (training, members), (validation, validated), (test, tested) = (bags_of(context, model, part) for part in parts)
    held = held_in_memory(training + validation, MEMORY_FOR_BAGS)
    seed, resume = seed_of(config.seed, repeat, fold), path.with_suffix(".resume")
    settings, device = config.train.models[model], device_for_job(config.device)
    training, validation = held[: len(training)], held[len(training) :]
    fitted = fit(settings, training, validation, refit=config.train.refit, seed=seed, device=device, resume=resume)
    logits = {sample.slide_id: row for row, slides in zip(predict(fitted.model, test), tested) for sample in slides}
    record: dict[str, Any] = fitted.record | {
        "classes": plan.classes,
        "seed": seed,
        "features": context.features,
        "test_logits": logits,
    }
    record["slides"] = {
        role: [sample.slide_id for sample in part] for role, part in zip(("training", "validation", "test"), parts)
    }
    if "neighbours" in record:
        record["prototypes"] = _prototypes(context, fitted.model, record.pop("neighbours"), members + validated)
    save_checkpoint(path, fitted.model, record)
    remove(resume)


def _prototypes(
    context: Context, model: Any, neighbours: list[Any], members: list[list[Sample]]
) -> list[dict[str, Any]]:
    def located(bag: int, patch: int, place: int) -> dict[str, Any]:
        for sample in members[bag]:
            store = context.store(sample.slide_id)
            if patch < len(store):
                break
            patch -= len(store)
        x, y = (None, None) if store.coords is None else store.coords[patch].tolist()
        return {"slide_id": sample.slide_id, "patch": patch, "x": x, "y": y, "part": model.part_box(place)}

    return [
        located(*model.sources[at].tolist())
        | {
            "class": context.plan.classes[label],
            "kept": bool(model.active[at]),
            "weights": model.head.weight[:, at].tolist(),
        }
        | {"neighbours": [located(*source) for source in neighbours[at]]}
        for at, label in enumerate(model.classes.tolist())
    ]


def predict_others(plan: Plan, model: str) -> None:
    """Unlabelled slides and external cohorts, by the ensemble of each repeat's folds."""
    context, models = Context(plan), FoldModels(plan, model, choose_device(plan.config.device))
    bags, members = bags_of(context, model, [sample for sample in context.usable if not sample.cross_validated])
    logits = [
        ensemble_logits(
            [torch.from_numpy(predict(member, bags)) for member in models.of(range(len(plan.folds)), repeat)]
        )
        for repeat in range(plan.config.train.repeats)
    ]
    slides = [(sample.slide_id, at) for at, group in enumerate(members) for sample in group]
    write_arrays(
        plan.predictions(model),
        {"logits": np.stack(logits)[:, [at for _, at in slides]]},
        [slide for slide, _ in slides],
    )
