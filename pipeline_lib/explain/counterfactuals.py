"""A small set of patches whose removal changes a model's call."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.explain.scoring import ensemble_logits, ensemble_relevance
from pipeline_lib.models.base import MILModel

LARGEST_SHARE = 0.5
"""Removing more of a slide than this explains nothing."""
SIZES_PER_PASS, PASSES = 8, 2
RERANKINGS, LEADERS_RELEVANCE, MOST_LEADERS = 3, 0.9, 0.2


@torch.no_grad()
def counterfactual(ensemble: Sequence[tuple[MILModel, Tensor]], relevance: np.ndarray, call: int) -> np.ndarray:
    """The rows of the fewest most relevant patches that were found to do it, or none. `relevance` is for the call.

    The first pass tries sizes over the whole range, and the second those just below the first that changed the call.
    """
    order = _removal_order(ensemble, relevance, call)
    too_few, most, enough = 0, int(LARGEST_SHARE * len(order)), 0
    for _ in range(PASSES):
        if most <= too_few:
            break
        sizes = np.unique(np.rint(np.geomspace(too_few + 1, most, SIZES_PER_PASS)).astype(int))
        changed = np.flatnonzero(_calls_without(ensemble, order, sizes) != call)
        if not len(changed):
            break
        enough = sizes[changed[0]]
        too_few, most = sizes[changed[0] - 1] if changed[0] else too_few, enough - 1
    return order[:enough]


def _removal_order(ensemble: Sequence[tuple[MILModel, Tensor]], relevance: np.ndarray, call: int) -> np.ndarray:
    """A few patches can draw all attention and hide others like them, so the rest is ranked again without them."""
    order, settled = np.argsort(-relevance, kind="stable"), 0
    for _ in range(RERANKINGS):
        evidence = np.sort(relevance.clip(min=0))[::-1].cumsum()
        settled += 1 + int(np.searchsorted(evidence, LEADERS_RELEVANCE * evidence[-1]))
        if settled > MOST_LEADERS * len(order):
            break
        rest = np.sort(order[settled:])
        reduced = [(model, tokens[torch.from_numpy(rest)]) for model, tokens in ensemble]
        if ensemble_logits([model.pool(tokens[None])[0] for model, tokens in reduced]).argmax() != call:
            break
        relevance = ensemble_relevance(reduced, call)
        order[settled:] = rest[np.argsort(-relevance, kind="stable")]
    return order


def _calls_without(ensemble: Sequence[tuple[MILModel, Tensor]], order: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Bags that lack ever more patches are sub-bags of the bands between the sizes, so they share their work."""
    device = ensemble[0][1].device
    kept = np.sort(order[sizes[0] :])
    bands = np.searchsorted(sizes, np.argsort(order)[kept], side="right") - 1
    members = torch.ones(len(sizes), len(sizes), dtype=torch.bool, device=device).triu()
    rows, codes = torch.tensor(kept, device=device), torch.tensor(bands, device=device)
    logits = ensemble_logits([model.sub_bag_logits(tokens[rows], codes, members) for model, tokens in ensemble])
    return logits.argmax(dim=1).cpu().numpy()
