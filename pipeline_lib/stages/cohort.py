"""The `cohort` stage."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pipeline_lib.cohort.analysis import SURVIVAL_COLUMNS, CohortAnalysis, Symbolic
from pipeline_lib.cohort.associations import typed
from pipeline_lib.study.arrays import Arrays
from pipeline_lib.study.manifest import Manifest
from pipeline_lib.study.needs import class_named
from pipeline_lib.study.plan import Plan
from pipeline_lib.study.published import publish, read_published
from pipeline_lib.study.samples import Sample

COLUMNS = ["patient_id", "label", "site", "cohort", "time", "event"]


def publish_cohort(plan: Plan) -> None:
    if not plan.models:
        publish(plan, "cohort", {})
        return
    settings, usable, rules = (plan.config.cohort, Manifest(plan).usable, read_published(plan, "explain")[0]["rules"])
    settings = settings.model_copy(update={"only": settings.only and class_named(settings.only, plan.classes)})
    patients = _patients(usable, str(plan.positive)).assign(fold=rules.groupby("patient_id")["fold"].first())
    names = list(dict.fromkeys([*settings.adjust, *settings.compare]))
    extra = (
        pd.DataFrame([sample.extra for sample in usable], [sample.patient_id for sample in usable], names, object)
        .groupby(level=0)
        .first()
    )
    covariates = pd.DataFrame(
        {name: patients[name] if name in patients else typed(extra[name]) for name in names}, patients.index
    )
    analysis, vectors = (
        CohortAnalysis(patients, covariates, str(plan.positive), settings, plan.config.seed),
        Arrays(plan.vectors),
    )
    analysis.add_label()
    for model, name in plan.pairs:
        slides, queries = (rules[(rules["model"] == model) & (rules["map"] == name)].reset_index(), vectors.facts[name])
        ruled = slides[slides["rule"].notna()]
        table = pd.DataFrame(
            np.nan_to_num(vectors[f"{model}/{name}"][ruled.index]), ruled["patient_id"], queries["names"]
        )
        plain = [query for query, negated in zip(queries["names"], queries["negated"]) if not negated]
        absent = ruled.groupby("patient_id")["absent"].agg(_absent_from_all)
        analysis.add_symbolic(
            Symbolic(model, name, table.iloc[:, queries["order"]].groupby(level=0).mean(), plain, absent)
        )
    nobody_left = {"survival": pd.DataFrame(columns=SURVIVAL_COLUMNS)} if plan.has_survival else {}
    publish(plan, "cohort", nobody_left | analysis.tables(), analysis.facts)


def _patients(samples: Sequence[Sample], positive: str) -> pd.DataFrame:
    """A patient with any positive slide is positive."""
    slides = pd.DataFrame([[getattr(sample, name) for name in COLUMNS] for sample in samples], columns=COLUMNS)
    return (
        slides.sort_values("label", key=lambda labels: labels != positive, kind="stable").groupby("patient_id").first()
    )


def _absent_from_all(slides: pd.Series) -> str:
    return "; ".join(sorted(set.intersection(*(set(absent.split("; ")) for absent in slides)))) or "none"
