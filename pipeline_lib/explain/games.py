"""Concepts as players of a game whose value is the model's score."""

from itertools import combinations

import numpy as np

from pipeline_lib.explain.queries import subsets


def dividends(values: np.ndarray) -> np.ndarray:
    """Harsanyi dividends along the last axis, which lists the non-empty subsets. The empty set is worth 0."""
    game = np.concatenate([np.zeros_like(values[..., :1]), values], axis=-1)
    for bit in range(values.shape[-1].bit_length()):
        halves = game.reshape(*game.shape[:-1], -1, 2, 2**bit)
        halves[..., 1, :] -= halves[..., 0, :]
    return game[..., 1:]


def shapley_values(values: np.ndarray) -> np.ndarray:
    """They sum to the score of all concepts together. The empty bag counts as 0: even odds, on the default scale."""
    members = _members(values)
    return (dividends(values) / members.sum(axis=1)) @ members


def interactions(values: np.ndarray) -> dict[tuple[int, int], float]:
    """Shapley's interaction index of each pair: positive if they need each other, negative if either will do."""
    members, shares = _members(values), dividends(values)
    count, others = members.shape[1], np.maximum(members.sum(axis=1) - 1, 1)
    pairs = list(combinations(range(count), 2))
    return {(one, other): float((shares / others)[members[:, one] & members[:, other]].sum()) for one, other in pairs}


def _members(values: np.ndarray) -> np.ndarray:
    return subsets(len(values).bit_length())
