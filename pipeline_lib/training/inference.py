"""Run a model over bags without training it, in bounded memory."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.models.base import MILModel, padded
from pipeline_lib.training.bags import Bag, Instances

VALUES_AT_ONCE = 2**22
PADDED_TOKENS = 4096


def instance_chunks(model: MILModel, instances: Instances) -> Iterator[Tensor]:
    step = _rows_at_once(model)
    for start in range(0, len(instances), step):
        yield torch.tensor(instances[start : start + step], device=model.device)


def _rows_at_once(model: MILModel) -> int:
    growth = 16 if model.settings.instances == "pixels" else 1
    return max(8, VALUES_AT_ONCE // (growth * math.prod(model.shapes.instance)))


@torch.no_grad()
def tokens_of(model: MILModel, instances: Instances) -> Tensor:
    return torch.cat([model.embed(chunk) for chunk in instance_chunks(model, instances)])


def batches_by_size(sizes: Sequence[int], order: Sequence[int], *, bags: int, tokens: int) -> list[list[int]]:
    """Consecutive bags of `order`, up to `bags` at a time and up to `tokens` after padding."""
    batches: list[list[int]] = []
    longest = 0
    for at in order:
        longest = max(longest, sizes[at])
        if not batches or len(batches[-1]) == bags or longest * (len(batches[-1]) + 1) > tokens:
            batches.append([])
            longest = sizes[at]
        batches[-1].append(at)
    return batches


@torch.no_grad()
def predict(model: MILModel, bags: Sequence[Bag], *, embedded: bool = False) -> np.ndarray:
    """Logits for whole bags. With `embedded`, the bags hold tokens already."""
    model.eval()
    sizes = [len(bag.instances) for bag in bags]
    logits = np.empty((len(bags), model.shapes.classes), np.float32)
    for batch in batches_by_size(sizes, np.argsort(sizes, kind="stable").tolist(), bags=256, tokens=PADDED_TOKENS):
        instances = (
            bags[batch[0]].instances if len(batch) == 1 else np.concatenate([bags[at].instances[:] for at in batch])
        )
        tokens = torch.tensor(instances[:], device=model.device) if embedded else tokens_of(model, instances)
        logits[batch] = model.pool(*padded(tokens, [sizes[at] for at in batch])).float().cpu().numpy()
    return logits
