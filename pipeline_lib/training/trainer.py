"""The training loop: a schedule of phases, each stopped early on validation, and resumable after any epoch."""

import copy
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pipeline_lib.endpoints.objective import Objective
from pipeline_lib.features.device import has_bfloat16
from pipeline_lib.models.base import MILModel, padded
from pipeline_lib.storage.files import atomic, seed_of
from pipeline_lib.study.errors import StudyError
from pipeline_lib.training.augment import augmented, jittered, shifted
from pipeline_lib.training.bags import Bag, targets_of
from pipeline_lib.training.batches import Batches
from pipeline_lib.training.inference import predict, tokens_of

SAVE_EVERY_SECONDS = 30.0
TOKENS_PER_STEP, PIXELS_PER_STEP = 10_240, 2**18
REDUCED_PRECISION_FROM_TOKENS = 2048
VALIDATION_PATCHES = 4
"""Validation bags are cut to this many times `max_patches`."""
SMALLEST_GAIN = 1e-3


@dataclass(frozen=True)
class Phase:
    name: str
    rates: Sequence[tuple[Iterable[nn.Parameter], float]]
    """What is trained, each with its multiple of the learning rate."""
    epochs: int
    embedded: bool = False
    """Nothing before the tokens is trained, so they are computed once."""


Step = Phase | Callable[["Trainer"], None]


class Trainer:
    def __init__(
        self,
        model: MILModel,
        training: Sequence[Bag],
        validation: Sequence[Bag],
        *,
        objective: Objective,
        bag_spread: Tensor,
        seed: int,
        resume: Path | None = None,
        replay: dict[str, Any] | None = None,
    ) -> None:
        """With `replay`, the `choices` of an earlier run, those are followed and validation chooses nothing."""
        self.model, self.settings, self.seed, self.resume, self.replay = model, model.settings, seed, resume, replay
        self.training, self.validation = training, self.capped(validation)
        self.objective = objective
        self.state: dict[str, Any] = {"step": 0, "phase": None, "history": [], "notes": {}, "seconds": 0.0}
        """All that a resumed run needs, beside the weights."""
        self.state["choices"] = replay or {"epochs": {}}
        self.loading_seconds = 0.0
        self.bag_spread = bag_spread.to(model.device)
        self._saved_at = self._started = time.monotonic()
        if resume and resume.exists():
            self.state = torch.load(resume, map_location=model.device, weights_only=True)
            model.load_state_dict(self.state.pop("weights"))
            self._started -= self.state["seconds"]

    def capped(self, bags: Sequence[Bag]) -> list[Bag]:
        most = VALIDATION_PATCHES * self.settings.max_patches
        return [bag if len(bag.instances) <= most else replace(bag, instances=_Thinned(bag, most)) for bag in bags]

    def run(self, schedule: Sequence[Step]) -> None:
        for step in schedule[self.state["step"] :]:
            torch.manual_seed(seed_of(self.seed, self.state["step"]))
            self.model.eval()
            self._train(step) if isinstance(step, Phase) else step(self)
            self.state |= {"step": self.state["step"] + 1, "phase": None}
            self._save()
        self.model.eval().requires_grad_(False)

    def validate(self, model: MILModel | None = None, bags: Sequence[Bag] | None = None) -> dict[str, float]:
        """The main figure, and the loss by which all choices are made. `bags` hold tokens."""
        logits = predict(model or self.model, bags or self.validation, embedded=bags is not None)
        if not np.isfinite(logits).all():
            raise StudyError("Training diverged: the validation loss is not a number. Lower the learning_rate.")
        return self.objective.validate(logits, targets_of(self.validation))

    def _train(self, phase: Phase) -> None:
        model, choosing = self.model, not self.replay
        epochs = phase.epochs if choosing else self.state["choices"]["epochs"][phase.name]
        if not epochs:
            return
        training = self._embedded_training() if phase.embedded else self.training
        validation = self._embedded(self.validation) if phase.embedded and choosing else None
        optimizer, average, now = self._optimizer(phase), copy.deepcopy(model), self.state["phase"]
        if now is None:
            # Untrained weights are no candidate, however cautious their guesses.
            loss = self.validate(average, validation)["validation_loss"] if self.state["history"] else float("inf")
            now = {"epoch": 0, "steps": 0, "gained_at": 0}
            _note_best(now, loss, model)
        else:
            optimizer.load_state_dict(now["optimizer"])
            average.load_state_dict(now["average"])
        while now["epoch"] < epochs and not (choosing and now["epoch"] - now["gained_at"] >= self.settings.patience):
            loss = self._epoch(training, phase, optimizer, average, now)
            now["epoch"] += 1
            scores = self.validate(average, validation) if choosing else {}
            self._log_epoch(phase, now["epoch"], epochs, {"training_loss": loss} | scores)
            if choosing:
                self.state["history"] += [{"phase": phase.name, "epoch": now["epoch"], "training_loss": loss, **scores}]
                if scores["validation_loss"] < now["best_loss"] - SMALLEST_GAIN:
                    now["gained_at"] = now["epoch"]
                if scores["validation_loss"] < now["best_loss"]:
                    _note_best(now, scores["validation_loss"], average)
            self.state["phase"] = now | {"optimizer": optimizer.state_dict(), "average": average.state_dict()}
            self._save()
        model.load_state_dict(now["best"] if choosing else average.state_dict())
        if choosing:
            self.state["choices"]["epochs"][phase.name] = now["best_at"]

    def _log_epoch(self, phase: Phase, epoch: int, epochs: int, scores: dict[str, float]) -> None:
        name = f"refit, {phase.name}" if self.replay else phase.name
        figures = ", ".join(f"{score.replace('_', ' ')} {value:.4f}" for score, value in scores.items())
        seconds = time.monotonic() - self._started
        logging.getLogger(__name__).debug("%s, epoch %d of %d: %s (%.0f s)", name, epoch, epochs, figures, seconds)

    def _embedded(self, bags: Sequence[Bag]) -> list[Bag]:
        return [replace(bag, instances=tokens_of(self.model, bag.instances).cpu().numpy()) for bag in bags]

    def _embedded_training(self) -> list[Bag]:
        """No new patch is as like a prototype as its own, and the head would learn little else than to undo that."""
        bags = self._embedded(self.training)
        nearest = np.array([bag.instances[:].min(axis=0) for bag in bags])
        for bag, patch, column in self.model.self_matches():
            bags[bag].instances[:][patch, column] = np.delete(nearest[:, column], bag).min()
        return bags

    def _optimizer(self, phase: Phase) -> torch.optim.Optimizer:
        settings = self.settings
        groups: list[dict[str, Any]] = [
            {"params": list(part), "lr": settings.learning_rate * rate} for part, rate in phase.rates
        ]
        self.model.requires_grad_(False)
        for parameter in (parameter for group in groups for parameter in group["params"]):
            parameter.requires_grad_()
        if settings.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, weight_decay=settings.weight_decay)
        return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)

    def _epoch(
        self,
        bags: Sequence[Bag],
        phase: Phase,
        optimizer: torch.optim.Optimizer,
        average: MILModel,
        now: dict[str, Any],
    ) -> float:
        model, settings, objective, device = self.model.train(), self.settings, self.objective, self.model.device
        seed = seed_of(self.seed, self.state["step"], now["epoch"])
        torch.manual_seed(seed)
        pixels = settings.instances == "pixels" and not phase.embedded
        trained: list[Tensor] = [parameter for parameter in model.parameters() if parameter.requires_grad]
        averaged: list[Tensor] = [
            mean for mean, parameter in zip(average.parameters(), model.parameters()) if parameter.requires_grad
        ]
        total = torch.zeros((), device=device)
        most = PIXELS_PER_STEP // int(np.prod(model.shapes.instance[:2])) if pixels else TOKENS_PER_STEP
        batches = Batches(bags, settings, tokens=most, seed=seed)
        for instances, lengths, targets in batches:
            batch = torch.from_numpy(instances).to(device)
            labels = torch.tensor(objective.labels(targets), device=device)
            reduced = has_bfloat16(device) and (pixels or max(lengths) * len(lengths) >= REDUCED_PRECISION_FROM_TOKENS)
            with torch.autocast(device.type, torch.bfloat16, enabled=reduced):
                if pixels and settings.jitter:
                    batch = jittered(batch, settings.jitter)
                if pixels and settings.augment:
                    batch = augmented(batch, lengths)
                elif settings.bag_noise and not (pixels or phase.embedded):
                    batch = shifted(batch, lengths, settings.bag_noise * self.bag_spread)
                tokens = batch if phase.embedded else model.embed(batch)
                logits, penalties = model.logits_and_penalties(*padded(tokens, lengths), labels)
            losses = objective.bag_losses(logits.float(), targets, smoothing=settings.label_smoothing) + penalties
            losses = losses * losses.new_tensor(objective.bag_weights(targets))
            optimizer.zero_grad()
            losses.mean().backward()
            if settings.clip:
                nn.utils.clip_grad_norm_(trained, settings.clip, foreach=True)
            optimizer.step()
            now["steps"] += 1
            with torch.no_grad():
                torch._foreach_lerp_(averaged, trained, max(1 - settings.averaging, 4 / (3 + now["steps"])))
                total += losses.sum()
        self.loading_seconds += batches.waited_seconds
        return total.item() / len(bags)

    def _save(self) -> None:
        self.state["seconds"] = time.monotonic() - self._started
        if self.resume and time.monotonic() - self._saved_at >= SAVE_EVERY_SECONDS:
            with atomic(self.resume) as scratch, scratch.open("wb") as file:
                torch.save(self.state | {"weights": self.model.state_dict()}, file)
            self._saved_at = time.monotonic()


def _note_best(now: dict[str, Any], loss: float, model: MILModel) -> None:
    now |= {"best_at": now["epoch"], "best_loss": loss, "best": copy.deepcopy(model.state_dict())}


@dataclass(frozen=True)
class _Thinned:
    """Evenly spaced patches of a very large bag."""

    bag: Bag
    count: int

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.bag.instances[np.linspace(0, len(self.bag.instances) - 1, self.count).astype(int)[rows]]
