"""Stratified folds that keep each patient, or each site, on one side."""

from collections.abc import Callable, Sequence

import numpy as np

from pipeline_lib.study.errors import StudyError

ATTEMPTS = 50


def assign_folds(
    labels: Sequence[object] | np.ndarray,
    groups: Sequence[object] | np.ndarray,
    count: int,
    *,
    seed: int,
    usable: Callable[[np.ndarray], bool] | None = None,
) -> np.ndarray:
    """Each row's fold. A group goes to the fold that has least of its classes.

    `usable` judges a fold from the mask of its rows. Without it, every fold gets every class.
    """
    _, label = np.unique(np.asarray(labels), return_inverse=True)
    _, group = np.unique(np.asarray(groups), return_inverse=True)
    shares = np.zeros((group.max() + 1, label.max() + 1))
    np.add.at(shares, (group, label), 1)
    shares /= shares.sum(axis=0)
    random = np.random.default_rng(seed)
    for _ in range(ATTEMPTS):
        filled, folds = np.zeros((count, shares.shape[1])), np.empty(len(shares), int)
        # Large groups first, as small ones can then even things out; loosely, so that seeds differ.
        for at in np.argsort(-shares.max(axis=1) * random.uniform(0.5, 1, len(shares))):
            lacking = (filled == 0) @ (shares[at] > 0).astype(int)
            folds[at] = np.lexsort((filled.sum(axis=1), filled @ shares[at], -lacking))[0]
            filled[folds[at]] += shares[at]
        if all(usable(folds[group] == fold) for fold in range(count)) if usable else (filled > 0).all():
            return folds[group]
    raise StudyError(
        f"config, train.folds: {count} folds cannot each hold every class, an event or several values. Use fewer folds."
    )


def roles(folds: np.ndarray, test: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows for training, validation and testing. The fold after the test fold validates."""
    validation = (test + 1) % (folds.max() + 1)
    masks = ((folds != test) & (folds != validation), folds == validation, folds == test)
    return np.flatnonzero(masks[0]), np.flatnonzero(masks[1]), np.flatnonzero(masks[2])
