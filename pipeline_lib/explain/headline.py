"""The cohort's answer to "when does this model say positive?", and how far that answer can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline_lib.explain.causes import Effect, Interventions
from pipeline_lib.explain.rule_search import Rule, best_rules, best_threshold, refined
from pipeline_lib.metrics.intervals import resample_counts
from pipeline_lib.metrics.proportions import Estimate, mean_of_proportions

EXPLAINS, PARTLY, DOES_NOT, GUESSING = "explains", "partly explains", "does not explain", "no better than guessing"
EXPLAINS_FROM, EXPLAINS_AT_LEAST, PARTLY_AT_LEAST = 0.85, 0.75, 0.6
"""The fidelity itself, and the lower ends of its interval."""
DECIDES_FROM = 0.5
"""A rule explains only in part if the call mostly stays when one of its concepts is changed."""
STANDARD_ERRORS, PER_THRESHOLD = 2.0, 0.5
"""By how much a larger rule must win. A further concept with a tuned threshold raises the bar."""
SMALLEST_GAIN = 0.01
DRAWS = 400


@dataclass(frozen=True)
class Calls:
    """What a model made of slides that it never saw."""

    shares: Mapping[str, np.ndarray]
    called: np.ndarray
    """Whether it gave the slide the explained class."""
    patients: np.ndarray
    """As numbers from 0."""

    def _share_of_patient(self, slides: np.ndarray) -> np.ndarray:
        return slides / np.maximum(np.bincount(self.patients, slides), 1)[self.patients]

    def weights(self, slides: np.ndarray) -> np.ndarray:
        """Among the marked slides, patients count equally, and both kinds of call weigh a half."""
        each = self._share_of_patient(slides)
        totals = np.array([each[~self.called].sum(), each[self.called].sum()])
        return each / 2 / np.maximum(totals, 1e-12)[self.called.astype(int)]

    def gains(self, slides: np.ndarray) -> np.ndarray:
        """What a rule adds to its balanced agreement by being true on each slide."""
        return self.weights(slides) * np.where(self.called, 1, -1)

    def plain_gains(self, slides: np.ndarray) -> np.ndarray:
        """The same without balance, which would pull a threshold away from where the model calls half of the slides."""
        each = self._share_of_patient(slides)
        return each / max(each.sum(), 1) * np.where(self.called, 1, -1)

    def fidelity(self, truth: np.ndarray, slides: np.ndarray) -> Estimate:
        """The mean of the agreement on the slides that are called, and on those that are not."""
        sides = [slides & self.called, slides & ~self.called]
        if not all(side.any() for side in sides):
            return Estimate(np.nan, np.nan, np.nan)
        weights = self.weights(slides)
        agreement = [np.average(truth[side] == self.called[side], weights=weights[side]) for side in sides]
        return mean_of_proportions(agreement, [len(np.unique(self.patients[side])) for side in sides])


class Term(NamedTuple):
    concept: str
    negated: bool
    threshold: Estimate
    effect: Effect


@dataclass(frozen=True)
class HeadlineSearch:
    calls: Calls
    interventions: Interventions
    max_atoms: int = 3
    negation: bool = True

    def choose(self, slides: np.ndarray) -> Rule | None:
        """Of the rules whose concepts are all causes, the simplest that no other beats by more than luck."""
        shares, gains, plain = self.calls.shares, self.calls.gains(slides), self.calls.plain_gains(slides)
        candidates = []
        for rules in best_rules(shares, gains, max_atoms=self.max_atoms, negation=self.negation).values():
            rules_in_turn = (refined(rule, shares, plain) for rule in rules)
            if best := next((rule for rule in rules_in_turn if self.interventions.support(rule, slides)), None):
                candidates.append(best)
        unbeaten = (
            rule
            for number, rule in enumerate(candidates)
            if not any(self._beats(larger, rule, slides) for larger in candidates[number + 1 :])
        )
        simplest = next(unbeaten, None)
        if simplest is None or self._decides(simplest, slides):
            return simplest
        # It may lack a further cause, which seldom occurs alone and so adds little agreement.
        agreement = gains @ simplest.truth(shares)
        better = (rule for rule in unbeaten if gains @ rule.truth(shares) > agreement and self._decides(rule, slides))
        return next(better, simplest)

    def _decides(self, rule: Rule, slides: np.ndarray) -> bool:
        return all(self.interventions.effect(rule, name, slides).follows >= DECIDES_FROM for name in rule.thresholds)

    def _beats(self, larger: Rule, rule: Rule, slides: np.ndarray) -> bool:
        """In balanced or plain agreement, and not losing in the other. Stray calls of a rare class blur the first."""
        calls = self.calls
        changes = larger.truth(calls.shares).astype(int) - rule.truth(calls.shares)
        more_concepts, more_thresholds = np.subtract(larger.size, rule.size).clip(min=0)
        bar = STANDARD_ERRORS + PER_THRESHOLD * min(more_concepts, more_thresholds)
        outcomes = set()
        for gains in (calls.gains(slides), calls.plain_gains(slides)):
            by_patient = np.bincount(calls.patients, gains * changes)
            if abs(by_patient.sum()) > max(bar * np.linalg.norm(by_patient), SMALLEST_GAIN):
                outcomes.add("wins" if by_patient.sum() > 0 else "loses")
        return outcomes == {"wins"}

    def cross_validated_fidelity(self, slides: np.ndarray, folds: np.ndarray) -> Estimate:
        """Each fold is scored by the rule that the other folds choose."""
        truth = np.zeros(len(slides), bool)
        for fold in np.unique(folds[slides]):
            if rule := self.choose(slides & (folds != fold)):
                truth[folds == fold] = rule.truth(self.calls.shares)[folds == fold]
        return self.calls.fidelity(truth, slides)

    def terms(self, rule: Rule, slides: np.ndarray, *, seed: int) -> list[Term]:
        """A threshold's interval comes from resamples of the patients."""
        calls, terms = self.calls, []
        counts = resample_counts(np.zeros(calls.patients.max() + 1), DRAWS, np.random.default_rng(seed))
        for name, threshold in rule.thresholds.items():
            interval = np.full(2, np.nan)
            if threshold:
                resampled = counts[:, calls.patients] * calls.plain_gains(slides)
                draws = best_threshold(rule, name, calls.shares, resampled)
                interval = np.percentile(draws, [2.5, 97.5], method="nearest")
            effect = self.interventions.effect(rule, name, slides)
            terms.append(Term(name, name in rule.formula.negated_atoms, Estimate(threshold, *interval), effect))
        return terms


def verdict(fidelity: Estimate, follows: list[float]) -> str:
    """`follows` says, for each concept of the rule, how often the call follows it."""
    decides = all(share >= DECIDES_FROM for share in follows)
    if decides and fidelity.value >= EXPLAINS_FROM and fidelity.low >= EXPLAINS_AT_LEAST:
        return EXPLAINS
    return PARTLY if fidelity.low >= PARTLY_AT_LEAST else DOES_NOT
