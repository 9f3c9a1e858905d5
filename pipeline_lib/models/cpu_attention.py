"""Exact attention for large bags on a CPU, with the weights held constant for gradients.

oneDNN's products and `exp2`, tile by tile, beat PyTorch's fused kernel, and their gradient costs one pass, not three.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

TILE_QUERIES, TILE_KEYS = 2048, 1024
PLAIN_QUERIES = 256
TILED_FROM_PAIRS = 2**20


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """For heads × N × width in float32: each query's weighted mean of the values, and its scores' log-sum-exp."""
    queries, keys = queries.detach(), keys.detach()
    if queries.shape[1] * keys.shape[1] >= TILED_FROM_PAIRS and _has_fast_products():
        # With centred keys, each query's scores average 0. Its sum then cannot underflow, and no maximum is needed.
        scaled, centre = queries * queries.shape[2] ** -0.5, keys.mean(1, keepdim=True)
        sums = _WeightedSums.apply(scaled / math.log(2), keys - centre, functional.pad(values, (0, 1), value=1.0))
        total = sums[..., -1:].detach()
        if total.max() < 2.0**100:
            return sums[..., :-1] / total, (total.log() + scaled @ centre.mT)[..., 0]
    # The public kernel does not return the log-sum-exp.
    if fused := getattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu", None):
        mixed, mass = fused(queries[None], keys[None], values[None])
        return mixed[0], mass[0]
    return attend_plainly(queries, keys, values)


def attend_plainly(queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The same with public operators only, for a release of PyTorch that lacks the private ones."""
    scores = (rows @ keys.mT * queries.shape[2] ** -0.5 for rows in queries.split(PLAIN_QUERIES, 1))
    masses = torch.cat([part.logsumexp(-1) for part in scores], 1)
    return functional.scaled_dot_product_attention(queries[None], keys[None], values[None])[0], masses


def _has_fast_products() -> bool:
    operators = ("_reorder_linear_weight", "_linear_pointwise")
    return torch.backends.mkldnn.is_available() and all(hasattr(torch.ops.mkldnn, name) for name in operators)


class _WeightedSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        context.save_for_backward(queries, keys)
        return _weighted_sums(queries, keys, values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        queries, keys = context.saved_tensors
        return None, None, _weighted_sums(keys, queries, gradient)


def _weighted_sums(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """2^(queries · keys) times the values."""
    sums = values.new_zeros(*queries.shape[:2], values.shape[2])
    for head, own in enumerate(queries.contiguous()):
        for some_keys, some_values in zip(keys[head].split(TILE_KEYS), values[head].split(TILE_KEYS)):
            to_scores, to_sums = _packed(some_keys), _packed(some_values.T)
            for rows, target in zip(own.split(TILE_QUERIES), sums[head].split(TILE_QUERIES)):
                target += _product(_product(rows, to_scores).exp2_(), to_sums)
    return sums


def _packed(weights: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weights.contiguous(), TILE_QUERIES)


def _product(rows: Tensor, packed: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, packed, None, "none", [], "")
