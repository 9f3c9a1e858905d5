"""The step of `cohort`."""

from pathlib import Path

import pandas as pd

from pipeline_lib.cohort.analysis import SURVIVAL_COLUMNS, CohortAnalysis, Symbolic
from pipeline_lib.cohort.associations import typed
from pipeline_lib.cohort.patients import absent_concepts, patient_table, patient_vectors
from pipeline_lib.concepts.tables import patient_shares
from pipeline_lib.explain.headline import GUESSING
from pipeline_lib.explain.stored import read_vectors
from pipeline_lib.steps.analysis import CohortStep
from pipeline_lib.tables.writing import load_tables, publish_tables, save_tables


def group_patients(
    *, settings: CohortStep, concepts: Path, rules: Path, vectors: Path, tables: Path, results: Path
) -> None:
    if not settings.pairs:  # no model was explained
        if settings.positive:
            empty = {"clusters": pd.DataFrame(columns=["model", "map", "patient_id"])}
            if settings.has_survival:
                empty["survival"] = pd.DataFrame(columns=SURVIVAL_COLUMNS)
            publish_tables(results, "cohort", empty)
        save_tables(tables, {})
        return
    explained, positive = load_tables(rules), str(settings.positive)
    all_rules, headlines = explained["rules"], explained["headlines"]
    slides = pd.DataFrame([row.model_dump(exclude={"slide_id", "covariates"}) for row in settings.patients])
    patients = patient_table(slides, positive).assign(fold=all_rules.groupby("patient_id")["fold"].first())
    analysis = CohortAnalysis(patients, _covariates(settings, patients), positive, settings.cohort, settings.seed)
    analysis.add_label()
    patient_of = {row.slide_id: row.patient_id for row in settings.patients}
    for name, patches in load_tables(concepts)["concepts"].groupby("map", sort=False):
        analysis.add_composition(name, patient_shares(patches, patient_of))
    guessing = set(headlines[(headlines["verdict"] == GUESSING) & (headlines["target"] == positive)]["model"])
    for model, name in settings.pairs:
        if model in guessing:
            analysis.add_without_groups(model, name, "the model is not shown to be better than guessing")
            continue
        pair_rules = all_rules[(all_rules["model"] == model) & (all_rules["map"] == name)]
        stored = read_vectors(vectors, model, name)
        means = patient_vectors(pair_rules, stored.values, stored.queries).iloc[:, stored.simplest_first]
        analysis.add_symbolic(Symbolic(model, name, means, stored.without_negation, absent_concepts(pair_rules)))
    made = analysis.tables()
    if settings.has_survival:  # even if every patient with a follow-up has failed
        made.setdefault("survival", pd.DataFrame(columns=SURVIVAL_COLUMNS))
    publish_tables(results, "cohort", made)
    save_tables(tables, made | {"groupings": pd.DataFrame(analysis.groupings)})


def _covariates(settings: CohortStep, patients: pd.DataFrame) -> pd.DataFrame:
    names = list(dict.fromkeys([*settings.cohort.adjust, *settings.cohort.compare]))
    rows = settings.patients
    as_text = pd.DataFrame([row.covariates for row in rows], [row.patient_id for row in rows], names, object)
    first = as_text.groupby(level=0).first()
    return pd.DataFrame(
        {name: patients[name] if name in patients else typed(first[name]) for name in names}, patients.index
    )
