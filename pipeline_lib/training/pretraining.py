"""Give an untrained encoder of pixels a start, by teaching it to guess a bag's class from one patch.

Most guesses must fail, as most patches look alike in every class. But fifty bags are soon learnt by heart, and their
five thousand patches are not, so the encoder learns what the decisive patches have in common.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from pipeline_lib.features.device import has_bfloat16
from pipeline_lib.models.protomil import ProtoMIL
from pipeline_lib.training.augment import augmented, jittered
from pipeline_lib.training.bags import Bag, sample_instances
from pipeline_lib.training.inference import instance_chunks
from pipeline_lib.training.trainer import PIXELS_PER_STEP, Trainer

EPOCHS, MOST_STEPS, PATCHES_PER_STEP, RATE = 10, 1000, 64, 2
HELD_VALUES, MOST_BAGS = 2**27, 50


def pretrain_parts(trainer: Trainer) -> nn.Module:
    """Trains the encoder and the add-on layers. Gives the layer that scores each class from a part."""
    model, settings, device = cast(ProtoMIL, trainer.model).train(), trainer.settings, trainer.model.device
    samples = sample_instances(trainer.training, HELD_VALUES, np.random.default_rng(trainer.seed))
    patches = torch.from_numpy(np.concatenate([sample.instances[:] for sample in samples]))
    labels = torch.tensor([sample.label for sample in samples for _ in range(len(sample.instances))], device=device)
    class_weights = 1 / labels.bincount(minlength=model.shapes.classes).clamp(min=1)
    head = nn.Linear(model.prototypes.shape[1], model.shapes.classes).to(device)
    layers = nn.ModuleList([model.encoder, model.add_on, head]).requires_grad_()
    optimizer = torch.optim.AdamW(layers.parameters(), RATE * settings.learning_rate)
    per_step = int(np.clip(PIXELS_PER_STEP // np.prod(model.shapes.instance[:2]), 8, PATCHES_PER_STEP))
    steps = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(patches)).split(per_step)]
    for rows in steps[:MOST_STEPS]:
        batch = patches[rows].to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
            batch = jittered(batch, settings.jitter) if settings.jitter else batch
            batch = augmented(batch, [1] * len(batch)) if settings.augment else batch
            logits = head(model.parts(batch) - 0.5).amax((1, 2))
            loss = functional.cross_entropy(logits, labels[rows], class_weights)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    model.eval()
    return head


@torch.no_grad()
def discriminative_parts(
    model: ProtoMIL, head: nn.Module, bags: Sequence[Bag], label: int, count: int
) -> list[tuple[int, ...]]:
    """Bag, patch and place of up to `count` parts that speak most for the class, each from another of its bags."""
    best = []
    for number in [number for number, bag in enumerate(bags) if bag.label == label][:MOST_BAGS]:
        chunks = instance_chunks(model, bags[number].instances)
        scores = torch.cat([head(model.parts(chunk) - 0.5).log_softmax(-1)[..., label].flatten(1) for chunk in chunks])
        best.append((-scores.max().item(), number, *divmod(int(scores.argmax()), scores.shape[1])))
    return [tuple(source) for _, *source in sorted(best)[:count]]
