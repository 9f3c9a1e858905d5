"""What one fold's model says about the slides that it may be asked about, whether it is a network or a baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline_lib.endpoints.catalogue import OBJECTIVES
from pipeline_lib.endpoints.linear import Ridge
from pipeline_lib.steps.training import Split
from pipeline_lib.storage.arrays import Arrays, write_arrays

STACKING_PENALTY = 0.01
Key = tuple[str, str, int]
"""The endpoint, the model and the repeat."""


@dataclass(frozen=True)
class FoldOutput:
    logits: Mapping[str, Sequence[float] | np.ndarray]
    validation: Mapping[str, Sequence[float] | np.ndarray]
    """From before it had learnt from these slides."""
    scale: tuple[float, float]
    threshold: float | None = None
    """A package has this in place of `validation`."""


def write_outputs(path: Path, outputs: Mapping[Key, Sequence[FoldOutput]]) -> None:
    arrays, metadata = {}, {}
    for key, folds in outputs.items():
        name = "/".join(map(str, key))
        metadata[name] = [(list(fold.logits), list(fold.validation), fold.scale) for fold in folds]
        for number, fold in enumerate(folds):
            arrays[f"{name}/{number}"] = np.array([*fold.logits.values(), *fold.validation.values()])
    write_arrays(path, arrays, metadata)


def read_outputs(stored: Arrays, key: Key) -> list[FoldOutput]:
    name, folds = "/".join(map(str, key)), []
    for number, (slides, validation, scale) in enumerate(stored.metadata[name]):
        rows = stored[f"{name}/{number}"]
        folds.append(FoldOutput(dict(zip(slides, rows)), dict(zip(validation, rows[len(slides) :])), scale))
    return folds


def stacked(one: FoldOutput, other: FoldOutput, split: Split) -> FoldOutput:
    """A weighted sum of two models. The weights come from the validation fold. Only its ranking means anything."""

    def inputs(
        first: Mapping[str, Sequence[float] | np.ndarray], second: Mapping[str, Sequence[float] | np.ndarray]
    ) -> np.ndarray:
        logits = np.array([(first[slide], second[slide]) for slide in first])
        return (logits - logits.mean(axis=2, keepdims=True)).reshape(len(logits), -1)

    objective = OBJECTIVES[split.kind](np.array([split.slides[slide].target for slide in one.validation]))
    validation = inputs(one.validation, other.validation)
    model = Ridge(objective, validation).fit(STACKING_PENALTY)
    logits = model(inputs(one.logits, other.logits))
    return FoldOutput(dict(zip(one.logits, logits)), dict(zip(one.validation, model(validation))), (0, 1))
