"""A linear model with a ridge penalty, for any kind of endpoint."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from pipeline_lib.endpoints.objective import Objective

PENALTIES = np.geomspace(10, 1e-3, 9)
"""On standardised inputs, beside a loss per bag. They are tried in this order, each starting from the last fit."""
TYPICAL_CURVATURE = 0.5
"""Of the losses. It only makes the optimiser faster."""
MOST_PATCHES = 2048


def spaced_patches(patches: Any) -> np.ndarray:
    """Of a large bag, evenly spaced patches tell the mean far better than bags differ, and spare reading the rest."""
    return patches[:: -(-len(patches) // MOST_PATCHES)]


def mean_features(patches: Any) -> np.ndarray:
    return spaced_patches(patches).mean(axis=0, dtype=np.float64)


@dataclass(frozen=True)
class Linear:
    centre: np.ndarray
    weights: np.ndarray
    """Inputs × classes."""
    bias: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return (inputs - self.centre) @ self.weights + self.bias


class Ridge:
    """Fits on the principal axes of the standardised inputs, where a few steps are enough."""

    def __init__(self, objective: Objective, inputs: np.ndarray) -> None:
        self.objective, self.mean, spread = objective, inputs.mean(axis=0), inputs.std(axis=0)
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-9 * np.abs(inputs).max(axis=0))
        left, lengths, axes = np.linalg.svd((inputs - self.mean) * scale, full_matrices=False)
        self.axes, self.variances = scale[:, None] * axes.T, lengths**2 / len(inputs)
        self.design = np.column_stack([left * lengths, np.ones(len(inputs))])
        self.solution = np.zeros((self.design.shape[1], objective.classes))

    def fit(self, penalty: float) -> Linear:
        penalties = np.r_[np.full(len(self.variances), penalty), 0][:, None]
        steps = (TYPICAL_CURVATURE * np.r_[self.variances, 1][:, None] + penalties) ** -0.5

        def penalised(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(self.solution.shape) * steps
            loss, gradient = self.objective.loss(self.design @ weights, self.objective.targets)
            slopes = self.design.T @ gradient + 2 * penalties * weights
            return loss + float((penalties * weights**2).sum()), (slopes * steps).ravel()

        found = minimize(penalised, (self.solution / steps).ravel(), jac=True, method="L-BFGS-B")
        self.solution = found.x.reshape(self.solution.shape) * steps
        return Linear(self.mean, self.axes @ self.solution[:-1], self.solution[-1])


def best_ridge(
    objective: Objective, inputs: np.ndarray, validation_inputs: np.ndarray, validation_targets: np.ndarray
) -> tuple[Linear, float]:
    """The fit with the lowest validation loss, and its penalty."""
    ridge = Ridge(objective, inputs)
    fits = [(ridge.fit(penalty), float(penalty)) for penalty in PENALTIES]
    return min(fits, key=lambda fit: objective.loss(fit[0](validation_inputs), validation_targets)[0])
