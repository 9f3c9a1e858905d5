"""One model's headlines on one map, as rows of tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_lib.explain.causes import Interventions
from pipeline_lib.explain.headline import DOES_NOT, EXPLAINS, GUESSING, PARTLY, Calls, HeadlineSearch, verdict
from pipeline_lib.explain.probes import Probes, dose_response
from pipeline_lib.explain.rule_search import Rule
from pipeline_lib.metrics.proportions import Estimate
from pipeline_lib.study.settings.analysis import ExplainSettings
from pipeline_lib.tables.writing import Rows

NO_FOLD = -1
UNKNOWN = Estimate(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class ExplainedSlides:
    """Each array has a row for each slide."""

    concepts: Sequence[str]
    shares: np.ndarray
    """Slides × concepts, of all the slide's patches."""
    calls: np.ndarray
    patients: Sequence[str]
    folds: np.ndarray
    """NO_FOLD outside the cross-validation."""
    cohorts: Sequence[str | None]
    probes: Mapping[int, Probes]
    """By row, for some of the cross-validated slides."""


def headline_rows(
    slides: ExplainedSlides, target: int, settings: ExplainSettings, *, beats_guessing: bool, seed: int = 0
) -> dict[str, Rows]:
    """The rows of `headlines`, `headline_terms` and `amounts`. External cohorts score the rule as it is."""
    cohorts = [None, *sorted({cohort for cohort in slides.cohorts if cohort})]
    rows: dict[str, Rows] = defaultdict(list)
    if not beats_guessing:
        reason = "it is not shown to be better than guessing on held-out patients"
        return {"headlines": [_row(cohort, None, UNKNOWN, GUESSING, reason) for cohort in cohorts]}

    _, patients = np.unique(slides.patients, return_inverse=True)
    calls = Calls(dict(zip(slides.concepts, slides.shares.T)), slides.calls == target, patients)
    interventions = Interventions.of(slides.probes, patients, slides.concepts, target)
    search = HeadlineSearch(calls, interventions, settings.max_atoms, settings.negation)
    held_out = slides.folds != NO_FOLD
    rule = search.choose(held_out)
    fidelity = search.cross_validated_fidelity(held_out, slides.folds) if rule else UNKNOWN
    terms = search.terms(rule, held_out, seed=seed) if rule else []
    rows["amounts"] = dose_response(list(slides.probes.values()), slides.concepts, target).to_dict("records")
    if rule is None or verdict(fidelity, terms) == DOES_NOT:
        reason = (
            "no rule agrees well enough with its calls"
            if rule
            else "none of the rules that fit them is shown to be their cause"
        )
        rows["headlines"] = [
            _row(cohort, None, UNKNOWN if cohort else fidelity, DOES_NOT, reason) for cohort in cohorts
        ]
        return rows

    rows["headlines"].append(_row(None, rule, fidelity, verdict(fidelity, terms), ""))
    for cohort in cohorts[1:]:
        external = calls.fidelity(rule.truth(calls.shares), np.array(slides.cohorts) == cohort)
        reason = "all its slides get one call" if np.isnan(external.value) else "the rule is not shown to hold here"
        rows["headlines"].append(_row(cohort, rule, external, verdict(external, terms), reason))
    for term in terms:
        rows["headline_terms"].append(
            {
                "concept": term.concept,
                "negated": term.negated,
                "threshold": term.threshold.value,
                "low": term.threshold.low,
                "high": term.threshold.high,
                "probability_shift": term.effect.shift,
                "call_follows": term.effect.follows,
                "patients": term.effect.patients,
            }
        )
    return rows


def _row(cohort: str | None, rule: Rule | None, fidelity: Estimate, verdict: str, reason: str) -> dict[str, object]:
    shown = rule if verdict in (EXPLAINS, PARTLY) else None
    return {
        "cohort": cohort,
        "rule": str(shown) if shown else None,
        "fidelity": fidelity.value,
        "low": fidelity.low,
        "high": fidelity.high,
        "verdict": verdict,
        "in_words": shown.in_words() if shown else None,
        "reason": "" if shown else reason,
    }
