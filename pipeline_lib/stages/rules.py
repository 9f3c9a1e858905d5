"""The end of `explain`: each slide's rule, and the cohort's ranking."""

import logging
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from pipeline_lib.concepts.maps import ConceptMap, read_maps
from pipeline_lib.explain.alignment import Aligner
from pipeline_lib.explain.audit import NO_EVIDENCE
from pipeline_lib.explain.cohort_tables import cohort_rankings, concept_summary, fold_rules, model_agreement
from pipeline_lib.explain.formulas import parse_formula
from pipeline_lib.explain.model_tables import dropping_tables, prototype_rows
from pipeline_lib.explain.queries import QuerySpace
from pipeline_lib.explain.stored import StoredHeatmaps, StoredScores, write_vectors
from pipeline_lib.explain.tables import concept_effects, pair_effects, sub_bag_rows
from pipeline_lib.stages.headlines import ENDPOINT, beats_guessing, counterfactual_rows, headlines
from pipeline_lib.stages.held_out import FoldModels
from pipeline_lib.steps.analysis import Explaining, ExplainStep
from pipeline_lib.steps.inputs import by_name, by_pair, by_undigested_name
from pipeline_lib.steps.manifest import Manifest
from pipeline_lib.steps.training import Split
from pipeline_lib.storage.files import read_json
from pipeline_lib.study.errors import listing, refuse, suggestion
from pipeline_lib.study.settings.analysis import ExplainSettings
from pipeline_lib.tables.values import among
from pipeline_lib.tables.writing import Rows, Tables, load_tables, publish_tables, save_tables

COHORT_RULE_COLUMNS = [
    *("model", "map", "label", "rule", "mean_score", "low", "high"),
    *("plain_mean", "first_share", "slides", "cohort"),
]
PER_SUB_BAG = {"sub_bags": sub_bag_rows, "concept_effects": concept_effects, "interactions": pair_effects}
"""These tables are long, and only users read them."""


def find_rules(
    *,
    settings: Explaining,
    manifest: Manifest,
    trained: Path,
    folds: Split | None,
    checkpoints: list[Path],
    concepts: list[Path],
    scores: list[Path],
    heatmaps: list[Path],
    verdicts: list[Path],
    tables: Path,
    vectors: Path,
    results: Path,
) -> None:
    if settings.left_out:
        logging.warning("explain is left out: %s. The models are trained and scored as usual.", settings.left_out)
        empty = pd.DataFrame(columns=["model", "map", "rule"])
        publish_tables(results, "explain", dict.fromkeys(("headlines", "rules", "cohort_rules"), empty))
    if folds is None:  # there is no model to explain
        write_vectors(vectors, {}, {})
        save_tables(tables, {})
        return
    maps = read_maps(concepts)
    spaces = _query_spaces(settings.explain, maps)
    rows: dict[str, Rows] = defaultdict(list)
    symbolic, predictions = {}, load_tables(trained)["predictions"]
    stored_heatmaps = {model: StoredHeatmaps(shards) for model, shards in by_name(heatmaps).items()}
    for (model, name), shards in by_pair(scores).items():
        stored = StoredScores(shards)
        pair_rows, symbolic[model, name] = _explain_slides(settings, folds, stored, spaces[name])
        better = {target: beats_guessing(predictions, model, folds.classes, target) for target in settings.targets}
        pair_rows |= headlines(settings, manifest, folds, maps[name], stored, stored_heatmaps[model], better)
        (audit,) = by_pair(verdicts)[model, name]
        pair_rows |= read_json(audit)
        if not better[str(settings.positive)]:  # a model that has learnt nothing has learnt no shortcut
            pair_rows["shortcuts"] = [row | {"verdict": NO_EVIDENCE} for row in pair_rows["shortcuts"]]
        for table, table_rows in pair_rows.items():
            rows[table] += [{"model": model, "map": name} | row for row in table_rows]
    for model, paths in by_undigested_name(checkpoints).items():
        removals = counterfactual_rows(manifest, folds.classes, stored_heatmaps[model], maps)
        rows["counterfactuals"] += [{"model": model} | row for row in removals]
        for fold, record in zip(folds.folds, FoldModels(folds, paths).records):
            rows["prototypes"] += [{"model": model, "fold": fold} | row for row in prototype_rows(record, maps)]

    made = {table: pd.DataFrame(table_rows) for table, table_rows in rows.items()}
    made["model_agreement"] = model_agreement(made["rules"], symbolic)
    made |= dropping_tables(stored_heatmaps)
    made["headlines"].insert(0, "endpoint", ENDPOINT)
    if rows["concept_effects"]:
        labels = {slide: member.label for slide, member in folds.slides.items()}
        made["concept_summary"] = concept_summary(made["concept_effects"], labels)
    made = {name: table for name, table in made.items() if len(table)}
    made["cohort_rules"] = pd.DataFrame(rows["cohort_rules"], columns=COHORT_RULE_COLUMNS)

    publish_tables(results, "explain", made | dict(_vector_tables(settings, symbolic, spaces)))
    save_tables(tables, {name: table for name, table in made.items() if name not in PER_SUB_BAG})
    write_vectors(vectors, symbolic, spaces)


def _query_spaces(explain: ExplainSettings, maps: dict[str, ConceptMap]) -> dict[str, QuerySpace]:
    known = [concept for concepts in maps.values() for concept in concepts.names]
    atoms = {text: parse_formula(text).atoms for text in explain.queries}
    queries = {
        name: [text for text, used in atoms.items() if among(used, concepts.names) == used]
        for name, concepts in maps.items()
    }
    problems = [
        f'config, explain.queries: no map has all the concepts of "{text}". They are {listing(known, 20)}.'
        for text in atoms
        if not any(text in texts for texts in queries.values())
    ]
    problems += [
        f'config, explain.benign: no map has the concept "{name}". {suggestion(name, known)}'
        for name in explain.benign
        if not among([name], known)
    ]
    refuse(problems)
    return {
        name: QuerySpace(concepts.names, negation=explain.negation, max_atoms=explain.max_atoms, extra=queries[name])
        for name, concepts in maps.items()
    }


def _explain_slides(
    settings: ExplainStep, split: Split, stored: StoredScores, queries: QuerySpace
) -> tuple[dict[str, Rows], np.ndarray]:
    """The rows of one model on one map, and each slide's symbolic vector."""
    explain, target = settings.explain, split.classes.index(str(settings.positive))
    aligner = Aligner(queries, explain, target=target)
    rows: dict[str, Rows] = defaultdict(list)
    vectors = np.empty((len(settings.cases), len(queries)))
    for row, case in enumerate(settings.cases):
        scores = stored[case.slide_id]
        alignment = aligner.align(scores)
        vectors[row] = alignment.vector
        rows["rules"].append(
            {
                "slide_id": case.slide_id,
                "rule": alignment.rule,
                "score": alignment.score,
                "patient_id": case.patient_id,
                "label": case.label,
                "fold": split.folds[split.slides[case.follows].fold] if case.follows else None,
                "cohort": case.cohort,
                "movement": alignment.movement,
                "margin": alignment.margin,
                "stability": alignment.stability,
                "p_shuffle": alignment.p_shuffle,
                "at_chance": alignment.at_chance,
                "reason": alignment.reason,
                "tied": "; ".join(alignment.tied),
                "absent": "; ".join(name for name in queries.concepts if not scores or name not in scores.present),
            }
        )
        if scores:
            for table, make_rows in PER_SUB_BAG.items():
                rows[table] += [{"slide_id": case.slide_id} | made for made in make_rows(scores, target, explain.score)]
    rules = pd.DataFrame(rows["rules"])
    weights = rules["movement"].to_numpy() if explain.weighting == "movement" else np.ones(len(rules))
    rows["cohort_rules"] = cohort_rankings(rules, vectors, weights, queries, seed=settings.seed)
    rows["fold_rules"] = fold_rules(rules, vectors, weights, queries)
    return rows, vectors


def _vector_tables(
    settings: ExplainStep, symbolic: dict[tuple[str, str], np.ndarray], spaces: dict[str, QuerySpace]
) -> Tables:
    slides = pd.Index([case.slide_id for case in settings.cases], name="slide_id")
    tables = {}
    for (model, name), vectors in symbolic.items():
        table = pd.DataFrame(vectors.round(6), slides, spaces[name].names)
        tables[f"symbolic_vectors.{model}.{name}"] = table.reset_index(allow_duplicates=True)
    return tables
