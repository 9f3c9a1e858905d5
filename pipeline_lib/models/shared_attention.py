"""All of a bag's sub-bags through TransMIL, for little more than the cost of the whole bag.

The first block's queries, keys and values do not depend on the sub-bag. So every token attends once to each concept,
and a sub-bag's attention is the softmax-weighted merge of its concepts' parts.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pipeline_lib.models.base import masked_softmax
from pipeline_lib.models.cpu_attention import attend

ROWS_AT_ONCE = 2048
"""Tokens × sub-bags per step, so that the work stays in cache."""


def merged_sub_bags(first: Any, last: Any, tokens: Tensor, counts: list[int], members: Tensor) -> Tensor:
    """Each sub-bag's final class token. `tokens` (1 × N × width) is the class token, then each concept's in turn."""
    sizes, members = [1, *counts], functional.pad(members, (1, 0), value=True)
    queries, keys, values = (part[0].contiguous() for part in first.project(tokens))
    parts = [attend(queries, *concept) for concept in zip(keys.split(sizes, 1), values.split(sizes, 1))]
    outputs = torch.stack([output.transpose(0, 1) for output, _ in parts], 2)  # N × heads × concepts × width
    masses = torch.stack([mass.T for _, mass in parts], 2)
    residuals = tokens[0] + first.out.bias

    def after_first_block(rows: slice, within: Tensor) -> Tensor:
        weights = masked_softmax(masses[rows].permute(2, 0, 1)[None], within[:, :, None, None], 1)
        mixed = (weights.permute(2, 3, 0, 1).contiguous() @ outputs[rows]).permute(2, 0, 1, 3).flatten(2)
        return functional.linear(mixed, first.out.weight).add_(residuals[rows])  # sub-bags × rows × width

    class_tokens = after_first_block(slice(0, 1), members)[:, 0]
    probes = last.probes(last.norm(class_tokens))
    gathered, total = torch.zeros_like(probes), torch.full(probes.shape[:2], -torch.inf)
    start = 0
    for concept, size in enumerate(sizes):
        holders = members[:, concept].nonzero()[:, 0]
        step = max(16, ROWS_AT_ONCE // max(1, len(holders)))
        for row in range(start, start + size, step):
            normed = last.norm(after_first_block(slice(row, min(row + step, start + size)), members[holders]))
            scores = probes[holders] @ normed.mT
            joined = torch.logaddexp(total[holders], scores.logsumexp(-1))
            kept = (total[holders] - joined).exp()[..., None]
            gathered[holders] = gathered[holders] * kept + (scores - joined[..., None]).exp() @ normed
            total[holders] = joined
        start += size
    return class_tokens + last.read_out(gathered)
