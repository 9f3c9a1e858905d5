"""One model's headlines on one map, as rows of tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_lib.explain.causes import Interventions
from pipeline_lib.explain.headline import DOES_NOT, EXPLAINS, GUESSING, PARTLY, Calls, HeadlineSearch, verdict
from pipeline_lib.explain.probes import Probes, dose_response
from pipeline_lib.explain.rule_search import Rule
from pipeline_lib.metrics.proportions import Estimate
from pipeline_lib.study.settings.analysis import ExplainSettings
from pipeline_lib.tables.writing import Rows

NO_FOLD = -1
ONE_CALL = "all its slides get one call"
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
    rows: dict[str, Rows] = defaultdict(list)
    rule, terms = None, []
    own = _row(None, None, UNKNOWN, GUESSING, "it is not shown to be better than guessing on held-out patients")
    if beats_guessing:
        calls, held_out = _calls(slides, target), slides.folds != NO_FOLD
        interventions = Interventions.of(slides.probes, calls.patients, slides.concepts, target)
        search = HeadlineSearch(calls, interventions, settings.max_atoms, settings.negation)
        own = _row(None, None, UNKNOWN, DOES_NOT, "none of the rules that fit them is shown to be their cause")
        if rule := search.choose(held_out):
            fidelity, terms = (
                search.cross_validated_fidelity(held_out, slides.folds),
                search.terms(rule, held_out, seed=seed),
            )
            judged = verdict(fidelity, [term.effect.follows for term in terms])
            own = _row(None, rule, fidelity, judged, "no rule agrees well enough with its calls")
        rows["amounts"] = dose_response(list(slides.probes.values()), slides.concepts, target).to_dict("records")
    if own["rule"] is None:
        rule, terms = None, []
    rows["headlines"] = [own, *external_rows(slides, target, rule, [term.effect.follows for term in terms], own)]
    rows["formulas"] = [{"formula": str(rule.formula)}] if rule else []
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


def _calls(slides: ExplainedSlides, target: int) -> Calls:
    _, patients = np.unique(slides.patients, return_inverse=True)
    return Calls(dict(zip(slides.concepts, slides.shares.T)), slides.calls == target, patients)


def external_rows(
    slides: ExplainedSlides, target: int, rule: Rule | None, follows: list[float], own: Mapping[str, Any]
) -> Rows:
    """`own` is the cross-validation's row. Without a rule, each cohort repeats its verdict."""
    rows, calls = [], _calls(slides, target)
    for cohort in sorted({cohort for cohort in slides.cohorts if cohort}):
        if rule is None:
            rows.append(_row(cohort, None, UNKNOWN, own["verdict"], own["reason"]))
            continue
        fidelity = calls.fidelity(rule.truth(calls.shares), np.array(slides.cohorts) == cohort)
        reason = ONE_CALL if np.isnan(fidelity.value) else "the rule is not shown to hold here"
        rows.append(_row(cohort, rule, fidelity, verdict(fidelity, follows), reason))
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
