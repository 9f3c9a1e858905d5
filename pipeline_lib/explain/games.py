"""Concepts as players of a game whose value is the model's score.

A model has no answer to an empty bag. So Shapley values and interactions average only over the non-empty coalitions,
and are 0 for a constant model.
"""

from functools import cache
from itertools import combinations, product

import numpy as np
from scipy.special import comb

from pipeline_lib.explain.queries import subsets


def dividends(values: np.ndarray) -> np.ndarray:
    """Harsanyi dividends along the last axis, which lists the non-empty subsets. The empty set is worth 0."""
    game = np.concatenate([np.zeros_like(values[..., :1]), values], axis=-1)
    for bit in range(values.shape[-1].bit_length()):
        halves = game.reshape(*game.shape[:-1], -1, 2, 2**bit)
        halves[..., 1, :] -= halves[..., 0, :]
    return game[..., 1:]


def shapley_values(values: np.ndarray) -> np.ndarray:
    """The mean change in the score when each concept joins others. NaN for a concept that is alone."""
    count = len(values).bit_length()
    return np.array([_weights(count, (player,)) @ values if count > 1 else np.nan for player in range(count)])


def interactions(values: np.ndarray) -> dict[tuple[int, int], float]:
    """Shapley's interaction index of each pair: positive if they need each other, negative if either will do.

    It takes a third concept for them to join.
    """
    count = len(values).bit_length()
    return {pair: float(_weights(count, pair) @ values) for pair in combinations(range(count), 2) if count > 2}


@cache
def _weights(count: int, players: tuple[int, ...]) -> np.ndarray:
    """On the non-empty subsets: the players' joint effect, averaged so that each size of coalition counts equally."""
    members, others = subsets(count), count - len(players)
    coalitions = np.flatnonzero(~members[:, players].any(axis=1))
    shares, weights = 1 / (others * comb(others, members[coalitions].sum(axis=1))), np.zeros(len(members))
    for joined in product((0, 1), repeat=len(players)):
        sign = (-1) ** (len(players) - sum(joined))
        weights[coalitions + np.dot(joined, 2 ** np.array(players))] += sign * shares
    return weights
