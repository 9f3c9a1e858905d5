"""Is each concept of a rule a cause of the model's call, or only a bystander?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_lib.explain.probes import NO_SWAP, Probes
from pipeline_lib.explain.rule_search import Rule

SMALLEST_EFFECT = 0.25
"""The share of cases in which the call must follow a concept, net of those in which it goes the other way."""
STANDARD_ERRORS = 2


@dataclass(frozen=True)
class Effect:
    """Where changing one concept's amount changes the rule's truth: how often the model's call follows."""

    follows: float
    patients: int
    shown: bool


@dataclass(frozen=True)
class Interventions:
    """The probes of many slides, each row with the shares and the call of its slide's reference."""

    concepts: Sequence[str]
    slide: np.ndarray
    patient: np.ndarray
    altered: np.ndarray
    swapped_for: np.ndarray
    before: np.ndarray
    after: np.ndarray
    change: np.ndarray
    """1 if the call turns to the explained class, and -1 if away from it."""

    @classmethod
    def of(
        cls, probes: Mapping[int, Probes], patients: np.ndarray, concepts: Sequence[str], target: int
    ) -> "Interventions":
        """`probes` is by the slide's row in `patients`."""
        slides = list(probes.values())
        lengths = [len(slide.altered) for slide in slides]
        slide_rows, references = np.repeat(list(probes), lengths), np.repeat(np.cumsum([0, *lengths[:-1]]), lengths)
        shares = np.concatenate([slide.shares for slide in slides])
        called = np.concatenate([slide.logits.argmax(axis=1) == target for slide in slides]).astype(int)
        return cls(
            concepts,
            slide=slide_rows,
            patient=patients[slide_rows],
            altered=np.concatenate([slide.altered for slide in slides]),
            swapped_for=np.concatenate([slide.swapped_for for slide in slides]),
            before=shares[references],
            after=shares,
            change=called - called[references],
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
        followed = (self.change[rows] * np.where(is_now, 1, -1))[decisive]
        _, patient = np.unique(self.patient[rows][decisive], return_inverse=True)
        if not len(patient):
            return Effect(np.nan, 0, shown=False)
        means = np.bincount(patient, followed) / np.bincount(patient)
        beyond_luck = means.sum() > STANDARD_ERRORS * np.linalg.norm(means)
        return Effect(float(means.mean()), len(means), shown=bool(means.mean() >= SMALLEST_EFFECT and beyond_luck))

    def support(self, rule: Rule, slides: np.ndarray) -> bool:
        return all(self.effect(rule, name, slides).shown for name in rule.thresholds)
