"""A transformer's matrix products in 8 bits, with no calibration.

A few channels are far larger than the rest, and would leave those no resolution. A Hadamard rotation of inputs and
weights spreads them out and cancels in the product. Each token and each output channel then has its own scale.
"""

import math
import threading
from functools import cache

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn
from torch.nn import functional

from pipeline_lib.features.networks import ForClassToken

ROTATED_TOGETHER = 128
"""Blocks of 32 are a tenth faster, but the worst patches then have nearly twice the error."""
LARGEST, ZERO = 127, 128
"""Inputs are unsigned, as the instructions want them, and so are shifted by ZERO."""
_latest = threading.local()
"""Queries, keys and values may come from three layers, which then share the work on their input."""


class EightBitLinear(nn.Module):
    def __init__(self, layer: nn.Linear, *, packed: bool) -> None:
        super().__init__()
        rotated = _rotated(layer.weight.detach())
        self.steps = nn.Buffer(_steps(rotated)[:, 0])
        self.bias = nn.Buffer(torch.zeros(layer.out_features) if layer.bias is None else layer.bias.detach())
        levels = (rotated / self.steps[:, None]).round().to(torch.int8)
        self.packed = _packed(levels) if packed else None
        self.levels = None if packed else nn.Buffer(levels.float())

    def forward(self, tokens: Tensor) -> Tensor:
        if getattr(_latest, "tokens", None) is not tokens:
            _latest.tokens, _latest.quantised = tokens, _quantised(tokens)
        levels, steps = _latest.quantised
        if self.levels is not None:
            sums = functional.linear(levels.float() - ZERO, self.levels) * self.steps
        else:
            sums = _product(levels, self.packed, self.steps)
        return torch.addcmul(self.bias, sums, steps, out=sums).view(*tokens.shape[:-1], -1)


def quantise(network: nn.Module, *, packed: bool) -> None:
    """Replaces the linear layers. Unless `packed`, the same numbers come from float32 products."""
    # What only the class token passes is cheap, and its errors would go straight into the features.
    exact = {layer for part in network.modules() if isinstance(part, ForClassToken) for layer in part.modules()}
    layers = [name for name, module in network.named_modules() if type(module) is nn.Linear and module not in exact]
    for name in layers:
        network.set_submodule(name, EightBitLinear(network.get_submodule(name), packed=packed))  # type: ignore[arg-type]


@cache
def has_eight_bit_products() -> bool:
    """Without VNNI, oneDNN adds pairs of products in 16 bits, where they overflow. Its operators are not public."""
    if not (torch.backends.cpu.get_cpu_capability().startswith("AVX") and hasattr(torch.ops.onednn, "qlinear_prepack")):
        return False
    weights = _packed(torch.full((64, 64), LARGEST, dtype=torch.int8))
    sums = _product(torch.full((64, 64), ZERO + LARGEST, dtype=torch.uint8), weights, torch.ones(64))
    return bool((sums == 64 * LARGEST**2).all())


@cache
def _rotation(size: int, device: torch.device) -> Tensor:
    return torch.tensor(hadamard(size) / math.sqrt(size), dtype=torch.float32, device=device)


def _rotated(rows: Tensor) -> Tensor:
    size = math.gcd(rows.shape[-1], ROTATED_TOGETHER)
    return (rows.reshape(-1, size) @ _rotation(size, rows.device)).view(-1, rows.shape[-1])


def _quantised(tokens: Tensor) -> tuple[Tensor, Tensor]:
    rotated = _rotated(tokens)
    steps = _steps(rotated)
    shift = rotated.new_full(rotated.shape[1:], ZERO + 0.5)  # the cast rounds down
    return torch.addcmul(shift, rotated, 1 / steps, out=rotated).to(torch.uint8), steps


def _steps(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-20) / LARGEST


def _packed(levels: Tensor) -> Tensor:
    return torch.ops.onednn.qlinear_prepack(levels, None)


def _product(levels: Tensor, packed: Tensor | None, steps: Tensor) -> Tensor:
    no_shift = torch.zeros(len(steps), dtype=torch.int64)
    return torch.ops.onednn.qlinear_pointwise(
        levels, 1.0, ZERO, packed, steps, no_shift, None, 1.0, 0, torch.float32, "none", [], ""
    )
