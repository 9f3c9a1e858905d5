"""Score the headlines that a package holds on new slides, as they are."""

from typing import Any

from pipeline_lib.explain.formulas import parse_formula
from pipeline_lib.explain.headline_tables import ExplainedSlides, external_rows
from pipeline_lib.explain.rule_search import Rule
from pipeline_lib.steps.package import HEADLINE_TABLES, Findings
from pipeline_lib.tables.writing import Rows


def packaged_rule(findings: Findings, **headline: Any) -> Rule | None:
    """`headline` is a `model`, a `map` and a `target`."""
    thresholds = {term["concept"]: term["threshold"] for term in findings.rows("headline_terms", **headline)}
    return next(
        (Rule(parse_formula(row["formula"]), thresholds) for row in findings.rows("formulas", **headline)), None
    )


def packaged_rows(findings: Findings, slides: ExplainedSlides, **headline: Any) -> dict[str, Rows]:
    """The package's own rows, which have no cohort, and a headline for each new cohort."""
    rows = {table: findings.rows(table, **headline) for table in HEADLINE_TABLES}
    (own,), target = rows["headlines"], findings.classes.index(headline["target"])
    follows = [term["call_follows"] for term in rows["headline_terms"]]
    external = external_rows(slides, target, packaged_rule(findings, **headline), follows, own)
    return rows | {"headlines": [{"cohort": None} | own, *external]}
