"""Nyström attention (Xiong et al., 2021), for one bag without padding."""

import torch
from torch import Tensor
from torch.nn import functional


def nystrom_attention(queries: Tensor, keys: Tensor, values: Tensor, landmarks: int) -> Tensor:
    """All are heads × N × width. Landmarks are means over runs of real tokens, and a short bag is exact."""
    if queries.shape[-2] <= landmarks:
        return functional.scaled_dot_product_attention(queries, keys, values)
    queries = queries * queries.shape[-1] ** -0.5
    query_marks, key_marks = (functional.adaptive_avg_pool1d(each.mT, landmarks).mT for each in (queries, keys))
    with torch.autocast(queries.device.type, enabled=False):
        middle = _pseudo_inverse((query_marks.float() @ key_marks.float().mT).softmax(-1))
    gathered = (query_marks @ keys.mT).softmax(-1) @ values
    return (queries @ key_marks.mT).softmax(-1) @ (middle.to(gathered.dtype) @ gathered)


def _pseudo_inverse(matrix: Tensor) -> Tensor:
    """Six Newton-Schulz steps. Each head is scaled by its own sums, so that none depends on another."""
    bound = matrix.sum(-1).amax(-1) * matrix.sum(-2).amax(-1)
    inverse, identity = matrix.mT / bound[..., None, None], torch.eye(matrix.shape[-1], device=matrix.device)
    for _ in range(6):
        product = matrix @ inverse
        inverse = inverse @ (13 * identity - product @ (15 * identity - product @ (7 * identity - product))) / 4
    return inverse
