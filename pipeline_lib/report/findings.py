"""The first screen's sentences. Their wording follows the statistics."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pipeline_lib.explain.formulas import parse_formula
from pipeline_lib.metrics.intervals import SITE_CONFOUNDS_FROM
from pipeline_lib.report.results import Results, title_of
from pipeline_lib.study.backbones import backbone_for
from pipeline_lib.study.errors import listing

SIGNIFICANT, MIRRORS_FROM, MANY, WEAK_RULE = 0.05, 0.5, 0.35, 0.5
ARTEFACTS = {
    "fold": "the fold that explained each patient",
    "site": "the site",
    "absent_concepts": "which concepts the slides lack",
}


@dataclass(frozen=True)
class Finding:
    text: str
    section: str


def p_text(p: float) -> str:
    """Never rounded onto the other side of 0.05."""
    if p < 0.001:
        return "p < 0.001"
    return f"p = {p:.4f}" if 0.0495 <= p < 0.0505 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def headline_rule(results: Results, model: str, name: str) -> dict[str, Any] | None:
    best = results.first("cohort_rules", model=model, map=name, label="all", cohort=None)
    if best is None:
        return None
    folds = [row["rule"] for row in results.rows("fold_rules", model=model, map=name)]
    return best | {
        "words": parse_formula(best["rule"]).in_words(),
        "at_chance": results.rules_at_chance(model, name),
        "weak": best["mean_score"] < WEAK_RULE,
        "folds": f"{folds.count(best['rule'])} of {len(folds)}",
    }


def survival_sentence(row: dict[str, Any], positive: str) -> str:
    if row["reason"]:
        return f"No estimate: {row['reason']}."
    ratio = f"hazard ratio {row['hazard_ratio']:.2f}, 95 % CI {row['low']:.2f} to {row['high']:.2f}"
    if row["grouping"] == "label":
        outcome = "shorter survival than" if row["z"] > 0 else "longer survival than"
        outcome = outcome if row["p_logrank"] < SIGNIFICANT else "no significant difference in survival from"
        return f"“{positive}” patients show {outcome} the rest ({ratio}; log-rank {p_text(row['p_logrank'])})."
    p = row["p_permutation_adjusted"]
    verdict = (
        "differs in survival more than its labels explain"
        if p < SIGNIFICANT
        else "shows no significant difference in survival beyond its labels"
    )
    return f"The “{positive}”-like group {verdict} (corrected permutation {p_text(p)}; {ratio})."


def attention(results: Results) -> list[Finding]:
    return [*_slides(results), *_models(results), *_rules(results), *_groups(results)]


def _slides(results: Results) -> Iterator[Finding]:
    slides = results.tables["slides"]
    failed = slides[slides["status"] != "ok"]
    if len(failed):
        causes = ", ".join(f"{count} {status}" for status, count in failed["status"].value_counts().items())
        yield Finding(
            f"{len(failed)} of {len(slides)} slides were left out ({causes}): {listing(failed['slide_id'], 3)}.",
            "slides",
        )
    for note in results.plan.notes[:3]:
        yield Finding(note, "slides")
    if len(results.plan.notes) > 3:
        yield Finding(f"{len(results.plan.notes) - 3} more notes on the sheet are under Slides.", "slides")
    for name in results.plan.config.concepts:
        if missing := results.rows("concepts_missing", map=name):
            example = f"“{missing[0]['slide_id']}”: {missing[0]['reason']}"
            yield Finding(
                f"{len(missing)} slide(s) have no concepts in the map “{name}”, such as {example}.", "concepts"
            )


def _models(results: Results) -> Iterator[Finding]:
    plan = results.plan
    if (site := results.facts["train"].get("site_auroc")) and site >= SITE_CONFOUNDS_FROM:
        remedy = (
            ""
            if plan.config.train.group_by == "site"
            else " Folds by site (train.group_by: site) would show how much is left."
        )
        yield Finding(
            f"The site alone predicts the label with AUROC {site:.2f}, so the models may have learnt the site.{remedy}",
            "models",
        )
    for row in results.rows("metrics", metric="auroc"):
        if row["low"] is not None and row["low"] <= 0.5:
            where = f" on “{row['cohort']}”" if row["cohort"] else ""
            yield Finding(
                f"{title_of(row['model'])} is not clearly better than guessing{where}, so its rules may mean little.",
                "models",
            )
    if (
        not plan.imported
        and backbone_for(plan.config.features).saw_tcga
        and any(slide.startswith("TCGA-") for slide in plan.by_id)
    ):
        yield Finding(
            "The backbone was pretrained on TCGA, which these slides come from. Scores may be optimistic.", "methods"
        )


def _rules(results: Results) -> Iterator[Finding]:
    for name in results.plan.config.concepts if results.plan.models else []:
        reasons = results.select("rules", model=results.plan.models[0], map=name)["reason"]
        if (single := reasons.eq("only one concept").sum()) > MANY * len(reasons):
            yield Finding(
                f"{single} of {len(reasons)} slides hold only one concept of “{name}”, so they have no rule.", "rules"
            )
    for model, name in results.plan.pairs:
        who, audited = f"{title_of(model)} on “{name}”", results.rows("shortcuts", model=model, map=name)
        if results.rules_at_chance(model, name):
            yield Finding(f"{who}: the rules are at chance level, no better than with shuffled concepts.", "rules")
        for row in (row for row in audited if row["verdict"] == "confirmed"):
            text = (
                f"{who}: shortcut confirmed. Alone, {_flagged(row)} gives a positive call, and moving it flips "
                f"{row['flips']} of {row['transfers']} negative slides, against {row['control_flips']} for the control."
            )
            yield Finding(text, "rules")
        if suspected := [_flagged(row) for row in audited if row["verdict"] == "suspected"]:
            text = f"{who}: suspected shortcut, not confirmed by transfer. Enough alone for a positive call:"
            yield Finding(f"{text} {', '.join(suspected)}.", "rules")


def _flagged(row: dict[str, Any]) -> str:
    return f"{row['concept']} (on {row['suffices_in_positive']} of {row['positive_slides']} positive slides)"


def _groups(results: Results) -> Iterator[Finding]:
    for column, what in ARTEFACTS.items():
        rows = [
            row
            for row in results.rows("cluster_associations", column=column)
            if (row["cramers_v"] or 0) >= MIRRORS_FROM and row["p"] < SIGNIFICANT
        ]
        if rows:
            which = "; ".join(f"{title_of(row['model'])} on “{row['map']}”, V = {row['cramers_v']:.2f}" for row in rows)
            yield Finding(f"Patient clusters largely mirror {what} ({which}).", "rules")
