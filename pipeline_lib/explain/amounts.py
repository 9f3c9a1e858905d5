"""Show a model bags of one size in which the amount of one concept has been changed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pipeline_lib.concepts.maps import NONE, SlideConcepts
from pipeline_lib.explain.probes import DOSES, NO_SWAP, Probes
from pipeline_lib.explain.scoring import ensemble_logits
from pipeline_lib.models.base import MILModel

MOST_SWAPS = 3
"""A concept is swapped for this many others, the largest. A rule has at most two besides it, so one is neutral."""
TOKENS_AT_ONCE = 4096


@dataclass(frozen=True)
class _Design:
    altered: int
    swapped_for: int
    counts: np.ndarray
    compared_with: int = 0


@torch.no_grad()
def probe_amounts(
    ensemble: Sequence[tuple[MILModel, Tensor]], concepts: SlideConcepts, *, patches: int, seed: int
) -> Probes:
    """Each member comes with the slide's tokens. Patches without a concept stay in, as the last group."""
    groups = len(concepts.names) + 1
    codes = np.where(concepts.codes == NONE, groups - 1, concepts.codes)
    natural = np.bincount(codes, minlength=groups)
    size = min(len(codes), max(patches, 2 * groups))
    designs = _designs(_scaled(natural, size))
    random = np.random.default_rng(seed)
    members = [random.permutation(np.flatnonzero(codes == group)) for group in range(groups)]
    # A group that must grow repeats its patches.
    distinct, bag_of_design = np.unique([design.counts for design in designs], axis=0, return_inverse=True)
    bags = [np.concatenate([np.resize(rows, count) for rows, count in zip(members, counts)]) for counts in distinct]
    batches = torch.tensor(np.sort(bags), device=ensemble[0][1].device).split(max(1, TOKENS_AT_ONCE // size))
    logits = ensemble_logits([torch.cat([model.pool(tokens[rows]) for rows in batches]) for model, tokens in ensemble])
    return Probes(
        altered=np.array([design.altered for design in designs]),
        swapped_for=np.array([design.swapped_for for design in designs]),
        compared_with=np.array([design.compared_with for design in designs]),
        shares=np.array([design.counts[:-1] / size for design in designs]),
        logits=logits.cpu().numpy()[bag_of_design],
    )


def _designs(reference: np.ndarray) -> list[_Design]:
    size, designs = int(reference.sum()), [_Design(NONE, NO_SWAP, reference)]
    for concept in np.flatnonzero(reference[:-1]).tolist():
        others = np.where(np.arange(len(reference)) == concept, 0, reference)
        if not others.any():
            continue
        most = size - np.count_nonzero(others)
        for count in np.unique(np.minimum(np.rint(DOSES * size), most).astype(int)):
            counts = _scaled(others, size - count)
            counts[concept] = count
            designs.append(_Design(concept, NO_SWAP, counts))
        for other in np.argsort(-others, kind="stable")[: min(MOST_SWAPS, np.count_nonzero(others))].tolist():
            counts = others.copy()
            counts[other] += reference[concept]
            designs.append(_Design(concept, other, counts))
    return designs + _second_removals(designs, size)


def _second_removals(designs: list[_Design], size: int) -> list[_Design]:
    """A concept under an OR decides only where the others are missing, which few slides may offer by themselves."""
    removals = []
    for number, first in enumerate(designs):
        if number and first.swapped_for == NO_SWAP and not first.counts[first.altered]:
            for concept in np.flatnonzero(first.counts[:-1]).tolist():
                others = np.where(np.arange(len(first.counts)) == concept, 0, designs[0].counts)
                others[first.altered] = 0
                if others.any():
                    removals.append(_Design(concept, NO_SWAP, _scaled(others, size), number))
    return removals


def _scaled(counts: np.ndarray, total: int) -> np.ndarray:
    """In proportion, summing to `total`, with at least one patch left of each group that had any."""
    present = (counts > 0).astype(int)
    beyond_one = np.maximum(counts * total / counts.sum() - 1, 0)
    if not beyond_one.any():
        return present
    edges = np.rint(beyond_one.cumsum() / beyond_one.sum() * (total - present.sum())).astype(int)
    return present + np.diff(edges, prepend=0)
