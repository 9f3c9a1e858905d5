"""Score a heatmap by dropping the patches it ranks highest (Hense et al., 2024)."""

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.models.base import MILModel

STEPS, MOST_PATCHES = 100, 1024


@torch.no_grad()
def dropping_curve(model: MILModel, tokens: Tensor, scores: Tensor, target: int) -> np.ndarray:
    """The probability of `target` after dropping 0, 1, ... 99 % of the patches. One patch always stays."""
    order = scores.argsort(descending=True, stable=True)
    dropped, step = np.unique(np.arange(STEPS) * len(tokens) // STEPS, return_inverse=True)
    logits = torch.cat([model.pool(tokens[order[count:].sort().values][None]) for count in dropped.tolist()])
    return logits.softmax(1)[:, target].cpu().numpy()[step]


@torch.no_grad()
def faithfulness(model: MILModel, tokens: Tensor, target: int, *, seed: int = 0) -> dict[str, np.ndarray]:
    """The curve of each ranking. Its mean is the AUPC, and lower is better. Large bags are sampled."""
    generator = torch.Generator().manual_seed(seed)
    tokens = tokens[torch.randperm(len(tokens), generator=generator)[:MOST_PATCHES].sort().values]
    rankings = {
        "relevance": model.relevance(tokens, target),
        "attention": model.attention(tokens),
        "random": torch.rand(len(tokens), generator=generator).to(tokens.device),
    }
    return {
        name: dropping_curve(model, tokens, scores, target) for name, scores in rankings.items() if scores is not None
    }
