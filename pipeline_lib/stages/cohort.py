"""The step of `cohort`."""

from pathlib import Path

import pandas as pd

from pipeline_lib.cohort.analysis import SURVIVAL_COLUMNS, CohortAnalysis, Symbolic
from pipeline_lib.cohort.patients import absent_concepts, patient_table, patient_vectors
from pipeline_lib.concepts.tables import patient_shares
from pipeline_lib.endpoints.statistics import statistics_for
from pipeline_lib.explain.headline import GUESSING
from pipeline_lib.explain.stored import read_vectors
from pipeline_lib.metrics.covariates import patient_columns
from pipeline_lib.steps.analysis import CohortStep, EndpointCohort
from pipeline_lib.tables.writing import Tables, join_endpoints, load_tables, of_endpoint, publish_tables, save_tables


def group_patients(
    *, settings: CohortStep, concepts: Path, trained: Path, rules: Path, vectors: Path, tables: Path, results: Path
) -> None:
    earlier, by_endpoint = load_tables(concepts) | load_tables(trained) | load_tables(rules), {}
    for name, part in settings.endpoints.items():
        by_endpoint[name] = {"clusters": pd.DataFrame(columns=["model", "map", "patient_id"])}
        if part.has_survival:  # even if every patient with a follow-up has failed
            by_endpoint[name]["survival"] = pd.DataFrame(columns=SURVIVAL_COLUMNS)
        if part.pairs:
            by_endpoint[name] |= _analyse(name, part, of_endpoint(earlier, name), vectors)
    made = join_endpoints(by_endpoint)
    publish_tables(results, "cohort", {name: table for name, table in made.items() if name != "groupings"})
    save_tables(tables, made)


def _analyse(endpoint: str, settings: EndpointCohort, earlier: Tables, vectors: Path) -> dict[str, pd.DataFrame]:
    statistics, positive, rows = statistics_for(settings.record), settings.record.positive, settings.patients
    all_rules, headlines, calls = earlier["rules"], earlier["headlines"], earlier["calls"].query("repeat == 0")
    labels, strata = statistics.matching([row.target for row in rows])
    slides = pd.DataFrame([row.model_dump(exclude={"slide_id", "target", "covariates"}) for row in rows])
    patients = patient_table(slides.assign(label=labels, stratum=strata), positive)
    patients["fold"] = all_rules.groupby("patient_id")["fold"].first()
    names = list(dict.fromkeys([*settings.cohort.adjust, *settings.cohort.compare]))
    covariates = patient_columns([(row.patient_id, row.covariates) for row in rows], names)
    analysis = CohortAnalysis(patients, covariates, positive, settings.cohort, settings.seed, settings.packaged)
    if not statistics.learns_survival:
        analysis.add_label()
        patient_of, concepts = {row.slide_id: row.patient_id for row in rows}, earlier["concepts"]
        for name, patches in concepts[concepts["slide_id"].isin(list(patient_of))].groupby("map", sort=False):
            analysis.add_composition(name, patient_shares(patches, patient_of))
    guessing = set(headlines[(headlines["verdict"] == GUESSING) & (headlines["target"] == positive)]["model"])
    for model, name in settings.pairs:
        if model in guessing:
            analysis.add_without_groups(model, name, "the model is not shown to be better than guessing")
            continue
        pair_rules = all_rules[(all_rules["model"] == model) & (all_rules["map"] == name)]
        stored = read_vectors(vectors, endpoint, model, name)
        means = patient_vectors(pair_rules, stored.values, stored.queries).iloc[:, stored.simplest_first]
        risks = calls[calls["model"] == model].set_index("patient_id") if statistics.learns_survival else None
        analysis.add_symbolic(Symbolic(model, name, means, stored.without_negation, absent_concepts(pair_rules), risks))
    return analysis.tables() | {"groupings": pd.DataFrame(analysis.groupings)}
