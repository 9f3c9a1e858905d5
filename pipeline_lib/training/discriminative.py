"""Find patches whose like occurs in one class's bags and not in the others'.

A lesion of 1 % hardly moves a bag's average, so gradients alone take long to find it. A search finds it at once.
"""

from collections.abc import Sequence
from itertools import cycle, islice
from typing import cast

import numpy as np
import torch
from scipy.stats import rankdata

from pipeline_lib.models.base import MILModel
from pipeline_lib.models.transmil import TransMIL
from pipeline_lib.training.bags import Bag
from pipeline_lib.training.trainer import Trainer

CANDIDATES, MOST_BAGS, MOST_PATCHES, NEAREST = 1024, 200, 4096, 3
DETECTORS = 8


@torch.no_grad()
def discriminative_patches(
    model: MILModel, bags: Sequence[Bag], label: int, count: int, *, seed: int
) -> list[tuple[int, int]]:
    """Bag and row of up to `count` patches of the class: those that tell it best, and are unlike each other."""
    random = np.random.default_rng([seed, label])
    sides = [[at for at, bag in enumerate(bags) if (bag.label == label) == side] for side in (True, False)]
    own, others = (random.permutation(side)[: MOST_BAGS // 2].tolist() for side in sides)

    def sample(bag: int, most: int) -> tuple[np.ndarray, torch.Tensor]:
        rows = np.sort(random.permutation(len(bags[bag].instances))[:most])
        return rows, model.encoder(torch.tensor(bags[bag].instances[rows], device=model.device)).mean((1, 2))

    drawn = [sample(bag, max(1, CANDIDATES // len(own))) for bag in own]
    sources = [(bag, int(row)) for bag, (rows, _) in zip(own, drawn) for row in rows]
    candidates = torch.cat([vectors for _, vectors in drawn])
    most = MOST_PATCHES if model.settings.instances == "vectors" else MOST_PATCHES // 32
    distances = (torch.cdist(candidates, sample(bag, most)[1]) for bag in own + others)
    nearness = torch.stack(
        [-each.topk(min(NEAREST, each.shape[1]), largest=False).values.mean(1) for each in distances], 1
    )
    ranks = rankdata(nearness.cpu().numpy(), axis=1)
    merit, chosen = ranks[:, : len(own)].mean(axis=1) - ranks[:, len(own) :].mean(axis=1), list[int]()
    likeness = np.nan_to_num(np.atleast_2d(np.corrcoef(ranks))).clip(min=0) ** 2
    while len(chosen) < min(count, len(sources)):
        novelty = 1 - 0.5 * likeness[:, chosen].max(axis=1, initial=0)
        scores = (merit - merit.min() + 1e-9) * novelty
        scores[chosen] = -1
        chosen.append(int(scores.argmax()))
    return [sources[at] for at in chosen]


@torch.no_grad()
def initialise_detectors(trainer: Trainer) -> None:
    """Point an untrained TransMIL at each class's discriminative patches."""
    model, bags = cast(TransMIL, trainer.model), trainer.training
    count = min(DETECTORS, model.settings.width // (4 * model.shapes.classes))
    if not count or model.settings.instances == "pixels":
        return

    def vectors(bag: int, rows: slice) -> torch.Tensor:
        return model.encoder.vectors(torch.tensor(bags[bag].instances[rows], device=model.device))

    chosen = np.random.default_rng(trainer.seed).permutation(len(bags))[:MOST_BAGS]
    background = torch.cat([vectors(bag, slice(None, None, 1 + len(bags[bag].instances) // 128)) for bag in chosen])
    for label in range(model.shapes.classes):
        found = islice(cycle(discriminative_patches(model, bags, label, count, seed=trainer.seed)), count)
        model.initialise_detectors(
            torch.cat([vectors(bag, slice(row, row + 1)) for bag, row in found]), background, label
        )
