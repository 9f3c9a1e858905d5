"""Is each concept of a rule a cause of the model's call, or only a bystander?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_lib.explain.probes import NO_SWAP, Probes
from pipeline_lib.explain.rule_search import Rule
from pipeline_lib.explain.scores import scalar

SMALLEST_SHIFT, STANDARD_ERRORS, FEWEST_PATIENTS = 0.05, 3, 5
"""A cause moves the probability by this much, and surely. Other tissue may carry the same news and keep the call."""


@dataclass(frozen=True)
class Effect:
    """What the model does where changing one concept's amount changes the rule's truth."""

    shift: float
    """The mean change of its probability, in the rule's direction."""
    follows: float
    """How often its call follows, net of how often it goes the other way."""
    patients: int
    shown: bool


@dataclass(frozen=True)
class Interventions:
    """The probes of many slides, each row with the shares of its slide's reference."""

    concepts: Sequence[str]
    slide: np.ndarray
    patient: np.ndarray
    altered: np.ndarray
    swapped_for: np.ndarray
    second_removal: np.ndarray
    before: np.ndarray
    after: np.ndarray
    changes: np.ndarray
    """Two columns: how the explained class's probability changes, and 1 or -1 if the call turns to or from it."""

    @classmethod
    def of(
        cls, probes: Mapping[int, Probes], patients: np.ndarray, concepts: Sequence[str], target: int
    ) -> "Interventions":
        """`probes` is by the slide's row in `patients`."""
        slides = list(probes.values())
        lengths = [len(slide.altered) for slide in slides]
        slide_rows = np.repeat(list(probes), lengths)
        compared_with = np.concatenate([slide.compared_with for slide in slides])
        references = np.repeat(np.cumsum([0, *lengths[:-1]]), lengths) + compared_with
        shares = np.concatenate([slide.shares for slide in slides])
        logits = np.concatenate([slide.logits for slide in slides])
        answers = np.column_stack([scalar(logits, target, "probability"), logits.argmax(axis=1) == target])
        return cls(
            concepts,
            slide=slide_rows,
            patient=patients[slide_rows],
            altered=np.concatenate([slide.altered for slide in slides]),
            swapped_for=np.concatenate([slide.swapped_for for slide in slides]),
            second_removal=compared_with > 0,
            before=shares[references],
            after=shares,
            changes=answers - answers[references],
        )

    def effect(self, rule: Rule, name: str, slides: np.ndarray) -> Effect:
        """`slides` marks those that count.

        Removing a concept concentrates all the others, so the call can follow that although the concept means nothing
        to the model. Under a NOT, it is therefore replaced by as many patches of a concept that does not help the rule.
        """
        negated = rule.formula.negated_atoms
        swaps = self.swapped_for != NO_SWAP
        rows = np.flatnonzero(
            slides[self.slide] & (self.altered == self.concepts.index(name)) & (swaps == (name in negated))
        )
        before, after = (rule.terms(dict(zip(self.concepts, shares[rows].T))) for shares in (self.before, self.after))
        was, would_be, is_now = map(rule.formula.truth, (before, after | {name: before[name]}, after))
        decisive = (was == would_be) & (is_now != was)
        helping = [self.concepts.index(other) for other in rule.thresholds if other not in negated]
        neutral = decisive & ~np.isin(self.swapped_for[rows], helping)
        decisive = neutral if neutral.any() else decisive  # a map may have no third concept
        as_they_are = decisive & ~self.second_removal[rows]
        if len(np.unique(self.patient[rows][as_they_are])) >= 2 * FEWEST_PATIENTS:
            decisive = as_they_are
        signed = (self.changes[rows] * np.where(is_now, 1, -1)[:, None])[decisive]
        _, patient = np.unique(self.patient[rows][decisive], return_inverse=True)
        counts = np.bincount(patient)
        if len(counts) < FEWEST_PATIENTS:
            return Effect(np.nan, np.nan, len(counts), shown=False)
        shifts, follows = (np.bincount(patient, column) / counts for column in signed.T)
        least = max(SMALLEST_SHIFT, STANDARD_ERRORS * shifts.std(ddof=1) / np.sqrt(len(counts)))
        return Effect(float(shifts.mean()), float(follows.mean()), len(counts), shown=bool(shifts.mean() >= least))

    def support(self, rule: Rule, slides: np.ndarray) -> bool:
        return all(self.effect(rule, name, slides).shown for name in rule.thresholds)
