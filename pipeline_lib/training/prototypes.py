"""ProtoMIL's schedule: warm up, project, fit the head, train jointly, project again, prune."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from pipeline_lib.models.protomil import ProtoMIL
from pipeline_lib.training.bags import Bag
from pipeline_lib.training.discriminative import discriminative_patches
from pipeline_lib.training.inference import instance_chunks
from pipeline_lib.training.pretraining import discriminative_parts, pretrain_parts
from pipeline_lib.training.trainer import Phase, Step, Trainer

HEAD_RATE, JOINT_RATE = 20, 0.3
DISCRIMINATIVE_SHARE = 0.5


def schedule(model: ProtoMIL) -> list[Step]:
    settings = model.settings
    latent = [*model.encoder.parameters(), *model.add_on.parameters(), model.prototypes]
    gate, last = (
        [*model.gate.parameters(), *([] if model.focus is None else [model.focus])],
        list(model.head.parameters()),
    )

    def head(name: str) -> Phase:
        return Phase(name, [(gate + last, HEAD_RATE)], settings.epochs, embedded=True)

    steps: list[Step] = [_start_from_data, Phase("warm-up", [(latent, 2), (gate, HEAD_RATE)], settings.epochs)]
    steps += [_project, head("head"), _keep_if_better]
    if settings.joint_epochs:
        steps += [
            Phase("joint", [(latent, JOINT_RATE)], settings.joint_epochs),
            _project,
            head("second head"),
            _keep_if_better,
        ]
    return [*steps, _prune, *([head("after pruning")] if settings.prune else [])]


@dataclass(frozen=True)
class Nearest:
    """For each bag and prototype, the bag's nearest patches, nearest first."""

    distances: np.ndarray
    patches: np.ndarray
    places: np.ndarray


@torch.no_grad()
def nearest_patches(model: ProtoMIL, bags: Sequence[Bag], *, per_bag: int = 1) -> Nearest:
    shape = (len(bags), per_bag, len(model.prototypes))
    nearest = Nearest(np.full(shape, np.inf), np.zeros(shape, int), np.zeros(shape, int))
    for at, bag in enumerate(bags):
        found = [
            model.distance_maps(model.parts(chunk)).flatten(1, 2).min(1)
            for chunk in instance_chunks(model, bag.instances)
        ]
        distances, patches = torch.cat([each.values for each in found]).topk(
            min(per_bag, len(bag.instances)), 0, largest=False
        )
        places = torch.cat([each.indices for each in found]).gather(0, patches)
        for target, values in zip(vars(nearest).values(), (distances, patches, places)):
            target[at, : len(values)] = values.cpu().numpy()
    return nearest


@torch.no_grad()
def _place(model: ProtoMIL, bags: Sequence[Bag], prototype: int, source: tuple[int, ...]) -> None:
    bag, patch, place = source
    instance = torch.tensor(bags[bag].instances[patch : patch + 1], device=model.device)
    model.prototypes[prototype] = model.parts(instance).flatten(0, 2)[place]
    model.sources[prototype] = torch.tensor(source)


def _start_from_data(trainer: Trainer) -> None:
    """Some prototypes start on discriminative patches. The rest start on random ones, so that every tissue has some."""
    model, bags, random = cast(ProtoMIL, trainer.model), trainer.training, np.random.default_rng(trainer.seed)
    head = pretrain_parts(trainer) if model.settings.instances == "pixels" else None
    for label in range(model.shapes.classes):
        prototypes = (model.classes == label).nonzero()[:, 0].tolist()
        own = random.choice([at for at, bag in enumerate(bags) if bag.label == label], len(prototypes)).tolist()
        count = round(DISCRIMINATIVE_SHARE * len(prototypes))
        starts: list[tuple[int, ...]]
        if head is None:
            starts = [(*patch, 0) for patch in discriminative_patches(model, bags, label, count, seed=trainer.seed)]
        else:
            starts = discriminative_parts(model, head, bags, label, count)
        starts += [(bag, int(random.integers(len(bags[bag].instances))), 0) for bag in own]
        for prototype, source in zip(prototypes, starts):
            _place(model, bags, prototype, source)


def _project(trainer: Trainer) -> None:
    """Move each class's prototypes onto distinct patches of that class's bags, as little as possible in total."""
    model, bags = cast(ProtoMIL, trainer.model), trainer.training
    for label in range(model.shapes.classes):
        own = [at for at, bag in enumerate(bags) if bag.label == label]
        prototypes = (model.classes == label).nonzero()[:, 0].tolist()
        nearest = nearest_patches(model, [bags[at] for at in own], per_bag=len(prototypes))
        costs: dict[tuple[int, int], dict[int, tuple[float, int]]] = {}
        for prototype in prototypes:
            distances = nearest.distances[..., prototype]
            for bag, rank in zip(
                *np.unravel_index(np.argsort(distances, axis=None, kind="stable")[: len(prototypes)], distances.shape)
            ):
                if np.isfinite(distances[bag, rank]):
                    patch = (own[bag], int(nearest.patches[bag, rank, prototype]))
                    costs.setdefault(patch, {})[prototype] = (
                        distances[bag, rank],
                        int(nearest.places[bag, rank, prototype]),
                    )
        candidates = list(costs) * -(-len(prototypes) // len(costs))  # repeated only if the class has too few patches
        matrix = [[costs[patch].get(prototype, (1e9, 0))[0] for patch in candidates] for prototype in prototypes]
        for row, column in zip(*linear_sum_assignment(matrix)):
            patch = candidates[column]
            _place(model, bags, prototypes[row], (*patch, costs[patch][prototypes[row]][1]))


def _keep_if_better(trainer: Trainer) -> None:
    """Only states whose prototypes are real patches compete."""
    if trainer.replay:  # the phases that lost get no epochs
        return
    loss, state = trainer.validate()["validation_loss"], trainer.state
    if loss < state.get("projected_loss", float("inf")):
        state |= {"projected_loss": loss, "projected": copy.deepcopy(trainer.model.state_dict())}
    else:
        state["choices"]["epochs"] |= {"joint": 0, "second head": 0}
    trainer.model.load_state_dict(state["projected"])


def _prune(trainer: Trainer) -> None:
    """Remove prototypes with fewer than r neighbours of their class, r being as large as the limit allows."""
    model, bags = cast(ProtoMIL, trainer.model), trainer.training
    nearest, classes = nearest_patches(model, bags), model.classes.cpu().numpy()
    order = np.argsort(nearest.distances[:, 0], axis=0, kind="stable")[: model.settings.neighbours]  # one per bag
    agreeing = (np.array([bag.label for bag in bags])[order] == classes).sum(axis=0)
    required = pruning_threshold(agreeing, classes, most=model.settings.prune)
    notes = trainer.state["notes"]
    notes |= {"required": required, "agreeing": agreeing.tolist()}
    if not trainer.replay:
        notes["before_pruning"] = trainer.validate()
    notes["neighbours"] = [
        [(int(bag), int(nearest.patches[bag, 0, prototype]), int(nearest.places[bag, 0, prototype])) for bag in column]
        for prototype, column in enumerate(order.T)
    ]
    model.active.copy_(torch.from_numpy(agreeing >= required))


def pruning_threshold(agreeing: np.ndarray, classes: np.ndarray, *, most: float) -> int:
    def allowed(required: int) -> bool:
        kept = agreeing >= required
        return bool((~kept).sum() <= most * len(kept)) and set(classes[kept]) == set(classes)

    return max(filter(allowed, range(agreeing.max() + 1)))
