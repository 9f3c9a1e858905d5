"""A study's slides as bags, and its trained models."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import torch

from pipeline_lib.models.base import MILModel
from pipeline_lib.stages.context import Context
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.samples import Sample
from pipeline_lib.training.bags import Bag, Instances, Joined, Pixels, Stored
from pipeline_lib.training.checkpoints import load_model


def instances_of(context: Context, model: str, sample: Sample) -> Instances:
    config, store = context.plan.config, context.store(sample.slide_id)
    kind = config.train.models[model].instances
    if kind == "pixels":
        return Pixels(sample.files["path"], store.placed_patches(), config.tiles.size)
    return Stored(store, "grid" if kind == "grids" else "features")


def bags_of(context: Context, model: str, samples: Sequence[Sample]) -> tuple[list[Bag], list[list[Sample]]]:
    """The bags, one per slide or per patient, and the slides in each."""
    plan, members = context.plan, defaultdict(list)
    for sample in samples:
        members[sample.patient_id if plan.config.train.bags == "patient" else sample.slide_id].append(sample)
    bags = []
    for name, slides in members.items():
        parts = [instances_of(context, model, slide) for slide in slides]
        label = plan.classes.index(slides[0].label) if slides[0].label else -1
        bags.append(Bag(name, parts[0] if len(parts) == 1 else Joined(parts), label))
    return bags, list(members.values())


class FoldModels:
    """Loads each fold's model when it is first needed."""

    def __init__(self, plan: Plan, model: str, device: torch.device | str = "cpu") -> None:
        self._load = cache(lambda fold, repeat: load_model(plan.checkpoint(model, fold, repeat), device))

    def of(self, folds: Sequence[int], repeat: int = 0) -> list[MILModel]:
        return [self._load(fold, repeat) for fold in folds]
