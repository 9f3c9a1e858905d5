"""Train one model on one split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pipeline_lib.endpoints.catalogue import OBJECTIVES
from pipeline_lib.models.base import MILModel, Shapes
from pipeline_lib.models.catalogue import build_model
from pipeline_lib.models.protomil import ProtoMIL
from pipeline_lib.models.transmil import TransMIL
from pipeline_lib.study.settings.training import ModelSettings
from pipeline_lib.training import prototypes
from pipeline_lib.training.bags import Bag, sample_instances, targets_of
from pipeline_lib.training.calibrating import calibrated
from pipeline_lib.training.discriminative import initialise_detectors
from pipeline_lib.training.trainer import Phase, Trainer

STANDARDISE_ON_VALUES = 2**24


@dataclass(frozen=True)
class Fitted:
    model: MILModel
    record: dict[str, Any]
    """The learning curve, validation scores and, for ProtoMIL, each prototype's neighbours."""


def fit(
    settings: ModelSettings,
    training: Sequence[Bag],
    validation: Sequence[Bag],
    *,
    kind: str = "classes",
    refit: bool = False,
    seed: int = 0,
    device: torch.device | str = "cpu",
    resume: Path | None = None,
) -> Fitted:
    """With `settings.search`, the candidate with the best validation loss. Progress is kept in the folder `resume`.

    `kind` is `classes`, `survival` or `numbers`; the last two read each bag's `target`.
    With `refit`, the chosen schedule runs again on both parts. The record's scores stay those of the first run.
    """
    run = partial(_run, validation=validation, kind=kind, seed=seed, device=device)
    best, tried = None, []
    for at, candidate in enumerate(settings.candidates()):
        trainer = run(candidate, training, resume=resume and resume / f"{at}.pt")
        scores = trainer.validate()
        tried.append({name: getattr(candidate, name) for name in settings.search} | scores)
        if best is None or scores["validation_loss"] < best[1]["validation_loss"]:
            best = trainer, scores
    assert best is not None
    first, scores = best
    record = {name: first.state[name] for name in ("history", "choices", "seconds")} | first.state["notes"]
    record |= {"search": tried, "loading_seconds": first.loading_seconds, "refitted": False}
    final = first
    if refit:
        second = run(
            first.settings, [*training, *validation], resume=resume and resume / "refit.pt", replay=record["choices"]
        )
        # This only catches a collapse: doing worse on bags that it has seen than the first did on them unseen.
        if second.validate()["validation_loss"] <= scores["validation_loss"]:
            final, record = second, record | second.state["notes"] | {"refitted": True}
    model, calibration = calibrated(first, final)
    return Fitted(model, record | calibration | {"network_validation": scores})


def _run(
    settings: ModelSettings,
    training: Sequence[Bag],
    *,
    validation: Sequence[Bag],
    kind: str,
    seed: int,
    device: torch.device | str,
    resume: Path | None,
    replay: dict[str, Any] | None = None,
) -> Trainer:
    torch.manual_seed(seed)
    objective = OBJECTIVES[kind](targets_of(training))
    training = [replace(bag, label=int(label)) for bag, label in zip(training, objective.labels(objective.targets))]
    samples = [
        bag.instances[:] for bag in sample_instances(training, STANDARDISE_ON_VALUES, np.random.default_rng(seed))
    ]
    sample = np.concatenate(samples)
    model = build_model(settings, Shapes(sample.shape[1:], objective.classes))
    model.encoder.standardise_like(torch.from_numpy(sample))
    spread = torch.stack([torch.from_numpy(rows).float().flatten(0, -2).mean(0) for rows in samples]).std(0)
    trainer = Trainer(
        model.to(device),
        training,
        validation,
        objective=objective,
        bag_spread=spread,
        seed=seed,
        resume=resume,
        replay=replay,
    )
    if isinstance(model, ProtoMIL):
        trainer.run(prototypes.schedule(model))
    else:
        start = [initialise_detectors] if isinstance(model, TransMIL) else []
        trainer.run([*start, Phase("training", [(list(model.parameters()), 1)], settings.epochs)])
    return trainer
