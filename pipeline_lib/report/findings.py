"""The first screen's sentences. Their wording follows the statistics."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pipeline_lib.cohort.analysis import COMPOSITION
from pipeline_lib.explain.audit import CONFIRMED, SUSPECTED
from pipeline_lib.explain.headline import EXPLAINS, GUESSING
from pipeline_lib.explain.headline_tables import ONE_CALL
from pipeline_lib.features.backbones import backbone_for
from pipeline_lib.metrics.shift import has_shifted
from pipeline_lib.report.results import EndpointResults, Results
from pipeline_lib.steps.training import COVARIATES, MEAN_FEATURES, with_covariates
from pipeline_lib.study.errors import listing
from pipeline_lib.study.settings.training import title_of

SIGNIFICANT, MIRRORS_FROM, MANY = 0.05, 0.5, 0.35
ARTEFACTS = {
    "fold": "the fold that explained each patient",
    "site": "the site",
    "absent_concepts": "which concepts the slides lack",
}


@dataclass(frozen=True)
class Finding:
    text: str
    section: str
    endpoint: str | None = None


def p_text(p: float) -> str:
    """Never rounded onto the other side of 0.05."""
    if p < 0.001:
        return "p < 0.001"
    return f"p = {p:.4f}" if 0.0495 <= p < 0.0505 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def headline_sentence(row: dict[str, Any]) -> str:
    """For a row of `headlines`. Without a rule, it says why there is none."""
    if row["verdict"] == GUESSING:
        return f"No rule for “{row['target']}”: the model is not shown to be better than guessing."
    if row["reason"] == ONE_CALL:
        return f"The rule cannot be tested here, as {ONE_CALL}."
    if row["rule"] is None:
        return f"These concepts do not explain its calls of “{row['target']}”: {row['reason']}."
    says = "says" if row["verdict"] == EXPLAINS else "tends to say"
    return f"It {says} “{row['target']}” when {row['in_words']}."


def survival_sentence(row: dict[str, Any], positive: str) -> str:
    if row["reason"]:
        return f"No estimate: {row['reason']}."
    ratio = f"hazard ratio {row['hazard_ratio']:.2f}, 95 % CI {row['low']:.2f} to {row['high']:.2f}"
    if row["grouping"] == "label":
        outcome = "shorter survival than" if row["z"] > 0 else "longer survival than"
        outcome = outcome if row["p_logrank"] < SIGNIFICANT else "no significant difference in survival from"
        return f"“{positive}” patients show {outcome} the rest ({ratio}; log-rank {p_text(row['p_logrank'])})."
    if (p := row.get("p_held_out_adjusted")) is not None:
        verdict = "differs in survival" if p < SIGNIFICANT else "shows no significant difference in survival"
        return f"The “{positive}”-like group {verdict} from the rest (corrected held-out {p_text(p)}; {ratio})."
    p = row["p_permutation_adjusted"]
    verdict = (
        "differs in survival more than its labels and sites explain"
        if p < SIGNIFICANT
        else "shows no significant difference in survival beyond its labels and sites"
    )
    return f"The “{positive}”-like group {verdict} (corrected permutation {p_text(p)}; {ratio})."


def survival_summary(results: EndpointResults) -> str:
    rows = [
        row
        for row in results.rows("survival", cohort=results.main_cohort)
        if not row["grouping"].startswith(COMPOSITION)
    ]
    sentences = [survival_sentence(row, str(results.endpoint.positive)) for row in rows if row["grouping"] == "label"]
    tests = {
        "p_permutation_adjusted": "beyond what their labels and sites explain",
        "p_held_out_adjusted": "on held-out patients",
    }
    for column, how in tests.items():
        if p_values := [row[column] for row in rows if row[column] is not None]:
            count = sum(p < SIGNIFICANT for p in p_values) or "None"
            sentences.append(f"{count} of the {len(p_values)} rule-based groupings differ significantly {how}.")
    return " ".join(sentences) or "No rule-based groups could be tested."


def calls_sentence(results: EndpointResults, model: str) -> str:
    calls = results.select("calls", model=model, repeat=0)
    if len(calls) == 1:
        (row,), (column, title) = calls.to_dict("records"), results.statistics.shown_score
        return f"It calls this patient “{row['call']}”, with {title} {row[column]:.3g}.".replace(" -", " −")
    counts = calls["call"].value_counts().items()
    return (
        f"Its calls of the {len(calls):,} new patients: {', '.join(f'{count:,} “{name}”' for name, count in counts)}."
    )


def added_value_sentence(results: EndpointResults, model: str) -> str:
    (row,) = results.rows("comparisons", model=with_covariates(model), other=COVARIATES, cohort=None)
    figures = f"{results.statistics.title} {row['value']:.2f} with the slides, {row['other_value']:.2f} without"
    covariates = " and ".join(results.endpoint.covariates)
    if row["p_adjusted"] is None:
        return f"Too few patients to test what the slides add to {covariates} ({figures})."
    verdict = "add to" if row["p_adjusted"] < SIGNIFICANT and row["difference"] > 0 else "are not shown to add to"
    return f"The slides {verdict} {covariates} ({figures}; corrected {p_text(row['p_adjusted'])})."


def for_the_terminal(study: Results) -> Iterator[str]:
    """The first screen in short. It follows the earlier stages' lines about the slides and the main figures."""
    for results in study.explained:
        for row in (row for row in results.rows("headlines") if bool(row["cohort"]) == study.applies_package):
            who = results.qualified(
                f"{title_of(row['model'])} on “{row['map']}”" + f", in “{row['cohort']}”" * study.applies_package
            )
            if row["rule"] is None:
                yield f"{who}: {headline_sentence(row)}"
            else:
                fidelity = f"fidelity {row['fidelity']:.2f}, 95 % CI {row['low']:.2f} to {row['high']:.2f}"
                yield f"{who}: {row['rule']} {row['verdict']} its calls of “{row['target']}” ({fidelity})."
    yield from (finding.text for finding in _shift(study))
    if concerns := attention(study):
        yield f"Needs attention: {len(concerns)} point{'s' * (len(concerns) > 1)} on the report's first screen."


def attention(study: Results) -> list[Finding]:
    of_endpoints = [
        replace(finding, endpoint=results.name)
        for results in study.endpoints
        for finding in (*_models(results), *_rules(results), *_groups(results))
    ]
    return [*_shift(study), *_slides(study), *_concepts(study), *_backbone(study), *of_endpoints]


def _shift(results: Results) -> Iterator[Finding]:
    slides = results.tables["shift"]
    if results.applies_package and slides.empty:
        yield Finding(
            "The package learnt from too few patients to tell whether these slides are like theirs.", "slides"
        )
    for cohort, members in slides.groupby("cohort") if len(slides) else []:
        unfamiliar = members[members["unfamiliar"]].sort_values("distance", ascending=False)["slide_id"]
        patients = members.groupby("patient_id")["distance"].mean() > 1
        counts = f"{len(unfamiliar):,} of {len(members):,} slides of “{cohort}” are unlike the training slides"
        if has_shifted(int(patients.sum()), len(patients)):
            remedy = "Check the tissue, stain, scanner and features before you trust any prediction"
            yield Finding(f"The whole cohort has shifted: {counts}. {remedy}.", "slides")
        elif len(unfamiliar) == 1:
            yield Finding(
                f"{listing(unfamiliar)} is unlike the training slides, so its prediction is less sure.", "slides"
            )
        elif len(unfamiliar):
            yield Finding(f"{counts}, so their predictions are less sure: {listing(unfamiliar, 3)}.", "slides")


def _slides(results: Results) -> Iterator[Finding]:
    slides = results.tables["slides"]
    failed = slides[slides["status"] != "ok"]
    if len(failed):
        causes = ", ".join(f"{count} {status}" for status, count in failed["status"].value_counts().items())
        yield Finding(
            f"{len(failed)} of {len(slides)} slides were left out ({causes}): {listing(failed['slide_id'], 3)}.",
            "slides",
        )
    if unusual := [f"{row['slide_id']}: {row['stands_out']}" for row in results.rows("slides") if row["stands_out"]]:
        yield Finding(f"Some slides are unlike the others, and were kept: {listing(unusual, 3)}.", "slides")
    for note in results.settings.notes[:3]:
        yield Finding(note, "slides")
    if len(results.settings.notes) > 3:
        yield Finding(f"{len(results.settings.notes) - 3} more notes on the sheet are under Slides.", "slides")
    for name in results.settings.concepts:
        if missing := results.rows("concepts_missing", map=name):
            example = f"“{missing[0]['slide_id']}”: {missing[0]['reason']}"
            yield Finding(
                f"{len(missing)} slide(s) have no concepts in the map “{name}”, such as {example}.", "concepts"
            )


def _concepts(results: Results) -> Iterator[Finding]:
    for name in results.settings.maps:
        if rows := results.rows("concept_sites", map=name, from_one_site=True):
            which = "; ".join(
                f"{row['share']:.0%} of {row['concept']} from “{row['site']}”,"
                f" which has {row['share_of_cohort']:.0%} of the patients"
                for row in rows
            )
            yield Finding(f"Some concepts of “{name}” may be a site and not a tissue: {which}.", "concepts")


def _models(results: EndpointResults) -> Iterator[Finding]:
    for row in (row for row in results.rows("sites") if row["warning"]):
        packaged = (
            f"The models may have learnt the site, which alone gave AUROC {row['auroc']:.2f} where they were trained."
        )
        yield Finding(packaged if results.applies_package else row["warning"], "models")
    for row in results.rows("metrics", metric=results.statistics.metric):
        if row["low"] is not None and row["low"] <= results.statistics.chance:
            where = f" on “{row['cohort']}”" if row["cohort"] else ""
            yield Finding(f"{title_of(row['model'])} is not clearly better than guessing{where}.", "models")
    for row in results.rows("comparisons", other=MEAN_FEATURES, cohort=None):
        if row["difference"] is not None and row["difference"] < 0 and (row["p_adjusted"] or 1) < SIGNIFICANT:
            yield Finding(f"{title_of(row['model'])} does worse than a linear model on mean features.", "models")


def _backbone(results: Results) -> Iterator[Finding]:
    from_tcga = any(slide.startswith("TCGA-") for slide in results.manifest.slides)
    if from_tcga and not results.manifest.imported and backbone_for(results.settings.features).saw_tcga:
        yield Finding(
            "The backbone was pretrained on TCGA, which these slides come from. Scores may be optimistic.", "methods"
        )


def _rules(results: EndpointResults) -> Iterator[Finding]:
    for name in results.settings.concepts if results.endpoint.pairs else []:
        reasons = results.select("rules", model=results.endpoint.models[0], map=name)["reason"]
        if (single := reasons.eq("only one concept").sum()) > MANY * len(reasons):
            yield Finding(
                f"{single} of {len(reasons)} slides hold only one concept of “{name}”, so they have no rule.", "rules"
            )
    for row in results.rows("shortcuts"):
        if row["verdict"] in (CONFIRMED, SUSPECTED) and results.applies_package:
            found = f"a shortcut through {row['concept']} was {row['verdict']} in the study that made the package"
            yield Finding(f"{title_of(row['model'])} on “{row['map']}”: {found}.", "rules")
        elif row["verdict"] in (CONFIRMED, SUSPECTED):
            text = (
                f"{title_of(row['model'])} on “{row['map']}”: shortcut {row['verdict']}. {row['concept']} is listed as"
                " benign, but raises a negative slide's probability by"
                f" {row['probability_gain']:.2f} more when it comes from a positive slide than from a negative one"
                f" ({row['transfers']} pairs, {p_text(row['p_transfer'])})."
            )
            yield Finding(text, "rules")


def _groups(results: Results) -> Iterator[Finding]:
    for column, what in ARTEFACTS.items():
        rows = [
            row
            for row in results.rows("cluster_associations", column=column)
            if row["model"] != COMPOSITION and (row["cramers_v"] or 0) >= MIRRORS_FROM and row["p"] < SIGNIFICANT
        ]
        if rows:
            which = "; ".join(f"{title_of(row['model'])} on “{row['map']}”, V = {row['cramers_v']:.2f}" for row in rows)
            yield Finding(f"Patient clusters largely mirror {what} ({which}).", "rules")
