"""The end of a fit: the linear path, and the scale on which the model answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pipeline_lib.endpoints.linear import Linear, Ridge, best_ridge, mean_features
from pipeline_lib.models.base import MILModel
from pipeline_lib.models.linear_path import WithLinearPath
from pipeline_lib.training.bags import Bag, targets_of
from pipeline_lib.training.inference import predict
from pipeline_lib.training.trainer import Trainer

LINEAR_PATH_MARGIN = 0.05
"""By how much the path may raise the validation loss. The network's is flattered, as it chose the epochs."""
NEARLY_PERFECT = 0.97
"""From this main figure on there is little to gain, and averaging would blur a sharply learnt rule."""
FEWEST_FOR_A_CUT = 8


def calibrated(chooser: Trainer, final: Trainer) -> tuple[MILModel, dict[str, Any]]:
    """The model of `final`, and its record. Validation bags are unseen only by `chooser`, so that makes all choices."""
    objective, targets, model = chooser.objective, targets_of(chooser.validation), final.model
    logits = predict(chooser.model, chooser.validation)
    network_scale, linear_scale, linear, penalty = 1.0, 0.0, None, None
    if model.settings.linear_path and model.settings.instances == "vectors":
        training_means, validation_means = _means(chooser.training), _means(chooser.validation)
        first, tried_penalty = best_ridge(objective, training_means, validation_means, targets)
        both = [logits, first(validation_means)]
        scales = [0.5 / objective.temperature(each, targets) for each in both]
        mixed = scales[0] * both[0] + scales[1] * both[1]
        alone, together = (objective.validate(each, targets) for each in (2 * scales[0] * logits, mixed))
        margin = LINEAR_PATH_MARGIN if alone[f"validation_{objective.metric}"] < NEARLY_PERFECT else 0
        if together["validation_loss"] <= alone["validation_loss"] + margin:
            logits, (network_scale, linear_scale), linear, penalty = mixed, scales, first, tried_penalty
            if final is not chooser:
                linear = Ridge(final.objective, np.concatenate([training_means, validation_means])).fit(penalty)

    summed = _scaled(WithLinearPath(model), network_scale)
    if linear:
        _set_path(summed, linear, linear_scale)
    calibration = final.objective.calibration(logits, targets, lambda: predict(summed, _ordinary_bags(final)))
    _scaled(summed, 1 / calibration.temperature)
    summed.path.bias[-1] -= calibration.cut
    scores = objective.validate(logits, targets) | {"temperature": calibration.temperature}
    record = {
        "validation": scores,
        "validation_logits": logits / calibration.temperature,
        "scale": [calibration.origin, calibration.unit],
        "linear_penalty": penalty,
    }
    return (summed.eval() if linear or calibration.cut else model), record


def _ordinary_bags(trainer: Trainer) -> list[Bag]:
    """A bag that holds a prototype scores far beyond any new one, and would move the cut."""
    memorised = {bag for bag, _, _ in trainer.model.self_matches()}
    others = [bag for number, bag in enumerate(trainer.training) if number not in memorised]
    return trainer.capped(others if len(others) >= FEWEST_FOR_A_CUT else trainer.training)


def _means(bags: Sequence[Bag]) -> np.ndarray:
    return np.array([mean_features(bag.instances) for bag in bags])


def _scaled(model: WithLinearPath, factor: float) -> WithLinearPath:
    for tensor in (*model.network.head.parameters(), model.path.weights, model.path.bias):
        tensor.mul_(factor)
    return model


def _set_path(model: WithLinearPath, linear: Linear, factor: float) -> None:
    model.path.centre.copy_(torch.from_numpy(linear.centre))
    model.path.weights.copy_(torch.from_numpy(factor * linear.weights))
    model.path.bias.copy_(torch.from_numpy(factor * linear.bias))
